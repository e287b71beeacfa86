//! SQLite's SQL, as far as the code that all databases share needs it.

use heddle_model::ColumnType;
use heddle_rows::SqlType;
use heddle_sql::merge::MergeSyntax;
use heddle_sql::{Dialect, MetadataSql, Syntax, Types};

use crate::browse::BROWSE;
use crate::catalog::{CATALOG, DDL};
use crate::types::{column_type, new_column};

pub(crate) static DIALECT: Dialect = Dialect {
    name: "sqlite",
    syntax: Syntax { has_schemas: false, has_backticks: true, has_nested_comments: false, ..Syntax::STANDARD },
    has_transactional_ddl: true,
    types: Types {
        new_column: |field, kind| new_column(&field.name, kind),
        name_problem: |_| None,
        // It holds a value to no size that its column declares.
        of_column: |declaration, _| SqlType { kind: column_type(declaration), ..SqlType::default() },
        copied_column: |original, _| new_column(&original.name, original.sql_type.kind.unwrap_or(ColumnType::Text)),
        now: |column| {
            if column.kind == Some(ColumnType::Date) { "CURRENT_DATE" } else { "CURRENT_TIMESTAMP" }.to_owned()
        },
        instant: |text| text,
        bound_instant: ":time",
        keeps_spelling: true,
        has_numeric_booleans: false,
        infers_bound_types: false,
    },
    catalog: CATALOG,
    ddl: DDL,
    merge: MergeSyntax::STANDARD,
    metadata: MetadataSql {
        // Names ignore the case of ASCII letters, and so does `lower`.
        record_id: "lower(:table)",
        position_id: "lower(:table)",
        // A `REPLACE` would move the row, and so write three pages in the place of one.
        upsert_record: [
            "INSERT INTO",
            "ON CONFLICT (identifier) DO UPDATE SET (name, element, pipeline, row_count, updated_at, state) \
             = (:table, :element, :pipeline, :rows, :now, :state)",
        ],
        record_has_table: "identifier IN (SELECT lower(name) FROM sqlite_schema)",
    },
    browse: BROWSE,
};
