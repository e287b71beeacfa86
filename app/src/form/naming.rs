//! Renaming the object of an editor, and duplicating it.

use heddle_model::{Kind, Problem};
use leptos::html::Dialog;
use leptos::prelude::*;
use serde_json::json;

use super::leading::guessed_label;
use super::{Draft, Editor, Text, on_enter};
use crate::api;
use crate::components::Failure;
use crate::format::capitalised;
use crate::navigation::object_href;

#[derive(Clone, Copy, PartialEq)]
enum Deed {
    Rename,
    Duplicate,
}

impl Deed {
    fn route(self) -> &'static str {
        if self == Self::Rename { "rename" } else { "duplicate" }
    }

    fn consequence(self, kind: Kind) -> &'static str {
        match (self, kind) {
            (Self::Rename, Kind::Pipelines) => {
                "It keeps its history, its cursor and its table, and what refers to it is mended."
            }
            (Self::Rename, Kind::Gateways) => {
                "It keeps its queue and its token. Senders by HTTP must use the new name in their URL."
            }
            (Self::Rename, Kind::Collectors) => "Its process must then be started with the new name and a new token.",
            (Self::Rename, Kind::CiTypes) => "Pipelines and other types are mended. Bulks must use the new name.",
            (Self::Rename, _) => "It keeps its history, and what refers to it is mended.",
            (_, Kind::Pipelines) => {
                "The copy is in no trigger, and gets a table or a file of its own. An API, the topology and the \
                 targets of Write steps stay the same."
            }
            (_, Kind::Triggers) => "The copy is not enabled and has no elements, since a pipeline has one trigger.",
            (_, Kind::Gateways) => "The copy feeds the same pipeline, but is stopped and has no port or token yet.",
            (_, Kind::Jobs) => "The copy is stopped and has no offsets. Once started, it writes to the same place.",
            (_, Kind::Notifiers) => "The copy has the same secrets, and at once sends its notices to the same place.",
            (_, Kind::Sources) => "The copy has the same secrets, and counts its own threads and requests.",
            _ => "The copy has the same settings, and no history.",
        }
    }
}

/// Both act on what is saved, so they make way for Discard while there are unsaved changes.
#[component]
pub fn NamingButtons(editor: Editor) -> impl IntoView {
    let chosen = RwSignal::new(None::<Deed>);
    let button = move |deed: Deed| {
        view! { <button type="button" on:click=move |_| chosen.set(Some(deed))>{capitalised(deed.route())}</button> }
    };
    let is_offered = move || {
        editor.kind != Kind::Settings
            && editor.current.read().is_some()
            && !editor.unsaved.get()
            && editor.lock().is_none()
    };
    view! {
        <Show when=is_offered>{[Deed::Rename, Deed::Duplicate].map(button)}</Show>
        {move || chosen.get().map(|deed| untrack(|| dialog(editor, deed, chosen)))}
    }
}

fn dialog(editor: Editor, deed: Deed, chosen: RwSignal<Option<Deed>>) -> AnyView {
    let Editor { kind, live, prompts, navigator, task, .. } = editor;
    let (from, verb) = (editor.name.get(), capitalised(deed.route()));
    let draft = Draft::new(json!({ "name": if deed == Deed::Rename { from.clone() } else { format!("{from}_copy") } }));
    let (dialog, failure) = (NodeRef::<Dialog>::new(), RwSignal::new(None));
    Effect::new(move || drop(dialog.get().map(|dialog| dialog.show_modal())));
    let close = move || _ = dialog.get_untracked().map(|dialog| dialog.close());
    let send = move || {
        let (from, to) = (editor.name.get(), draft.text("name"));
        let version = editor.base.read().as_ref().map_or(0, |base| base.version);
        // Not in the task's `then`, since a rename may have taken this view away by the time of the answer.
        let request = async move {
            let (applied, stored) = api::name_anew(deed.route(), kind, &from, &to, version).await?;
            live.changed(kind, &to, Some(&stored));
            let done = if deed == Deed::Rename { format!("Renamed {from} to {to}.") } else { format!("Made {to}.") };
            let note = |warning: &Problem| {
                let key = warning.key.strip_prefix(&kind.key(&to)).unwrap_or_default();
                format!(" {} {}.", if key.is_empty() { to.clone() } else { guessed_label(key) }, warning.message)
            };
            match String::from_iter(applied.warnings.iter().map(note)) {
                notes if notes.is_empty() => prompts.tell(done),
                notes => prompts.point_out(done + &notes),
            }
            let href = object_href(kind, &to);
            if deed == Deed::Rename {
                navigator.replace(&href)
            } else {
                navigator.go(&href)
            }
            api::Reply::Ok(())
        };
        task.run(request, move |reply| match reply {
            Ok(()) => {}
            Err(problem) if problem.errors.iter().any(|error| error.key == "name") => {
                failure.try_set(None);
                draft.submitted.try_set(true);
                draft.refused.try_set(problem.errors);
            }
            Err(problem) => drop(failure.try_set(Some(problem))),
        });
    };
    view! {
        <dialog node_ref=dialog aria-labelledby="naming" on:close=move |_| chosen.set(None) on:keydown=on_enter(send)>
            <h2 id="naming">{verb.clone()}" the "{kind.noun()}" "{from}</h2>
            <p>{deed.consequence(kind)}</p>
            <Text at=draft.at("name", "New Name")/>
            {move || failure.get().map(|problem| view! { <Failure problem/> })}
            <div class="actions">
                <button type="button" on:click=move |_| close()>"Cancel"</button>
                <button type="button" class="primary" aria-disabled=move || task.aria_busy() on:click=move |_| send()>{verb}</button>
            </div>
        </dialog>
    }
    .into_any()
}
