//! A database's row that is too large to be read becomes a failed row, which shows the start of each value.

use super::{Fault, Output, row_too_large};
use crate::error::{Result, excerpt};

pub(crate) struct Oversized {
    /// Each column's name, and the start of its value.
    shown: Vec<(String, String)>,
    fault: Fault,
}

impl Oversized {
    pub const SHOWN_BYTES: usize = 200;

    /// Takes each value's size, and as much of its text as there is.
    pub fn new<T: AsRef<[u8]>>(values: impl Iterator<Item = (usize, T)>, output: &Output) -> Self {
        let (mut shown, mut largest) = (Vec::new(), (0, ""));
        for (field, (size, text)) in output.fields().iter().zip(values) {
            let start = String::from_utf8_lossy(text.as_ref().get(..Self::SHOWN_BYTES).unwrap_or(text.as_ref()));
            let shown_text =
                if size > Self::SHOWN_BYTES { format!("{start}… ({size} bytes)") } else { start.into_owned() };
            shown.push((field.name.clone(), shown_text));
            largest = largest.max((size, &field.name));
        }
        let error = row_too_large().within(format!("row {}, column {}", output.next_row_number(), excerpt(largest.1)));
        Self { shown, fault: Fault { column: Some(largest.1.to_owned()), error } }
    }

    /// On `Ok` the reader goes on with the next row.
    pub async fn reject(self, output: &mut Output) -> Result<()> {
        output.reject(&self.shown, &self.fault).await
    }

    pub fn reject_blocking(self, output: &mut Output) -> Result<()> {
        output.reject_blocking(self.shown.iter().map(|(name, text)| (&name[..], &text[..])), None, &self.fault)
    }
}
