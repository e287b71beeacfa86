//! A pipeline's measured rows per second, against the Thread Counts that have been tried.

use heddle_engine::CLOSE_ENOUGH;
use heddle_model::{Scope, Speed, Threads};
use leptos::prelude::*;

use super::bars::{Bar, bars};
use crate::api;
use crate::components::{Card, empty, fetch};
use crate::format::{self, counted};
use crate::live::Live;
use crate::session;
use crate::timing::throttled;

const MAX_BARS: usize = 12;

/// `chosen` is the Thread Count of the next run, which pressing a bar sets.
#[component]
pub fn Speeds(name: Memo<String>, chosen: Memo<Threads>, choose: Callback<Threads>) -> impl IntoView {
    let live = Live::get();
    let changed = throttled(300, move || live.run_statuses.track());
    let speeds = fetch(move || {
        changed.track();
        api::speeds(name.get())
    });
    let content = speeds.view(move |all| {
        if all.is_empty() {
            return empty("Run it with several Thread Counts, and this compares their speeds.");
        }
        let mut shown = all.clone();
        shown.sort_by(|a, b| b.rows_per_second.total_cmp(&a.rows_per_second));
        shown.truncate(MAX_BARS);
        let fastest = shown[0].rows_per_second;
        shown.sort_by_key(|speed| speed.threads.fixed().unwrap_or(u32::MAX));
        let enough = shown.iter().find(|speed| speed.rows_per_second * CLOSE_ENOUGH >= fastest).filter(|_| shown.len() > 1);
        let verdict = enough.map(|speed| {
            view! { <p class="note plain">"Of those tried, "<strong>{words(speed.threads)}</strong>" is enough to come within 5% of the fastest."</p> }
        });
        let bar = |speed: &Speed| Bar {
            name: if speed.threads == Threads::ONE { words(speed.threads) } else { format::threads(speed.threads) },
            label: format!("{}: {} rows per second", words(speed.threads), format::rate(speed.rows_per_second)),
            figure: format::rate(speed.rows_per_second),
            value: speed.rows_per_second,
            is_chosen: chosen.get() == speed.threads,
            is_doubtful: false,
            hint: format!("The median of {}. Press to make it the Thread Count", counted(speed.runs, "run")),
        };
        let all: Vec<Bar> = shown.iter().map(bar).collect();
        view! { {bars(all, !session::may(Scope::Run), move |nth| choose.run(shown[nth].threads))}{verdict} }.into_any()
    });
    view! { <Card title="Speed by Thread Count" aside="rows per second, as measured">{content}</Card> }
}

fn words(threads: Threads) -> String {
    threads.fixed().map_or_else(|| threads.to_string(), |count| counted(count, "thread"))
}
