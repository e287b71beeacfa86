//! Reads a column's default from the SQL that a catalog shows, and spells it for another database.

use heddle_model::ColumnType;
use heddle_rows::{ColumnDefault, ColumnSchema, Converter, Kind, Value, number};

use crate::placeholders::{is, tokens};
use crate::{Dialect, Syntax, TableColumn};

const CLOCKS: [&str; 7] =
    ["now", "current_timestamp", "current_date", "curdate", "localtimestamp", "clock_timestamp", "'now'"];

pub(crate) fn parse(sql: &str, syntax: Syntax) -> Option<ColumnDefault> {
    let mut words = tokens(sql, syntax);
    // PostgreSQL casts a constant to its column's type.
    let cast = words.iter().position(|word| *word == "::").unwrap_or(words.len());
    let only_casts = words[cast..].iter().all(|word| !word.contains(['\'', '+', '-', '*', '/', '|']));
    words.truncate(if only_casts { cast } else { words.len() });
    words.retain(|word| !["(", ")"].contains(word));
    Some(match words[..] {
        [] => return None,
        [word] if is(word, &["null"]) => return None,
        ["nextval", ..] => ColumnDefault::Counter,
        [word] if is(word, &CLOCKS) && (!word.starts_with('\'') || sql.starts_with('(')) => ColumnDefault::Now,
        [word, digits] if is(word, &CLOCKS) && digits.parse::<u8>().is_ok() => ColumnDefault::Now,
        [function, "'now'"] if is(function, &["datetime", "date"]) => ColumnDefault::Now,
        [word] if is(word, &["true", "false"]) => ColumnDefault::Constant(word.to_lowercase()),
        [word] if let Some(text) = word.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) => {
            ColumnDefault::Constant(unescaped(text, syntax))
        }
        _ if number::plain_kind(&words.concat()).is_some() => ColumnDefault::Constant(words.concat()),
        _ => ColumnDefault::Expression(sql.to_owned()),
    })
}

fn unescaped(text: &str, syntax: Syntax) -> String {
    let mut letters = text.chars();
    let plain = std::iter::from_fn(|| match letters.next()? {
        '\'' => letters.next(),
        '\\' if syntax.has_backslash_escapes => letters.next().map(|escaped| match escaped {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            '0' => '\0',
            other => other,
        }),
        letter => Some(letter),
    });
    plain.collect()
}

/// Whether a copy of the column can have its default.
pub fn is_portable(column: &ColumnSchema) -> bool {
    use ColumnType::{Bytes, Date, Integer, Timestamp, Timestamptz};
    match (&column.default, column.sql_type.kind) {
        (None, _) => true,
        (Some(ColumnDefault::Counter), kind) => kind == Some(Integer),
        (Some(ColumnDefault::Now), kind) => matches!(kind, Some(Date | Timestamp | Timestamptz)),
        (Some(ColumnDefault::Constant(text)), kind) => kind != Some(Bytes) && constant(text, kind).is_some(),
        (Some(ColumnDefault::Expression(_)), _) => false,
    }
}

fn constant(text: &str, kind: Option<ColumnType>) -> Option<String> {
    let (converter, mut buffer) = (Converter::new(kind.unwrap_or(ColumnType::Text)), String::new());
    let value = converter.convert(Value::new(Kind::Text, text), &mut buffer).ok()?;
    (!text.contains('\0') && (number::is_finite(value.text) || value.kind == Kind::Text)).then(|| value.text.to_owned())
}

/// What follows `DEFAULT` in the copy of a column.
pub(crate) fn spelled(original: &ColumnSchema, copy: &TableColumn, dialect: &Dialect) -> Option<String> {
    let text = match original.default.as_ref().filter(|_| is_portable(original))? {
        ColumnDefault::Now => return Some((dialect.types.now)(copy)),
        ColumnDefault::Constant(text) => constant(text, original.sql_type.kind)?,
        ColumnDefault::Counter | ColumnDefault::Expression(_) => return None,
    };
    let text = match original.sql_type.kind {
        Some(ColumnType::Integer | ColumnType::Decimal | ColumnType::Float | ColumnType::Boolean) => return Some(text),
        Some(ColumnType::Timestamptz) => (dialect.types.instant)(&text).to_owned(),
        _ if dialect.syntax.has_backslash_escapes => text.replace('\\', "\\\\"),
        _ => text,
    };
    let literal = format!("'{}'", text.replace('\'', "''"));
    // MySQL lets a long text have only an expression as its default.
    Some(if copy.declaration.contains("text") || copy.declaration == "json" { format!("({literal})") } else { literal })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_read_as_each_catalog_shows_them() {
        let constant = |text: &str| Some(ColumnDefault::Constant(text.to_owned()));
        let mysql = Syntax { has_backslash_escapes: true, ..Syntax::STANDARD };
        assert_eq!(parse(r"'it\'s a \\'", mysql), constant(r"it's a \"));
        let cases = [
            ("'it''s'::character varying", constant("it's")),
            ("'-1'::integer", constant("-1")),
            ("(-4.99)", constant("-4.99")),
            ("'now'::text", constant("now")),
            ("NULL::text", None),
            ("nextval('a_id_seq'::regclass)", Some(ColumnDefault::Counter)),
            ("('now'::text)::date", Some(ColumnDefault::Now)),
            ("current_timestamp(6)", Some(ColumnDefault::Now)),
            ("(datetime('now'))", Some(ColumnDefault::Now)),
        ];
        cases.into_iter().for_each(|(sql, read)| assert_eq!(parse(sql, Syntax::STANDARD), read, "{sql}"));
        for sql in ["(now() + '1 day'::interval)", "('a'::text || 'b'::text)", "(1 + 2)", "uuid()"] {
            assert_eq!(parse(sql, Syntax::STANDARD), Some(ColumnDefault::Expression(sql.to_owned())));
        }
    }
}
