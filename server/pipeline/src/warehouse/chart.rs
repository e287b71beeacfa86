//! Turns a metric of any size into a bounded number of points.

use std::collections::BTreeMap;

use heddle_model::{Chart, Point, Series, Time};
use jiff::tz::Offset;

use super::Reader;
use crate::error::Result;
use crate::params::{Bindings, Param};
use crate::rows::Row;
use crate::sql::Query;
use crate::table::{DIMENSION, Period, TIME, VALUE, periods};
use crate::values::temporal::Moment;

const MAX_SERIES: usize = 12;
const MAX_POINTS: usize = 500;

fn instant(text: &str) -> Option<Time> {
    let utc = Moment::iso(text)?.utc()?;
    // Only the last hours of the year 9999, where calendars often end, are out of range.
    Some(Offset::UTC.to_timestamp(utc).unwrap_or(jiff::Timestamp::MAX).into())
}

/// What the measurements are gathered by.
enum Buckets {
    /// Each measurement is a point.
    Single,
    /// Equal spans of milliseconds from a start, each averaged.
    Spans { start: Time, width: i64 },
    /// In order, with their names; each is summed.
    Periods(Vec<(Time, Time, String)>),
}

#[derive(Clone, Copy, Default)]
struct Sum {
    total: f64,
    count: u32,
}

struct Gathered {
    buckets: Buckets,
    /// For each dimension that is shown, the sums by the start of their bucket.
    series: BTreeMap<Option<String>, BTreeMap<Time, Sum>>,
    has_dropped_periods: bool,
}

impl Gathered {
    fn add(&mut self, row: Row<'_>) -> Option<()> {
        let time = instant(row.get(0).text)?;
        let value = row.get(1).text.parse::<f64>().ok().filter(|value| value.is_finite())?;
        let points = self.series.get_mut(&row.get(2).non_null().map(str::to_owned))?;
        let bucket = match &self.buckets {
            Buckets::Single => time,
            Buckets::Spans { start, width } => Time(time.0 - (time.0 - start.0).rem_euclid(*width)),
            Buckets::Periods(periods) => {
                let (start, end, _) = periods[..periods.partition_point(|(start, ..)| *start <= time)].last()?;
                (time < *end).then_some(*start)?
            }
        };
        let sum = points.entry(bucket).or_default();
        *sum = Sum { total: sum.total + value, count: sum.count.saturating_add(1) };
        if points.len() > MAX_POINTS {
            points.pop_first();
            self.has_dropped_periods = true;
        }
        Some(())
    }

    fn point(&self, time: Time, sum: Sum) -> Point {
        match &self.buckets {
            Buckets::Periods(periods) => {
                let period = periods.get(periods.partition_point(|(start, ..)| *start < time));
                Point { time, value: sum.total, period: period.map(|(.., name)| name.clone()) }
            }
            _ => Point { time, value: sum.total / f64::from(sum.count), period: None },
        }
    }
}

impl Reader {
    /// Nothing if the calendar has not been collected.
    pub async fn periods(&self, table: &str) -> Result<Option<Vec<Period>>> {
        if !self.has_table(table).await? {
            return Ok(None);
        }
        let sql = format!("SELECT * FROM {}", self.database.dialect().table(table));
        let mut rows = self.collect(Query::read_only(sql, Bindings::default()), None).await?;
        crate::thread::on_thread(move || periods(&mut rows).map(Some)).await
    }

    /// `calendar` is the name of the one that the metric names, and its periods.
    pub async fn chart(&self, table: &str, calendar: Option<(String, Option<Vec<Period>>)>) -> Result<Chart> {
        let dialect = self.database.dialect();
        let (table, [time, value, dimension]) =
            (dialect.table(table), [TIME, VALUE, DIMENSION].map(|name| dialect.quoted(name)));
        let sql = format!(
            "SELECT {dimension}, count(*), min({time}), max({time}) FROM {table} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT :limit"
        );
        let limit = Bindings::default().with("limit", Param::Integer(MAX_SERIES as i64 + 1));
        let mut dimensions = self.text_rows(Query::read_only(sql, limit)).await?;
        let mut notes = Vec::new();
        if dimensions.len() > MAX_SERIES {
            dimensions.truncate(MAX_SERIES);
            notes.push(format!("Only the {MAX_SERIES} dimensions with the most measurements are shown."));
        }
        let (calendar, periods) = match calendar {
            Some((name, None)) => {
                notes.push(format!("The calendar {name} has not been collected yet."));
                (None, None)
            }
            Some((name, periods)) => (Some(name), periods),
            None => (None, None),
        };
        let most = dimensions.first().and_then(|row| row[1].as_ref()?.parse::<usize>().ok()).unwrap_or(0);
        let times = || dimensions.iter().flat_map(|row| &row[2..]).flatten().filter_map(|text| instant(text));
        let buckets = match (periods, times().min().zip(times().max())) {
            (Some(periods), _) => {
                let span = |period: Period| Some((instant(&period.start)?, instant(&period.end)?, period.name));
                Buckets::Periods(periods.into_iter().filter_map(span).collect())
            }
            (None, Some((start, end))) if most > MAX_POINTS => {
                notes.push(format!("Measurements are averaged into at most {MAX_POINTS} points."));
                Buckets::Spans { start, width: (end.0 - start.0) / MAX_POINTS as i64 + 1 }
            }
            (None, _) => Buckets::Single,
        };

        let series = dimensions.iter().map(|row| (row[0].clone(), BTreeMap::new())).collect();
        let sql = format!("SELECT {time}, {value}, {dimension} FROM {table}");
        let empty = Gathered { buckets, series, has_dropped_periods: false };
        let gathered =
            self.fold(Query::read_only(sql, Bindings::default()), empty, |all, row| _ = all.add(row)).await?;
        if gathered.has_dropped_periods {
            notes.push(format!("Only the last {MAX_POINTS} points are shown."));
        }
        let series = gathered.series.iter().map(|(dimension, sums)| Series {
            dimension: dimension.clone(),
            points: sums.iter().map(|(time, sum)| gathered.point(*time, *sum)).collect(),
        });
        Ok(Chart { calendar, series: series.collect(), note: (!notes.is_empty()).then(|| notes.join(" ")) })
    }
}
