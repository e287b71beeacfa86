//! A bar for each number of threads, and what is said under predictions.

use heddle_engine::{Prediction, WhatIf};
use heddle_model::Span;
use leptos::prelude::*;

use crate::form::Field;
use crate::format::{self, count, counted};

const MAX_BARS: u32 = 8;

pub struct Bar {
    /// Under it, and for those who hear it.
    pub name: String,
    pub label: String,
    pub figure: String,
    pub value: f64,
    pub is_chosen: bool,
    pub is_doubtful: bool,
    pub hint: String,
}

pub fn bars(bars: Vec<Bar>, is_locked: bool, choose: impl Fn(usize) + Clone + 'static) -> AnyView {
    let highest = bars.iter().map(|bar| bar.value).fold(f64::MIN_POSITIVE, f64::max);
    let button = |(nth, bar): (usize, Bar)| {
        let choose = choose.clone();
        view! {
            <button
                type="button" aria-label=bar.label aria-pressed=bar.is_chosen.to_string() title=(!is_locked).then_some(bar.hint) disabled=is_locked
                class:doubtful=bar.is_doubtful on:click=move |_| choose(nth)
            >
                <span>{bar.figure}</span>
                <i style:height=format!("{:.1}px", 128.0 * bar.value / highest)></i>
                <span>{bar.name}</span>
            </button>
        }
    };
    view! { <div class="prediction">{bars.into_iter().enumerate().map(button).collect_view()}</div> }.into_any()
}

/// From 1 to `most`, in even ratios where not every count has room.
pub fn counts(most: u32) -> Vec<u32> {
    let spread = |nth: u32| f64::from(most).powf(f64::from(nth) / f64::from(MAX_BARS - 1)).round() as u32;
    let mut counts: Vec<u32> = (0..MAX_BARS).map(|nth| spread(nth).max(nth + 1).min(most.max(1))).collect();
    counts.dedup();
    counts
}

/// Predicted times, with the chosen count among them. Pressing a bar sets `field` to its count.
pub fn lengths(curve: &[(u32, Prediction)], chosen: (u32, Prediction), field: Field) -> AnyView {
    let mut all: Vec<_> = curve.iter().filter(|(threads, _)| *threads != chosen.0).chain([&chosen]).collect();
    all.sort_by_key(|(threads, _)| *threads);
    let is_long = all.iter().any(|(_, prediction)| prediction.length >= Span::MINUTE);
    let bar = |(threads, Prediction { length, extrapolated }): &&(u32, Prediction)| {
        let figure = if is_long { format::stopwatch(*length) } else { format::length(*length) };
        let doubt = if extrapolated.is_empty() { "" } else { ", extrapolated" };
        Bar {
            name: if *threads == 1 { "1 thread".to_owned() } else { count(*threads) },
            label: format!("{}: {figure}{doubt}", counted(*threads, "thread")),
            figure,
            value: length.seconds(),
            is_chosen: *threads == chosen.0,
            is_doubtful: !extrapolated.is_empty(),
            hint: format!("Set {} to {threads}", field.label),
        }
    };
    let counts: Vec<u32> = all.iter().map(|(threads, _)| *threads).collect();
    let key = all.iter().any(|(_, prediction)| !prediction.extrapolated.is_empty()).then(|| {
        view! { <p class="stripes-key"><i></i>"Extrapolated: the runs so far do not tell how a source takes such a load."</p> }
    });
    view! { {bars(all.iter().map(bar).collect(), field.draft.locked.get(), move |nth| field.set(counts[nth].into()))}{key} }.into_any()
}

pub fn basis(runs: u32) -> String {
    match runs {
        0 => String::new(),
        1 => "from the last run".to_owned(),
        runs => format!("from the last {runs} runs"),
    }
}

/// For the end of a sentence with a time.
pub fn untried(extrapolated: &[String]) -> &'static str {
    if extrapolated.is_empty() { "" } else { " (extrapolated)" }
}

/// What is known of the sources that slow down, or of one of them.
pub fn notes(model: &WhatIf, only: Option<&str>) -> AnyView {
    let slowing = model.slowdowns().filter(|(source, _)| only.is_none_or(|only| only == *source));
    let note = |(source, slowdown): (&str, heddle_model::Slowdown)| {
        let [least, most] = [slowdown.least_load, slowdown.most_load].map(|load| load.round() as u32);
        let least = if least < most { least } else { 1 };
        let factor = slowdown.factor(most) / slowdown.factor(least);
        view! {
            <p class="note plain">
                <strong>{source.to_owned()}</strong>
                {format!(" slows down under load: with {most} at once, each element takes {factor:.1} times as long as with {least}.")}
            </p>
        }
    };
    slowing.take(3).map(note).collect_view().into_any()
}
