//! The editor of a pipeline, and its tabs.

use heddle_model::{Kind, WAREHOUSE};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::destination::Destination;
use super::next_run::NextRun;
use super::origin::Origin;
use super::preview::{PreviewCard, Previewer, Stage};
use super::run::RunTab;
use super::steps::Steps;
use super::table_picker::TablePicker;
use super::table_plan::PlanCard;
use super::task::TaskTab;
use super::tidy::tidy;
use super::{has_tables, is_fed, is_task};
use crate::api;
use crate::components::{Missing, Tab, Tabs, Task, link};
use crate::form::{Editor, EditorFrame, Entry, set_key};
use crate::live::Live;
use crate::navigation::{Navigator, Query, run_href};
use crate::pages::runs::PipelineHistory;

fn tab_of(key: &str) -> &'static str {
    match key.split('.').next().unwrap_or_default() {
        "name" | "from" | "params" | "sample_events" => "origin",
        "steps" => "steps",
        "to" | "tables" | "element" | "keep" | "calendar" | "expect" => "destination",
        _ => "run",
    }
}

fn tab_of_task(key: &str) -> &'static str {
    if matches!(key.split('.').next(), Some("name" | "task" | "params" | "element")) { "task" } else { "run" }
}

/// A new pipeline or task, in the trigger that the address names, and on the only source if there is but one.
fn fresh(live: Live) -> Value {
    let mut pipeline = json!({});
    set_key(&mut pipeline, "trigger", Entry::Text.read(&Query::url().get("trigger")));
    if !Query::url().get("task").is_empty() {
        set_key(&mut pipeline, "task.source", WAREHOUSE.into());
    } else if let source @ Value::String(_) = Entry::Text.read(&Query::url().get("tables_of")) {
        set_key(&mut pipeline, "from", json!({ "source": source, "tables": ["*"] }));
    } else if let file @ Value::String(_) = Entry::Text.read(&Query::url().get("file")) {
        set_key(&mut pipeline, "from", json!({ "source": Query::url().get("source"), "file": file }));
    } else if let [only] = live.names(Kind::Sources).as_slice() {
        set_key(&mut pipeline, "from.source", only.as_str().into());
    }
    pipeline
}

pub fn pipeline_page(name: String) -> impl IntoView {
    let Some(editor) = Editor::open(Kind::Pipelines, name, fresh(Live::get()), tidy) else {
        return view! { <div class="page"><Missing what="pipeline" back="pipelines"/></div> }.into_any();
    };
    let (draft, is_task) = (editor.draft, is_task(editor));
    let (ids, tab_of): (&[_], fn(&str) -> _) = match is_task {
        true => (&["task", "run", "history"], tab_of_task),
        false => (&["origin", "steps", "destination", "run", "history"], tab_of),
    };
    let tabs = Tabs::new(ids, tab_of);
    let tab = move |id, label: Signal<String>| {
        ids.contains(&id).then(|| view! { <Tab tabs id label wrong=draft.is_wrong(move |key| tab_of(key) == id)/> })
    };
    let (previewer, next_run) = (Previewer::new(editor), NextRun::new(editor, tabs));
    let (is_fed, has_tables) = (is_fed(editor), has_tables(editor));
    let actions = move || {
        let label = move || if editor.unsaved.get() { "Save and run" } else { "Run now" };
        view! {
            <Show when=move || !editor.is_new && !is_fed.get()><VerifyButton editor/>{next_run.button(label, false)}</Show>
        }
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
                {tab("task", "Task".into())}
                {tab("origin", "Origin".into())}
                <Show when=move || !has_tables.get()>{tab("steps", steps_label)}</Show>
                {tab("destination", "Destination".into())}
                {tab("run", "Run".into())}
                {(!editor.is_new).then(|| view! { <Tab tabs id="history" label="History"/> })}
            </nav>
            <Show when=move || tabs.is("task")><TaskTab editor previewer/></Show>
            <Show when=move || tabs.is("origin")>
                <div class="columns form-first">
                    <Origin editor previewer/>
                    <Show when=move || has_tables.get() fallback=move || view! { <PreviewCard previewer stage=Stage::Origin/> }>
                        <Show when=|| crate::session::may(heddle_model::Scope::Edit)><TablePicker from=draft.inside("from")/></Show>
                    </Show>
                </div>
            </Show>
            <Show when=move || tabs.is("steps")><Steps editor previewer/></Show>
            <Show when=move || tabs.is("destination")>
                <div class="columns form-first">
                    <Destination editor previewer/>
                    <Show when=move || has_tables.get() fallback=move || view! { <PreviewCard previewer stage=Stage::Destination/> }>
                        <PlanCard editor/>
                    </Show>
                </div>
            </Show>
            <Show when=move || tabs.is("run")><RunTab editor previewer next_run/></Show>
            <Show when=move || tabs.is("history") && !editor.is_new><PipelineHistory name=editor.name/></Show>
        </EditorFrame>
    }
    .into_any()
}

#[component]
fn VerifyButton(editor: Editor) -> impl IntoView {
    let (live, task, navigator) = (Live::get(), Task::new(), Navigator::get());
    let is_possible = move || {
        live.config(|config| {
            config.pipelines.get(&*editor.name.read()).is_some_and(|own| config.obstacle_to_verifying(own).is_none())
        })
    };
    let verify = move |_| {
        editor
            .save_and(move || task.attempt(api::verify(editor.name.get()), move |run| navigator.go(&run_href(run.id))));
    };
    view! {
        <Show when=is_possible>
            <button
                type="button" data-for="operator" title="Compares the destination with the origin, value by value"
                aria-disabled=move || task.aria_busy() on:click=verify
            >"Verify"</button>
        </Show>
    }
}
