//! Column types in MySQL's terms.

use heddle_model::ColumnType;
use heddle_rows::{Capacity, ColumnSchema, Field, SqlType, Typing};
use heddle_sql::TableColumn;
use heddle_sql::placeholders::tokens;

/// Comments that say what a column holds where its type cannot. `TIMESTAMP` ends in 2038, and MySQL's own `JSON` rounds.
const IN_UTC: &str = "UTC";
pub(crate) const HOLDS_JSON: &str = "JSON";
/// The places of the decimals that Heddle creates, which are the most that MySQL has.
pub(crate) const DECIMAL_PLACES: usize = 30;
/// For a table so wide that those would not fit its rows.
pub(crate) const NARROW_DECIMAL: &str = "decimal(36,18)";
const MICROSECONDS: i64 = 6;
pub(crate) const NAME: &str = "mysql";
/// How many characters all columns of an index may have together.
const INDEXED_CHARS: u32 = 760;
/// Longer text is better kept outside the row, which has a limit.
const MAX_VARCHAR: u32 = 1_000;

pub(crate) fn new_column(field: &Field, kind: ColumnType) -> TableColumn {
    let (type_name, comment) = match kind {
        ColumnType::Text => ("longtext", ""),
        ColumnType::Integer if field.is_int32() => ("int", ""),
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
    TableColumn { declaration, ..column(&field.name, type_name, comment) }
}

/// `declaration` is as the catalog spells it: `decimal(10,2) unsigned`.
pub(crate) fn column(name: &str, declaration: &str, comment: &str) -> TableColumn {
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
    let (name, declaration) = (name.to_owned(), declaration.to_owned());
    TableColumn { name, declaration, kind: Some(kind), capacity, ..TableColumn::default() }
}

pub(crate) fn sql_type(declaration: &str, comment: &str) -> SqlType {
    let TableColumn { kind, capacity, .. } = column("", declaration, comment);
    let (base, is_unsigned) =
        (declaration.split(['(', ' ']).next().unwrap_or_default(), declaration.contains("unsigned"));
    let digits = declaration.split(['(', ',', ')']).nth(1).and_then(|digits| digits.parse().ok());
    let places = capacity.max_scale.and_then(|places| u32::try_from(places).ok());
    let (kind, precision, scale) = match base {
        // Hardly any has a value beyond 63 bits, and only an integer can be a counter elsewhere.
        "bigint" => (Some(ColumnType::Integer), None, None),
        "tinyint" | "year" if kind == Some(ColumnType::Integer) => (kind, Some(16), None),
        "smallint" => (kind, Some(if is_unsigned { 32 } else { 16 }), None),
        "mediumint" => (kind, Some(32), None),
        "int" => (kind, (!is_unsigned).then_some(32), None),
        "float" => (kind, places.is_none().then_some(32), None),
        "decimal" if declaration != "decimal(65,30)" => (kind, digits, places),
        _ => (kind, capacity.max_chars.and_then(|length| length.try_into().ok()), None),
    };
    // It goes into a statement. The others are MariaDB's alone, or say what they hold in a comment.
    let is_plain = |token: &&str| match token.strip_prefix('\'') {
        Some(member) => member.ends_with('\''),
        None => token.chars().all(|c| c.is_ascii_alphanumeric() || "(),".contains(c)),
    };
    let words = tokens(declaration, crate::dialect::DIALECT.syntax);
    let is_kept = words.iter().all(is_plain)
        && words.concat().replace(' ', "") == declaration.replace(' ', "")
        && !["uuid", "inet4", "inet6", "vector"].contains(&base)
        && ![IN_UTC, HOLDS_JSON].contains(&comment);
    SqlType { kind, precision, scale, exact: is_kept.then(|| (NAME.to_owned(), declaration.to_owned())) }
}

/// Every integer from elsewhere is a `bigint`, since a foreign key needs the same size at both ends.
pub(crate) fn copied_column(original: &ColumnSchema, key_width: usize) -> TableColumn {
    let ColumnSchema { name, sql_type, .. } = original;
    let (kind, room) = (sql_type.kind.unwrap_or(ColumnType::Text), INDEXED_CHARS.checked_div(key_width as u32));
    let exact =
        sql_type.exact_in(NAME).filter(|exact| room.is_none() || !exact.ends_with("text") && !exact.ends_with("blob"));
    let declaration = match (exact, kind, sql_type.precision, sql_type.scale, room) {
        (Some(exact), ..) => Some(exact.to_owned()),
        (_, ColumnType::Text, length, _, Some(room)) => Some(format!("varchar({})", length.unwrap_or(room).min(room))),
        (_, ColumnType::Text, Some(length @ 1..=MAX_VARCHAR), ..) => Some(format!("varchar({length})")),
        (_, ColumnType::Bytes, _, _, Some(room)) => Some(format!("varbinary({})", 4 * room)),
        (_, ColumnType::Decimal, Some(digits @ 1..=65), Some(places @ ..=30), _) => {
            Some(format!("decimal({digits},{places})"))
        }
        _ => None,
    };
    let copy = declaration.map_or_else(
        || new_column(&Field::new(name, Typing::Inferred), kind),
        |declaration| column(name, &declaration, ""),
    );
    let is_counter = original.default == Some(heddle_rows::ColumnDefault::Counter) && copy.declaration.contains("int");
    let more = match (is_counter, original.is_nullable) {
        (true, false) => " AUTO_INCREMENT",
        // An old server would otherwise put the time in the place of a NULL.
        (_, true) if copy.declaration.starts_with("timestamp") => " NULL",
        _ => "",
    };
    TableColumn { full_type: Some(format!("{}{more}", copy.declaration)), ..copy }
}

fn is_spatial(base: &str) -> bool {
    ["geom", "point", "linestring", "polygon"].iter().any(|word| base.contains(word))
}
