//! What a result's columns hold. The protocol tells too little, so the catalog is asked too.

use std::collections::HashMap;

use heddle_model::ColumnType;
use heddle_rows::{Kind, Result, Typing};
use heddle_sql::{TableColumn, joined};
use sqlx::mysql::MySqlColumn;
use sqlx::{Column, MySql, MySqlConnection, Type, TypeInfo};

use crate::dialect::DIALECT;
use crate::schema::{self, IS_TABLE, ROW_ID, about_table};

/// How the server sends a column's values.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wire {
    Signed,
    Unsigned,
    /// It may not fit a signed integer.
    UnsignedBig,
    Bits,
    /// A `bit` that was cast to a number.
    CastBits,
    /// With the decimal places of a `float(10,6)`.
    Float(Option<usize>),
    Decimal,
    Moment(Kind),
    Duration,
    Text(Kind),
    Bytes,
}

/// A query for all of a table's columns, if `*` would leave out invisible ones.
pub(crate) async fn select_with_invisible(connection: &mut MySqlConnection, table: &str) -> Result<Option<String>> {
    let sql = format!(
        "SELECT CAST(column_name AS char), CAST(extra AS char) FROM information_schema.columns WHERE {IS_TABLE} \
         AND column_name <> '{ROW_ID}' ORDER BY ordinal_position"
    );
    let found: Vec<(String, Option<String>)> = about_table(connection, table, &sql).await?;
    let has_invisible = found.iter().filter_map(|(_, extra)| extra.as_ref()).any(|extra| extra.contains("INVISIBLE"));
    let names = joined(found.iter().map(|(name, _)| DIALECT.quoted(name)), ", ");
    Ok(has_invisible.then(|| format!("SELECT {names} FROM {}", DIALECT.table(table))))
}

/// A result does not tell JSON from text in MariaDB, an instant from a timestamp, or a float's decimal places; the
/// column's table does.
pub(crate) async fn declared(
    connection: &mut MySqlConnection,
    columns: &[MySqlColumn],
) -> Result<Vec<Option<TableColumn>>> {
    let (mut tables, mut found) = (HashMap::new(), Vec::new());
    for column in columns {
        let is_unclear =
            matches!(column.type_info().name(), "DATETIME" | "TEXT" | "BLOB" | "LONGTEXT" | "LONGBLOB" | "FLOAT");
        let Some(origin) = column.origin().table_column().filter(|_| is_unclear).cloned() else {
            found.push(None);
            continue;
        };
        if !tables.contains_key(&origin.table) {
            tables.insert(origin.table.clone(), schema::columns(connection, &origin.table).await?);
        }
        found.push(tables[&origin.table].iter().find(|known| *known.name == *origin.name).cloned());
    }
    Ok(found)
}

/// The positions of the `bit` columns that are not straight from a table. For an expression the server sends either the
/// bits or the number's digits, and does not say which.
pub(crate) async fn computed_bits(connection: &mut MySqlConnection, columns: &[MySqlColumn]) -> Result<Vec<usize>> {
    let (mut is_stored, mut computed) = (HashMap::new(), Vec::new());
    for column in columns.iter().filter(|column| column.type_info().name() == "BIT") {
        let table = column.origin().table_column().map(|origin| origin.table.clone());
        if let Some(table) = table.as_ref().filter(|table| !is_stored.contains_key(*table)) {
            let sql = format!("SELECT 1 FROM information_schema.tables WHERE {IS_TABLE} AND table_type <> 'VIEW'");
            is_stored.insert(table.clone(), !about_table::<()>(connection, table, &sql).await?.is_empty());
        }
        computed.extend(table.is_none_or(|table| !is_stored[&table]).then(|| column.ordinal()));
    }
    Ok(computed)
}

pub(crate) fn describe(column: &MySqlColumn, declared: Option<&TableColumn>) -> (Wire, Typing) {
    use ColumnType as Type;
    let places = declared.and_then(|column| column.capacity.max_scale?.try_into().ok());
    let declared = declared.and_then(|column| column.kind);
    let moment = |kind: Type| (Wire::Moment(kind.into()), Typing::Fixed(kind));
    match column.type_info().name() {
        // `tinyint(1)` holds other numbers too, and its name hides whether it is unsigned. `time` holds spans of days.
        "BOOLEAN" if decodes_as::<u8>(column) => (Wire::Unsigned, Typing::Hinted(Type::Boolean)),
        "BOOLEAN" => (Wire::Signed, Typing::Hinted(Type::Boolean)),
        "TIME" => (Wire::Duration, Typing::Hinted(Type::Time)),
        "BIGINT UNSIGNED" => (Wire::UnsignedBig, Typing::Fixed(Type::Decimal)),
        "BIT" => (Wire::Bits, Typing::Inferred),
        "NULL" => (Wire::Bytes, Typing::Inferred),
        name if name.ends_with("UNSIGNED") || name == "YEAR" => (Wire::Unsigned, Typing::Fixed(Type::Integer)),
        name if name.ends_with("INT") => (Wire::Signed, Typing::Fixed(Type::Integer)),
        "FLOAT" | "DOUBLE" => (Wire::Float(places), Typing::Fixed(Type::Float)),
        "DECIMAL" => (Wire::Decimal, Typing::Fixed(Type::Decimal)),
        "DATE" => moment(Type::Date),
        "DATETIME" if declared != Some(Type::Timestamptz) => moment(Type::Timestamp),
        "DATETIME" | "TIMESTAMP" => moment(Type::Timestamptz),
        "JSON" => (Wire::Text(Kind::Json), Typing::Fixed(Type::Json)),
        _ if declared == Some(Type::Json) => (Wire::Text(Kind::Json), Typing::Hinted(Type::Json)),
        name if name == "SET" || decodes_as::<str>(column) => (Wire::Text(Kind::Text), Typing::Fixed(Type::Text)),
        _ => (Wire::Bytes, Typing::Fixed(Type::Bytes)),
    }
}

fn decodes_as<T: Type<MySql> + ?Sized>(column: &MySqlColumn) -> bool {
    T::compatible(column.type_info())
}
