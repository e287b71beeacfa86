//! The TLS parameters of a database's URL, which may be spelled as either database's own clients do.

use url::Url;

use crate::Environment;
use crate::error::{Error, Result, excerpt};
use crate::sql::Dialect;

/// PostgreSQL's name for each mode, and MySQL's.
const MODES: [[&str; 2]; 6] = [
    ["disable", "disabled"],
    ["prefer", "preferred"],
    ["allow", "preferred"],
    ["require", "required"],
    ["verify-ca", "verify_ca"],
    ["verify-full", "verify_identity"],
];
const VERIFY_CA: [&str; 2] = MODES[4];
const VERIFY_FULL: [&str; 2] = MODES[5];

/// Spells them as the driver wants. It would ignore any other spelling, and connect without checking the server.
pub(crate) fn settle(mut url: Url, dialect: Dialect, environment: &Environment) -> Result<Url> {
    let plain = |text: &str| text.to_ascii_lowercase().replace(['-', '_'], "");
    let (mut pairs, mut mode, mut has_authority) = (Vec::new(), None, false);
    for (key, value) in url.query_pairs() {
        let file = match plain(&key).as_str() {
            "sslmode" => {
                let found = MODES.into_iter().find(|names| names.iter().any(|name| plain(name) == plain(&value)));
                let known = "disable, prefer, require, verify-ca or verify-full";
                mode = Some(found.ok_or_else(|| Error::new(format!("`sslmode` is {}; use {known}", excerpt(&value))))?);
                continue;
            }
            "sslrootcert" if value == "system" => {
                has_authority = true;
                continue;
            }
            "sslrootcert" | "sslca" => "ssl-ca",
            "sslcert" => "ssl-cert",
            "sslkey" => "ssl-key",
            other if other.contains("ssl") || other == "tls" => {
                let known = "`sslmode`, `sslrootcert`, `sslcert` and `sslkey`";
                return Err(Error::new(format!("the URL has the parameter {}; TLS is set by {known}", excerpt(&key))));
            }
            _ => {
                pairs.push((key.into_owned(), value.into_owned()));
                continue;
            }
        };
        let path = environment.path(&value)?;
        if !path.is_file() {
            return Err(Error::new(format!("there is no file {}, which `{key}` names", path.display())));
        }
        has_authority |= file == "ssl-ca";
        pairs.push((file.to_owned(), path.to_string_lossy().into_owned()));
    }
    // Whoever names an authority expects it to be checked.
    let mode = match mode {
        None if has_authority => Some(VERIFY_FULL),
        Some(["require", _]) if has_authority => Some(VERIFY_CA),
        mode => mode,
    };
    pairs.extend(mode.map(|names| ("sslmode".to_owned(), names[usize::from(dialect == Dialect::Mysql)].to_owned())));
    url.query_pairs_mut().clear().extend_pairs(pairs);
    Ok(url)
}
