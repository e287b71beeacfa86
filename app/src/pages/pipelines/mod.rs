//! Pipelines.

mod cursor;
mod destination;
mod editor;
mod enrichment;
mod files;
mod list;
mod listeners;
mod mapping;
mod next_run;
mod origin;
mod preview;
mod run;
mod steps;
mod target;
mod tidy;

pub use editor::pipeline_page;
pub use files::Directory;
use heddle_model::{Config, Pipeline, SourceKind, WAREHOUSE};
use leptos::prelude::*;
pub use list::PipelinesPage;
pub use listeners::{Broker, EventFormat, VALUE_KEYS};
pub use origin::{Reading, Values};

use crate::form::{Draft, Editor};
use crate::live::Live;

/// The kind of the source that a part of a draft names, or of `blank` if it names none.
fn source_kind(part: Draft, blank: &'static str) -> Memo<Option<SourceKind>> {
    let live = Live::get();
    Memo::new(move |_| live.config(|config| config.source_kind(part.get("source").as_str().unwrap_or(blank))))
}

/// The table that a pipeline writes, if that is in the warehouse.
pub fn warehouse_table<'a>(config: &Config, name: &'a str, pipeline: &'a Pipeline) -> Option<&'a str> {
    (config.resolve(pipeline.destination_source()) == config.resolve(WAREHOUSE)).then(|| pipeline.table(name))
}

/// Whether the origin, as it would be saved, never has all of its rows.
fn is_endless(editor: Editor) -> Memo<bool> {
    let live = Live::get();
    Memo::new(move |_| live.config(|config| tidy::is_endless(config, &editor.object.read()["from"])))
}

/// Whether its rows, as it would be saved, are a gateway's events.
fn is_fed(editor: Editor) -> Memo<bool> {
    Memo::new(move |_| ["source", "listen"].iter().all(|key| editor.object.read()["from"][key].is_null()))
}
