-- The topology graph. Words in braces stand for what SQLite and PostgreSQL spell differently.

-- One row. A bulk's transaction leaves its outcome here, which is how the log learns of it after a crash.
-- rules holds, as JSON, the identification rules that ci_keys was built with.
create table topology_state (
    last_ci bigint not null,
    last_bulk bigint not null,
    outcome text not null,
    rules text not null
);
insert into topology_state values (0, 0, '', '{}');

-- words holds the attributes' values in lower case, for searching.
create table cis (
    id {row_number} primary key,
    type {bytewise_text} not null,
    attributes text not null,
    words text not null
);
create index cis_by_type on cis (type, id);

-- A key is a type, one of its sets and that set's values. The scope is the CI within which it counts, or 0.
-- higher has a bit for each higher set that the CI has too. Keys are not hashed, so that a feed's lie together.
create table ci_keys (
    scope bigint not null,
    key {bytewise_text} not null,
    ci bigint not null,
    higher bigint not null,
    primary key (scope, key, ci)
) {clustered};

create table relationships (
    from_ci bigint not null,
    type {bytewise_text} not null,
    to_ci bigint not null,
    attributes text not null,
    primary key (from_ci, type, to_ci)
) {clustered};
create index relationships_by_end on relationships (to_ci, type, from_ci);
