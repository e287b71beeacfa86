//! Data sources.

mod editor;
mod list;
mod usage;

pub use editor::source_page;
pub use list::SourcesPage;

use crate::form::{Choices, named_choices};
use crate::live::Live;

/// The sources that can be queried and written to, without the built-in warehouse.
pub fn sql_sources(live: Live) -> Choices {
    live.config(|config| {
        named_choices(config.sources.iter().filter(|(_, source)| source.kind.is_sql()).map(|(name, _)| name.clone()))
    })
}
