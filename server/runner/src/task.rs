//! Runs a pipeline that is a task.

use std::sync::Arc;

use heddle_connector::{Context, TaskRequest};
use heddle_model::{Origin, Pipeline, Task, count, counted};
use heddle_rows::{Error, Fault, Result, excerpt};

use crate::plan::Plan;
use crate::recovery::failed_rows::Layout;
use crate::recovery::position::Resume;
use crate::sources::origin::first_rows;
use crate::{Checkpoint, Host, RunSpec};

/// So many of the rows that an assertion finds are kept.
const MAX_KEPT: usize = 1_000;

pub(crate) async fn run(plan: &Plan, task: &Task, host: &Arc<dyn Host>, context: &Context) -> Result<()> {
    let spec = &plan.spec;
    if let Some(spec) = as_query(spec) {
        return assert_nothing(&Plan::local(&plan.resources, spec), host, context).await;
    }
    // A rerun takes over the ID of an attempt that stopped short, which may have been committed after all.
    let earlier = Resume::parse(spec.resume.as_deref()).load_id;
    let id = earlier.clone().unwrap_or_else(|| spec.load_id.clone());
    if earlier.is_none() && !task.is_command() {
        let position = Resume { load_id: Some(id.clone()), ..Resume::default() }.json();
        save(host, Checkpoint { position, ..Checkpoint::default() }).await?;
    }
    let request = TaskRequest { task, id: &id, bindings: &spec.bindings(), config: &spec.config };
    plan.connect(&task.source)?.execute(request, context).await
}

/// An assertion as a pipeline that reads its query.
pub(crate) fn as_query(spec: &RunSpec) -> Option<RunSpec> {
    let task = spec.pipeline.task.as_ref()?;
    let from = Origin::of_query(&task.source, task.assertion()?);
    Some(RunSpec { pipeline: Pipeline { from, task: None, ..spec.pipeline.clone() }, ..spec.clone() })
}

async fn assert_nothing(plan: &Plan, host: &Arc<dyn Host>, context: &Context) -> Result<()> {
    let found = first_rows(plan, MAX_KEPT + 1, context).await?;
    let (fault, mut failed) = (Fault::new(None, "the assertion found this row"), Vec::new());
    for batch in found.spool.batches() {
        for row in batch?.rows().take(MAX_KEPT - failed.len()) {
            failed.push(Layout::keep_to_show(&plan.spec.name, &found, row, &fault, &fault.error.message)?);
        }
    }
    let example = failed.first().map(|first| {
        let pairs = first.shown.columns.iter().zip(&first.shown.values).take(5);
        let shown =
            pairs.map(|(name, value)| format!("{name} = {}", value.as_deref().map_or("NULL".to_owned(), excerpt)));
        Vec::from_iter(shown).join(", ")
    });
    let kept = failed.len() as u64;
    context.count(|progress| (progress.rows_read, progress.rows_failed) = (kept, kept));
    // Also without rows, since those of an earlier attempt must go.
    save(host, Checkpoint { failed, forget_failed_above: Some(0), ..Checkpoint::default() }).await?;
    let rows = if found.spool.rows() > kept { format!("more than {} rows", count(kept)) } else { counted(kept, "row") };
    example.map_or(Ok(()), |example| Err(Error::new(format!("the assertion found {rows}; the first has {example}"))))
}

async fn save(host: &Arc<dyn Host>, checkpoint: Checkpoint) -> Result<()> {
    host.save(checkpoint).await.map_err(|problem| Error::new(format!("cannot save a checkpoint: {problem}")))
}
