create table if not exists meta (
    name text primary key,
    value text not null
);

-- How far each piece of work has got. The epoch, the position and the cursor are JSON.
create table if not exists work (
    epoch text primary key,
    position text,
    cursor text,
    has_ended integer not null default 0
);

-- What the server has yet to get, in order within each epoch. The cargo is null until all parts are there.
-- A later checkpoint supersedes one that is plain, which means that it has no failed rows to add or drop.
create table if not exists items (
    id integer primary key autoincrement,
    epoch text not null references work on delete cascade,
    cargo text,
    is_plain integer not null default 0,
    bytes integer not null
);
create index if not exists items_by_epoch on items (epoch, id);

create table if not exists parts (
    item integer not null references items on delete cascade,
    at integer not null,
    body blob not null,
    primary key (item, at)
);

-- One row, with the bytes of all items.
create table if not exists spooled as select 0 as bytes;
create trigger if not exists item_added after insert on items begin update spooled set bytes = bytes + new.bytes; end;
create trigger if not exists item_removed after delete on items begin update spooled set bytes = bytes - old.bytes; end;
