//! A metric as lines over time, or as bars by the periods of its calendar.

use std::collections::BTreeMap;

use heddle_model::{Chart, Point, Span, Table, Time};
use js_sys::Date;
use leptos::ev::PointerEvent;
use leptos::prelude::*;
use web_sys::Element;

use crate::api;
use crate::components::{Card, colour, empty, fetch};
use crate::format::measure;

const MAX_LABELS: usize = 6;

/// The nth series' own stroke, so that colour is not all that tells it: solid, dashes, dots, then dashes among dots.
fn dashes(nth: usize) -> String {
    match nth {
        0 => "none".to_owned(),
        1 => "7 6".to_owned(),
        2 => "0.1 5".to_owned(),
        3 => "16 6".to_owned(),
        _ => format!("{} 5{}", if nth.is_multiple_of(2) { 7 } else { 16 }, " 0.1 5".repeat(nth / 2 - 1)),
    }
}

/// Where times and values lie in the plot, from 0 to 100.
#[derive(Clone, PartialEq)]
struct Scales {
    /// Each time that has a point, with its place and the name of its period.
    times: BTreeMap<Time, (f64, Option<String>)>,
    /// How much of `00:00:00.000` the labels have.
    clock_chars: usize,
    low: f64,
    step: f64,
    steps: u32,
}

impl Scales {
    fn of(chart: &Chart) -> Option<Self> {
        let points = || chart.series.iter().flat_map(|series| &series.points);
        let periods: BTreeMap<Time, Option<String>> =
            points().map(|point| (point.time, point.period.clone())).collect();
        let (first, last, slots) = (*periods.keys().next()?, *periods.keys().next_back()?, periods.len() as f64);
        let place = |nth: usize, time: Time| match chart.calendar.is_some() || first == last {
            true => 100.0 * (nth as f64 + 0.5) / slots,
            false => 100.0 * (time - first).seconds() / (last - first).seconds(),
        };
        let falls_on = |(unit, _): &(Span, &str)| periods.keys().all(|time| time.0 % unit.0 as i64 == 0);
        let clock = [(Span::DAY, ""), (Span::MINUTE, "00:00"), (Span::SECOND, "00:00:00")];
        let clock_chars = clock.into_iter().find(falls_on).map_or("00:00:00.000", |(_, clock)| clock).len();
        let times =
            periods.into_iter().enumerate().map(|(nth, (time, period))| (time, (place(nth, time), period))).collect();
        // Zero is always in sight, so that heights can be compared.
        let (min, max) =
            points().fold((0.0_f64, 0.0_f64), |(min, max), point| (min.min(point.value), max.max(point.value)));
        let rough = if max > min { max / 4.0 - min / 4.0 } else { 1.0 };
        let magnitude = 10_f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0, 10.0].map(|factor| factor * magnitude).into_iter().find(|step| *step >= rough)?;
        let low = (min / step).floor() * step;
        Some(Self { times, clock_chars, low, step, steps: (((max - low) / step).ceil() as u32).clamp(1, 8) })
    }

    fn x(&self, time: Time) -> f64 {
        self.times.get(&time).map_or(0.0, |(x, _)| *x)
    }

    /// From the top.
    fn y(&self, value: f64) -> f64 {
        100.0 - 100.0 * (value - self.low) / (self.step * f64::from(self.steps))
    }

    fn nearest(&self, x: f64) -> Option<Time> {
        self.times
            .iter()
            .min_by(|(_, (a, _)), (_, (b, _))| (a - x).abs().total_cmp(&(b - x).abs()))
            .map(|(time, _)| *time)
    }

    /// In UTC, as the table has it: the day, and as much of the time of day as any point needs.
    fn label(&self, time: Time) -> String {
        if let Some((_, Some(period))) = self.times.get(&time) {
            return period.clone();
        }
        let written = String::from(Date::new(&(time.0 as f64).into()).to_iso_string());
        let (day, clock) = written.split_once('T').unwrap_or_default();
        match clock.get(..self.clock_chars) {
            None | Some("") => day.to_owned(),
            Some(clock) => format!("{day}\n{clock} UTC"),
        }
    }
}

/// With the 15 digits that a float is sure of, which also hides the noise in a sum.
fn unrounded(value: f64) -> String {
    let value: f64 = format!("{value:.14e}").parse().unwrap_or(value);
    if value == 0.0 || (1e-30..1e30).contains(&value.abs()) { value.to_string() } else { format!("{value:e}") }
}

#[component]
pub fn MetricChart(table: Memo<Option<Table>>) -> impl IntoView {
    let chart = fetch(move || api::chart(table.get().map(|table| table.name).unwrap_or_default()));
    let scales = Memo::new(move |_| chart.with(Scales::of).flatten());
    let pointed = RwSignal::new(None::<Time>);
    let point_at = move |event: PointerEvent| {
        let width = f64::from(event_target::<Element>(&event).client_width().max(1));
        pointed
            .set(scales.read().as_ref().and_then(|scales| scales.nearest(100.0 * f64::from(event.offset_x()) / width)));
    };
    let cursor = move || {
        let x = scales.read().as_ref()?.x(pointed.get()?);
        Some(view! { <span class="cursor" style:left=format!("{x:.2}%")></span> })
    };
    let readout = move || chart.with(|chart| Some(readout(chart, scales.read().as_ref()?, pointed.get())));
    let plot = chart.view(move |chart| match &*scales.read() {
        None => empty("This metric has no measurements yet."),
        Some(scales) => view! {
            <div class="plot" role="img" aria-label="The metric's chart. The table below has its values.">
                {axes(scales)}
                <svg viewBox="0 0 100 100" preserveAspectRatio="none">{marks(chart, scales)}</svg>
                <div class="surface" on:pointermove=point_at on:pointerleave=move |_| pointed.set(None)>{cursor}</div>
            </div>
            {chart.note.clone().map(|note| view! { <p class="soft">{note}</p> })}
        }
        .into_any(),
    });
    let aside = Signal::derive(move || {
        chart.with(|chart| Some(format!("summed by {}", chart.calendar.as_ref()?))).flatten().unwrap_or_default()
    });
    view! { <Card title="Chart" aside>{readout}{plot}</Card> }
}

/// The legend, with each series' value at the time pointed at, or else at the latest.
fn readout(chart: &Chart, scales: &Scales, pointed: Option<Time>) -> AnyView {
    let Some(time) = pointed.or(scales.times.keys().next_back().copied()) else { return ().into_any() };
    let entries = chart.series.iter().enumerate().map(|(nth, series)| {
        let value = series
            .points
            .iter()
            .find(|point| point.time == time)
            .map_or_else(|| "–".to_owned(), |point| unrounded(point.value));
        let name = series.dimension.clone().unwrap_or_else(|| "value".to_owned());
        view! {
            <li>
                <svg class=format!("stroke {}", colour(nth)) aria-hidden="true">
                    <path d="M1 4H47" stroke-dasharray=dashes(nth)/>
                </svg>
                {name}<strong>{value}</strong>
            </li>
        }
    });
    view! { <ul class="legend readout">{entries.collect_view()}<li class="soft">{scales.label(time)}</li></ul> }
        .into_any()
}

fn axes(scales: &Scales) -> AnyView {
    let levels = (0..=scales.steps).map(|nth| scales.low + f64::from(nth) * scales.step).map(|value| {
        view! { <span class="level" style:top=format!("{:.2}%", scales.y(value))><span>{measure(value)}</span></span> }
    });
    let mut times: Vec<Time> =
        (0..MAX_LABELS).filter_map(|nth| scales.nearest(100.0 * (nth as f64 + 0.5) / MAX_LABELS as f64)).collect();
    times.dedup_by(|next, kept| scales.x(*next) - scales.x(*kept) < 12.0);
    let labels = times.into_iter().map(
        |time| view! { <span class="mark" style:left=format!("{:.2}%", scales.x(time))>{scales.label(time)}</span> },
    );
    view! { {levels.collect_view()}<div>{labels.collect_view()}</div> }.into_any()
}

fn marks(chart: &Chart, scales: &Scales) -> AnyView {
    let slot = (80.0 / scales.times.len() as f64).min(20.0);
    let width = slot / chart.series.len() as f64;
    let series = chart.series.iter().enumerate().map(|(nth, series)| {
        let bar = |point: &Point| {
            let left = scales.x(point.time) - slot / 2.0 + nth as f64 * width;
            format!(
                "M{left:.3} {:.3}V{:.3}h{:.3}V{:.3}Z",
                scales.y(0.0),
                scales.y(point.value),
                width * 0.92,
                scales.y(0.0)
            )
        };
        // The empty stroke at the start makes a lone point a dot.
        let corner = |(at, point): (usize, &Point)| {
            format!("{}{:.3} {:.3}h0", if at == 0 { "M" } else { "L" }, scales.x(point.time), scales.y(point.value))
        };
        let (shape, outline): (_, String) = match chart.calendar {
            Some(_) => ("bars", series.points.iter().map(bar).collect()),
            None if series.points.len() == 1 => ("line dot", series.points.iter().enumerate().map(corner).collect()),
            None => ("line", series.points.iter().enumerate().map(corner).collect()),
        };
        view! { <path class=format!("{shape} {}", colour(nth)) d=outline stroke-dasharray=dashes(nth)/> }
    });
    series.collect_view().into_any()
}
