create table stores (id integer primary key, city text not null, region text not null);
insert into stores (city, region) values
    ('Hamburg', 'North'), ('Kiel', 'North'), ('Bremen', 'North'), ('Munich', 'South'),
    ('Freiburg', 'South'), ('Augsburg', 'South'), ('Cologne', 'West'), ('Essen', 'West'),
    ('Aachen', 'West'), ('Berlin', 'East'), ('Leipzig', 'East'), ('Dresden', 'East');

create table products (id integer primary key, name text not null, category text not null, price real not null);
insert into products (name, category, price)
select range.column1 || ' ' || item.column1 || ' ' || size.column1, item.column2, item.column3 + abs(random() % 30) - 0.05
from (values ('Ridge'), ('Fjord'), ('Moor'), ('Summit'), ('Delta'), ('Tundra')) as range,
    (values ('Tent', 'Camping', 240), ('Sleeping Bag', 'Camping', 110), ('Stove', 'Camping', 45),
        ('Jacket', 'Clothing', 160), ('Fleece', 'Clothing', 60), ('Socks', 'Clothing', 9),
        ('Boots', 'Footwear', 140), ('Sandals', 'Footwear', 50), ('Backpack', 'Packs', 95),
        ('Dry Bag', 'Packs', 18)) as item,
    (values ('S'), ('M'), ('L'), ('XL')) as size;

create table orders (
    id integer primary key,
    placed_at text not null,
    store_id integer not null,
    product_id integer not null,
    quantity integer not null,
    total real not null
);
-- 120 days, with busy weekends and a business that grows.
with recursive
    count (n) as (select 1 union all select n + 1 from count where n < 90000),
    draws as materialized (
        select n, datetime('now', (n * 115 - 10350000) || ' seconds') as placed, abs(random() % 100) as luck,
            1 + min(abs(random() % 12), abs(random() % 16)) as store, 1 + abs(random() % 240) as product,
            1 + abs(random() % 3) as quantity
        from count
    )
insert into orders (placed_at, store_id, product_id, quantity, total)
select strftime('%Y-%m-%dT%H:%M:%SZ', placed), store, product, quantity, round(price * quantity, 2)
from draws join products on products.id = product
where luck < 40 + n / 3000 + iif(strftime('%w', placed) in ('5', '6'), 28, 0)
order by n;
create index orders_by_time on orders (placed_at);

create table returns (order_id integer primary key, reason text not null);
insert into returns
select id, case abs(random() % 4) when 0 then 'Too small' when 1 then 'Too large' when 2 then 'Faulty' else 'Unwanted' end
from orders where id % 23 = 0;
