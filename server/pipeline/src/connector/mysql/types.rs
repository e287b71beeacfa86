//! Column types in MySQL's terms.

use heddle_model::ColumnType;

use crate::table::TableColumn;
use crate::values::Capacity;

/// Comments that say what a column holds where its type cannot. `TIMESTAMP` ends in 2038, and MySQL's own `JSON` rounds.
const IN_UTC: &str = "UTC";
pub(super) const HOLDS_JSON: &str = "JSON";
/// The places of the decimals that Heddle creates, which are the most that MySQL has.
pub(super) const DECIMAL_PLACES: usize = 30;
const MICROSECONDS: i64 = 6;

pub(crate) fn new_column(name: &str, kind: ColumnType) -> TableColumn {
    let (type_name, comment) = match kind {
        ColumnType::Text => ("longtext", ""),
        ColumnType::Integer => ("bigint", ""),
        ColumnType::Decimal => ("decimal(65,30)", ""),
        ColumnType::Float => ("double", ""),
        ColumnType::Boolean => ("tinyint(1)", ""),
        ColumnType::Date => ("date", ""),
        ColumnType::Time => ("time(6)", ""),
        ColumnType::Timestamp => ("datetime(6)", ""),
        ColumnType::Timestamptz => ("datetime(6)", IN_UTC),
        ColumnType::Json => ("longtext", HOLDS_JSON),
        ColumnType::Bytes => ("longblob", ""),
    };
    let declaration =
        if comment.is_empty() { type_name.to_owned() } else { format!("{type_name} COMMENT '{comment}'") };
    TableColumn { declaration, ..column(name, type_name, comment) }
}

/// `declaration` is as the catalog spells it: `decimal(10,2) unsigned`.
pub(super) fn column(name: &str, declaration: &str, comment: &str) -> TableColumn {
    let base = declaration.split(['(', ' ']).next().unwrap_or_default();
    let size = |index: usize| declaration.split(['(', ')']).nth(1)?.split(',').nth(index)?.parse::<i64>().ok();
    let (kind, max_scale) = match base {
        "tinyint" if size(0) == Some(1) => (ColumnType::Boolean, None),
        "bigint" if declaration.contains("unsigned") => (ColumnType::Decimal, Some(0)),
        "bit" if size(0) == Some(64) => (ColumnType::Decimal, Some(0)),
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" | "bit" => (ColumnType::Integer, None),
        "decimal" => (ColumnType::Decimal, size(1)),
        "float" | "double" => (ColumnType::Float, size(1)),
        "date" => (ColumnType::Date, None),
        "time" | "datetime" | "timestamp" => {
            let kind = match base {
                "time" => ColumnType::Time,
                "datetime" if comment != IN_UTC => ColumnType::Timestamp,
                _ => ColumnType::Timestamptz,
            };
            (kind, Some(size(0).unwrap_or(0).min(MICROSECONDS)))
        }
        "json" => (ColumnType::Json, None),
        "longtext" if comment == HOLDS_JSON => (ColumnType::Json, None),
        _ if base.ends_with("blob") || base.ends_with("binary") || is_spatial(base) => (ColumnType::Bytes, None),
        _ => (ColumnType::Text, None),
    };
    let max_chars = size(0).filter(|_| base.ends_with("char")).and_then(|size| size.try_into().ok());
    let capacity = Capacity { max_scale, max_chars, single_precision: base == "float", trims_spaces: base == "char" };
    TableColumn {
        name: name.to_owned(),
        declaration: declaration.to_owned(),
        kind: Some(kind),
        capacity,
        ..TableColumn::default()
    }
}

fn is_spatial(base: &str) -> bool {
    ["geom", "point", "linestring", "polygon"].iter().any(|word| base.contains(word))
}
