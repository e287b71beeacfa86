//! Edge Data Collectors.

mod details;
mod list;
mod readings;

pub use list::CollectorsPage;
pub use readings::{collector_pill, cpu_gauge};

use std::collections::BTreeSet;

use leptos::prelude::*;

use crate::live::Live;

/// Every label that a collector has, to choose from.
pub fn known_labels(live: Live) -> Memo<Vec<String>> {
    Memo::new(move |_| {
        let (stored, statuses) = (live.stored.read(), live.collectors.read());
        let known = stored.config.collectors.keys().filter_map(|name| statuses.get(name));
        known.flat_map(|status| &status.labels).collect::<BTreeSet<_>>().into_iter().cloned().collect()
    })
}
