//! MySQL's SQL, as far as the code that all databases share needs it.

use heddle_model::{Column, ColumnType};
use heddle_sql::merge::{MergeSyntax, ranked};
use heddle_sql::{BrowseSql, Dialect, MetadataSql, Syntax, TableColumn, Types, joined, quoted};

use crate::catalog::{CATALOG, DDL};
use crate::types::{NAME, copied_column, new_column, sql_type};

const MAX_NAME_CHARS: usize = 64;

pub(crate) static DIALECT: Dialect = Dialect {
    name: NAME,
    syntax: Syntax {
        name_quote: '`',
        has_schemas: true,
        has_backticks: true,
        has_backslash_escapes: true,
        has_dollar_quotes: false,
        has_hash_comments: true,
        has_nested_comments: false,
        compares_rows: false,
        bit_set: Some("bit_or(1 << {bit})"),
    },
    has_transactional_ddl: false,
    types: Types {
        new_column,
        name_problem: |name| {
            (name.chars().count() > MAX_NAME_CHARS)
                .then_some("has a longer name than the 64 characters that MySQL allows")
        },
        of_column: sql_type,
        copied_column,
        now: |column| match column.kind {
            Some(ColumnType::Date) => "(current_date)".to_owned(),
            _ => format!("current_timestamp({})", column.capacity.max_scale.unwrap_or(0)),
        },
        instant,
        bound_instant: ":time",
        keeps_spelling: false,
        // It is a `tinyint(1)`.
        has_numeric_booleans: true,
        infers_bound_types: false,
    },
    catalog: CATALOG,
    ddl: DDL,
    merge: MERGE,
    metadata: MetadataSql {
        record_id: ":table",
        position_id: "if(coalesce(:schema, database()) <=> database(), :name, :table)",
        upsert_record: ["REPLACE INTO", ""],
        record_has_table: "CAST(lower(if(name LIKE '%.%', name, concat(database(), '.', name))) AS binary) \
     IN (SELECT CAST(lower(concat(table_schema, '.', table_name)) AS binary) FROM information_schema.tables)",
    },
    browse: BrowseSql { matches, takes_globs: false, order_by },
};

pub(crate) const MERGE: MergeSyntax = MergeSyntax {
    insert_option: "",
    one_for_each_key: |stage, plan, key, order| {
        ranked(stage, plan, &joined(key.iter().copied().map(partition), ", "), order)
    },
    same_or_null: |name| format!("kept.{name} <=> fresh.{name}"),
    differs: None,
    update: |table, fresh, same_key, columns| {
        let assignments = joined(columns.iter().map(|name| format!("kept.{name} = fresh.{name}")), ", ");
        format!("UPDATE {fresh} JOIN {table} AS kept ON {same_key} SET {assignments}")
    },
    delete: |table, fresh, same_key| format!("DELETE kept FROM {fresh} JOIN {table} AS kept ON {same_key}"),
};

/// A column holds no offset.
pub(crate) fn instant(text: &str) -> &str {
    text.strip_suffix("+00:00").unwrap_or(text)
}

fn matches(name: &str, kind: ColumnType) -> String {
    let text = format!("CAST({name} AS char)");
    // MySQL fills up a column's decimal places with zeros, which are not shown.
    let trimmed = format!("if(locate('.', {text}), trim(TRAILING '.' FROM trim(TRAILING '0' FROM {text})), {text})");
    let shown = match kind {
        ColumnType::Bytes => format!("hex({name})"),
        ColumnType::Boolean => format!("CASE {name} WHEN 1 THEN 'true' WHEN 0 THEN 'false' END"),
        ColumnType::Decimal | ColumnType::Time | ColumnType::Timestamp => trimmed,
        ColumnType::Timestamptz => format!("concat({trimmed}, '+00:00')"),
        _ => text,
    };
    format!("{shown} REGEXP :search")
}

fn order_by(columns: &[Column], column: &Column, direction: &str) -> String {
    let all = joined(columns.iter().map(|column| format!("crc32({})", DIALECT.quoted(&column.name))), ", ");
    let name = DIALECT.quoted(&column.name);
    let in_any_case = match column.kind {
        ColumnType::Text => format!("CONVERT({name} USING utf8mb4) COLLATE utf8mb4_unicode_ci {direction}, "),
        _ => String::new(),
    };
    format!("{name} IS NULL, {in_any_case}{name} {direction}, crc32(concat_ws(',', {all}))")
}

/// MySQL sorts and partitions by the first `max_sort_length` bytes of a value, so longer ones are told apart by a hash.
/// It is that of the collation's weights, and leaves out spaces at the end where the collation ignores them.
fn partition(column: &TableColumn) -> String {
    let (name, base) = (quoted(&column.name), column.declaration.split(['(', ' ']).next().unwrap_or_default());
    let is_string = ["char", "text", "binary", "blob"].iter().any(|ending| base.ends_with(ending));
    match base {
        _ if is_string => format!(
            "{name}, unhex(sha2(coalesce(weight_string(if({name} = rtrim({name}), rtrim({name}), {name})), \
             CAST({name} AS binary)), 256))"
        ),
        "json" => format!("unhex(sha2({name}, 256))"),
        _ => name,
    }
}
