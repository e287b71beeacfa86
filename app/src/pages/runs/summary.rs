//! A run's figures: threads, elements, rows and sources.

use heddle_model::{Kind, SourcePlan};
use leptos::prelude::*;

use super::followed::Followed;
use crate::components::{Stat, link, soft, thread_squares};
use crate::format::{self, count};

const SOURCES_SHOWN: usize = 6;

#[component]
pub fn Summary(followed: Followed) -> impl IntoView {
    let Followed { run, is_over, .. } = followed;
    let threads = move || {
        let run = run.read();
        match is_over.get() {
            true => format!("{} of {} at most", count(run.peak_threads), count(run.limits.total)),
            false => format!("{} of {} active", count(run.active_threads), count(run.limits.total)),
        }
    };
    let standby = move || {
        let limits = &run.read().limits;
        let max = limits.max.map_or_else(|| "no Max".to_owned(), |max| format!("Max {}", count(max)));
        format!("{} on standby, {max}", count(limits.standby))
    };
    let elements = move || {
        let counts = run.read().elements;
        let parts = [
            (counts.running, "running"),
            (counts.queued, "waiting"),
            (counts.failed, "failed"),
            (counts.skipped, "skipped"),
            (counts.cancelled, "cancelled"),
        ];
        let parts: Vec<String> =
            parts.iter().filter(|(n, _)| *n != 0).map(|(n, word)| format!("{} {word}", count(*n))).collect();
        if parts.is_empty() { "none failed".to_owned() } else { parts.join(", ") }
    };
    let done = move || run.with(|run| format!("{} of {}", count(run.elements.succeeded), count(run.elements.total)));
    let rows = move || {
        run.with(|run| if run.status.has_ended() && !run.verifies() { run.rows_written } else { run.rows_read })
    };
    let pace = move || {
        let run = run.read();
        let rate = rows() as f64 / run.seconds.max(0.001);
        let failed = (run.rows_failed != 0)
            .then(|| format!(", {} {}", count(run.rows_failed), if run.verifies() { "different" } else { "failed" }));
        let verb = if run.verifies() {
            "compared"
        } else if is_over.get() {
            "written"
        } else {
            "read"
        };
        format!("{verb}, {} per second{}", format::rate(rate), failed.unwrap_or_default())
    };
    let sources = move || {
        let sources = &run.read().limits.sources;
        let line = |(nth, plan): (usize, &SourcePlan)| {
            view! { <li>{thread_squares(plan.active, plan.threads(), nth)}{link(Kind::Sources, &plan.source)}</li> }
        };
        let more = sources.len().checked_sub(SOURCES_SHOWN).filter(|more| *more != 0);
        view! {
            {sources.iter().take(SOURCES_SHOWN).enumerate().map(line).collect_view()}
            {more.map(|more| view! { <li>{soft(format!("and {more} more"))}</li> })}
        }
    };
    view! {
        <div class="stats">
            <Stat label="Threads" figure=threads detail=standby/>
            <Stat label="Elements done" figure=done detail=elements/>
            <Stat label="Rows" figure=move || count(rows()) detail=pace/>
            <div class="card stat" role="group" aria-label="Sources">
                <small>"Sources"</small><ul class="legend">{sources}</ul>
            </div>
        </div>
    }
}
