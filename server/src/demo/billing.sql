create table invoices (id integer primary key, account_id integer not null, issued_on text not null, amount real not null);
with recursive count (n) as (select 1 union all select n + 1 from count where n < 12000)
insert into invoices (account_id, issued_on, amount)
select 1 + abs(random() % 400), date('now', (n / 100 - 120) || ' days'), (4000 + abs(random() % 240000)) / 100.0 from count;

create table payments (invoice_id integer primary key, paid_on text not null, amount real not null);
with due as materialized (select id, date(issued_on, (2 + abs(random() % 35)) || ' days') as paid_on, amount from invoices)
insert into payments select * from due where paid_on <= date('now') and id % 17 != 0;
