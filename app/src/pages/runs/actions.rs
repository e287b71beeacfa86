//! Starting, stopping and repeating runs.

use heddle_model::{Kind, RerunRequest, Run, RunRequest, RunStatus, Stop};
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
    let force = Callback::new(move |()| {
        let request = RerunRequest { failed_rows: true, force: true, ..RerunRequest::default() };
        task.attempt(api::rerun(followed.id, request), open);
    });
    let send = move |request| {
        task.run(api::rerun(followed.id, request), move |reply| match reply {
            Ok(run) => open(run),
            Err(problem) if problem.errors.iter().any(|error| error.key == "force") => prompts.ask(Question {
                title: "Write these older rows?".to_owned(),
                consequence: "A later run has written rows since. Where it had a newer version of one of these, the older one takes its place.",
                yes: "Write them",
                no: "Leave them",
                on_yes: force,
            }),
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
    let is_partial = move || run.with(|run| run.status != RunStatus::Succeeded && run.elements.succeeded != 0);
    view! {
        <div class="actions">
            <Show when=move || !is_over.get() && run.read().stopping.is_none()>
                <button
                    type="button" data-for="operator" title="Start nothing new, and let running elements end"
                    on:click=move |_| stop(Stop::Abort)
                >
                    "Abort"
                </button>
            </Show>
            <Show when=move || !is_over.get() && run.read().stopping != Some(Stop::Cancel)>
                <button type="button" data-for="operator" title="Also stop the running elements" on:click=ask_to_cancel>"Cancel"</button>
            </Show>
            <Show when=move || is_over.get() && is_partial()>
                <button type="button" data-for="operator" title="Leave out the elements that succeeded" on:click=move |_| rerun(true)>
                    "Run only what failed"
                </button>
            </Show>
            <Show when=move || is_over.get()>
                <button type="button" data-for="operator" on:click=move |_| rerun(false)>"Run again"</button>
            </Show>
        </div>
    }
}
