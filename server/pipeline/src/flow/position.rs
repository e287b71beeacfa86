//! How far an element has come, as its checkpoints tell a later attempt.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Job;
use crate::cursor::{Print, decode_prints};

/// So many delivered rows are listed, beside those that are ahead of the checkpoint. Of more, a later attempt skips
/// only as many as come first and as they were.
pub(super) const MAX_SENT: usize = 20_000;

/// What has become of some rows that follow one another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Totals {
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
pub(crate) struct Position {
    /// The rows that the saved cursor has passed, which are not read again.
    pub base: Totals,
    /// With the rows after those that have reached an API or been kept. They are skipped if they come again as they were.
    pub reached: Totals,
    /// Tells whether they do: the sum of [`digest`] over them.
    pub digest: u64,
    /// Set once a load has begun, with what the element comes to if that is committed.
    pub landing: Option<Totals>,
}

/// All that a checkpoint tells the next attempt.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Resume {
    #[serde(flatten)]
    pub position: Position,
    /// That of the load which has begun, if it is not the job's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_id: Option<String>,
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
    pub fn load_in_doubt(&self, job: &Job) -> Option<String> {
        let matters = job.appends() || job.pipeline.from.cursor.is_some();
        self.position.landing.filter(|_| matters).map(|_| self.load_id.clone().unwrap_or_else(|| job.load_id.clone()))
    }
}

/// The position from which a new run goes on with a delivery that stopped short at this one. Nothing if the cursor
/// says all that it does.
pub fn continued(position: &str) -> Option<String> {
    let resume = Resume::parse(Some(position));
    // With a list of all that was delivered, the rows that failed are tried again too.
    if (1..MAX_SENT).contains(&decode_prints(&resume.sent).len()) {
        return Resume { position: Position::default(), ..resume }.json();
    }
    let Position { base, landing, .. } = resume.position;
    let says_more = resume.position.rows_to_skip() > 0
        || base.failed > 0
        || landing.is_some()
        || !resume.sent.is_empty()
        || !resume.salt.is_empty();
    says_more.then(|| position.to_owned())
}

/// By which a delivered row is known among its equals.
pub(super) fn sent_print(fingerprint: u128, occurrence: u64) -> Print {
    digest(fingerprint, occurrence).cast_signed()
}

pub(super) fn digest(fingerprint: u128, number: u64) -> u64 {
    xxh3_64_with_seed(&fingerprint.to_le_bytes(), number)
}

impl Position {
    pub fn parse(json: Option<&str>) -> Self {
        Resume::parse(json).position
    }

    /// Where an attempt starts that cannot skip any row.
    pub fn at(base: Totals) -> Self {
        Self { base, reached: base, digest: 0, landing: None }
    }

    pub fn rows_to_skip(self) -> u64 {
        self.reached.rows.saturating_sub(self.base.rows)
    }
}
