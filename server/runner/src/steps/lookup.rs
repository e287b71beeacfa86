//! Fetches one row for each row, from a database or an API.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use heddle_connector::{Bindings, Context, Lookup, LookupKey, Retries, mentioned};
use heddle_expression::Escape;
use heddle_rows::{Cell, Fault, Result, lock};
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_128;

use crate::plan::Plan;
use crate::scope::formula::{Formula, Subject, Variables};
use crate::scope::{Record, Slot};

/// For all of a pipeline's lookups together.
const CACHE_BYTES: usize = 16 << 20;
const CACHE_ENTRY_BYTES: usize = 200;

pub(super) struct LookupStep {
    lookup: Box<dyn Lookup>,
    path: Formula,
    /// The columns that its query names.
    columns: Vec<(String, Slot)>,
    bindings: Bindings,
    retries: Retries,
    cache: Option<Mutex<Cache>>,
}

/// Rows that ask at the same time wait for one answer. When it is full it starts afresh.
struct Cache {
    answers: HashMap<u128, Arc<OnceCell<Cell>>>,
    bytes: usize,
    max_bytes: usize,
}

impl LookupStep {
    pub fn new(plan: &Plan, lookup: &heddle_model::Lookup, variables: Variables<'_>) -> Result<Self> {
        let Variables { spec, bindings, columns, .. } = variables;
        let absent = |name: &str| bindings.get(name).err().and_then(|_| columns.absent(name));
        let column = |name: &str| Some((name.to_owned(), columns.find(name).or_else(|| absent(name))?));
        let caches = spec.pipeline.steps.iter().flat_map(|step| &step.lookup).filter(|lookup| lookup.cache).count();
        let cache = || Mutex::new(Cache { answers: HashMap::new(), bytes: 0, max_bytes: CACHE_BYTES / caches });
        Ok(Self {
            lookup: plan.connect(&lookup.source)?.lookup(lookup)?,
            path: variables.template("path", lookup.path().unwrap_or_default(), Escape::Path)?,
            columns: lookup.query().into_iter().flat_map(mentioned).filter_map(column).collect(),
            bindings: bindings.clone(),
            retries: Retries::of(&spec.pipeline),
            cache: lookup.cache.then(cache),
        })
    }

    /// What was found, as JSON, or NULL.
    pub async fn find(&self, record: Record<'_>, context: &Context) -> Result<Cell, Fault> {
        let path = self.path.render(Subject::Row(record)).map_err(|fault| fault.within("`path`"))?;
        let columns = self.columns.iter().map(|(name, slot)| Ok((name.as_str(), slot.cell(record)?)));
        let columns = columns.collect::<Result<Vec<_>, Fault>>()?;
        let key = LookupKey { path: &path, columns: &columns, bindings: &self.bindings };
        let ask = self.lookup.find(key, &self.retries, context);
        let Some(cache) = &self.cache else { return Ok(ask.await?) };
        let answer = {
            let Cache { answers, bytes, max_bytes } = &mut *lock(cache);
            if *bytes > *max_bytes {
                (*answers, *bytes) = Default::default();
            }
            let new = || {
                *bytes += CACHE_ENTRY_BYTES;
                Arc::default()
            };
            answers.entry(xxh3_128(format!("{:?}", (&path, &columns)).as_bytes())).or_insert_with(new).clone()
        };
        let ask = || async { ask.await.inspect(|found| lock(cache).bytes += found.text.len()) };
        Ok(answer.get_or_try_init(ask).await?.clone())
    }
}
