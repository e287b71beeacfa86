//! Recognises an origin under another spelling, and tells what has changed in one that is not the same.

use heddle_connector::{Description, mentioned};
use heddle_model::{Origin, Params, Pipeline};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::RunSpec;

/// It has hashes alone, since it is saved at the destination, and a URL may hold a secret.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OriginId {
    /// Of the source's address.
    address: u64,
    /// Of what the server says it is, which is the same under any address.
    server: Option<u64>,
    tables: u64,
    /// Of all else that chooses the rows.
    filter: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    None,
    Filter,
    Tables,
    Source,
}

impl OriginId {
    pub fn of(spec: &RunSpec, Description { address, server, tables, filter, .. }: &Description) -> Self {
        let mut params = spec.pipeline.params.clone();
        params.extend(spec.params.clone());
        params.retain(|name, _| binds(&spec.pipeline.from, name));
        Self {
            address: hash(address),
            server: server.as_ref().map(hash),
            tables: hash(tables),
            filter: hash((filter, params)),
        }
    }

    pub fn since(&self, before: &Self) -> Change {
        if self.address != before.address && (self.server.is_none() || self.server != before.server) {
            Change::Source
        } else if self.tables != before.tables {
            Change::Tables
        } else if self.filter != before.filter {
            Change::Filter
        } else {
            Change::None
        }
    }
}

pub(super) fn hash(parts: impl Serialize) -> u64 {
    xxh3_64(&serde_json::to_vec(&parts).unwrap_or_default())
}

/// Whether the origin's query or path has a value of this name.
pub(super) fn binds(origin: &Origin, name: &str) -> bool {
    let in_tags =
        origin.path().into_iter().flat_map(|path| path.split('{').skip(1)).filter_map(|tag| tag.split('}').next());
    let mut words = in_tags.flat_map(|tag| tag.split(|c: char| !c.is_alphanumeric() && c != '_'));
    words.any(|word| word == name)
        || origin.keys::<heddle_model::connectors::http::Request>().body_has(name)
        || origin.query().into_iter().flat_map(mentioned).any(|word| word == name)
}

/// Those of a run's params that may make the origin give other rows than the pipeline's own do.
pub fn origin_params(pipeline: &Pipeline, params: &Params) -> Params {
    let differs = |(name, value): &(&String, &_)| pipeline.params.get(*name) != Some(*value);
    let chosen = params.iter().filter(differs).filter(|(name, _)| binds(&pipeline.from, name));
    chosen.map(|(name, value)| (name.clone(), value.clone())).collect()
}
