//! The app's addresses, and going to them.
//!
//! Links are relative, so that the page's `<base>` puts them under the server's base path.

mod leave_guard;
mod query;

use heddle_model::{BulkId, Kind, RunId, TOPOLOGY, WAREHOUSE};
use leptos::prelude::*;
use leptos_router::NavigateOptions;
use leptos_router::hooks::{use_location, use_navigate};
use web_sys::UrlSearchParams;

pub use leave_guard::LeaveGuard;
pub use query::Query;

/// Stands in an editor's address for the name of an object that is yet to be created. No name holds a `~`.
pub const NEW: &str = "~new";

/// The parameter of an editor's address that names a field to go to, by its dotted key inside the object.
pub const FIELD: &str = "field";

pub const EXPLORER: &str = "explorer";
pub const RECONCILIATION: &str = "reconciliation";

/// The groups of the menu, each with the addresses and the names of its pages.
pub const MENU: &[(&str, &[(&str, &str)])] = &[
    ("", &[("", "Overview"), ("troubles", "Trouble"), ("runs", "Runs")]),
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
        Kind::Pipelines => format!("{}/{}", kind.table(), encode(heddle_model::pipeline_name(name))),
        _ => format!("{}/{}", kind.table(), encode(name)),
    }
}

pub fn field_href(kind: Kind, name: &str, key: &str) -> String {
    with_query(&object_href(kind, name), &[(FIELD, key.to_owned())])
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
