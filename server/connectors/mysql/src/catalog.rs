//! MySQL's catalog, and the statements that change it.

use heddle_rows::{Index, TableSchema};
use heddle_sql::{Catalog, Ddl, joined};

use crate::dialect::DIALECT;

pub(crate) const CATALOG: Catalog = Catalog {
    greeting: "SELECT concat(if(version() LIKE '%MariaDB%', 'MariaDB ', 'MySQL '), substring_index(version(), '-', 1), ' answered')",
    table: "SELECT CAST(concat('at ', create_time) AS char) FROM information_schema.tables \
        WHERE table_schema = coalesce(:schema, database()) AND table_name = :name",
    schemas: "SELECT CAST(schema_name AS char), CAST(CAST(schema_name AS binary) = CAST(database() AS binary) AS char) \
        FROM information_schema.schemata WHERE schema_name NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema') \
        OR schema_name = database()",
    tables: LISTING,
    one_table: "t.table_schema = coalesce(:schema, database()) AND t.table_name = :name",
    one_schema: "t.table_schema = :schema",
    columns: COLUMNS,
    indexes: INDEXES,
    foreign_keys: FOREIGN_KEYS,
    counter: "SELECT CAST(auto_increment - 1 AS char), '' FROM information_schema.tables \
        WHERE table_schema = coalesce(:schema, database()) AND table_name = :name",
    qualifies_names: false,
    scope_id: Some("SELECT @@hostname, @@port, @@datadir"),
    keys: KEYS,
    server_id: Some("SELECT database(), @@hostname, @@port, @@datadir"),
    transactions: None,
};

pub(crate) const DDL: Ddl = Ddl {
    create_schema: Some("CREATE DATABASE IF NOT EXISTS"),
    create_stage: |stage, table, _| format!("CREATE TABLE {} LIKE {}", DIALECT.table(stage), DIALECT.table(table)),
    rename: |from, to| format!("RENAME TABLE {} TO {}", DIALECT.table(from), DIALECT.table(to)),
    create_index,
    drop_index: |table, name| format!("DROP INDEX {} ON {}", DIALECT.quoted(name), DIALECT.table(table)),
    add_foreign_key: Some(|table, definition| {
        format!("SET SESSION foreign_key_checks = 0; ALTER TABLE {} ADD {definition}", DIALECT.table(table))
    }),
    validate: None,
    advance_counter: None,
    counts_only_keys: false,
};

/// A unique index must hold each value whole, or it would refuse rows that only begin alike.
fn create_index(table: &str, copy: &TableSchema, index: &Index) -> String {
    let part = |name: &String| {
        let column = copy.column(name).filter(|_| !index.is_unique);
        DIALECT.quoted(name) + &column.map(|column| crate::schema::prefix(&column.native_type)).unwrap_or_default()
    };
    let unique = if index.is_unique { "UNIQUE " } else { "" };
    format!("ALTER TABLE {} ADD {unique}INDEX ({})", DIALECT.table(table), joined(index.columns.iter().map(part), ", "))
}

/// Its sizes may be a day old.
const LISTING: &str = "SELECT CAST(t.table_name AS char), CAST(t.table_type = 'VIEW' AS char), NULL, CAST(t.table_rows AS char), \
    CAST(t.data_length AS char), '0', NULL, \
    CAST(concat_ws('; ', g.names, k.names, u.names, if(t.create_options LIKE '%partitioned%', 'its partitioning', NULL)) AS char), \
    CAST(t.table_comment LIKE :mark AS char), CAST(t.create_time AS char) \
    FROM information_schema.tables AS t \
    LEFT JOIN (SELECT event_object_table AS name, group_concat('the trigger `', trigger_name, '`' SEPARATOR '; ') AS names \
        FROM information_schema.triggers WHERE event_object_schema = :schema GROUP BY 1) AS g ON g.name = t.table_name \
    LEFT JOIN (SELECT table_name AS name, group_concat('the check `', constraint_name, '`' SEPARATOR '; ') AS names \
        FROM information_schema.table_constraints WHERE table_schema = :schema AND constraint_type = 'CHECK' GROUP BY 1) AS k \
        ON k.name = t.table_name \
    LEFT JOIN (SELECT table_name AS name, group_concat('the ON UPDATE of `', column_name, '`' SEPARATOR '; ') AS names \
        FROM information_schema.columns WHERE table_schema = :schema AND extra LIKE '%on update%' GROUP BY 1) AS u \
        ON u.name = t.table_name \
    WHERE t.table_schema = :schema AND t.table_type <> 'SEQUENCE'";

/// MariaDB's `JSON` is text with a check, and only MariaDB quotes a constant default. A date of zeros is read as NULL.
/// The subquery names no outer column, or it would open every table of the server.
const COLUMNS: &str = "SELECT CAST(t.table_name AS char), CAST(t.column_name AS char), CAST(t.column_type AS char), \
    CAST(t.is_nullable = 'YES' AS char), \
    CAST(if(version() LIKE '%MariaDB%' AND t.column_type = 'longtext' AND t.collation_name = 'utf8mb4_bin' \
        AND (/*M! t.table_name, */ t.column_name) IN (SELECT /*M! table_name, */ constraint_name FROM information_schema.check_constraints \
        WHERE constraint_schema = coalesce(:schema, database()) AND check_clause LIKE 'json_valid(%'), 'JSON', t.column_comment) AS char), \
    CAST(if(version() LIKE '%MariaDB%' OR t.extra LIKE '%DEFAULT_GENERATED%', CAST(t.column_default AS char), \
        quote(CAST(t.column_default AS char))) AS char), \
    CAST(concat(if(t.extra LIKE '%auto_increment%', 'counter ', ''), if(t.generation_expression <> '', 'generated ', ''), \
        if(t.data_type IN ('date', 'datetime', 'timestamp') AND t.is_nullable = 'NO' OR t.column_type LIKE 'bigint%unsigned%', \
        'unsure', '')) AS char) \
    FROM information_schema.columns AS t WHERE {tables} AND t.column_name <> '_heddle_row_id' ORDER BY t.ordinal_position";

const INDEXES: &str = "SELECT CAST(t.table_name AS char), CAST(t.index_name AS char), CAST(t.column_name AS char), \
    CAST(t.non_unique = 0 AS char), CAST(t.index_name = 'PRIMARY' AS char), \
    CAST(t.column_name IS NOT NULL AND t.index_type IN ('BTREE', 'HASH') AS char) FROM information_schema.statistics AS t \
    WHERE {tables} AND NOT t.column_name <=> '_heddle_row_id' ORDER BY t.index_name, t.seq_in_index";

const FOREIGN_KEYS: &str = "SELECT CAST(t.table_name AS char), CAST(t.constraint_name AS char), CAST(t.column_name AS char), \
    CAST(t.referenced_table_schema AS char), CAST(t.referenced_table_name AS char), CAST(t.referenced_column_name AS char), \
    CAST(r.delete_rule AS char), CAST(r.update_rule AS char), '0' FROM information_schema.key_column_usage AS t \
    LEFT JOIN (SELECT table_name AS own, constraint_name AS name, max(delete_rule) AS delete_rule, max(update_rule) AS update_rule \
        FROM information_schema.referential_constraints WHERE constraint_schema = :schema GROUP BY 1, 2) AS r \
        ON r.own = t.table_name AND r.name = t.constraint_name \
    WHERE {tables} AND t.referenced_table_name IS NOT NULL ORDER BY t.constraint_name, t.ordinal_position";

const KEYS: &str = "SELECT CAST(concat(if(t.table_schema = database(), '', t.table_schema), '.', t.table_name) AS char), \
     CAST(s.index_name AS char), CAST(s.column_name AS char), CAST(s.nullable = '' AS char) \
     FROM information_schema.tables AS t LEFT JOIN information_schema.statistics AS s \
     ON s.table_schema = coalesce(:schema, database()) AND s.table_name = :name AND s.non_unique = 0 \
     WHERE t.table_schema = coalesce(:schema, database()) AND t.table_name = :name \
     ORDER BY s.index_name <> 'PRIMARY', s.index_name";
