//! Turns a metric of any size into a bounded number of points.

use std::collections::BTreeMap;

use heddle_connector::{Bindings, DIMENSION, Output, Param, TIME, VALUE, on_thread};
use heddle_model::{Chart, Point, Series, Span, Time, counted};
use heddle_rows::temporal::Moment;
use heddle_rows::{Period, Result, Row, periods};
use heddle_sql::Query;
use jiff::tz::Offset;

use crate::browser::Browser;

const MAX_SERIES: usize = 12;
const MAX_POINTS: usize = 500;

fn instant(text: &str) -> Option<Time> {
    let utc = Moment::iso(text)?.utc()?;
    // Only the last hours of the year 9999, where calendars often end, are out of range.
    Some(Offset::UTC.to_timestamp(utc).unwrap_or(jiff::Timestamp::MAX).into())
}

/// Rounds milliseconds up, so that the points of a daily metric still fall on whole days.
fn whole_units(width: u64) -> u64 {
    let unit = [Span::DAY, Span::HOUR, Span::MINUTE, Span::SECOND].into_iter().find(|unit| unit.0 <= width);
    width.next_multiple_of(unit.map_or(1, |unit| unit.0))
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
    /// How many measurements lie in no period of the calendar.
    outside: u64,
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
                let latest = periods[..periods.partition_point(|(start, ..)| *start <= time)].last();
                let period = latest.filter(|(_, end, _)| time < *end);
                self.outside += u64::from(period.is_none());
                period?.0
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

impl Browser {
    /// Hands each row to `visit` on another thread, and keeps none.
    async fn fold<T: Send + 'static>(&self, query: Query, mut state: T, visit: fn(&mut T, Row<'_>)) -> Result<T> {
        let (output, mut chunks) = Output::new(self.context.clone(), usize::MAX);
        let folded = on_thread(move || {
            while let Some(chunk) = chunks.blocking_recv() {
                chunk.batch.rows().for_each(|row| visit(&mut state, row));
            }
            Ok(state)
        });
        let (read, folded) = tokio::join!(self.database.driver.read(query, output), folded);
        read.and(folded)
    }

    /// Nothing if the calendar has not been collected.
    pub async fn periods(&self, table: &str) -> Result<Option<Vec<Period>>> {
        if !self.client().has_table(table).await? {
            return Ok(None);
        }
        let sql = self.dialect().select_all(table);
        let mut rows = self.client().collect(Query::new(sql, Bindings::default()), None).await?;
        on_thread(move || periods(&mut rows).map(Some)).await
    }

    /// `calendar` is the name of the one that the metric names, and its periods.
    pub async fn chart(&self, table: &str, calendar: Option<(String, Option<Vec<Period>>)>) -> Result<Chart> {
        let dialect = self.dialect();
        let (table, [time, value, dimension]) =
            (dialect.table(table), [TIME, VALUE, DIMENSION].map(|name| dialect.quoted(name)));
        let sql = format!(
            "SELECT {dimension}, count(*), min({time}), max({time}) FROM {table} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT :limit"
        );
        let limit = Bindings::default().with("limit", Param::Integer(MAX_SERIES as i64 + 1));
        let mut dimensions = self.client().text_rows(Query::new(sql, limit)).await?;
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
                Buckets::Spans { start, width: whole_units((end - start).0 / MAX_POINTS as u64 + 1) as i64 }
            }
            (None, _) => Buckets::Single,
        };

        let series = dimensions.iter().map(|row| (row[0].clone(), BTreeMap::new())).collect();
        let sql = format!("SELECT {time}, {value}, {dimension} FROM {table}");
        let empty = Gathered { buckets, series, has_dropped_periods: false, outside: 0 };
        let gathered = self.fold(Query::new(sql, Bindings::default()), empty, |all, row| _ = all.add(row)).await?;
        if gathered.outside > 0 {
            let outside = counted(gathered.outside, "measurement");
            notes.push(format!("The chart leaves out {outside} that no period of the calendar holds."));
        }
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
