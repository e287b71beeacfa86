//! When a source's health is read: only while there is work for it, and one check at a time.

use heddle_model::{Health, HealthReading, Span, Time};

use super::throttle::{Load, Throttle};
use crate::Ticket;

/// In times between two readings: without work, a reading is too old to start any after the first, and is forgotten
/// after the second.
const STALE_AFTER: u64 = 2;
const FORGOTTEN_AFTER: u64 = 12;

#[derive(Clone, Copy, PartialEq)]
enum Check {
    Due(Time),
    /// It waits for the source's Rate Limit.
    Queued(Ticket),
    Running(Ticket, Time),
    /// It has been counted as failed, and will be again at this time.
    Hanging(Ticket, Time),
}

pub(super) struct Monitor {
    pub health: Health,
    pub reading: Option<HealthReading>,
    throttle: Throttle,
    check: Check,
    load: Load,
    has_work: bool,
    /// No work goes on until there is a new reading.
    is_stale: bool,
}

impl Monitor {
    pub fn new(health: Health, now: Time) -> Self {
        let (throttle, load) = Default::default();
        Self { health, reading: None, throttle, check: Check::Due(now), load, has_work: false, is_stale: true }
    }

    /// For a source whose check or connection has been edited. Returns a check that is no longer wanted.
    pub fn restart(&mut self, health: Health, now: Time) -> Option<Ticket> {
        let queued = self.queued();
        (self.health, self.check) = (health, Check::Due(now));
        self.throttle.forget();
        queued
    }

    pub fn limit(&self) -> Option<u32> {
        if self.is_stale { Some(0) } else { self.throttle.limit }
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// Whether its limit holds nothing back, and says nothing of the source either.
    pub fn is_dormant(&self) -> bool {
        self.is_stale && !self.has_work
    }

    pub fn queued(&self) -> Option<Ticket> {
        if let Check::Queued(ticket) = self.check { Some(ticket) } else { None }
    }

    /// When the next reading is expected, while there is work.
    pub fn next_reading(&self) -> Option<Time> {
        match self.check {
            _ if !self.has_work => None,
            Check::Due(time) | Check::Hanging(_, time) => Some(time),
            Check::Running(_, started) => Some(started),
            Check::Queued(_) => None,
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.overdue().map(|(_, time)| time).or(self.next_reading()).filter(|_| self.has_work)
    }

    /// When the check that is under way next counts as failed.
    fn overdue(&self) -> Option<(Ticket, Time)> {
        match self.check {
            Check::Running(ticket, started) => Some((ticket, started + self.health.timeout())),
            Check::Hanging(ticket, time) => Some((ticket, time)),
            Check::Due(_) | Check::Queued(_) => None,
        }
    }

    pub fn pass_time(&mut self, now: Time) {
        if let Some((ticket, _)) = self.overdue().filter(|(_, time)| *time <= now) {
            self.check = Check::Hanging(ticket, now + self.health.every());
            self.read(Err(format!("it gave no answer within {}", self.health.timeout())), now);
        }
        let age = self.reading.as_ref().filter(|_| !self.has_work).map_or(Span(0), |reading| now - reading.time);
        self.is_stale |= age.0 / STALE_AFTER >= self.health.every().0;
        if age.0 / FORGOTTEN_AFTER >= self.health.every().0 {
            (self.reading, self.throttle) = Default::default();
        }
    }

    /// Returns whether a check is due, which is then to be [queued](Self::queue).
    pub fn note_work(&mut self, has_work: bool, load: Load, now: Time) -> bool {
        (self.has_work, self.load) = (has_work, Load { peak: self.load.peak.max(load.peak), ..load });
        if !has_work && self.queued().is_some() {
            self.check = Check::Due(now);
        }
        // The second is for a clock that has been set back.
        has_work && matches!(self.check, Check::Due(due) if due <= now || due > now + self.health.every())
    }

    pub fn queue(&mut self, ticket: Ticket) {
        self.check = Check::Queued(ticket);
    }

    pub fn start(&mut self, ticket: Ticket, now: Time) {
        self.check = Check::Running(ticket, now);
    }

    pub fn is_checking(&self, ticket: Ticket) -> bool {
        self.overdue().is_some_and(|(own, _)| own == ticket)
    }

    pub fn answered(&mut self, answer: Result<f64, String>, now: Time) {
        self.check = Check::Due(match self.check {
            Check::Running(_, started) => {
                self.read(answer, now);
                started + self.health.every()
            }
            Check::Hanging(_, next) => next,
            Check::Due(_) | Check::Queued(_) => return,
        });
    }

    fn read(&mut self, answer: Result<f64, String>, now: Time) {
        let (value, max) = (answer.as_ref().ok().copied(), self.health.max());
        self.throttle.follow(value, max, self.load);
        let healthy = value.is_some_and(|value| value <= max);
        self.reading = Some(HealthReading { time: now, healthy, value, error: answer.err() });
        (self.is_stale, self.load.peak) = (false, 0);
    }
}
