//! The topology: its CIs, their types, and what DataIn has made of each bulk.

mod bulk;
mod ci;
mod errors;
mod explorer;
mod graph;
mod log;
mod mending;
mod sent;
mod types;

pub use bulk::bulk_page;
pub use ci::ci_page;
pub use explorer::ExplorerPage;
use heddle_model::{Attribute, Attributes, Ci, TopologyCounts, ci_label};
use leptos::prelude::*;
pub use log::LogPage;
pub use sent::SentChanges;
pub use types::{CiTypesPage, ci_type_page};

use crate::api;
use crate::components::{Remote, fetch};
use crate::live::Live;
use crate::navigation::ci_href;
use crate::timing::throttled;

/// Notifies after DataIn has written a bulk.
fn graph_changed() -> Trigger {
    let live = Live::get();
    let last_ended = Memo::new(move |_| live.datain.read().last_ended);
    throttled(2_000, move || _ = last_ended.get())
}

/// Notifies after a bulk has arrived, begun or ended.
fn queue_changed() -> Trigger {
    let live = Live::get();
    throttled(500, move || live.datain.track())
}

fn counts() -> Remote<TopologyCounts> {
    let changed = graph_changed();
    fetch(move || {
        changed.track();
        api::topology_counts()
    })
}

fn label(ci: &Ci, live: Live) -> String {
    live.config(|config| {
        ci_label(&ci.attributes, config.ci_types.get(&ci.kind)).map_or_else(|| ci.id.clone(), Into::into)
    })
}

fn ci_link(id: &str) -> AnyView {
    view! { <a href=ci_href(id)>{id.to_owned()}</a> }.into_any()
}

/// Text without its quotes; anything else as JSON.
fn value(attribute: &Attribute) -> String {
    attribute.text().map_or_else(|| attribute.json().to_owned(), Into::into)
}

/// All but the name, which is the label.
fn in_one_line(attributes: &Attributes) -> String {
    let others = attributes.iter().filter(|(name, _)| *name != "name");
    others.map(|(name, attribute)| format!("{name}: {}", value(attribute))).collect::<Vec<_>>().join(", ")
}
