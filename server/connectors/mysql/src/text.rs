//! Rows as the lines that `LOAD DATA` reads by default, and those lines as the values of an insert.

use heddle_connector::Encoding;
use heddle_rows::{Kind, Value, excerpt, number, read_bytes};
use heddle_sql::TablePlan;
use sqlx::Arguments;
use sqlx::error::BoxDynError;
use sqlx::mysql::MySqlArguments;

use crate::dialect::instant;

const NULL: &str = "\\N";
/// What a bound value may take beyond its text.
const BOUND_BYTES: usize = 11;

#[derive(Clone)]
pub(crate) struct Lines {
    /// Each with the kind of its values.
    columns: Vec<(String, Kind)>,
    /// Of the values in one statement.
    pub max_bytes: usize,
}

impl Lines {
    pub fn new(plan: &TablePlan, max_bytes: usize) -> Self {
        let kinds = plan.readers.iter().map(|reader| Kind::from(reader.converter.to));
        Self { columns: plan.target_columns().map(|column| column.declaration.clone()).zip(kinds).collect(), max_bytes }
    }

    /// Whether each column takes a value's text as it takes the value. A `year` reads "0" as 2000.
    pub fn are_plain(&self) -> bool {
        let is_odd = |declaration: &str| declaration.starts_with("bit") || declaration.starts_with("year");
        self.columns.iter().all(|(declaration, kind)| *kind != Kind::Bytes && !is_odd(declaration))
    }

    /// At most how many bytes so many lines take as bound values.
    pub fn bound_bytes(&self, lines: &[u8], count: usize) -> usize {
        lines.len() + count * self.columns.len() * BOUND_BYTES
    }

    /// What follows `VALUES`, for [plain](Self::are_plain) columns. MySQL takes this twice as fast as bound values.
    /// All but integers are in hexadecimal, in which no text can be taken for SQL.
    pub fn push_literals(&self, batches: &[&str], sql: &mut String) {
        for (number, line) in batches.iter().flat_map(|lines| lines.split_terminator('\n')).enumerate() {
            sql.push_str(if number == 0 { "(" } else { ",(" });
            for (text, (_, kind)) in line.split('\t').zip(&self.columns) {
                match kind {
                    _ if text == NULL => sql.push_str("NULL"),
                    Kind::Boolean | Kind::Integer if text.parse::<i64>().is_ok() => sql.push_str(text),
                    _ if text.contains('\\') => sql.extend(["_utf8mb4 x'", &hex::encode(unescaped(text)), "'"]),
                    _ => sql.extend(["_utf8mb4 x'", &hex::encode(text), "'"]),
                }
                sql.push(',');
            }
            sql.pop();
            sql.push(')');
        }
    }

    pub fn arguments(&self, lines: &str) -> Result<MySqlArguments, BoxDynError> {
        let mut arguments = MySqlArguments::default();
        for (text, (declaration, kind)) in lines.split_terminator(['\t', '\n']).zip(self.columns.iter().cycle()) {
            match kind {
                _ if text == NULL => arguments.add(None::<&str>),
                Kind::Boolean | Kind::Integer => arguments.add(text.parse::<i64>()?),
                Kind::Float => arguments.add(text.parse::<f64>()?),
                Kind::Decimal if declaration.starts_with("bit") => arguments.add(text.parse::<u64>()?),
                Kind::Bytes => arguments.add(read_bytes(&unescaped(text))),
                _ if text.contains('\\') => arguments.add(unescaped(text)),
                _ => arguments.add(text),
            }?;
        }
        Ok(arguments)
    }
}

impl Encoding for Lines {
    #[inline]
    fn value(&self, column: usize, Value { kind, text }: Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let declaration = self.columns[column].0.as_str();
        let is_subset = || text.is_empty() || text.split(',').all(|member| lists(declaration, member));
        let fits = match kind {
            // The server would read 26 as 2026.
            Kind::Integer => text.len() >= 4 || text == "0" || !declaration.starts_with("year"),
            Kind::Decimal if declaration.starts_with("bit") => text.parse::<u64>().is_ok(),
            Kind::Float | Kind::Decimal => number::is_finite(text),
            // The server would fill it up with zeros.
            Kind::Bytes => read_bytes(text).is_some_and(|bytes| {
                !declaration.starts_with("binary") || declaration == format!("binary({})", bytes.len())
            }),
            // The server would take a number for a position in the list, and any letter case for the list's.
            Kind::Text if declaration.starts_with("enum(") => lists(declaration, text),
            Kind::Text if declaration.starts_with("set(") => is_subset(),
            // MySQL's own type; MariaDB's is text.
            Kind::Json if declaration == "json" && !numbers_fit_64_bits(text) => {
                return Err(format!("{} has a number that MySQL's json would round", excerpt(text)));
            }
            _ => true,
        };
        if !fits {
            return Err(format!("{} is not a value that MySQL's {} holds", excerpt(text), excerpt(declaration)));
        }
        match kind {
            Kind::Null => out.extend_from_slice(NULL.as_bytes()),
            Kind::Boolean => out.push(if text == "true" { b'1' } else { b'0' }),
            Kind::Integer => out.extend_from_slice(text.as_bytes()),
            Kind::Timestamptz => escape(instant(text), out),
            _ => escape(text, out),
        }
        out.push(if column + 1 == self.columns.len() { b'\n' } else { b'\t' });
        Ok(())
    }

    fn end_row(&self, start: usize, out: &mut Vec<u8>) -> Result<(), String> {
        // Bytes are half as long as their text.
        let bound = || {
            let values = out[start..].split(|byte| matches!(byte, b'\t' | b'\n')).zip(&self.columns);
            values
                .map(|(text, (_, kind))| if *kind == Kind::Bytes { text.len() / 2 } else { text.len() })
                .sum::<usize>()
        };
        if out.len() - start > self.max_bytes && bound() > self.max_bytes {
            return Err("the row is too large for the server's max_allowed_packet".to_owned());
        }
        Ok(())
    }
}

fn escape(text: &str, out: &mut Vec<u8>) {
    let mut rest = text.as_bytes();
    while let Some(at) = rest.iter().position(|byte| matches!(byte, b'\t' | b'\n' | b'\\')) {
        let letter = match rest[at] {
            b'\t' => b't',
            b'\n' => b'n',
            other => other,
        };
        out.extend_from_slice(&rest[..at]);
        out.extend([b'\\', letter]);
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
}

fn unescaped(text: &str) -> String {
    let parts = text.split("\\\\").map(|part| part.replace("\\t", "\t").replace("\\n", "\n"));
    parts.collect::<Vec<_>>().join("\\")
}

fn lists(declaration: &str, member: &str) -> bool {
    declaration.contains(&format!("'{}'", member.replace('\\', "\\\\").replace('\'', "''")))
}

fn numbers_fit_64_bits(json: &str) -> bool {
    let unescaped = json.replace("\\\\", "").replace("\\\"", "");
    let outside_strings = unescaped.split('"').step_by(2);
    let words = outside_strings.flat_map(|part| part.split(|c: char| c.is_whitespace() || "[]{},:".contains(c)));
    let fits = |word: &str| {
        word.parse::<i64>().is_ok() || word.parse::<u64>().is_ok() || number::exact_float::<f64>(word).is_some()
    };
    words.filter(|word| word.starts_with(|c: char| c == '-' || c.is_ascii_digit())).all(fits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_numbers_of_json_must_fit() {
        assert!(numbers_fit_64_bits(r#"{"a\"": [1.10, 18446744073709551615], "\\": "0.12345678901234567891"}"#));
        assert!(!numbers_fit_64_bits(r#"{"\\": 0.12345678901234567891}"#));
    }
}
