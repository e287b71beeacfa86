//! Recognises an origin under another spelling, and tells what has changed in one that is not the same.

use std::collections::BTreeSet;

use heddle_model::{Origin, Params, Pipeline, Source};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::outline::{Outline, Part};
use crate::connector::{Database, Site};
use crate::context::Context;
use crate::error::Result;
use crate::params::{CURSOR, mentioned};
use crate::{Job, Runner, expand};

const MAX_TABLES: usize = 32;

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

/// What a cursor needs to know of an origin.
#[derive(Default)]
pub(super) struct OriginFacts {
    pub id: OriginId,
    /// The columns of its key. Empty if it has none that Heddle can see.
    pub key: Vec<String>,
    /// It leaves out rows by `cursor` itself.
    pub is_bound: bool,
    /// Asked from an earlier value, it still gives the latest rows.
    pub can_overlap: bool,
}

pub(super) fn hash(parts: impl Serialize) -> u64 {
    xxh3_64(&serde_json::to_vec(&parts).unwrap_or_default())
}

/// Whether the origin's query or path has a value of this name.
fn binds(origin: &Origin, name: &str) -> bool {
    let in_tags = origin.path.iter().flat_map(|path| path.split('{').skip(1)).filter_map(|tag| tag.split('}').next());
    let mut words = in_tags.flat_map(|tag| tag.split(|c: char| !c.is_alphanumeric() && c != '_'));
    words.any(|word| word == name) || origin.query.iter().flat_map(|query| mentioned(query)).any(|word| word == name)
}

/// Those of a run's params that may make the origin give other rows than the pipeline's own do.
pub fn origin_params(pipeline: &Pipeline, params: &Params) -> Params {
    let differs = |(name, value): &(&String, &_)| pipeline.params.get(*name) != Some(*value);
    let chosen = params.iter().filter(differs).filter(|(name, _)| binds(&pipeline.from, name));
    chosen.map(|(name, value)| (name.clone(), value.clone())).collect()
}

impl Runner {
    /// Where a source is, without its login and its options.
    pub(crate) fn address(&self, source: &Source) -> Result<String> {
        if source.url.is_some() {
            let url = expand::url(source)?;
            let port = url.port_or_known_default().unwrap_or(if url.scheme() == "mysql" { 3306 } else { 5432 });
            return Ok(format!("{}:{port}{}", url.host_str().unwrap_or_default(), url.path().trim_end_matches('/')));
        }
        // As it is written, so that the folder in which paths start can move.
        let path = expand::text(source.path.as_deref().unwrap_or_default())?;
        Ok(path.trim_start_matches("./").to_owned())
    }

    pub(super) async fn origin_facts(&self, job: &Job, context: &Context) -> Result<OriginFacts> {
        let (from, site) = (&job.pipeline.from, Site::named(self, &job.config, &job.pipeline.from.source)?);
        let (address, is_bound) = (hash(self.address(site.source)?), binds(from, CURSOR));
        let mut params = job.pipeline.params.clone();
        params.extend(job.params.clone());
        params.retain(|name, _| binds(from, name));
        if !job.is_sql(&from.source) {
            let path = from.path.as_deref().unwrap_or_default();
            let resource = path.split(['?', '{']).next();
            let id = OriginId { address, server: None, tables: hash(resource), filter: hash((path, params)) };
            return Ok(OriginFacts {
                id,
                key: Vec::new(),
                is_bound,
                can_overlap: !is_bound || from.paginate.is_some(),
            });
        }

        let reader = self.reader(&job.config, site.name, context)?;
        let dialect = reader.database.dialect();
        let whole_table = from.table.as_ref().map(|table| format!("SELECT * FROM {}", dialect.table(table)));
        let sql = from.query.clone().or(whole_table).unwrap_or_default();
        let outline = Outline::of(&sql, dialect);
        let (mut tables, mut filter, mut key) = (BTreeSet::new(), Vec::new(), Vec::new());
        for part in &outline.rest {
            filter.push(match part {
                Part::Token(text) if text.starts_with(['\'', '"', '`', '$']) => (*text).to_owned(),
                Part::Token(word) => word.to_lowercase(),
                Part::Table(name) if tables.len() >= MAX_TABLES => name.clone(),
                Part::Table(name) => match reader.describe_origin(name).await? {
                    Some(table) => {
                        tables.insert(table.name.clone());
                        key = table.key;
                        table.name
                    }
                    None => name.to_lowercase(),
                },
            });
        }
        if !key.iter().all(|column| outline.keeps_column(column)) {
            key.clear();
        }
        let server = match &reader.database {
            Database::Sqlite(file) => file.path.canonicalize().ok().map(|path| hash(path.to_string_lossy())),
            Database::Postgres(_) | Database::Mysql(_) => reader.server_id().await?.map(hash),
        };
        let id = OriginId { address, server, tables: hash(tables), filter: hash((filter, params)) };
        Ok(OriginFacts { id, key, is_bound, can_overlap: !is_bound || !outline.is_limited() })
    }
}
