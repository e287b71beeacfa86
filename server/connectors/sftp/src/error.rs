//! Maps the errors of SSH and SFTP to their classes.

use heddle_rows::{Cause, Error, Refusal, Result, SourceFault};
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::protocol::StatusCode;

pub(crate) fn of_ssh(error: russh::Error) -> Error {
    match error {
        russh::Error::NoCommonAlgo { .. } | russh::Error::Version => {
            Error::new(format!("cannot connect: {error}")).of_source(SourceFault::Address)
        }
        _ => Error::of(Cause::Network, format!("cannot connect: {error}")),
    }
}

pub(crate) fn of_sftp(error: SftpError) -> Error {
    match error {
        SftpError::Status(status)
            if !matches!(status.status_code, StatusCode::NoConnection | StatusCode::ConnectionLost) =>
        {
            let said = Some(status.error_message).filter(|said| !said.is_empty());
            let message = format!("the server says: {}", said.unwrap_or(status.status_code.to_string()));
            Error::refused(Refusal::Permanent, status.status_code as u32, message)
        }
        error => Error::of(Cause::Network, format!("the connection failed: {error}")),
    }
}

/// Nothing in the place of an error with this code.
pub(crate) fn unless<T>(code: StatusCode, result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if error.has_code(code as u32) { Ok(None) } else { Err(error) })
}
