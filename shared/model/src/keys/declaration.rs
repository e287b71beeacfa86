//! One key: its type, when it applies, and its rules. `form.rs` adds how it is shown.

use std::sync::Arc;

use serde_json::Value;

use super::{Context, Form, KeyType, Type, serial};
use crate::Severity;
use crate::check::Check;

pub(super) type Test = fn(&Context<'_>) -> bool;
type Rule = Arc<dyn Fn(&mut Check<'_, '_>) + Send + Sync>;

#[derive(Clone)]
pub struct Key {
    pub name: &'static str,
    pub(super) doc: &'static str,
    pub kind: Type,
    /// Wherever it applies.
    pub(super) is_required: bool,
    pub(super) conditions: Vec<Condition>,
    pub form: Form,
    /// Of the keys that have this label, a form shows the one that the user chooses by it.
    pub alternative: Option<&'static str>,
    /// It shares a row of the form with the key before it.
    pub is_beside: bool,
    pub(super) is_tag: bool,
    /// An origin that has it gives rows until it is stopped.
    pub(crate) is_streaming: bool,
    /// Those rows are events that others send.
    pub(crate) is_listener: bool,
    pub(crate) rules: Vec<Rule>,
    pub(super) is_relevant: Test,
    pub(super) adapt: fn(&Context<'_>, &mut Form),
    /// The value that leaving it out stands for.
    #[cfg(feature = "openapi")]
    pub(super) blank: Value,
    /// Reads a value, and gives it as Heddle writes it.
    pub(super) canonical: fn(&Value) -> Result<Value, String>,
}

/// What must hold for a key to mean anything. Otherwise a form hides it, and does not save it.
#[derive(Clone)]
pub(crate) struct Condition {
    pub(crate) holds: Test,
    pub(crate) severity: Severity,
    /// Reads on from the key: "needs a `cursor`".
    pub message: &'static str,
}

impl From<Key> for Vec<Key> {
    fn from(key: Key) -> Self {
        vec![key]
    }
}

impl Key {
    pub(super) fn new<T: KeyType + Default>(name: &'static str, doc: &'static str, label: &'static str) -> Self {
        Self {
            name,
            doc,
            kind: T::kind(),
            is_required: false,
            conditions: Vec::new(),
            form: Form::new(label, &T::kind()),
            alternative: None,
            is_beside: false,
            is_tag: false,
            is_streaming: false,
            is_listener: false,
            rules: Vec::new(),
            is_relevant: |_| true,
            adapt: |_, _| (),
            #[cfg(feature = "openapi")]
            blank: serde_json::to_value(T::default()).unwrap_or_default(),
            canonical: serial::canonical::<T>,
        }
    }

    /// Its doc text, with when it applies and whether it is required.
    pub fn description(&self) -> String {
        let conditions = String::from_iter(self.conditions.iter().map(|only| format!(" It {}.", only.message)));
        match (self.is_required, conditions.is_empty()) {
            (true, true) => format!("Required. {}", self.doc),
            (true, false) => format!("{}{conditions} There it is required.", self.doc),
            (false, _) => format!("{}{conditions}", self.doc),
        }
    }

    /// It runs wherever the key applies, whether or not that is set.
    pub(crate) fn rule(mut self, rule: impl Fn(&mut Check<'_, '_>) + Send + Sync + 'static) -> Self {
        self.rules.push(Arc::new(rule));
        self
    }

    /// A rule for its text, if it is set.
    pub(crate) fn valid(self, is_valid: fn(&str) -> bool, message: &'static str) -> Self {
        self.rule(move |check| check.error_if(check.text().is_some_and(|text| !is_valid(text)), message))
    }

    /// `what` follows "is required" in the error.
    pub(crate) fn required(self, what: &'static str) -> Self {
        Self { is_required: true, ..self }.required_if(|_| true, what)
    }

    pub(crate) fn required_if(self, is_required: Test, what: &'static str) -> Self {
        self.rule(move |check| {
            if check.is_blank() && is_required(&check.at) {
                check.error(format!("is required{what}"));
            }
        })
    }

    /// It is an error to set it otherwise.
    pub(crate) fn only_if(mut self, holds: Test, message: &'static str) -> Self {
        self.conditions.push(Condition { holds, severity: Severity::Error, message });
        self
    }

    /// Setting it otherwise brings a warning.
    pub(crate) fn useful_if(mut self, holds: Test, message: &'static str) -> Self {
        self.conditions.push(Condition { holds, severity: Severity::Warning, message });
        self
    }

    pub(crate) fn streaming(self) -> Self {
        Self { is_streaming: true, ..self }
    }

    pub(crate) fn listens(self) -> Self {
        Self { is_listener: true, ..self.streaming() }
    }
}
