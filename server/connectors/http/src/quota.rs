//! The quota that an API announces in its replies. Requests are held back so that it is never overdrawn.

use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use heddle_connector::Context;
use heddle_model::Time;
use heddle_rows::{Result, lock};
use reqwest::header::{DATE, HeaderMap};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};

/// Where an API does not say when its quota is renewed, or says "now" and has none.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);
/// For the replies that will tell what is left. One of those requests may be held back for another reason.
const PATIENCE: Duration = Duration::from_secs(30);
/// A reset above the first is a time since 1970, and above the second that is in milliseconds.
const EPOCH_FROM: (f64, f64) = (1e9, 1e12);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Announced {
    remaining: u64,
    resets_in: Duration,
}

impl Announced {
    /// Of several quotas, the one that has least left.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let texts = |name: &str| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        let now = || {
            texts(DATE.as_str()).find_map(|date| httpdate::parse_http_date(date).ok()).unwrap_or_else(SystemTime::now)
        };
        let read = |remaining: &str, reset: Option<&str>| {
            let remaining = remaining.trim().parse::<f64>().ok().filter(|number| number.is_finite())? as u64;
            let resets_in = reset.and_then(|reset| time_until(reset.trim(), now())).filter(|wait| !wait.is_zero());
            Some(Self { remaining, resets_in: resets_in.unwrap_or(SHORTEST_WAIT).min(LONGEST_WAIT) })
        };
        let separate = ["x-ratelimit", "x-rate-limit", "ratelimit"].into_iter().filter_map(|prefix| {
            let text = |field: &str| texts(&format!("{prefix}-{field}")).next();
            read(text("remaining")?, text("reset-after").or_else(|| text("reset")))
        });
        // `limit=100, remaining=50, reset=5` in the IETF's earlier drafts, and `"hour";r=50;t=5, "day";r=...` in later ones.
        let combined = texts("ratelimit").flat_map(|text| text.split(|c| c == ',' && !text.contains("remaining=")));
        let combined = combined.filter_map(|quota| {
            let pairs = || quota.split([',', ';']).filter_map(|pair| pair.split_once('='));
            let value =
                |names: [&str; 2]| pairs().find(|(name, _)| names.contains(&name.trim())).map(|(_, value)| value);
            read(value(["r", "remaining"])?, value(["t", "reset"]))
        });
        separate.chain(combined).min_by_key(|quota| (quota.remaining, std::cmp::Reverse(quota.resets_in)))
    }

    /// How long no request is to be sent, if the quota is used up.
    pub fn pause(self) -> Option<Duration> {
        (self.remaining == 0).then_some(self.resets_in)
    }
}

/// `now` is by the API's own clock.
fn time_until(reset: &str, now: SystemTime) -> Option<Duration> {
    let time = match reset.parse::<f64>() {
        Ok(seconds) if seconds < EPOCH_FROM.0 => return Duration::try_from_secs_f64(seconds).ok(),
        Ok(number) => {
            let seconds = if number < EPOCH_FROM.1 { number } else { number / 1_000.0 };
            UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)?
        }
        Err(_) => httpdate::parse_http_date(reset)
            .ok()
            .or_else(|| UNIX_EPOCH.checked_add((reset.parse::<Time>().ok()? - Time(0)).duration()))?,
    };
    time.duration_since(now).ok()
}

#[derive(Default)]
pub(crate) struct Quota {
    state: Mutex<State>,
    replied: Notify,
}

#[derive(Default)]
struct State {
    /// The API may not have counted these yet.
    in_flight: u64,
    /// What is left, when that was heard, and when it is renewed.
    known: Option<(u64, Instant, Instant)>,
}

/// One request's part of the quota, from before it is sent until its reply.
pub(crate) struct Claim<'a>(&'a Quota, Instant);

impl Quota {
    /// For a health check, which the requests that have claimed the rest may be waiting for.
    pub async fn claim_at_once(&self, source: &str, context: &Context) -> Result<Claim<'_>> {
        lock(&self.state).in_flight += 1;
        Claim(self, Instant::now()).within_rate(source, context).await
    }

    /// Waits until the quota and the source's Rate Limit allow one more request.
    pub async fn claim(&self, source: &str, context: &Context) -> Result<Claim<'_>> {
        let mut is_patient = true;
        loop {
            let replied = self.replied.notified();
            let used_up_until = {
                let mut state = lock(&self.state);
                match state.known {
                    Some((0, _, renewed)) if Instant::now() < renewed => Some(renewed),
                    // Once it is renewed, one request finds out how much there is.
                    Some((left, ..)) if is_patient && state.in_flight >= left.max(1) => None,
                    _ => break state.in_flight += 1,
                }
            };
            let wait = async {
                match used_up_until {
                    // The source has been paused, and this way the wait is seen as that.
                    Some(renewed) => context.request(source).await.map(|()| sleep_until(renewed))?.await,
                    None => is_patient = timeout(PATIENCE, replied).await.is_ok(),
                }
                Ok(())
            };
            context.until_stopped(wait).await?;
        }
        Claim(self, Instant::now()).within_rate(source, context).await
    }
}

impl Claim<'_> {
    async fn within_rate(mut self, source: &str, context: &Context) -> Result<Self> {
        context.request(source).await?;
        self.1 = Instant::now();
        Ok(self)
    }

    pub fn settle(self, headers: &HeaderMap, source: &str, context: &Context) {
        let (announced, now, mut state) = (Announced::of(headers), Instant::now(), lock(&self.0.state));
        let Some(announced) = announced else {
            // Some APIs speak of their quota only when it is used up.
            state.known.take_if(|(.., renewed)| *renewed <= self.1);
            return;
        };
        // Replies overtake each other, so only a request that was sent after the last news can raise what is left.
        if state.known.is_none_or(|(left, heard_at, _)| heard_at <= self.1 || announced.remaining < left) {
            state.known = Some((announced.remaining, now, now + announced.resets_in));
            announced.pause().into_iter().for_each(|length| context.wait_for_quota(source, length));
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).in_flight -= 1;
        self.0.replied.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_quota_is_read() {
        for (lines, expected) in [
            ("x-ratelimit-remaining: 7|x-ratelimit-reset: 30", Some((7, 30.0))),
            ("x-ratelimit-remaining: 0|x-ratelimit-reset: 1772330420", Some((0, 20.0))),
            ("x-rate-limit-remaining: 3.0|x-rate-limit-reset: 1772330402500", Some((3, 2.5))),
            ("x-ratelimit-remaining: 1|x-ratelimit-reset: 2026-03-01T02:00:09Z", Some((1, 9.0))),
            ("x-ratelimit-remaining: 1|x-ratelimit-reset: Sun, 01 Mar 2026 02:00:07 GMT", Some((1, 7.0))),
            ("x-ratelimit-remaining: 1|x-ratelimit-reset: 1772330420|x-ratelimit-reset-after: 0.25", Some((1, 0.25))),
            ("ratelimit-remaining: 5|ratelimit-reset: 2", Some((5, 2.0))),
            ("ratelimit: limit=100, remaining=50, reset=5", Some((50, 5.0))),
            ("ratelimit: \"hour\";r=50;t=30, \"day\";r=2;t=900", Some((2, 900.0))),
            ("x-ratelimit-remaining: -1", Some((0, 1.0))),
            ("x-ratelimit-remaining: 0|x-ratelimit-reset: 1772330000", Some((0, 1.0))),
            ("x-ratelimit-remaining: 0|x-ratelimit-reset: 999999999", Some((0, 86_400.0))),
            ("x-ratelimit-remaining: 0|x-ratelimit-reset: 1e300", Some((0, 1.0))),
            ("x-ratelimit-remaining: NaN", None),
            ("x-ratelimit-limit: 60", None),
        ] {
            let lines = lines
                .split('|')
                .chain(["date: Sun, 01 Mar 2026 02:00:00 GMT"])
                .map(|line| line.split_once(": ").unwrap());
            let headers: HeaderMap = lines.map(|(name, text)| (name.parse().unwrap(), text.parse().unwrap())).collect();
            let read = Announced::of(&headers).map(|quota| (quota.remaining, quota.resets_in.as_secs_f64()));
            assert_eq!(read, expected, "{headers:?}");
        }
    }
}
