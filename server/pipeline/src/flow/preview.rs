//! Shows an origin's first rows, and what each step makes of them.

use heddle_model::{Column, ColumnType, Preview, SourceKind};

use super::unit::Item;
use crate::collect::{Collected, Incoming};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::rows::{Batch, Cell, Fault};
use crate::steps::{ApiWriter, Product, Steps};
use crate::table::Load;
use crate::thread::on_thread;
use crate::{Job, Runner};

/// A preview of a file reads this many rows, so that its types are likely to be those of a run.
const SAMPLE_ROWS: usize = 10_000;
const MAX_ROW_WARNINGS: usize = 5;
const REQUEST_ROWS: usize = 3;

impl Runner {
    pub(crate) async fn preview_flow(&self, mut job: Job, rows: usize, context: &Context) -> Result<Preview> {
        job.check_origin()?;
        // Someone is waiting.
        job.pipeline.row_retries = Some(0);
        let is_local = job.config.source_kind(&job.pipeline.from.source) == Some(SourceKind::Folder);
        let sample = rows.saturating_add(1).max(if is_local { SAMPLE_ROWS } else { 0 });
        let bookmark = self.preview_bookmark(&job, context).await?;
        let collected = match job.pipeline.is_endless() {
            true => self.sample(&job, sample, context).await?,
            false => self.collect(&job, bookmark.as_ref(), Some(sample), context).await?,
        };
        let (owned, warned) = (job.clone(), context.clone());
        let (mut preview, collected) = on_thread(move || origin(&owned, collected, rows, &warned)).await?;
        let is_sent = job.is_http(job.pipeline.to.source()) && !collected.is_shapeless();
        if job.pipeline.steps.is_empty() && !is_sent {
            return Ok(preview);
        }
        let steps = Steps::new(self, &job, &collected.columns, context)?;
        let mut items = Vec::new();
        for batch in collected.spool.batches() {
            for row in batch?.rows().take(rows - items.len()) {
                items.push(Item { origin: Batch::of(row.whence(), row.values())?, fingerprint: 0, made: Vec::new() });
            }
        }
        for step in 0..steps.len() {
            let after = self.preview_step(&steps, step, &mut items, context).await?;
            preview.steps.push(Preview { more: preview.more, ..after });
        }
        if is_sent {
            let api = ApiWriter::new(self, &job, &job.pipeline.to, None, steps.scope(steps.len()));
            let shown = api.and_then(|api| requests(&api, &items));
            let failure =
                |error: Error| Preview { warnings: vec![context.scrub(&error.message)], ..Preview::default() };
            preview.requests = Some(Box::new(shown.unwrap_or_else(failure)));
        }
        Ok(Preview { warnings: context.warnings(), ..preview })
    }

    /// Leaves in `items` the rows that go on.
    async fn preview_step(
        &self,
        steps: &Steps,
        step: usize,
        items: &mut Vec<Item>,
        context: &Context,
    ) -> Result<Preview> {
        let scope = steps.scope(step + 1);
        let (mut preview, mut product) = (Preview::default(), Product::new(self.spool_folder(), scope.clone(), false));
        let mut failed = 0;
        for mut item in std::mem::take(items) {
            let shown: Result<Option<Vec<Cell>>, Fault> = async {
                if steps.writes(step) {
                    item.made.resize(scope.made, Cell::NULL);
                } else if !steps.apply(step, item.origin.row(0), 0, &mut item.made, context).await? {
                    return Ok(None);
                }
                scope.cells(item.record()).map(Some)
            }
            .await;
            context.check_stop()?;
            match shown {
                Ok(None) => {}
                Ok(Some(cells)) => {
                    preview.rows.push(cells.iter().map(|cell| cell.value().non_null().map(str::to_owned)).collect());
                    product.add(item.record())?;
                    items.push(item);
                }
                Err(fault) => {
                    failed += 1;
                    let warning = context.scrub(&fault.at(item.record().row).message);
                    preview.warnings.extend((failed <= MAX_ROW_WARNINGS).then_some(warning));
                }
            }
        }
        preview.warnings.extend((failed > MAX_ROW_WARNINGS).then(|| format!("{failed} rows fail in this step")));
        preview.columns = product.finish()?.columns.iter().map(Incoming::describe).collect();
        Ok(preview)
    }
}

/// Those of the first few rows. None is sent.
fn requests(api: &ApiWriter, items: &[Item]) -> Result<Preview> {
    let mut rows = Vec::new();
    for unit in items[..items.len().min(REQUEST_ROWS)].chunks(api.batch_size.unwrap_or(1)) {
        let (first, objects) = (unit[0].record(), unit.iter().map(|item| api.columns.json(item.record())));
        let message = match api.batch_size {
            None => api.of_row(first),
            Some(_) => objects.collect::<Result<Vec<_>, _>>().and_then(|objects| api.of_batch(&objects)),
        };
        let message = message.map_err(|fault| fault.at(first.row))?;
        rows.push([api.method.to_string(), message.path, message.body].map(Some).into());
    }
    let columns = ["method", "path", "body"].map(|name| Column { name: name.to_owned(), kind: ColumnType::Text });
    Ok(Preview { columns: columns.into(), rows, ..Preview::default() })
}

/// It blocks.
fn origin(job: &Job, mut collected: Collected, rows: usize, context: &Context) -> Result<(Preview, Collected)> {
    let pipeline = &job.pipeline;
    // Where the origin's rows are what a table gets, they are also checked as its element and mode ask.
    let is_sql = job.config.source_kind(pipeline.to.source()).is_some_and(SourceKind::is_sql);
    if is_sql && pipeline.steps.is_empty() {
        collected = Load::new(job, collected)?.rows;
    } else {
        collected.request_types(&pipeline.from.types)?;
    }
    collected.columns.iter().filter_map(Incoming::warning).for_each(|warning| context.warn(&warning));
    let preview = Preview {
        columns: collected.columns.iter().map(Incoming::describe).collect(),
        rows: collected.text_rows(rows)?,
        more: collected.spool.rows() > rows as u64,
        warnings: context.warnings(),
        ..Preview::default()
    };
    Ok((preview, collected))
}
