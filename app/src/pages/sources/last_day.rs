//! A source's threads in use, its limit in force and its health during the last day.

use heddle_model::{Span, Time, UsageSample};
use leptos::prelude::*;

use crate::api;
use crate::components::{Card, fetch};
use crate::format::{self, count, measure};
use crate::live::Live;
use crate::timing::follow;

/// A short history fills the plot, which grows to the next of these.
const SPANS: [Span; 5] = [Span(5 * 60_000), Span(20 * 60_000), Span::HOUR, Span(6 * Span::HOUR.0), Span::DAY];
/// The chart moves so often in all of its span.
const STEPS: u64 = 300;

struct Plot<'a> {
    samples: &'a [UsageSample],
    now: Time,
    span: Span,
}

impl Plot<'_> {
    /// A line in steps, with a gap where there is no value. An area goes down to 0 at each gap.
    fn path(&self, value: impl Fn(&UsageSample) -> Option<f64>, top: f64, is_area: bool) -> String {
        let x = |time: Time| (100.0 - 100.0 * (self.now - time).seconds() / self.span.seconds()).max(0.0);
        let ends = self.samples.iter().skip(1).map(|next| next.time).chain([self.now]);
        let (mut path, mut drawn_to) = (String::new(), None);
        for (sample, next) in self.samples.iter().zip(ends) {
            let Some(value) = value(sample) else { continue };
            let end = next.min(sample.time + UsageSample::LASTS);
            let (from, to, y) = (x(sample.time), x(end), 100.0 - 100.0 * value.max(0.0) / top);
            path += &match drawn_to.replace(end) {
                _ if is_area => format!("M{from:.2} 100V{y:.2}H{to:.2}V100Z"),
                Some(last) if last == sample.time => format!("V{y:.2}H{to:.2}"),
                _ => format!("M{from:.2} {y:.2}H{to:.2}"),
            };
        }
        path
    }

    fn highest(&self, value: impl Fn(&UsageSample) -> Option<f64>) -> Option<f64> {
        self.samples.iter().filter_map(value).reduce(f64::max)
    }

    fn threads(&self) -> AnyView {
        let (in_use, limit) =
            (|one: &UsageSample| Some(one.threads.into()), |one: &UsageSample| one.limit.map(f64::from));
        let peak = self.highest(in_use).unwrap_or_default();
        let top = self.highest(limit).unwrap_or_default().max(peak).max(1.0);
        view! {
            <figure class="trend usage colour-1">
                <figcaption>
                    <span><i></i>"Threads in use "<i class="in-force"></i>"Limit in force"</span>
                    <span>"peak "{count(peak as u64)}</span>
                </figcaption>
                <div>
                    <small>{measure(top)}</small>
                    <svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
                        <path class="in-use" d=self.path(in_use, top, true)/>
                        <path class="in-force" d=self.path(limit, top, false)/>
                    </svg>
                </div>
            </figure>
        }
        .into_any()
    }

    fn health(&self, max: f64) -> AnyView {
        let peak = self.highest(|one| one.health);
        let top = (max * 1.25).max(peak.unwrap_or_default()).max(f64::MIN_POSITIVE);
        view! {
            <figure class="trend usage colour-2">
                <figcaption>
                    "Health"<span>{peak.map_or("no readings".to_owned(), |peak| format!("peak {}", measure(peak)))}</span>
                </figcaption>
                <div>
                    <span class="limit" class:low={max < top * 0.3} style:top=format!("{:.2}%", 100.0 - 100.0 * max.max(0.0) / top)>
                        <span>"maximum "{measure(max)}</span>
                    </span>
                    <svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
                        <path d=self.path(|one| one.health, top, false)/>
                    </svg>
                </div>
            </figure>
        }
        .into_any()
    }
}

#[component]
pub fn LastDay(name: Memo<String>) -> impl IntoView {
    let (live, span) = (Live::get(), RwSignal::new(SPANS[0]));
    let every = move |steps: u64| Memo::new(move |_| live.now().0.unsigned_abs() / (span.get().0 / steps));
    let (fetch_turn, draw_turn) = (every(STEPS / 5), every(STEPS));
    let stored = fetch(move || {
        follow(fetch_turn);
        api::usage(name.get())
    });
    Effect::new(move || {
        let known = stored.with(|all| Some(untrack(|| live.now()) - all.first()?.time)).flatten().unwrap_or_default();
        let wanted = SPANS.into_iter().find(|span| *span >= known).unwrap_or(Span::DAY);
        if span.get_untracked() != wanted {
            span.set(wanted);
        }
    });
    let charts = stored.view(move |stored| {
        follow(draw_turn);
        let (now, status) = untrack(|| (live.now(), live.source(&name.read())));
        let health = status.health.and_then(|reading| reading.value);
        let mut samples = stored.clone();
        // What has not been stored yet is drawn as it is now.
        let since = Time(now.0 - (span.get().0 / STEPS) as i64).max(samples.last().map_or(Time(0), |last| last.time));
        samples.push(UsageSample { time: since, threads: status.in_use, limit: status.limit, health });
        let plot = Plot { samples: &samples, now, span: span.get() };
        let max = live.config(|config| Some(config.sources.get(&*name.read())?.health.as_ref()?.max()));
        view! {
            {plot.threads()}{max.map(|max| plot.health(max))}
            <p class="usage-axis"><span>{format::length(plot.span)}" ago"</span><span>"now"</span></p>
        }
    });
    view! { <Card title="The last day">{charts}</Card> }
}
