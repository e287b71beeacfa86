//! Shows an origin's first rows, what each step makes of them, and what the destination would get.

mod bad_rows;
mod destination;

use std::collections::HashMap;
use std::sync::Arc;

use heddle_connector::{Context, Event, RowSource, SpeculativeSchema, Start, on_thread};
use heddle_model::{Preview, SourceKind, WAREHOUSE};
use heddle_rows::{Batch, Cell, Error, Fault, InputColumn, Result, RowSet, Stage};
use serde::{Deserialize, Serialize};

use self::bad_rows::{BadRows, UnreadableRows};
use crate::RunSpec;
use crate::cursor::Bookmark;
use crate::field::of_destination;
use crate::plan::{Plan, Resources};
use crate::scope::Item;
use crate::scope::output_spool::OutputSpool;
use crate::sinks::Writer;
use crate::sinks::target::Target;
use crate::sources::micro_batch::{Events, MicroBatch};
use crate::sources::origin::{OriginRead, open_origin};
use crate::steps::Steps;

/// A preview of a file reads this many rows, so that its types are likely to be those of a run.
const SAMPLE_ROWS: usize = 10_000;
const MAX_ROW_WARNINGS: usize = 5;

/// Why there is no preview.
#[derive(Debug, Serialize, Deserialize)]
pub struct PreviewFailure {
    pub message: String,
    /// The key that is likeliest to mend it.
    #[serde(default)]
    pub field: Option<String>,
}

impl PreviewFailure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), field: None }
    }
}

pub async fn preview(
    resources: &Resources,
    mut spec: RunSpec,
    events: Option<Vec<Event>>,
    rows: usize,
    context: &Context,
) -> Result<Preview> {
    // A user is waiting, so nothing is retried.
    spec.pipeline.row_retries = Some(0);
    if spec.pipeline.task.is_some() {
        spec =
            crate::task::as_query(&spec).ok_or_else(|| Error::new("a task that changes something has no preview"))?;
    }
    let plan = &Arc::new(Plan::local(resources, spec).with_file_names()?);
    let spec = &plan.spec;
    // The origin can be shown although the destination is not ready, or is out of a collector's reach.
    let is_in_reach = spec.collector.is_none() || spec.pipeline.to.source() != WAREHOUSE;
    let writer =
        is_in_reach.then(|| Writer::new(plan, None).inspect_err(|error| context.warn(&error.message)).ok()).flatten();
    let is_file = spec.config.source_kind(&spec.pipeline.from.source).is_some_and(SourceKind::has_files);
    let max_rows = rows.saturating_add(1).max(if is_file { SAMPLE_ROWS } else { 0 });
    let unreadable = Arc::new(UnreadableRows::new(&spec.name));
    let reading = context.keeping(unreadable.clone());
    let row_set = match events {
        Some(events) => {
            let events = Events { events: (1..).zip(events).collect(), are_numbered: true };
            MicroBatch::of(Arc::new(events)).collect(plan.spool_folder(), Some(max_rows), &reading).await?
        }
        None => sample(plan, writer.as_ref(), max_rows, &reading).await?,
    };
    let bad = BadRows::new(plan, &row_set.columns, context);
    let (owned, warned, marker) = (spec.clone(), context.clone(), bad.clone());
    let (mut preview, row_set, mut items) = on_thread(move || origin(&owned, row_set, rows, &marker, &warned)).await?;
    preview.failed.extend(unreadable.take(context));
    preview.failed.sort_by_key(|row| row.number);

    let is_shaped_to_write = spec.pipeline.to.is_topology() || matches!(writer, Some(Writer::Rows(_)));
    if !spec.pipeline.steps.is_empty() || (is_shaped_to_write && !row_set.is_shapeless()) {
        let steps = Steps::new(plan, &row_set.columns, context)?;
        for step in 0..steps.len() {
            let after = preview_step(plan, &steps, step, (&mut items, rows), &bad, context).await?;
            preview.steps.push(Preview { more: preview.more, ..after });
        }
        let failure = |error: Error| Preview { warnings: vec![context.scrub(&error.message)], ..Preview::default() };
        match writer {
            _ if row_set.is_shapeless() => {}
            Some(Writer::Rows(sink)) => {
                preview.requests =
                    Some(destination::requests(spec, sink, &steps, &items).unwrap_or_else(failure).into());
            }
            _ => {
                let written = destination::written(plan, &steps, &items, row_set.from_json, &bad, context);
                preview.written = written.unwrap_or_else(|error| Some(failure(error))).map(Box::new);
            }
        }
    }
    Ok(Preview {
        warnings: context.warnings(),
        layout: context.layout().get().cloned(),
        reply: context.reply().get().cloned(),
        ..preview
    })
}

/// The origin's first rows, or what a stream has now.
async fn sample(plan: &Plan, writer: Option<&Writer>, max_rows: usize, context: &Context) -> Result<RowSet> {
    plan.spec.check_origin()?;
    match open_origin(plan)? {
        RowSource::Finite(reader) => {
            let bookmark = Bookmark::for_preview(&plan.spec, &*reader, context).await?;
            let (reader, loader, bookmark) = (&*reader, writer.and_then(Writer::loader), bookmark.as_ref());
            let (sample, speculation) = (Some(max_rows), SpeculativeSchema::default());
            OriginRead { plan, reader, loader, bookmark, sample, speculation, load_id: None }.collect(context).await
        }
        RowSource::Stream(open) => {
            let claimed = on_thread(move || open(Start::Preview)).await?.next(context).await?;
            if claimed.is_empty() {
                context.warn("nothing has arrived yet");
            }
            let rows = MicroBatch::of(claimed).collect(plan.spool_folder(), Some(max_rows), context).await?;
            Ok(RowSet { from_json: true, ..rows })
        }
        RowSource::Events(_) => {
            Err(Error::new("give sample events, since a preview must not take those that are meant for the job"))
        }
    }
}

/// Leaves in `items` the rows that go on.
async fn preview_step(
    plan: &Plan,
    steps: &Steps,
    step: usize,
    (items, most): (&mut Vec<Item>, usize),
    bad: &BadRows,
    context: &Context,
) -> Result<Preview> {
    let scope = steps.scope(step + 1);
    let (mut preview, mut output) = (Preview::default(), OutputSpool::new(plan.spool_folder(), scope.clone(), false));
    let mut failed = 0;
    // Each row may be a request, and its children fill the preview soon.
    for item in std::mem::take(items) {
        if items.len() >= most {
            break;
        }
        let mut rows = vec![item.clone()];
        let applied = match steps.writes(step) {
            true => {
                rows[0].made.resize(scope.made, Cell::NULL);
                Ok(())
            }
            false => steps.apply(step, &mut rows, context).await,
        };
        context.check_stop()?;
        rows.truncate(most - items.len());
        match applied.and_then(|()| rows.iter().try_for_each(|row| scope.cells(row.record()).map(drop))) {
            Ok(()) => {
                rows.iter().try_for_each(|row| output.add(row.record()))?;
                items.extend(rows);
            }
            Err(fault) => {
                failed += 1;
                bad.add(&mut preview, Stage::Origin, item.record().row, &fault);
                let warning = context.scrub(&fault.at(item.record().row).message);
                preview.warnings.extend((failed <= MAX_ROW_WARNINGS).then_some(warning));
            }
        }
    }
    preview.warnings.extend((failed > MAX_ROW_WARNINGS).then(|| format!("{failed} rows fail in this step")));
    let columns = output.finish()?.columns;
    for item in items.iter() {
        let named = scope.cells(item.record()).unwrap_or_default();
        let mut spread = HashMap::<_, _>::from_iter(scope.spread_cells(item.record()));
        let more =
            columns[scope.columns.len()..].iter().map(|column| spread.remove(column.name()).unwrap_or(Cell::NULL));
        preview
            .rows
            .push(named.into_iter().chain(more).map(|cell| cell.value().non_null().map(str::to_owned)).collect());
    }
    preview.columns = columns.iter().map(InputColumn::describe).collect();
    Ok(preview)
}

fn writes_table(spec: &RunSpec) -> bool {
    spec.config.source_kind(spec.pipeline.to.source()).is_some_and(SourceKind::is_sql)
}

/// Also returns the rows that go on. It blocks.
fn origin(
    spec: &RunSpec,
    mut row_set: RowSet,
    rows: usize,
    bad: &BadRows,
    context: &Context,
) -> Result<(Preview, RowSet, Vec<Item>)> {
    let pipeline = &spec.pipeline;
    // A run would ask the database for it. A key of JSON may be missing from these rows only.
    if let Some(cursor) = pipeline.from.cursor().filter(|name| !row_set.from_json && row_set.position(name).is_none()) {
        return Err(row_set.lacks(cursor, "`cursor` names"));
    }
    row_set.request_types(&pipeline.from.hints().types)?;
    // Where the origin's rows are what a table gets, they are also checked as its element and mode ask.
    if writes_table(spec) && pipeline.steps.is_empty() {
        row_set = shaped(spec, row_set)?;
    }
    row_set.columns.iter().filter_map(InputColumn::warning).for_each(|warning| context.warn(&warning));
    let (preview, items) = first_rows(&row_set, rows, Stage::Origin, bad)?;
    Ok((preview, row_set, items))
}

fn shaped(spec: &RunSpec, row_set: RowSet) -> Result<RowSet> {
    let target = Target::new(spec, None);
    Ok(target.shape(target.load(row_set)).map_err(of_destination)?.rows)
}

/// The rows as text, with those apart whose values do not fit their columns. Also returns the others.
fn first_rows(row_set: &RowSet, rows: usize, stage: Stage, bad: &BadRows) -> Result<(Preview, Vec<Item>)> {
    let mut readers = Vec::from_iter(row_set.columns.iter().map(InputColumn::shown));
    let columns = row_set.columns.iter().map(InputColumn::describe).collect();
    let mut preview = Preview { columns, more: row_set.spool.rows() > rows as u64, ..Preview::default() };
    let mut items = Vec::new();
    for batch in row_set.spool.batches() {
        for row in batch?.rows().take(rows - preview.rows.len() - preview.failed.len()) {
            let texts = readers.iter_mut().map(|reader| match reader.convert(row) {
                Ok(value) => Ok(value.non_null().map(str::to_owned)),
                Err((column, problem)) => Err(Fault::new(Some(column), problem)),
            });
            match texts.collect() {
                Ok(texts) => {
                    preview.rows.push(texts);
                    items.push(Item {
                        origin: Batch::of(row.provenance(), row.values())?,
                        fingerprint: 0,
                        made: Vec::new(),
                    });
                }
                Err(fault) => bad.add(&mut preview, stage, row, &fault),
            }
        }
    }
    Ok((preview, items))
}
