//! Maps statuses, and the client's own errors, to their classes.

use heddle_rows::{Cause, Error, Refusal, Result, SourceFault};

pub fn of_status(status: u16, message: impl Into<String>) -> Error {
    let refusal = match status {
        429 => Refusal::RateLimited,
        503 => Refusal::Overloaded,
        500 => Refusal::Flaky,
        408 | 425 | 502 | 504 => Refusal::Unavailable,
        _ => Refusal::Permanent,
    };
    let error = Error::refused(refusal, status, message);
    if matches!(status, 401 | 403) { error.of_source(SourceFault::Login) } else { error }
}

pub(crate) fn classify(error: reqwest::Error) -> Error {
    // The outer layers only repeat the URL, which may hold a secret.
    let error = error.without_url();
    let mut innermost: &dyn std::error::Error = &error;
    while let Some(inner) = innermost.source() {
        innermost = inner;
    }
    match &error {
        error if error.is_builder() => Error::new(format!("cannot make the request: {innermost}")),
        // It would be refused again.
        _ if innermost.to_string().starts_with("invalid peer certificate") => {
            Error::new(format!("cannot connect: {innermost}; for a private authority, set `ca_file`"))
                .of_source(SourceFault::Address)
        }
        _ if innermost.to_string().starts_with("received fatal alert: Certificate")
            || innermost.to_string().ends_with("UnknownCA") =>
        {
            Error::new(format!("the server wants a certificate that it trusts ({innermost}); set `client_cert`"))
                .of_source(SourceFault::Login)
        }
        error if error.is_connect() => Error::of(Cause::Network, format!("cannot connect: {innermost}")),
        _ => Error::of(Cause::Network, format!("the connection failed: {innermost}")),
    }
}

/// Makes the result of a call to the client one that `?` can pass on.
pub trait Classify<T> {
    fn classify(self) -> Result<T>;
}

impl<T> Classify<T> for reqwest::Result<T> {
    fn classify(self) -> Result<T> {
        self.map_err(classify)
    }
}
