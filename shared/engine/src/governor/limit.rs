//! The threads that one source may have now, and the words for why.

use heddle_model::{Config, HealthReading, LimitSchedule, Period, Reason, Time, Waiting};

use super::back_off::BackOff;
use super::monitor::Monitor;

#[derive(Default)]
pub(super) struct Governor {
    /// As it is set.
    pub max_threads: Option<u32>,
    schedule: Option<LimitSchedule>,
    pub period: Period,
    /// From when to when that is known to hold.
    lasts: Option<(Time, Time)>,
    pub monitor: Option<Monitor>,
    pub back_off: BackOff,
    /// Work holds or waits for its threads.
    pub is_needed: bool,
    /// The last of [`Self::allowed`], and since when.
    pub told: (Option<u32>, Time),
}

fn lesser(one: Option<u32>, other: Option<u32>) -> Option<u32> {
    one.into_iter().chain(other).min()
}

impl Governor {
    pub fn is_variable(&self) -> bool {
        self.schedule.is_some() || self.monitor.is_some()
    }

    pub fn by_window(&self) -> Option<u32> {
        self.period.max_threads.or(self.max_threads)
    }

    /// By its windows and its health.
    pub fn allowed(&self) -> Option<u32> {
        lesser(self.by_window(), self.monitor.as_ref().and_then(Monitor::limit))
    }

    /// What work may take, less the threads of abandoned requests.
    pub fn capacity(&self, heeds_health: bool) -> u32 {
        let allowed = if heeds_health { self.allowed() } else { self.by_window() };
        allowed.map_or(u32::MAX, |allowed| allowed.saturating_sub(self.back_off.threads()))
    }

    /// As users see it. A source without work is not held back for want of a reading.
    pub fn shown_limit(&self) -> Option<u32> {
        if self.monitor.as_ref().is_some_and(Monitor::is_dormant) { self.by_window() } else { self.allowed() }
    }

    pub fn reading(&self) -> Option<&HealthReading> {
        self.monitor.as_ref()?.reading.as_ref()
    }

    pub fn forget_period(&mut self) {
        self.lasts = None;
    }

    /// Returns whether another period may have begun.
    pub fn follow_clock(&mut self, source: &str, config: &Config, now: Time) -> bool {
        if self.lasts.is_some_and(|(from, to)| (from..to).contains(&now)) {
            return false;
        }
        self.schedule = config.limit_schedule(source, now);
        let (period, end) = self.schedule.as_ref().map(|schedule| schedule.at(now)).unzip();
        self.period = period.cloned().unwrap_or_default();
        self.lasts = Some((now, end.unwrap_or(Time(i64::MAX))));
        true
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let period_end = self.lasts.filter(|_| self.schedule.is_some()).map(|(_, end)| end);
        let of_work = [period_end, self.back_off.next_end()].into_iter().flatten().filter(|_| self.is_needed);
        of_work.chain(self.monitor.as_ref().and_then(Monitor::next_deadline)).min()
    }

    /// Why work that needs so many threads may have to wait, unless that is just the source's Max Threads.
    pub fn explain(&self, source: &str, needed: u32, now: Time) -> Option<Waiting> {
        let is_closed = self.by_window().is_some_and(|threads| threads < needed);
        let by_health = || self.explain_health(source).filter(|_| !is_closed);
        let waiting = by_health().or_else(|| self.explain_window(source, needed, now))?;
        Some(Waiting { source: Some(source.to_owned()), limit: self.allowed(), ..waiting })
    }

    fn explain_health(&self, source: &str) -> Option<Waiting> {
        let monitor = self.monitor.as_ref().filter(|monitor| !monitor.is_dormant())?;
        let limit = monitor.limit().filter(|limit| self.by_window().is_none_or(|most| *limit < most))?;
        let (max, gets) = (monitor.health.max(), threads(limit));
        let message = match monitor.reading.as_ref().filter(|_| !monitor.is_stale()) {
            None => format!("The health of {source} is being read"),
            Some(HealthReading { value: Some(value), healthy, .. }) => {
                let value = (value * 1_000.0).round() / 1_000.0;
                match healthy {
                    true => {
                        format!("The health of {source} reads {value} of at most {max}, which so far allows {gets}")
                    }
                    false => {
                        format!("The health of {source} reads {value}, above its maximum of {max}, so it gets {gets}")
                    }
                }
            }
            Some(HealthReading { error, .. }) => {
                format!("The health check of {source} has failed ({}), so it gets {gets}", error.as_deref()?)
            }
        };
        Some(Waiting { until: monitor.next_reading(), ..Waiting::new(Reason::Health, message) })
    }

    fn explain_window(&self, source: &str, needed: u32, now: Time) -> Option<Waiting> {
        let limit = self.by_window().filter(|limit| self.period.max_threads.is_some() || *limit < needed)?;
        let is_higher = |period: &Period| {
            period.max_threads.or(self.max_threads).is_none_or(|later| later > limit && later >= needed)
        };
        let until = Some(self.schedule.as_ref()?.next(now, is_higher)?);
        let message = match limit {
            0 => format!("A window has closed {source}"),
            _ if self.period.max_threads.is_none() => format!("Outside its windows {source} has {}", threads(limit)),
            _ => format!("A window limits {source} to {}", threads(limit)),
        };
        Some(Waiting { until, ..Waiting::new(Reason::Window, message) })
    }
}

fn threads(count: u32) -> String {
    if count == 0 { "no threads".to_owned() } else { heddle_model::counted(count, "thread") }
}
