//! Leading the user to the field of a key, and calling that field what the form calls it.

use heddle_model::Problem;
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use web_sys::{HtmlElement, ScrollIntoViewOptions, ScrollLogicalPosition};

use super::Draft;
use crate::format::capitalised;

/// After these words, a message names another key of the same table.
const BEFORE_A_KEY: [&str; 5] = ["beside ", "unless ", "needs a ", "set ", "use "];

/// The key, then each table or list that holds it.
fn with_parents(key: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(key), |key| Some(key.rsplit_once('.')?.0))
}

/// Once the page has been redrawn, shows and focuses the field of a key, or else that of its nearest parent. Of the
/// fields inside a table, a wrong one comes first.
pub(super) fn reveal_soon(key: String) {
    request_animation_frame(move || {
        let Ok(found) = document().query_selector_all("[data-key]") else { return };
        let controls: Vec<HtmlElement> =
            (0..found.length()).filter_map(|nth| found.get(nth)?.dyn_into().ok()).collect();
        let first_within = |key: &str| {
            let inside = format!("{key}.");
            let is_within = |own: String| own == key || own.starts_with(&inside);
            let within = controls.iter().filter(|control| control.get_attribute("data-key").is_some_and(is_within));
            within.min_by_key(|control| !control.has_attribute("aria-invalid"))
        };
        if let Some(control) = with_parents(&key).find_map(first_within) {
            let options = ScrollIntoViewOptions::new();
            options.set_block(ScrollLogicalPosition::Center);
            control.scroll_into_view_with_scroll_into_view_options(&options);
            _ = control.focus();
        }
    });
}

/// `Step 3: ` for a key inside `steps.2`.
fn item_of(key: &str) -> String {
    let lists = [("steps.", "Step"), ("to.cis.", "CI"), ("to.relationships.", "Relationship"), ("windows.", "Window")];
    let item = |(list, noun): (&str, &str)| {
        let index: u16 = key.strip_prefix(list)?.split('.').next()?.parse().ok()?;
        Some(format!("{noun} {}: ", u32::from(index) + 1))
    };
    lists.into_iter().find_map(item).unwrap_or_default()
}

/// What a field that has not been on the screen is most likely called: `Row Retries` for `row_retries`.
pub(super) fn guessed_label(key: &str) -> String {
    let name = key.rsplit('.').find(|part| part.parse::<usize>().is_err()).unwrap_or_default();
    Vec::from_iter(name.split('_').map(capitalised)).join(" ")
}

impl Draft {
    /// A problem's message, with the labels of the other keys that it names.
    pub(super) fn in_own_words(self, problem: &Problem) -> String {
        let table = problem.key.rfind('.').map_or("", |dot| &problem.key[..=dot]);
        let mut message = problem.message.clone();
        for (key, label) in self.labels.read().iter() {
            let Some(name) = key.strip_prefix(table).filter(|name| message.contains(name)) else { continue };
            for words in BEFORE_A_KEY {
                message = message.replace(&format!("{words}`{name}`"), &format!("{words}{label}"));
            }
        }
        message
    }

    /// What a problem's field is called away from its place.
    pub(super) fn title_of(self, key: &str) -> String {
        let labels = self.labels.read();
        let known = with_parents(key).find_map(|field| Some((field, *labels.get(field)?)));
        let label = match known {
            Some((field, label)) if field == key => label.to_owned(),
            Some((field, label)) => format!("{label}: {}", &key[field.len() + 1..]),
            None => guessed_label(key),
        };
        item_of(key) + &label
    }
}
