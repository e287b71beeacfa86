//! The editor of a trigger, and its tabs.

use heddle_model::{Config, Kind, Problem, RunRequest};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::dependencies::Dependencies;
use super::elements::Elements;
use super::settings::Settings;
use crate::api;
use crate::components::*;
use crate::form::{Editor, EditorFrame, set_key};
use crate::format::{count, relative};
use crate::live::Live;
use crate::navigation::Navigator;
use crate::pages::runs::{RecentRuns, RunView};

fn tidy(_: &Config, trigger: &mut Value) {
    if trigger["when"]["source"].is_null() {
        set_key(trigger, "when", Value::Null);
    }
}

fn is_dependency(problem: &Problem) -> bool {
    problem.is_within("after") || problem.is_within("when")
}

pub fn trigger_page(name: String) -> impl IntoView {
    let Some(editor) = Editor::open(Kind::Triggers, name, json!({}), tidy) else {
        return view! { <div class="page"><Missing what="trigger" back="triggers"/></div> }.into_any();
    };
    let (live, navigator, task) = (Live::get(), Navigator::get(), Task::new());
    let Editor { draft, name, is_new, .. } = editor;
    let tabs = Tabs::new(if is_new {
        &["settings", "dependencies"]
    } else {
        &["settings", "elements", "dependencies", "current", "recent"]
    });
    let status = Memo::new(move |_| live.trigger(&name.read()));
    let run_now = move |_| {
        editor.save_and(move || {
            let request = api::start_run(Kind::Triggers, name.get(), RunRequest::default());
            task.attempt(request, move |_| navigator.go(&tabs.href("current")));
        });
    };
    let enabled = move || {
        live.config(|config| {
            config.triggers.get(&*name.read()).filter(|_| !is_new).map(|trigger| enabled_pill(trigger.enabled))
        })
    };
    let actions = move || {
        let label = move || if editor.unsaved.get() { "Save and run" } else { "Run now" };
        (!is_new).then(
            || view! { <button type="button" data-for="operator" aria-disabled=move || task.aria_busy() on:click=run_now>{label}</button> },
        )
    };
    let elements = Signal::derive(move || {
        format!("Elements ({})", count(live.config(|config| config.elements(&name.read()).count() as u64)))
    });
    let overdue = move || {
        let pending = status.get().pending.filter(|_| !is_new)?;
        Some(view! {
            <p class="note warn">
                <strong>"A firing was due "{relative(pending.since, live.now())}". "</strong>
                {reason(&pending.waiting)}
            </p>
        })
    };
    let shown_run = move || status.with(|status| status.current_run.or(status.last_run.map(|last| last.id)));
    view! {
        <EditorFrame editor status=move || enabled actions>
            <nav class="tabs" aria-label="Trigger">
                <Tab tabs id="settings" label="Settings" wrong=draft.is_wrong(|problem| !is_dependency(problem))/>
                {(!is_new).then(|| view! { <Tab tabs id="elements" label=elements/> })}
                <Tab tabs id="dependencies" label="Dependencies" wrong=draft.is_wrong(is_dependency)/>
                <Show when=move || !is_new>
                    <Tab tabs id="current" label="Current Run"/>
                    <Tab tabs id="recent" label="Recent Runs"/>
                </Show>
            </nav>
            {overdue}
            <Show when=move || tabs.is("settings")><Settings editor tabs/></Show>
            <Show when=move || tabs.is("elements")><Elements trigger=name/></Show>
            <Show when=move || tabs.is("dependencies")><Dependencies editor/></Show>
            <Show when=move || tabs.is("current")>
                {keyed(shown_run, |id| match id {
                    Some(id) => view! { <RunView id/> }.into_any(),
                    None => view! { <Card>{empty("This trigger has not run yet.")}</Card> }.into_any(),
                })}
            </Show>
            <Show when=move || tabs.is("recent")><RecentRuns of="trigger" name=name.get_untracked()/></Show>
        </EditorFrame>
    }
    .into_any()
}
