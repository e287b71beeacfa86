//! Pipelines.

mod checks;
mod cursor;
mod destination;
mod editor;
mod enrichment;
mod layout;
mod list;
mod mapping;
mod next_run;
mod origin;
mod preview;
mod reply;
mod run;
mod steps;
mod table_picker;
mod table_plan;
mod task;
mod tidy;

pub use editor::pipeline_page;
use heddle_model::connectors::Connector;
use heddle_model::keys::Part;
use heddle_model::{Config, Pipeline, WAREHOUSE};
use leptos::prelude::*;
pub use list::PipelinesPage;

use crate::form::{Draft, Editor};
use crate::live::Live;

/// The connector of the source that a table of a draft names.
fn connector(table: Draft, part: Part) -> Memo<Option<&'static Connector>> {
    let live = Live::get();
    Memo::new(move |_| live.config(|config| tidy::connector(config, part, &table.get("source"))))
}

/// The table that a pipeline writes, if that is in the warehouse.
pub fn warehouse_table<'a>(config: &Config, name: &'a str, pipeline: &'a Pipeline) -> Option<&'a str> {
    let is_there = config.resolve(pipeline.destination()?.source()) == config.resolve(WAREHOUSE);
    (is_there && !pipeline.has_tables()).then(|| pipeline.table(name))
}

/// A pipeline stays a task or not for as long as its editor is open.
fn is_task(editor: Editor) -> bool {
    !editor.object.read_untracked()["task"].is_null()
}

/// Whether a run of the pipeline, as it would be saved, can be given a scheduled time.
fn is_dated(editor: Editor) -> bool {
    let config = editor.outcome.read();
    config.pipelines.get(&*editor.name.read()).is_some_and(|pipeline| pipeline.is_dated() && !pipeline.is_streaming())
}

/// Whether the origin, as it would be saved, never has all of its rows.
fn is_streaming(editor: Editor) -> Memo<bool> {
    let live = Live::get();
    Memo::new(move |_| {
        !is_task(editor) && live.config(|config| tidy::is_streaming(config, &editor.object.read()["from"]))
    })
}

/// Whether its rows, as it would be saved, are a gateway's events.
fn is_fed(editor: Editor) -> Memo<bool> {
    Memo::new(move |_| {
        !is_task(editor) && ["source", "listen"].iter().all(|key| editor.object.read()["from"][key].is_null())
    })
}

/// Whether it copies whole tables, as it would be saved.
fn has_tables(editor: Editor) -> Memo<bool> {
    Memo::new(move |_| !editor.object.read()["from"]["tables"].is_null())
}
