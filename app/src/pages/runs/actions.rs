//! Starting, stopping and repeating runs.

use heddle_model::{Kind, Run, RunRequest, RunStatus, Stop};
use leptos::prelude::*;

use super::followed::Followed;
use crate::api;
use crate::components::{Prompts, Question, Task};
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
    view! { <button type="button" class:primary=primary aria-label=label on:click=start>"Run now"</button> }
}

#[component]
pub fn RunActions(followed: Followed) -> impl IntoView {
    let Followed { id, run, is_over, .. } = followed;
    let (task, prompts, navigator, guard) =
        (Task::new(), Prompts::get(), Navigator::get(), expect_context::<LeaveGuard>());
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
    let rerun = move |only_failed: bool| {
        if guard.release() {
            task.attempt(api::rerun(id, only_failed), move |run: Run| navigator.go(&run_href(run.id)));
        }
    };
    let is_partial = move || run.with(|run| run.status != RunStatus::Succeeded && run.elements.succeeded != 0);
    view! {
        <div class="actions">
            <Show when=move || !is_over.get() && run.read().stopping.is_none()>
                <button
                    type="button" title="Start nothing new, and let running elements end"
                    on:click=move |_| stop(Stop::Abort)
                >
                    "Abort"
                </button>
            </Show>
            <Show when=move || !is_over.get() && run.read().stopping != Some(Stop::Cancel)>
                <button type="button" title="Also stop the running elements" on:click=ask_to_cancel>"Cancel"</button>
            </Show>
            <Show when=move || is_over.get() && is_partial()>
                <button type="button" title="Leave out the elements that succeeded" on:click=move |_| rerun(true)>
                    "Run only what failed"
                </button>
            </Show>
            <Show when=move || is_over.get()>
                <button type="button" on:click=move |_| rerun(false)>"Run again"</button>
            </Show>
        </div>
    }
}
