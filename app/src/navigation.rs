//! Addresses: links, the state that a view keeps in its URL, and asking before unsaved changes are left.
//!
//! Links are relative, so that the page's `<base>` puts them under the server's base path.

use std::collections::BTreeMap;

use heddle_model::{BulkId, Kind, RunId, TOPOLOGY, WAREHOUSE};
use leptos::ev;
use leptos::prelude::*;
use leptos_router::NavigateOptions;
use leptos_router::hooks::{use_location, use_navigate};
use wasm_bindgen::{JsCast, JsValue};
use web_sys::{Element, HtmlAnchorElement, UrlSearchParams};

/// Stands in an editor's address for the name of an object that is yet to be created. No name holds a `~`.
pub const NEW: &str = "~new";

pub const EXPLORER: &str = "explorer";
pub const RECONCILIATION: &str = "reconciliation";

/// The groups of the menu, each with the addresses and the names of its pages.
pub const MENU: &[(&str, &[(&str, &str)])] = &[
    ("", &[("", "Overview"), ("runs", "Runs")]),
    (
        "Collect",
        &[
            ("triggers", "Triggers"),
            ("sources", "Data Sources"),
            ("pipelines", "Pipelines"),
            ("warehouse", "Warehouse"),
        ],
    ),
    ("Execute", &[("jobs", "Jobs"), ("collectors", "Edge Data Collectors"), ("gateways", "Event Gateways")]),
    ("Topology", &[(EXPLORER, "Explorer"), ("ci_types", "CI Types"), (RECONCILIATION, "Reconciliation Log")]),
    (
        "Admin",
        &[
            ("settings", "Settings"),
            ("notifiers", "Notifiers"),
            ("users", "Users"),
            ("tokens", "Tokens"),
            ("audit", "Audit Log"),
        ],
    ),
];

/// Whether the user has any use for a page of the menu.
pub fn is_offered(page: &str) -> bool {
    !["users", "tokens", "audit"].contains(&page) || crate::session::may(heddle_model::Scope::Admin)
}

/// The path under which the app is served, with a slash at both ends.
pub fn base_path() -> String {
    let base = document().base_uri().ok().flatten().and_then(|base| web_sys::Url::new(&base).ok());
    base.map_or_else(|| "/".to_owned(), |base| base.pathname())
}

/// The URL by which this browser knows the server, without a slash at the end.
pub fn server_url() -> String {
    format!("{}{}", location().origin().unwrap_or_default(), base_path().trim_end_matches('/'))
}

pub fn encode(text: &str) -> String {
    js_sys::encode_uri_component(text).into()
}

pub fn with_query(path: &str, parameters: &[(&str, String)]) -> String {
    let set = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query: Vec<String> = set.map(|(key, value)| format!("{key}={}", encode(value))).collect();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{}", query.join("&")) }
}

pub fn object_href(kind: Kind, name: &str) -> String {
    match kind {
        Kind::Settings => kind.table().to_owned(),
        Kind::Sources if name == WAREHOUSE => WAREHOUSE.to_owned(),
        Kind::Sources if name == TOPOLOGY => EXPLORER.to_owned(),
        _ => format!("{}/{}", kind.table(), encode(name)),
    }
}

pub fn run_href(id: RunId) -> String {
    format!("runs/{id}")
}

pub fn ci_href(id: &str) -> String {
    format!("{EXPLORER}/{}", encode(id))
}

pub fn bulk_href(id: BulkId) -> String {
    format!("{RECONCILIATION}/{id}")
}

pub fn table_href(name: &str) -> String {
    format!("warehouse/{}", encode(name))
}

/// The router, in a form that can be used after an `await`.
#[derive(Clone, Copy)]
pub struct Navigator {
    navigate: Callback<(String, NavigateOptions)>,
    pathname: Memo<String>,
    search: Memo<String>,
}

impl Navigator {
    pub fn provide() -> Self {
        let (navigate, location) = (use_navigate(), use_location());
        let navigate = Callback::new(move |(to, options): (String, NavigateOptions)| navigate(&to, options));
        let navigator = Self { navigate, pathname: location.pathname, search: location.search };
        provide_context(navigator);
        navigator
    }

    pub fn get() -> Self {
        expect_context()
    }

    /// The current path, below the base path.
    pub fn path(self) -> String {
        self.pathname.read().strip_prefix(&base_path()).unwrap_or_default().to_owned()
    }

    pub fn go(self, href: &str) {
        self.open(href, false, true);
    }

    pub fn replace(self, href: &str) {
        self.open(href, true, true);
    }

    /// To another part of the same page, which keeps its search and stays where it is scrolled to.
    pub fn shift(self, href: &str) {
        let search = self.search.get_untracked();
        self.open(&format!("{href}{}{search}", if search.is_empty() { "" } else { "?" }), false, false);
    }

    fn open(self, href: &str, replace: bool, scroll: bool) {
        let options = NavigateOptions { resolve: false, replace, scroll, ..NavigateOptions::default() };
        self.navigate.run((format!("{}{href}", base_path()), options));
    }

    fn parameters(self) -> Option<UrlSearchParams> {
        UrlSearchParams::new_with_str(&self.search.read()).ok()
    }
}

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

/// Asks before a link, the Back button or closing the tab drops unsaved changes.
#[derive(Clone, Copy)]
pub struct LeaveGuard {
    /// The path of the open editor, and whether it has unsaved changes.
    editor: StoredValue<Option<(String, Memo<bool>)>>,
}

impl LeaveGuard {
    /// Must come before the router, whose listeners then see what these have stopped.
    pub fn provide() {
        let guard = Self { editor: StoredValue::new(None) };
        provide_context(guard);
        window_event_listener(ev::click, move |click| {
            let link = click.target().and_then(|target| target.dyn_into::<Element>().ok()?.closest("a").ok()?);
            let opens_elsewhere = click.ctrl_key() || click.meta_key() || click.shift_key();
            if let Some(link) = link.and_then(|link| link.dyn_into::<HtmlAnchorElement>().ok())
                && !opens_elsewhere
                && guard.stays(&link.pathname()).is_some()
            {
                click.prevent_default();
            }
        });
        window_event_listener(ev::popstate, move |event| {
            if let (Some(path), Ok(history)) =
                (guard.stays(&location().pathname().unwrap_or_default()), window().history())
            {
                event.stop_immediate_propagation();
                _ = history.push_state_with_url(&JsValue::NULL, "", Some(&path));
            }
        });
        window_event_listener(ev::beforeunload, move |event| {
            if guard.unsaved_at().is_some() {
                event.prevent_default();
            }
        });
    }

    /// Guards the page at `href` for as long as `unsaved` lives.
    pub fn protect(href: &str, unsaved: Memo<bool>) {
        expect_context::<Self>().editor.set_value(Some((format!("{}{href}", base_path()), unsaved)));
    }

    /// Whether the user is content to lose what is unsaved, which is then no longer guarded.
    pub fn release(self) -> bool {
        let released = self.stays("").is_none();
        if released && self.unsaved_at().is_some() {
            self.editor.set_value(None);
        }
        released
    }

    fn unsaved_at(self) -> Option<String> {
        let (path, unsaved) = self.editor.get_value()?;
        unsaved.try_get_untracked()?.then_some(path)
    }

    /// The editor's path, if the user would rather stay there than go on.
    fn stays(self, destination: &str) -> Option<String> {
        let leaves = || window().confirm_with_message("Leave this page and lose your unsaved changes?").unwrap_or(true);
        self.unsaved_at().filter(|path| path != destination && !leaves())
    }
}
