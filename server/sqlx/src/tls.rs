//! The TLS parameters of a database's URL, which may be spelled as either database's own clients do.

use std::hash::Hash;
use std::path::PathBuf;

use heddle_connector::Environment;
use heddle_rows::{Error, Result, excerpt};
use url::Url;

/// PostgreSQL's name for each mode, and MySQL's.
const MODES: [[&str; 2]; 6] = [
    ["disable", "disabled"],
    ["prefer", "preferred"],
    ["allow", "preferred"],
    ["require", "required"],
    ["verify-ca", "verify_ca"],
    ["verify-full", "verify_identity"],
];
/// Positions in [`MODES`].
const REQUIRE: usize = 3;
const VERIFY_CA: usize = 4;
const VERIFY_FULL: usize = 5;

/// A private authority, which takes the place of the system's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Authority {
    pub file: PathBuf,
    pub checks_name: bool,
}

pub(crate) struct Settled {
    /// Spelled as the driver wants. It would ignore any other spelling, and connect without checking the server.
    pub pairs: Vec<(String, String)>,
    /// The parameters that are not about TLS.
    pub others: Vec<(String, String)>,
    pub authority: Option<Authority>,
}

pub(crate) fn settle(
    url: &Url,
    spellings: [&str; 6],
    variables: &[(&str, &str)],
    environment: &Environment,
) -> Result<Settled> {
    let plain = |text: &str| text.to_ascii_lowercase().replace(['-', '_'], "");
    let (mut others, mut mode, mut names_roots) = (Vec::new(), None, false);
    let (mut roots, mut certificate, mut private_key) = (None, None, None);
    let is_in_url = |name: &str| url.query_pairs().any(|(key, _)| plain(&key).replace("sslca", "sslrootcert") == name);
    let inherited =
        variables.iter().copied().filter(|(key, _)| !is_in_url(key)).filter_map(|(key, name)| {
            Some((key.to_owned(), std::env::var(name).ok().filter(|text| !text.is_empty())?))
        });
    for (key, value) in inherited.chain(url.query_pairs().into_owned()) {
        let is_inherited = !is_in_url(&plain(&key).replace("sslca", "sslrootcert"));
        let file = match plain(&key).as_str() {
            "sslmode" => {
                let found = MODES.into_iter().position(|names| names.iter().any(|name| plain(name) == plain(&value)));
                let known = "disable, prefer, require, verify-ca or verify-full";
                mode = Some(found.ok_or_else(|| Error::new(format!("`sslmode` is {}; use {known}", excerpt(&value))))?);
                continue;
            }
            "sslrootcert" if value == "system" => {
                names_roots = true;
                continue;
            }
            "sslrootcert" | "sslca" => &mut roots,
            "sslcert" => &mut certificate,
            "sslkey" => &mut private_key,
            other if other.contains("ssl") || other == "tls" => {
                let known = "`sslmode`, `sslrootcert`, `sslcert` and `sslkey`";
                return Err(Error::new(format!("the URL has the parameter {}; TLS is set by {known}", excerpt(&key))));
            }
            _ => {
                others.push((key, value));
                continue;
            }
        };
        let path = if is_inherited { PathBuf::from(value) } else { environment.path(&value)? };
        if path.is_file() {
            *file = Some(path);
        } else if !is_inherited {
            return Err(Error::new(format!("there is no file {}, which `{key}` names", path.display())));
        }
    }
    let mode = match mode {
        // Whoever names an authority expects it to be checked.
        None if names_roots || is_in_url("sslrootcert") => Some(VERIFY_FULL),
        Some(REQUIRE) if roots.is_some() => Some(VERIFY_CA),
        // Anyone can get a public authority's certificate for some name, so without the name it proves nothing.
        Some(REQUIRE) if names_roots => Some(VERIFY_FULL),
        Some(VERIFY_CA) if roots.is_none() => Some(VERIFY_FULL),
        mode => mode,
    };
    let files = [("ssl-ca", &roots), ("ssl-cert", &certificate), ("ssl-key", &private_key)].into_iter();
    let pairs = files
        .filter_map(|(key, file)| Some((key.to_owned(), file.as_ref()?.to_string_lossy().into_owned())))
        .chain(mode.map(|mode| ("sslmode".to_owned(), spellings[mode].to_owned())))
        .collect();
    let authority = roots
        .filter(|_| matches!(mode, Some(VERIFY_CA | VERIFY_FULL)))
        .map(|file| Authority { file, checks_name: mode == Some(VERIFY_FULL) });
    Ok(Settled { pairs, others, authority })
}

/// Says what would mend a certificate that was refused.
pub(crate) fn failure(reported: &str) -> Error {
    const AGAIN: &str = "make it again with `-addext subjectAltName=DNS:HOST`";
    let advice = if reported.contains("UnsupportedCertVersion") {
        format!(
            "the server's certificate is of X.509 version 1, which Heddle cannot read; {AGAIN}, and sign it with `-copy_extensions copy`"
        )
    } else if reported.contains("CaUsedAsEndEntity") {
        "the server's certificate is its own authority, so `sslrootcert` must name that very certificate".to_owned()
    } else if reported.contains("not valid for any names") {
        format!("the certificate has its host only as its common name; {AGAIN}, or set `sslmode=verify-ca`")
    } else {
        "check `sslrootcert` and the host's name in the URL".to_owned()
    };
    Error::new(format!("TLS failed: {reported}; {advice}"))
}
