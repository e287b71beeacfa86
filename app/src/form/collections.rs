//! The fields for lists of names and for tables of names and values.

use leptos::html::Input;
use leptos::prelude::*;
use serde_json::{Map, Value};
use web_sys::HtmlSelectElement;

use super::fields::Remarks;
use super::{Entry, Field, choices, focus_soon, named_choices, on_enter};
use crate::components::options;

/// Some out of a set of names.
#[component]
pub fn Names(
    at: Field,
    among: impl Fn() -> Vec<String> + Send + Sync + 'static,
    /// A pattern may be typed too.
    #[prop(optional)]
    takes_patterns: bool,
    #[prop(optional, into)] hint: Signal<String>,
) -> impl IntoView {
    let remarks = Remarks::new(at);
    let among = Memo::new(move |_| among());
    let chosen = Memo::new(move |_| serde_json::from_value::<Vec<String>>(at.get()).unwrap_or_default());
    let enter = move |name: String| {
        let name = Some(name).filter(|name| !name.is_empty() && !chosen.read().contains(name));
        remarks.enter(chosen.get().into_iter().chain(name).collect());
    };
    let add = move |event| {
        let select = event_target::<HtmlSelectElement>(&event);
        enter(select.value());
        select.set_value("");
    };
    let pattern = takes_patterns.then(|| {
        let input = NodeRef::<Input>::new();
        let add = move || {
            let Some(input) = input.get_untracked() else { return };
            enter(input.value().trim().to_owned());
            input.set_value("");
        };
        view! {
            <input
                class="edits code" aria-label="Add a pattern" placeholder="Or a pattern: raw_*" autocomplete="off"
                node_ref=input on:change=move |_| add() on:keydown=on_enter(add)
            />
        }
    });
    let chip = move |name: String| {
        let (label, removed) = (format!("Remove {name}"), name.clone());
        let remove = move |_| {
            remarks.enter(chosen.get().into_iter().filter(|name| *name != removed).collect());
            focus_soon(format!("#{}", at.id()));
        };
        view! { <li>{name}<button type="button" class="quiet edits" aria-label=label on:click=remove>"✕"</button></li> }
    };
    let others = move || {
        let mut others = named_choices(among.get().into_iter().filter(|name| !chosen.read().contains(name)));
        others.insert(0, (String::new(), if others.is_empty() { "Nothing to add" } else { "Add…" }.to_owned()));
        options(others, "")
    };
    view! {
        <div class="field">
            <label for=at.id()>{at.label}</label>
            <ul class="chips">{move || chosen.get().into_iter().map(chip).collect_view()}</ul>
            <select
                id=at.id() data-key=at.path() class="edits" aria-invalid=move || remarks.invalid()
                aria-describedby=remarks.id() on:change=add
            >
                {others}
            </select>
            {pattern}
            {remarks.view(hint)}
        </div>
    }
}

/// A row of a [`Pairs`] field, as typed.
#[derive(Clone)]
struct Pair {
    id: u32,
    name: ArcRwSignal<String>,
    value: ArcRwSignal<String>,
}

/// A table of names and values.
#[component]
pub fn Pairs(
    at: Field,
    /// What one of them is called.
    noun: &'static str,
    #[prop(optional)] entry: Entry,
    /// The only values that there are, with their labels.
    #[prop(optional)]
    values: &'static [(&'static str, &'static str)],
    /// The values are expressions, and there is a row to type in from the start.
    #[prop(optional)]
    expressions: bool,
    #[prop(optional, into)] hint: Signal<String>,
) -> impl IntoView {
    let remarks = Remarks::new(at);
    let (pairs, last_id) = (RwSignal::new(Vec::<Pair>::new()), StoredValue::new(0));
    let new_pair = move |name: &str, value: String| {
        last_id.update_value(|id| *id += 1);
        Pair { id: last_id.get_value(), name: ArcRwSignal::new(name.to_owned()), value: ArcRwSignal::new(value) }
    };
    let table = move || {
        let read = |pair: &Pair| {
            let value = Some(entry.read(&pair.value.get())).filter(|value| entry == Entry::Scalar || !value.is_null());
            (pair.name.get().trim().to_owned(), value.unwrap_or_else(|| "".into()))
        };
        pairs.read().iter().map(read).filter(|(name, _)| !name.is_empty()).collect::<Map<_, _>>()
    };
    let stored = Memo::new(move |_| at.get().as_object().cloned().unwrap_or_default());
    Effect::new(move || {
        let stored = stored.get();
        if untrack(table) != stored {
            pairs.set(stored.iter().map(|(name, value)| new_pair(name, entry.show(value))).collect());
        }
        if expressions && pairs.read_untracked().is_empty() {
            pairs.write().push(new_pair("", String::new()));
        }
    });
    let commit = move || remarks.enter(Value::Object(untrack(table)));
    let add = move |_| {
        let pair = new_pair("", values.first().map(|(value, _)| value.to_string()).unwrap_or_default());
        focus_soon(format!("#{}-{}", at.id(), pair.id));
        pairs.write().push(pair);
    };
    let row = move |pair: Pair| {
        let (id, name, value) = (pair.id, RwSignal::from(pair.name), RwSignal::from(pair.value));
        let edit = move |text: RwSignal<String>, event| {
            text.set(event_target_value(&event));
            commit();
        };
        let remove = move |_| {
            pairs.write().retain(|pair| pair.id != id);
            commit();
            focus_soon(format!("#{}", at.id()));
        };
        let label = format!("{} of {noun}", if expressions { "Expression" } else { "Value" });
        let key = move || format!("{}.{}", at.path(), name.read().trim());
        let control = if values.is_empty() {
            view! {
                <input
                    aria-label=label placeholder=if expressions { "Expression" } else { "Value" } autocomplete="off"
                    data-key=key readonly=at.draft.locked
                    class:code=expressions spellcheck="false" autocapitalize="off" prop:value=value
                    aria-invalid=move || remarks.invalid_at(name.read().trim()) aria-describedby=remarks.id()
                    on:input=move |event| edit(value, event)
                />
            }
            .into_any()
        } else {
            view! {
                <select aria-label=label data-key=key disabled=at.draft.locked on:change=move |event| edit(value, event)>
                    {options(choices(values), &value.get_untracked())}
                </select>
            }
            .into_any()
        };
        view! {
            <div class="pair">
                <input
                    id=format!("{}-{id}", at.id()) aria-label=format!("Name of {noun}") placeholder="Name"
                    autocomplete="off" readonly=at.draft.locked
                    prop:value=name on:input=move |event| edit(name, event)
                />
                {control}
                <button
                    type="button" class="quiet edits" aria-label=move || format!("Remove {noun} {}", name.get())
                    on:click=remove
                >
                    "✕"
                </button>
            </div>
        }
    };
    let has_twins =
        move || pairs.read().iter().filter(|pair| !pair.name.get().trim().is_empty()).count() != table().len();
    view! {
        <fieldset class="field" aria-describedby=remarks.id()>
            <legend>{at.label}</legend>
            <For each=move || pairs.get() key=|pair| pair.id children=row/>
            <button type="button" id=at.id() data-key=at.path() class="edits" on:click=add>"Add "{noun}</button>
            <Show when=has_twins>
                <div class="remarks"><p class="warning">"A name stands twice; the last one counts."</p></div>
            </Show>
            {remarks.view(hint)}
        </fieldset>
    }
}
