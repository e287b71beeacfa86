//! The token of one object, which is shown once, inside a command that uses it.

use heddle_model::{IssuedToken, Kind};
use js_sys::{Function, Reflect};
use leptos::html::Textarea;
use leptos::prelude::*;
use wasm_bindgen::JsCast;

use super::{Prompts, Question, Task};
use crate::form::focus_soon;
use crate::{api, session};

#[derive(Clone, Copy)]
pub struct Tokens {
    kind: Kind,
    /// The latest one, with the name of its object.
    issued: RwSignal<Option<(String, String)>>,
    task: Task,
    prompts: Prompts,
}

impl Tokens {
    pub fn new(kind: Kind) -> Self {
        Self { kind, issued: RwSignal::new(None), task: Task::new(), prompts: Prompts::get() }
    }

    pub fn issue(self, name: String) {
        self.task.attempt(api::issue_token(self.kind, name.clone()), move |IssuedToken { token }| {
            self.issued.set(Some((name, token)));
            focus_soon(".command button".to_owned());
        });
    }

    pub fn of(self, name: &str) -> Option<String> {
        self.issued.get().filter(|(owner, _)| owner == name).map(|(_, token)| token)
    }

    /// `loss` says what becomes of whoever has the token that ends.
    pub fn buttons(self, name: Memo<String>, loss: &'static str) -> AnyView {
        let renew = Callback::new(move |()| self.issue(name.get()));
        let revoke = Callback::new(move |()| {
            self.task.attempt(api::revoke_token(self.kind, name.get()), move |()| {
                self.issued.set(None);
                self.prompts.tell(format!("Revoked the token of {}.", name.get()));
            });
        });
        let button = move |label: &'static str, verb: &'static str, yes: &'static str, on_yes: Callback<()>| {
            let ask = move |_| {
                let title = format!("{verb} the token of {}?", name.get());
                self.prompts.ask(Question { title, consequence: loss, yes, no: "Keep it", on_yes });
            };
            view! { <button type="button" data-for="administrator" aria-disabled=move || self.task.aria_busy() on:click=ask>{label}</button> }
        };
        view! { {button("New token", "Replace", "Make a new token", renew)}{button("Revoke token", "Revoke", "Revoke", revoke)} }
            .into_any()
    }
}

/// A word that a POSIX shell takes as it is.
pub fn shell_word(word: &str) -> String {
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:/".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// The Clipboard API is missing on plain HTTP, where this still works.
fn copy_selection() -> Option<bool> {
    let command: Function = Reflect::get(&document(), &"execCommand".into()).ok()?.dyn_into().ok()?;
    command.call1(&document(), &"copy".into()).ok()?.as_bool()
}

#[component]
pub fn Command(text: String, purpose: &'static str) -> impl IntoView {
    let (area, prompts) = (NodeRef::<Textarea>::new(), Prompts::get());
    // The page stays behind the login form, where whoever comes by could read it.
    let text = move || session::current().map(|_| text.clone()).unwrap_or_default();
    let copy = move |_| {
        area.get_untracked().inspect(|area| area.select());
        let done = if copy_selection() == Some(true) { "Copied." } else { "Selected. Press Ctrl+C to copy it." };
        prompts.tell(done.to_owned());
    };
    view! {
        <div class="note info command">
            <p>{purpose}" "<strong>"The token is shown only this once."</strong></p>
            <textarea class="code" readonly rows="2" aria-label="Command" node_ref=area prop:value=text></textarea>
            <button type="button" on:click=copy>"Copy"</button>
        </div>
    }
}
