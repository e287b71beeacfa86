//! Cron schedules in a named time zone.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds};
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::{Config, Day, Problem, Span, Time, Trigger};

#[derive(Clone, Debug)]
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

pub fn time_zone(name: Option<&str>) -> Result<TimeZone, String> {
    TimeZone::get(name.unwrap_or("UTC").trim())
        .map_err(|_| "is not a time zone; use a name such as \"Europe/Berlin\" or \"UTC\"".to_owned())
}

/// The day that a time has in a zone. One that is not valid counts as UTC.
pub fn day_of(time: Time, zone: Option<&str>) -> Date {
    time_zone(zone).unwrap_or(TimeZone::UTC).to_datetime(time.timestamp()).date()
}

/// Reads a time as users give it. Without an offset it is in `zone`, and a day alone means the trigger's first firing
/// on it, or else its start.
fn scheduled_time(text: &str, trigger: Option<&Trigger>) -> Result<Time, String> {
    let (text, blank) = (text.trim(), Trigger::default());
    let trigger = trigger.unwrap_or(&blank);
    let zone = time_zone(trigger.timezone.as_deref())?;
    let time = match (text.parse::<Time>(), text.parse::<Day>()) {
        (Ok(time), _) => Some(time),
        (_, Ok(day)) => firings(trigger, day, day).next().or_else(|| start_of(day.0, &zone)),
        _ => text.parse().ok().and_then(|local| zone.to_timestamp(local).ok()).map(Time::from),
    };
    time.ok_or_else(|| {
        "must be a day or a time that exists, such as 2026-01-31, \"2026-01-31 02:00\" or 2026-01-31T02:00:00Z"
            .to_owned()
    })
}

/// The time that a request names as `at`, for a run of a trigger or of a pipeline that may have one.
pub fn requested_time(at: Option<&str>, trigger: Option<&String>, config: &Config) -> Result<Option<Time>, Problem> {
    let trigger = trigger.and_then(|name| config.triggers.get(name));
    at.map(|at| scheduled_time(at, trigger)).transpose().map_err(|why| Problem::error("at", why))
}

fn start_of(day: Date, zone: &TimeZone) -> Option<Time> {
    zone.to_timestamp(day.into()).ok().map(Time::from)
}

/// A trigger's firings on the days from one to another, in its time zone. An interval counts from the start of the
/// first day. A trigger with neither that nor a schedule fires at the start of each day.
pub fn firings(trigger: &Trigger, from: Day, to: Day) -> impl Iterator<Item = Time> + use<> {
    let zone = time_zone(trigger.timezone.as_deref()).unwrap_or(TimeZone::UTC);
    let (start, end) = (start_of(from.0, &zone), to.0.tomorrow().ok().and_then(|day| start_of(day, &zone)));
    let (schedule, every) = (Schedule::of(trigger), trigger.every.unwrap_or(Span::DAY));
    let first = start.and_then(|start| schedule.as_ref().map_or(Some(start), |own| own.next_after(Time(start.0 - 1))));
    let next = move |time: &Time| match &schedule {
        Some(schedule) => schedule.next_after(*time),
        // By the calendar, or the day on which clocks go back would come twice.
        None if every.0 % Span::DAY.0 == 0 => {
            let days = jiff::SignedDuration::from_millis(every.0.cast_signed());
            start_of(zone.to_datetime(time.timestamp()).date().checked_add(days).ok()?, &zone)
        }
        None => Some(*time + every),
    };
    std::iter::successors(first, next).take_while(move |time| Some(*time) < end)
}

impl Schedule {
    pub fn new(expression: &str, zone: TimeZone) -> Result<Self, String> {
        // With the default rule `30 2,14 * * *` counts as an interval, and loses or doubles 02:30 when clocks change.
        let parser =
            CronParser::builder().seconds(Seconds::Optional).fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = (parser.parse(expression))
            .map_err(|error| format!("is not a cron schedule such as \"0 2 * * *\": {error}"))?;
        let schedule = Self { cron, zone };
        schedule.next_after(Time(0)).ok_or("names a day that never comes")?;
        Ok(schedule)
    }

    /// The schedule of a trigger that has a valid one.
    pub fn of(trigger: &Trigger) -> Option<Self> {
        Self::new(trigger.schedule.as_deref()?, time_zone(trigger.timezone.as_deref()).ok()?).ok()
    }

    pub fn next_after(&self, time: Time) -> Option<Time> {
        let next = self.cron.find_next_occurrence(&self.whole_second(time), false).ok()?;
        Some(next.timestamp().into())
    }

    /// The last firing at or before a time.
    pub fn latest_by(&self, time: Time) -> Option<Time> {
        let latest = self.cron.find_previous_occurrence(&self.whole_second(time), true).ok()?;
        Some(latest.timestamp().into())
    }

    pub fn in_words(&self) -> String {
        self.cron.describe()
    }

    fn whole_second(&self, time: Time) -> jiff::ZonedDateTime {
        Time(time.0 - time.0.rem_euclid(1000)).timestamp().to_zoned_datetime(self.zone.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn firings(expression: &str, zone: &str, from: &str, until: &str) -> Vec<String> {
        let schedule = Schedule::new(expression, time_zone(Some(zone)).unwrap()).unwrap();
        let (from, until): (Time, Time) = (from.parse().unwrap(), until.parse().unwrap());
        std::iter::successors(schedule.next_after(Time(from.0 - 1)), |time| schedule.next_after(*time))
            .take_while(|time| *time < until)
            .map(|time| time.to_string()[11..16].to_owned())
            .collect()
    }

    #[test]
    fn a_fixed_time_fires_once_on_both_daylight_saving_days() {
        let spring = |cron| firings(cron, "America/Chicago", "2024-03-10T00:00-06:00", "2024-03-11T00:00-05:00");
        let autumn = |cron| firings(cron, "America/Chicago", "2024-11-03T00:00-05:00", "2024-11-04T00:00-06:00");
        assert_eq!(spring("30 2 * * *"), ["08:00"]);
        assert_eq!(spring("30 2,14 * * *"), ["08:00", "19:30"]);
        assert_eq!(autumn("30 1 * * *"), ["06:30"]);
        assert_eq!(autumn("30 1,14 * * *"), ["06:30", "20:30"]);
        assert_eq!(autumn("*/30 * * * *").len(), 50);
    }

    #[test]
    fn a_range_of_hours_follows_the_new_offset() {
        let day = firings("0 7-8 * * *", "America/Los_Angeles", "2020-03-08T00:00-08:00", "2020-03-09T00:00-07:00");
        assert_eq!(day, ["14:00", "15:00"]);
    }

    #[test]
    fn each_day_of_a_range_has_its_firing_once_whatever_the_clocks_do() {
        let zone = Some("Europe/Berlin".to_owned());
        let (from, to) = ("2025-03-01".parse().unwrap(), "2025-11-30".parse().unwrap());
        for (schedule, every) in [(Some("30 2 * * *"), None), (None, Some(Span::DAY)), (None, None)] {
            let trigger =
                Trigger { schedule: schedule.map(Into::into), every, timezone: zone.clone(), ..Trigger::default() };
            let days = super::firings(&trigger, from, to).map(|time| day_of(time, zone.as_deref()));
            assert!(days.eq(from.0.series(jiff::Span::new().days(1)).take(275)), "{trigger:?}");
        }
    }

    #[test]
    fn a_time_is_read_in_the_triggers_zone() {
        let (schedule, timezone) = (Some("0 2 * * *".to_owned()), Some("Europe/Berlin".to_owned()));
        let trigger = Trigger { schedule, timezone, ..Trigger::default() };
        for text in ["2026-07-01", " 2026-07-01 02:00", "2026-07-01T00:00:00Z", "2026-06-30T20:00-04:00"] {
            assert_eq!(scheduled_time(text, Some(&trigger)).unwrap().to_string(), "2026-07-01T00:00:00.000Z", "{text}");
        }
        assert!(scheduled_time("2026-02-30", None).is_err() && scheduled_time("yesterday", None).is_err());
    }

    #[test]
    fn an_impossible_day_is_refused() {
        assert!(Schedule::new("0 0 30 2 *", TimeZone::UTC).is_err());
    }
}
