//! Kinds of text that many connectors have, each with its rules.

use super::Key;
use crate::{environment, secrets};

impl Key {
    /// It may hold `${NAME}`.
    pub(crate) fn expands(self) -> Self {
        self.code().rule(|check| {
            if let Some(Err(message)) = check.text().map(environment::split) {
                check.error(message);
            }
        })
    }

    pub(crate) fn url(self, schemes: &'static [&'static str]) -> Self {
        self.required("").code().rule(move |check| {
            if let Err(message) = check_url(check.text().unwrap_or_default(), schemes) {
                check.error(message);
            }
        })
    }

    pub(crate) fn headers(self) -> Self {
        let key = self.name;
        self.pairs("header").rule(move |check| {
            for (name, value) in check.value().as_object().into_iter().flatten() {
                if let Err(message) = check_header(name, value.as_str().unwrap_or_default()) {
                    check.error_at(&format!("{key}.{name}"), message);
                }
            }
        })
    }

    pub(crate) fn pointer(self) -> Self {
        let is_pointer = |pointer: &str| pointer.is_empty() || pointer.starts_with('/');
        self.code().valid(is_pointer, "must be a JSON pointer, which starts with a slash: /data/items")
    }

    pub(crate) fn delimiter(self) -> Self {
        let is_delimiter = |mark: &str| mark.is_ascii() && !mark.contains(['"', '\r', '\n']);
        self.valid(is_delimiter, "must be an ASCII character other than a quote or a line break")
    }
}

pub fn check_url(url: &str, schemes: &[&str]) -> Result<(), String> {
    if url.is_empty() {
        Err("is required".into())
    } else if !url.starts_with("${") && !schemes.iter().any(|scheme| url.to_ascii_lowercase().starts_with(scheme)) {
        Err(format!("must start with {}", schemes.join(" or ")))
    } else if secrets::has_stray_at(url) {
        Err("has an `@` after its host; in a password write @ / ? # as %40 %2F %3F %23, and in a path @ as %40".into())
    } else {
        environment::split(url).map(drop)
    }
}

pub fn check_header(name: &str, value: &str) -> Result<(), String> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c)) {
        Err("is not a valid header name".into())
    } else if value.chars().any(|c| c.is_control() && c != '\t') {
        Err("may not hold a line break or another control character".into())
    } else {
        environment::split(value).map(drop)
    }
}
