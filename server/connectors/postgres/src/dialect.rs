//! PostgreSQL's SQL, as far as the code that all databases share needs it.

use heddle_model::{Column, ColumnType};
use heddle_sql::merge::MergeSyntax;
use heddle_sql::{BrowseSql, Dialect, MetadataSql, Syntax, TableColumn, Types, joined, quoted, quoted_list};

use crate::catalog::{CATALOG, DDL};
use crate::types::{NAME, copied_column, new_column, sql_type};

const MAX_NAME_BYTES: usize = 63;

pub(crate) static DIALECT: Dialect = Dialect {
    name: NAME,
    syntax: Syntax { bit_set: Some("bit_or(1::int8 << {bit}::int)"), ..Syntax::STANDARD },
    has_transactional_ddl: true,
    types: Types {
        new_column,
        name_problem: |name| {
            (name.len() > MAX_NAME_BYTES).then_some("has a longer name than the 63 bytes that PostgreSQL keeps")
        },
        of_column: |_, built_in| sql_type(built_in),
        copied_column: |original, _| copied_column(original),
        now: |_| "now()".to_owned(),
        instant: |text| text,
        bound_instant: ":time::timestamptz",
        keeps_spelling: false,
        has_numeric_booleans: false,
        infers_bound_types: true,
    },
    catalog: CATALOG,
    ddl: DDL,
    merge: MERGE,
    metadata: MetadataSql {
        record_id: ":quoted",
        position_id: "to_regclass(:quoted)::text",
        upsert_record: [
            "INSERT INTO",
            "ON CONFLICT (identifier) DO UPDATE SET (element, pipeline, row_count, updated_at, state) \
             = (:element, :pipeline, :rows, :now, :state)",
        ],
        record_has_table: "to_regclass(identifier) IS NOT NULL",
    },
    browse: BrowseSql { matches, takes_globs: false, order_by },
};

pub(crate) const MERGE: MergeSyntax = MergeSyntax {
    insert_option: "OVERRIDING SYSTEM VALUE",
    one_for_each_key: |stage, _, key, order| {
        let key = quoted_list(key.iter().map(|column| column.name.as_str()));
        format!("SELECT DISTINCT ON ({key}) * FROM {stage} ORDER BY {key}, {order}")
    },
    // Arrays compare NULLs as equal, and unlike `IS NOT DISTINCT FROM` they can be hashed.
    same_or_null: |name| format!("ARRAY[kept.{name}] = ARRAY[fresh.{name}]"),
    differs: Some(|columns| joined(columns.iter().copied().map(differs), " OR ")),
    delete: |table, fresh, same_key| format!("DELETE FROM {table} AS kept USING {fresh} WHERE {same_key}"),
    ..MergeSyntax::STANDARD
};

/// `=` does not serve for all types: `json` lacks it, and it takes 1.0 for 1.00, and in `citext` `a` for `A`.
fn differs(column: &TableColumn) -> String {
    let (name, declaration) = (quoted(&column.name), column.declaration.as_str());
    match column.kind {
        Some(
            ColumnType::Integer
            | ColumnType::Boolean
            | ColumnType::Date
            | ColumnType::Timestamp
            | ColumnType::Timestamptz,
        ) => {
            format!("kept.{name} IS DISTINCT FROM fresh.{name}")
        }
        _ if declaration == "text" => format!("kept.{name} IS DISTINCT FROM fresh.{name} COLLATE \"C\""),
        // This compares the stored bytes.
        _ => format!("ROW(kept.{name}::{declaration})::record *<> ROW(fresh.{name}::{declaration})::record"),
    }
}

fn matches(name: &str, kind: ColumnType) -> String {
    let shown = match kind {
        ColumnType::Float => format!(
            "CASE WHEN abs({name}) BETWEEN 1e-31 AND 1e31 THEN {name}::text::numeric::text ELSE {name}::text END"
        ),
        ColumnType::Timestamptz => format!("({name} AT TIME ZONE 'UTC')::text || '+00:00'"),
        _ => format!("{name}::text"),
    };
    format!("({shown}) ~ :search")
}

fn order_by(_: &[Column], column: &Column, direction: &str) -> String {
    match (quoted(&column.name), column.kind) {
        (name, ColumnType::Text | ColumnType::Json) => {
            format!("lower({name}::text) {direction} NULLS LAST, {name}::text {direction}, ctid")
        }
        (name, _) => format!("{name} {direction} NULLS LAST, ctid"),
    }
}
