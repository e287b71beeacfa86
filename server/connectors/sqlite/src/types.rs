//! Column types and values in SQLite's terms.

use heddle_model::ColumnType;
use heddle_rows::{Kind, Value, number, read_bytes};
use heddle_sql::TableColumn;
use rusqlite::types::{ToSqlOutput, Value as Owned, ValueRef};

/// `BLOB` in a type's name keeps SQLite from turning a long number's text into a rounded float, and `TEXT` does the
/// same for JSON.
const DECLARATIONS: [(ColumnType, &str); 11] = [
    (ColumnType::Text, "TEXT"),
    (ColumnType::Integer, "INTEGER"),
    (ColumnType::Decimal, "DECIMAL_BLOB"),
    (ColumnType::Float, "REAL"),
    (ColumnType::Boolean, "BOOLEAN"),
    (ColumnType::Date, "DATE"),
    (ColumnType::Time, "TIME"),
    (ColumnType::Timestamp, "TIMESTAMP"),
    (ColumnType::Timestamptz, "TIMESTAMPTZ"),
    (ColumnType::Json, "JSON_TEXT"),
    (ColumnType::Bytes, "BLOB"),
];

pub(crate) fn new_column(name: &str, kind: ColumnType) -> TableColumn {
    let declaration = DECLARATIONS.iter().find(|(known, _)| *known == kind).map_or("", |(_, declaration)| declaration);
    column(name, declaration)
}

pub(crate) fn column(name: &str, declaration: &str) -> TableColumn {
    let (name, kind) = (name.to_owned(), column_type(declaration));
    TableColumn { name, declaration: declaration.to_owned(), kind, ..TableColumn::default() }
}

fn contains_any(declaration: &str, words: &[&str]) -> bool {
    words.iter().any(|word| declaration.contains(word))
}

/// Heddle's own names, and then the words by which SQLite chooses a column's affinity.
pub(crate) fn column_type(declaration: &str) -> Option<ColumnType> {
    let declaration = declaration.to_ascii_uppercase();
    let has = |words: &[&str]| contains_any(&declaration, words);
    Some(match DECLARATIONS.iter().find(|(_, known)| *known == declaration) {
        Some((kind, _)) => *kind,
        None if has(&["INTERVAL", "POINT"]) => return None,
        None if has(&["INT"]) => ColumnType::Integer,
        None if has(&["CHAR", "CLOB", "TEXT"]) => ColumnType::Text,
        None if has(&["REAL", "FLOA", "DOUB"]) => ColumnType::Float,
        None if has(&["DECIMAL", "NUMERIC"]) => ColumnType::Decimal,
        None if has(&["BOOL"]) => ColumnType::Boolean,
        None if has(&["WITH TIME ZONE"]) => ColumnType::Timestamptz,
        None if has(&["DATETIME", "TIMESTAMP"]) => ColumnType::Timestamp,
        None if declaration == "JSON" => ColumnType::Json,
        None => return None,
    })
}

/// Whether SQLite turns text that looks like a number into one when it goes into this column.
pub(crate) fn coerces_text(declaration: &str) -> bool {
    let declaration = declaration.to_ascii_uppercase();
    declaration.contains("INT")
        || !(declaration.is_empty() || contains_any(&declaration, &["CHAR", "CLOB", "TEXT", "BLOB"]))
}

/// Nothing if the column would change the value.
#[inline]
pub(crate) fn stored(value: Value<'_>, coerces_text: bool) -> Option<ToSqlOutput<'_>> {
    let text = value.text;
    let number = match value.kind {
        Kind::Null => Some(ValueRef::Null),
        Kind::Integer => text.parse().ok().map(ValueRef::Integer),
        Kind::Boolean => Some(ValueRef::Integer((text == "true").into())),
        // SQLite would store NaN as NULL.
        Kind::Float | Kind::Decimal if text == "NaN" => return Some(text.into()),
        Kind::Float => text.parse().ok().map(ValueRef::Real),
        Kind::Decimal if !text.contains(['.', 'e', 'E', 'I']) => text.parse().ok().map(ValueRef::Integer),
        Kind::Decimal => number::exact_float(text).map(ValueRef::Real),
        Kind::Bytes => return read_bytes(text).map(|bytes| ToSqlOutput::Owned(Owned::Blob(bytes))),
        _ => None,
    };
    let is_changed = || {
        let looks_numeric = text.contains(|c: char| c.is_ascii_digit()) && text.trim().parse::<f64>().is_ok();
        looks_numeric && number::plain_kind(text) != Some(Kind::Integer)
    };
    number.map(ToSqlOutput::Borrowed).or_else(|| (!(coerces_text && is_changed())).then(|| text.into()))
}
