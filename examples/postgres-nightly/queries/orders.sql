select id, customer_id, placed_at, total
from orders
where placed_at >= :scheduled_time - :days * interval '1 day'
