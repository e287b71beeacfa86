//! The secrets that are written out in a command's `env`.

use serde_json::Value;

use super::{MARKER, user_info};
use crate::Task;
use crate::environment::{Part, split};

const SECRET_WORDS: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "auth", "credential"];

/// By its name, or since it is a URL with a password. A `${NAME}` alone gives nothing away.
fn is_secret(name: &str, value: &str) -> bool {
    let is_written_out =
        |text: &str| split(text).is_ok_and(|parts| parts.iter().any(|part| matches!(part, Part::Text(_))));
    let password = user_info(value).and_then(|place| Some(value[place].split_once(':')?.1));
    let is_named_so = SECRET_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word));
    is_named_so && is_written_out(value) || password.is_some_and(is_written_out)
}

impl Task {
    fn variables_mut(&mut self) -> impl Iterator<Item = (&String, &mut Value)> {
        self.connector_keys.get_mut("env").and_then(Value::as_object_mut).into_iter().flatten()
    }

    fn variable(&self, name: &str) -> Option<&Value> {
        self.connector_keys.get("env")?.get(name)
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        let variables = self.connector_keys.get("env").and_then(Value::as_object).into_iter().flatten();
        variables.filter_map(|(name, value)| value.as_str().filter(|value| is_secret(name, value)))
    }

    pub(super) fn hide_secrets(&mut self) {
        let secret =
            self.variables_mut().filter(|(name, value)| value.as_str().is_some_and(|text| is_secret(name, text)));
        secret.for_each(|(_, value)| *value = MARKER.into());
    }

    /// Returns the keys for which none is stored.
    pub(super) fn restore_secrets(&mut self, stored: Option<&Self>) -> Vec<String> {
        let mut missing = Vec::new();
        for (name, value) in self.variables_mut().filter(|(_, value)| **value == MARKER) {
            match stored.and_then(|stored| stored.variable(name)) {
                Some(secret) => value.clone_from(secret),
                None => missing.push(format!("task.env.{name}")),
            }
        }
        missing
    }
}
