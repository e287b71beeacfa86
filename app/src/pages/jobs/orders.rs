//! Start, Stop, Balance, Synchronize, Move and Give up.

use heddle_model::{InstanceState, JobPhase};
use leptos::prelude::*;

use crate::api;
use crate::components::{Prompts, Question, Task};
use crate::form::Editor;
use crate::live::Live;

fn is_wanted(live: Live, name: &str) -> bool {
    matches!(live.job(name).status, JobPhase::Activating | JobPhase::Active)
}

/// One button, so that the focus stays on it when Start becomes Stop. An editor is saved before a start.
#[component]
pub fn StartOrStop(name: String, #[prop(optional)] editor: Option<Editor>) -> impl IntoView {
    let (live, task, name) = (Live::get(), Task::new(), StoredValue::new(name));
    let is_on = Memo::new(move |_| is_wanted(live, &name.read_value()));
    let give = move |order: &'static str| task.attempt(api::order_job(name.get_value(), order), drop);
    let press = move |_| match (is_on.get(), editor) {
        (true, _) => give("stop"),
        (false, Some(editor)) => editor.save_and(move || give("start")),
        (false, None) => give("start"),
    };
    let label = move || match is_on.get() {
        true => "Stop",
        false if editor.is_some_and(|editor| editor.unsaved.get()) => "Save and start",
        false => "Start",
    };
    view! {
        <button
            type="button" data-for="operator" aria-disabled=move || task.aria_busy() on:click=press
            aria-label=move || editor.is_none().then(|| format!("{}: {}", label(), name.read_value()))
        >{label}</button>
    }
}

#[component]
pub fn Orders(editor: Editor) -> impl IntoView {
    let (live, task, prompts, name) = (Live::get(), Task::new(), Prompts::get(), editor.name);
    // An order that changes nothing would otherwise seem not to have been heard.
    let give = move |order: &'static str, done: &'static str, needless: &'static str| {
        editor.save_and(move || {
            let before = live.job(&name.read());
            task.attempt(api::order_job(name.get(), order), move |after| {
                let is_same = (before.instances, before.status) == (after.instances, after.status);
                prompts.tell(if is_same { needless } else { done }.to_owned());
            });
        });
    };
    let has_failover = move || editor.draft.get("failover") == true;
    let on_yes = Callback::new(move |()| give("move", "Moving.", "No other collector can take it yet."));
    let ask_to_move = move |_| {
        prompts.ask(Question {
            title: format!("Move {} without its offsets?", name.get()),
            consequence: "It reads the other collector's files. Where these are the same files, their rows are sent twice; \
                          tick Shared on the folder instead. What it has not read on its old collector stays there.",
            yes: "Move it",
            no: "Keep waiting",
            on_yes,
        });
    };
    let give_up = Callback::new(move |()| task.attempt(api::order_job(name.get(), "give_up"), drop));
    let ask_to_give_up = move |_| {
        prompts.ask(Question {
            title: format!("Give up the unreachable instances of {}?", name.get()),
            consequence: "Do so only if their collector is really down: one that is only cut off goes on working. When it \
                          returns it drops what it has not delivered. Files are then read again from the saved offsets, \
                          but events that a listener took are lost.",
            yes: "Give them up",
            no: "Keep waiting",
            on_yes: give_up,
        });
    };
    let is_unreachable =
        move || live.job(&name.read()).instances.iter().any(|one| one.state == InstanceState::Unreachable);
    view! {
        <Show when=is_unreachable><button type="button" data-for="operator" on:click=ask_to_give_up>"Give up"</button></Show>
        <Show when=move || is_wanted(live, &name.read())>
            <Show when=move || !live.job(&name.read()).stranded_on.is_empty()>
                <button type="button" data-for="operator" title="Start on another collector, without the offsets" on:click=ask_to_move>
                    "Move"
                </button>
            </Show>
            <Show when=has_failover>
                <button
                    type="button" data-for="operator" title="Move instances to collectors that run at least two pipelines fewer"
                    on:click=move |_| give("balance", "Moving instances.", "Balanced: no instance needs to move.")
                >"Balance"</button>
            </Show>
            <button
                type="button" data-for="operator" title="Bring the instances in line with the job, its pipeline, its sources and the collectors' labels"
                on:click=move |_| give("synchronize", "Synchronizing.", "Synchronized: no instance was changed.")
            >"Synchronize"</button>
        </Show>
        <StartOrStop name=name.get_untracked() editor/>
    }
}
