//! Pipelines.

mod cursor;
mod destination;
mod editor;
mod files;
mod list;
mod mapping;
mod next_run;
mod origin;
mod preview;
mod run;
mod steps;
mod target;
mod tidy;

pub use editor::pipeline_page;
use heddle_model::{Config, Pipeline, SYSTEM, SourceKind, WAREHOUSE};
use leptos::prelude::*;
pub use list::PipelinesPage;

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

/// Whether the origin, as it would be saved, gives rows until it is stopped.
fn is_endless(editor: Editor) -> Memo<bool> {
    Memo::new(move |_| {
        let from = &editor.object.read()["from"];
        from["source"] == SYSTEM || ["tail", "directory"].iter().any(|key| !from[key].is_null())
    })
}
