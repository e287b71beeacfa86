//! The columns that a row has at some step, and the expressions that are bound to them.
//!
//! A row is never rewritten. It keeps the origin's values, and steps add theirs after them. So a value that nothing
//! touches stays exact, and a row that fails can be kept as the origin gave it.

use std::sync::Arc;

use heddle_model::Params;
use minijinja::Value;

use super::seen::SeenColumns;
use crate::collect::{ColumnReader, Incoming};
use crate::context::Context;
use crate::error::{Error, Result, listed};
use crate::expression::{Escape, Failure, Program, from_cell, from_json};
use crate::format::write::json_row;
use crate::params::{Bindings, Param};
use crate::rows::{self, Cell, Fault, Row, position};
use crate::{Job, Runner};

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
    /// Set where the rows are only some of the origin's, so that a column which none of them has is NULL.
    pub partial: Option<Partial>,
    /// The columns that steps have computed from a name that no row has ever had, each with that name.
    pub baseless: Vec<(Arc<str>, String)>,
}

#[derive(Clone)]
pub(crate) struct Partial {
    /// It is told of each column that is missing.
    context: Context,
    seen: Arc<SeenColumns>,
}

impl Scope {
    pub fn of(origin: &[Incoming]) -> Self {
        let column = |incoming: &Incoming| (incoming.name().into(), Slot::Origin(Arc::new(incoming.shown())));
        Self { columns: origin.iter().map(column).collect(), origin_width: origin.len(), ..Self::default() }
    }

    /// The same for a job's rows, which are only some of an endless origin's.
    pub fn of_job(runner: &Runner, job: &Job, origin: &[Incoming], context: &Context) -> Self {
        let partial = job.pipeline.is_endless().then(|| {
            let seen = runner.seen_columns.of(&job.name, &runner.environment.data_dir);
            seen.add_all(origin.iter().map(Incoming::name));
            Partial { context: context.clone(), seen }
        });
        Self { partial, ..Self::of(origin) }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|(name, _)| &**name)
    }

    pub fn find(&self, name: &str) -> Option<&Slot> {
        position(self.names(), name).map(|index| &self.columns[index].1)
    }

    /// Stands in for a column that is not there, if other rows may have it.
    pub fn absent(&self, name: &str) -> Option<Slot> {
        self.partial.as_ref()?.context.warn(&format!("some rows have no column `{name}`, so it is NULL for them"));
        Some(Slot::ABSENT)
    }

    /// The name itself if no row has ever had it, or else such a name from which its column was computed.
    fn never_seen<'a>(&'a self, name: &'a str, input: Option<&Input>) -> Option<&'a str> {
        let seen = &self.partial.as_ref()?.seen;
        match input {
            None => (!seen.contains(name)).then_some(name),
            Some(Input::Column(_)) => {
                seen.add_used(name);
                let column = &self.columns[position(self.names(), name)?].0;
                self.baseless.iter().find(|(baseless, _)| baseless == column).map(|(_, cause)| cause.as_str())
            }
            Some(_) => None,
        }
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

    /// Notes what a column that has just been put rests on.
    pub(super) fn computed_by(&mut self, name: &str, formula: &Formula) {
        self.baseless.extend(formula.never_seen.first().map(|(_, cause)| (name.into(), cause.clone())));
    }

    /// Applies a destination's `columns`.
    pub fn select(&self, names: &[String]) -> Result<Self> {
        if names.is_empty() {
            return Ok(self.clone());
        }
        let columns = names.iter().map(|name| Ok((name.as_str().into(), self.require(name, "columns")?)));
        Ok(Self { columns: columns.collect::<Result<_>>()?, ..self.clone() })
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
    /// The inputs that rest on a name which no row has ever had, and whose absence it does not allow for.
    never_seen: Vec<(usize, String)>,
}

impl<'a> Variables<'a> {
    pub fn of_row(job: &'a Job, bindings: &'a Bindings, columns: &'a Scope) -> Self {
        Self { job, bindings, columns, row: Some(columns), is_batch: false }
    }

    pub fn expression(self, key: &str, source: &str) -> Result<Formula> {
        self.bind(key, Program::expression(source))
    }

    /// An expression that chooses rows. A misspelt name would be NULL and drop them all, so here it fails them.
    pub fn condition(self, key: &str, source: &str) -> Result<Formula> {
        let mut formula = self.expression(key, source)?;
        formula.never_seen.iter().for_each(|(index, _)| formula.inputs[*index] = Input::Unknown);
        Ok(formula)
    }

    pub fn template(self, key: &str, source: &str, escape: Escape) -> Result<Formula> {
        self.bind(key, Program::template(source, escape))
    }

    fn bind(self, key: &str, program: Result<Program, String>) -> Result<Formula> {
        let program = program.map_err(|problem| Error::new(format!("`{key}` {problem}")))?;
        let program = program.over_sparse_rows(self.columns.partial.is_some());
        let (mut inputs, mut never_seen) = (Vec::new(), Vec::new());
        for (index, name) in program.names().iter().enumerate() {
            let (input, is_own) = (self.input(name), program.defines(name));
            let cause = self.columns.never_seen(name, input.as_ref());
            let cause = cause.filter(|_| !is_own && !program.allows_absence_of(name));
            never_seen.extend(cause.map(|cause| (index, cause.to_owned())));
            let absent = || if is_own { None } else { self.columns.absent(name).map(Input::Column) };
            inputs.push(input.or_else(absent).unwrap_or(Input::Unknown));
        }
        let known = match self.row {
            Some(_) => format!("the row has {}", listed(self.columns.names())),
            None if self.is_batch => "with `batch_size`, the rows are in `rows`".to_owned(),
            None => format!("there are {}", listed(self.bindings.iter().map(|(name, _)| name))),
        };
        Ok(Formula { program, inputs, known, never_seen })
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
            let is_unknown = |name, input: &Input| matches!(input, Input::Unknown) && !self.program.defines(name);
            let unknown = inputs().enumerate().find(|(_, (name, input))| is_unknown(name, input));
            match (failure, unknown) {
                (Failure::Other(problem), _) => Fault::new(None, problem),
                (Failure::Undefined, Some((index, (name, _)))) => {
                    let problem = match self.never_seen.iter().find(|(input, _)| *input == index) {
                        Some((_, name)) => format!(
                            "`{name}` is not known, since no row has had it so far; {}. \
                             If only some rows have it, write `{name} | default(none)`",
                            self.known
                        ),
                        None => format!("`{name}` is not known; {}", self.known),
                    };
                    Fault::new(None, problem)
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
