use crate::keys::{Context, Form, choices};

choices! {
    pub enum WriteMode {
        Replace = "replace": "Replace: swap all rows at once",
        Append = "append": "Append: add the rows",
        Upsert = "upsert": "Upsert: add or update by key",
        Update = "update": "Update: change by key, add none",
        InsertMissing = "insert_missing": "Insert missing: add by key, change none",
        Delete = "delete": "Delete: remove by key",
    }

    /// What becomes of a row that the origin no longer has.
    pub enum Deletes {
        Delete = "delete": "Delete them",
        Mark = "mark": "Mark them in _deleted_at",
        Keep = "keep": "Keep them",
    }

    pub enum OnChange {
        Follow = "follow": "Follow: add and widen columns",
        Fail = "fail": "Fail, and change nothing",
    }

    pub enum Existing {
        Use = "use": "Write them too",
    }
}

impl WriteMode {
    pub fn needs_key(self) -> bool {
        !matches!(self, Self::Replace | Self::Append)
    }
}

/// A blank mode is `replace`, unless rows are written in parts. It is then called `automatic`.
pub fn mode_field(at: &Context<'_>, form: &mut Form, automatic: &'static str) {
    form.choices.retain(|(mode, _)| mode != "replace");
    if at.usage.has_tables() {
        form.choices.retain(|(mode, _)| mode == "append" || mode == "upsert");
    }
    (form.control.blank, form.control.default) = match at.usage.is_incremental() {
        _ if at.usage.has_tables() => (Some("Automatic, for each table"), ""),
        true => (Some(automatic), ""),
        false => (Some("Replace: swap all rows at once"), "replace"),
    };
}
