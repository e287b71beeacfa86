//! Asks a destination what it has, before rows are read that depend on the answer.

use heddle_model::TextRow;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use crate::connector::Site;
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::flow::Resume;
use crate::host::Cursor;
use crate::params::{Bindings, Param};
use crate::secrets::Secrets;
use crate::sql::{Dialect, Query};
use crate::table::{POSITIONS, State, TABLES, TablePosition};
use crate::warehouse::Reader;
use crate::{Job, Runner};

/// Each gives the table's name as positions have it, and what changes when the table is made anew. A third value says
/// that this user can write no positions.
const POSTGRES_TABLE: &str = "SELECT oid::regclass::text, 'oid ' || oid, \
     CASE WHEN NOT has_table_privilege(to_regclass(:positions), 'INSERT') THEN 'read only' END \
     FROM pg_class WHERE oid = to_regclass(:quoted)";
const MYSQL_TABLE: &str = "SELECT CAST(if(table_schema = database(), :name, :table) AS char), CAST(concat('at ', create_time) AS char) \
     FROM information_schema.tables WHERE table_schema = coalesce(:database, database()) AND table_name = :name";
const SQLITE_TABLE: &str = "SELECT lower(name), rootpage || ' ' || length(sql) FROM sqlite_schema \
     WHERE type IN ('table', 'view') AND name = :table COLLATE NOCASE";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DestinationState {
    /// A hash of where it is.
    pub(crate) id: u64,
    pub(crate) is_table: bool,
    pub(crate) content: Content,
    pub(crate) table_id: Option<String>,
    /// Heddle made the table.
    pub(crate) is_own: bool,
    /// The pipeline that wrote the table last, if that is on record.
    pub(crate) writer: Option<String>,
    pub(crate) holds_positions: bool,
    pub(crate) positions: Vec<TablePosition>,
    /// Those of the table's other writers that still exist.
    pub(crate) other_pipelines: Vec<String>,
    /// Of the loads that were in doubt, those that it has.
    pub(crate) landed: Vec<String>,
    /// And those that it does not have.
    pub(crate) not_landed: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Content {
    /// It cannot be asked, like an API.
    #[default]
    Unknown,
    Missing,
    Empty,
    Rows,
}

impl DestinationState {
    pub(crate) fn of_file(name: &str, has_content: bool) -> Self {
        let content = if has_content { Content::Rows } else { Content::Missing };
        Self { id: xxh3_64(name.as_bytes()), content, ..Self::default() }
    }
}

impl Runner {
    /// Adds to the job of a collector what it needs to know of the warehouse, which it cannot ask itself.
    pub async fn with_warehouse_state(&self, mut job: Job, stop: CancellationToken) -> Result<Job, Error> {
        if !job.forwards() {
            return Ok(job);
        }
        let mut settled = job.clone();
        settled.settle_mode();
        let context = Context::new(None, Secrets::of_named(&job.config, &[job.pipeline.destination_source()]), stop);
        if job.pipeline.is_endless() {
            return Ok(Box::pin(self.restarted_for_new_table(job, &context)).await);
        }
        let state =
            Box::pin(self.ask_destination(&settled, &context)).await.map_err(|error| context.scrubbed(error))?;
        // A load that the collector then finds in doubt is one that it has begun since, and may still be on its way.
        let mut resume = Resume::parse(job.resume.as_deref());
        if resume.load_in_doubt(&settled).is_some_and(|id| state.not_landed.contains(&id)) {
            resume.position.landing = None;
            job.resume = resume.json();
        }
        Ok(Job { destination: Some(state), ..job })
    }

    /// Takes its offsets from an endless job whose table is gone, if its origin can be read again.
    pub(crate) async fn restarted_for_new_table(&self, job: Job, context: &Context) -> Job {
        let (from, to) = (&job.pipeline.from, job.pipeline.destination_source());
        let can_be_read_again = job.is_sql(to) && (from.tail.is_some() || from.directory.is_some());
        let Some(rewound) = job.cursor.as_ref().filter(|_| can_be_read_again).and_then(Cursor::rewound) else {
            return job;
        };
        let is_there = async {
            let reader = self.reader(&job.config, to, context)?;
            Ok::<_, Error>(!reader.database.is_missing() && reader.has_table(job.pipeline.table(&job.name)).await?)
        };
        // A destination that is down is waited for by the first round.
        if is_there.await.unwrap_or(true) { job } else { Job { cursor: Some(rewound), ..job } }
    }

    pub(crate) async fn ask_destination(&self, job: &Job, context: &Context) -> Result<DestinationState> {
        let mut state = DestinationState::default();
        let in_doubt = Resume::parse(job.resume.as_deref()).load_in_doubt(job);
        let in_doubt = in_doubt.into_iter().chain(job.cursor.as_ref().and_then(Cursor::load_in_doubt));
        let in_doubt = std::collections::BTreeSet::from_iter(in_doubt);
        if job.pipeline.to.is_topology() {
            return Ok(DestinationState { not_landed: in_doubt.into_iter().collect(), ..state });
        }
        if job.pipeline.from.cursor.is_none() && in_doubt.is_empty() {
            return Ok(state);
        }
        let site = Site::named(self, &job.config, job.pipeline.destination_source())?;
        if job.pipeline.from.cursor.is_some() {
            state = site.connector().state(site, job, context).await?;
            // An API that has moved is still the one that has the rows.
            let place = if job.is_http(site.name) { site.name.to_owned() } else { self.address(site.source)? };
            state.id ^= xxh3_64(place.as_bytes());
        }
        let names = state.positions.iter().map(|one| &one.pipeline).chain(&state.writer);
        let exists = |name: &&String| **name != job.name && job.config.pipelines.contains_key(*name);
        state.other_pipelines = names.filter(exists).cloned().collect();
        for id in in_doubt {
            let has_landed = !(state.is_table && state.content == Content::Missing)
                && (state.positions.iter().any(|one| one.load_id == id)
                    || site.connector().has_receipt(site, job, &id, context).await?);
            if has_landed { &mut state.landed } else { &mut state.not_landed }.push(id);
        }
        Ok(state)
    }
}

impl Reader {
    /// Nothing if the table is not there, or this user may not read it.
    async fn rows_if_readable(&self, sql: String, bindings: &Bindings) -> Result<Option<Vec<TextRow>>> {
        match self.text_rows(Query::read_only(sql, bindings.clone())).await {
            Err(Error { cause: Cause::Postgres(code), .. }) if ["42501", "42P01"].contains(&code.as_str()) => Ok(None),
            Err(Error { cause: Cause::Mysql(1044 | 1142 | 1143 | 1146), .. }) => Ok(None),
            Err(error) if error.message.starts_with("no such table") => Ok(None),
            rows => rows.map(Some),
        }
    }

    pub(crate) async fn table_state(&self, table: &str) -> Result<DestinationState> {
        let dialect = self.database.dialect();
        let (database, name) = table
            .split_once('.')
            .map_or((Param::Null, table), |(database, name)| (Param::Text(database.to_owned()), name));
        let quoted = dialect.table(table);
        let names = Bindings::default()
            .with("database", database)
            .with_text("name", name)
            .with_text("table", table)
            .with_text("quoted", &quoted)
            .with_text("positions", POSITIONS);
        let (sql, record_name) = match dialect {
            Dialect::Postgres => (POSTGRES_TABLE, ":quoted"),
            Dialect::Mysql => (MYSQL_TABLE, ":table"),
            Dialect::Sqlite => (SQLITE_TABLE, "lower(:table)"),
        };
        let mut state = DestinationState { is_table: true, content: Content::Missing, ..DestinationState::default() };
        // The same as for the table once it is there.
        state.id = xxh3_64(name.to_lowercase().as_bytes());
        if self.database.is_missing() {
            return Ok(state);
        }
        let Some(found) = self.text_rows(Query::read_only(sql, names.clone())).await?.pop() else { return Ok(state) };
        let names = names.with_text("identifier", found[0].as_deref().unwrap_or_default());
        state.table_id.clone_from(&found[1]);
        let any_row = self.rows_if_readable(format!("SELECT 1 FROM {quoted} LIMIT 1"), &names).await?;
        state.content = if any_row.is_some_and(|rows| rows.is_empty()) { Content::Empty } else { Content::Rows };

        let sql = format!("SELECT body, length(load_id) FROM {POSITIONS} WHERE identifier = :identifier");
        let positions = self.rows_if_readable(sql, &names).await?.filter(|_| found.get(2).is_none_or(Option::is_none));
        state.holds_positions = positions.is_some();
        for row in positions.into_iter().flatten() {
            let damaged = |error| Error::new(format!("its row in `{POSITIONS}` is damaged: {error}"));
            let mut position: TablePosition =
                serde_json::from_str(row[0].as_deref().unwrap_or_default()).map_err(damaged)?;
            if row[1].as_deref() == Some("0") {
                position.load_id.clear();
            }
            state.positions.push(position);
        }
        if state.content == Content::Empty || state.positions.is_empty() {
            let sql = format!("SELECT pipeline, state FROM {TABLES} WHERE identifier = {record_name}");
            if let Some(record) = self.rows_if_readable(sql, &names).await?.and_then(|mut rows| rows.pop()) {
                state.writer.clone_from(&record[0]);
                state.is_own = State::parse(record[1].as_deref().unwrap_or_default()).own_columns.is_some();
            }
        }
        Ok(state)
    }
}
