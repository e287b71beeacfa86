//! Statuses and thread counts. Each has a word or a shape beside its colour.

use heddle_model::{ElementCounts, ElementStatus, Reason, Run, Status, Stop, Time, Waiting};
use leptos::prelude::*;

use super::sentence;
use crate::format;

/// As many as the style sheet has.
const COLOURS: usize = 6;
const MAX_SQUARES: u32 = 12;
const LIMITS: [&str; 5] =
    ["Event Gateway Threads", "Max Concurrent Threads", "Threads per Trigger execution", "Max Threads", "Rate Limit"];

pub fn pill(tone: &'static str, mark: &'static str, text: impl Into<String>) -> AnyView {
    view! { <span class=format!("pill {tone}")><span aria-hidden="true">{mark}</span>{text.into()}</span> }.into_any()
}

/// Its tone, its sign and its word.
pub fn status_look(status: Status) -> (&'static str, &'static str, &'static str) {
    match status {
        Status::Queued => ("plain", "○", "Queued"),
        Status::Running => ("info", "●", "Running"),
        Status::Succeeded => ("ok", "✓", "Succeeded"),
        Status::Failed => ("bad", "✕", "Failed"),
        Status::Skipped => ("plain", "–", "Skipped"),
        Status::Aborted => ("warn", "■", "Aborted"),
        Status::Cancelled => ("warn", "■", "Cancelled"),
    }
}

pub fn status_pill(status: impl Into<Status>) -> AnyView {
    let (tone, sign, word) = status_look(status.into());
    pill(tone, sign, word)
}

pub fn run_pill(run: &Run) -> AnyView {
    match run.stopping.filter(|_| !run.status.has_ended()) {
        Some(Stop::Abort) => pill("warn", "●", "Aborting"),
        Some(Stop::Cancel) => pill("warn", "●", "Cancelling"),
        None => status_pill(run.status),
    }
}

pub fn element_pill(status: ElementStatus) -> AnyView {
    match status {
        ElementStatus::Queued => pill("plain", "○", "Waiting"),
        status => status_pill(status),
    }
}

pub fn enabled_pill(enabled: bool) -> AnyView {
    if enabled { pill("ok", "●", "Enabled") } else { pill("plain", "○", "Disabled") }
}

/// How far off an instant is, with the instant itself as a tooltip.
pub fn ago(time: Time, now: Time) -> AnyView {
    view! {
        <time class="soft" datetime=time.to_string() title=format::instant(time)>{format::relative(time, now)}</time>
    }
    .into_any()
}

/// The class that gives the nth source or series its colour.
pub fn colour(nth: usize) -> String {
    format!("colour-{}", nth % COLOURS + 1)
}

/// A square for each thread, filled for those in use; a meter where they would be too many.
pub fn thread_squares(in_use: u32, limit: u32, nth: usize) -> AnyView {
    let total = limit.max(in_use);
    let shapes = if total > MAX_SQUARES {
        let width = format!("{:.1}%", 100.0 * f64::from(in_use) / f64::from(total));
        view! { <span class="meter"><span style:width=width></span></span> }.into_any()
    } else {
        (0..total).map(|thread| view! { <i class:busy={thread < in_use}></i> }).collect_view().into_any()
    };
    let label = format!("{in_use} of {} in use", format::counted(total, "thread"));
    view! {
        <span class=format!("threads {}", colour(nth)) role="img" aria-label=label.clone() title=label>{shapes}</span>
    }
    .into_any()
}

pub fn progress(counts: ElementCounts) -> AnyView {
    let part = |tone: &'static str, elements: u32| {
        let width = format!("{:.1}%", 100.0 * f64::from(elements) / f64::from(counts.total.max(1)));
        view! { <span class=tone style:width=width></span> }
    };
    let parts = [part("done", counts.succeeded), part("failed", counts.failed), part("under-way", counts.running)];
    view! { <span class="meter progress" aria-hidden="true">{parts}</span> }.into_any()
}

/// Why something waits, with the limit that is to blame in bold.
pub fn reason(waiting: &Waiting) -> AnyView {
    let message = &waiting.message;
    let limits: &[&str] = match waiting.reason {
        Reason::Paused => return view! { <strong>"Paused: "</strong>{sentence(message)} }.into_any(),
        Reason::Window => &["windows", "window"],
        Reason::Health => &["health"],
        _ => &LIMITS,
    };
    match limits.iter().copied().find_map(|limit| Some((limit, message.split_once(limit)?))) {
        Some((limit, (before, after))) => {
            view! { {sentence(before)}<strong>{limit}</strong>{sentence(after)} }.into_any()
        }
        None => sentence(message),
    }
}

/// When a wait ends, if that is known. For a source's health it is when that is next read.
pub fn wait_ends(waiting: &Waiting, now: Time) -> Option<String> {
    let until = waiting.until.filter(|until| *until > now)?;
    let rest = format::rough_length(until - now);
    Some(match waiting.reason {
        Reason::Health => format!(" (next reading in {rest})"),
        Reason::Window => format!(" (until {}, in {rest})", format::instant(until)),
        _ => format!(" ({rest} more)"),
    })
}

pub fn wait(waiting: &Waiting, now: Time) -> AnyView {
    view! { <p class="note warn">{reason(waiting)}{wait_ends(waiting, now)}</p> }.into_any()
}
