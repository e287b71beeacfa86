//! The troubles and the last results, as the server keeps them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use heddle_model::{Kind, LastResult, Trouble, VersionedConfig};
use leptos::prelude::*;

#[derive(Clone, Copy)]
pub struct Board {
    /// By ID.
    pub troubles: RwSignal<BTreeMap<String, Trouble>>,
    /// By object, such as `pipelines.orders`.
    pub results: RwSignal<BTreeMap<String, LastResult>>,
    /// The IDs of each object's troubles. Those of a trigger's elements are its own too.
    by_object: Memo<BTreeMap<String, Vec<String>>>,
}

impl Board {
    pub(super) fn new(stored: RwSignal<VersionedConfig>) -> Self {
        let troubles = RwSignal::<BTreeMap<String, Trouble>>::default();
        let by_object = Memo::new(move |_| {
            let (stored, mut ids) = (stored.read(), BTreeMap::<_, Vec<_>>::new());
            for (id, Trouble { kind, name, .. }) in troubles.read().iter() {
                let pipeline = stored.config.pipelines.get(name).filter(|_| *kind == Kind::Pipelines);
                let trigger = pipeline.and_then(|pipeline| Some(Kind::Triggers.key(pipeline.trigger.as_ref()?)));
                trigger
                    .into_iter()
                    .chain([kind.key(name)])
                    .for_each(|key| ids.entry(key).or_default().push(id.clone()));
            }
            ids
        });
        Self { troubles, results: RwSignal::default(), by_object }
    }

    pub(super) fn apply(
        self,
        troubles: BTreeMap<String, Option<Trouble>>,
        results: BTreeMap<String, Option<LastResult>>,
        is_snapshot: bool,
    ) {
        take(self.troubles, troubles, is_snapshot);
        take(self.results, results, is_snapshot);
    }

    pub fn result(self, kind: Kind, name: &str) -> Option<LastResult> {
        self.results.read().get(&kind.key(name)).cloned()
    }

    pub fn has_trouble(self, kind: Kind, name: &str) -> bool {
        self.by_object.read().contains_key(&kind.key(name))
    }

    pub fn troubles_of(self, kind: Kind, name: &str) -> Vec<Trouble> {
        let (troubles, ids) = (self.troubles.read(), self.by_object.read());
        ids.get(&kind.key(name)).into_iter().flatten().filter_map(|id| troubles.get(id).cloned()).collect()
    }

    /// The IDs of those that are chosen: the unacknowledged first, and of each sort the latest.
    pub fn ids(self, is_chosen: impl Fn(&Trouble) -> bool) -> Vec<String> {
        let troubles = self.troubles.read();
        let mut chosen = Vec::from_iter(troubles.iter().filter(|(_, trouble)| is_chosen(trouble)));
        chosen.sort_by_key(|(_, trouble)| (trouble.acknowledged.is_some(), Reverse(trouble.since)));
        chosen.into_iter().map(|(id, _)| id.clone()).collect()
    }
}

fn take<T: Send + Sync + 'static>(
    known: RwSignal<BTreeMap<String, T>>,
    sent: BTreeMap<String, Option<T>>,
    is_snapshot: bool,
) {
    if sent.is_empty() && !is_snapshot {
        return;
    }
    let mut known = known.write();
    if is_snapshot {
        known.clear();
    }
    for (key, entry) in sent {
        match entry {
            Some(entry) => known.insert(key, entry),
            None => known.remove(&key),
        };
    }
}
