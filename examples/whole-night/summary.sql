create table if not exists daily (day date, country text, orders bigint, revenue numeric);

create materialized view if not exists monthly as
select date_trunc('month', day)::date as month, sum(revenue) as revenue from daily group by 1;

delete from daily where day = :scheduled_date - 1;

insert into daily
select placed_on, country, count(*), sum(total)
from orders join customers on customers.id = customer_id
where placed_on = :scheduled_date - 1
group by 1, 2;
