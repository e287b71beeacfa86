-- An element that sends requests, with what their idempotency keys are made from. While it is open, the next run of
-- that pipeline with the same scope goes on with it, unless it has reached its end. place is the element's.
create table deliveries (
    run_id bigint not null references runs (id) on delete cascade,
    element text not null,
    place bigint not null,
    scope text not null,
    key_base text not null,
    is_open bigint not null,
    primary key (run_id, element)
);
create index open_deliveries on deliveries (element, scope) where is_open = 1;
