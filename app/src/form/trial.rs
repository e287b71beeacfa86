//! A request that may take long, such as a connection test or a preview, and that the user can give up.

use leptos::prelude::*;
use web_sys::{AbortController, AbortSignal};

use crate::components::Task;

#[derive(Clone, Copy)]
pub struct Trial {
    pub task: Task,
    controller: StoredValue<Option<AbortController>, LocalStorage>,
}

impl Trial {
    pub fn new() -> Self {
        let trial = Self { task: Task::new(), controller: StoredValue::new_local(None) };
        on_cleanup(move || trial.cancel());
        trial
    }

    /// `then` is not called for a request that was cancelled.
    pub fn run<Answer: Future + 'static>(
        self,
        request: impl FnOnce(AbortSignal) -> Answer,
        then: impl FnOnce(Answer::Output) + 'static,
    ) {
        let Some(controller) = AbortController::new().ok().filter(|_| !self.task.is_busy()) else { return };
        let signal = controller.signal();
        self.controller.set_value(Some(controller));
        self.task.run(request(signal.clone()), move |reply| {
            if !signal.aborted() {
                then(reply);
            }
        });
    }

    /// The server stops the work when the request goes away, which frees the source's thread.
    fn cancel(self) {
        self.controller.try_get_value().flatten().inspect(|controller| controller.abort());
    }

    pub fn cancel_button(self) -> AnyView {
        view! { <button type="button" hidden=move || !self.task.is_busy() on:click=move |_| self.cancel()>"Cancel"</button> }
            .into_any()
    }
}
