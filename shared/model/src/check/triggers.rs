//! The rules for triggers.

use std::collections::BTreeSet;

use super::{Problem, Report};
use crate::{Kind, Span, Trigger};

const SHORTEST_INTERVAL: Span = Span(100);

pub(super) fn check(report: &mut Report<'_>) {
    let config = report.config;
    let in_use: BTreeSet<&String> = config.pipelines.values().flat_map(|pipeline| &pipeline.trigger).collect();
    for (name, trigger) in &config.triggers {
        let object = Kind::Triggers.key(name);
        timing(report, &object, trigger);
        for upstream in &trigger.after {
            report.reference(&object, "after", Kind::Triggers, upstream);
        }
        if let Some(when) = &trigger.when {
            report.reference(&object, "when.source", Kind::Sources, &when.source);
            if config.source_kind(&when.source).is_some_and(|kind| !kind.is_sql()) {
                report.error(&object, "when.source", "must name a SQL source");
            }
            if when.query.trim().is_empty() {
                report.error(&object, "when.query", "is required");
            }
        }
        if !in_use.contains(name) && report.unreadable.is_empty() {
            report.problems.push(Problem::warning(object, "has no elements: no pipeline names it as its `trigger`"));
        }
    }
}

fn timing(report: &mut Report<'_>, object: &str, trigger: &Trigger) {
    if trigger.schedule.is_some() && trigger.every.is_some() {
        report.error(object, "every", "cannot stand beside `schedule`; keep one of the two");
    }
    for (key, interval) in [("every", trigger.every), ("when.every", trigger.when.as_ref().and_then(|when| when.every))]
    {
        if interval.is_some_and(|interval| interval < SHORTEST_INTERVAL) {
            report.error(object, key, format!("must be at least {SHORTEST_INTERVAL}"));
        }
    }
    #[cfg(feature = "schedules")]
    {
        use crate::schedule::{Schedule, time_zone};

        let zone = time_zone(trigger.timezone.as_deref()).unwrap_or_else(|message| {
            report.error(object, "timezone", message);
            jiff::tz::TimeZone::UTC
        });
        if let Some(Err(message)) = trigger.schedule.as_deref().map(|schedule| Schedule::new(schedule, zone)) {
            report.error(object, "schedule", message);
        }
    }
}
