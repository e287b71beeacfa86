//! The topology as pipelines read and write it.

use heddle_model::connectors::topology as keys;
use std::collections::HashMap;

use anyhow::Result;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};
use heddle_model::{Attribute, Attributes, Bulk, Ci, Origin};
use heddle_runner::{ChangeCache, GraphAccess, Provenance, RunSpec, Sent};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::value::to_raw_value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Topology;
use super::cache::{Enrichment, Sender};
use super::check::{Naming, check};
use crate::runtime::LiveState;
use crate::store::topology::{CiFilter, Graph, RelationshipFilter, ci_number};

const ROWS_PER_READ: u64 = 1_000;

fn said(error: anyhow::Error) -> String {
    format!("{error:#}")
}

impl Topology {
    /// Makes enrichments take the CI types and the chunk size from the live configuration. Otherwise a streaming one
    /// would keep the rules of its start, and each of its bulks would rebuild the keys by those.
    pub fn follow(&self, live_state: watch::Receiver<LiveState>) {
        _ = self.live_state.set(live_state);
    }
}

impl GraphAccess for Topology {
    fn cache(&self, spec: &RunSpec, stop: CancellationToken) -> Box<dyn ChangeCache> {
        let config = self
            .live_state
            .get()
            .map_or_else(|| spec.config.clone(), |live_state| live_state.borrow().catalog.config.clone());
        let to: keys::Destination = spec.pipeline.to.keys();
        let sender = Sender {
            run: spec.run,
            element: spec.name.clone(),
            key: spec.load_id.clone(),
            is_streaming: spec.pipeline.is_streaming(),
            strict: to.strict,
            refs: to.cis.into_iter().map(|ci| ci.handle).collect(),
            stop,
        };
        Box::new(Enrichment::new(self.clone(), config, sender))
    }

    fn refusals(&self, spec: &RunSpec, changes: &Bulk) -> Vec<(usize, String)> {
        let refusal =
            |(place, naming)| if let Naming::Bad(fault) = naming { Some((place, fault.problem)) } else { None };
        check(changes, &spec.config.ci_types, Default::default())
            .cis
            .into_iter()
            .enumerate()
            .filter_map(refusal)
            .collect()
    }

    fn read(&self, origin: &Origin) -> BoxStream<'static, Result<Vec<u8>, String>> {
        let origin: keys::Origin = origin.keys();
        let (topology, kind) = (self.clone(), origin.kind.clone());
        let first = match origin.reads_relationships() {
            true => Next::Relationships(RelationshipFilter { kind, ..RelationshipFilter::default() }),
            false => Next::Cis(CiFilter { kind, ..CiFilter::default() }),
        };
        let pages = async move {
            // Wait for DataIn's queue, so that an element sees what earlier elements have sent.
            topology.caught_up().await?;
            anyhow::Ok(stream::try_unfold(Some(first), move |next| page(topology.graph().clone(), next)))
        };
        pages.try_flatten_stream().map_err(said).boxed()
    }
}

impl ChangeCache for Enrichment {
    fn add(&mut self, row: Provenance<'_>, changes: &Bulk) -> Result<(), String> {
        Enrichment::add(self, row, changes).map_err(said)
    }

    fn finish(self: Box<Self>) -> Result<Sent, String> {
        Enrichment::finish(*self).map_err(said)
    }
}

enum Next {
    Cis(CiFilter),
    Relationships(RelationshipFilter),
}

/// The next page of rows as a JSON array, and where to go on from. The last page is empty.
async fn page(graph: Graph, next: Option<Next>) -> Result<Option<(Vec<u8>, Option<Next>)>> {
    let (rows, next) = match next {
        None => return Ok(None),
        Some(Next::Cis(filter)) => {
            let cis = graph.cis(&filter, 0, ROWS_PER_READ).await?;
            let after = cis.last().and_then(|ci| ci_number(&ci.id));
            let row = |ci: Ci| {
                Ok(Row { own: vec![("id", json(&ci.id)?), ("type", json(&ci.kind)?)], attributes: ci.attributes })
            };
            (cis.into_iter().map(row).collect::<Result<_>>()?, after.map(|_| Next::Cis(CiFilter { after, ..filter })))
        }
        Some(Next::Relationships(filter)) => relationships(&graph, filter).await?,
    };
    Ok(Some((serde_json::to_vec(&rows)?, next)))
}

async fn relationships(graph: &Graph, filter: RelationshipFilter) -> Result<(Vec<Row>, Option<Next>)> {
    let links = graph.relationships(&filter, 0, ROWS_PER_READ).await?;
    let after = links.last().and_then(|last| Some((ci_number(&last.from)?, last.kind.clone(), ci_number(&last.to)?)));
    let ends = Vec::from_iter(links.iter().flat_map(|link| [ci_number(&link.from), ci_number(&link.to)]).flatten());
    let cis: HashMap<String, Ci> = graph.cis_by_id(&ends).await?.into_iter().map(|ci| (ci.id.clone(), ci)).collect();
    let mut rows = Vec::new();
    for link in links {
        // An end that is missing was deleted a moment ago, and the relationship with it.
        let (Some(from), Some(to)) = (cis.get(&link.from), cis.get(&link.to)) else { continue };
        let own = vec![
            ("type", json(&link.kind)?),
            ("from_id", json(&from.id)?),
            ("from_type", json(&from.kind)?),
            ("from_attributes", json(&from.attributes)?),
            ("to_id", json(&to.id)?),
            ("to_type", json(&to.kind)?),
            ("to_attributes", json(&to.attributes)?),
        ];
        rows.push(Row { own, attributes: link.attributes });
    }
    Ok((rows, after.is_some().then_some(Next::Relationships(RelationshipFilter { after, ..filter }))))
}

fn json(value: &impl Serialize) -> Result<Attribute> {
    Ok(Attribute(to_raw_value(value)?))
}

/// A CI or a relationship as a row: its fixed columns, and then one for each attribute.
struct Row {
    own: Vec<(&'static str, Attribute)>,
    attributes: Attributes,
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut row = serializer.serialize_map(None)?;
        self.own.iter().try_for_each(|(name, value)| row.serialize_entry(name, value))?;
        for (name, value) in &self.attributes {
            match self.own.iter().any(|(own, _)| own.eq_ignore_ascii_case(name)) {
                true => row.serialize_entry(&format!("attribute_{name}"), value)?,
                false => row.serialize_entry(name, value)?,
            }
        }
        row.end()
    }
}
