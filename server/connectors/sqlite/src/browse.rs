//! Searches and sorts a table by what a user sees of it. SQLite spells floats in its own way, knows the letter case
//! of ASCII only, and takes long decimals for text, so functions of Heddle's do the work.

use heddle_model::{Column, ColumnType};
use heddle_rows::number;
use heddle_sql::{BrowseSql, quoted};
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::Value;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::read::value;

pub(crate) const BROWSE: BrowseSql = BrowseSql { matches, takes_globs: true, order_by };

fn matches(name: &str, kind: ColumnType) -> String {
    match kind {
        ColumnType::Boolean => format!("CASE {name} WHEN 1 THEN 'true' WHEN 0 THEN 'false' END GLOB :search"),
        ColumnType::Decimal | ColumnType::Float | ColumnType::Bytes => format!("heddle_shown({name}) GLOB :search"),
        _ => format!("CAST({name} AS text) GLOB :search"),
    }
}

fn order_by(_: &[Column], column: &Column, direction: &str) -> String {
    match (quoted(&column.name), column.kind) {
        (name, ColumnType::Decimal) => format!("heddle_number_key({name}) {direction} NULLS LAST"),
        (name, ColumnType::Text) => format!("heddle_text_key({name}) {direction} NULLS LAST, {name} {direction}"),
        (name, _) => format!("{name} {direction} NULLS LAST"),
    }
}

pub(crate) fn add_functions(connection: &Connection) -> rusqlite::Result<()> {
    let add = |name: &str, of_text: fn(&str) -> Value| {
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
        connection.create_scalar_function(name, 1, flags, move |call| {
            Ok(value(call.get_raw(0), &mut String::new()).and_then(|value| value.non_null().map(of_text)))
        })
    };
    add("heddle_shown", |text| number::without_exponent(text).into_owned().into())?;
    add("heddle_number_key", |text| number::sort_key(text).into())?;
    add("heddle_text_key", |text| {
        String::from_iter(text.nfd().filter(|c| !is_combining_mark(*c)).flat_map(char::to_lowercase)).into()
    })
}
