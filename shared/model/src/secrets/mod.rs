//! Finds the secrets that are written in place in a source, a notifier or a pipeline, so that they can be stored apart and never shown.

mod paths;
mod tasks;

use std::collections::BTreeMap;
use std::ops::Range;

pub use self::paths::Hiding;
use crate::connectors::{http, s3};
use crate::environment::{self, Part};
use crate::{Auth, Config, Kind, Notifier, NotifierKind, Source, SourceKind};

/// What a secret reads back as. Saving it keeps the stored secret.
pub const MARKER: &str = "********";

const SECRET_WORDS: [&str; 8] = ["pass", "pwd", "secret", "token", "key", "sig", "auth", "credential"];
const HARMLESS_HEADERS: [&str; 4] = ["accept", "accept-language", "content-type", "user-agent"];
const AUTH_SCHEMES: [&str; 4] = ["bearer", "basic", "token", "apikey"];

/// Where a URL has its `user:password`. The password may hold `/` or `@` unencoded, as people paste it.
pub fn user_info(url: &str) -> Option<Range<usize>> {
    let start = url.find("://")? + 3;
    let rest = &url[start..];
    let first_at = rest.find('@')?;
    let authority = &rest[..rest.find(['/', '?', '#']).unwrap_or(rest.len())];
    let is_port = |port: &str| port.starts_with("${") || port.chars().all(|c| c.is_ascii_digit() || c == ']');
    if first_at > authority.len() && authority.rsplit_once(':').is_none_or(|(_, port)| is_port(port)) {
        return None;
    }
    let host_end = rest[first_at..].find(['/', '?', '#']).map_or(rest.len(), |end| first_at + end);
    Some(start..start + rest[..host_end].rfind('@')?)
}

/// Whether an `@` after the host may as well be the end of a password that has a `/`, `?` or `#` in it.
pub fn has_stray_at(url: &str) -> bool {
    let user = user_info(url);
    let rest = user.as_ref().map_or(url.split_once("://").map_or("", |(_, rest)| rest), |user| &url[user.end + 1..]);
    let (host, after_host) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (path, query) = after_host.split_once('?').unwrap_or((after_host, ""));
    let mut names = query.split('&').filter_map(|pair| pair.split('=').next());
    (user.is_some() || host.contains(':')) && (path.contains('@') || names.any(|name| name.contains('@')))
}

/// The query's parameters, with the place of each value.
fn parameters(url: &str) -> impl Iterator<Item = (&str, Range<usize>)> {
    let after_user = user_info(url).map_or(0, |user| user.end);
    let mut at = url[after_user..].find('?').map_or(url.len(), |mark| after_user + mark + 1);
    url[at..].split('&').filter_map(move |pair| {
        let start = at;
        at += pair.len() + 1;
        let (name, _) = pair.split_once('=')?;
        Some((name, start + name.len() + 1..start + pair.len()))
    })
}

/// Each part of a URL that may hold a secret, from left to right. The password's name is empty.
fn url_slots(url: &str) -> Vec<(&str, Range<usize>)> {
    let password = user_info(url).and_then(|user| {
        let colon = url[user.clone()].find(':').map_or(user.end, |colon| user.start + colon);
        let is_web = url.get(..4).is_some_and(|scheme| scheme.eq_ignore_ascii_case("http"));
        // Many APIs take their key as a user without a password.
        if colon + 1 < user.end { Some(("", colon + 1..user.end)) } else { is_web.then_some(("", user.start..colon)) }
    });
    password.into_iter().chain(parameters(url).filter(|(name, _)| has_secret_word(name))).collect()
}

fn has_secret_word(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word))
}

/// Whether text holds anything but `${NAME}` references and the name of an authentication scheme.
fn is_written_in_place(text: &str) -> bool {
    let is_scheme = |word: &str| AUTH_SCHEMES.iter().any(|scheme| word.eq_ignore_ascii_case(scheme));
    match environment::split(text).as_deref() {
        Ok([]) => false,
        Ok([Part::Text(word), Part::Variable(_)]) => !is_scheme(word.trim()),
        Ok(parts) => parts.iter().any(|part| matches!(part, Part::Text(_))),
        Err(_) => true,
    }
}

fn is_secret_header(name: &str, value: &str) -> bool {
    !HARMLESS_HEADERS.iter().any(|harmless| name.eq_ignore_ascii_case(harmless)) && is_written_in_place(value)
}

/// Everything in a URL that decides who receives its secrets.
fn recipient(url: &str) -> String {
    let scheme_end = url.find("://").map_or(0, |at| at + 3);
    let rest = &url[user_info(url).map_or(scheme_end, |user| user.end + 1)..];
    let host = &rest[..rest.find(['/', '?', '#']).unwrap_or(rest.len())];
    // PostgreSQL also takes its host from the query, where a name may be percent-encoded.
    let redirects = |name: &str| matches!(name, "host" | "hostaddr" | "port") || name.contains(['%', '$']);
    let overrides: Vec<&str> =
        parameters(url).filter(|(name, _)| redirects(name)).map(|(_, value)| &url[value]).collect();
    format!("{}{host} {overrides:?}", &url[..scheme_end]).to_ascii_lowercase()
}

impl Auth {
    /// Each text that may be a secret, with its key.
    fn secret_slots(&mut self) -> impl Iterator<Item = (String, &mut String)> {
        let Self { user, password, secret, token, client_secret, refresh_token, params, .. } = self;
        let own = [
            ("user", user),
            ("password", password),
            ("secret", secret),
            ("token", token),
            ("client_secret", client_secret),
            ("refresh_token", refresh_token),
        ];
        let own = own.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text.as_mut()?)));
        own.chain(params.iter_mut().map(|(name, text)| (format!("params.{name}"), text)))
    }

    fn secrets(&self) -> impl Iterator<Item = (String, &str)> {
        let user_is_key = self.password.as_deref().is_none_or(str::is_empty);
        let is_secret = move |key: &str| {
            matches!(key, "password" | "secret" | "token" | "client_secret" | "refresh_token")
                || key == "user" && user_is_key
        };
        let own = self.values().filter(move |(key, _)| is_secret(key)).map(|(key, text)| (key.to_owned(), text));
        let params = self.params.iter().filter(|(name, _)| has_secret_word(name) || name.ends_with("assertion"));
        let params = params.map(|(name, text)| (format!("params.{name}"), text.as_str()));
        own.chain(params).filter(|(_, text)| is_written_in_place(text))
    }
}

/// The only keys of a source in which secrets are looked for, whatever its kind.
#[derive(Clone, Debug, Default, PartialEq)]
struct Credentials {
    is_http: bool,
    url: Option<String>,
    endpoint: Option<String>,
    headers: BTreeMap<String, String>,
    auth: Option<Auth>,
}

impl Source {
    fn credentials(&self) -> Credentials {
        let http::Source { headers, auth, .. } = self.keys();
        let (url, endpoint) = (self.url().map(str::to_owned), self.keys::<s3::Source>().endpoint);
        Credentials { is_http: self.kind == SourceKind::Http, url, endpoint, headers, auth }
    }

    fn set_credentials(&mut self, Credentials { url, headers, auth, .. }: Credentials) {
        self.set_keys(&http::Source { url: url.unwrap_or_default(), headers, auth, ..self.keys() });
    }

    /// The secrets that are written in place, as written.
    pub fn secrets(&self) -> Vec<String> {
        self.credentials().secrets().into_iter().map(str::to_owned).collect()
    }

    /// The parts of its URL that are secrets only by their looks.
    pub fn path_secrets(&self, hiding: Hiding) -> Vec<String> {
        self.credentials().path_secrets(hiding).into_iter().map(str::to_owned).collect()
    }

    /// A copy with [`MARKER`] in the place of each secret.
    pub fn redacted(&self, hiding: Hiding) -> Self {
        let mut copy = self.clone();
        copy.set_credentials(self.credentials().redacted(hiding));
        copy
    }

    /// Puts the stored secrets in the place of each [`MARKER`], and returns the keys for which there is none.
    pub fn restore_secrets(&mut self, stored: Option<&Self>) -> Vec<String> {
        let mut credentials = self.credentials();
        let missing = credentials.restore_secrets(stored.map(Self::credentials).as_ref());
        self.set_credentials(credentials);
        missing
    }
}

impl Credentials {
    /// Who receives the secrets.
    fn recipients(&self) -> [Option<String>; 3] {
        [self.url.as_deref(), self.endpoint.as_deref(), self.auth.as_ref().and_then(|auth| auth.token_url.as_deref())]
            .map(|url| url.map(recipient))
    }

    fn secrets(&self) -> Vec<&str> {
        let url = self.url.as_deref().unwrap_or_default();
        let in_url = url_slots(url).into_iter().map(|(_, place)| &url[place]).filter(|text| is_written_in_place(text));
        let in_headers = self.headers.iter().filter(|(name, value)| is_secret_header(name, value));
        let in_auth = self.auth.iter().flat_map(Auth::secrets).map(|(_, text)| text);
        in_url
            .chain(in_headers.map(|(_, value)| value.as_str()))
            .chain(in_auth)
            .chain(self.path_secrets(Hiding::Sure))
            .collect()
    }

    fn redacted(&self, hiding: Hiding) -> Self {
        let mut copy = self.without_login();
        copy.hide_path(hiding);
        copy
    }

    /// With each secret hidden, but for those in its URL's path.
    fn without_login(&self) -> Self {
        let mut copy = self.clone();
        if let (Some(url), Some(shown)) = (&self.url, &mut copy.url) {
            for (_, place) in url_slots(url).into_iter().rev() {
                if is_written_in_place(&url[place.clone()]) {
                    shown.replace_range(place, MARKER);
                }
            }
        }
        for (_, value) in copy.headers.iter_mut().filter(|(name, value)| is_secret_header(name, value)) {
            MARKER.clone_into(value);
        }
        for (key, slot) in copy.auth.iter_mut().flat_map(Auth::secret_slots) {
            if self.auth.iter().flat_map(Auth::secrets).any(|(secret, _)| secret == key) {
                MARKER.clone_into(slot);
            }
        }
        copy
    }

    /// A secret is not carried to another host, or anyone who may edit a source could read it there.
    fn restore_secrets(&mut self, stored: Option<&Self>) -> Vec<String> {
        let stored = stored.filter(|stored| stored.recipients() == self.recipients());
        if let Some(stored) = stored.filter(|stored| stored.redacted(Hiding::Possible).url == self.url) {
            self.url.clone_from(&stored.url);
        }
        let mut missing = self.restore_login(stored);
        if !self.restore_path(stored) && !missing.iter().any(|key| key == "url") {
            missing.push("url".to_owned());
        }
        missing
    }

    fn restore_login(&mut self, stored: Option<&Self>) -> Vec<String> {
        let url = self.url.clone().unwrap_or_default();
        let stored = stored.filter(|stored| stored.recipients() == self.recipients());
        let stored_url = stored.and_then(|stored| stored.url.as_deref()).unwrap_or_default();
        let stored_slots = url_slots(stored_url);
        let mut missing = Vec::new();
        for (slot, place) in url_slots(&url).into_iter().rev().filter(|(_, place)| url[place.clone()] == *MARKER) {
            match (stored_slots.iter().find(|(stored_slot, _)| *stored_slot == slot), &mut self.url) {
                (Some((_, secret)), Some(url)) => url.replace_range(place, &stored_url[secret.clone()]),
                _ => missing = vec!["url".to_owned()],
            }
        }
        for (name, value) in self.headers.iter_mut().filter(|(_, value)| *value == MARKER) {
            match stored.and_then(|stored| stored.headers.get(name)) {
                Some(secret) => value.clone_from(secret),
                None => missing.push(format!("headers.{name}")),
            }
        }
        for (key, slot) in self.auth.iter_mut().flat_map(Auth::secret_slots) {
            let mut secrets = stored.iter().flat_map(|stored| &stored.auth).flat_map(Auth::secrets);
            match secrets.find(|(stored_key, _)| *stored_key == key) {
                _ if slot != MARKER => {}
                Some((_, secret)) => secret.clone_into(slot),
                None => missing.push(format!("auth.{key}")),
            }
        }
        missing
    }
}

impl Notifier {
    /// A copy with [`MARKER`] in the place of each secret. That includes a webhook's path, by which chat services
    /// know who may post.
    pub fn redacted(&self) -> Self {
        let Credentials { mut url, headers, .. } = self.connection().credentials().without_login();
        if let Some(url) = url.as_mut().filter(|_| self.kind == NotifierKind::Webhook)
            && let Some(host) = user_info(url).map(|user| user.end).or(url.find("://").map(|at| at + 3))
            && let Some(path) = url[host..].find(['/', '?']).map(|at| host + at + 1)
            && is_written_in_place(&url[path..])
        {
            url.replace_range(path.., MARKER);
        }
        Self { url, headers, ..self.clone() }
    }

    /// As [`Source::restore_secrets`].
    pub fn restore_secrets(&mut self, stored: Option<&Self>) -> Vec<String> {
        if let Some(stored) = stored.filter(|stored| stored.redacted().url == self.url) {
            self.url.clone_from(&stored.url);
        }
        let mut connection = self.connection().credentials();
        let mut missing = connection.restore_login(stored.map(|stored| stored.connection().credentials()).as_ref());
        (self.url, self.headers) = (connection.url, connection.headers);
        if self.url.as_ref().is_some_and(|url| url.contains(MARKER)) && !missing.iter().any(|key| key == "url") {
            missing.push("url".to_owned());
        }
        missing
    }
}

impl Config {
    /// `hiding` says how much the client may not see of each kind.
    pub fn redacted(&self, hiding: impl Fn(Kind) -> Hiding) -> Self {
        let mut copy = self.clone();
        copy.sources.values_mut().for_each(|source| *source = source.redacted(hiding(Kind::Sources)));
        copy.pipelines.values_mut().for_each(|pipeline| *pipeline = pipeline.redacted(hiding(Kind::Pipelines)));
        copy.notifiers.values_mut().for_each(|notifier| *notifier = notifier.redacted());
        copy
    }

    /// One object as those who may change it see it.
    pub fn shown(&self, kind: Kind, name: &str) -> Option<serde_json::Value> {
        self.shown_with(Hiding::Sure, kind, name)
    }

    pub fn shown_with(&self, hiding: Hiding, kind: Kind, name: &str) -> Option<serde_json::Value> {
        match kind {
            Kind::Sources => serde_json::to_value(self.sources.get(name)?.redacted(hiding)).ok(),
            Kind::Pipelines => serde_json::to_value(self.pipelines.get(name)?.redacted(hiding)).ok(),
            Kind::Notifiers => serde_json::to_value(self.notifiers.get(name)?.redacted()).ok(),
            _ => self.object(kind, name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(url: &str, headers: &[(&str, &str)]) -> Credentials {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Credentials { url: Some(url.into()), headers, is_http: true, ..Credentials::default() }
    }

    #[test]
    fn secrets_in_a_url_read_back_as_the_marker() {
        for (url, shown) in [
            ("postgres://u:Zq9/p@ss%41+x@db/sales", "postgres://u:********@db/sales"),
            (
                "postgres://u:p@db/sales?user=a@b&password=x",
                "postgres://u:********@db/sales?user=a@b&password=********",
            ),
            ("postgres://u:${P}@db/sales", "postgres://u:${P}@db/sales"),
            ("https://api/users/a@b.example", "https://api/users/a@b.example"),
            ("https://sk_live:@api/v1", "https://********:@api/v1"),
            ("postgres://ann@db/sales", "postgres://ann@db/sales"),
            ("https://api/v1?page=2&api_key=abc", "https://api/v1?page=2&api_key=********"),
        ] {
            let stored = source(url, &[]);
            let mut saved = stored.redacted(Hiding::Sure);
            assert_eq!(saved.url.as_deref(), Some(shown));
            assert!(saved.restore_secrets(Some(&stored)).is_empty());
            assert_eq!(saved, stored);
        }
    }

    #[test]
    fn a_password_is_hidden_or_its_url_is_refused() {
        for password in ["2024#Secret", "12/Secret", "/Secret", "p@ss?Secret", "12?Secret", "a/Secret", "a@b/Secret"] {
            let url = format!("postgres://u:{password}@db/sales");
            assert!(
                has_stray_at(&url) || !source(&url, &[]).redacted(Hiding::Sure).url.unwrap().contains("Secret"),
                "{url}"
            );
        }
        assert!(!has_stray_at("postgres://db:5432/sales?user=a@b"));
    }

    #[test]
    fn a_user_without_a_password_is_a_key() {
        let auth = serde_json::from_value(serde_json::json!({"kind": "basic", "user": "sk_live"})).unwrap();
        let stored = Credentials { auth, ..source("https://api", &[]) };
        let mut saved = stored.redacted(Hiding::Sure);
        assert_eq!(saved.auth.as_ref().unwrap().user.as_deref(), Some(MARKER));
        assert!(saved.restore_secrets(Some(&stored)).is_empty() && saved == stored);
    }

    #[test]
    fn only_headers_that_may_hold_a_secret_are_hidden() {
        let headers = [("Accept", "text/csv"), ("Authorization", "Bearer ${T}"), ("X-Key", "abc")];
        assert_eq!(source("https://api", &headers).secrets(), ["abc"]);
    }

    #[test]
    fn a_client_secret_is_hidden_and_stays_with_its_token_url() {
        let oauth = |token_url: &str, secret: &str| -> Credentials {
            let auth = serde_json::json!({"kind": "oauth", "token_url": token_url, "client_secret": secret});
            Credentials { auth: serde_json::from_value(auth).unwrap(), ..source("https://api", &[]) }
        };
        let (stored, mut saved) = (oauth("https://login/token", "abc"), oauth("https://login/token", MARKER));
        assert_eq!(stored.redacted(Hiding::Sure), saved);
        assert!(saved.restore_secrets(Some(&stored)).is_empty() && saved == stored);
        assert_eq!(oauth("https://other/token", MARKER).restore_secrets(Some(&stored)), ["auth.client_secret"]);
    }

    #[test]
    fn a_secret_does_not_follow_a_change_of_host() {
        let stored = source("postgres://u:p@db/sales", &[("X-Key", "abc")]);
        for moved in ["postgres://u:********@other/sales", "postgres://u:********@db/sales?host=other"] {
            assert_eq!(source(moved, &[("X-Key", MARKER)]).restore_secrets(Some(&stored)), ["url", "headers.X-Key"]);
        }
        assert!(source("postgres://u:********@db/stock", &[]).restore_secrets(Some(&stored)).is_empty());
    }
}
