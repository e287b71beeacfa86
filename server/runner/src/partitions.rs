//! Finds the keys by which a gateway's events keep their order.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_connector::{Context, on_thread};
use heddle_rows::Result;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::RunSpec;
use crate::plan::{Plan, Resources};
use crate::recovery::journal::Journal;
use crate::reporter::secrets_of;
use crate::scope::Record;
use crate::sources::micro_batch::{Events, MicroBatch};
use crate::steps::Steps;

pub(crate) async fn partitions(resources: &Resources, mut spec: RunSpec, events: Events) -> Result<BTreeMap<u64, u64>> {
    let names = spec.pipeline.partition().to_vec();
    let mut made = spec.pipeline.steps.iter().flat_map(|step| &step.set).flat_map(|columns| columns.keys());
    if !made.any(|column| names.iter().any(|name| name.eq_ignore_ascii_case(column))) {
        spec.pipeline.steps.clear();
    }
    let plan = Arc::new(Plan::local(resources, spec));
    // The events that fail are kept when they are run.
    let journal = Journal::new(&plan, None, Arc::new(|_| Box::pin(async { Ok(()) })));
    let context = Context::unsupervised(secrets_of(&plan.spec), CancellationToken::new()).keeping(journal);
    let mut rows = MicroBatch::of(Arc::new(events)).collect(plan.spool_folder(), None, &context).await?;
    rows.settle_notation(&plan.spec.pipeline.from.hints());
    rows.request_types(&plan.spec.pipeline.from.hints().types)?;
    let steps = Steps::new(&plan, &rows.columns, &context)?;
    on_thread(move || {
        let (known, mut partitions) = (steps.scope(steps.local()), BTreeMap::new());
        for batch in rows.spool.batches() {
            for row in batch?.rows() {
                let mut made = Vec::new();
                if !matches!(steps.start(row, &mut made), Ok(true)) {
                    continue;
                }
                // A column that only a request will make is NULL here, so such events all keep their order.
                let cell = |name: &String| known.find(name)?.cell(Record { row, made: &made }).ok();
                let hash = |hash, name| {
                    xxh3_64_with_seed(cell(name).map(|cell| cell.text).unwrap_or_default().as_bytes(), hash)
                };
                partitions.insert(row.number(), names.iter().fold(0, hash));
            }
        }
        Ok(partitions)
    })
    .await
}
