//! A form for something that is not part of the configuration, and that only the server checks.

use heddle_model::ProblemDocument;
use leptos::ev::SubmitEvent;
use leptos::prelude::*;

use super::{Draft, focus_soon};
use crate::api::Reply;
use crate::components::{Failure, Task};

#[derive(Clone, Copy)]
pub struct SmallForm {
    pub draft: Draft,
    task: Task,
    failure: RwSignal<Option<ProblemDocument>>,
}

impl SmallForm {
    pub fn new(fresh: serde_json::Value) -> Self {
        Self { draft: Draft::new(fresh), task: Task::new(), failure: RwSignal::new(None) }
    }

    /// The server's objections go to their fields.
    pub fn send<T>(self, request: impl Future<Output = Reply<T>> + 'static, then: impl FnOnce(T) + 'static) {
        self.failure.set(None);
        if !self.draft.submit() {
            return;
        }
        self.task.run(request, move |reply| match reply {
            Ok(answer) => {
                self.draft.submitted.set(false);
                then(answer);
            }
            Err(problem) if problem.errors.is_empty() => self.failure.set(Some(problem)),
            Err(problem) => {
                self.draft.refused.set(problem.errors);
                focus_soon("[aria-invalid=true]".to_owned());
            }
        });
    }

    pub fn view(self, label: &'static str, submit: impl Fn() + 'static, fields: AnyView) -> AnyView {
        let submit = move |event: SubmitEvent| {
            event.prevent_default();
            submit();
        };
        view! {
            <form novalidate on:submit=submit>
                {move || self.failure.get().map(|problem| view! { <Failure problem/> })}
                {fields}
                <button class="primary" aria-disabled=move || self.task.aria_busy()>{label}</button>
            </form>
        }
        .into_any()
    }
}
