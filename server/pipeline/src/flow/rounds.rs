//! An endless origin, taken in rounds. Each is an attempt of its own at the rows that have arrived.
//!
//! Before a round writes anything, the cursor says which rows it has and under which load ID. So after a crash that
//! round is done again as it was: a table knows its receipt, and an API gets the same requests. The cursor holds all
//! that this takes, since a job that is stopped and started has nothing else.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use heddle_model::Level;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::position::{Position, Totals};
use crate::collect::Collected;
use crate::context::Context;
use crate::endless::{self, Arrival, Inlet, Offsets, Start};
use crate::error::{Cause, Error, Result};
use crate::gather::Collector;
use crate::host::{Checkpoint, Cursor, Host, KeptRow, Loan, Progress};
use crate::runner::job_context;
use crate::table::round_id;
use crate::thread::{lock, on_thread};
use crate::{Job, Runner};

/// Each round would say the same, so a message is not repeated for so long.
const QUIET_FOR: Duration = Duration::from_secs(600);
const MAX_MESSAGES: usize = 50;

#[derive(Default, Serialize, Deserialize)]
struct Memo {
    /// That of the last row of the rounds that are over.
    number: u64,
    offsets: serde_json::Value,
    begun: Option<Begun>,
    /// No round has written a row, so there need be no table yet.
    #[serde(default)]
    is_unwritten: bool,
}

impl Cursor {
    /// That of an endless job for a table that is new. Nothing if it has not written to the old one either.
    pub(crate) fn rewound(&self) -> Option<Self> {
        let memo = serde_json::from_str::<Memo>(self.memo.as_deref()?).ok()?;
        if memo.is_unwritten || memo.number == 0 {
            return None;
        }
        let number = memo.begun.map_or(memo.number, |begun| begun.last_number);
        let memo = serde_json::to_string(&Memo { number, is_unwritten: true, ..Memo::default() }).ok();
        Some(Self { column: self.column.clone(), value: String::new(), memo })
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Begun {
    load_id: String,
    last_number: u64,
    /// What its attempt has saved.
    position: Option<String>,
}

pub(crate) struct Round {
    arrival: Arc<dyn Arrival>,
    /// That of the row before its first.
    number: u64,
    last_number: Arc<AtomicU64>,
}

impl Round {
    fn new(arrival: Arc<dyn Arrival>, number: u64, last_number: u64) -> Self {
        Self { arrival, number, last_number: Arc::new(last_number.max(number).into()) }
    }

    /// One that follows no other.
    pub fn of(arrival: Arc<dyn Arrival>) -> Self {
        Self::new(arrival, 0, 0)
    }

    pub async fn collect(
        &self,
        spool_folder: PathBuf,
        max_rows: Option<usize>,
        context: &Context,
    ) -> Result<Collected> {
        loop {
            let (arrival, number, last_number) = (self.arrival.clone(), self.number, self.last_number.clone());
            let collector =
                Collector { spool_folder: spool_folder.clone(), max_rows, counts: true, herald: Default::default() };
            let read = |mut output: crate::rows::Output| {
                on_thread(move || {
                    output.number_after(number);
                    let mut output = arrival.read(output)?;
                    last_number.fetch_max(output.next_row_number() - 1, SeqCst);
                    output.flush_blocking()
                })
            };
            match collector.collect(context, read).await {
                Err(error) if error.cause == Cause::ReadAgain => context.forget_unreadable(),
                collected => return collected,
            }
        }
    }
}

impl Runner {
    /// Returns only with an error, which is a stop if all is well.
    pub(super) async fn in_rounds(&self, job: Job, host: Arc<dyn Host>, context: &Context) -> Result<()> {
        let job = if job.forwards() { job } else { self.restarted_for_new_table(job, context).await };
        let kind = endless::kind(&job.pipeline.from);
        let (memo, start) = saved(job.cursor.clone(), kind, context)?;
        let mut totals = Position::parse(job.resume.as_deref()).base;
        totals.number = totals.number.max(memo.number);
        let relay = Arc::new(Relay {
            host,
            kind,
            was_unwritten: memo.is_unwritten || memo.number == 0,
            state: Mutex::new(State::new(totals)),
            said: Mutex::new((Instant::now(), HashSet::new())),
        });
        relay.progress(Progress::default());
        let watching = job_context(&job, relay.clone(), context.stop.clone());
        let mut inlet = self.inlet(&job, start, &watching).await?;
        let ended = self.take_rounds(job, &mut *inlet, memo.begun, &relay, &watching).await;
        inlet.close().await;
        ended
    }

    async fn take_rounds(
        &self,
        job: Job,
        inlet: &mut dyn Inlet,
        mut interrupted: Option<Begun>,
        relay: &Arc<Relay>,
        watching: &Context,
    ) -> Result<()> {
        // New for each start, so that a cursor which was set back meets no receipts of other rows.
        let stream = format!(
            "{:x}",
            xxh3_128(format!("{}{:?}{}", job.load_id, job.collector, jiff::Timestamp::now()).as_bytes())
        );
        let (job, mut totals) = (Job { cursor: None, ..job }, lock(&relay.state).totals);
        for count in 0.. {
            let arrival = if interrupted.is_some() { inlet.again(watching) } else { inlet.next(watching) }.await?;
            let is_repeat = interrupted.is_some();
            let begun = interrupted.take().unwrap_or_else(|| Begun {
                load_id: round_id(&stream, count),
                last_number: 0,
                position: None,
            });
            let round = Round::new(arrival, totals.number, begun.last_number);
            // With a position, an attempt saves one before it writes.
            let resume = begun.position.or_else(|| Some("{}".to_owned()));
            let job = Job { load_id: begun.load_id, resume, ..job.clone() };
            let open = Open {
                offsets: inlet.offsets()?,
                load_id: job.load_id.clone(),
                last_number: round.last_number.clone(),
                is_repeat,
            };
            lock(&relay.state).open = Some(open);

            let context = job_context(&job, relay.clone(), watching.stop.clone()).patient();
            if !round.arrival.is_empty() {
                match Box::pin(self.attempt(job, Some(&round), relay.clone(), &context)).await {
                    Err(error) if error.is_final() => {
                        watching.alert("some rows have failed and were kept");
                    }
                    outcome => outcome.map_err(|error| context.scrubbed(error))?,
                }
            }
            let done = context.progress();
            let number = round.last_number.load(SeqCst);
            totals += Totals { number, rows: done.rows_read, failed: done.rows_failed, filtered: done.rows_filtered };
            inlet.advance();
            relay.close_round(totals, inlet.offsets()?).await?;
        }
        Ok(())
    }

    /// What an endless origin has now, from its start.
    pub(super) async fn sample(&self, job: &Job, max_rows: usize, context: &Context) -> Result<Collected> {
        if job.pipeline.from.is_listener() {
            return Err(Error::new("a listener has no preview, which would take events that are meant for its job"));
        }
        let arrival = self.inlet(job, Start::Preview, context).await?.next(context).await?;
        if arrival.is_empty() {
            context.warn("nothing has arrived yet");
        }
        let rows = Round::of(arrival).collect(self.spool_folder(), Some(max_rows), context).await?;
        Ok(Collected { from_json: true, ..rows })
    }
}

fn saved(cursor: Option<Cursor>, kind: &str, context: &Context) -> Result<(Memo, Start)> {
    let Some(Cursor { column, value, memo }) = cursor else { return Ok((Memo::default(), Start::Beginning)) };
    let Some(memo) = memo else {
        return Ok((Memo::default(), if value.trim().is_empty() { Start::Beginning } else { Start::Set(value) }));
    };
    let memo = serde_json::from_str::<Memo>(&memo);
    if column != kind {
        context.warn(&format!("the saved cursor is for `{column}` and not for `{kind}`, so all rows are read"));
        let number = memo.map_or(0, |memo| memo.begun.map_or(memo.number, |begun| begun.last_number));
        return Ok((Memo { number, ..Memo::default() }, Start::Beginning));
    }
    let mut memo = memo.map_err(|_| endless::damaged_cursor())?;
    let offsets = memo.offsets.take();
    let is_rewound = offsets.is_null() && memo.is_unwritten && memo.begun.is_none();
    Ok((memo, if is_rewound { Start::Beginning } else { Start::Saved(offsets) }))
}

/// The host of the rounds' attempts. It makes one job of them for the job's own host.
struct Relay {
    host: Arc<dyn Host>,
    kind: &'static str,
    /// At its start.
    was_unwritten: bool,
    state: Mutex<State>,
    /// The messages since a time.
    said: Mutex<(Instant, HashSet<String>)>,
}

struct State {
    /// Of the rounds that are over.
    totals: Totals,
    open: Option<Open>,
}

impl State {
    fn new(totals: Totals) -> Self {
        Self { totals, open: None }
    }
}

/// The round that is under way.
struct Open {
    offsets: Offsets,
    load_id: String,
    last_number: Arc<AtomicU64>,
    is_repeat: bool,
}

impl Relay {
    fn checkpoint(&self, totals: Totals, offsets: Offsets, begun: Option<Begun>) -> Checkpoint {
        let is_unwritten = self.was_unwritten && totals.passed() == 0;
        let memo =
            serde_json::to_string(&Memo { number: totals.number, offsets: offsets.details, begun, is_unwritten }).ok();
        let cursor = Cursor { column: self.kind.to_owned(), value: offsets.shown, memo };
        Checkpoint {
            position: serde_json::to_string(&Position::at(totals)).ok(),
            cursor: Some(cursor),
            ..Checkpoint::default()
        }
    }

    async fn close_round(&self, totals: Totals, offsets: Offsets) -> Result<()> {
        *lock(&self.state) = State::new(totals);
        let saved = self.host.save(self.checkpoint(totals, offsets, None)).await;
        self.progress(Progress::default());
        saved.map_err(|problem| Error::new(format!("cannot save a checkpoint: {problem}")))
    }
}

impl Host for Relay {
    fn row_limit(&self) -> usize {
        self.host.row_limit()
    }

    fn row_finished(&self, took: Duration, was_pressed: bool) {
        self.host.row_finished(took, was_pressed);
    }

    fn setback(&self, fared: heddle_model::Fared) {
        self.host.setback(fared);
    }

    fn troubles(&self) -> Option<&crate::Troubles> {
        self.host.troubles()
    }

    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        self.host.request(source)
    }

    fn pause(&self, source: &str, length: Duration) {
        self.host.pause(source, length);
    }

    fn borrow_thread(&self) -> BoxFuture<'_, Box<dyn Loan>> {
        self.host.borrow_thread()
    }

    fn save(
        &self,
        Checkpoint { position, forget_failed_above, failed, .. }: Checkpoint,
    ) -> BoxFuture<'_, Result<(), String>> {
        let State { totals, open } = &*lock(&self.state);
        let Some(open) = open else { return Box::pin(async { Err("no round is under way".to_owned()) }) };
        let begun = Begun { load_id: open.load_id.clone(), last_number: open.last_number.load(SeqCst), position };
        // The rows that earlier rounds kept stay.
        let forget_failed_above =
            forget_failed_above.filter(|_| open.is_repeat).map(|number| number.max(totals.number));
        self.host.save(Checkpoint {
            forget_failed_above,
            failed,
            ..self.checkpoint(*totals, open.offsets.clone(), Some(begun))
        })
    }

    fn failed_rows(&self, after: u64) -> BoxFuture<'_, Result<Vec<KeptRow>, String>> {
        self.host.failed_rows(after)
    }

    fn forward(&self, parcel: std::fs::File) -> BoxFuture<'_, Result<(), String>> {
        self.host.forward(parcel)
    }

    fn progress(&self, round: Progress) {
        let before = lock(&self.state).totals;
        self.host.progress(Progress {
            rows_read: before.rows + round.rows_read,
            rows_written: before.passed() + round.rows_written,
            rows_failed: before.failed + round.rows_failed,
            rows_filtered: before.filtered + round.rows_filtered,
            rows_done: before.rows + round.rows_done,
            rows_expected: None,
            busy_threads: round.busy_threads,
        });
    }

    fn log(&self, level: Level, message: String) {
        let (since, said) = &mut *lock(&self.said);
        if since.elapsed() > QUIET_FOR {
            (*since, *said) = (Instant::now(), HashSet::new());
        }
        if said.len() < MAX_MESSAGES && said.insert(message.clone()) {
            self.host.log(level, message);
        }
    }
}
