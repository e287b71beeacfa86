//! When triggers fire: on a schedule, at an interval, or after other triggers; held by a run or by a `when` query.

use std::collections::{BTreeMap, BTreeSet};

#[cfg(feature = "schedules")]
use heddle_model::schedule::Schedule;
use heddle_model::{
    CatchUp, Cause, Config, Kind, LastRun, PendingFiring, Reason, Rename, Run, RunStatus, Span, Time, Trigger,
    TriggerStatus, Waiting,
};
use serde::{Deserialize, Serialize};

use crate::permits::Purpose;
use crate::{Engine, NewRun, Target, Ticket};

/// What is remembered of a trigger across restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Firings {
    /// The keys that decide when the trigger fires. When they change, counting starts afresh, so an edit fires nothing.
    timing: String,
    /// No firing at or before this time is still to come.
    counted_until: Time,
    pending: Option<Pending>,
    /// The triggers in its `after` that have succeeded since it last fired that way.
    succeeded: BTreeSet<String>,
    last_run: Option<LastRun>,
}

impl Firings {
    /// Follows the rename of a trigger in its `after`.
    pub fn rename(&mut self, rename: &Rename) {
        if rename.kind == Kind::Triggers && self.succeeded.remove(&rename.from) {
            self.succeeded.insert(rename.to.clone());
        }
    }
}

/// Firings that are due, merged into one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Pending {
    since: Time,
    due: Time,
    cause: Cause,
}

enum Clock {
    Never,
    Every(Span),
    #[cfg(feature = "schedules")]
    Cron(Box<Schedule>),
}

impl Clock {
    fn of(trigger: &Trigger) -> Self {
        #[cfg(feature = "schedules")]
        if let Some(schedule) = Schedule::of(trigger).filter(|_| trigger.enabled) {
            return Self::Cron(Box::new(schedule));
        }
        trigger.every.filter(|_| trigger.enabled).map_or(Self::Never, Self::Every)
    }

    fn next_after(&self, time: Time) -> Option<Time> {
        match self {
            Self::Never => None,
            Self::Every(interval) => Some(time + *interval),
            #[cfg(feature = "schedules")]
            Self::Cron(schedule) => schedule.next_after(time),
        }
    }

    /// The last firing by `now`, given one that is due.
    fn latest(&self, due: Time, now: Time) -> Time {
        match self {
            Self::Never => due,
            Self::Every(interval) => due + Span((now - due).0 / interval.0 * interval.0),
            #[cfg(feature = "schedules")]
            Self::Cron(schedule) => schedule.latest_by(now).map_or(due, |latest| latest.clamp(due, now)),
        }
    }
}

/// Where a pending firing stands with its `when` query.
#[derive(Default)]
enum Gate {
    #[default]
    Unasked,
    Asking(Ticket),
    Closed {
        ask_at: Time,
    },
    Open,
}

struct Entry {
    firings: Firings,
    clock: Clock,
    next: Option<Time>,
    gate: Gate,
    /// Why the last `when` query failed.
    error: Option<String>,
}

impl Entry {
    fn fire(&mut self, due: Time, cause: Cause, since: Time) {
        let since = self.firings.pending.map_or(since, |pending| pending.since);
        self.firings.pending = Some(Pending { since, due, cause });
    }

    /// Advances past the firings that are due, and returns the times of the first and the last.
    fn count(&mut self, now: Time) -> Option<(Time, Time)> {
        let first = self.next.filter(|next| *next <= now)?;
        self.firings.counted_until = self.clock.latest(first, now);
        self.next = self.clock.next_after(self.firings.counted_until);
        Some((first, self.firings.counted_until))
    }
}

#[derive(Default)]
pub(crate) struct Timetable {
    entries: BTreeMap<String, Entry>,
    changed: BTreeSet<String>,
}

impl Timetable {
    /// Picks up where a stopped server left off.
    pub fn restore(config: &Config, stored: BTreeMap<String, Firings>, now: Time) -> Self {
        let entry = |firings| Entry { firings, clock: Clock::Never, next: None, gate: Gate::Unasked, error: None };
        let entries = stored.into_iter().map(|(name, firings)| (name, entry(firings))).collect();
        let mut timetable = Self { entries, changed: BTreeSet::new() };
        timetable.configure(config, now);
        for (name, entry) in &mut timetable.entries {
            if config.triggers[name].catch_up == CatchUp::None {
                entry.count(now);
            }
        }
        timetable
    }

    pub fn configure(&mut self, config: &Config, now: Time) {
        self.changed
            .extend(self.entries.extract_if(.., |name, _| !config.triggers.contains_key(name)).map(|gone| gone.0));
        for (name, trigger) in &config.triggers {
            let timing = format!(
                "{} {} {} {}",
                trigger.enabled,
                trigger.every.unwrap_or_default(),
                trigger.timezone.as_deref().filter(|_| trigger.schedule.is_some()).unwrap_or_default(),
                trigger.schedule.as_deref().unwrap_or_default()
            );
            let earlier = self.entries.remove(name);
            let mut firings = earlier.as_ref().map(|entry| entry.firings.clone()).unwrap_or_default();
            if firings.timing != timing {
                (firings.timing, firings.counted_until) = (timing, now);
            }
            firings.succeeded.retain(|upstream| trigger.enabled && trigger.after.contains(upstream));
            firings.pending = firings.pending.filter(|_| trigger.enabled);
            let clock = Clock::of(trigger);
            let next = clock.next_after(firings.counted_until);
            if earlier
                .as_ref()
                .is_none_or(|entry| (&entry.firings, entry.next) != (&firings, next) || firings.pending.is_some())
            {
                self.changed.insert(name.clone());
            }
            let gate = earlier.map(|entry| entry.gate).filter(|gate| matches!(gate, Gate::Asking(_)));
            self.entries
                .insert(name.clone(), Entry { firings, clock, next, gate: gate.unwrap_or_default(), error: None });
        }
    }

    pub fn rename(&mut self, rename: &Rename) {
        self.entries.values_mut().for_each(|entry| entry.firings.rename(rename));
        if rename.move_entry(Kind::Triggers, &mut self.entries) {
            // The answer to a `when` query that is under way comes for the old name, so it is asked again.
            self.entries.entry(rename.to.clone()).and_modify(|entry| entry.gate = Gate::Unasked);
            self.changed.extend(self.entries.keys().chain([&rename.from]).cloned());
        }
    }

    /// Whether a firing is due, and its `when` query has not said no.
    pub fn is_about_to_fire(&self, trigger: &str) -> bool {
        let entry = self.entries.get(trigger);
        entry.is_some_and(|entry| entry.firings.pending.is_some() && !matches!(entry.gate, Gate::Closed { .. }))
    }

    pub fn note_change(&mut self, trigger: &str) {
        self.changed.insert(trigger.to_owned());
    }

    pub fn run_ended(&mut self, run: &Run, config: &Config, now: Time) {
        let Some(name) = &run.trigger else { return };
        self.changed.insert(name.clone());
        if run.backdated {
            return;
        }
        if let Some(entry) = self.entries.get_mut(name) {
            let seconds = (now - run.created_at).seconds();
            entry.firings.last_run = Some(LastRun { id: run.id, status: run.status, ended_at: now, seconds });
        }
        if run.status != RunStatus::Succeeded || run.repeats.is_some_and(|repeats| repeats.partial) {
            return;
        }
        for (downstream, trigger) in
            config.triggers.iter().filter(|(_, next)| next.enabled && next.after.contains(name))
        {
            let Some(entry) = self.entries.get_mut(downstream) else { continue };
            entry.firings.succeeded.insert(name.clone());
            if trigger.after.iter().all(|upstream| entry.firings.succeeded.contains(upstream)) {
                entry.firings.succeeded.clear();
                entry.fire(run.scheduled_time, Cause::Upstream, now);
            }
            self.changed.insert(downstream.clone());
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let ask_at = |entry: &Entry| match entry.gate {
            Gate::Closed { ask_at } => Some(ask_at),
            _ => None,
        };
        self.entries.values().flat_map(|entry| [entry.next, ask_at(entry)]).flatten().min()
    }
}

impl Engine {
    /// Starts a run for each firing that is due and that nothing holds.
    pub(crate) fn fire_triggers(&mut self) {
        let Some(mut timetable) = self.timetable.take() else { return };
        let (config, now) = (self.config.clone(), self.now);
        for (name, entry) in &mut timetable.entries {
            if let Some((first, last)) = entry.count(now) {
                entry.fire(last, Cause::Schedule, first);
                timetable.changed.insert(name.clone());
            }
            if matches!(entry.gate, Gate::Closed { ask_at } if ask_at <= now) {
                entry.gate = Gate::Unasked;
            }
            let Some(Pending { due, cause, .. }) = entry.firings.pending else { continue };
            match (&config.triggers[name].when, &entry.gate) {
                // Ask `when` again later, since its answer will be stale by the time the current run has ended.
                (_, Gate::Open) if self.current_runs.contains_key(name) => entry.gate = Gate::Unasked,
                _ if self.current_runs.contains_key(name) => {}
                (None, _) | (_, Gate::Open) => {
                    let target = Target::Trigger(name.clone());
                    self.create_run(NewRun { cause, scheduled_time: Some(due), ..target.into() });
                    (entry.firings.pending, entry.gate) = (None, Gate::Unasked);
                    timetable.changed.insert(name.clone());
                }
                (Some(when), Gate::Unasked) => {
                    entry.gate =
                        Gate::Asking(self.add_permit(vec![when.source.clone()], Purpose::Ask(name.clone(), due)));
                }
                (Some(_), Gate::Asking(_) | Gate::Closed { .. }) => {}
            }
        }
        self.timetable = Some(timetable);
    }

    /// Takes the result of a `when` query: whether its number was positive, or its error.
    pub fn answered(&mut self, ticket: Ticket, answer: Result<bool, String>, now: Time) {
        let asked_for = self.permits.get(&ticket).map(|permit| permit.purpose.clone());
        self.release(ticket);
        let (Some(Purpose::Ask(name, _)), Some(timetable)) = (asked_for, &mut self.timetable) else { return };
        let asking = |entry: &&mut Entry| matches!(entry.gate, Gate::Asking(asked) if asked == ticket);
        let Some(entry) = timetable.entries.get_mut(&name).filter(asking) else { return };
        entry.gate = match &self.config.triggers[&name].when {
            _ if entry.firings.pending.is_none() => Gate::Unasked,
            Some(when) if answer != Ok(true) => Gate::Closed { ask_at: now + when.every() },
            _ => Gate::Open,
        };
        entry.error = answer.err();
        timetable.changed.insert(name);
    }

    pub(crate) fn take_timetable_changes(&mut self, changes: &mut crate::Changes) {
        let Some(timetable) = &mut self.timetable else { return };
        for name in std::mem::take(&mut timetable.changed) {
            let entry = timetable.entries.get(&name);
            let current_run = self.current_runs.get(&name).copied();
            let status = |entry: &Entry| TriggerStatus {
                next_firing: entry.next,
                current_run,
                pending: (entry.firings.pending)
                    .map(|pending| PendingFiring { since: pending.since, waiting: held_by(entry, current_run) }),
                last_run: entry.firings.last_run,
            };
            changes.firings.push((name.clone(), entry.map(|entry| entry.firings.clone())));
            changes.triggers.push((name, entry.map(status)));
        }
    }
}

fn held_by(entry: &Entry, current_run: Option<heddle_model::RunId>) -> Waiting {
    if let Some(run) = current_run {
        let message = format!("Run {run} is still under way, and two runs of a trigger never overlap");
        return Waiting { holders: vec![format!("run {run}")], ..Waiting::new(Reason::TriggerBusy, message) };
    }
    let message = match &entry.error {
        Some(error) => format!("Its `when` query failed: {error}"),
        None => "Its `when` query has not returned a positive number yet".to_owned(),
    };
    Waiting::new(Reason::When, message)
}
