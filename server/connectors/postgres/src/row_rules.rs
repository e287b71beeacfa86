//! Checks `not_null` and `unique` on rows in `COPY`'s binary format, as they pass through.

use heddle_connector::{Load, on_thread};
use heddle_rows::{Error, KeyHash, Repeats, Result};

/// The format's signature, its flags, and the length of an extension that PostgreSQL does not send.
const HEADER_BYTES: usize = 19;

/// The normal load then finds the rows.
fn broken() -> Error {
    Error::new("a rule of `expect` may be broken")
}

pub(crate) struct RowRules {
    /// For each column up to the last that has a rule: whether it is `not_null`, and whether it is part of the key.
    columns: Vec<(bool, bool)>,
    repeats: Repeats,
    is_first: bool,
}

impl RowRules {
    /// `types` are those in which the columns are sent.
    pub fn of(load: &Load, types: &[&str]) -> Result<Option<Self>> {
        let places = |names: &[String]| names.iter().map(|name| load.rows.position(name)).collect::<Option<Vec<_>>>();
        let (required, key) = places(&load.expect.not_null).zip(places(&load.expect.unique)).ok_or_else(broken)?;
        // These have more than one form for equal values, such as 1.0 and 1.00.
        if key.iter().any(|place| ["numeric", "float8"].contains(&types[*place])) {
            return Err(broken());
        }
        Ok(required.iter().chain(&key).max().map(|last| Self {
            columns: (0..=*last).map(|place| (required.contains(&place), key.contains(&place))).collect(),
            repeats: Repeats::new(load.rows.spool.folder().to_owned(), 1),
            is_first: true,
        }))
    }

    /// Takes one message, which is a row or the end.
    pub fn check(&mut self, message: &[u8]) -> Result<()> {
        let start = if std::mem::take(&mut self.is_first) { HEADER_BYTES } else { 0 };
        let (count, mut rest) = message.get(start..).and_then(|row| row.split_first_chunk()).ok_or_else(broken)?;
        if i16::from_be_bytes(*count) < 0 {
            return Ok(());
        }
        let mut key = Some(KeyHash::default());
        for &(is_required, is_key) in &self.columns {
            let (length, after) = rest.split_first_chunk().ok_or_else(broken)?;
            let length = usize::try_from(i32::from_be_bytes(*length)).ok();
            let value;
            (value, rest) = after.split_at_checked(length.unwrap_or(0)).ok_or_else(broken)?;
            if is_required && length.is_none() {
                return Err(broken());
            }
            if is_key {
                key = key.filter(|_| length.is_some()).map(|key| key.and(value));
            }
        }
        key.filter(|key| *key != KeyHash::default()).map_or(Ok(()), |key| self.repeats.add(key))
    }

    pub async fn finish(self) -> Result<()> {
        if on_thread(move || self.repeats.finish()).await?.is_empty() { Ok(()) } else { Err(broken()) }
    }
}
