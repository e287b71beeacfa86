-- Runs unchanged on SQLite and on PostgreSQL. Times are milliseconds since the Unix epoch; bodies are JSON.

create table meta (
    name text primary key,
    value text not null
);

-- The layer is 'current', or 'applied' for an object as the file had it when it was last applied.
-- A body shows markers for its secrets; sealed then holds the whole object, encrypted.
create table objects (
    layer text not null,
    kind text not null,
    name text not null,
    version bigint not null,
    body text not null,
    sealed text,
    primary key (layer, kind, name)
);

create table firings (
    trigger_name text primary key,
    body text not null
);

create table jobs (
    name text primary key,
    body text not null
);

-- The token of an object that has one of its own, such as a collector.
create table object_tokens (
    kind text not null,
    name text not null,
    token_hash text not null,
    primary key (kind, name)
);

-- The kind is 'trigger', 'pipeline' or, for an instance, 'job'. A standalone run was made by `heddle run`.
-- A run is not pruned while one that repeats it, and may read its failed rows, is under way.
-- judged is 1 once its end has had its effect on the alerts.
create table runs (
    id bigint primary key,
    kind text not null,
    name text not null,
    status text not null,
    standalone bigint not null,
    ended_at bigint,
    repeats bigint,
    judged bigint not null default 0,
    body text not null
);
create index runs_by_name on runs (kind, name, id);
create index runs_by_status on runs (status, id);
create index runs_to_judge on runs (id) where judged = 0;

-- started_at and milliseconds are those of the attempt that succeeded, unless it only ran failed rows again.
create table elements (
    run_id bigint not null references runs (id) on delete cascade,
    place bigint not null,
    name text not null,
    source text not null,
    started_at bigint,
    milliseconds bigint,
    body text not null,
    primary key (run_id, place)
);

-- The latest decisions for each limit that is "auto". within_name is a source's trigger, or a pipeline's collector.
create table tunings (
    kind text not null,
    name text not null,
    within_name text not null,
    body text not null,
    primary key (kind, name, within_name)
);

create table log_lines (
    run_id bigint not null references runs (id) on delete cascade,
    place bigint not null,
    element text,
    body text not null,
    primary key (run_id, place)
);

create table checkpoints (
    run_id bigint not null references runs (id) on delete cascade,
    element text not null,
    body text not null,
    primary key (run_id, element)
);

-- The body is what users see; the payload is what the runner needs to run the row again.
-- rerun_by is the run that has done so, and has kept the row anew if it failed once more.
create table failed_rows (
    run_id bigint not null references runs (id) on delete cascade,
    element text not null,
    number bigint not null,
    body text not null,
    payload text not null,
    rerun_by bigint,
    primary key (run_id, element, number)
);

-- The owner is blank for the pipeline's own. Otherwise it is a job's instance, or a collector with a local origin,
-- or the params of a backfill. The route says between which origin and destination the cursor holds.
create table cursors (
    pipeline text not null,
    job text not null,
    owner text not null,
    route text not null,
    saved_at bigint not null,
    body text not null,
    primary key (pipeline, job, owner)
);

-- A user has either a password or, with single sign-on, the provider's name for that person as subject.
create table users (
    name text primary key,
    role text not null,
    password_hash text,
    subject text unique,
    signed_in_at bigint
);
create unique index users_in_any_case on users (lower(name));

create table sessions (
    token_hash text primary key,
    user_name text not null,
    expires_at bigint not null
);

create table tokens (
    name text primary key,
    token_hash text not null unique,
    body text not null
);

-- The ID is the entry's time in microseconds, made unique.
create table audit (
    id bigint primary key,
    user_name text not null,
    object text not null,
    body text not null
);

create table alerts (
    alert_key text primary key,
    body text not null
);

-- What each notifier has yet to deliver, in order of ID.
create table notices (
    notifier text not null,
    id bigint not null,
    body text not null,
    primary key (notifier, id)
);

-- accepted is also the ID of its last event. Like its events, it outlasts the gateway's deletion.
create table gateways (
    name text primary key,
    accepted bigint not null,
    processed bigint not null
);

-- Where a gateway's listener goes on from.
create table listeners (
    gateway text primary key,
    state text not null
);

-- The queue. The events of a batch that has begun have its load ID as their turn.
create table events (
    gateway text not null,
    id bigint not null,
    received_at bigint not null,
    bytes bigint not null,
    turn text,
    place text not null,
    body text not null,
    primary key (gateway, id)
);

-- bytes is null for one that could not be read, and so cannot be replayed.
create table failed_events (
    gateway text not null,
    id bigint not null,
    received_at bigint not null,
    failed_at bigint not null,
    bytes bigint,
    error text not null,
    place text not null,
    body text not null,
    primary key (gateway, id)
);
