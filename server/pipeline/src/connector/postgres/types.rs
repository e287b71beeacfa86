//! Column types in PostgreSQL's terms.

use heddle_model::ColumnType;

use crate::rows::{Field, Typing};
use crate::table::TableColumn;
use crate::values::Capacity;

const MICROSECONDS: i64 = 6;
/// A type's modifier counts the header of a value, too.
const MODIFIER_OFFSET: i32 = 4;

/// Types that a copy of a column keeps, as may arrays of them, because every database has them.
const PORTABLE: [&str; 23] = [
    "bool",
    "bytea",
    "cidr",
    "date",
    "float4",
    "float8",
    "inet",
    "int2",
    "int4",
    "int8",
    "interval",
    "json",
    "jsonb",
    "macaddr",
    "numeric",
    "text",
    "time",
    "timestamp",
    "timestamptz",
    "timetz",
    "uuid",
    "varchar",
    "xml",
];

/// By the name in `pg_type`. Every other type is text, which the server reads and writes.
fn column_type(type_name: &str) -> ColumnType {
    match type_name {
        "int2" | "int4" | "int8" | "oid" => ColumnType::Integer,
        "numeric" => ColumnType::Decimal,
        "float4" | "float8" => ColumnType::Float,
        "bool" => ColumnType::Boolean,
        "date" => ColumnType::Date,
        "time" => ColumnType::Time,
        "timestamp" => ColumnType::Timestamp,
        "timestamptz" => ColumnType::Timestamptz,
        "json" | "jsonb" => ColumnType::Json,
        "bytea" => ColumnType::Bytes,
        _ => ColumnType::Text,
    }
}

pub(super) fn field(name: &str, type_name: &str) -> Field {
    let type_name = type_name.to_ascii_lowercase();
    if type_name == "money" {
        // Only a hint, so that a column which has its older amounts as text takes the numbers too.
        return Field::new(name, Typing::Hinted(ColumnType::Decimal));
    }
    let kind = column_type(&type_name);
    let says_more = matches!(kind, ColumnType::Text | ColumnType::Json) && type_name != "varchar";
    let is_kept = says_more && is_portable(&type_name);
    Field { postgres_type: is_kept.then_some(type_name), ..Field::new(name, Typing::Fixed(kind)) }
}

/// Whether a type's name is one that [`field`] keeps. Any other must not get into a statement.
pub(crate) fn is_portable(type_name: &str) -> bool {
    PORTABLE.contains(&type_name.trim_end_matches("[]"))
}

pub(crate) fn new_column(name: &str, kind: ColumnType, original: Option<&str>) -> TableColumn {
    let type_name = original.unwrap_or(match kind {
        ColumnType::Text => "text",
        ColumnType::Integer => "int8",
        ColumnType::Decimal => "numeric",
        ColumnType::Float => "float8",
        ColumnType::Boolean => "bool",
        ColumnType::Date => "date",
        ColumnType::Time => "time",
        ColumnType::Timestamp => "timestamp",
        ColumnType::Timestamptz => "timestamptz",
        ColumnType::Json => "jsonb",
        ColumnType::Bytes => "bytea",
    });
    column(name, type_name, -1)
}

/// `modifier` is the `(10, 2)` of `numeric(10, 2)` as the catalog packs it, or -1.
pub(super) fn column(name: &str, type_name: &str, modifier: i32) -> TableColumn {
    let kind = column_type(type_name);
    let max_scale = match kind {
        // The low eleven bits, with their sign.
        ColumnType::Decimal if modifier >= MODIFIER_OFFSET => Some(i64::from((modifier - MODIFIER_OFFSET) << 21 >> 21)),
        ColumnType::Time | ColumnType::Timestamp | ColumnType::Timestamptz => {
            Some(if modifier < 0 { MICROSECONDS } else { modifier.into() })
        }
        _ => None,
    };
    let max_chars = usize::try_from(modifier - MODIFIER_OFFSET).ok().filter(|_| type_name == "varchar");
    let capacity = Capacity { max_scale, max_chars, single_precision: type_name == "float4", trims_spaces: false };
    // `money` takes numbers, and text such as `$1,200.50`.
    let kind = Some(kind).filter(|_| type_name != "money");
    TableColumn { name: name.to_owned(), declaration: type_name.to_owned(), kind, capacity, ..TableColumn::default() }
}

/// For the types that Heddle leaves to the server to read, and which that rounds or cuts without a word: a condition
/// that holds if `value` does not survive the type. `exact` is the element's type in SQL, with its modifier.
pub(super) fn loss_check(type_name: &str, modifier: i32, exact: &str, is_array: bool) -> Option<String> {
    let loose = match (type_name, modifier >= 0, is_array) {
        ("name" | "char", ..) | ("varchar", true, true) => "text",
        ("interval" | "timetz", true, _) | ("numeric" | "time" | "timestamp" | "timestamptz", true, true) => type_name,
        ("float4", _, true) => "float8",
        ("date", _, true) => "timestamp",
        _ => return None,
    };
    let array = if is_array { "[]" } else { "" };
    // In `interval day`, a bare number is days.
    let unless = if type_name == "interval" { r" AND value !~ '^-?\d+$'" } else { "" };
    Some(format!("value::{exact}{array}::text::{loose}{array} <> value::{loose}{array}{unless}"))
}
