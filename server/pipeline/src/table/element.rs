//! What each type of element asks of its rows, and how it writes them.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};

use heddle_model::{ColumnType, ElementType, WAREHOUSE, WriteMode};

use super::{Action, Load, Write};
use crate::Job;
use crate::collect::{Collected, Incoming};
use crate::error::{Error, Result, excerpt, listed};
use crate::params::utc;
use crate::values::temporal::timestamptz;

pub(crate) const TIME: &str = "time";
pub(crate) const VALUE: &str = "value";
pub(crate) const DIMENSION: &str = "dimension";
pub(crate) const SNAPSHOT_TIME: &str = "snapshot_time";
const MAX_PERIODS: u64 = 200_000;
const KEYS_IN_MEMORY: u64 = 800_000;

impl Load {
    /// Blocks while it checks a calendar or a metric.
    pub fn new(job: &Job, mut rows: Collected) -> Result<Self> {
        let pipeline = &job.pipeline;
        rows.request_types(&pipeline.from.types)?;
        if pipeline.is_endless() && pipeline.mode().needs_key() {
            // Rows that all lack their key fail as they would among rows that have it.
            for name in &pipeline.to.key {
                if rows.position(name).is_none() {
                    rows.columns.push(Incoming::absent(name));
                }
            }
        }
        let write = match pipeline.element {
            ElementType::Dataset => dataset(pipeline.mode(), &pipeline.to.key, &mut rows)?,
            ElementType::Calendar => periods(&mut rows).map(|_| Write::Replace)?,
            ElementType::Metric => metric(&mut rows, pipeline.is_endless())?,
            ElementType::Report => report(timestamptz(utc(job.scheduled_time)), pipeline.keep(), &mut rows)?,
        };
        Ok(Self {
            table: pipeline.table(&job.name).to_owned(),
            pipeline: job.name.clone(),
            element: pipeline.element,
            write,
            rows,
            id: job.load_id.clone(),
            position: None,
            to_warehouse: job.config.resolve(pipeline.destination_source()) == job.config.resolve(WAREHOUSE),
            is_round: pipeline.is_endless(),
            is_passed: false,
        })
    }
}

fn dataset(mode: WriteMode, key: &[String], rows: &mut Collected) -> Result<Write> {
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

/// Gives a column the name and the type that an element needs, and returns its position.
fn expect(rows: &mut Collected, name: &str, kind: ColumnType, needed_by: Option<&str>) -> Result<usize> {
    let index = match (rows.position(name), needed_by) {
        (Some(index), _) => index,
        (None, Some(element)) if !rows.is_shapeless() => return Err(rows.lacks(name, &format!("{element} needs"))),
        (None, _) => {
            rows.columns.push(Incoming::constant(name, kind, None));
            rows.columns.len() - 1
        }
    };
    name.clone_into(&mut rows.columns[index].field.name);
    rows.columns[index].request(kind);
    Ok(index)
}

fn metric(rows: &mut Collected, is_endless: bool) -> Result<Write> {
    let has_dimension = rows.position(DIMENSION).is_some();
    let time = expect(rows, TIME, ColumnType::Timestamptz, Some("a metric"))?;
    expect(rows, VALUE, ColumnType::Decimal, Some("a metric"))?;
    let dimension = expect(rows, DIMENSION, ColumnType::Text, None)?;
    rows.columns[time].required = true;
    // In a stream, a later measurement corrects an earlier one, whether or not they are loaded together.
    if !is_endless && let Some((place, at)) = first_clash(rows, time, dimension)? {
        let others = rows.columns.iter().map(Incoming::name).filter(|name| ![TIME, VALUE, DIMENSION].contains(name));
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
fn first_clash(rows: &Collected, time: usize, dimension: usize) -> Result<Option<(String, String)>> {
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

fn report(time: String, keep: u32, rows: &mut Collected) -> Result<Write> {
    if rows.position(SNAPSHOT_TIME).is_some() {
        return Err(Error::new(format!("a report adds the column `{SNAPSHOT_TIME}` itself; rename the origin's")));
    }
    rows.columns.insert(0, Incoming::constant(SNAPSHOT_TIME, ColumnType::Timestamptz, Some(time.clone())));
    Ok(Write::Snapshot { time, keep: keep as usize })
}

/// From its start up to, but not including, its end. Both are spelled so that they sort as text.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Period {
    pub start: String,
    pub end: String,
    pub name: String,
}

/// A calendar's periods in order, which must not overlap.
pub(crate) fn periods(rows: &mut Collected) -> Result<Vec<Period>> {
    if rows.spool.rows() > MAX_PERIODS {
        return Err(Error::new(format!("the calendar has more periods than the limit of {MAX_PERIODS}")));
    }
    let mut reader = |name, kind| {
        let index = expect(rows, name, kind, Some("a calendar"))?;
        rows.columns[index].required = true;
        Ok::<_, Error>(rows.columns[index].reader(None))
    };
    let mut names = reader("name", ColumnType::Text)?;
    let (mut starts, mut ends) = (reader("start", ColumnType::Timestamptz)?, reader("end", ColumnType::Timestamptz)?);
    let mut periods = Vec::new();
    for batch in rows.spool.batches() {
        for row in batch?.rows() {
            let (name, start, end) = (names.read(row)?.text, starts.read(row)?.text, ends.read(row)?.text);
            if end <= start {
                return Err(row.error("end", &format!("the period {} does not end after it starts", excerpt(name))));
            }
            periods.push(Period { start: start.to_owned(), end: end.to_owned(), name: name.to_owned() });
        }
    }
    periods.sort();
    match periods.array_windows().find(|[earlier, later]| later.start < earlier.end) {
        Some([earlier, later]) => Err(Error::new(format!(
            "the periods {} and {} overlap: the first ends at {}, and the second starts at {}",
            excerpt(&earlier.name),
            excerpt(&later.name),
            earlier.end,
            later.start
        ))),
        None => Ok(periods),
    }
}
