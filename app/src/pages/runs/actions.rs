//! Starting, stopping and repeating runs.

use heddle_model::{CursorAnswer, Kind, RerunRequest, Run, RunRequest, RunStatus, Stop};
use leptos::prelude::*;

use super::followed::Followed;
use crate::api;
use crate::components::{Prompts, Question, Task};
use crate::form::Editor;
use crate::navigation::{LeaveGuard, Navigator, run_href};

/// Starts a run and opens it.
#[component]
pub fn StartButton(kind: Kind, name: String, #[prop(optional)] primary: bool) -> impl IntoView {
    let (task, navigator) = (Task::new(), Navigator::get());
    let label = format!("Run now: {name}");
    let start = move |_| {
        task.attempt(api::start_run(kind, name.clone(), RunRequest::default()), move |run| {
            navigator.go(&run_href(run.id))
        });
    };
    view! { <button type="button" data-for="operator" class:primary=primary aria-label=label on:click=start>"Run now"</button> }
}

/// Repeats a run. The editor of a pipeline shows the new run by itself; elsewhere it is opened.
pub(super) fn repeater(
    followed: Followed,
    editor: Option<Editor>,
) -> impl Fn(RerunRequest) + Copy + Send + Sync + 'static {
    let (task, navigator, guard) = (Task::new(), Navigator::get(), expect_context::<LeaveGuard>());
    let prompts = Prompts::get();
    let open = move |run: Run| {
        if editor.is_none() {
            navigator.go(&run_href(run.id));
        }
    };
    let send = move |request: RerunRequest| {
        let (is_of_rows, forced) = (request.failed_rows, RerunRequest { force: true, ..request.clone() });
        let on_yes = Callback::new(move |()| task.attempt(api::rerun(followed.id, forced.clone()), open));
        task.run(api::rerun(followed.id, request), move |reply| match reply {
            Ok(run) => open(run),
            Err(problem) if problem.errors.iter().any(|error| error.key == "force") => {
                prompts.ask(match is_of_rows || !problem.errors.iter().any(|error| error.message.contains("snapshot")) {
                    true => Question {
                        title: "Write these older rows?".to_owned(),
                        consequence: "A later run has written rows since. Where it had one of these, that row is written \
                                      twice, or its older version takes the place of the newer.",
                        yes: "Write them",
                        no: "Leave them",
                        on_yes,
                    },
                    false => Question {
                        title: "Overwrite this run's snapshots?".to_owned(),
                        consequence: "Its reports would get today's figures under the old time. \
                                      Run now takes a new snapshot, and leaves the old one.",
                        yes: "Overwrite them",
                        no: "Keep them",
                        on_yes,
                    },
                });
            }
            Err(problem) => prompts.complain(&problem),
        });
    };
    move |request| match editor {
        // What was mended for these rows must be saved before they run again.
        Some(editor) => editor.save_and(move || send(request)),
        None if guard.release() => send(request),
        None => {}
    }
}

#[component]
pub fn RunActions(followed: Followed, editor: Option<Editor>) -> impl IntoView {
    let Followed { id, run, is_over, .. } = followed;
    let (task, prompts) = (Task::new(), Prompts::get());
    let stop = move |stop: Stop| task.attempt(api::stop_run(id, stop), drop);
    let cancel = Callback::new(move |()| stop(Stop::Cancel));
    let ask_to_cancel = move |_| {
        prompts.ask(Question {
            title: format!("Cancel {} #{id}?", run.read().name()),
            consequence: "Running elements are stopped at once, and the others do not start.",
            yes: "Cancel the run",
            no: "Let it run",
            on_yes: cancel,
        });
    };
    let repeat = repeater(followed, editor);
    let rerun = move |failed_elements: bool| repeat(RerunRequest { failed_elements, ..RerunRequest::default() });
    // A backfill repeats its own.
    let can_repeat = move || is_over.get() && run.read().backfill.is_none();
    let is_partial = move || run.with(|run| run.status != RunStatus::Succeeded && run.elements.succeeded != 0);
    view! {
        <div class="actions">
            <Show when=move || !is_over.get() && run.read().stopping.is_none()>
                <button
                    type="button" data-for="operator" title="Start nothing new, and let what is under way end"
                    on:click=move |_| stop(Stop::Abort)
                >
                    "Abort"
                </button>
            </Show>
            <Show when=move || !is_over.get() && run.read().stopping != Some(Stop::Cancel)>
                <button type="button" data-for="operator" title="Also stop the running elements" on:click=ask_to_cancel>"Cancel"</button>
            </Show>
            <Show when=move || can_repeat() && is_partial()>
                <button type="button" data-for="operator" title="Leave out the elements that succeeded" on:click=move |_| rerun(true)>
                    "Run only what failed"
                </button>
            </Show>
            <Show when=can_repeat>
                <button type="button" data-for="operator" on:click=move |_| rerun(false)>"Run again"</button>
            </Show>
        </div>
    }
}

/// The choices of each element that has asked about its cursor. An answer runs that pipeline alone.
#[component]
pub fn CursorAnswers(followed: Followed, editor: Option<Editor>) -> impl IntoView {
    const MOST_SHOWN: usize = 20;
    let (task, navigator) = (Task::new(), Navigator::get());
    let questions = Memo::new(move |_| {
        followed.elements(|all| {
            let asked =
                all.values().filter_map(|one| Some((one.name.clone(), CursorAnswer::offered_in(one.error.as_ref()?))));
            asked.filter(|(_, answers)| !answers.is_empty()).take(MOST_SHOWN).collect::<Vec<_>>()
        })
    });
    let button = move |name: &str, answer: CursorAnswer| {
        let label = match answer {
            CursorAnswer::Keep => "Go on from the saved cursor",
            CursorAnswer::Reset => "Write all rows again",
            CursorAnswer::Replace => "Replace the rows that are there",
            CursorAnswer::Force => "Add all rows again",
        };
        let name = name.to_owned();
        let start = move |_| {
            let Run { params, backdated, scheduled_time, .. } = followed.run.get();
            let at = backdated.then(|| scheduled_time.to_string());
            let request = RunRequest { params, at, ..RunRequest::answering(answer) };
            task.attempt(
                api::start_run(Kind::Pipelines, heddle_model::pipeline_name(&name).to_owned(), request),
                move |run| {
                    if editor.is_none() {
                        navigator.go(&run_href(run.id));
                    }
                },
            );
        };
        view! { <button type="button" on:click=start>{label}</button> }
    };
    move || {
        let row = |(name, answers): (String, Vec<CursorAnswer>)| {
            let buttons = answers.into_iter().map(|answer| button(&name, answer)).collect_view();
            let label = format!("The cursor of {name}");
            view! { <div class="toolbar" role="group" aria-label=label data-for="operator"><strong>{name}</strong>{buttons}</div> }
        };
        questions.get().into_iter().filter(|_| followed.is_over.get()).map(row).collect_view()
    }
}
