//! Expressions and templates that are bound to the columns of a row.

use std::collections::BTreeMap;

use heddle_connector::{Bindings, Param};
use heddle_expression::{Escape, Failure, Program, from_json};
use heddle_model::connectors::http::PAGE;
use heddle_rows::{Cell, Error, Fault, Result, listed};
use minijinja::Value;

use super::{Record, Scope, Slot};
use crate::RunSpec;

/// What a formula may name.
#[derive(Clone, Copy)]
pub(crate) struct Variables<'a> {
    pub spec: &'a RunSpec,
    pub bindings: &'a Bindings,
    pub columns: &'a Scope,
    /// The columns of `row`. Without them there is a batch, as `rows`, or no row at all.
    pub row: Option<&'a Scope>,
    pub is_batch: bool,
}

/// What a formula runs over.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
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
    /// It differs from one request of a row to the next.
    Page,
    Unknown,
}

/// An expression or a template whose variables have been found.
pub(crate) struct Formula {
    program: Program,
    inputs: Vec<Input>,
    /// Says what a user may name instead of a variable that is not there.
    known: String,
    /// The inputs that rest on a name which no row has ever had, and whose absence it does not allow for.
    never_seen: Vec<(usize, String)>,
}

impl<'a> Variables<'a> {
    pub fn of_row(spec: &'a RunSpec, bindings: &'a Bindings, columns: &'a Scope) -> Self {
        Self { spec, bindings, columns, row: Some(columns), is_batch: false }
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

    /// The `body` of a request for a page.
    pub fn body(self, source: &str) -> Result<Formula> {
        let bindings = &self.bindings.clone().with(PAGE, Param::Null);
        let mut formula = Variables { bindings, ..self }.template("body", source, Escape::Json)?;
        let inputs = formula.program.names().iter().zip(&mut formula.inputs);
        inputs.filter(|(name, _)| *name == PAGE).for_each(|(_, input)| *input = Input::Page);
        Ok(formula)
    }

    fn bind(self, key: &str, program: Result<Program, String>) -> Result<Formula> {
        let program = program.map_err(|problem| Error::new(format!("`{key}` {problem}")))?;
        let partial = self.columns.partial.as_ref();
        let program = program.over_sparse_rows(partial.is_some());
        let (mut inputs, mut never_seen) = (Vec::new(), Vec::new());
        for (index, name) in program.names().iter().enumerate() {
            let (input, is_own) = (self.input(name), program.defines(name));
            let cause = match &input {
                None => partial.filter(|partial| !partial.seen.contains(name)).map(|_| name.as_str()),
                Some(Input::Column(_)) => self.columns.baseless_cause(name),
                Some(_) => None,
            };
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
        let column = self.columns.find(name).map(Input::Column);
        let other = match (name, self.row, self.bindings.get(name)) {
            (_, _, Ok(param)) => Some(Input::Constant(constant(param))),
            ("row", Some(row), _) => Some(Input::Row(row.clone())),
            ("rows", ..) if self.is_batch => Some(Input::Batch),
            ("meta", ..) => Some(Input::Meta(self.spec.collector.as_deref().into())),
            ("params", ..) => {
                let params: BTreeMap<_, _> = self.spec.pipeline.params.iter().chain(&self.spec.params).collect();
                let pairs = params.into_iter().map(|(name, value)| (name.as_str(), constant(&value.into())));
                Some(Input::Constant(Value::from_pairs(pairs)))
            }
            _ => None,
        };
        if is_exact { column } else { other.or(column) }
    }
}

fn constant(param: &Param) -> Value {
    match (param, param.text()) {
        (_, None) => ().into(),
        (Param::Text(_) | Param::Day(_) | Param::Instant(_), Some(text)) => text.into(),
        (_, Some(json)) => from_json(&json).unwrap_or_else(|_| json.into()),
    }
}

impl Formula {
    /// A name that it rests on, and that no row has ever had.
    pub fn never_seen(&self) -> Option<&str> {
        self.never_seen.first().map(|(_, name)| name.as_str())
    }

    /// The column that it names, if it is nothing more than that.
    pub fn bare_column(&self) -> Option<&Slot> {
        match (self.program.bare_name(), &self.inputs[..]) {
            (Some(_), [Input::Column(slot)]) => Some(slot),
            _ => None,
        }
    }

    pub fn is_true(&self, record: Record<'_>) -> Result<bool, Fault> {
        self.run(Subject::Row(record), &Param::Null, Program::is_true)
    }

    pub fn cell(&self, record: Record<'_>) -> Result<Cell, Fault> {
        self.run(Subject::Row(record), &Param::Null, Program::cell)
    }

    pub fn render(&self, subject: Subject<'_>) -> Result<String, Fault> {
        self.run(subject, &Param::Null, Program::render)
    }

    pub fn render_body(&self, subject: Subject<'_>, page: &Param) -> Result<String> {
        self.run(subject, page, Program::render).map_err(|fault| fault.error.within("`body`"))
    }

    fn run<T>(
        &self,
        subject: Subject<'_>,
        page: &Param,
        run: fn(&Program, Vec<Value>) -> Result<T, Failure>,
    ) -> Result<T, Fault> {
        let inputs = || self.program.names().iter().zip(&self.inputs);
        let values = inputs().map(|(name, input)| match (input, subject) {
            (Input::Column(slot), Subject::Row(record)) => slot.value(name, record),
            (Input::Row(scope), Subject::Row(record)) => scope.object(record),
            (Input::Batch, Subject::Batch(json)) => from_json(json).map_err(|problem| Fault::new(None, problem)),
            (Input::Meta(collector), subject) => {
                let file = if let Subject::Row(record) = subject { record.row.provenance().file } else { "" };
                let file = Some(file).filter(|file| !file.is_empty());
                Ok(Value::from_pairs([("collector", collector.clone()), ("file", file.into()), ("topic", file.into())]))
            }
            (Input::Constant(value), _) => Ok(value.clone()),
            (Input::Page, _) => Ok(constant(page)),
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

/// A template that has no row, such as an origin's `path` or the name of a file.
pub(crate) fn render(spec: &RunSpec, bindings: &Bindings, key: &str, template: &str, escape: Escape) -> Result<String> {
    let variables = Variables { spec, bindings, columns: &Scope::default(), row: None, is_batch: false };
    let text = variables.template(key, template, escape)?.render(Subject::Nothing);
    text.map_err(|fault| Error::new(format!("`{key}`: {}", fault.error)))
}
