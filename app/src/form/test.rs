//! Trying the connection that an editor describes, before it is saved.

use heddle_model::{ConnectionTest, Span};
use leptos::prelude::*;
use serde_json::Value;

use super::{Editor, Trial};
use crate::api::{self, Reply};
use crate::components::{Failure, sentence};
use crate::format;

#[component]
pub fn Test(editor: Editor, label: &'static str, success: &'static str) -> impl IntoView {
    let (trial, tested) = (Trial::new(), RwSignal::new(None::<(Value, Reply<ConnectionTest>)>));
    let test = move |_| {
        let Some((name, source)) = editor.submit() else { return };
        tested.set(None);
        let sent = source.clone();
        trial.run(
            |signal| api::test(editor.kind, name, sent, signal),
            move |reply| match reply {
                Err(problem) if !problem.errors.is_empty() => editor.refused(&problem),
                reply => tested.set(Some((source, reply))),
            },
        );
    };
    // An answer speaks only for the connection that was tested.
    let is_current = move |source: &Value| {
        ["kind", "url", "path", "headers", "auth", "ca_file", "from", "to"]
            .iter()
            .all(|key| source[key] == editor.object.read()[key])
    };
    let outcome = move || match tested.get().filter(|(source, _)| is_current(source))?.1 {
        Ok(ConnectionTest { ok, message, seconds }) => {
            let verdict = if ok {
                format!("{success} in {}. ", format::length(Span::from_seconds(seconds)))
            } else {
                "Failed. ".to_owned()
            };
            let class = if ok { "note ok" } else { "note bad" };
            Some(view! { <p class=class><strong>{verdict}</strong>{sentence(&message)}</p> }.into_any())
        }
        Err(problem) => Some(view! { <Failure problem/> }.into_any()),
    };
    view! {
        <button type="button" data-for="administrator" aria-disabled=move || trial.task.aria_busy() on:click=test>{label}</button>
        " "{trial.cancel_button()}
        <div role="status">
            {move || trial.task.is_busy().then(|| view! { <p class="note plain">"Connecting…"</p> })}{outcome}
        </div>
    }
}
