use crate::keys::{Part, keys};

keys! {
    /// Work that moves no rows: SQL, an assertion or a command.
    pub struct Task {
        /// A SQL or command source, or `warehouse`.
        source: String = key(""),
        ..connector_keys = Part::Task
    }
}

/// The keys that are read whatever the connector. A connector reads its own with [`Task::keys`].
impl Task {
    /// The query that must find nothing.
    pub fn assertion(&self) -> Option<&str> {
        self.text("assert")
    }

    /// Whether its SQL inserts rows, and has no word by which it could avoid inserting them twice.
    pub fn only_inserts(&self) -> bool {
        let sql = self.text("sql").unwrap_or_default().to_lowercase().replace("if not exists", "");
        let has =
            |words: &[&str]| sql.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| words.contains(&word));
        has(&["insert"])
            && !has(&["delete", "truncate", "drop", "conflict", "duplicate", "merge", "ignore", "exists", "except"])
            && !sql.contains("or replace")
    }

    pub fn is_command(&self) -> bool {
        self.connector_keys.contains_key("run")
    }
}
