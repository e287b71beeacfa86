//! The server's end of the rows that a collector forwards.

use std::fs::File;
use std::sync::Arc;

use heddle_connector::{Context, on_thread};
use heddle_model::{CursorAnswer, OnError, WAREHOUSE};
use heddle_rows::{Error, Result, RowSet};

use crate::flow::Flow;
use crate::plan::{Plan, Resources};
use crate::recovery::destination::HeldCursor;
use crate::recovery::journal::store_of;
use crate::sinks::forward::unpack;
use crate::sinks::target::Target;
use crate::sources::{Input, Portion};
use crate::{Host, RunSpec};

/// Checks a forwarded batch against its spec, and loads it. Returns how many of its rows the table refused.
pub(crate) async fn load_forwarded(
    resources: &Resources,
    mut spec: RunSpec,
    file: File,
    host: Arc<dyn Host>,
    context: &Context,
) -> Result<u64> {
    let (folder, unpacker) = (resources.connectors.environment.spool_folder(), context.clone());
    let unpacked = on_thread(move || unpack(file, folder, &unpacker)).await;
    let (label, spool) = unpacked.map_err(|error| error.within("a batch of forwarded rows cannot be read"))?;
    let refused = |problem: &str| Err(Error::new(format!("a batch of forwarded rows {problem}")));

    spec.settle_mode();
    // The collector has counted all rows, of which these may be a part.
    spec.pipeline.expect.min_rows.take_if(|_| !label.is_whole);
    let has_cursor = spec.pipeline.from.cursor().is_some();
    // The collector has moved on past these rows, so to halt would lose those that the table takes.
    if label.step.is_some() || spec.pipeline.is_streaming() || has_cursor {
        spec.pipeline.on_error = Some(OnError::Continue);
    }
    let Some(to) = label.step.map_or(Some(&spec.pipeline.to), |step| spec.write_step(step)) else {
        return refused("is for a step that writes no table");
    };
    if to.source() != WAREHOUSE && !to.is_topology() {
        return refused("is for the warehouse, where the pipeline does not write them");
    }
    if Target::new(&spec, label.step.map(|_| to)).replaces() && !label.is_whole {
        return refused("has only some of the origin's rows, and so must not replace the table's");
    }
    let position = label.position.filter(|_| has_cursor);
    if let Some(position) = &position {
        let HeldCursor { pipeline, slot, .. } = HeldCursor::parse(&position.to)?;
        if (pipeline.as_str(), &slot) != (spec.id(), &spec.slot)
            || position.replaces && spec.answer != Some(CursorAnswer::Replace)
        {
            return refused("has a cursor that is not of its run");
        }
    }

    let rows = RowSet { columns: label.columns, spool, from_json: label.from_json };
    let rows = Input::Forwarded { rows: rows.into(), origin: label.origin, position };
    let batch = Portion { rows, load_id: label.load_id, resume: None, store: store_of(&host) };
    let flow = Flow::new(Arc::new(Plan::local(resources, spec)), label.step, host)?;
    let outcome = flow.run(&mut Some(batch), context).await?;
    outcome.refusal.map_or(Ok(outcome.progress.rows_failed), Err)
}
