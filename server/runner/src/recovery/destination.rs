//! Asks a destination what it has, before rows are read that depend on the answer.

use std::collections::BTreeSet;

use heddle_connector::{Context, Sink, SinkOptions, SinkState, TablePosition};
use heddle_model::Kind;
use heddle_model::connectors::folder;
use heddle_rows::{Error, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::Cursor;
use crate::plan::Plan;
use crate::sinks::Writer;

/// `in_doubt` is the ID of a load that an earlier attempt has begun.
pub(crate) async fn ask(
    plan @ Plan { spec, file_template, .. }: &Plan,
    writer: &Writer,
    in_doubt: Option<String>,
    context: &Context,
) -> Result<DestinationState> {
    let mut state = DestinationState::default();
    let Writer::Bulk(loader) = writer else {
        // An API that has moved is still the one that has the rows.
        state.sink.id = xxh3_64(spec.config.id(Kind::Sources, spec.pipeline.destination_source()).as_bytes());
        return Ok(state);
    };
    let mut in_doubt = BTreeSet::from_iter(in_doubt);
    if spec.pipeline.from.cursor().is_some() {
        match spec.cursor.as_ref().and_then(Cursor::load_in_doubt) {
            Some((id, Some(file))) if file_template.is_some() => {
                state.committed.extend(file_has_receipt(plan, file, &id, context).await?.then_some(id));
            }
            other => in_doubt.extend(other.map(|(id, _)| id)),
        }
        state.sink = match file_template {
            // The rows that the cursor has passed are in the files of earlier runs.
            Some(template) => SinkState { id: xxh3_64(template.as_bytes()), ..SinkState::default() },
            None => loader.sink.state(context).await?,
        };
        let positions = state.sink.positions.iter_mut().flat_map(std::mem::take);
        state.positions = positions.map(|position| HeldCursor::parse(&position)).collect::<Result<_>>()?;
    }
    let ids = state.positions.iter().map(|one| &one.pipeline).chain(&state.sink.writer);
    let exists = |id: &&String| {
        let name = spec.name_of(id);
        *id != spec.id() && spec.config.pipelines.contains_key(name) && spec.config.id(Kind::Pipelines, name) == *id
    };
    state.other_pipelines = ids.filter(exists).cloned().collect();
    for id in in_doubt {
        if state.positions.iter().any(|one| one.load_id == id) || loader.sink.has_receipt(&id, context).await? {
            state.committed.push(id);
        }
    }
    Ok(state)
}

async fn file_has_receipt(plan: &Plan, file: String, id: &str, context: &Context) -> Result<bool> {
    let mut to = plan.spec.pipeline.to.clone();
    to.set_keys(&folder::Destination { file, ..to.keys() });
    match plan.connect(to.source())?.sink(&to, SinkOptions { table: "", is_step: false })? {
        Sink::Bulk(sink) => sink.has_receipt(id, context).await,
        Sink::Rows(_) => Ok(false),
    }
}

/// A cursor as a table holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HeldCursor {
    /// Made for a cursor when it begins, and kept when its pipeline is renamed.
    pub owner: String,
    /// The load that wrote it. Blank once the rows that it has passed are gone from the table.
    pub load_id: String,
    /// The pipeline's ID.
    pub pipeline: String,
    pub slot: String,
    pub cursor: Cursor,
}

impl HeldCursor {
    pub fn parse(position: &TablePosition) -> Result<Self> {
        let damaged = |error| Error::new(format!("the cursor that is kept beside the table is damaged: {error}"));
        Ok(Self { load_id: position.load_id.clone(), ..serde_json::from_str(&position.body).map_err(damaged)? })
    }

    pub fn position(&self) -> TablePosition {
        let body = serde_json::to_string(self).unwrap_or_default();
        TablePosition { owner: self.owner.clone(), load_id: self.load_id.clone(), body }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DestinationState {
    pub(crate) sink: SinkState,
    /// The sink's positions, which are taken out of its state.
    pub(crate) positions: Vec<HeldCursor>,
    /// The IDs of those of the table's other writers that still exist.
    pub(crate) other_pipelines: Vec<String>,
    /// Of the loads that were in doubt, those that it has.
    pub(crate) committed: Vec<String>,
}

impl DestinationState {
    pub(crate) fn holds_positions(&self) -> bool {
        self.sink.positions.is_some()
    }
}

pub(crate) const UNKNOWN_OUTCOME: &str = "an earlier append was cut off, and since this login may not create Heddle's \
     tables, no receipt says whether the table has its rows";
