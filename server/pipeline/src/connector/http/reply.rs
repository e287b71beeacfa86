//! Reads replies: their bodies within a limit, their refusals, and the pauses that they ask for.

use std::time::{Duration, SystemTime};

use reqwest::Response;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};

use crate::context::Context;
use crate::error::{Cause, Error, Result};

const LONGEST_PAUSE: Duration = Duration::from_secs(15 * 60);

/// Reads until the body ends or is longer than `limit`. Returns it, and whether it has ended.
pub(super) async fn start(response: &mut Response, limit: usize) -> Result<(Vec<u8>, bool)> {
    let mut body = Vec::new();
    while body.len() <= limit {
        match response.chunk().await? {
            Some(chunk) => body.extend_from_slice(&chunk),
            None => return Ok((body, true)),
        }
    }
    Ok((body, false))
}

pub(super) async fn whole(mut response: Response, limit: usize) -> Result<Vec<u8>> {
    if response.content_length().is_none_or(|length| length <= limit as u64)
        && let (body, true) = start(&mut response, limit).await?
    {
        return Ok(body);
    }
    Err(Error::new(format!("the reply is larger than the limit of {} MiB", limit >> 20)))
}

/// The status, and the start of the body, in which an API usually says why.
pub(super) async fn refusal(mut response: Response, context: &Context) -> Error {
    const READ_BYTES: usize = 32 << 10;
    const SHOWN_CHARS: usize = 300;
    let (body, _) = start(&mut response, READ_BYTES).await.unwrap_or_default();
    // Scrubbed before it is cut, since half a secret would not be recognised.
    let text = context.scrub(&String::from_utf8_lossy(&body));
    let shown: String = text.chars().take(SHOWN_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    let (status, colon) = (response.status(), if shown.trim().is_empty() { "" } else { ": " });
    Error::of(Cause::Http(status.as_u16()), format!("the reply was {status}{colon}{}", shown.trim()))
}

/// What `Retry-After` asks for, if that is a wait at all. A date is read by the server's own clock.
pub(super) fn pause(headers: &HeaderMap) -> Option<Duration> {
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
