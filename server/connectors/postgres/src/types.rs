//! Column types in PostgreSQL's terms.

use heddle_model::ColumnType;
use heddle_rows::{Capacity, ColumnSchema, Field, SqlType, Typing};
use heddle_sql::TableColumn;

pub(crate) const NAME: &str = "postgres";
const MICROSECONDS: i64 = 6;
/// A type's modifier counts the header of a value, too.
const MODIFIER_OFFSET: i32 = 4;

/// Built-in types that Heddle reads as text.
const BUILT_IN_TEXT: [&str; 9] = ["cidr", "inet", "interval", "macaddr", "text", "timetz", "uuid", "varchar", "xml"];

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

pub(crate) fn field(name: &str, type_name: &str) -> Field {
    let type_name = type_name.to_ascii_lowercase();
    if type_name == "money" {
        // Only a hint, so that a column which has its older amounts as text takes the numbers too.
        return Field::new(name, Typing::Hinted(ColumnType::Decimal));
    }
    if matches!(&*type_name, "int2" | "int4") {
        return Field::int32(name);
    }
    let kind = column_type(&type_name);
    let says_more = matches!(kind, ColumnType::Text | ColumnType::Json) && type_name != "varchar";
    let is_kept = says_more && is_portable(&type_name);
    Field { native_type: is_kept.then_some(type_name), ..Field::new(name, Typing::Fixed(kind)) }
}

/// Whether every database has a type, so that a copy of a column may keep it. Any other must not get into a statement.
fn is_portable(type_name: &str) -> bool {
    let element = type_name.trim_end_matches("[]");
    BUILT_IN_TEXT.contains(&element) || column_type(element) != ColumnType::Text && element != "oid"
}

pub(crate) fn new_column(field: &Field, kind: ColumnType) -> TableColumn {
    // The field may have come from another machine.
    let original =
        field.native_type.as_deref().filter(|name| is_portable(name) && column_type(name) != ColumnType::Integer);
    let type_name = original.unwrap_or(match kind {
        ColumnType::Text => "text",
        ColumnType::Integer if field.is_int32() => "int4",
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
    column(&field.name, type_name, -1)
}

/// The names in `pg_type` of the types that SQL names otherwise.
fn catalog_name(spelled: &str) -> &str {
    match spelled {
        "smallint" => "int2",
        "integer" => "int4",
        "bigint" => "int8",
        "real" => "float4",
        "double precision" => "float8",
        "boolean" => "bool",
        "character varying" => "varchar",
        "time without time zone" => "time",
        "timestamp without time zone" => "timestamp",
        "timestamp with time zone" => "timestamptz",
        other => other,
    }
}

/// A type as SQL spells it, without its sizes, and those.
fn split_sizes(spelled: &str) -> (String, Vec<u32>) {
    let Some(((before, sizes), after)) =
        spelled.split_once(')').and_then(|(start, after)| Some((start.split_once('(')?, after)))
    else {
        return (spelled.to_owned(), Vec::new());
    };
    (format!("{before}{after}"), sizes.split(',').map(str::parse).collect::<Result<_, _>>().unwrap_or_default())
}

/// `built_in` is empty for a type that another database may lack.
pub(crate) fn sql_type(built_in: &str) -> SqlType {
    let (base, sizes) = split_sizes(built_in);
    let (name, size) = (catalog_name(&base), |index: usize| sizes.get(index).copied());
    let (precision, scale) = match name {
        "money" => return SqlType::of(ColumnType::Decimal),
        "int2" => (Some(16), None),
        "int4" | "float4" => (Some(32), None),
        "numeric" if size(1) <= size(0) => (size(0), size(1)),
        "varchar" | "character" => (size(0), None),
        _ => (None, None),
    };
    // It goes into a statement, and the `reg` types name what only their own database has.
    let is_plain =
        built_in.chars().all(|c| c.is_ascii_alphanumeric() || " (),[]-".contains(c)) && !built_in.contains("--");
    let is_kept =
        is_plain && !built_in.is_empty() && !["reg", "oid", "money", "pg"].iter().any(|start| name.starts_with(start));
    SqlType {
        kind: Some(column_type(name)),
        precision,
        scale,
        exact: is_kept.then(|| (NAME.to_owned(), built_in.to_owned())),
    }
}

pub(crate) fn copied_column(ColumnSchema { name, sql_type, .. }: &ColumnSchema) -> TableColumn {
    let kind = sql_type.kind.unwrap_or(ColumnType::Text);
    let full_type = match (sql_type.exact_in(NAME), kind, sql_type.precision, sql_type.scale) {
        (Some(exact), ..) => exact.to_owned(),
        (_, ColumnType::Integer, Some(..=16), _) => "smallint".to_owned(),
        (_, ColumnType::Integer, Some(..=32), _) => "integer".to_owned(),
        (_, ColumnType::Float, Some(..=32), _) => "real".to_owned(),
        (_, ColumnType::Decimal, Some(digits @ 1..=1000), Some(places)) => format!("numeric({digits},{places})"),
        (_, ColumnType::Text, Some(length @ 1..=10_000_000), _) => format!("character varying({length})"),
        _ => {
            let plain = new_column(&Field::new(name, Typing::Inferred), kind).declaration;
            let spelled = [
                "bigint",
                "double precision",
                "boolean",
                "time without time zone",
                "timestamp without time zone",
                "timestamp with time zone",
            ];
            spelled.into_iter().find(|spelled| catalog_name(spelled) == plain).map_or(plain.clone(), str::to_owned)
        }
    };
    // Without their sizes, these two would mean a single character and a single bit.
    let (base, _) = split_sizes(&full_type);
    let declaration =
        if matches!(base.trim_end_matches("[]"), "character" | "bit") { full_type.clone() } else { base.clone() };
    TableColumn { declaration, full_type: Some(full_type), ..column(name, catalog_name(&base), -1) }
}

/// `modifier` is the `(10, 2)` of `numeric(10, 2)` as the catalog packs it, or -1.
pub(crate) fn column(name: &str, type_name: &str, modifier: i32) -> TableColumn {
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
pub(crate) fn loss_check(type_name: &str, modifier: i32, exact: &str, is_array: bool) -> Option<String> {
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
