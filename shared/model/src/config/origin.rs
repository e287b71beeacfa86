use super::{SCHEDULED_DATE, SCHEDULED_TIME};
use crate::connectors::groups::{TypeHints, sql};
use crate::keys::{Key, Part, Usage, keys};

keys! {
    /// Where rows come from.
    pub struct Origin {
        /// A data source, `warehouse`, `topology` or `system`. Blank with `listen`, and in a pipeline that a gateway
        /// feeds.
        source: String = key("").only_if(
            |at| !matches!(at.usage, Usage::Gateway(kind) if kind.source_kind().is_none()),
            "does not apply to a tcp or http gateway"
        ),
        ..connector_keys = Part::Origin
    }
}

/// The keys that are read whatever the connector. A connector reads its own with [`Origin::keys`].
impl Origin {
    pub fn of_table(source: &str, table: &str) -> Self {
        let keys = sql::Origin { table: Some(table.to_owned()), ..Default::default() };
        Self { source: source.to_owned(), ..Self::default() }.with_keys(&keys)
    }

    pub fn of_query(source: &str, query: &str) -> Self {
        let keys = sql::Origin { query: Some(query.to_owned()), ..Default::default() };
        Self { source: source.to_owned(), ..Self::default() }.with_keys(&keys)
    }

    /// Whether each scheduled time gives it other rows. A mere upper bound, as in `at < :scheduled_time`, does not.
    pub fn is_sliced_by_schedule(&self) -> bool {
        let slices = |text: &str| {
            let uses = [SCHEDULED_TIME, SCHEDULED_DATE].into_iter().flat_map(|name| text.match_indices(name));
            let mut signs = uses.map(|(at, _)| text[..at].trim_end_matches([':', '(', ' ', '\n', '\t']));
            signs.any(|before| !before.ends_with('<') && !before.ends_with("<="))
        };
        [self.query(), self.path()].into_iter().flatten().any(slices)
    }

    /// The column of its cursor.
    pub fn cursor(&self) -> Option<&str> {
        self.text("cursor")
    }

    pub fn query(&self) -> Option<&str> {
        self.text("query")
    }

    pub fn table(&self) -> Option<&str> {
        self.text("table")
    }

    /// A template, of a name or a glob.
    pub fn file(&self) -> Option<&str> {
        self.text("file")
    }

    /// A template.
    pub fn path(&self) -> Option<&str> {
        self.text("path")
    }

    /// The glob of the files that it follows without end.
    pub fn watched_files(&self) -> Option<&str> {
        self.text("tail").or(self.text("directory"))
    }

    /// A template.
    pub fn body(&self) -> Option<&str> {
        self.text("body")
    }

    pub fn has_archive(&self) -> bool {
        self.text("archive").is_some()
    }

    /// The address on which it takes events itself, and whether that speaks HTTP.
    pub fn listen_address(&self) -> Option<(&str, bool)> {
        self.text("listen").map(crate::connectors::listener::address_of)
    }

    pub fn hints(&self) -> TypeHints {
        self.keys()
    }

    /// The key that makes it give rows until it is stopped, such as `tail`.
    pub fn streaming_key(&self) -> Option<&'static str> {
        self.key_that(|key| key.is_streaming)
    }

    pub fn is_streaming(&self) -> bool {
        self.streaming_key().is_some()
    }

    /// Whether its rows are events that others send.
    pub fn is_listener(&self) -> bool {
        self.key_that(|key| key.is_listener).is_some()
    }

    fn key_that(&self, is_wanted: fn(&Key) -> bool) -> Option<&'static str> {
        let mut keys = Part::Origin.keys().iter();
        keys.find(|key| is_wanted(key) && self.connector_keys.contains_key(key.name)).map(|key| key.name)
    }
}
