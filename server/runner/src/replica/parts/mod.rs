//! Copies a large table in parts, by ranges of its key. Each part commits to a stage at the destination, with a note of
//! its range, and one transaction then publishes them all.

mod ranges;
mod threads;

use std::sync::Arc;

use heddle_connector::{Context, Load, RowSource, Staging, Write};
use heddle_model::connectors::groups;
use heddle_model::{CursorAnswer, TableCopy, WriteMode, counted};
use heddle_rows::{Cause, Refusal, Result, RowSet, Spool};
use heddle_sql::{Database, stage_of};
use xxhash_rust::xxh3::xxh3_64;

use self::ranges::Note;
use super::pair::Pair;
use super::rows::cells;
use super::{of_destination, of_origin};
use crate::Host;
use crate::cursor::start_of_first_load;
use crate::plan::Plan;
use crate::sinks::loader::Loader;
use crate::sources::origin::open_origin;

/// About so much of a table is on Heddle's disk for each thread.
pub(super) const PART_BYTES: u64 = 16 << 20;
/// Of the first part, where the origin does not say how large a row is.
const USUAL_ROWS: u64 = 50_000;

pub(super) struct Parts<'a> {
    pair: &'a Pair,
    destination: &'a Database,
    loader: Arc<Loader>,
    stage: String,
    /// The copy is not there yet, so the stage will become it. Otherwise the stage has the copy's shape.
    is_new: bool,
    /// Parts belong together only if their notes have this.
    signature: String,
    cursor_start: Option<String>,
    /// Set if a user has chosen the size.
    fixed_rows: Option<u64>,
    /// The origin's estimate.
    expected_rows: Option<u64>,
    context: &'a Context,
}

pub(super) struct Published {
    /// Some parts were an earlier attempt's.
    pub has_resumed: bool,
    /// Where the table's cursor is to go on.
    pub cursor_start: Option<String>,
}

fn rows_for(row_bytes: u64) -> u64 {
    (PART_BYTES / row_bytes.max(1)).clamp(10, 1_000_000)
}

impl<'a> Parts<'a> {
    /// Nothing if the table is too small for parts or cannot be cut, and all is as it was.
    pub async fn copy(
        pair: &'a Pair,
        plan: &Plan,
        copy: &TableCopy,
        host: &Arc<dyn Host>,
        context: &'a Context,
    ) -> Result<Option<Published>> {
        let (origin, fixed_rows) = (&pair.origin, pair.part_rows);

        let Some(destination) = pair.destination.as_deref() else { return Ok(None) };
        if pair.is_small || origin.selection.order.is_empty() || copy.mode == Some(WriteMode::Append) {
            return Ok(None);
        }
        let rows = fixed_rows.or(copy.row_bytes.map(rows_for)).unwrap_or(USUAL_ROWS);
        if origin.read(origin.selection.last_key(None, rows + 1), context).await.map_err(of_origin)?.spool.rows() == 0 {
            return Ok(None);
        }

        let is_there = async { destination.request(context).await?.has_table(pair.target()).await };
        let is_new = destination.is_missing() || !is_there.await.map_err(of_destination)?;
        // Only a cursor can bring an earlier run's parts up to date.
        let (spec, replica) = (&pair.plan.spec, plan.replica.as_deref());
        let outlasts_run = copy.cursor.is_some() && spec.answer.is_none() && !spec.pipeline.names_schedule();
        let run = Some(&spec.load_id).filter(|_| !outlasts_run);
        let what = replica.map(|replica| (&replica.original, replica.shape));
        let signature =
            format!("{:?}", (run, what, is_new, &copy.cursor, &spec.params, &spec.pipeline.params, copy.deletes));
        let mut parts = Self {
            pair,
            destination,
            loader: pair.loader(plan.ignores_foreign_keys)?,
            stage: stage_of(destination.driver.dialect(), pair.target()),
            is_new,
            signature: format!("{:x}", xxh3_64(signature.as_bytes())),
            cursor_start: None,
            fixed_rows,
            expected_rows: copy.rows,
            context,
        };
        loop {
            match Box::pin(parts.stage_and_publish(plan, rows, host)).await {
                Err(error) if error.cause == Cause::ReadAgain => {
                    context.info("a part needed a wider column, so the table is read again");
                    Self::discard(pair, context).await?;
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn discard(pair: &Pair, context: &Context) -> Result<()> {
        let Some(destination) = pair.destination.as_ref().filter(|database| !database.is_missing()) else {
            return Ok(());
        };
        let stage = stage_of(destination.driver.dialect(), pair.target());
        destination.request(context).await?.driver.drop_table(&stage, context).await.map_err(of_destination)
    }

    async fn stage_and_publish(&mut self, plan: &Plan, rows: u64, host: &Arc<dyn Host>) -> Result<Option<Published>> {
        let (origin, context) = (&self.pair.origin, self.context);
        let columns = origin.read(origin.selection.first(0), context).await.map_err(of_origin)?;
        let done = self.staged().await.map_err(of_destination)?;
        if let Some(first) = done.first() {
            self.cursor_start.clone_from(&first.cursor_start);
            let parts = counted(done.len() as u64, "part");
            context
                .info(&format!("going on after {parts} that an earlier attempt copied, whose snapshot was given up"));
        } else if !self.begin(plan, &columns).await? {
            return Ok(None);
        }
        let has_resumed = !done.is_empty();
        let rows = threads::run(self, done, rows, (host, plan.spec.threads)).await?;

        let cursor_start = self.cursor_start.clone();
        let mut load =
            self.loader.shape(Load { replica: plan.replica.clone(), ..self.loader.target.load(columns) }).await?;
        load.staging = Some(Staging::Publish { stage: self.stage.clone(), rows, cursor_start: cursor_start.clone() });
        if plan.spec.pipeline.mode() == WriteMode::Replace || plan.spec.answer == Some(CursorAnswer::Replace) {
            load.write = Write::Replace;
        }
        if rows == 0 && !self.is_new && !self.pair.allows_empty {
            return Err(super::deletes::emptied());
        }
        self.loader.sink.load(load, &context.aside()).await.map_err(of_destination)?;
        context.count(|progress| (progress.rows_written, progress.rows_expected) = (rows, Some(rows)));
        Self::discard(self.pair, context).await?;
        Ok(Some(Published { has_resumed, cursor_start }))
    }

    /// The parts that this load can go on from.
    async fn staged(&self) -> Result<Vec<Note>> {
        if self.destination.is_missing() {
            return Ok(Vec::new());
        }
        let notes = self.destination.request(self.context).await?.staged_parts(&self.stage).await?;
        let own =
            |note: &String| serde_json::from_str(note).ok().filter(|note: &Note| note.signature == self.signature);
        Ok(notes.iter().map(own).collect::<Option<_>>().unwrap_or_default())
    }

    /// Makes an empty stage. False if there can be none.
    async fn begin(&mut self, plan: &Plan, columns: &RowSet) -> Result<bool> {
        let (origin, context) = (&self.pair.origin, self.context);
        if let groups::Cursor { column: Some(column), look_back } = plan.spec.pipeline.from.keys() {
            let RowSource::Finite(reader) = open_origin(plan)? else { return Ok(false) };
            let lowest_of = |rows| async move {
                let highest = cells(&origin.read(origin.selection.highest(&column, rows), context).await?)?;
                Ok(highest.into_iter().flatten().rfind(|cell| !cell.value().is_null()))
            };
            self.cursor_start =
                start_of_first_load(&*reader, look_back, lowest_of, context).await.map_err(of_origin)?;
            if self.cursor_start.is_none() {
                return Ok(false);
            }
        }
        let create = async {
            Self::discard(self.pair, context).await?;
            let load = self.loader.shape(self.loader.target.load(columns.clone())).await?;
            self.reshape(&load).await?;
            if self.is_new {
                return Ok(());
            }
            let (client, target) = (self.destination.request(context).await?, self.pair.target());
            let copy = client.definition(target, false).await?.unwrap_or_default();
            let names =
                Vec::from_iter(load.rows.columns.iter().filter_map(|own| Some(&*copy.column(own.name())?.name)));
            client.run([(client.driver.dialect().ddl.create_stage)(&self.stage, target, &names)]).await
        };
        match create.await {
            Err(error) if error.refusal() == Some(Refusal::Inaccessible) || error.cause == Cause::NoReceipts => {
                context.info("this login may not make a stage for the table's parts, so it is read in one query");
                Ok(false)
            }
            created => created.map(|()| true).map_err(of_destination),
        }
    }

    /// The table whose columns the parts are written as.
    fn model(&self) -> String {
        if self.is_new { self.stage.clone() } else { self.pair.target().to_owned() }
    }

    /// Gives that table columns that hold a load's rows, and writes none of them.
    async fn reshape(&self, load: &Load) -> Result<()> {
        let rows = RowSet { spool: Spool::new(self.loader.spool_folder.clone()), ..load.rows.clone() };
        let load =
            Load { table: self.model(), write: Write::Append, rows, staging: Some(Staging::Shape), ..load.clone() };
        self.loader.sink.load(Load { ignores_foreign_keys: false, ..load }, &self.context.aside()).await.map(drop)
    }
}
