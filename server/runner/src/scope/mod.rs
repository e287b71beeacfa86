//! The columns that a row has at some step.
//!
//! A row is never rewritten. It keeps the origin's values, and steps add theirs after them. So a value that nothing
//! touches stays exact, and a row that fails can be kept as the origin gave it.

pub(crate) mod formula;
mod item;
pub(crate) mod output_spool;
mod spread;

use std::sync::Arc;

use heddle_connector::Context;
use heddle_expression::from_cell;
use heddle_formats::json_object;
use heddle_rows::{Cell, ColumnReader, Error, Fault, InputColumn, Result, Row, listed, position};
use minijinja::Value;

pub(crate) use self::item::Item;
use self::spread::{Asked, Member, Spread};
use crate::plan::Plan;
use crate::seen_columns::SeenColumns;

/// A row on its way through the steps.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub row: Row<'a>,
    /// What the steps so far have made, in order.
    pub made: &'a [Cell],
}

#[derive(Clone)]
pub(crate) enum Slot {
    Origin(Arc<ColumnReader>),
    /// A position in [`Record::made`].
    Made(usize),
    Member(Arc<Member>),
}

impl Slot {
    /// No step makes so many values, so it is NULL in each row.
    const ABSENT: Self = Self::Made(1 << 30);

    pub fn cell(&self, record: Record<'_>) -> Result<Cell, Fault> {
        match self {
            Self::Origin(reader) => reader.cell(record.row),
            Self::Made(index) => Ok(record.made.get(*index).cloned().unwrap_or(Cell::NULL)),
            Self::Member(member) => Ok(member.cell(record)),
        }
    }

    fn value(&self, name: &str, record: Record<'_>) -> Result<Value, Fault> {
        let (mut buffer, cell);
        buffer = String::new();
        let value = match self {
            Self::Member(member) => {
                cell = member.cell(record);
                cell.value()
            }
            Self::Origin(reader) => reader.for_steps(record.row, &mut buffer)?,
            Self::Made(index) => record.made.get(*index).map_or(heddle_rows::Value::NULL, Cell::value),
        };
        from_cell(value).map_err(|problem| Fault::new(Some(name), problem))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub columns: Vec<(Arc<str>, Slot)>,
    /// No row has more of the origin's values than this.
    pub origin_width: usize,
    /// How many values the steps so far make.
    pub made: usize,
    /// Set where the rows are only some of the origin's, so that a column which none of them has is NULL.
    pub partial: Option<Partial>,
    /// The columns that steps have computed from a name that no row has ever had, each with that name.
    pub baseless: Vec<(Arc<str>, String)>,
    pub spreads: Vec<Spread>,
    /// The columns whose place those have taken.
    pub flattened: Vec<Arc<str>>,
    pub asked: Arc<Asked>,
}

#[derive(Clone)]
pub(crate) struct Partial {
    /// It is told of each column that is missing.
    context: Context,
    seen: Arc<SeenColumns>,
}

impl Scope {
    pub fn of(origin: &[InputColumn]) -> Self {
        let column = |incoming: &InputColumn| (incoming.name().into(), Slot::Origin(Arc::new(incoming.shown())));
        Self { columns: origin.iter().map(column).collect(), origin_width: origin.len(), ..Self::default() }
    }

    /// The same for a run. A micro-batch may lack columns that other rows of its stream have.
    pub fn of_spec(plan: &Plan, origin: &[InputColumn], context: &Context) -> Self {
        let Plan { spec, resources, .. } = plan;
        let partial = spec.pipeline.is_streaming().then(|| {
            let seen = resources.seen_columns.of(spec.id(), &resources.connectors.environment.data_dir);
            seen.add_all(origin.iter().map(InputColumn::name));
            Partial { context: context.clone(), seen }
        });
        Self { partial, ..Self::of(origin) }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|(name, _)| &**name)
    }

    pub fn find(&self, name: &str) -> Option<Slot> {
        position(self.names(), name).map(|index| self.columns[index].1.clone()).or_else(|| self.member(name))
    }

    /// Stands in for a column that is not there, if other rows may have it.
    pub fn absent(&self, name: &str) -> Option<Slot> {
        self.asked.in_vain.store(true, std::sync::atomic::Ordering::Relaxed);
        self.partial.as_ref()?.context.warn(&format!("some rows have no column `{name}`, so it is NULL for them"));
        Some(Slot::ABSENT)
    }

    /// For a column that an expression uses: a name that no row has ever had, and from which it was computed.
    fn baseless_cause(&self, name: &str) -> Option<&str> {
        self.partial.as_ref()?.seen.add_used(name);
        let column = &self.columns[position(self.names(), name)?].0;
        self.baseless.iter().find(|(baseless, _)| baseless == column).map(|(_, cause)| cause.as_str())
    }

    pub fn require(&self, name: &str, key: &str) -> Result<Slot> {
        self.find(name).or_else(|| self.absent(name)).ok_or_else(|| {
            let names = listed(self.names());
            Error::new(format!("`{key}` names the column `{name}`, which the rows do not have; they have {names}"))
        })
    }

    /// Gives a column a new value, or adds it.
    pub fn put(&mut self, name: &str, slot: Slot) {
        match position(self.names(), name) {
            Some(index) => {
                let (old, _) = std::mem::replace(&mut self.columns[index], (name.into(), slot));
                self.baseless.retain(|(column, _)| *column != old);
            }
            None => self.columns.push((name.into(), slot)),
        }
    }

    /// The same, for the next value that a step makes.
    pub fn put_made(&mut self, name: &str) {
        self.put(name, Slot::Made(self.made));
        self.made += 1;
    }

    /// Applies a destination's `columns`.
    pub fn select(&self, names: &[String]) -> Result<Self> {
        if names.is_empty() {
            return Ok(self.clone());
        }
        let columns = names.iter().map(|name| Ok((name.as_str().into(), self.require(name, "columns")?)));
        Ok(Self { columns: columns.collect::<Result<_>>()?, spreads: Vec::new(), ..self.clone() })
    }

    pub fn cells(&self, record: Record<'_>) -> Result<Vec<Cell>, Fault> {
        self.columns.iter().map(|(_, slot)| slot.cell(record)).collect()
    }

    /// The row as a JSON object.
    pub fn json(&self, record: Record<'_>) -> Result<String, Fault> {
        let (names, more): (Vec<_>, Vec<_>) = self.spread_cells(record).into_iter().unzip();
        let mut cells = self.cells(record)?;
        cells.extend(more);
        Ok(json_object(self.names().chain(names.iter().map(String::as_str)), &cells))
    }

    fn object(&self, record: Record<'_>) -> Result<Value, Fault> {
        let members = self.columns.iter().map(|(name, slot)| Ok((name.clone(), slot.value(name, record)?)));
        let more = self.spread_cells(record).into_iter().map(|(name, cell)| {
            let value = from_cell(cell.value()).map_err(|problem| Fault::new(Some(&name), problem))?;
            Ok((name.into(), value))
        });
        members.chain(more).collect::<Result<Vec<_>, _>>().map(Value::from_pairs)
    }
}
