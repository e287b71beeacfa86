//! Rows in `COPY`'s text format, in which the server takes every type.

use heddle_connector::Encoding;
use heddle_rows::{Result, Value};
use heddle_sql::{TableColumn, TablePlan};
use sqlx::PgConnection;

use crate::array;
use crate::money::Money;

pub(crate) const NUL_PROBLEM: &str = "the text has the character U+0000, which PostgreSQL cannot hold";
const NULL: &str = "\\N";
/// A character, and the letter that stands for it after a backslash.
const ESCAPES: [(u8, u8); 4] = [(b'\\', b'\\'), (b'\t', b't'), (b'\n', b'n'), (b'\r', b'r')];

#[derive(Clone)]
pub(crate) struct CopyText {
    /// With the positions of the columns that hold it.
    money: Option<(Money, Vec<usize>)>,
    /// For each column that is an array: whether it is one of JSON.
    arrays: Vec<Option<bool>>,
}

impl CopyText {
    pub async fn of(plan: &TablePlan, connection: &mut PgConnection) -> Result<Self> {
        let is_money = |index: &usize| plan.columns[plan.targets[*index]].declaration.trim_end_matches("[]") == "money";
        let columns: Vec<usize> = (0..plan.targets.len()).filter(is_money).collect();
        let element = |column: &TableColumn| Some(column.declaration.strip_suffix("[]")?.starts_with("json"));
        let arrays = plan.target_columns().map(element).collect();
        Ok(Self {
            arrays,
            money: if columns.is_empty() { None } else { Some((Money::of(connection).await?, columns)) },
        })
    }
}

impl Encoding for CopyText {
    #[inline]
    fn value(&self, column: usize, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let array =
            self.arrays[column].zip(value.non_null()).and_then(|(holds_json, text)| array::from_json(text, holds_json));
        let text = array.as_deref().or(value.non_null());
        let amount = match (&self.money, text) {
            (Some((money, columns)), Some(text)) if columns.contains(&column) => Some(money.write(text)?),
            _ => None,
        };
        match amount.as_deref().or(text).map(str::as_bytes) {
            None => out.extend_from_slice(NULL.as_bytes()),
            Some(text) if !text.iter().any(|byte| *byte < b' ' || *byte == b'\\') => out.extend_from_slice(text),
            Some(text) if text.contains(&0) => return Err(NUL_PROBLEM.to_owned()),
            Some(text) => text.iter().for_each(|byte| match ESCAPES.iter().find(|(plain, _)| plain == byte) {
                Some((_, letter)) => out.extend([b'\\', *letter]),
                None => out.push(*byte),
            }),
        }
        out.push(b'\t');
        Ok(())
    }

    fn end_row(&self, _: usize, out: &mut Vec<u8>) -> Result<(), String> {
        out.pop();
        out.push(b'\n');
        Ok(())
    }
}

/// The values of one encoded row.
pub(crate) fn decode(row: &[u8]) -> Vec<Option<String>> {
    let unescape = |cell: &[u8]| {
        let mut bytes = cell.iter().copied();
        let plain = std::iter::from_fn(|| match bytes.next()? {
            b'\\' => bytes.next().and_then(|next| Some(ESCAPES.iter().find(|(_, letter)| *letter == next)?.0)),
            byte => Some(byte),
        });
        String::from_utf8_lossy(&plain.collect::<Vec<u8>>()).into_owned()
    };
    let cells = row.strip_suffix(b"\n").unwrap_or(row).split(|byte| *byte == b'\t');
    cells.map(|cell| (cell != NULL.as_bytes()).then(|| unescape(cell))).collect()
}
