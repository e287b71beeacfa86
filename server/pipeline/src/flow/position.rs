//! How far an element has come, as its checkpoints tell a later attempt.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// What has become of some rows that follow one another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Totals {
    /// The number of the last.
    pub number: u64,
    pub rows: u64,
    pub failed: u64,
    pub filtered: u64,
}

impl Totals {
    pub fn passed(self) -> u64 {
        self.rows.saturating_sub(self.failed + self.filtered)
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, later: Self) {
        self.number = self.number.max(later.number);
        self.rows += later.rows;
        self.failed += later.failed;
        self.filtered += later.filtered;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Position {
    /// The rows that the saved cursor has passed, which are not read again.
    pub base: Totals,
    /// With the rows after those that have reached an API or been kept. They are skipped if they come again as they were.
    pub reached: Totals,
    /// Tells whether they do: the sum of [`digest`] over them.
    pub digest: u64,
    /// Set once a load has begun, with what the element comes to if that is committed.
    pub landing: Option<Totals>,
}

pub(super) fn digest(fingerprint: u128, number: u64) -> u64 {
    xxh3_64_with_seed(&fingerprint.to_le_bytes(), number)
}

impl Position {
    pub fn parse(json: Option<&str>) -> Self {
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// Where an attempt starts that cannot skip any row.
    pub fn at(base: Totals) -> Self {
        Self { base, reached: base, digest: 0, landing: None }
    }

    pub fn rows_to_skip(self) -> u64 {
        self.reached.rows.saturating_sub(self.base.rows)
    }
}
