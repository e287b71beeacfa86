-- The ID of each object that there is or has been. A row outlasts its object, as its history does.
-- renamed_from is what a file says of the object; it has had its effect, and is not followed a second time.
--
-- The tables gateways, listeners, events and failed_events know a gateway by its ID, so it can run through a rename.
-- The other tables have names, which a rename changes in its transaction.
create table object_ids (
    kind text not null,
    id text not null,
    name text not null,
    renamed_from text,
    primary key (kind, id),
    unique (kind, name)
);

-- Until now, hashes and names at brokers were made from names. They stay valid, since each name becomes an ID.
-- `heddle run` stores no objects, and a deleted one has no row in objects, so the other tables are asked too.
insert into object_ids (kind, id, name)
select kind, name, name from (
    select kind, name from objects
    union select kind || 's', name from runs
    union select 'pipelines', name from elements
    union select 'sources', source from elements where source not in ('warehouse', 'topology')
    union select 'pipelines', pipeline from cursors
    union select 'jobs', job from cursors where pipeline <> ''
    union select 'gateways', name from gateways
    union select 'notifiers', notifier from notices
) as known where name <> '';

-- What each source has used of its Rate Limit, by the source's ID.
create table budgets (
    source text primary key,
    expires_at bigint not null,
    body text not null
);

-- Each source's threads, limit and health during the last day, by its ID.
create table source_usage (
    source text not null,
    sampled_at bigint not null,
    body text not null,
    primary key (source, sampled_at)
);
