//! The rules for data sources, and for the setting that makes one of them the warehouse.

use super::{Report, keys};
use crate::keys::{Context, Keys, Usage};
use crate::{Kind, Rate, Source, Span, Week};

pub(super) fn check(report: &mut Report<'_>) {
    let config = report.config;
    if let Some(chosen) = &config.settings.warehouse {
        report.reference("settings", "warehouse", Kind::Sources, chosen);
        if config.source_kind(chosen).is_some_and(|kind| !kind.is_sql()) {
            report.error("settings", "warehouse", "must name a SQL source");
        }
    }
    for (name, source) in &config.sources {
        let object = Kind::Sources.key(name);
        let (connector, table) = (Some(source.kind.connector()), source.to_table());
        keys::check(report, &object, Context::new(config, connector, Usage::Source, &table));
        if let (Some(per_trigger), Some(max @ 1..)) = (source.threads_per_trigger, source.most_threads())
            && per_trigger.fixed() > Some(max)
        {
            let message = format!("is above the source's Max Threads, so a run gets at most {max}");
            report.warning(&object, "threads_per_trigger", message);
        }
        windows(report, &object, source);
        if let Some(health) = &source.health
            && let Some(rate) = source.rates().find(|rate| rate.per.0 / health.every().0 * 2 > rate.requests.into())
        {
            let message = format!("makes checks that would use over half of the Rate Limit of {rate}");
            report.warning(&object, "health.every", message);
        }
    }
}

fn windows(report: &mut Report<'_>, object: &str, source: &Source) {
    #[cfg(feature = "schedules")]
    if let Err(message) = crate::schedule::time_zone(source.timezone.as_deref()) {
        report.error(object, "timezone", message);
    }
    if source.windows.len() > Week::MAX_WINDOWS {
        report.error(object, "windows", format!("may be at most {}", Week::MAX_WINDOWS));
    } else if source.most_threads() == Some(0) {
        report.error(object, "windows", "close the source for the whole week, so it would never be open");
    }
    for (index, window) in source.windows.iter().enumerate() {
        // A window's rate is meant to be the limit, but an own rate with another period stays in force too.
        let is_lower = |own: &&Rate| {
            let is_above = |rate: &Rate| {
                u128::from(rate.requests) * u128::from(own.per.0) > u128::from(own.requests) * u128::from(rate.per.0)
            };
            own.per < Span::HOUR && window.rate_limit.0.iter().all(|rate| rate.per != own.per && is_above(rate))
        };
        if let Some(own) = source.rate_limit.0.iter().find(is_lower).filter(|_| !window.rate_limit.is_blank()) {
            let message = format!("does not lift the source's {own}; for that, give it with the same period");
            report.warning(object, &format!("windows.{index}.rate_limit"), message);
        }
    }
}
