//! What a reply means: a refusal, a success that is none, or a pause that it asks for.

use std::time::{Duration, SystemTime};

use heddle_connector::Context;
use heddle_rows::{Error, Result};
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use reqwest::{Response, StatusCode};

use crate::body::Body;
use crate::error::of_status;

const LONGEST_PAUSE: Duration = Duration::from_secs(15 * 60);

/// A reply with a status of 2xx.
pub(crate) struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

/// The status, and the start of the body, in which an API usually says why.
pub(crate) async fn refusal(response: Response, context: &Context) -> Error {
    const READ_BYTES: usize = 32 << 10;
    let status = response.status();
    let shown = quoted(&Body::of(response).glance(READ_BYTES).await, context);
    let colon = if shown.is_empty() { "" } else { ": " };
    of_status(status.as_u16(), format!("the reply was {status}{colon}{shown}"))
}

/// The start of what an API has said, for a message.
pub(crate) fn quoted(body: &[u8], context: &Context) -> String {
    const SCRUBBED_BYTES: usize = 32 << 10;
    const SHOWN_CHARS: usize = 300;
    // Scrubbed before it is cut, since half a secret would not be recognised.
    let text = context.scrub(&String::from_utf8_lossy(&body[..body.len().min(SCRUBBED_BYTES)]));
    let shown: String = text.chars().take(SHOWN_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    shown.trim().to_owned()
}

/// For a 2xx whose body says otherwise.
pub(crate) fn failure(body: &[u8], context: &Context) -> Error {
    Error::new(format!("the reply tells of a failure: {}", quoted(body, context)))
}

/// Fails on a 2xx that does not bring what a `GET` has asked for.
pub(crate) fn check_answers(status: StatusCode, is_page: bool) -> Result<()> {
    let problem = match status {
        StatusCode::ACCEPTED => "so the API has not got the answer yet",
        StatusCode::PARTIAL_CONTENT if !is_page => "so it has only a part of the answer; an origin needs `paginate`",
        StatusCode::MULTI_STATUS => "so a part of the answer may be missing",
        _ => return Ok(()),
    };
    Err(Error::new(format!("the reply was {status}, {problem}")))
}

/// Only a 204 says that there is nothing. Any other reply without a body may have lost it on the way.
pub(crate) fn no_body(status: StatusCode) -> Error {
    Error::new(format!("the reply was {status}, but it is empty"))
}

/// What `Retry-After` asks for, if that is a wait at all. A date is read by the server's own clock.
pub(crate) fn pause(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let seconds = match date(RETRY_AFTER) {
        Some(until) => until.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()?.as_secs_f64(),
        None => text(RETRY_AFTER)?.parse().ok().filter(|seconds: &f64| seconds.is_finite())?,
    };
    (seconds > 0.0).then(|| Duration::from_secs_f64(seconds.min(LONGEST_PAUSE.as_secs_f64())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_time_to_come_is_a_pause() {
        for (asked, seconds) in [
            ("2", Some(2.0)),
            ("0.5", Some(0.5)),
            ("Sun, 01 Mar 2026 02:00:07 GMT", Some(7.0)),
            ("999999", Some(900.0)),
            ("99999999999999999999999", Some(900.0)),
            ("0", None),
            ("-3", None),
            ("Sun, 01 Mar 2026 01:59:00 GMT", None),
            ("abc", None),
            ("NaN", None),
        ] {
            let headers = [(RETRY_AFTER, asked), (DATE, "Sun, 01 Mar 2026 02:00:00 GMT")];
            let headers = headers.into_iter().map(|(name, text)| (name, text.parse().unwrap())).collect();
            assert_eq!(pause(&headers).map(|pause| pause.as_secs_f64()), seconds, "{asked}");
        }
    }
}
