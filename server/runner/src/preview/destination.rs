//! What the destination would get of a preview's rows. Nothing is sent to it.

use std::sync::Arc;

use heddle_connector::{Context, RowSink};
use heddle_model::{Bulk, Column, ColumnType, Preview, TextRow};
use heddle_rows::{Fault, Result, RowSet, Stage};
use serde_json::json;

use super::bad_rows::BadRows;
use super::{first_rows, shaped, writes_table};
use crate::RunSpec;
use crate::plan::Plan;
use crate::scope::Item;
use crate::scope::output_spool::OutputSpool;
use crate::sinks::api::{ApiWriter, Keys};
use crate::sinks::topology::ChangeMaker;
use crate::steps::Steps;

const REQUEST_ROWS: usize = 3;

fn text_columns<const N: usize>(names: [&str; N]) -> Vec<Column> {
    names.map(|name| Column { name: name.to_owned(), kind: ColumnType::Text }).into()
}

/// The requests for the first few rows.
pub(super) fn requests(spec: &RunSpec, sink: Arc<dyn RowSink>, steps: &Steps, items: &[Item]) -> Result<Preview> {
    let api = ApiWriter::new(spec, sink, &spec.pipeline.to, Keys::new(spec, "", None), steps.scope(steps.len()))?;
    let mut rows = Vec::new();
    for batch in items[..items.len().min(REQUEST_ROWS)].chunks(api.batch_size.unwrap_or(1)) {
        let (first, objects) = (batch[0].record(), batch.iter().map(|item| api.columns.json(item.record())));
        let message = match api.batch_size {
            None => api.of_row(first),
            Some(_) => objects.collect::<Result<Vec<_>, _>>().and_then(|objects| api.of_batch(&objects)),
        };
        let message = message.map_err(|fault| fault.at(first.row))?;
        rows.push([api.sink.method().to_owned(), message.path, message.body].map(Some).into());
    }
    Ok(Preview { columns: text_columns(["method", "path", "body"]), rows, ..Preview::default() })
}

/// An enrichment's changes, or a table's rows as its element and mode ask for them. A file takes rows as they are.
pub(super) fn written(
    plan: &Plan,
    steps: &Steps,
    items: &[Item],
    from_json: bool,
    bad: &BadRows,
    context: &Context,
) -> Result<Option<Preview>> {
    let mut output = OutputSpool::new(plan.spool_folder(), steps.scope(steps.len()).clone(), from_json);
    items.iter().try_for_each(|item| output.add(item.record()))?;
    let (spec, rows) = (&plan.spec, output.finish()?);
    if spec.pipeline.to.is_topology() {
        changes(plan, &rows, bad, context).map(Some)
    } else if writes_table(spec) {
        Ok(Some(first_rows(&shaped(spec, rows)?, items.len(), Stage::Destination, bad)?.0))
    } else {
        Ok(None)
    }
}

fn changes(plan: &Plan, rows: &RowSet, bad: &BadRows, context: &Context) -> Result<Preview> {
    let maker = ChangeMaker::new(plan, &rows.columns, context)?;
    let mut preview = Preview { columns: text_columns(["row", "action", "item", "attributes"]), ..Preview::default() };
    for batch in rows.spool.batches() {
        for row in batch?.rows() {
            let bulk = match maker.changes(row) {
                Ok(bulk) => bulk,
                Err(fault) => {
                    bad.add(&mut preview, Stage::Destination, row, &fault);
                    continue;
                }
            };
            // DataIn takes the other items of a row, so those still show.
            let refusals = plan.graph().map(|graph| graph.refusals(&plan.spec, &bulk)).unwrap_or_default();
            for (ci, problem) in refusals.iter().filter_map(|(place, problem)| Some((bulk.cis.get(*place)?, problem))) {
                let [template, kind] = [&ci.handle, &ci.kind].map(|text| text.as_deref().unwrap_or("CI"));
                preview.field.get_or_insert_with(|| format!("to.cis.{template}.attributes"));
                bad.add(&mut preview, Stage::Destination, row, &Fault::new(None, format!("its {kind} {problem}")));
            }
            let is_refused = |place: usize| refusals.iter().any(|(refused, _)| *refused == place);
            preview.rows.extend(lines(row.number(), &bulk, is_refused));
        }
    }
    Ok(preview)
}

/// One for each CI that is not refused, and for each relationship between those.
fn lines(number: u64, bulk: &Bulk, is_refused: impl Fn(usize) -> bool) -> Vec<TextRow> {
    let taken = Vec::from_iter(bulk.cis.iter().enumerate().filter(|(place, _)| !is_refused(*place)).map(|(_, ci)| ci));
    let title = |handle: &str| {
        let ci = taken.iter().find(|ci| ci.handle.as_deref() == Some(handle))?;
        Some(Vec::from_iter([&ci.kind, &ci.id].into_iter().flatten().cloned()).join(" "))
    };
    let cis = taken.iter().filter_map(|ci| Some((ci.action, title(ci.handle.as_ref()?)?, &ci.attributes)));
    let links = bulk.relationships.iter().filter_map(|link| {
        Some((link.action, format!("{} {} {}", title(&link.from)?, link.kind, title(&link.to)?), &link.attributes))
    });
    let line = |(action, item, attributes)| {
        let action = json!(action).as_str().map(str::to_owned);
        vec![Some(number.to_string()), action, Some(item), serde_json::to_string(attributes).ok()]
    };
    cis.chain(links).map(line).collect()
}
