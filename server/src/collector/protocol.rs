//! The messages between a collector and its server, as docs/collector-protocol.md describes them.
//!
//! They are states, not events: each report and each set of orders is whole, so one that is lost does no harm.
//! Unknown keys are ignored, so either side may add some without a new version.

use std::collections::{BTreeMap, BTreeSet};

use heddle_engine::{Assignment, Epoch, Outcome, RowCounts};
use heddle_model::{
    Config, CursorAnswer, Decision, FailedRow, KnownWrites, Level, ObjectIds, Params, Pipeline, Positive, Preview,
    RateLimit, Reading, Source, SourceKind, Threads, Time, Window,
};
use heddle_runner::{Checkpoint, Cursor, DestinationState, FailedRowRecord, PreviewFailure, RunSpec, Work};
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
/// Of a message to the server.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// A delivery's body travels in parts of this size, so that reports get through between them.
pub const PART_BYTES: usize = 128 << 10;

/// From the collector.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Up {
    Hello(Hello),
    Report {
        /// The collector's own clock, in milliseconds. Orders echo it.
        stamp: u64,
        #[serde(flatten)]
        reading: Reading,
        #[serde(default)]
        work: Vec<WorkReport>,
        /// That of the orders which it has followed last.
        #[serde(default)]
        lease_milliseconds: Option<u64>,
    },
    /// All the row threads that a piece of work has or waits for, by numbers of its own choice.
    Loans {
        epoch: Epoch,
        wanted: BTreeSet<u64>,
        /// Those of them that it has.
        #[serde(default)]
        held: BTreeSet<u64>,
    },
    /// So many requests have gone to a source while the server was away.
    Sent {
        epoch: Epoch,
        source: String,
        requests: u32,
    },
    Pause {
        epoch: Epoch,
        source: String,
        milliseconds: u64,
    },
    Log {
        epoch: Epoch,
        level: Level,
        message: String,
    },
    /// The tuner of row threads that are `auto` has changed their number.
    Tuned {
        epoch: Epoch,
        decision: Decision,
    },
    Call {
        id: u64,
        epoch: Epoch,
        #[serde(flatten)]
        call: Call,
    },
    /// Answered like [`Call::Request`].
    PreviewRequest {
        id: u64,
        preview: u64,
        source: String,
    },
    Previewed {
        preview: u64,
        #[serde(flatten)]
        result: Previewed,
    },
    /// Answered with [`Answer::Token`] once nobody else holds it.
    TakeToken {
        id: u64,
        key: String,
    },
    /// Answered once the new one, if there is one, is stored.
    GiveToken {
        id: u64,
        key: String,
        token: Option<String>,
    },
    /// All work has stopped.
    Goodbye,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    /// Random, and kept in its data folder. It tells a collector that returns from another of the same name.
    pub identity: String,
    /// The server's URL, as the collector knows it.
    pub server: String,
    #[serde(default)]
    pub labels: Vec<String>,
    /// It answers [`Down::Preview`].
    #[serde(default)]
    pub previews: bool,
    /// It knows `tables`, `deletes` and runs that verify. An older one would take the last for a run that writes.
    #[serde(default)]
    pub databases: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Previewed {
    Rows(Box<Preview>),
    Error(PreviewFailure),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WorkReport {
    pub epoch: Epoch,
    #[serde(default)]
    pub rows: Option<RowCounts>,
    /// The sources to which it has lately sent requests, or wanted to.
    #[serde(default)]
    pub sending: Vec<String>,
    /// What holds it up, such as a destination that is down.
    #[serde(default, rename = "trouble", skip_serializing_if = "Option::is_none")]
    pub stall: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub enum Call {
    /// Answered when the source's Rate Limit allows one request.
    Request {
        source: String,
    },
    FailedRows {
        after: u64,
    },
    /// Its body is the parts that came for this epoch since the last delivery.
    Deliver {
        cargo: Cargo,
        bytes: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cargo {
    /// A [`Saved`].
    Checkpoint,
    /// A forwarded batch for the warehouse.
    Rows,
    /// An [`End`].
    End,
}

/// From the server.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Down {
    /// Epochs mean something only within one store.
    Welcome {
        protocol: u32,
        store: String,
    },
    /// The connection then closes.
    Refused {
        message: String,
        retry: bool,
    },
    Orders(Orders),
    /// Once on each connection for each epoch, after the orders that first name it. It is a [`Definition`], which is
    /// read by itself, so that a pipeline that is too new for the collector fails alone.
    Definition {
        epoch: Epoch,
        work: serde_json::Value,
    },
    Loans {
        epoch: Epoch,
        granted: BTreeSet<u64>,
        recalled: BTreeSet<u64>,
    },
    Answer {
        id: u64,
        #[serde(flatten)]
        answer: Answer,
    },
    /// Asks for the first rows of a [`Definition`].
    Preview {
        preview: u64,
        work: serde_json::Value,
        rows: usize,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Orders {
    pub stamp: u64,
    /// Leased work may go on until so long after `stamp`.
    pub lease_milliseconds: u64,
    pub work: Vec<Order>,
    /// The limits, as they are now, of the sources that the work names.
    pub sources: BTreeMap<String, Limits>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    #[serde(flatten)]
    pub assignment: Assignment,
    /// By source: the milliseconds to leave between requests while the server is away.
    pub paces: BTreeMap<String, u64>,
    /// By source: the milliseconds from now before the first of those, where its share of the rate is used up.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub delays: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// The collector counts a local source's threads and requests by itself.
    pub local: bool,
    pub max_threads: Option<Positive>,
    pub rate_limit: RateLimit,
    pub paused_milliseconds: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
    /// Its threads follow its health, which only the server knows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub health: bool,
}

impl Limits {
    /// A source that has these limits, less its health.
    pub fn to_source(&self) -> Source {
        let Self { max_threads, rate_limit, timezone, windows, .. } = self.clone();
        Source { max_threads, rate_limit, timezone, windows, ..Source::new(SourceKind::Folder) }
    }

    pub fn has_variable_limits(&self) -> bool {
        self.health || !self.windows.is_empty()
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "answer", rename_all = "snake_case")]
pub enum Answer {
    Done,
    FailedRows {
        rows: Vec<FailedRowMessage>,
    },
    Token {
        token: Option<String>,
    },
    /// It may work another time.
    Later {
        message: String,
    },
    /// It never will.
    Rejected {
        message: String,
    },
    /// That epoch is not this collector's.
    Stale,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    name: String,
    pipeline: Pipeline,
    #[serde(default)]
    writes: KnownWrites,
    #[serde(default)]
    ids: ObjectIds,
    sources: BTreeMap<String, Source>,
    /// The pipeline's own, for its time zone.
    #[serde(default)]
    triggers: BTreeMap<String, heddle_model::Trigger>,
    scheduled_time: Time,
    params: Params,
    load_id: String,
    key_base: String,
    threads: u32,
    /// `threads` is only the number to start from.
    #[serde(default)]
    auto: bool,
    position: Option<String>,
    cursor: Option<Cursor>,
    #[serde(default)]
    slot: String,
    #[serde(default)]
    answer: Option<CursorAnswer>,
    #[serde(default)]
    destination: Option<DestinationState>,
    only_failed_rows: bool,
    instances_share_destination: bool,
    last_measurement_time: Option<String>,
    #[serde(default)]
    work: Work,
    #[serde(default)]
    verifies: bool,
}

impl Definition {
    pub fn of(spec: RunSpec, auto_from: Option<u32>) -> Self {
        Self {
            writes: spec.config.writes.clone(),
            ids: spec.config.ids.clone(),
            name: spec.name,
            pipeline: spec.pipeline,
            sources: spec.config.sources.clone(),
            triggers: spec.config.triggers.clone(),
            scheduled_time: spec.scheduled_time,
            params: spec.params,
            load_id: spec.load_id,
            key_base: spec.key_base,
            threads: auto_from.unwrap_or(spec.threads),
            auto: auto_from.is_some(),
            position: spec.resume,
            cursor: spec.cursor,
            slot: spec.slot,
            answer: spec.answer,
            destination: spec.destination,
            only_failed_rows: spec.only_failed_rows,
            instances_share_destination: spec.instances_share_destination,
            last_measurement_time: spec.last_measurement_time,
            work: spec.work,
            verifies: spec.verifies,
        }
    }

    pub fn auto_from(&self) -> Option<u32> {
        self.auto.then_some(self.threads)
    }

    pub fn into_spec(self, collector: &str) -> RunSpec {
        RunSpec {
            run: None,
            name: self.name,
            pipeline: self.pipeline,
            config: Config {
                sources: self.sources,
                triggers: self.triggers,
                writes: self.writes,
                ids: self.ids,
                ..Config::default()
            }
            .into(),
            scheduled_time: self.scheduled_time,
            params: self.params,
            load_id: self.load_id,
            key_base: self.key_base,
            threads: if self.auto { Threads::MOST_AUTO } else { self.threads },
            resume: self.position,
            cursor: self.cursor,
            slot: self.slot,
            answer: self.answer,
            destination: self.destination,
            only_failed_rows: self.only_failed_rows,
            work: self.work,
            verifies: self.verifies,
            collector: Some(collector.to_owned()),
            instances_share_destination: self.instances_share_destination,
            last_measurement_time: self.last_measurement_time,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FailedRowMessage {
    row: FailedRow,
    payload: String,
}

impl From<FailedRowRecord> for FailedRowMessage {
    fn from(FailedRowRecord { shown, payload }: FailedRowRecord) -> Self {
        Self { row: shown, payload }
    }
}

impl From<FailedRowMessage> for FailedRowRecord {
    fn from(FailedRowMessage { row, payload }: FailedRowMessage) -> Self {
        Self { shown: row, payload }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Saved {
    pub position: Option<String>,
    pub cursor: Option<Cursor>,
    pub forget_failed_above: Option<u64>,
    pub failed: Vec<FailedRowMessage>,
}

impl From<Saved> for Checkpoint {
    fn from(Saved { position, cursor, forget_failed_above, failed }: Saved) -> Self {
        Self { position, cursor, forget_failed_above, failed: failed.into_iter().map(Into::into).collect() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct End {
    #[serde(flatten)]
    pub outcome: Outcome,
    #[serde(default)]
    pub rows: RowCounts,
    /// The key that is likeliest to mend a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

/// Begins a binary message, on a line of its own. The rest of the message is the part.
#[derive(Debug, Serialize, Deserialize)]
pub struct PartHeader {
    pub epoch: Epoch,
    /// Its place in the body. A part at 0 starts the body afresh.
    pub at: u64,
}
