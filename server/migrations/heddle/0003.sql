-- last_processed is the highest ID of an event that has been through the pipeline. hold is why the gateway does not
-- start with the server: a user has stopped it, or it has halted.
alter table gateways add column filtered bigint not null default 0;
alter table gateways add column last_processed bigint not null default 0;
alter table gateways add column hold text;
-- Nobody has noted which events those were, so any may have been.
update gateways set last_processed = accepted where processed > 0;

-- event_key stands for the values by which it keeps its order, if they are known. overtaken_by is a later event with
-- the same, which has been processed since.
alter table failed_events add column event_key text;
alter table failed_events add column overtaken_by bigint;
create index failed_events_by_key on failed_events (gateway, event_key) where overtaken_by is null;
