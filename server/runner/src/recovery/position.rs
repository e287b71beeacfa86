//! How far an element has come, as its checkpoints tell a later attempt.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::RunSpec;
use crate::cursor::{Print, decode_prints};

/// The limit on listed delivered rows, not counting those ahead of the checkpoint. Beyond it, a later attempt skips
/// only the unchanged rows at the start.
pub(crate) const MAX_SENT: usize = 20_000;

/// The counts for a range of consecutive rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Totals {
    /// The last row's number.
    pub number: u64,
    pub rows: u64,
    pub failed: u64,
    pub filtered: u64,
    /// How many more rows the steps have made of these.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub added: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Totals {
    pub fn passed(self) -> u64 {
        (self.rows + self.added).saturating_sub(self.failed + self.filtered)
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, later: Self) {
        self.number = self.number.max(later.number);
        self.rows += later.rows;
        self.failed += later.failed;
        self.filtered += later.filtered;
        self.added += later.added;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Position {
    /// The rows that the saved cursor has passed, which are not read again.
    pub base: Totals,
    /// `base`, plus the later rows that an API has taken or that failed. Those are skipped if they come unchanged.
    pub reached: Totals,
    /// Tells whether they are unchanged: the sum of [`digest`] over them.
    pub digest: u64,
    /// Set once a load has begun, with the element's totals if it commits.
    #[serde(rename = "landing")]
    pub loading: Option<Totals>,
}

/// All that a checkpoint tells the next attempt.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Resume {
    #[serde(flatten)]
    pub position: Position,
    /// The ID of the load that has begun, if it differs from the attempt's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_id: Option<String>,
    /// That load can leave no receipt, so only the user can tell whether it was committed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_no_receipt: bool,
    /// Without a cursor: prints of rows that an API has taken, which are skipped wherever they come.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub sent: String,
    /// Goes into the idempotency keys of a delivery that has had to start anew.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub salt: String,
}

impl Resume {
    pub fn parse(json: Option<&str>) -> Self {
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub fn json(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }

    /// The load that may have been committed, and must then not be made again.
    pub fn load_in_doubt(&self, spec: &RunSpec, own_id: &str) -> Option<String> {
        let matters = spec.appends() || spec.pipeline.from.cursor().is_some();
        self.position.loading.filter(|_| matters).map(|_| self.load_id.clone().unwrap_or_else(|| own_id.to_owned()))
    }
}

/// Where a new run resumes a delivery that stopped at this position. Nothing if the cursor alone is enough.
pub fn continued(position: &str) -> Option<String> {
    let resume = Resume::parse(Some(position));
    // With a list of all that was delivered, the rows that failed are tried again too.
    if (1..MAX_SENT).contains(&decode_prints(&resume.sent).len()) {
        return Resume { position: Position::default(), ..resume }.json();
    }
    let Position { base, loading, .. } = resume.position;
    let says_more = resume.position.rows_to_skip() > 0
        || base.failed > 0
        || loading.is_some()
        || !resume.sent.is_empty()
        || !resume.salt.is_empty();
    says_more.then(|| position.to_owned())
}

/// Identifies a delivered row, even among equal rows.
pub(crate) fn sent_print(fingerprint: u128, occurrence: u64) -> Print {
    digest(fingerprint, occurrence).cast_signed()
}

pub(crate) fn digest(fingerprint: u128, number: u64) -> u64 {
    xxh3_64_with_seed(&fingerprint.to_le_bytes(), number)
}

impl Position {
    /// Where an attempt starts that cannot skip any row.
    pub fn at(base: Totals) -> Self {
        Self { base, reached: base, digest: 0, loading: None }
    }

    pub fn rows_to_skip(self) -> u64 {
        self.reached.rows.saturating_sub(self.base.rows)
    }
}
