//! Fetches one row for each row, from a database or an API.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::value::RawValue;
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_128;

use super::scope::{Formula, Record, Slot, Subject, Variables, json_object};
use crate::collect::Incoming;
use crate::connector::Database;
use crate::connector::http::Api;
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::expression::Escape;
use crate::params::{Bindings, Param, mentioned};
use crate::retry::Retries;
use crate::rows::{Cell, Fault, Kind};
use crate::sql::{Dialect, Query};
use crate::thread::lock;
use crate::warehouse::Reader;
use crate::{Runner, pointer};

/// For all of a pipeline's lookups together.
const CACHE_BYTES: usize = 16 << 20;
const CACHE_ENTRY_BYTES: usize = 200;
/// A query is stopped after so many rows. That costs its connection, so a few surplus rows are read instead.
const MAX_ROWS_READ: usize = 100;

pub(super) struct Lookup {
    source: String,
    into: String,
    target: Target,
    retries: Retries,
    cache: Option<Mutex<Cache>>,
}

enum Target {
    Sql(Sql),
    Http { api: Box<Api>, path: Formula, pointer: String },
}

struct Sql {
    database: Database,
    spool_folder: std::path::PathBuf,
    query: String,
    bindings: Bindings,
    /// The columns that the query names.
    columns: Vec<(String, Slot)>,
}

/// Rows that ask at the same time wait for one answer. When it is full it starts afresh.
struct Cache {
    answers: HashMap<u128, Arc<OnceCell<Cell>>>,
    bytes: usize,
    max_bytes: usize,
}

impl Lookup {
    pub fn new(runner: &Runner, lookup: &heddle_model::Lookup, variables: Variables<'_>) -> Result<Self> {
        let job = variables.job;
        let (source, api) = job.api_source(&lookup.source);
        let target = match api {
            Some(api) => Target::Http {
                api: Box::new(runner.api(source, api)?),
                path: variables.template("path", lookup.path.as_deref().unwrap_or_default(), Escape::Path)?,
                pointer: lookup.rows.clone().unwrap_or_default(),
            },
            None => {
                let query = lookup.query.clone().unwrap_or_default();
                let absent =
                    |name: &str| variables.bindings.get(name).err().and_then(|_| variables.columns.absent(name));
                let column = |name: &str| {
                    Some((name.to_owned(), variables.columns.find(name).cloned().or_else(|| absent(name))?))
                };
                Target::Sql(Sql {
                    database: runner.database(&job.config, source)?,
                    spool_folder: runner.spool_folder(),
                    columns: mentioned(&query).filter_map(column).collect(),
                    bindings: variables.bindings.clone(),
                    query,
                })
            }
        };
        let caches = job.pipeline.steps.iter().flat_map(|step| &step.lookup).filter(|lookup| lookup.cache).count();
        let cache = || Mutex::new(Cache { answers: HashMap::new(), bytes: 0, max_bytes: CACHE_BYTES / caches });
        let (source, into, retries) = (source.to_owned(), lookup.into.clone(), Retries::of(&job.pipeline));
        Ok(Self { source, into, target, retries, cache: lookup.cache.then(cache) })
    }

    /// What was found, as JSON, or NULL.
    pub async fn find(&self, record: Record<'_>, context: &Context) -> Result<Cell, Fault> {
        match &self.target {
            Target::Http { api, path, pointer } => {
                let path = path.render(Subject::Row(record)).map_err(|fault| fault.within("`path`"))?;
                self.cached(&path, Box::pin(self.get(api, &path, pointer, context))).await
            }
            Target::Sql(sql) => {
                let cells = sql.columns.iter().map(|(_, slot)| slot.cell(record)).collect::<Result<Vec<_>, _>>()?;
                self.cached(&cells, Box::pin(self.query(sql, &cells, context))).await
            }
        }
    }

    async fn cached(
        &self,
        question: &(impl std::fmt::Debug + Sync),
        ask: impl Future<Output = Result<Cell>>,
    ) -> Result<Cell, Fault> {
        let Some(cache) = &self.cache else { return Ok(ask.await?) };
        let answer = {
            let Cache { answers, bytes, max_bytes } = &mut *lock(cache);
            if *bytes > *max_bytes {
                (*answers, *bytes) = Default::default();
            }
            let entry = answers.entry(xxh3_128(format!("{question:?}").as_bytes()));
            entry
                .or_insert_with(|| {
                    *bytes += CACHE_ENTRY_BYTES;
                    Arc::default()
                })
                .clone()
        };
        let ask = || async { ask.await.inspect(|found| lock(cache).bytes += found.text.len()) };
        Ok(answer.get_or_try_init(ask).await?.clone())
    }

    async fn get(&self, api: &Api, path: &str, place: &str, context: &Context) -> Result<Cell> {
        let Some(reply) = api.look_up(path, place, &self.retries, context).await? else { return Ok(Cell::NULL) };
        let Some(found) = pointer::find(&reply, place) else {
            context.warn(&format!("a reply has nothing at {place}, so the lookup left `{}` NULL", self.into));
            return Ok(Cell::NULL);
        };
        if !found.get().starts_with('[') {
            return Ok(Cell::from_json(found));
        }
        let items: Vec<&RawValue> = serde_json::from_str(found.get()).unwrap_or_default();
        if items.iter().any(|item| item.get() != items[0].get()) {
            return Err(several_rows(&format!("narrow `path`, or take the first with `rows = \"{place}/0\"`")));
        }
        Ok(items.first().copied().map_or(Cell::NULL, Cell::from_json))
    }

    async fn query(&self, sql: &Sql, cells: &[Cell], context: &Context) -> Result<Cell> {
        let values = sql.columns.iter().zip(cells);
        let dialect = sql.database.dialect();
        let bindings = values.fold(sql.bindings.clone(), |all, ((name, _), cell)| all.with(name, param(cell, dialect)));
        let reader =
            Reader { database: sql.database.clone(), context: context.aside(), spool_folder: sql.spool_folder.clone() };
        let attempt = || async {
            context.request(&self.source).await?;
            let found = reader.collect(Query::read_only(&sql.query, bindings.clone()), Some(MAX_ROWS_READ)).await;
            Ok(found.map_err(Error::of_reading)?)
        };
        let found = self.retries.run(context, attempt).await?;
        let readers = Vec::from_iter(found.columns.iter().map(Incoming::shown));
        let mut first = None;
        for batch in found.spool.batches() {
            for row in batch?.rows() {
                let cells = readers.iter().map(|reader| reader.cell(row).map_err(|fault| fault.error));
                let cells = cells.collect::<Result<Vec<_>>>()?;
                if first.as_ref().is_some_and(|first| *first != cells) && !has_order(&sql.query) {
                    return Err(several_rows("narrow the query, or add `order by` to say which comes first"));
                }
                first.get_or_insert(cells);
            }
        }
        let json = |cells: Vec<Cell>| json_object(found.columns.iter().map(Incoming::name), &cells);
        Ok(first.map_or(Cell::NULL, |cells| Cell { kind: Kind::Json, text: json(cells) }))
    }
}

fn has_order(query: &str) -> bool {
    let words = Vec::from_iter(query.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()));
    words.windows(2).any(|pair| pair[0].eq_ignore_ascii_case("order") && pair[1].eq_ignore_ascii_case("by"))
}

/// Which of them comes first is chance, so taking that would give some rows another's values.
fn several_rows(advice: &str) -> Error {
    Error::of(Cause::Row, format!("it found several rows that differ; {advice}"))
}

fn param(cell: &Cell, dialect: Dialect) -> Param {
    let text = &cell.text;
    match cell.kind {
        Kind::Null => Param::Null,
        Kind::Boolean => Param::Boolean(text == "true"),
        // PostgreSQL gives text the type that its place needs, so a file's `42` also finds a code that is text.
        _ if dialect == Dialect::Postgres && cell.kind != Kind::Decimal => Param::Text(text.clone()),
        Kind::Integer => text.parse().map_or_else(|_| Param::Decimal(text.clone()), Param::Integer),
        Kind::Decimal | Kind::Float => Param::Decimal(text.clone()),
        _ => Param::Text(text.clone()),
    }
}
