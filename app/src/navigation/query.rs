//! The state that a view keeps in its URL.

use std::collections::BTreeMap;

use leptos::prelude::*;

use super::Navigator;

/// Where a view keeps its search, order and page.
#[derive(Clone, Copy)]
pub enum Query {
    /// For the main list of a page, so that it can be linked to.
    Url(Navigator),
    Local(RwSignal<BTreeMap<&'static str, String>>),
}

impl Default for Query {
    fn default() -> Self {
        Self::Local(RwSignal::default())
    }
}

impl Query {
    pub fn url() -> Self {
        Self::Url(Navigator::get())
    }

    pub fn get(self, key: &str) -> String {
        match self {
            Self::Url(navigator) => navigator.parameters().and_then(|parameters| parameters.get(key)),
            Self::Local(values) => values.read().get(key).cloned(),
        }
        .unwrap_or_default()
    }

    pub fn set(self, changes: &[(&'static str, &str)]) {
        match self {
            Self::Url(navigator) => untrack(|| {
                let Some(parameters) = navigator.parameters() else { return };
                for (key, value) in changes {
                    if value.is_empty() { parameters.delete(key) } else { parameters.set(key, value) }
                }
                let search = String::from(parameters.to_string());
                let mark = if search.is_empty() { "" } else { "?" };
                navigator.open(&format!("{}{mark}{search}", navigator.path()), true, false);
            }),
            Self::Local(values) => values.write().extend(changes.iter().map(|(key, value)| (*key, value.to_string()))),
        }
    }

    /// Changes what is listed, and so goes back to the first page.
    pub fn filter(self, key: &'static str, value: &str) {
        self.set(&[(key, value), ("page", "")]);
    }

    /// The `limit` and `offset` of the current page, for a list that the server pages.
    pub fn paging(self, page_rows: u64) -> Vec<(&'static str, String)> {
        vec![("limit", page_rows.to_string()), ("offset", (self.page() * page_rows).to_string())]
    }

    /// Counted from 0.
    pub fn page(self) -> u64 {
        self.get("page").parse::<u32>().map_or(0, |page| page.saturating_sub(1).into())
    }

    pub fn descending(self) -> bool {
        self.get("descending") == "true"
    }
}
