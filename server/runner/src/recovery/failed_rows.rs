//! Stores a failed row with all that it takes to run it again, and reads such rows back in place of the origin.

use std::borrow::Cow;
use std::collections::HashSet;

use heddle_connector::Context;
use heddle_model::{FailedRow, FileFormat};
use heddle_rows::{
    Batch, Error, Fault, InputColumn, Kind, Profile, Provenance, ResolvedColumn, Result, Row, RowSet, Spooler, Value,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::cursor::{Print, decode_prints, encode_prints};
use crate::plan::Plan;
use crate::recovery::journal::Journal;
use crate::{FailedRowRecord, Host};

#[derive(Serialize, Deserialize)]
struct Payload<'a> {
    pub occurrence: u64,
    pub file: Cow<'a, str>,
    pub line: u32,
    /// A list of [`ResolvedColumn`]. Nothing for a row that could not be read, which therefore cannot run.
    #[serde(borrow)]
    pub columns: Option<&'a RawValue>,
    pub values: Vec<(Kind, Cow<'a, str>)>,
    /// The prints of its children that an API has taken, which are not sent again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children_sent: Vec<Print>,
}

pub(crate) fn note_children_sent(row: &mut FailedRowRecord, sent: &[Print]) {
    if let Some(Ok(payload)) = (!sent.is_empty()).then(|| serde_json::from_str::<Payload<'_>>(&row.payload)) {
        row.payload = serde_json::to_string(&Payload { children_sent: sent.to_vec(), ..payload }).unwrap_or_default();
    }
}

/// The origin's columns, as each kept row carries them.
pub(crate) struct Layout {
    names: Vec<String>,
    settled: Option<Box<RawValue>>,
}

impl Layout {
    pub fn of(columns: &[ResolvedColumn]) -> Self {
        let names = columns.iter().map(|column| column.field.name.clone()).collect();
        Self { names, settled: serde_json::value::to_raw_value(columns).ok() }
    }

    pub fn unreadable(names: &[&str]) -> Self {
        Self { names: names.iter().map(|name| (*name).to_owned()).collect(), settled: None }
    }

    /// A row that an origin cannot read, whose values have these names.
    pub fn keep_unreadable(
        element: &str,
        row: Row<'_>,
        names: &[&str],
        fault: &Fault,
        context: &Context,
    ) -> FailedRowRecord {
        let file = row.provenance().file;
        let error = if file.is_empty() { fault.error.clone() } else { fault.error.clone().within(file) };
        Self::unreadable(names).keep(element, row, fault, &context.scrub(&error.message))
    }

    /// A row that is only there to be looked at, with the values of these columns. It cannot run again.
    pub fn keep_to_show(
        element: &str,
        rows: &RowSet,
        row: Row<'_>,
        fault: &Fault,
        error: &str,
    ) -> Result<FailedRowRecord> {
        let names = Vec::from_iter(rows.columns.iter().map(InputColumn::name));
        let own = Batch::of(row.provenance(), rows.columns.iter().map(|column| column.value(row)))?;
        Ok(Self::unreadable(&names).keep(element, own.row(0), fault, error))
    }

    /// What steps have added after the origin's values is left out.
    pub fn keep(&self, element: &str, row: Row<'_>, fault: &Fault, error: &str) -> FailedRowRecord {
        let Provenance { number, occurrence, file, line } = row.provenance();
        let values = || (0..self.names.len()).map(|column| row.get(column));
        let runnable = values().filter(|_| self.settled.is_some()).map(|value| (value.kind, value.text.into()));
        let columns = self.settled.as_deref();
        let payload = Payload {
            occurrence,
            file: file.into(),
            line,
            columns,
            values: runnable.collect(),
            children_sent: Vec::new(),
        };
        let shown = FailedRow {
            element: element.to_owned(),
            number,
            column: fault.column.clone(),
            error: error.replace('\0', "\\0"),
            columns: self.names.clone(),
            values: values().map(|value| value.non_null().map(str::to_owned)).collect(),
        };
        FailedRowRecord { shown, payload: serde_json::to_string(&payload).unwrap_or_default() }
    }
}

/// Reads the failed rows of an earlier run. Each has its old number and occurrence.
pub async fn collect_failed(host: &dyn Host, plan: &Plan, journal: &Journal, context: &Context) -> Result<RowSet> {
    let keys: FileFormat = plan.spec.pipeline.from.keys();
    let damaged = |error| Error::new(format!("a kept row cannot be read: {error}"));
    let (mut rows, mut columns) = (Spooler::new(plan.spool_folder()), Vec::<ResolvedColumn>::new());
    // Rows of several attempts may differ in their columns. This is where those of the latest row go.
    let (mut layout, mut targets) = (String::new(), Vec::new());
    let mut after = 0;
    let mut sent = HashSet::<Print>::from_iter(decode_prints(&journal.resume().sent));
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
            sent.extend(&payload.children_sent);
            if layout != settled.get() {
                settled.get().clone_into(&mut layout);
                targets = merge(&mut columns, serde_json::from_str(&layout).map_err(damaged)?);
            }
            let mut values = vec![Value::NULL; columns.len()];
            profiles.resize_with(columns.len(), Default::default);
            for (target, (kind, text)) in targets.iter().zip(&payload.values) {
                let is_null = *kind == Kind::Untyped && keys.null.as_deref() == Some(text.trim_ascii());
                values[*target] = if is_null { Value::NULL } else { Value::new(*kind, text) };
                let (column, (profile, has_changed)) = (&columns[*target], &mut profiles[*target]);
                profile.observe(values[*target], column.field.typing, column.notation);
                *has_changed |= is_null;
            }
            let Payload { occurrence, file, line, .. } = &payload;
            rows.add(Provenance { number: kept.shown.number, occurrence: *occurrence, file, line: *line }, values)?;
        }
    }
    if !sent.is_empty() {
        journal.note_sent(encode_prints(&Vec::from_iter(sent)));
    }
    let from_json = columns.iter().all(|column| column.from_json);
    let columns = columns.into_iter().enumerate().map(|(index, mut column)| {
        // Users often mend failed rows by setting `null` or the notation, so the current keys apply.
        if let (profile, true) = &profiles[index] {
            let settled = profile.settle(column.field.typing, column.notation, Default::default(), column.from_json);
            (column.kind, column.notation) = (settled.kind, settled.notation);
        }
        column.notation.apply(&keys.hints);
        InputColumn::at(index, column)
    });
    Ok(RowSet { columns: columns.collect(), spool: rows.finish()?, from_json })
}

/// Adds the columns that are new, and returns the position of each.
fn merge(known: &mut Vec<ResolvedColumn>, columns: Vec<ResolvedColumn>) -> Vec<usize> {
    let mut targets = Vec::new();
    for column in columns {
        let same =
            (0..known.len()).find(|index| known[*index].field.name == column.field.name && !targets.contains(index));
        targets.push(same.unwrap_or(known.len()));
        known.extend(same.is_none().then_some(column));
    }
    targets
}
