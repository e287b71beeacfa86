//! What is done to each row between the origin and the destination.

mod lookup;
mod nested;

use std::sync::Arc;

use heddle_connector::{AttemptError, Context, Load, Retries};
use heddle_rows::{Cell, Error, Fault, InputColumn, Kind, MAX_ROW_BYTES, Result, Row, Stage, row_too_large};

use self::lookup::LookupStep;
pub(crate) use self::nested::Children;
use self::nested::{EachStep, Explode, Flatten};
use crate::plan::Plan;
use crate::scope::formula::{Formula, Variables};
use crate::scope::output_spool::OutputSpool;
use crate::scope::{Item, Record, Scope};
use crate::sinks::Writer;
use crate::sinks::api::{ApiWriter, Keys};
use crate::sinks::loader::Loader;

enum Action {
    /// With the column that each formula fills.
    Set(Vec<(String, Formula)>),
    Filter(Formula),
    Flatten(Box<Flatten>),
    Explode(Explode),
    Each(Box<EachStep>),
    Lookup(Box<LookupStep>),
    Call(Box<ApiWriter>),
    Load(Box<TableWriter>),
}

struct Step {
    action: Action,
    /// How messages name it.
    label: String,
    stage: Stage,
    /// The columns that a row has after it.
    after: Scope,
}

/// A pipeline's steps, compiled for the columns of its origin.
pub(crate) struct Steps {
    origin: Scope,
    steps: Vec<Step>,
    context: Context,
}

impl Drop for Steps {
    fn drop(&mut self) {
        self.origin.asked.warn_of_misses(&self.context);
    }
}

impl Steps {
    pub fn new(plan: &Arc<Plan>, origin: &[InputColumn], context: &Context) -> Result<Self> {
        let spec = &plan.spec;
        let mut steps =
            Self { origin: Scope::of_spec(plan, origin, context), steps: Vec::new(), context: context.clone() };
        let (bindings, write_ids) = (spec.bindings(), spec.write_ids());
        for index in 0..spec.pipeline.steps.len() {
            let variables = Variables::of_row(spec, &bindings, steps.scope(index));
            let compiled = Step::new(plan, variables, index, write_ids.get(&index).copied());
            steps
                .steps
                .push(compiled.map_err(|error| error.within(format!("step {}", index + 1)).at_stage(stage(index)))?);
        }
        Ok(steps)
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// How many steps at the start make no request and no more rows, and so need no row thread.
    pub fn local(&self) -> usize {
        self.steps
            .iter()
            .take_while(|step| matches!(step.action, Action::Set(_) | Action::Filter(_) | Action::Flatten(_)))
            .count()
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
            if !step.compute(row, made).map_err(|fault| step.blame(fault))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The writer of a step that sends rows in batches, which [`Self::keep`] then gets the answers of.
    pub fn batched(&self, index: usize) -> Option<&ApiWriter> {
        let Action::Call(writer) = &self.steps[index].action else { return None };
        writer.batch_size.map(|_| &**writer)
    }

    /// Runs one step of any other kind on the rows that one row of the origin has become.
    pub async fn apply(&self, index: usize, rows: &mut Vec<Item>, context: &Context) -> Result<(), Fault> {
        let (step, mut children, mut kept) = (&self.steps[index], Children::default(), Vec::new());
        for item in rows.iter_mut() {
            // Answers from a cache never wait, and would keep the runtime's thread to themselves.
            tokio::task::consume_budget().await;
            let (record, fingerprint) = (item.record(), item.fingerprint);
            let answer = match &step.action {
                Action::Set(_) | Action::Filter(_) | Action::Flatten(_) => {
                    kept.push(step.compute(item.origin.row(0), &mut item.made).map_err(|fault| step.blame(fault))?);
                    continue;
                }
                Action::Explode(explode) => {
                    explode.apply(item, &mut children).map_err(|fault| step.blame(fault))?;
                    continue;
                }
                Action::Each(each) => {
                    each.list(item, &mut children, context).await.map_err(|fault| step.blame(fault))?;
                    continue;
                }
                Action::Lookup(lookup) => lookup.find(record, context).await,
                Action::Call(writer) => writer.write_row(record, fingerprint, context).await,
                Action::Load(writer) => writer.write(record, fingerprint, context).await,
            };
            self.keep(index, item, answer)?;
        }
        let mut kept = kept.into_iter();
        match self.fans_out(index) {
            true => *rows = children.rows,
            false => rows.retain(|_| kept.next().unwrap_or(true)),
        }
        Ok(())
    }

    pub fn fans_out(&self, index: usize) -> bool {
        matches!(self.steps[index].action, Action::Explode(_) | Action::Each(_))
    }

    /// Gives a row what a step's request has got for it.
    pub fn keep(&self, index: usize, item: &mut Item, answer: Result<Cell, Fault>) -> Result<(), Fault> {
        let step = &self.steps[index];
        let kept = answer.and_then(|answer| {
            item.made.extend((item.made.len() < step.after.made).then_some(answer));
            check_size(item.origin.row(0), &item.made)
        });
        kept.map_err(|fault| step.blame(fault))
    }
}

impl Step {
    fn new(plan: &Arc<Plan>, variables: Variables<'_>, index: usize, write_id: Option<usize>) -> Result<Self> {
        let Variables { spec, columns: before, .. } = variables;
        let (step, mut after) = (&spec.pipeline.steps[index], before.clone());
        let (kind, action) = if let Some(columns) = &step.set {
            let mut computed = Vec::new();
            for (name, source) in columns {
                let formula = variables.expression(&format!("set.{name}"), source)?;
                // A column that only gets another name keeps its type.
                match formula.bare_column() {
                    Some(slot) => after.put(name, slot.clone()),
                    None => after.put_made(name),
                }
                after.baseless.extend(formula.never_seen().map(|cause| (name.as_str().into(), cause.to_owned())));
                if formula.bare_column().is_none() {
                    computed.push((name.clone(), formula));
                }
            }
            ("set", Action::Set(computed))
        } else if let Some(source) = &step.filter {
            ("filter", Action::Filter(variables.condition("filter", source)?))
        } else if let Some(lookup) = &step.lookup {
            after.put_made(&lookup.into);
            ("lookup", Action::Lookup(LookupStep::new(plan, lookup, variables)?.into()))
        } else if let Some((to, id)) = step.write.as_ref().zip(write_id) {
            to.into.iter().for_each(|into| after.put_made(into));
            let keys = Keys::new(spec, "", Some(id));
            let action = match Writer::new(plan, Some(id))? {
                Writer::Rows(sink) => Action::Call(ApiWriter::new(spec, sink, to, keys, before)?.into()),
                Writer::Bulk(loader) => {
                    let (columns, retries) = (before.select(&to.columns)?, Retries::of(&spec.pipeline));
                    Action::Load(TableWriter { loader, columns, keys, retries }.into())
                }
            };
            ("write", action)
        } else if let Some(each) = &step.each {
            after.put_made(&each.into);
            ("each", Action::Each(EachStep::new(plan, each, variables)?.into()))
        } else if let Some(column) = &step.explode {
            ("explode", Action::Explode(Explode::new(column, before, &mut after)?))
        } else if let Some(column) = &step.flatten {
            ("flatten", Action::Flatten(Flatten::new(column, before, &mut after)?.into()))
        } else {
            return Err(Error::new("it has no key that says what it does"));
        };
        Ok(Self { action, label: format!("step {} ({kind})", index + 1), stage: stage(index), after })
    }

    fn blame(&self, fault: Fault) -> Fault {
        fault.within(&self.label).at_stage(self.stage)
    }

    fn compute(&self, row: Row<'_>, made: &mut Vec<Cell>) -> Result<bool, Fault> {
        match &self.action {
            Action::Filter(formula) => formula.is_true(Record { row, made }),
            Action::Set(columns) => {
                for (name, formula) in columns {
                    let named = |fault: Fault| Fault { column: fault.column.or_else(|| Some(name.clone())), ..fault };
                    made.push(formula.cell(Record { row, made }).map_err(named)?);
                    check_size(row, made)?;
                }
                Ok(true)
            }
            Action::Flatten(flatten) => {
                made.push(flatten.apply(Record { row, made })?);
                Ok(true)
            }
            Action::Lookup(_) | Action::Call(_) | Action::Load(_) | Action::Explode(_) | Action::Each(_) => Ok(true),
        }
    }
}

fn stage(index: usize) -> Stage {
    Stage::Step(index.try_into().unwrap_or(u16::MAX))
}

fn check_size(row: Row<'_>, made: &[Cell]) -> Result<(), Fault> {
    let bytes = row.text_bytes() + made.iter().map(|cell| cell.text.len()).sum::<usize>();
    if bytes > MAX_ROW_BYTES { Err(row_too_large().into()) } else { Ok(()) }
}

/// A `write` step to a table. Each row is a load of its own, whose receipt serves as an idempotency key.
struct TableWriter {
    loader: Arc<Loader>,
    columns: Scope,
    keys: Keys,
    retries: Retries,
}

impl TableWriter {
    /// Returns how many rows were written, as `rows`.
    pub async fn write(&self, record: Record<'_>, fingerprint: u128, context: &Context) -> Result<Cell, Fault> {
        let (loader, id) = (&self.loader, self.keys.of(&[], [(fingerprint, record.row.provenance().occurrence)]));
        let context = context.aside();
        let attempt = || async {
            let mut row =
                OutputSpool::new(loader.spool_folder.clone(), self.columns.clone(), loader.target.is_streaming);
            row.add(record)?;
            let load = Load { id: id.clone(), ..loader.target.load(row.finish()?) };
            Ok::<_, AttemptError>(Box::pin(loader.load(load, &context)).await?)
        };
        match self.retries.run(&context, attempt).await {
            Ok(rows) => Ok(Cell { kind: Kind::Json, text: format!("{{\"rows\":{rows}}}") }),
            Err(error) => Err(context.rejection().unwrap_or(error.into())),
        }
    }
}
