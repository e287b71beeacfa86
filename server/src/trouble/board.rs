//! The state that is kept of troubles and results, and the difference between two such states.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use heddle_model::{Alert, AlertKind, Config, Frame, Kind, LastResult, RunId, Time, Trouble};
use serde::{Deserialize, Serialize};

use crate::store::{ALERTS, RESULTS, Store, TROUBLES, TroubleChanges};

/// Cheap to clone and to compare: a copy shares all that has not been changed since.
pub type Shared<T> = Arc<BTreeMap<String, Arc<T>>>;

#[derive(Clone, Default)]
pub struct Board {
    /// By ID.
    pub troubles: Shared<Trouble>,
    /// By object, such as `pipelines.orders`.
    pub results: Shared<Record>,
    /// Each alert as notifiers were last told of it.
    pub announced: Shared<Alert>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub last: Option<LastResult>,
    /// The run that the last one repeats, or else itself.
    pub first_run: RunId,
    /// The latest runs that have had their effect. An element that ends early is seen again with its run.
    pub judged: Vec<RunId>,
    /// Of the latest successes, in seconds.
    pub lengths: Vec<f64>,
    /// When it was first seen with a `fresh_within` and no success.
    pub awaited_since: Option<Time>,
}

/// The entries that differ, with `None` for one that is gone.
pub fn difference<'a, T: PartialEq>(old: &Shared<T>, new: &'a Shared<T>) -> BTreeMap<String, Option<&'a T>> {
    if Arc::ptr_eq(old, new) {
        return BTreeMap::new();
    }
    let is_same = |key: &String, own: &Arc<T>| old.get(key).is_some_and(|old| Arc::ptr_eq(old, own) || old == own);
    let changed = new.iter().filter(|(key, own)| !is_same(key, own)).map(|(key, own)| (key.clone(), Some(&**own)));
    changed.chain(old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), None))).collect()
}

/// Sets or removes an entry. One that is so already stays shared.
pub fn put<T: PartialEq>(entries: &mut Shared<T>, key: &str, entry: Option<T>) {
    if entries.get(key).map(|old| &**old) != entry.as_ref() {
        match entry {
            Some(entry) => Arc::make_mut(entries).insert(key.to_owned(), entry.into()),
            None => Arc::make_mut(entries).remove(key),
        };
    }
}

impl Board {
    pub async fn load(store: &Store) -> Result<Self> {
        fn shared<T>(entries: BTreeMap<String, T>) -> Shared<T> {
            Arc::new(entries.into_iter().map(|(key, entry)| (key, entry.into())).collect())
        }
        Ok(Self {
            troubles: shared(store.keyed(TROUBLES).await?),
            results: shared(store.keyed(RESULTS).await?),
            announced: shared(store.keyed(ALERTS).await?),
        })
    }

    pub fn changes_since(&self, old: &Self) -> Result<TroubleChanges> {
        let mut changes = TroubleChanges::default();
        changes.add(TROUBLES, difference(&old.troubles, &self.troubles))?;
        changes.add(RESULTS, difference(&old.results, &self.results))?;
        changes.add(ALERTS, difference(&old.announced, &self.announced))?;
        Ok(changes)
    }

    /// Adds to a frame what a client lacks that has been sent `old`.
    pub fn add_to(&self, frame: &mut Frame, old: &Self) {
        let (troubles, results) = (difference(&old.troubles, &self.troubles), difference(&old.results, &self.results));
        frame.troubles = troubles.into_iter().map(|(id, trouble)| (id, trouble.cloned())).collect();
        frame.results =
            results.into_iter().map(|(key, record)| (key, record.and_then(|own| own.last.clone()))).collect();
    }

    pub fn trouble(&self, event: AlertKind, kind: Kind, name: &str) -> Option<Trouble> {
        self.troubles.get(&Trouble::id_of(event, kind, name)).map(|trouble| Trouble::clone(trouble))
    }

    pub fn has_trouble(&self, kind: Kind, name: &str) -> bool {
        let prefix = format!("{}.", kind.key(name));
        self.troubles.range(prefix.clone()..).next().is_some_and(|(id, _)| id.starts_with(&prefix))
    }

    pub fn record(&self, kind: Kind, name: &str) -> Option<&Record> {
        self.results.get(&kind.key(name)).map(|record| &**record)
    }

    /// Begins a trouble or brings it up to date. One that has grown needs attention again.
    pub fn raise(&mut self, mut trouble: Trouble) {
        let id = trouble.id();
        if self.troubles.get(&id).is_some_and(|old| old.undelivered < trouble.undelivered) {
            trouble.acknowledged = None;
        }
        trouble.remedy = super::remedy::of(&trouble).to_owned();
        put(&mut self.troubles, &id, Some(trouble));
    }

    pub fn end(&mut self, trouble: &Trouble) {
        put(&mut self.troubles, &trouble.id(), None);
    }

    /// Those of one event, as they are now.
    pub fn all(&self, event: AlertKind) -> Vec<Trouble> {
        self.troubles.values().filter(|trouble| trouble.event == event).map(|trouble| Trouble::clone(trouble)).collect()
    }

    /// Drops what is about objects that have been deleted.
    pub fn follow(&mut self, config: &Config, exists: impl Fn(&str) -> bool) {
        for trouble in self.troubles.clone().values() {
            let is_built_in = trouble.kind == Kind::Sources && trouble.name == heddle_model::TOPOLOGY;
            if !is_built_in && !exists(&trouble.kind.key(&trouble.name)) {
                self.end(trouble);
            } else if trouble.trigger.as_ref().is_some_and(|trigger| !config.triggers.contains_key(trigger)) {
                self.raise(Trouble { trigger: None, alone: true, ..Trouble::clone(trouble) });
            }
        }
        for key in self.results.clone().keys().filter(|key| !exists(key)) {
            put(&mut self.results, key, None);
        }
    }
}
