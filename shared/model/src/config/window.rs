//! Limits that follow the clock: a source's windows, and the week that they make.

use crate::keys::keys;
use crate::zone::Zone;
use crate::{Rate, RateLimit, Span, Time};

pub const DAY_SECONDS: u32 = 86_400;
const WEEK_SECONDS: u32 = 7 * DAY_SECONDS;
pub const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const TIME_SPELLING: &str = "must be a time of day from \"00:00\" to \"24:00\"";

keys! {
    /// Other limits for a part of the week.
    pub struct Window {
        /// The days on which it starts, such as `mon-fri` or `sat, sun`. Blank: all.
        days: Option<String> = key("Days").placeholder("All").suggest(&["mon-fri", "sat-sun"]).rule(|check| {
            if let Some(Err(message)) = check.text().map(weekdays) {
                check.error(message);
            }
        }),
        /// A time of day in the source's `timezone`. Blank: `00:00`.
        from: Option<String> = key("From").beside().placeholder("00:00").valid(is_time, TIME_SPELLING),
        /// When it ends. A time before `from` is on the next day. Blank: `24:00`.
        to: Option<String> = key("To").beside().placeholder("24:00").valid(is_time, TIME_SPELLING).rule(|check| {
            let is_empty = check.at.read::<Window>().hours().is_some_and(|(_, length)| length == 0);
            check.error_if(is_empty, "is the same as `from`, so the window is empty; for a whole day leave out both");
        }),
        /// Takes the place of the source's Max Threads. 0 closes the source.
        max_threads: Option<u32> = key("Max Threads").beside().placeholder("0 closes it")
            .required_if(|at| !at.table.contains_key("rate_limit"), ", unless the window has a `rate_limit`"),
        /// Takes the place of the source's rates with the same period. Its others still hold.
        rate_limit: RateLimit = key("Rate Limit").beside().placeholder("As usual"),
    }
}

fn is_time(text: &str) -> bool {
    second_of_day(text).is_some()
}

fn second_of_day(text: &str) -> Option<u32> {
    let parts = text.trim().split(':').map(|part| part.parse::<u8>().ok().map(u32::from));
    let (hour, minute, second) = match parts.collect::<Option<Vec<_>>>()?[..] {
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    Some(hour * 3_600 + minute * 60 + second).filter(|all| minute < 60 && second < 60 && *all <= DAY_SECONDS)
}

/// The days that a text names, from 0 for Monday. A range may pass Sunday.
fn weekdays(text: &str) -> Result<Vec<u32>, String> {
    let day = |word: &str| {
        let word = word.trim().to_lowercase();
        let found = (0..).zip(WEEKDAYS).find(|(_, name)| word.len() >= 2 && name.starts_with(&word));
        let unknown = || format!("has `{word:.20}`, which is no day; write them as in \"mon-fri\" or \"sat, sun\"");
        found.map(|(day, _)| day).ok_or_else(unknown)
    };
    let mut days = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once(['-', '–']).unwrap_or((part, part));
        let (first, last): (u32, u32) = (day(first)?, day(last)?);
        days.extend((0..=(last + 7 - first) % 7).map(|later| (first + later) % 7));
    }
    days.sort_unstable();
    days.dedup();
    Ok(days)
}

impl Window {
    /// The second of the day at which it starts, and how many it lasts.
    fn hours(&self) -> Option<(u32, u32)> {
        let from = self.from.as_deref().map_or(Some(0), second_of_day)?;
        let to = self.to.as_deref().map_or(Some(DAY_SECONDS), second_of_day)?;
        Some((from, if to < from { to + DAY_SECONDS - from } else { to - from }))
    }

    /// The same for each time in a week. One that is not valid has none.
    fn stretches(&self) -> Vec<(u32, u32)> {
        let days = self.days.as_deref().map_or(Ok(Vec::from_iter(0..7)), weekdays).unwrap_or_default();
        let on = |day| self.hours().map(|(from, length)| ((day * DAY_SECONDS + from) % WEEK_SECONDS, length));
        days.into_iter().filter_map(on).collect()
    }
}

/// A part of the week in which the same limits hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Period {
    /// The lowest of the windows that are open.
    pub max_threads: Option<u32>,
    /// Those of all of them.
    pub rates: Vec<Rate>,
}

impl Period {
    /// The Rate Limit in force, given the source's own.
    pub fn rate_limit(&self, own: &RateLimit) -> Vec<Rate> {
        let kept = own.0.iter().filter(|own| self.rates.iter().all(|rate| rate.per != own.per));
        kept.chain(&self.rates).copied().collect()
    }
}

/// Each period, after the second at which it starts. The first starts on Monday at 00:00.
#[derive(Clone, Debug, PartialEq)]
pub struct Week(pub Vec<(u32, Period)>);

impl Week {
    pub const MAX_WINDOWS: usize = 50;

    pub fn of(windows: &[Window]) -> Self {
        let windows = Vec::from_iter(windows.iter().take(Self::MAX_WINDOWS).map(|one| (one, one.stretches())));
        let ends = |&(start, length): &(u32, u32)| [start, (start + length) % WEEK_SECONDS];
        let mut starts = Vec::from_iter(windows.iter().flat_map(|(_, all)| all.iter().flat_map(ends)).chain([0]));
        starts.sort_unstable();
        let period = |second: u32| {
            let has = |&(start, length): &(u32, u32)| (second + WEEK_SECONDS - start) % WEEK_SECONDS < length;
            let open = windows.iter().filter(|(_, all)| all.iter().any(has)).map(|(window, _)| window);
            let max_threads = open.clone().filter_map(|window| window.max_threads).min();
            (second, Period { max_threads, rates: open.flat_map(|window| &window.rate_limit.0).copied().collect() })
        };
        let mut periods = Vec::from_iter(starts.into_iter().map(period));
        periods.dedup_by(|later, earlier| later.1 == earlier.1);
        Self(periods)
    }

    /// The highest Max Threads of the week, given the source's own. Nothing if at some time there is none.
    pub fn most_threads(&self, own: Option<u32>) -> Option<u32> {
        self.0.iter().try_fold(0, |most, (_, period)| Some(period.max_threads.or(own)?.max(most)))
    }

    /// The period at a second of the week, and the second at which it ends.
    pub fn at(&self, second: u32) -> (&Period, u32) {
        let next = self.0.partition_point(|(start, _)| *start <= second);
        (&self.0[next - 1].1, self.0.get(next).map_or(WEEK_SECONDS, |(start, _)| *start))
    }
}

/// A week in a time zone. A window is open whenever the clocks there show its hours.
#[derive(Clone, Debug, PartialEq)]
pub struct LimitSchedule {
    pub week: Week,
    pub zone: Zone,
}

impl LimitSchedule {
    /// Milliseconds since Monday at 00:00, by the zone's clocks.
    pub fn time_of_week(&self, time: Time) -> i64 {
        const EPOCH_WEEKDAY: i64 = 3;
        let seconds = i64::from(self.zone.offset_at(time)) + EPOCH_WEEKDAY * i64::from(DAY_SECONDS);
        time.0.saturating_add(seconds * 1_000).rem_euclid(i64::from(WEEK_SECONDS) * 1_000)
    }

    /// The period at a time, and when another may begin.
    pub fn at(&self, time: Time) -> (&Period, Time) {
        let local = self.time_of_week(time);
        let (period, end) = self.week.at((local / 1_000) as u32);
        let end = time + Span((i64::from(end) * 1_000 - local).unsigned_abs());
        (period, self.zone.next_change(time).map_or(end, |change| change.min(end)))
    }

    /// The start of the first later period that is wanted, if the week has one.
    pub fn next(&self, after: Time, is_wanted: impl Fn(&Period) -> bool) -> Option<Time> {
        // Two weeks, since a change of the clocks may skip a short period once.
        let starts = std::iter::successors(Some(self.at(after).1), |start| Some(self.at(*start).1));
        starts.take(2 * self.week.0.len() + 3).find(|start| is_wanted(self.at(*start).0))
    }
}
