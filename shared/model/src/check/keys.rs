//! Checks a table against the keys that its connector declares.

use serde_json::Value;

use super::{Problem, Report};
use crate::keys::{Context, Key, Part, Type};
use crate::{Kind, Severity};

pub(super) fn check(report: &mut Report<'_>, object: &str, at: Context<'_>) {
    for name in at.foreign_keys() {
        let kind = at.connector.name;
        let noun = match (at.connector.noun, at.usage.part()) {
            (Some(noun), _) => noun.to_owned(),
            (None, Part::Source | Part::Origin) => format!("a {kind} source"),
            (None, Part::Destination) => format!("a {kind} destination"),
            (None, Part::Lookup) => "a lookup in this kind of source".to_owned(),
            (None, Part::Task) => format!("a task on a {kind} source"),
        };
        report.error(object, name, format!("does not apply to {noun}"));
    }
    each(report, object, at, at.keys());
}

pub(super) fn each(
    report: &mut Report<'_>,
    object: &str,
    at: Context<'_>,
    keys: impl IntoIterator<Item = &'static Key>,
) {
    for key in keys {
        let value = at.table.get(key.name);
        let mut check = Check { at, report, object, key: key.name, has_failed: false };
        if let Some(unmet) = at.unmet(key) {
            value.into_iter().for_each(|_| check.add(unmet.severity, key.name, unmet.message.to_owned()));
            continue;
        }
        for rule in &key.rules {
            rule(&mut check);
        }
        let mut inner = |place: String, value: &Value| {
            if let Value::Object(table) = value {
                each(report, &format!("{object}.{place}"), Context { table, ..at }, key.kind.keys());
            }
        };
        match (&key.kind, value) {
            (Type::Table(_), Some(table)) => inner(key.name.to_owned(), table),
            (Type::List(_), Some(Value::Array(items))) => {
                items.iter().enumerate().for_each(|(index, item)| inner(format!("{}.{index}", key.name), item));
            }
            _ => {}
        }
    }
}

/// What a rule is given: one key of a table, and a way to say what is wrong.
pub(crate) struct Check<'a, 'r> {
    pub at: Context<'a>,
    report: &'a mut Report<'r>,
    object: &'a str,
    key: &'static str,
    has_failed: bool,
}

impl<'a> Check<'a, '_> {
    pub fn value(&self) -> &'a Value {
        self.at.table.get(self.key).unwrap_or(&Value::Null)
    }

    pub fn text(&self) -> Option<&'a str> {
        self.value().as_str()
    }

    pub fn is_blank(&self) -> bool {
        self.value().is_null() || self.text().is_some_and(|text| text.trim().is_empty())
    }

    /// Only the key's first error is reported, so what is missing is not also malformed.
    pub fn error(&mut self, message: impl Into<String>) {
        if !std::mem::replace(&mut self.has_failed, true) {
            self.error_at(self.key, message);
        }
    }

    pub fn error_if(&mut self, is_wrong: bool, message: impl Into<String>) {
        if is_wrong {
            self.error(message);
        }
    }

    pub fn warning(&mut self, message: impl Into<String>) {
        self.warning_at(self.key, message);
    }

    /// For another key of the same table, or for one inside it.
    pub fn error_at(&mut self, key: &str, message: impl Into<String>) {
        self.add(Severity::Error, key, message.into());
    }

    pub fn warning_at(&mut self, key: &str, message: impl Into<String>) {
        self.add(Severity::Warning, key, message.into());
    }

    fn add(&mut self, severity: Severity, key: &str, message: String) {
        self.report.problems.push(Problem { severity, key: format!("{}.{key}", self.object), message });
    }

    /// If it is set, it must name an object of this kind.
    pub fn reference(&mut self, kind: Kind) {
        if let Some(name) = self.text().filter(|_| !self.has_failed) {
            self.report.reference(self.object, self.key, kind, name);
        }
    }
}
