//! What each type of element asks of its rows, and how it writes them.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use heddle_connector::{Action, DIMENSION, Load, Replica, SNAPSHOT_TIME, TIME, VALUE, Write, utc};
use heddle_model::connectors::groups::sql;
use heddle_model::{
    ColumnType, DELETED_AT, Deletes, Destination, ElementType, Expect, OnChange, Time, WAREHOUSE, WriteMode,
};
use heddle_rows::temporal::timestamptz;
use heddle_rows::{Error, InputColumn, Result, RowSet, listed, periods};

use crate::RunSpec;

const KEYS_IN_MEMORY: u64 = 800_000;

/// A table or a file, and how rows are written to it.
#[derive(Clone)]
pub(crate) struct Target {
    pub table: String,
    pipeline: String,
    pub element: ElementType,
    mode: WriteMode,
    key: Vec<String>,
    keep: u32,
    expect: Expect,
    scheduled_time: Time,
    to_warehouse: bool,
    /// Each load has only some of the rows of a streaming origin.
    pub is_streaming: bool,
    on_change: Option<OnChange>,
    marks_deletes: bool,
    pub replica: Option<Arc<Replica>>,
    pub ignores_foreign_keys: bool,
}

impl Target {
    /// The pipeline's destination, or else that of a `write` step.
    pub fn new(spec: &RunSpec, step: Option<&Destination>) -> Self {
        let (pipeline, to) = (&spec.pipeline, step.unwrap_or(&spec.pipeline.to));
        let sql::Destination { on_change, deletes, .. } = to.keys();
        Self {
            on_change,
            marks_deletes: deletes == Some(Deletes::Mark),
            replica: None,
            ignores_foreign_keys: false,
            table: to.table().unwrap_or(&spec.name).to_owned(),
            pipeline: spec.id().to_owned(),
            element: step.map_or(pipeline.element, |_| ElementType::Dataset),
            mode: step.map_or(pipeline.mode(), Destination::incremental_mode),
            key: to.key(),
            keep: pipeline.keep(),
            expect: step.map_or_else(|| pipeline.expect.clone(), |_| Expect::default()),
            scheduled_time: spec.scheduled_time,
            to_warehouse: spec.config.resolve(to.source()) == spec.config.resolve(WAREHOUSE),
            is_streaming: pipeline.is_streaming(),
        }
    }

    /// Whether a load takes the place of rows that are there, and so must have all of the origin's.
    pub fn replaces(&self) -> bool {
        match self.element {
            ElementType::Dataset => self.mode == WriteMode::Replace,
            ElementType::Calendar | ElementType::Report => true,
            ElementType::Metric => false,
        }
    }

    /// A load of the rows as they are, with no ID.
    pub fn load(&self, rows: RowSet) -> Load {
        let write = if self.replaces() { Write::Replace } else { Write::Append };
        Load {
            element: self.element,
            to_warehouse: self.to_warehouse,
            is_micro_batch: self.is_streaming,
            expect: self.expect.clone(),
            on_change: self.on_change,
            replica: self.replica.clone(),
            ignores_foreign_keys: self.ignores_foreign_keys,
            ..Load::new(&self.table, &self.pipeline, write, rows)
        }
    }

    /// Gives a load the columns and the way of writing that its element needs. It blocks for a calendar or a metric.
    pub fn shape(&self, mut load: Load) -> Result<Load> {
        let rows = &mut load.rows;
        if self.is_streaming && self.mode.needs_key() {
            // Rows that all lack their key fail as they would among rows that have it.
            for name in &self.key {
                if rows.position(name).is_none() {
                    rows.columns.push(InputColumn::absent(name));
                }
            }
        }
        // A row that has come back loses its mark.
        if self.marks_deletes && rows.position(DELETED_AT).is_none() {
            rows.columns.push(InputColumn::constant(DELETED_AT, ColumnType::Timestamptz, None));
        }
        load.write = match self.element {
            ElementType::Dataset => dataset(self.mode, &self.key, rows)?,
            ElementType::Calendar => periods(rows).map(|_| Write::Replace)?,
            ElementType::Metric => metric(rows, self.is_streaming)?,
            ElementType::Report => report(timestamptz(utc(self.scheduled_time)), self.keep, rows)?,
        };
        if load.position.as_ref().is_some_and(|position| position.replaces) {
            load.write = Write::Replace;
        }
        Ok(load)
    }
}

fn dataset(mode: WriteMode, key: &[String], rows: &mut RowSet) -> Result<Write> {
    let action = match mode {
        WriteMode::Replace => return Ok(Write::Replace),
        WriteMode::Append => return Ok(Write::Append),
        WriteMode::Upsert => Action::Upsert,
        WriteMode::Update => Action::Update,
        WriteMode::InsertMissing => Action::InsertMissing,
        WriteMode::Delete => Action::Delete,
    };
    if rows.is_shapeless() {
        rows.columns.clear();
        return Ok(Write::Keyed { key: Vec::new(), action });
    }
    let positions = key.iter().map(|name| rows.position(name).ok_or_else(|| rows.lacks(name, "`key` names")));
    let mut key: Vec<usize> = positions.collect::<Result<_>>()?;
    let mut seen = std::collections::HashSet::new();
    key.retain(|index| seen.insert(*index));
    if key.is_empty() {
        return Err(Error::new("this mode needs a `key`"));
    }
    key.iter().for_each(|index| rows.columns[*index].required = true);
    if action == Action::Delete {
        rows.columns = key.iter().map(|index| rows.columns[*index].clone()).collect();
        key = (0..key.len()).collect();
    }
    Ok(Write::Keyed { key, action })
}

fn metric(rows: &mut RowSet, is_streaming: bool) -> Result<Write> {
    let has_dimension = rows.position(DIMENSION).is_some();
    let time = rows.expect(TIME, ColumnType::Timestamptz, Some("a metric"))?;
    rows.expect(VALUE, ColumnType::Decimal, Some("a metric"))?;
    let dimension = rows.expect(DIMENSION, ColumnType::Text, None)?;
    rows.columns[time].required = true;
    // In a stream, a later measurement corrects an earlier one, whether or not they are loaded together.
    if !is_streaming && let Some((place, at)) = first_clash(rows, time, dimension)? {
        let others = rows.columns.iter().map(InputColumn::name).filter(|name| ![TIME, VALUE, DIMENSION].contains(name));
        let (shared, advice) = match has_dimension {
            true => (" and the dimension", format!("put what tells them apart into `{DIMENSION}`")),
            false => ("", format!("name the column that tells them apart `{DIMENSION}`")),
        };
        return Err(Error::new(format!(
            "{place} has the time {at}{shared} of another row, and a metric would keep only one of them; \
             {advice} (the other columns are: {}), or sum them up at the origin",
            listed(others)
        )));
    }
    Ok(Write::Keyed { key: vec![time, dimension], action: Action::Upsert })
}

/// The place and the time of a row that has the key of an earlier one, but other values.
fn first_clash(rows: &RowSet, time: usize, dimension: usize) -> Result<Option<(String, String)>> {
    let (mut times, mut dimensions) = (rows.columns[time].reader(None), rows.columns[dimension].reader(None));
    let hasher = RandomState::new();
    // Each pass looks at a share of the keys, which bounds the memory.
    let passes = rows.spool.rows().div_ceil(KEYS_IN_MEMORY);
    for pass in (0..passes).filter(|_| rows.spool.rows() > 1) {
        let mut seen = HashMap::new();
        for batch in rows.spool.batches() {
            for row in batch?.rows() {
                // The load rejects such a row.
                let (Ok(at), Ok(dimension)) = (times.convert(row), dimensions.convert(row)) else { continue };
                let key = [0u8, 1].map(|half| hasher.hash_one((half, at.text, dimension.non_null())));
                if key[0] % passes != pass {
                    continue;
                }
                let mut content = hasher.build_hasher();
                let others = rows.columns.iter().enumerate().filter(|(index, _)| *index != time);
                others.for_each(|(_, column)| column.value(row).non_null().hash(&mut content));
                if *seen.entry(key).or_insert(content.finish()) != content.finish() {
                    return Ok(Some((row.place(), at.text.to_owned())));
                }
            }
        }
    }
    Ok(None)
}

fn report(time: String, keep: u32, rows: &mut RowSet) -> Result<Write> {
    if rows.position(SNAPSHOT_TIME).is_some() {
        return Err(Error::new(format!("a report adds the column `{SNAPSHOT_TIME}` itself; rename the origin's")));
    }
    rows.columns.insert(0, InputColumn::constant(SNAPSHOT_TIME, ColumnType::Timestamptz, Some(time.clone())));
    Ok(Write::Snapshot { time, keep: keep as usize })
}
