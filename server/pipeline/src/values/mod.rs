//! What values mean: reading numbers and dates as people write them, settling a column's type, converting exactly.

mod convert;
pub(crate) mod number;
mod profile;
pub(crate) mod temporal;
pub(crate) mod text;

pub(crate) use convert::{Capacity, Converter, noun};
pub(crate) use profile::Profile;

use heddle_model::{DateOrder, Origin};

/// How an origin, or one of its columns, writes numbers and dates.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Notation {
    pub decimal: Option<char>,
    /// Whether `1.234` may well be a thousand and more, as in a file with semicolons.
    pub doubts_point: bool,
    pub date_order: Option<DateOrder>,
}

impl From<&Origin> for Notation {
    fn from(origin: &Origin) -> Self {
        Self { decimal: origin.decimal, doubts_point: false, date_order: origin.date_order }
    }
}

/// Spells bytes as a value of their kind.
pub(crate) fn write_bytes(bytes: &[u8], out: &mut String) {
    out.push_str("\\x");
    out.push_str(&hex::encode(bytes));
}

pub(crate) fn read_bytes(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("\\x")?).ok()
}
