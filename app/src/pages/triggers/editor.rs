//! The editor of a trigger, and its tabs.

use heddle_model::{Config, Kind, RunRequest};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::backfills::Backfills;
use super::dependencies::Dependencies;
use super::elements::Elements;
use super::grid::RunGrid;
use super::settings::Settings;
use crate::api;
use crate::components::*;
use crate::form::{Editor, EditorFrame, set_key};
use crate::format::{count, relative};
use crate::live::Live;
use crate::navigation::{NEW, Navigator};
use crate::pages::runs::{RecentRuns, RunView};

fn tidy(_: &Config, trigger: &mut Value) {
    if trigger["when"]["source"].is_null() {
        set_key(trigger, "when", Value::Null);
    }
}

fn tab_of(key: &str) -> &'static str {
    if matches!(key.split('.').next(), Some("after" | "when")) { "dependencies" } else { "settings" }
}

pub fn trigger_page(name: String) -> impl IntoView {
    let tabs = match name == NEW {
        true => Tabs::new(&["settings", "dependencies"], tab_of),
        false => Tabs::new(&["settings", "elements", "dependencies", "current", "recent", "grid", "backfills"], tab_of),
    };
    let is_hidden = Signal::derive(move || !tabs.is("settings") && !tabs.is("dependencies"));
    let Some(editor) = Editor::open_beside(Kind::Triggers, name, json!({}), tidy, is_hidden) else {
        return view! { <div class="page"><Missing what="trigger" back="triggers"/></div> }.into_any();
    };
    let (live, navigator, task) = (Live::get(), Navigator::get(), Task::new());
    let Editor { draft, name, is_new, .. } = editor;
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
                <Tab tabs id="settings" label="Settings" wrong=draft.is_wrong(|key| tab_of(key) == "settings")/>
                {(!is_new).then(|| view! { <Tab tabs id="elements" label=elements/> })}
                <Tab tabs id="dependencies" label="Dependencies" wrong=draft.is_wrong(|key| tab_of(key) == "dependencies")/>
                <Show when=move || !is_new>
                    <Tab tabs id="current" label="Current Run"/>
                    <Tab tabs id="recent" label="Recent Runs"/>
                    <Tab tabs id="grid" label="Grid"/>
                    <Tab tabs id="backfills" label="Backfills"/>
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
            <Show when=move || tabs.is("grid")><RunGrid trigger=name/></Show>
            <Show when=move || tabs.is("backfills")><Backfills editor/></Show>
        </EditorFrame>
    }
    .into_any()
}
