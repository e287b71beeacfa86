//! PostgreSQL's catalog, and the statements that change it.

use heddle_sql::{Catalog, Ddl};

use crate::dialect::DIALECT;
use crate::sequences::column_sequences;

pub(crate) const CATALOG: Catalog = Catalog {
    greeting: "SELECT 'PostgreSQL ' || split_part(current_setting('server_version'), ' ', 1) || ' answered'",
    table: "SELECT 'oid ' || oid, CASE WHEN NOT has_table_privilege(to_regclass(:positions), 'INSERT') THEN 'read only' END \
        FROM pg_class WHERE oid = to_regclass(:quoted)",
    schemas: "SELECT nspname::text, (nspname = current_schema())::int FROM pg_namespace \
        WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'",
    tables: LISTING,
    one_table: "c.oid = to_regclass(:quoted)",
    one_schema: "c.relnamespace = to_regnamespace(quote_ident(:schema))",
    columns: COLUMNS,
    indexes: INDEXES,
    foreign_keys: FOREIGN_KEYS,
    counter: COUNTER,
    qualifies_names: true,
    scope_id: Some(SERVER_ID),
    keys: KEYS,
    server_id: Some(SERVER_ID),
    transactions: Some(TRANSACTIONS),
};

pub(crate) const DDL: Ddl = Ddl {
    create_schema: Some("CREATE SCHEMA IF NOT EXISTS"),
    create_stage: |stage, table, columns| {
        let (stage, table) = (DIALECT.table(stage), DIALECT.table(table));
        format!("CREATE TABLE {stage} AS SELECT {} FROM {table} WITH NO DATA", DIALECT.list(columns))
    },
    rename: |from, to| format!("ALTER TABLE {} RENAME TO {}", DIALECT.table(from), DIALECT.quoted(DIALECT.split(to).1)),
    create_index: |table, _, index| {
        let unique = if index.is_unique { "UNIQUE " } else { "" };
        format!("CREATE {unique}INDEX ON {} ({})", DIALECT.table(table), DIALECT.list(&index.columns))
    },
    drop_index: |table, name| {
        let schema = DIALECT.split(table).0.map(|schema| DIALECT.quoted(schema) + ".").unwrap_or_default();
        format!("DROP INDEX {schema}{}", DIALECT.quoted(name))
    },
    add_foreign_key: Some(|table, definition| {
        format!("ALTER TABLE {} ADD {definition} NOT VALID", DIALECT.table(table))
    }),
    validate: Some(|table, name| {
        format!("ALTER TABLE {} VALIDATE CONSTRAINT {}", DIALECT.table(table), DIALECT.quoted(name))
    }),
    advance_counter: Some(|name, past| {
        format!("SELECT setval(tableoid, {past}) FROM {name} WHERE last_value <= {past}")
    }),
    counts_only_keys: false,
};

const SERVER_ID: &str = "SELECT current_database()::text, pg_postmaster_start_time()";

/// An heir counts as a partition unless it has columns of its own. An extension's tables are its own business.
const LISTING: &str = "SELECT c.relname::text, (c.relkind IN ('v', 'm', 'f'))::int, \
    (SELECT min(n.nspname || '.' || p.relname) FROM pg_inherits JOIN pg_class p ON p.oid = inhparent \
        JOIN pg_namespace n ON n.oid = p.relnamespace WHERE inhrelid = c.oid AND NOT EXISTS \
        (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attinhcount = 0 AND NOT attisdropped)), \
    CASE WHEN c.reltuples > 0 OR c.relkind = 'r' AND pg_relation_size(c.oid) = 0 THEN greatest(c.reltuples, 0)::int8 END, \
    CASE WHEN c.relkind IN ('r', 'm') THEN pg_table_size(c.oid) END, (c.relkind = 'r' AND NOT c.relhassubclass)::int, \
    CASE WHEN NOT has_schema_privilege(c.relnamespace, 'USAGE') OR NOT has_any_column_privilege(c.oid, 'SELECT') \
        THEN 'this login may not read it; grant it SELECT' END, \
    concat_ws('; ', \
        (SELECT string_agg('the trigger `' || tgname || '`', '; ') FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal), \
        (SELECT string_agg('the check `' || conname || '`', '; ') FROM pg_constraint WHERE conrelid = c.oid AND contype = 'c'), \
        CASE WHEN c.relkind = 'p' THEN 'its partitioning' WHEN c.relhassubclass THEN 'its key and its inheritance, though it has the rows of its heirs too' END, \
        CASE WHEN row_security_active(c.oid) THEN 'the rows that its policies hide from this login' END), \
    (obj_description(c.oid, 'pg_class') LIKE :mark)::int, c.oid || ' ' || c.relnatts \
    FROM pg_class c WHERE c.relnamespace = to_regnamespace(quote_ident(:schema)) AND c.relkind IN ('r', 'p', 'v', 'm', 'f') \
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')";

/// The note is the type behind a domain, if every PostgreSQL has that.
const COLUMNS: &str = "SELECT c.relname::text, a.attname::text, format_type(a.atttypid, a.atttypmod), (NOT a.attnotnull)::int, \
    CASE WHEN b.typnamespace = 'pg_catalog'::regnamespace THEN format_type(b.oid, greatest(a.atttypmod, t.typtypmod)) \
        WHEN b.typcategory = 'A' THEN 'text[]' END, \
    CASE WHEN a.atthasdef THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = c.oid AND adnum = a.attnum) END, \
    CASE WHEN a.attidentity <> '' THEN 'counter' WHEN a.attgenerated <> '' THEN 'generated' END \
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid \
    JOIN pg_type b ON b.oid = CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.oid END \
    WHERE {tables} AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND a.attnum > 0 AND NOT a.attisdropped ORDER BY c.oid, a.attnum";

const COUNTER: &str = concat!(
    "SELECT pg_sequence_last_value(seqrelid), seqrelid::regclass::text FROM ",
    column_sequences!(),
    " WHERE attrelid = to_regclass(:quoted) AND attname = :column AND seqincrement > 0 \
    AND has_sequence_privilege(seqrelid, 'SELECT, USAGE')"
);

/// A unique index does not hold for the rows that a table has from its heirs.
const INDEXES: &str = "SELECT c.relname::text, x.relname::text, a.attname::text, i.indisunique::int, i.indisprimary::int, \
    (i.indpred IS NULL AND i.indexprs IS NULL AND x.relam = (SELECT oid FROM pg_am WHERE amname = 'btree'))::int \
    FROM pg_class c JOIN pg_index i ON i.indrelid = c.oid JOIN pg_class x ON x.oid = i.indexrelid \
    CROSS JOIN unnest(i.indkey::int2[]) WITH ORDINALITY AS k (number, place) \
    LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.number \
    WHERE {tables} AND i.indisvalid AND k.place <= i.indnkeyatts \
    AND NOT (i.indisunique AND c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)) ORDER BY x.oid, k.place";

const FOREIGN_KEYS: &str = "SELECT c.relname::text, f.conname::text, a.attname::text, n.nspname::text, p.relname::text, \
    b.attname::text, actions ->> f.confdeltype::text, actions ->> f.confupdtype::text, f.convalidated::int \
    FROM pg_class c JOIN pg_constraint f ON f.conrelid = c.oid AND f.contype = 'f' AND f.conparentid = 0 \
    JOIN pg_class p ON p.oid = f.confrelid JOIN pg_namespace n ON n.oid = p.relnamespace \
    CROSS JOIN unnest(f.conkey, f.confkey) WITH ORDINALITY AS k (own, other, place) \
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.own JOIN pg_attribute b ON b.attrelid = p.oid AND b.attnum = k.other, \
    json_object('{r, RESTRICT, c, CASCADE, n, SET NULL, d, SET DEFAULT}') AS actions WHERE {tables} ORDER BY f.oid, k.place";

const KEYS: &str = "SELECT n.nspname || '.' || c.relname, i.indexrelid::text, a.attname::text, a.attnotnull::int \
     FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
     LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL \
     LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1]) \
     WHERE c.oid = to_regclass(:quoted) ORDER BY i.indisprimary DESC, i.indexrelid";

/// Each transaction holds a lock on its virtual ID, which any user can see, from before it has written anything. Only
/// some users see when it began. A standby knows the primary's transactions by its snapshot alone.
const TRANSACTIONS: &str = "SELECT l.pid || ' ' || l.virtualtransaction, \
     (bool_or(l.mode = 'RowExclusiveLock') OR a.backend_xid IS NOT NULL)::int, \
     (extract(epoch FROM clock_timestamp() - a.xact_start) * 1000)::int8 \
     FROM pg_locks l JOIN pg_stat_activity a USING (pid) \
     WHERE a.datname = current_database() AND a.usesysid IS NOT NULL AND l.pid <> pg_backend_pid() \
     AND (a.application_name <> 'heddle' OR a.backend_xid IS NOT NULL) AND NOT pg_is_in_recovery() \
     GROUP BY l.pid, l.virtualtransaction, a.xact_start, a.backend_xid IS NOT NULL HAVING bool_or(l.locktype = 'virtualxid') \
     UNION ALL SELECT 'xid ' || transaction::text, 1, NULL FROM pg_prepared_xacts WHERE database = current_database() \
     UNION ALL SELECT 'xid ' || xid, 1, NULL FROM txid_current_snapshot() AS snapshot, \
     generate_series(txid_snapshot_xmin(snapshot), least(txid_snapshot_xmax(snapshot) - 1, txid_snapshot_xmin(snapshot) + 100000)) AS xid \
     WHERE pg_is_in_recovery() AND NOT txid_visible_in_snapshot(xid, snapshot)";
