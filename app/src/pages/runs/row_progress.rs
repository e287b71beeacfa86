//! The figures of a pipeline's own run: its rows, their rate, its row threads and the time left.

use std::collections::VecDeque;

use heddle_model::{Element, ElementStatus, Pipeline, Run, Span, Time};
use leptos::prelude::*;

use super::followed::Followed;
use crate::components::{Stat, thread_squares, wait};
use crate::format::{self, count, counted};

/// The rate is that of the last few seconds, so that it follows a change without jumping about.
const WINDOW: Span = Span(5_000);
/// Over less time than this, a rate is mostly chance.
const SHORTEST: Span = Span(500);

/// The mean rate of a run that has ended, without its time in the queue.
fn written_per_second(run: &Run) -> Option<f64> {
    Some(run.rows_written as f64 / (run.ended_at? - run.started_at?).seconds().max(0.001))
}

/// How many rows were done, at recent times.
#[derive(Default)]
struct Samples(VecDeque<(Time, u64)>);

impl Samples {
    /// Returns the rate.
    fn add(&mut self, now: Time, done: u64) -> Option<f64> {
        // Neither the time before the first row nor an earlier attempt says anything about the rate.
        if done == 0 || self.0.back().is_some_and(|(_, before)| done < *before) {
            self.0.clear();
        }
        self.0.push_back((now, done));
        // Rows that come seldom, as in large batches, need a longer look back.
        while self.0.get(1).is_some_and(|(time, then)| now - *time >= WINDOW && *then < done) {
            self.0.pop_front();
        }
        let (since, then) = *self.0.front()?;
        (now - since >= SHORTEST).then(|| done.saturating_sub(then) as f64 / (now - since).seconds())
    }
}

#[component]
pub fn RowProgress(followed: Followed, element: String) -> impl IntoView {
    let Followed { run, is_over, live, .. } = followed;
    let element = Memo::new(move |_| followed.element(&element, Element::clone));
    let (samples, live_rate) = (StoredValue::new(Samples::default()), RwSignal::new(None::<f64>));
    Effect::new(move || {
        if !is_over.get() {
            live_rate.set(samples.write_value().add(live.now(), element.read().rows_done));
        }
    });
    let rate = move || {
        let rate = if is_over.get() { written_per_second(&run.read()) } else { live_rate.get() };
        rate.map_or_else(|| "–".to_owned(), format::rate)
    };
    let is_streaming =
        move || live.config(|config| config.pipelines.get(run.read().name()).is_some_and(Pipeline::is_streaming));
    let time_left = move || {
        let element = element.read();
        let left = element.rows_expected.map(|expected| expected.saturating_sub(element.rows_done));
        match (left, live_rate.get().filter(|rate| *rate > 0.0)) {
            _ if is_over.get() => "written, over the whole run".to_owned(),
            _ if element.status == ElementStatus::Queued => "waiting to start".to_owned(),
            _ if is_streaming() => "runs until it is stopped".to_owned(),
            (Some(left), Some(rate)) => {
                format!("about {} left", format::rough_length(Span::from_seconds(left as f64 / rate)))
            }
            (None, _) if element.rows_done == 0 => format!("reading: {} so far", counted(element.rows_read, "row")),
            _ => "time left not known yet".to_owned(),
        }
    };
    let waiting = move || {
        let (run, element) = (run.read(), element.read());
        let queued = run.reason(&element).filter(|_| element.status == ElementStatus::Queued);
        queued.or(element.held_back.as_deref()).map(|waiting| wait(waiting, live.now()))
    };
    view! {
        <div class="row-stats">
            <div class="card stat" role="group" aria-label="Rows">
                <small>"Rows"</small>{move || rows(&element.read())}
            </div>
            <Stat label="Rows per second" figure=rate detail=time_left/>
            <div class="card stat" role="group" aria-label="Row threads">
                <small>"Row threads"</small>{move || threads(&element.read())}
            </div>
        </div>
        {waiting}
    }
}

fn rows(element: &Element) -> AnyView {
    let Element { rows_done: done, rows_failed: failed, .. } = *element;
    let expected = element.rows_expected.map(|expected| expected.max(done));
    let figure = expected.map_or_else(|| count(done), |expected| format!("{} of {}", count(done), count(expected)));
    let others = [(failed, "failed"), (element.rows_filtered, "filtered")].into_iter().filter(|(rows, _)| *rows != 0);
    let fates = [(element.rows_written, "written")].into_iter().chain(others);
    let fates: Vec<String> = fates.map(|(rows, fate)| format!("{} {fate}", count(rows))).collect();
    let meter = expected.map(|expected| {
        let part = |tone: &'static str, rows: u64| {
            view! { <span class=tone style:width=format!("{:.1}%", 100.0 * rows as f64 / expected.max(1) as f64)></span> }
        };
        let parts = [part("done", done.saturating_sub(failed)), part("failed", failed)];
        view! { <span class="meter" aria-hidden="true">{parts}</span> }
    });
    view! { <strong>{figure}</strong><small>{fates.join(", ")}</small>{meter} }.into_any()
}

fn threads(element: &Element) -> AnyView {
    let Element { busy_threads: busy, row_threads: all, .. } = *element;
    match element.status {
        _ if all == 0 => view! { <strong>"–"</strong> }.into_any(),
        ElementStatus::Running => {
            view! { <strong>{count(busy)}" of "{count(all)}" busy"</strong>{thread_squares(busy, all, 0)} }.into_any()
        }
        _ => view! { <strong>{count(all)}</strong><small>{if element.auto { "found by auto" } else { "at most" }}</small> }.into_any(),
    }
}
