//! The fields for single values.

use heddle_model::Problem;
use leptos::prelude::*;
use serde_json::Value;

use super::{Entry, Field};
use crate::components::{options, sentence};

/// What is said under a field: its problems and its hint.
#[derive(Clone, Copy)]
pub(super) struct Remarks {
    field: Field,
    touched: RwSignal<bool>,
    problems: Memo<Vec<Problem>>,
}

impl Remarks {
    pub fn new(field: Field) -> Self {
        let touched = RwSignal::new(false);
        field.draft.labels.write().insert(field.path(), field.label);
        // A form that starts afresh, as after it has been sent, has no touched field.
        Effect::new(move || {
            if !field.draft.submitted.get() {
                touched.set(false);
            }
        });
        let problems = Memo::new(move |_| {
            // Nobody is scolded for a field that they have not reached yet.
            let (value, path) = (field.get(), field.path());
            let is_due = touched.get() || field.draft.submitted.get() || !(value.is_null() || value == "");
            let is_shown = |problem: &Problem| problem.is_within(&path) && (is_due || !problem.is_error());
            field.draft.problems().into_iter().filter(is_shown).collect()
        });
        Self { field, touched, problems }
    }

    pub fn enter(self, value: Value) {
        self.touched.set(true);
        self.field.set(value);
    }

    pub fn id(self) -> String {
        format!("{}-remarks", self.field.id())
    }

    pub fn invalid(self) -> Option<&'static str> {
        self.problems.read().iter().any(Problem::is_error).then_some("true")
    }

    /// Like [`Self::invalid`], for one entry of a table.
    pub fn invalid_at(self, name: &str) -> Option<&'static str> {
        let key = format!("{}.{name}", self.field.path());
        self.problems.read().iter().any(|problem| problem.is_error() && problem.key == key).then_some("true")
    }

    pub fn view(self, hint: Signal<String>) -> impl IntoView {
        let remark = move |problem: Problem| {
            let inner_key = problem.key.strip_prefix(&self.field.path()).and_then(|rest| rest.strip_prefix('.'));
            let subject = inner_key.map_or_else(
                || self.field.label.to_owned(),
                |key| match key.parse::<usize>() {
                    Ok(index) if self.field.get().is_array() => format!("Item {}", index + 1),
                    _ => format!("`{key}`"),
                },
            );
            let class = if problem.is_error() { "error" } else { "warning" };
            view! { <p class=class>{sentence(&format!("{subject} {}", self.field.draft.in_own_words(&problem)))}</p> }
        };
        view! {
            <div class="remarks" id=self.id()>
                <div aria-live="polite">{move || self.problems.get().into_iter().map(remark).collect_view()}</div>
                <p>{move || sentence(&hint.read())}</p>
            </div>
        }
    }
}

#[component]
pub fn Text(
    at: Field,
    #[prop(optional)] entry: Entry,
    #[prop(optional, into)] hint: Signal<String>,
    #[prop(optional, into)] placeholder: Signal<String>,
    /// Makes it a box of several lines.
    #[prop(optional)]
    lines: Option<u32>,
    /// For text in which every character counts.
    #[prop(optional)]
    code: bool,
    #[prop(optional, into)] suggestions: Signal<Vec<String>>,
    /// What the browser may fill in. The field is masked if that is a password.
    #[prop(default = "off")]
    autocomplete: &'static str,
) -> impl IntoView {
    let remarks = Remarks::new(at);
    let value = Memo::new(move |_| at.get());
    let typed = RwSignal::new(entry.show(&value.get_untracked()));
    // What was typed is replaced only when it no longer means the draft's value, as after Discard.
    Effect::new(move || {
        let value = value.get();
        if entry.read(&typed.read_untracked()) != value {
            typed.set(entry.show(&value));
        }
    });
    let on_input = move |event| {
        let text = event_target_value(&event);
        remarks.enter(entry.read(&text));
        typed.set(text);
    };
    let list = move || (!suggestions.read().is_empty()).then(|| format!("{}-suggestions", at.id()));
    let suggestions = move || {
        let options = suggestions.get().into_iter().map(|text| view! { <option value=text></option> });
        list().map(|id| view! { <datalist id=id>{options.collect_view()}</datalist> })
    };
    let control = match lines {
        Some(lines) => view! {
            <textarea
                id=at.id() data-key=at.path() readonly=at.draft.locked
                class:code=code rows=lines spellcheck="false" placeholder=placeholder
                aria-invalid=move || remarks.invalid() aria-describedby=remarks.id()
                prop:value=typed on:input=on_input
            ></textarea>
        }
        .into_any(),
        None => view! {
            <input
                id=at.id() data-key=at.path() readonly=at.draft.locked
                class:code=code spellcheck="false" autocapitalize="off" placeholder=placeholder list=list
                type=if autocomplete.ends_with("password") { "password" } else { "text" }
                inputmode=(entry == Entry::Number).then_some("numeric") autocomplete=autocomplete
                aria-invalid=move || remarks.invalid() aria-describedby=remarks.id()
                prop:value=typed on:input=on_input
            />
        }
        .into_any(),
    };
    view! { <div class="field"><label for=at.id()>{at.label}</label>{control}{suggestions}{remarks.view(hint)}</div> }
}

/// Values and their labels.
pub type Choices = Vec<(String, String)>;

pub fn choices(labelled: &[(&str, &str)]) -> Choices {
    labelled.iter().map(|(value, label)| (value.to_string(), label.to_string())).collect()
}

pub fn named_choices(names: impl IntoIterator<Item = String>) -> Choices {
    names.into_iter().map(|name| (name.clone(), name)).collect()
}

#[component]
pub fn Select(
    at: Field,
    choices: impl Fn() -> Choices + Send + Sync + 'static,
    /// What the choice that leaves the key blank is called.
    #[prop(optional)]
    blank: Option<&'static str>,
    /// The value that blank stands for, where a file may spell it out.
    #[prop(optional)]
    default: &'static str,
    #[prop(optional, into)] hint: Signal<String>,
) -> impl IntoView {
    let remarks = Remarks::new(at);
    let choices = Memo::new(move |_| {
        blank.map(|label| (String::new(), label.to_owned())).into_iter().chain(choices()).collect::<Choices>()
    });
    let chosen = Memo::new(move |_| Some(at.draft.text(at.key)).filter(|text| text != default).unwrap_or_default());
    view! {
        <div class="field">
            <label for=at.id()>{at.label}</label>
            <select
                id=at.id() data-key=at.path() disabled=at.draft.locked
                aria-invalid=move || remarks.invalid() aria-describedby=remarks.id()
                on:change=move |event| remarks.enter(Entry::Verbatim.read(&event_target_value(&event)))
            >{move || options(choices.get(), &chosen.read())}</select>
            {remarks.view(hint)}
        </div>
    }
}

#[component]
pub fn Checkbox(
    at: Field,
    /// What a blank key means.
    #[prop(optional)]
    default: bool,
    #[prop(optional, into)] hint: Signal<String>,
) -> impl IntoView {
    let remarks = Remarks::new(at);
    let on_change = move |event| {
        let checked = event_target_checked(&event);
        remarks.enter(if checked == default { Value::Null } else { checked.into() });
    };
    view! {
        <div class="field checkbox">
            <input
                type="checkbox" id=at.id() data-key=at.path() disabled=at.draft.locked
                aria-invalid=move || remarks.invalid() aria-describedby=remarks.id()
                prop:checked=move || at.get().as_bool().unwrap_or(default) on:change=on_change
            />
            <label for=at.id()>{at.label}</label>
            {remarks.view(hint)}
        </div>
    }
}
