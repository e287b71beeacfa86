//! What is done to each row between the origin and the destination.

mod changes;
mod lookup;
mod product;
mod results;
mod scope;
mod seen;
mod write;

pub(crate) use changes::ChangeMaker;
use heddle_model::Source;
pub(crate) use product::{Product, columns};
pub(crate) use scope::{Record, Scope, Slot, origin_path};
pub(crate) use seen::SeenByPipeline;
pub(crate) use write::ApiWriter;

use self::lookup::Lookup;
use self::scope::{Formula, Variables};
use self::write::TableWriter;
use crate::collect::Incoming;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::params::Bindings;
use crate::rows::{Cell, Fault, MAX_ROW_BYTES, Row, row_too_large};
use crate::{Job, Runner};

enum Action {
    /// With the column that each formula fills.
    Set(Vec<(String, Formula)>),
    Filter(Formula),
    Lookup(Box<Lookup>),
    Call(Box<ApiWriter>),
    Load(Box<TableWriter>),
}

struct Step {
    action: Action,
    /// How messages name it.
    label: String,
    /// The columns that a row has after it.
    after: Scope,
}

/// A pipeline's steps, compiled for the columns of its origin.
pub(crate) struct Steps {
    origin: Scope,
    steps: Vec<Step>,
}

impl Job {
    /// The source's resolved name, and the source if it is an API.
    pub(crate) fn api_source<'a>(&'a self, name: &'a str) -> (&'a str, Option<&'a Source>) {
        let name = self.config.resolve(name);
        (name, self.config.sources.get(name).filter(|_| self.is_http(name)))
    }
}

impl Steps {
    pub fn new(runner: &Runner, job: &Job, origin: &[Incoming], context: &Context) -> Result<Self> {
        let mut steps = Self { origin: Scope::of_job(runner, job, origin, context), steps: Vec::new() };
        let (bindings, write_ids) = (job.bindings(), job.write_ids());
        for (index, step) in job.pipeline.steps.iter().enumerate() {
            let compiled =
                Step::new(runner, job, &bindings, (index, write_ids.get(&index).copied()), step, steps.scope(index));
            steps.steps.push(compiled.map_err(|error| error.within(format!("step {}", index + 1)))?);
        }
        Ok(steps)
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// How many steps at the start make no request, and so need no row thread.
    pub fn local(&self) -> usize {
        self.steps.iter().take_while(|step| matches!(step.action, Action::Set(_) | Action::Filter(_))).count()
    }

    /// The columns after so many steps.
    pub fn scope(&self, done: usize) -> &Scope {
        done.checked_sub(1).map_or(&self.origin, |last| &self.steps[last].after)
    }

    pub fn writes(&self, index: usize) -> bool {
        matches!(self.steps[index].action, Action::Call(_) | Action::Load(_))
    }

    /// Runs the [local](Self::local) steps, and returns whether the row goes on.
    pub fn start(&self, row: Row<'_>, made: &mut Vec<Cell>) -> Result<bool, Fault> {
        for step in &self.steps[..self.local()] {
            if !step.compute(row, made).map_err(|fault| fault.within(&step.label))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Runs one step of any kind, and returns whether the row goes on.
    pub async fn apply(
        &self,
        index: usize,
        row: Row<'_>,
        fingerprint: u128,
        made: &mut Vec<Cell>,
        context: &Context,
    ) -> Result<bool, Fault> {
        let step = &self.steps[index];
        let record = Record { row, made };
        let answer = match &step.action {
            Action::Set(_) | Action::Filter(_) => {
                return step.compute(row, made).map_err(|fault| fault.within(&step.label));
            }
            Action::Lookup(lookup) => lookup.find(record, context).await,
            Action::Call(writer) => writer.write_row(record, fingerprint, context).await,
            Action::Load(writer) => writer.write(record, fingerprint, context).await,
        };
        let kept = answer.and_then(|answer| {
            made.extend((made.len() < step.after.made).then_some(answer));
            check_size(row, made)
        });
        kept.map(|()| true).map_err(|fault| fault.within(&step.label))
    }
}

impl Step {
    fn new(
        runner: &Runner,
        job: &Job,
        bindings: &Bindings,
        (index, write_id): (usize, Option<usize>),
        step: &heddle_model::Step,
        before: &Scope,
    ) -> Result<Self> {
        let (variables, mut after) = (Variables::of_row(job, bindings, before), before.clone());
        let (kind, action) = if let Some(columns) = &step.set {
            let mut computed = Vec::new();
            for (name, source) in columns {
                let formula = variables.expression(&format!("set.{name}"), source)?;
                // A column that only gets another name keeps its type.
                match formula.bare_column() {
                    Some(slot) => after.put(name, slot.clone()),
                    None => after.put_made(name),
                }
                after.computed_by(name, &formula);
                if formula.bare_column().is_none() {
                    computed.push((name.clone(), formula));
                }
            }
            ("set", Action::Set(computed))
        } else if let Some(source) = &step.filter {
            ("filter", Action::Filter(variables.condition("filter", source)?))
        } else if let Some(lookup) = &step.lookup {
            after.put_made(&lookup.into);
            ("lookup", Action::Lookup(Lookup::new(runner, lookup, variables)?.into()))
        } else if let Some((to, id)) = step.write.as_ref().zip(write_id) {
            to.into.iter().for_each(|into| after.put_made(into));
            let action = match job.is_http(to.source()) {
                true => Action::Call(ApiWriter::new(runner, job, to, Some(id), before)?.into()),
                false => Action::Load(TableWriter::new(runner, job, to, id, before)?.into()),
            };
            ("write", action)
        } else {
            return Err(Error::new("it has none of `set`, `filter`, `lookup` and `write`"));
        };
        Ok(Self { action, label: format!("step {} ({kind})", index + 1), after })
    }

    fn compute(&self, row: Row<'_>, made: &mut Vec<Cell>) -> Result<bool, Fault> {
        match &self.action {
            Action::Filter(formula) => formula.is_true(Record { row, made }),
            Action::Set(columns) => {
                for (name, formula) in columns {
                    let cell = formula.cell(Record { row, made });
                    made.push(
                        cell.map_err(|fault| Fault { column: fault.column.or_else(|| Some(name.clone())), ..fault })?,
                    );
                    check_size(row, made)?;
                }
                Ok(true)
            }
            Action::Lookup(_) | Action::Call(_) | Action::Load(_) => Ok(true),
        }
    }
}

fn check_size(row: Row<'_>, made: &[Cell]) -> Result<(), Fault> {
    let bytes = row.text_bytes() + made.iter().map(|cell| cell.text.len()).sum::<usize>();
    if bytes > MAX_ROW_BYTES { Err(row_too_large().into()) } else { Ok(()) }
}
