//! Cron schedules in a named time zone.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds};
use jiff::tz::TimeZone;

use crate::{Time, Trigger};

#[derive(Clone, Debug)]
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

pub fn time_zone(name: Option<&str>) -> Result<TimeZone, String> {
    TimeZone::get(name.unwrap_or("UTC").trim())
        .map_err(|_| "is not a time zone; use a name such as \"Europe/Berlin\" or \"UTC\"".to_owned())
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
    fn an_impossible_day_is_refused() {
        assert!(Schedule::new("0 0 30 2 *", TimeZone::UTC).is_err());
    }
}
