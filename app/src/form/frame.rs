//! What every editor has around its fields: the title, Save and Delete, and what stands in the way of saving.

use heddle_model::{Kind, Problem};
use leptos::ev::SubmitEvent;
use leptos::prelude::*;

use super::editor::NAME;
use super::leading::guessed_label;
use super::{Editor, Entry, NamingButtons, Text, focus_soon, json};
use crate::components::{Failure, Header, sentence, trouble_banner};
use crate::format::{capitalised, counted};
use crate::navigation::field_href;

const MAX_PROBLEMS_LISTED: usize = 10;

#[component]
pub fn EditorFrame(
    editor: Editor,
    /// Stands beside the title.
    #[prop(optional, into)]
    status: ViewFn,
    /// Stands beside Save.
    #[prop(optional, into)]
    actions: ViewFn,
    children: Children,
) -> impl IntoView {
    let title = match editor.kind {
        Kind::Settings => "Settings".to_owned(),
        kind if editor.is_new => format!("New {}", kind.noun()),
        _ => editor.name.get_untracked(),
    };
    let save = move |event: SubmitEvent| {
        event.prevent_default();
        editor.save_and(|| ());
    };
    view! {
        <form class="page" class:locked=editor.draft.locked novalidate on:submit=save>
            <Header title>
                {status.run()}
                <div class="actions">
                    <Unsaved editor/><NamingButtons editor/><DeleteButton editor/>{actions.run()}<SaveButton editor/>
                </div>
            </Header>
            <Obstacles editor/>
            {(!editor.is_new).then(|| trouble_banner(editor.kind, editor.name))}
            {children()}
        </form>
    }
}

#[component]
pub fn Unsaved(editor: Editor) -> impl IntoView {
    view! {
        <Show when=move || editor.unsaved.get()><span class="soft">"Unsaved changes"</span></Show>
        <Show when=move || editor.unsaved.get() && editor.current.read().is_some()>
            <button type="button" class="quiet" on:click=move |_| editor.discard()>"Discard"</button>
        </Show>
    }
}

#[component]
pub fn DeleteButton(editor: Editor) -> impl IntoView {
    let delete = Callback::new(move |()| editor.delete());
    view! {
        <Show when=move || editor.kind != Kind::Settings && editor.current.read().is_some() && editor.lock().is_none()>
            <button type="button" on:click=move |_| editor.ask_to_delete(delete)>"Delete"</button>
        </Show>
    }
}

#[component]
pub fn SaveButton(editor: Editor, #[prop(default = "Save")] label: &'static str) -> impl IntoView {
    let is_locked = move || editor.lock().is_some();
    view! { <button type="submit" class="primary" hidden=is_locked aria-disabled=move || editor.task.aria_busy()>{label}</button> }
}

/// What stands in the way of saving.
#[component]
pub fn Obstacles(editor: Editor) -> impl IntoView {
    // A 412 is explained by the notice of what the other person did.
    let failure = move || editor.failure.get().filter(|problem| problem.status != 412 || !editor.is_outdated());
    view! {
        {move || editor.lock().map(|why| view! { <p class="note plain">{why}</p> })}
        <Show when=move || editor.is_outdated()><Conflict editor/></Show>
        {move || failure().map(|problem| view! { <Failure problem/> })}
        {move || errors(editor)}
    }
}

/// Errors in other objects at once, and after an attempt to save also the form's own, which may be on another tab.
fn errors(editor: Editor) -> Option<impl IntoView> {
    let mut errors = if editor.draft.submitted.get() { editor.draft.problems() } else { Vec::new() };
    errors.retain(Problem::is_error);
    let own = |error: Problem| {
        let (title, message) = (editor.draft.title_of(&error.key), editor.draft.in_own_words(&error));
        let lead = move |_| editor.lead_to(&error.key);
        view! { <li><button type="button" class="link" on:click=lead>{title}</button>" "{sentence(&message)}</li> }
            .into_any()
    };
    let errors = Vec::from_iter(errors.into_iter().map(own).chain(editor.elsewhere.read().iter().map(error_elsewhere)));
    (!errors.is_empty()).then(|| {
        view! {
            <div class="note bad" role="alert">
                <strong>{counted(errors.len() as u64, "problem")}" to mend first"</strong>
                <ul>{errors.into_iter().take(MAX_PROBLEMS_LISTED).collect_view()}</ul>
            </div>
        }
    })
}

/// With a link to the field of the object that it is in.
fn error_elsewhere(error: &Problem) -> AnyView {
    let (table, rest) = error.key.split_once('.').unwrap_or_default();
    let place = Kind::from_table(table).map(|kind| {
        let (name, key) = if kind == Kind::Settings { ("", rest) } else { rest.split_once('.').unwrap_or((rest, "")) };
        let object = format!("{} {name}", capitalised(kind.noun()));
        view! { <a href=field_href(kind, name, key)>{object.trim_end().to_owned()}": "{guessed_label(key)}</a> }
    });
    view! { <li>{place}" "{sentence(&error.message)}</li> }.into_any()
}

#[component]
fn Conflict(editor: Editor) -> impl IntoView {
    let theirs = move || {
        let (base, current) = (editor.base.get()?, editor.current.get()?);
        let listed = |change: json::Change| {
            let value = change.value.as_ref().map_or_else(|| "blank".to_owned(), |value| Entry::Text.show(value));
            view! { <li>{editor.draft.title_of(&change.key())}" is now "{value}</li> }
        };
        Some(json::changes(&base.object, &current.object).into_iter().map(listed).collect_view())
    };
    let is_deleted = move || editor.current.read().is_none();
    let was_refused = move || editor.failure.read().as_ref().is_some_and(|problem| problem.status == 412);
    let keep = move |_| {
        editor.merge();
        editor.save_and(|| ());
    };
    view! {
        <div class="note warn" role="alert">
            <strong>
                {move || was_refused().then_some("Not saved. ")}
                "Someone else has "{move || if is_deleted() { "deleted" } else { "saved" }}" this meanwhile."
            </strong>
            " What you typed is still here."
            <ul>{theirs}</ul>
            <div class="actions">
                <button type="button" on:click=keep>
                    {move || if is_deleted() { "Create it again" } else { "Save my changes on top of theirs" }}
                </button>
                <Show when=move || !is_deleted()>
                    <button type="button" on:click=move |_| editor.discard()>"Take theirs"</button>
                </Show>
            </div>
        </div>
    }
}

/// Asks for the name of an object that is being created.
#[component]
pub fn NameField(
    editor: Editor,
    #[prop(default = "Letters, digits, `_` and `-`.")] hint: &'static str,
) -> impl IntoView {
    let at = editor.draft.at(NAME, "Name");
    editor.is_new.then(|| {
        if at.draft.value.read_untracked()[NAME].is_null() {
            focus_soon(format!("#{}:not(form:focus-within *)", at.id()));
        }
        view! { <Text at hint/> }
    })
}
