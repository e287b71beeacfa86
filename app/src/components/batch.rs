//! What can be done to several pipelines or triggers at once.

use heddle_model::{BatchAction, BatchEdit, Kind, ProblemDocument, RunRequest};
use leptos::prelude::*;

use super::{Chosen, Prompts, Question, Task, options};
use crate::api::{self, Reply};
use crate::format::counted;
use crate::live::Live;

/// Starting more runs than this asks first.
const RUN_UNASKED: usize = 10;

/// One that cannot start does not keep the others from it.
async fn start_all(kind: Kind, names: Vec<String>) -> Reply<String> {
    let (mut started, mut first_refusal) = (0u64, None);
    for name in &names {
        match api::start_run(kind, name.clone(), RunRequest::default()).await {
            Ok(_) => started += 1,
            Err(problem) => _ = first_refusal.get_or_insert(format!("`{name}`: {}", problem.detail)),
        }
    }
    let told = format!("Started {}", counted(started, "run"));
    first_refusal.map_or(Ok(format!("{told}.")), |why| {
        let detail = format!("{told}, and could not start {}, such as {why}", names.len() as u64 - started);
        Err(ProblemDocument { detail, ..ProblemDocument::default() })
    })
}

pub fn batch_actions(kind: Kind, chosen: Chosen) -> AnyView {
    let (live, task, prompts, target) = (Live::get(), Task::new(), Prompts::get(), RwSignal::new(String::new()));
    let names = move || Vec::from_iter(chosen.get_untracked());
    let these = move || counted(names().len() as u64, kind.noun());
    let these_by_name = move || if names().len() <= 3 { names().join(", ") } else { these() };
    let edit = move |action: BatchAction, verb: &'static str| {
        let trigger = Some(target.get_untracked()).filter(|name| !name.is_empty());
        let told = format!("{verb} {}.", these());
        task.attempt(api::edit_batch(BatchEdit { kind, names: names(), action, trigger }), move |()| {
            live.fetch_config();
            prompts.tell(told);
        });
    };
    let start = Callback::new(move |()| task.attempt(start_all(kind, names()), move |told| prompts.tell(told)));
    let run = move |_| match names().len() > RUN_UNASKED {
        true => {
            let (title, consequence) =
                (format!("Run {}?", these()), "Each gets a run of its own, within the limits of its sources.");
            prompts.ask(Question { title, consequence, yes: "Run them", no: "Cancel", on_yes: start });
        }
        false => start.run(()),
    };
    let on_yes = Callback::new(move |()| edit(BatchAction::Delete, "Deleted"));
    let delete = move |_| {
        let consequence = match kind {
            Kind::Pipelines => "Their tables and their runs stay. Their failed rows are no longer waited for.",
            _ => "Their runs stay. A trigger that still has elements is not deleted.",
        };
        prompts.ask(Question {
            title: format!("Delete {}?", these_by_name()),
            consequence,
            yes: "Delete",
            no: "Keep them",
            on_yes,
        });
    };
    let button = move |label: &'static str, action: BatchAction, verb: &'static str| {
        view! { <button type="button" on:click=move |_| edit(action, verb)>{label}</button> }.into_any()
    };
    let triggers = move || {
        let named = live.names(Kind::Triggers).into_iter().map(|name| (name.clone(), name));
        options([(String::new(), "No trigger".to_owned())].into_iter().chain(named).collect(), &target.get_untracked())
    };
    let own = match kind {
        Kind::Triggers => [button("Enable", BatchAction::Enable, "Enabled"), button("Disable", BatchAction::Disable, "Disabled")],
        _ => [
            view! { <select aria-label="Trigger to move them to" on:change=move |event| target.set(event_target_value(&event))>{triggers}</select> }.into_any(),
            button("Move", BatchAction::Move, "Moved"),
        ],
    };
    view! { <button type="button" on:click=run>"Run"</button>{own}<button type="button" on:click=delete>"Delete"</button> }.into_any()
}
