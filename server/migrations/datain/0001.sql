-- DataIn's queue and the Reconciliation Log. Words in braces stand for what SQLite and PostgreSQL spell differently.

-- The status is 'queued', 'applied' or 'failed'. The body is the report as a list shows it.
create table bulks (
    id {row_number} primary key,
    status text not null,
    run_id bigint,
    element text,
    idempotency_key text,
    size bigint not null,
    bytes bigint not null,
    failed bigint not null,
    body text not null
);
create index bulks_by_status on bulks (status, id);
create index bulks_by_run on bulks (run_id, id);
create unique index bulks_by_key on bulks (idempotency_key);

-- While a bulk is queued: what was sent, and the identification rules as they were then.
create table bulk_bodies (
    bulk {row_number} primary key,
    rules text not null,
    body text not null
);
{uncompressed_bodies}

-- reach counts the IDs and errors of all bulks up to this one, so that the oldest can be dropped by their number.
create table bulk_ids (
    bulk {row_number} primary key,
    reach bigint not null,
    body text not null
);
create index bulk_ids_by_reach on bulk_ids (reach);

create table bulk_errors (
    bulk bigint not null,
    place bigint not null,
    body text not null,
    primary key (bulk, place)
);
