//! The rows that would fail, in the form in which a run keeps them.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use heddle_connector::{Context, FailedRows};
use heddle_model::{FailedRow, Preview};
use heddle_rows::{Fault, InputColumn, Result, Row, Stage, lock};

use crate::field::field_of;
use crate::plan::Plan;
use crate::recovery::failed_rows::Layout;

const MAX_UNREADABLE_SHOWN: usize = 20;
/// With more the whole origin is wrong, and a preview would read it to its end in search of good rows.
const MAX_UNREADABLE: usize = 10_000;

#[derive(Clone)]
pub(super) struct BadRows {
    plan: Arc<Plan>,
    layout: Arc<Layout>,
    context: Context,
}

impl BadRows {
    pub fn new(plan: &Arc<Plan>, origin: &[InputColumn], context: &Context) -> Self {
        let layout = Layout::unreadable(&Vec::from_iter(origin.iter().map(InputColumn::name)));
        Self { plan: plan.clone(), layout: layout.into(), context: context.clone() }
    }

    pub fn add(&self, to: &mut Preview, stage: Stage, row: Row<'_>, fault: &Fault) {
        let (spec, error) = (&self.plan.spec, fault.at(row).at_stage(stage));
        to.field = to.field.take().or_else(|| field_of(&error, &spec.pipeline, &spec.config));
        to.failed.push(self.layout.keep(&spec.name, row, fault, &self.context.scrub(&error.message)).shown);
    }
}

/// Lets an origin go on past the rows that it cannot read.
pub(super) struct UnreadableRows {
    element: String,
    /// The first of them, and how many there are.
    found: Mutex<(Vec<FailedRow>, usize)>,
}

impl UnreadableRows {
    pub fn new(element: &str) -> Self {
        Self { element: element.to_owned(), found: Mutex::default() }
    }

    pub fn take(&self, context: &Context) -> Vec<FailedRow> {
        let (shown, count) = std::mem::take(&mut *lock(&self.found));
        if count > shown.len() {
            context.warn(&format!("{count} rows cannot be read"));
        }
        shown
    }
}

impl FailedRows for UnreadableRows {
    fn reject(self: Arc<Self>, row: Row<'_>, fault: &Fault, _: &Context) -> Result<()> {
        Err(fault.at(row))
    }

    fn note_unreadable(&self, row: Row<'_>, names: &[&str], fault: &Fault, context: &Context) -> Result<bool> {
        let (shown, count) = &mut *lock(&self.found);
        *count += 1;
        if shown.len() < MAX_UNREADABLE_SHOWN {
            shown.push(Layout::keep_unreadable(&self.element, row, names, fault, context).shown);
        }
        Ok(*count <= MAX_UNREADABLE)
    }

    fn forget_unreadable(&self) {
        *lock(&self.found) = Default::default();
    }

    fn save(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn save_blocking(self: Arc<Self>) -> Result<()> {
        Ok(())
    }
}
