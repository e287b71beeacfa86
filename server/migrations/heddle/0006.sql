-- A backfill knows its trigger by its ID, so it outlasts a rename.
create table backfills (
    id bigint primary key,
    trigger_id text not null,
    standalone bigint not null,
    ended_at bigint,
    body text not null
);

create table backfill_firings (
    backfill_id bigint not null references backfills (id) on delete cascade,
    place bigint not null,
    status text not null,
    body text not null,
    primary key (backfill_id, place)
);
