//! Data sources.

mod editor;
mod files;
mod last_day;
mod list;
mod usage;
mod windows;

pub use editor::source_page;
pub use list::SourcesPage;

use heddle_model::SourceKind;
use leptos::prelude::*;

use crate::form::{Choices, named_choices};
use crate::live::Live;

/// The sources of some kinds, each with its kind, without the built-in warehouse.
pub fn source_choices(live: Live, is_wanted: impl Fn(SourceKind) -> bool) -> Choices {
    let stored = live.stored.read();
    let wanted = stored.config.sources.iter().filter(|(_, source)| is_wanted(source.kind));
    wanted.map(|(name, source)| (name.clone(), format!("{name} ({})", source.kind.connector().label))).collect()
}

/// The sources that can be queried and written to, without the built-in warehouse.
pub fn sql_sources(live: Live) -> Choices {
    live.config(|config| {
        named_choices(config.sources.iter().filter(|(_, source)| source.kind.is_sql()).map(|(name, _)| name.clone()))
    })
}
