//! The columns that a row has at some step, and the expressions that are bound to them.
//!
//! A row is never rewritten. It keeps the origin's values, and steps add theirs after them. So a value that nothing
//! touches stays exact, and a row that fails can be kept as the origin gave it.

use std::sync::Arc;

use heddle_model::Params;
use minijinja::Value;

use crate::Job;
use crate::collect::{ColumnReader, Incoming};
use crate::context::Context;
use crate::error::{Error, Result, listed};
use crate::expression::{Escape, Failure, Program, from_cell, from_json};
use crate::format::write::json_row;
use crate::params::{Bindings, Param};
use crate::rows::{self, Cell, Fault, Row, position};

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
}

impl Slot {
    /// No step makes so many values, so it is NULL in each row.
    const ABSENT: Self = Self::Made(1 << 30);

    pub fn cell(&self, record: Record<'_>) -> Result<Cell, Fault> {
        match self {
            Self::Origin(reader) => reader.cell(record.row),
            Self::Made(index) => Ok(record.made.get(*index).cloned().unwrap_or(Cell::NULL)),
        }
    }

    fn value(&self, name: &str, record: Record<'_>) -> Result<Value, Fault> {
        let mut buffer = String::new();
        let value = match self {
            Self::Origin(reader) => reader.for_steps(record.row, &mut buffer)?,
            Self::Made(index) => record.made.get(*index).map_or(rows::Value::NULL, Cell::value),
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
    /// Set where the rows are only some of the origin's, so that a column which none of them has is NULL. It is told.
    pub partial: Option<Context>,
}

impl Scope {
    pub fn of(origin: &[Incoming]) -> Self {
        let column = |incoming: &Incoming| (incoming.name().into(), Slot::Origin(Arc::new(incoming.shown())));
        Self { columns: origin.iter().map(column).collect(), origin_width: origin.len(), ..Self::default() }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|(name, _)| &**name)
    }

    pub fn find(&self, name: &str) -> Option<&Slot> {
        position(self.names(), name).map(|index| &self.columns[index].1)
    }

    /// Stands in for a column that is not there, if other rows may have it.
    pub fn absent(&self, name: &str) -> Option<Slot> {
        self.partial.as_ref()?.warn(&format!("some rows have no column `{name}`, so it is NULL for them"));
        Some(Slot::ABSENT)
    }

    pub fn require(&self, name: &str, key: &str) -> Result<Slot> {
        self.find(name).cloned().or_else(|| self.absent(name)).ok_or_else(|| {
            let names = listed(self.names());
            Error::new(format!("`{key}` names the column `{name}`, which the rows do not have; they have {names}"))
        })
    }

    /// Gives a column a new value, or adds it.
    pub fn put(&mut self, name: &str, slot: Slot) {
        match position(self.names(), name) {
            Some(index) => self.columns[index] = (name.into(), slot),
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
        Ok(Self { columns: columns.collect::<Result<_>>()?, partial: self.partial.clone(), ..*self })
    }

    pub fn cells(&self, record: Record<'_>) -> Result<Vec<Cell>, Fault> {
        self.columns.iter().map(|(_, slot)| slot.cell(record)).collect()
    }

    /// The row as a JSON object.
    pub fn json(&self, record: Record<'_>) -> Result<String, Fault> {
        Ok(json_object(self.names(), &self.cells(record)?))
    }

    fn object(&self, record: Record<'_>) -> Result<Value, Fault> {
        let members = self.columns.iter().map(|(name, slot)| Ok((name.clone(), slot.value(name, record)?)));
        members.collect::<Result<Vec<_>, _>>().map(Value::from_pairs)
    }
}

pub(super) fn json_object<'a>(names: impl Iterator<Item = &'a str>, cells: &'a [Cell]) -> String {
    let mut json = String::new();
    json_row(names.zip(cells.iter().map(Cell::value)), &mut json);
    json.truncate(json.trim_end().len());
    json
}

/// What a formula may name.
#[derive(Clone, Copy)]
pub(super) struct Variables<'a> {
    pub job: &'a Job,
    pub bindings: &'a Bindings,
    pub columns: &'a Scope,
    /// The columns of `row`. Without them there is a batch, as `rows`, or no row at all.
    pub row: Option<&'a Scope>,
    pub is_batch: bool,
}

/// What a formula runs over.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    Nothing,
    Row(Record<'a>),
    /// As a JSON array.
    Batch(&'a str),
}

enum Input {
    Column(Slot),
    Row(Scope),
    Batch,
    /// With the collector's name.
    Meta(Value),
    Constant(Value),
    Unknown,
}

/// An expression or a template whose variables have been found.
pub(super) struct Formula {
    program: Program,
    inputs: Vec<Input>,
    /// Says what a user may name instead of a variable that is not there.
    known: String,
}

impl<'a> Variables<'a> {
    pub fn of_row(job: &'a Job, bindings: &'a Bindings, columns: &'a Scope) -> Self {
        Self { job, bindings, columns, row: Some(columns), is_batch: false }
    }

    pub fn expression(self, key: &str, source: &str) -> Result<Formula> {
        self.bind(key, Program::expression(source))
    }

    pub fn template(self, key: &str, source: &str, escape: Escape) -> Result<Formula> {
        self.bind(key, Program::template(source, escape))
    }

    fn bind(self, key: &str, program: Result<Program, String>) -> Result<Formula> {
        let program = program.map_err(|problem| Error::new(format!("`{key}` {problem}")))?;
        let absent = |name: &str| if program.defines(name) { None } else { self.columns.absent(name) };
        let input = |name: &String| self.input(name).or_else(|| absent(name).map(Input::Column));
        let inputs = program.names().iter().map(|name| input(name).unwrap_or(Input::Unknown)).collect();
        let known = match self.row {
            Some(_) => format!("the row has {}", listed(self.columns.names())),
            None if self.is_batch => "with `batch_size`, the rows are in `rows`".to_owned(),
            None => format!("there are {}", listed(self.bindings.iter().map(|(name, _)| name))),
        };
        Ok(Formula { program, inputs, known })
    }

    fn input(self, name: &str) -> Option<Input> {
        let is_exact = self.columns.names().any(|column| column == name);
        let column = self.columns.find(name).cloned().map(Input::Column);
        let other = match (name, self.row, self.bindings.get(name)) {
            (_, _, Ok(param)) => Some(Input::Constant(constant(param))),
            ("row", Some(row), _) => Some(Input::Row(row.clone())),
            ("rows", ..) if self.is_batch => Some(Input::Batch),
            ("meta", ..) => Some(Input::Meta(self.job.collector.as_deref().into())),
            ("params", ..) => {
                let params: Params =
                    self.job.pipeline.params.clone().into_iter().chain(self.job.params.clone()).collect();
                Some(Input::Constant(Value::from_pairs(
                    params.iter().map(|(name, value)| (name.as_str(), constant(&value.into()))),
                )))
            }
            _ => None,
        };
        if is_exact { column } else { other.or(column) }
    }
}

fn constant(param: &Param) -> Value {
    match (param, param.text()) {
        (_, None) => ().into(),
        (Param::Text(_) | Param::Instant(_), Some(text)) => text.into(),
        (_, Some(json)) => from_json(&json).unwrap_or_else(|_| json.into()),
    }
}

impl Formula {
    /// The column that it names, if it is nothing more than that.
    pub fn bare_column(&self) -> Option<&Slot> {
        match (self.program.bare_name(), &self.inputs[..]) {
            (Some(_), [Input::Column(slot)]) => Some(slot),
            _ => None,
        }
    }

    pub fn is_true(&self, record: Record<'_>) -> Result<bool, Fault> {
        self.run(Subject::Row(record), Program::is_true)
    }

    pub fn cell(&self, record: Record<'_>) -> Result<Cell, Fault> {
        self.run(Subject::Row(record), Program::cell)
    }

    pub fn render(&self, subject: Subject<'_>) -> Result<String, Fault> {
        self.run(subject, Program::render)
    }

    fn run<T>(&self, subject: Subject<'_>, run: fn(&Program, Vec<Value>) -> Result<T, Failure>) -> Result<T, Fault> {
        let inputs = || self.program.names().iter().zip(&self.inputs);
        let values = inputs().map(|(name, input)| match (input, subject) {
            (Input::Column(slot), Subject::Row(record)) => slot.value(name, record),
            (Input::Row(scope), Subject::Row(record)) => scope.object(record),
            (Input::Batch, Subject::Batch(json)) => from_json(json).map_err(|problem| Fault::new(None, problem)),
            (Input::Meta(collector), subject) => {
                let file = if let Subject::Row(record) = subject { record.row.whence().file } else { "" };
                let file = Some(file).filter(|file| !file.is_empty());
                Ok(Value::from_pairs([("collector", collector.clone()), ("file", file.into()), ("topic", file.into())]))
            }
            (Input::Constant(value), _) => Ok(value.clone()),
            _ => Ok(Value::UNDEFINED),
        });
        run(&self.program, values.collect::<Result<_, _>>()?).map_err(|failure| {
            let unknown = inputs().find(|(_, input)| matches!(input, Input::Unknown));
            match (failure, unknown) {
                (Failure::Other(problem), _) => Fault::new(None, problem),
                (Failure::Undefined, Some((name, _))) => {
                    Fault::new(None, format!("`{name}` is not known; {}", self.known))
                }
                (Failure::Undefined, None) => {
                    Fault::new(None, "it uses a key or an item that is not there; `| default(none)` allows that")
                }
            }
        })
    }
}

/// An HTTP origin's `path`, with its values in place.
pub(crate) fn origin_path(job: &Job, bindings: &Bindings) -> Result<String> {
    let variables = Variables { job, bindings, columns: &Scope::default(), row: None, is_batch: false };
    let path = variables.template("path", job.pipeline.from.path.as_deref().unwrap_or_default(), Escape::Path)?;
    path.render(Subject::Nothing).map_err(|fault| Error::new(format!("the origin's `path`: {}", fault.error)))
}
