//! What a form holds, and what is wrong with it.

use std::collections::BTreeMap;

use heddle_model::Problem;
use heddle_model::keys::Table;
use leptos::ev::KeyboardEvent;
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
    /// The user may read it, but not change it.
    pub locked: RwSignal<bool>,
    /// By key, those of the fields that have been on the screen.
    pub(super) labels: RwSignal<BTreeMap<String, &'static str>>,
    /// Where the keys of this view of the draft start: perhaps in an item of a list, and then in up to two tables.
    item: Option<(&'static str, usize)>,
    tables: [Option<&'static str>; 2],
}

impl Draft {
    pub fn new(value: Value) -> Self {
        Self {
            value: RwSignal::new(value),
            found: RwSignal::default(),
            refused: RwSignal::default(),
            submitted: RwSignal::new(false),
            locked: RwSignal::new(false),
            labels: RwSignal::default(),
            item: None,
            tables: [None; 2],
        }
    }

    /// The same draft, with keys that start inside an item of a list such as `steps`.
    pub fn in_item(self, list: &'static str, index: usize) -> Self {
        Self { item: Some((list, index)), tables: [None; 2], ..self }
    }

    /// Adds, removes or moves the items of a list.
    pub fn rearrange(self, list: &str, change: impl FnOnce(&mut Vec<Value>)) {
        let mut items = untrack(|| self.get(list)).as_array().cloned().unwrap_or_default();
        change(&mut items);
        self.set(list, items.into());
    }

    /// The same draft, with keys that start inside a table such as `to`.
    pub fn inside(self, table: &'static str) -> Self {
        Self { tables: [self.tables[1], Some(table)], ..self }
    }

    fn path(self, key: &str) -> String {
        let item = self.item.map(|(list, index)| format!("{list}.{index}.")).unwrap_or_default();
        let tables = String::from_iter(self.tables.into_iter().flatten().map(|table| format!("{table}.")));
        format!("{item}{tables}{key}")
    }

    /// Reads the table in which its keys start, and the whole draft.
    pub(super) fn with_table<T>(self, read: impl FnOnce(&Table, &Value) -> T) -> T {
        let (whole, path) = (self.value.read(), self.path(""));
        let table = path.strip_suffix('.').map_or(&*whole, |path| json::get(&whole, path));
        read(table.as_object().unwrap_or(&Table::new()), &whole)
    }

    pub fn at(self, key: &'static str, label: &'static str) -> Field {
        Field { draft: self, key, label }
    }

    pub fn get(self, key: &str) -> Value {
        json::get(&self.value.read(), &self.path(key)).clone()
    }

    pub fn text(self, key: &str) -> String {
        json::get(&self.value.read(), &self.path(key)).as_str().unwrap_or_default().to_owned()
    }

    pub fn set(self, key: &str, value: Value) {
        let key = &self.path(key);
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
    pub fn is_wrong(self, belongs: impl Fn(&str) -> bool + Send + Sync + 'static) -> Signal<bool> {
        Signal::derive(move || {
            self.submitted.get() && self.problems().iter().any(|problem| problem.is_error() && belongs(&problem.key))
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

/// For `on:keydown` around fields whose Enter must not save the editor that they stand in.
pub fn on_enter(act: impl Fn() + 'static) -> impl Fn(KeyboardEvent) + 'static {
    move |event| {
        if event.key() == "Enter" && event_target::<HtmlElement>(&event).tag_name() == "INPUT" {
            event.prevent_default();
            act();
        }
    }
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

    /// Its key from the top of the draft, as problems have it.
    pub fn path(self) -> String {
        self.draft.path(self.key)
    }

    pub fn id(self) -> String {
        format!("field-{}", self.path().replace('.', "-"))
    }
}
