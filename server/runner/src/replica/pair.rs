//! One table or query of an origin, and the plan by which it is copied.

use std::sync::Arc;

use heddle_connector::{Context, Original, Replica};
use heddle_model::connectors::groups::{self, Existing, sql};
use heddle_model::{ColumnType, DELETED_AT, Deletes, Destination, OnChange, Origin, Pipeline, TableCopy, WriteMode};
use heddle_rows::{ColumnSchema, Error, Index, Result, SqlType, TableSchema};
use heddle_sql::{Database, Selection};
use xxhash_rust::xxh3::xxh3_64;

use super::parts::PART_BYTES;
use super::rows::Rows;
use super::survey::address_of;
use super::{database, of_destination, of_origin, origin_database};
use crate::plan::Plan;
use crate::sinks::Writer;
use crate::sinks::loader::Loader;
use crate::{RunSpec, Work};

/// From this size on, a table may be worth passing through unread, which needs it to be named as a `table`.
const PASSTHROUGH_BYTES: u64 = 1 << 20;

pub(super) struct Pair {
    /// Of a pipeline for this table alone.
    pub plan: Plan,
    pub origin: Rows,
    /// Nothing if the copy is a file.
    pub destination: Option<Arc<Database>>,
    pub key: Vec<String>,
    /// The copy may lose all of its rows.
    pub allows_empty: bool,
    pub has_constraints: bool,
    /// The origin's unique indexes that the rows of a copy of Heddle's own may break, since deleted ones stay.
    pub loosened: Vec<Index>,
    pub part_rows: Option<u64>,
    /// It is known to fit into one part.
    pub is_small: bool,
}

impl Pair {
    pub async fn of_pipeline(plan: Plan, context: &Context) -> Result<Self> {
        let (origin, pipeline) = (origin_database(&plan)?, &plan.spec.pipeline);
        let (sql::Origin { query, table, allow_empty, .. }, bindings) = (pipeline.from.keys(), plan.spec.bindings());
        let mut key = pipeline.to.key();
        let origin = match table {
            Some(table) => {
                let definition = definition(&origin, &table, context).await?;
                key.extend(definition.key().iter().filter(|_| pipeline.to.key().is_empty()).cloned());
                Rows::of_table(origin, (&table, &definition), None, bindings, context).await.map_err(of_origin)?
            }
            None => {
                let selection = Selection::of_query(origin.driver.dialect(), &query.unwrap_or_default(), bindings);
                Rows { database: origin, selection }
            }
        };
        let destination = database(&plan, pipeline.to.source())?;
        Ok(Self {
            plan,
            origin,
            destination,
            key,
            allows_empty: allow_empty,
            has_constraints: false,
            loosened: Vec::new(),
            part_rows: None,
            is_small: false,
        })
    }

    /// `whole` is the plan of the pipeline with `tables`.
    pub async fn of_table(whole: &Plan, copy: &TableCopy, context: &Context) -> Result<Self> {
        let (pipeline, from) = (&whole.spec.pipeline, origin_database(whole)?);
        let (to, options) = (pipeline.to.keys::<sql::Destination>(), &copy.options);
        let table = definition(&from, &copy.table, context).await?.without(&options.exclude);
        if table.columns.is_empty() {
            return Err(of_origin(Error::new("it has no columns to copy")));
        }
        let (address, condition) = (address_of(&from)?, options.condition.as_deref());
        let origin = Rows::of_table(from, (&copy.table, &table), condition, whole.spec.bindings(), context);
        let origin = origin.await.map_err(of_origin)?;
        let destination = database(whole, pipeline.to.source()).map_err(of_destination)?;

        let shape = Vec::from_iter(table.columns.iter().map(|column| (&column.name, &column.native_type)));
        let shape = xxh3_64(format!("{shape:?} {condition:?} {:?} {}", copy.key, copy.version).as_bytes());
        let sql::Origin { allow_empty, part_rows, .. } = pipeline.from.keys();
        let part_rows = part_rows.map(|rows| rows.get().into());
        let allows_empty =
            allow_empty || options.allow_empty || whole.spec.answer == Some(heddle_model::CursorAnswer::Replace);
        let may_have_them = to.constraints && !copy.is_new && to.existing != Some(Existing::Use);
        let is_loosened = |index: &&Index| may_have_them && index.is_unique && !stays_unique(index, copy);
        let loosened = table.indexes.iter().filter(is_loosened).cloned().collect();
        let replica = Replica {
            original: Original { address, table: copy.table.clone() },
            table: copied(table, copy, to.constraints),
            shape: Some(shape),
            uses_existing: to.existing == Some(Existing::Use),
            refuses_no_rows: !allows_empty && !copy.is_new,
        };

        let is_whole_table = condition.is_none() && options.exclude.is_empty() && copy.mode == Some(WriteMode::Replace);
        let source = &pipeline.from.source;
        let from = match is_whole_table && copy.bytes >= Some(PASSTHROUGH_BYTES) {
            true => Origin::of_table(source, &copy.table),
            false => Origin::of_query(source, &origin.selection.sql),
        };
        let look_back = pipeline.from.keys::<groups::Cursor>().look_back.filter(|_| copy.cursor.is_some());
        let from = from.with_keys(&groups::Cursor { column: copy.cursor.clone(), look_back });
        let mut spec = RunSpec { work: Work::Whole, ..whole.spec.clone() };
        spec.params.extend(destination.is_none().then(|| ("table".to_owned(), copy.target.clone().into())));
        spec.pipeline =
            Pipeline { from, to: destination_of(pipeline, copy), tables: Default::default(), ..pipeline.clone() };

        let mut plan =
            Plan { replica: Some(replica.into()), ..Plan::local(&whole.resources, spec) }.with_file_names()?;
        // The table's name alone does not make it another file in each run.
        plan.file_template.take_if(|template| !template.contains("scheduled_"));
        Ok(Self {
            plan,
            origin,
            destination,
            key: copy.key.clone(),
            allows_empty,
            has_constraints: to.constraints,
            loosened,
            part_rows,
            is_small: part_rows.is_none() && copy.bytes.is_some_and(|bytes| bytes <= PART_BYTES),
        })
    }

    pub fn target(&self) -> &str {
        self.plan.spec.pipeline.table(&self.plan.spec.name)
    }

    pub fn deletes(&self) -> Deletes {
        self.plan.spec.pipeline.deletes().unwrap_or(Deletes::Keep)
    }

    /// For loads beside the usual one, which have only some of the origin's rows.
    pub fn loader(&self, ignores_foreign_keys: bool) -> Result<Arc<Loader>> {
        let replica = self.plan.replica.as_deref().map(|replica| Replica { shape: None, ..replica.clone() }.into());
        match Writer::new(&Arc::new(Plan { replica, ignores_foreign_keys, ..self.plan.clone() }), None)? {
            Writer::Bulk(loader) => Ok(loader),
            Writer::Rows(_) => Err(Error::new("the destination takes no loads")),
        }
    }

    /// The rows of the copy that are not marked as deleted, with its definition. Nothing if it is not there.
    pub async fn copied_rows(&self, context: &Context) -> Result<Option<(Rows, TableSchema)>> {
        let Some(destination) = &self.destination else { return Ok(None) };
        rows_of_copy(destination, self.target(), self.deletes(), context).await
    }
}

pub(super) async fn rows_of_copy(
    destination: &Arc<Database>,
    table: &str,
    deletes: Deletes,
    context: &Context,
) -> Result<Option<(Rows, TableSchema)>> {
    let read = async {
        if destination.is_missing() {
            return Ok(None);
        }
        let Some(copy) = destination.request(context).await?.definition(table, true).await? else { return Ok(None) };
        let unmarked =
            (deletes == Deletes::Mark && copy.column(DELETED_AT).is_some()).then(|| format!("{DELETED_AT} IS NULL"));
        let rows =
            Rows::of_table(destination.clone(), (table, &copy), unmarked.as_deref(), Default::default(), context);
        Ok(Some((rows.await?, copy)))
    };
    read.await.map_err(of_destination)
}

async fn definition(origin: &Database, table: &str, context: &Context) -> Result<TableSchema> {
    let found = async { origin.request(context).await?.definition(table, true).await }.await.map_err(of_origin)?;
    found.ok_or_else(|| of_origin(Error::new(format!("the origin has no table `{table}` that this login can see"))))
}

fn stays_unique(index: &Index, copy: &TableCopy) -> bool {
    copy.mode != Some(WriteMode::Append)
        && (copy.deletes == Some(Deletes::Delete) || index.is_primary || index.columns == copy.key)
}

/// What the copy of a table is to have.
fn copied(mut table: TableSchema, copy: &TableCopy, has_constraints: bool) -> TableSchema {
    for index in &mut table.indexes {
        index.is_unique &= stays_unique(index, copy);
        index.is_primary &= copy.mode != Some(WriteMode::Append);
    }
    table.indexes.retain(|index| index.is_plain && (has_constraints || index.is_primary));
    table.foreign_keys = if has_constraints { copy.foreign_keys.clone() } else { Vec::new() };
    table.columns.iter_mut().filter(|_| !has_constraints).for_each(|column| column.default = None);
    if copy.deletes == Some(Deletes::Mark) && table.column(DELETED_AT).is_none() {
        let (name, sql_type) = (DELETED_AT.to_owned(), SqlType::of(ColumnType::Timestamptz));
        table.columns.push(ColumnSchema { name, sql_type, is_nullable: true, ..ColumnSchema::default() });
    }
    table
}

fn destination_of(pipeline: &Pipeline, copy: &TableCopy) -> Destination {
    let is_table = pipeline.to.file().is_none();
    let keys = sql::Destination {
        table: is_table.then(|| copy.target.clone()),
        mode: copy.mode,
        key: if copy.mode == Some(WriteMode::Upsert) { copy.key.clone() } else { Vec::new() },
        deletes: copy.deletes.filter(|_| is_table),
        on_change: pipeline.to.keys::<sql::Destination>().on_change.or(Some(OnChange::Follow)),
        ..sql::Destination::default()
    };
    pipeline.to.clone().with_keys(&keys)
}
