//! A database server's URL, with each of its parameters honoured or refused. The driver ignores those that it does not
//! know, and `?schema=staging` would then replace a table in `public`.

use std::time::Duration;

use url::Url;

use crate::Environment;
use crate::connector::tls::{self, Authority};
use crate::error::{Error, Result, excerpt};
use crate::sql::{Dialect, quoted};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_secs(15);
const MAX_SECONDS: u64 = 3_600;

/// The parameters that the driver honours by itself.
const POSTGRES_DRIVER: [&str; 8] =
    ["host", "hostaddr", "port", "dbname", "user", "password", "application_name", "options"];
const MYSQL_DRIVER: [&str; 3] = ["socket", "collation", "tls-sni-servername"];

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Endpoint {
    /// With only the parameters that the driver knows.
    pub url: Url,
    /// The only authority that may have signed the server's certificate, if the URL names one.
    pub(super) authority: Option<Authority>,
    pub(super) connect_timeout: Duration,
    /// After so long without traffic, a connection is checked.
    pub keepalive: Duration,
    pub target: Option<Target>,
}

/// The kind of server that PostgreSQL's `target_session_attrs` insists on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl Endpoint {
    pub fn new(url: Url, dialect: Dialect, environment: &Environment) -> Result<Self> {
        let tls::Settled { mut pairs, others, authority } = tls::settle(&url, dialect, environment)?;
        let mut endpoint =
            Self { url, authority, connect_timeout: CONNECT_TIMEOUT, keepalive: KEEPALIVE, target: None };
        for (key, value) in others {
            pairs.extend(match (key.as_str(), dialect) {
                ("connect_timeout", _) => {
                    seconds(&key, &value).map(|time| endpoint.connect_timeout = time).map(|()| None)
                }
                ("keepalives_idle", _) => seconds(&key, &value).map(|time| endpoint.keepalive = time).map(|()| None),
                // Heddle caches no statements.
                ("statement-cache-capacity", _) => Ok(None),
                (_, Dialect::Postgres) => endpoint.postgres_parameter(key, value),
                _ => mysql_parameter(key, value),
            }?);
        }
        endpoint.url.query_pairs_mut().clear().extend_pairs(pairs);
        Ok(endpoint)
    }

    /// The value that the driver gets for a parameter.
    pub fn parameter(&self, name: &str) -> Option<String> {
        self.url.query_pairs().filter(|(key, _)| key == name).last().map(|(_, value)| value.into_owned())
    }

    /// Returns what the driver is to get for it.
    fn postgres_parameter(&mut self, key: String, value: String) -> Result<Option<(String, String)>> {
        match (key.as_str(), value.to_ascii_lowercase().as_str()) {
            (name, _) if POSTGRES_DRIVER.contains(&name) || name.starts_with("options[") && name.ends_with(']') => {
                return Ok(Some((key, value)));
            }
            // JDBC and Go take a search path, and Prisma one exact name.
            ("currentSchema" | "search_path", _) => return Ok(Some(search_path(&value))),
            ("schema", _) => return Ok(Some(search_path(&quoted(&value)))),
            ("target_session_attrs", "read-write") => self.target = Some(Target::ReadWrite),
            ("target_session_attrs", "read-only") => self.target = Some(Target::ReadOnly),
            ("target_session_attrs", "primary") => self.target = Some(Target::Primary),
            ("target_session_attrs", "standby") => self.target = Some(Target::Standby),
            // These allow what Heddle does anyway.
            ("target_session_attrs", "any" | "prefer-standby")
            | ("channel_binding" | "gssencmode", "disable" | "prefer")
            | ("client_encoding", "utf8" | "utf-8")
            | ("keepalives", "1") => {}
            ("channel_binding", _) => {
                return Err(Error::new(
                    "the URL insists on `channel_binding`, which Heddle does not have; \
                     `sslmode=verify-full` in its place also proves who the server is",
                ));
            }
            _ => return Err(unknown(&key)),
        }
        Ok(None)
    }
}

fn mysql_parameter(key: String, value: String) -> Result<Option<(String, String)>> {
    match (key.as_str(), value.trim().to_ascii_lowercase().as_str()) {
        (name, _) if MYSQL_DRIVER.contains(&name) => Ok(Some((key, value))),
        // Sessions are always in these. A `+` in a URL arrives as a space.
        ("charset", "utf8" | "utf8mb4") | ("timezone" | "time-zone", "utc" | "+00:00" | "00:00") => Ok(None),
        _ => Err(unknown(&key)),
    }
}

/// The server splits `options` at spaces that no backslash escapes.
fn search_path(path: &str) -> (String, String) {
    let escape = |c: char| (c == '\\' || c.is_ascii_whitespace()).then_some('\\').into_iter().chain([c]);
    ("options".to_owned(), format!("-c search_path={}", path.chars().flat_map(escape).collect::<String>()))
}

fn seconds(key: &str, value: &str) -> Result<Duration> {
    let seconds = value.parse().ok().filter(|seconds| (1..=MAX_SECONDS).contains(seconds));
    let invalid = || Error::new(format!("`{key}` in the URL must be from 1 to {MAX_SECONDS} seconds"));
    seconds.map(Duration::from_secs).ok_or_else(invalid)
}

/// The value may be a secret, and is not shown.
fn unknown(key: &str) -> Error {
    Error::new(format!("Heddle cannot do what the URL's parameter {} asks; take it out", excerpt(key)))
}
