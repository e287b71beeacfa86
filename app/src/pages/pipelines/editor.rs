//! The editor of a pipeline, and its tabs.

use heddle_model::{Kind, Problem};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::destination::Destination;
use super::is_fed;
use super::next_run::NextRun;
use super::origin::Origin;
use super::preview::{PreviewCard, Previewer, Stage};
use super::run::RunTab;
use super::steps::Steps;
use super::tidy::tidy;
use crate::components::{Missing, Tab, Tabs, link};
use crate::form::{Editor, EditorFrame, Entry, set_key};
use crate::live::Live;
use crate::navigation::Query;

fn is_origin(problem: &Problem) -> bool {
    ["name", "from", "params"].iter().any(|key| problem.is_within(key))
}

fn is_step(problem: &Problem) -> bool {
    problem.is_within("steps")
}

fn is_run(problem: &Problem) -> bool {
    !(is_origin(problem) || is_step(problem) || is_destination(problem))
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
    let Some(editor) = Editor::open(Kind::Pipelines, name, fresh(Live::get()), tidy) else {
        return view! { <div class="page"><Missing what="pipeline" back="pipelines"/></div> }.into_any();
    };
    let (draft, tabs) = (editor.draft, Tabs::new(&["origin", "steps", "destination", "run"]));
    let (previewer, next_run) = (Previewer::new(editor), NextRun::new(editor, tabs));
    let is_fed = is_fed(editor);
    let actions = move || {
        let label = move || if editor.unsaved.get() { "Save and run" } else { "Run now" };
        view! { <Show when=move || !editor.is_new && !is_fed.get()>{next_run.button(label, false)}</Show> }
    };
    let steps_label = Signal::derive(move || match draft.get("steps").as_array() {
        Some(steps) => format!("Steps ({})", steps.len()),
        None => "Steps".to_owned(),
    });
    let membership = move || {
        let trigger = Some(draft.text("trigger")).filter(|trigger| !trigger.is_empty())?;
        Some(view! { <span class="soft">"element of "{link(Kind::Triggers, &trigger)}</span> })
    };
    view! {
        <EditorFrame editor status=move || membership actions>
            <nav class="tabs" aria-label="Pipeline">
                <Tab tabs id="origin" label="Origin" wrong=draft.is_wrong(is_origin)/>
                <Tab tabs id="steps" label=steps_label wrong=draft.is_wrong(is_step)/>
                <Tab tabs id="destination" label="Destination" wrong=draft.is_wrong(is_destination)/>
                <Tab tabs id="run" label="Run" wrong=draft.is_wrong(is_run)/>
            </nav>
            <Show when=move || tabs.is("origin")>
                <div class="columns form-first">
                    <Origin editor previewer/><PreviewCard previewer stage=Stage::Origin/>
                </div>
            </Show>
            <Show when=move || tabs.is("steps")><Steps draft previewer/></Show>
            <Show when=move || tabs.is("destination")>
                <div class="columns form-first">
                    <Destination editor previewer/><PreviewCard previewer stage=Stage::Destination/>
                </div>
            </Show>
            <Show when=move || tabs.is("run")><RunTab editor previewer next_run/></Show>
        </EditorFrame>
    }
    .into_any()
}
