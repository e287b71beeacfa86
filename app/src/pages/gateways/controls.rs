//! A gateway's state, and starting and stopping it.

use heddle_model::{GatewayState, GatewayStatus, Problem, StartGateway, Startup, check};
use leptos::prelude::*;
use serde_json::json;

use crate::api;
use crate::components::{Card, Task, pill};
use crate::form::{Draft, Editor, Entry, Text, on_enter};
use crate::live::Live;

pub fn gateway_pill(status: &GatewayStatus) -> AnyView {
    match status.state {
        GatewayState::Stopped => pill("plain", "■", "Stopped"),
        GatewayState::Starting => pill("info", "◐", "Starting"),
        GatewayState::Running if status.error.is_some() => pill("warn", "▲", "Running, with an error"),
        GatewayState::Running => pill("ok", "●", "Running"),
        GatewayState::Stopping => pill("warn", "◐", "Stopping"),
        GatewayState::Failed => pill("bad", "✕", "Failed"),
    }
}

pub fn is_disabled(live: Live, name: &str) -> bool {
    live.config(|config| config.gateways.get(name).is_some_and(|gateway| gateway.startup == Startup::Disabled))
}

/// One button, so that the focus stays on it when Start becomes Stop. An editor is saved before a start.
#[component]
pub fn StartOrStop(name: String, #[prop(optional)] editor: Option<Editor>) -> impl IntoView {
    let (live, task, name) = (Live::get(), Task::new(), StoredValue::new(name));
    let state = Memo::new(move |_| live.gateway(&name.read_value()).state);
    let is_on = move || matches!(state.get(), GatewayState::Starting | GatewayState::Running);
    let is_unsaved = move || editor.is_some_and(|editor| editor.unsaved.get());
    let obstacle = move || match state.get() {
        GatewayState::Stopping => Some("Its active events must finish first"),
        _ if !is_on() && !is_unsaved() && is_disabled(live, &name.read_value()) => Some("Its startup mode is Disabled"),
        _ => None,
    };
    let start = move || task.attempt(api::start_gateway(name.get_value(), StartGateway::default()), drop);
    let press = move |_| match editor {
        _ if obstacle().is_some() => {}
        _ if is_on() => task.attempt(api::stop_gateway(name.get_value()), drop),
        Some(editor) => editor.save_and(start),
        None => start(),
    };
    let label = move || match is_on() {
        true => "Stop",
        false if is_unsaved() => "Save and start",
        false => "Start",
    };
    view! {
        <button
            type="button" data-for="operator" title=obstacle aria-disabled=move || task.aria_busy().or(obstacle().map(|_| "true"))
            aria-label=move || editor.is_none().then(|| format!("{}: {}", label(), name.read_value())) on:click=press
        >{label}</button>
    }
}

/// Starts it for a number of events.
#[component]
pub fn StartInPart(editor: Editor) -> impl IntoView {
    let (task, draft) = (Task::new(), Draft::new(json!({})));
    let request = Memo::new(move |_| {
        let mut problems = Vec::new();
        let start = check::decode::<StartGateway>("", &draft.value.read(), &mut problems).unwrap_or_default();
        problems.iter_mut().for_each(|problem| "events".clone_into(&mut problem.key));
        if problems.is_empty() && start.events.is_none() {
            problems.push(Problem::error("events", "is required"));
        }
        (start, problems)
    });
    Effect::new(move || draft.found.set(request.get().1));
    let start = move || {
        let (start, problems) = request.get();
        draft.found.set(problems);
        if draft.submit() {
            editor.save_and(move || task.attempt(api::start_gateway(editor.name.get(), start), drop));
        }
    };
    view! {
        <Card title="Start for a part of the backlog">
            <div class="fields-in-line short" on:keydown=on_enter(start)>
                <Text
                    at=draft.at("events", "Number of Events") entry=Entry::Number
                    hint="It stops itself after so many, such as 500."
                />
                <button type="button" data-for="operator" aria-disabled=move || task.aria_busy() on:click=move |_| start()>
                    "Start for so many"
                </button>
            </div>
        </Card>
    }
}
