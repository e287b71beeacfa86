-- What is wrong now. The table alerts has what notifiers have been told of it.
create table troubles (
    id text primary key,
    body text not null
);

-- How each pipeline and trigger last fared, by a key such as pipelines.orders.
create table results (
    object text primary key,
    body text not null
);

-- The elements whose failed rows no later run has read again. Their runs are not pruned.
create table undelivered (
    run_id bigint not null references runs (id) on delete cascade,
    place bigint not null,
    primary key (run_id, place)
);

-- The run comes first, so that a new run's entries lie together.
create index elements_by_name on elements (run_id, name);

-- The three tables are filled from the history at the next start.
update runs set judged = 0 where id in (
    select id from (
        select id, row_number() over (partition by kind, name order by id desc) as age from runs
    ) as aged where age <= 100
    union select max(id) from runs where status = 'succeeded' group by kind, name
);
