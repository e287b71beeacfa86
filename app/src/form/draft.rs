//! What a form holds, and what is wrong with it.

use heddle_model::Problem;
use leptos::prelude::*;
use serde_json::Value;
use wasm_bindgen::JsCast;
use web_sys::HtmlElement;

use super::json;

#[derive(Clone, Copy)]
pub struct Draft {
    pub value: RwSignal<Value>,
    /// Found in the browser. The keys of problems start inside the draft.
    pub found: RwSignal<Vec<Problem>>,
    /// Named by the server. Each stays until its field is edited.
    pub refused: RwSignal<Vec<Problem>>,
    /// Once the user has tried to send the form, even untouched fields say that they are required.
    pub submitted: RwSignal<bool>,
}

impl Draft {
    pub fn new(value: Value) -> Self {
        Self {
            value: RwSignal::new(value),
            found: RwSignal::default(),
            refused: RwSignal::default(),
            submitted: RwSignal::new(false),
        }
    }

    pub fn at(self, key: &'static str, label: &'static str) -> Field {
        Field { draft: self, key, label }
    }

    pub fn get(self, key: &str) -> Value {
        json::get(&self.value.read(), key).clone()
    }

    pub fn text(self, key: &str) -> String {
        json::get(&self.value.read(), key).as_str().unwrap_or_default().to_owned()
    }

    pub fn set(self, key: &str, value: Value) {
        json::set(&mut self.value.write(), key, value);
        self.refused.write().retain(|problem| !problem.is_within(key));
    }

    pub fn problems(self) -> Vec<Problem> {
        let mut problems = self.found.get();
        let fresh: Vec<Problem> =
            self.refused.get().into_iter().filter(|problem| !problems.contains(problem)).collect();
        problems.extend(fresh);
        problems
    }

    /// Whether to flag the tab that has the keys which `belongs` accepts.
    pub fn is_wrong(self, belongs: fn(&Problem) -> bool) -> Signal<bool> {
        Signal::derive(move || {
            self.submitted.get() && self.problems().iter().any(|problem| problem.is_error() && belongs(problem))
        })
    }

    /// Shows every problem, and says whether the draft may be sent. If not, the first wrong field gets the focus.
    pub fn submit(self) -> bool {
        self.submitted.set(true);
        let is_sound = !self.found.read_untracked().iter().any(Problem::is_error);
        if !is_sound {
            focus_soon("[aria-invalid=true]".to_owned());
        }
        is_sound
    }
}

/// Moves the focus once the page has been redrawn.
pub fn focus_soon(selector: String) {
    request_animation_frame(move || {
        let element = document().query_selector(&selector).ok().flatten();
        _ = element.and_then(|element| element.dyn_into::<HtmlElement>().ok()).map(|element| element.focus());
    });
}

/// One key of a draft.
#[derive(Clone, Copy)]
pub struct Field {
    pub draft: Draft,
    pub key: &'static str,
    pub label: &'static str,
}

impl Field {
    pub fn get(self) -> Value {
        self.draft.get(self.key)
    }

    pub fn set(self, value: Value) {
        self.draft.set(self.key, value);
    }

    pub fn id(self) -> String {
        format!("field-{}", self.key.replace('.', "-"))
    }
}
