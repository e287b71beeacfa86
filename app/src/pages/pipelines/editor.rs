//! The editor of a pipeline, and its tabs.

use heddle_model::{Config, Kind, Problem, RunId, RunRequest, SourceKind, check};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::destination::Destination;
use super::origin::Origin;
use super::preview::{PreviewCard, Previewer};
use super::run::RunTab;
use crate::api;
use crate::components::{Missing, Tab, Tabs, Task, link};
use crate::form::{Draft, Editor, EditorFrame, Entry, set_key};
use crate::live::Live;
use crate::navigation::{Navigator, Query};

fn tidy(config: &Config, pipeline: &mut Value) {
    let mut meaningless: Vec<String> = Vec::new();
    if let Some(kind) = pipeline["from"]["source"].as_str().and_then(|source| config.source_kind(source)) {
        let keys = SourceKind::ALL.iter().flat_map(|other| other.origin_keys());
        meaningless.extend(keys.filter(|key| !kind.origin_keys().contains(key)).map(|key| format!("from.{key}")));
    }
    let element = pipeline["element"].as_str().unwrap_or("dataset");
    let conditional = [
        ("keep", element == "report"),
        ("calendar", element == "metric"),
        ("to.mode", element == "dataset"),
        ("to.key", element == "dataset" && pipeline["to"]["mode"] == "upsert"),
        ("after", !pipeline["trigger"].is_null()),
    ];
    meaningless.extend(conditional.iter().filter(|(_, applies)| !applies).map(|(key, _)| key.to_string()));
    meaningless.iter().for_each(|key| set_key(pipeline, key, Value::Null));
}

fn is_origin(problem: &Problem) -> bool {
    ["name", "from", "params"].iter().any(|key| problem.is_within(key))
}

fn is_destination(problem: &Problem) -> bool {
    ["to", "element", "keep", "calendar"].iter().any(|key| problem.is_within(key))
}

/// A new pipeline, in the trigger that the address names, and on the only source if there is but one.
fn fresh(live: Live) -> Value {
    let mut pipeline = json!({});
    set_key(&mut pipeline, "trigger", Entry::Text.read(&Query::url().get("trigger")));
    if let [only] = live.names(Kind::Sources).as_slice() {
        set_key(&mut pipeline, "from.source", only.as_str().into());
    }
    pipeline
}

pub fn pipeline_page(name: String) -> impl IntoView {
    let (live, navigator, task) = (Live::get(), Navigator::get(), Task::new());
    let Some(editor) = Editor::open(Kind::Pipelines, name, fresh(live), tidy) else {
        return view! { <div class="page"><Missing what="pipeline" back="pipelines"/></div> }.into_any();
    };
    let (draft, tabs, previewer) = (editor.draft, Tabs::new(&["origin", "destination", "run"]), Previewer::new(editor));
    let (request, started) = (Draft::new(json!({})), RwSignal::new(None::<RunId>));
    let run_request = move || serde_json::from_value::<RunRequest>(request.value.get()).unwrap_or_default();
    Effect::new(move || request.found.set(check::params("params", &run_request().params)));
    let run_now = move |_| {
        if !request.submit() {
            return navigator.go(&tabs.href("run"));
        }
        editor.save_and(move || {
            task.attempt(api::start_run(Kind::Pipelines, editor.name.get(), run_request()), move |run| {
                started.set(Some(run.id));
                navigator.go(&tabs.href("run"));
            });
        });
    };
    let actions = move || {
        let label = move || if editor.unsaved.get() { "Save and run" } else { "Run now" };
        (!editor.is_new).then(
            || view! { <button type="button" aria-disabled=move || task.aria_busy() on:click=run_now>{label}</button> },
        )
    };
    let membership = move || {
        let trigger = Some(draft.text("trigger")).filter(|trigger| !trigger.is_empty())?;
        Some(view! { <span class="soft">"element of "{link(Kind::Triggers, &trigger)}</span> })
    };
    view! {
        <EditorFrame editor status=move || membership actions>
            <nav class="tabs" aria-label="Pipeline">
                <Tab tabs id="origin" label="Origin" wrong=draft.is_wrong(is_origin)/>
                <Tab tabs id="destination" label="Destination" wrong=draft.is_wrong(is_destination)/>
                <Tab
                    tabs id="run" label="Run"
                    wrong=draft.is_wrong(|problem| !is_origin(problem) && !is_destination(problem))
                />
            </nav>
            <Show when=move || !tabs.is("run")>
                <div class="columns form-first">
                    <div class="stack">
                        <Show when=move || tabs.is("origin")><Origin editor/></Show>
                        <Show when=move || tabs.is("destination")><Destination editor/></Show>
                    </div>
                    <PreviewCard previewer/>
                </div>
            </Show>
            <Show when=move || tabs.is("run")><RunTab editor request started/></Show>
        </EditorFrame>
    }
    .into_any()
}
