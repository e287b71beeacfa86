//! SQLite's catalog, and the statements that change it.

use heddle_sql::{Catalog, Ddl, quoted};

use crate::dialect::DIALECT;

pub(crate) const CATALOG: Catalog = Catalog {
    greeting: "SELECT 'The SQLite file can be read, and has ' || count(*) || iif(count(*) = 1, ' table', ' tables') \
        FROM sqlite_schema WHERE type = 'table'",
    table: "SELECT rootpage || ' ' || length(sql) FROM sqlite_schema \
        WHERE type IN ('table', 'view') AND name = :table COLLATE NOCASE",
    schemas: "SELECT 'main', 1",
    tables: LISTING,
    one_table: "s.name = :name COLLATE NOCASE AND s.type IN ('table', 'view')",
    // One view or virtual table that cannot be opened would fail the query for all.
    one_schema: "s.type = 'table' AND s.rootpage > 0",
    columns: COLUMNS,
    indexes: INDEXES,
    foreign_keys: FOREIGN_KEYS,
    counter: "SELECT seq, '' FROM sqlite_sequence WHERE name = :name",
    qualifies_names: false,
    scope_id: None,
    keys: KEYS,
    server_id: None,
    transactions: None,
};

pub(crate) const DDL: Ddl = Ddl {
    create_schema: None,
    create_stage: |stage, table, columns| {
        format!("CREATE TABLE {} AS SELECT {} FROM {} LIMIT 0", quoted(stage), DIALECT.list(columns), quoted(table))
    },
    rename: |from, to| format!("ALTER TABLE {} RENAME TO {}", quoted(from), quoted(to)),
    create_index: |table, _, index| {
        let (unique, suffix) = if index.is_unique { ("UNIQUE ", "key") } else { ("", "idx") };
        let name = quoted(&format!("{table}_{}_{suffix}", index.columns.join("_")));
        format!("CREATE {unique}INDEX {name} ON {} ({})", quoted(table), DIALECT.list(&index.columns))
    },
    drop_index: |_, name| format!("DROP INDEX {}", quoted(name)),
    add_foreign_key: None,
    validate: None,
    advance_counter: None,
    counts_only_keys: true,
};

const LISTING: &str = "SELECT l.name, l.type <> 'table', NULL, NULL, NULL, 0, NULL, \
    concat_ws('; ', g.names, iif(s.sql LIKE '%CHECK(%' OR s.sql LIKE '%CHECK (%', 'its checks', NULL)), s.sql LIKE :mark, s.rootpage \
    FROM pragma_table_list AS l JOIN sqlite_schema AS s ON s.name = l.name AND s.type IN ('table', 'view') \
    LEFT JOIN (SELECT tbl_name, group_concat('the trigger `' || name || '`', '; ') AS names FROM sqlite_schema \
        WHERE type = 'trigger' GROUP BY 1) AS g ON g.tbl_name = l.name \
    WHERE l.schema = :schema AND l.type <> 'shadow' AND l.name NOT GLOB 'sqlite_*'";

/// A primary key may hold NULL, unless it is the row's number.
const COLUMNS: &str = "SELECT s.name, c.name, c.type, NOT c.\"notnull\" AND c.pk = 0, '', c.dflt_value, \
    CASE WHEN c.hidden > 1 THEN 'generated' WHEN c.pk = 0 THEN '' \
        WHEN upper(c.type) = 'INTEGER' AND NOT EXISTS (SELECT 1 FROM pragma_index_list(s.name) WHERE origin = 'pk') THEN 'counter' \
        WHEN NOT c.\"notnull\" THEN 'unsure' END \
    FROM sqlite_schema AS s, pragma_table_xinfo(s.name) AS c WHERE {tables} AND c.hidden <> 1 ORDER BY s.name, c.cid";

const INDEXES: &str = "SELECT s.name, '', c.name, 1, 1, 1, c.pk AS place FROM sqlite_schema AS s, pragma_table_info(s.name) AS c \
    WHERE {tables} AND c.pk > 0 UNION ALL \
    SELECT s.name, l.name, i.name, l.\"unique\", 0, NOT l.partial AND i.name IS NOT NULL, i.seqno \
    FROM sqlite_schema AS s, pragma_index_list(s.name) AS l, pragma_index_info(l.name) AS i \
    WHERE {tables} AND l.origin <> 'pk' ORDER BY 1, 2, 7";

/// A key may name its parent in any letter case, and leave out the parent's columns if they are its primary key.
const FOREIGN_KEYS: &str = "SELECT s.name, 'key ' || f.id, f.\"from\", 'main', \
    coalesce((SELECT name FROM pragma_table_list(f.\"table\")), f.\"table\"), \
    coalesce(f.\"to\", (SELECT name FROM pragma_table_info(f.\"table\") WHERE pk = f.seq + 1)), f.on_delete, f.on_update, 0 \
    FROM sqlite_schema AS s, pragma_foreign_key_list(s.name) AS f WHERE {tables} ORDER BY s.name, f.id, f.seq";

const KEYS: &str = "SELECT lower(s.name), k.* FROM sqlite_schema AS s LEFT JOIN (\
     SELECT ' ' AS id, name, 1 FROM pragma_table_info(:name) WHERE pk > 0 UNION ALL \
     SELECT l.name, i.name, t.\"notnull\" FROM pragma_index_list(:name) AS l, pragma_index_info(l.name) AS i \
     LEFT JOIN pragma_table_info(:name) AS t ON t.name = i.name WHERE l.\"unique\" AND NOT l.partial) AS k \
     WHERE s.name = :name COLLATE NOCASE AND s.type IN ('table', 'view') ORDER BY k.id";
