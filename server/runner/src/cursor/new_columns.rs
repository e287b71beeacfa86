//! Notices a column that the rows which a cursor has passed did not have when they were copied.

use heddle_connector::Context;
use heddle_model::{CursorAnswer, ElementType, Pipeline, WriteMode};
use heddle_rows::{Error, InputColumn, Result, RowSet, excerpt};
use xxhash_rust::xxh3::xxh3_64;

use super::{Bookmark, now_millis};
use crate::RunSpec;

fn hash(name: &str) -> u32 {
    xxh3_64(name.to_lowercase().as_bytes()) as u32
}

/// The columns that these rows of the origin will have at the destination.
fn written<'a>(pipeline: &'a Pipeline, rows: &'a RowSet) -> Vec<&'a str> {
    if !pipeline.to.columns.is_empty() {
        return pipeline.to.columns.iter().map(String::as_str).collect();
    }
    let added = pipeline.steps.iter().flat_map(|step| {
        let set = step.set.iter().flat_map(|set| set.keys());
        set.chain(step.each.iter().map(|each| &each.into))
            .chain(step.lookup.iter().map(|lookup| &lookup.into))
            .chain(step.write.iter().flat_map(|write| &write.into))
    });
    rows.columns.iter().map(InputColumn::name).chain(added.map(String::as_str)).collect()
}

impl Bookmark {
    /// For rows that go to a table. True if all rows must be read again, which this bookmark then does.
    pub fn note_columns(&mut self, spec: &RunSpec, rows: &RowSet, context: &Context) -> Result<bool> {
        let (pipeline, lineage) = (&spec.pipeline, &mut self.resumed.lineage);
        if pipeline.element != ElementType::Dataset || rows.is_shapeless() {
            return Ok(false);
        }
        let names = written(pipeline, rows);
        let has_old_rows =
            lineage.has_written && !lineage.is_drained && !lineage.columns.is_empty() && spec.answer.is_none();
        let new = names.iter().find(|name| has_old_rows && !lineage.columns.contains(&hash(name)));
        // Some JSON rows may all leave out a key.
        lineage.columns.retain(|_| rows.from_json);
        lineage.columns.extend(names.iter().map(|name| hash(name)));
        let Some(name) = new.map(|name| excerpt(name)) else { return Ok(false) };
        let ask = |again| {
            let why = format!(
                "the column {name} is new, and the rows that the table already has would lack their values in it"
            );
            Error::new(CursorAnswer::question(&why, &[CursorAnswer::Keep, again]))
        };
        match pipeline.mode() {
            // A `write` step would repeat itself for each old row.
            WriteMode::Upsert | WriteMode::Update if spec.config.adds_rows(pipeline) => {
                if rows.from_json {
                    Ok(false)
                } else {
                    Err(ask(CursorAnswer::Reset))
                }
            }
            WriteMode::Upsert | WriteMode::Update => {
                context.warn(&format!("the column {name} is new, so all rows are read"));
                (lineage.has_written, lineage.began_at) = (false, now_millis());
                (self.resumed.saved, self.copied) = (None, None);
                Ok(true)
            }
            WriteMode::Append | WriteMode::InsertMissing if !rows.from_json => Err(ask(CursorAnswer::Replace)),
            _ => Ok(false),
        }
    }
}
