//! A failed row as it is kept, and the way back from kept rows to rows that can run again.

use std::borrow::Cow;
use std::path::PathBuf;

use heddle_model::{FailedRow, Origin};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Journal;
use crate::collect::{Collected, Incoming, Settled};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::host::{Host, KeptRow};
use crate::rows::{Fault, Kind, Place, Row, Spooler, Value};
use crate::values::Profile;

#[derive(Serialize, Deserialize)]
struct Payload<'a> {
    occurrence: u64,
    file: Cow<'a, str>,
    line: u32,
    /// A list of [`Settled`]. Nothing for a row that could not be read, which therefore cannot run.
    #[serde(borrow)]
    columns: Option<&'a RawValue>,
    values: Vec<(Kind, Cow<'a, str>)>,
}

/// The origin's columns, as each kept row carries them.
pub(super) struct Layout {
    names: Vec<String>,
    settled: Option<Box<RawValue>>,
}

impl Layout {
    pub fn of(columns: &[Settled]) -> Self {
        let names = columns.iter().map(|column| column.field.name.clone()).collect();
        Self { names, settled: serde_json::value::to_raw_value(columns).ok() }
    }

    pub fn unreadable(names: &[&str]) -> Self {
        Self { names: names.iter().map(|name| (*name).to_owned()).collect(), settled: None }
    }

    /// What steps have added after the origin's values is left out.
    pub fn keep(&self, element: &str, row: Row<'_>, fault: &Fault, error: &str) -> KeptRow {
        let Place { number, occurrence, file, line } = row.whence();
        let values = || (0..self.names.len()).map(|column| row.get(column));
        let runnable = values().filter(|_| self.settled.is_some()).map(|value| (value.kind, value.text.into()));
        let payload = Payload {
            occurrence,
            file: file.into(),
            line,
            columns: self.settled.as_deref(),
            values: runnable.collect(),
        };
        let shown = FailedRow {
            element: element.to_owned(),
            number,
            column: fault.column.clone(),
            error: error.replace('\0', "\\0"),
            columns: self.names.clone(),
            values: values().map(|value| value.non_null().map(str::to_owned)).collect(),
        };
        KeptRow { shown, payload: serde_json::to_string(&payload).unwrap_or_default() }
    }
}

/// Reads the rows that an earlier run kept, in the place of the origin. Each has its old number and occurrence.
pub(super) async fn collect(
    host: &dyn Host,
    origin: &Origin,
    folder: PathBuf,
    journal: &Journal,
    context: &Context,
) -> Result<Collected> {
    let damaged = |error| Error::new(format!("a kept row cannot be read: {error}"));
    let (mut rows, mut columns) = (Spooler::new(folder), Vec::<Settled>::new());
    // Rows of several attempts may differ in their columns. This is where those of the latest row go.
    let (mut layout, mut targets) = (String::new(), Vec::new());
    let mut after = 0;
    // For each column: its values without those that `null` now names, if there are any such.
    let mut profiles = Vec::<(Profile, bool)>::new();
    loop {
        let page = context.until_stopped(async { host.failed_rows(after).await.map_err(Error::new) }).await?;
        let Some(last) = page.last() else { break };
        after = last.shown.number;
        for kept in &page {
            let payload: Payload<'_> = serde_json::from_str(&kept.payload).map_err(damaged)?;
            let Some(settled) = payload.columns else {
                journal.put_aside(kept)?;
                continue;
            };
            if layout != settled.get() {
                settled.get().clone_into(&mut layout);
                targets = merge(&mut columns, serde_json::from_str(&layout).map_err(damaged)?);
            }
            let mut values = vec![Value::NULL; columns.len()];
            profiles.resize_with(columns.len(), Default::default);
            for (target, (kind, text)) in targets.iter().zip(&payload.values) {
                let is_null = *kind == Kind::Untyped && origin.null.as_deref() == Some(text.trim_ascii());
                values[*target] = if is_null { Value::NULL } else { Value::new(*kind, text) };
                let (Settled { field, notation, .. }, (profile, has_changed)) =
                    (&columns[*target], &mut profiles[*target]);
                profile.observe(values[*target], field.typing, *notation);
                *has_changed |= is_null;
            }
            let Payload { occurrence, file, line, .. } = &payload;
            rows.add(Place { number: kept.shown.number, occurrence: *occurrence, file, line: *line }, values)?;
        }
    }
    let from_json = columns.iter().all(|column| column.from_json);
    let columns = columns.into_iter().enumerate().map(|(index, mut column)| {
        // Setting these is how a user mends many a failed row.
        if let (profile, true) = &profiles[index] {
            (column.kind, column.notation) =
                (profile.column_type(column.field.typing), profile.notation(column.notation));
        }
        column.notation.decimal = origin.decimal.or(column.notation.decimal);
        column.notation.date_order = origin.date_order.or(column.notation.date_order);
        Incoming::at(index, column)
    });
    Ok(Collected { columns: columns.collect(), spool: rows.finish()?, from_json })
}

/// Adds the columns that are new, and returns the position of each.
fn merge(known: &mut Vec<Settled>, columns: Vec<Settled>) -> Vec<usize> {
    let mut targets = Vec::new();
    for column in columns {
        let same =
            (0..known.len()).find(|index| known[*index].field.name == column.field.name && !targets.contains(index));
        targets.push(same.unwrap_or(known.len()));
        known.extend(same.is_none().then_some(column));
    }
    targets
}
