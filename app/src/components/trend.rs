//! A figure's course over the last minutes.

use heddle_model::{Span, Time};
use leptos::prelude::*;

use crate::format::{self, measure};

/// After a longer silence the line breaks, since nothing is known of that time.
const LONGEST_GAP: Span = Span(10_000);

pub struct Trend {
    pub label: &'static str,
    /// What follows each number, such as `%`.
    pub unit: &'static str,
    /// Oldest first.
    pub points: Vec<(Time, f64)>,
    pub now: Time,
    pub window: Span,
    /// The top of the plot is at least this.
    pub top: f64,
    pub limit: Option<f64>,
}

impl Trend {
    pub fn view(mut self) -> AnyView {
        let Self { label, unit, now, window, limit, .. } = self;
        self.points.retain(|(time, _)| now - *time <= window);
        // A short history fills the plot, which grows a minute at a time.
        let known = self.points.first().map_or(0, |(first, _)| (now - *first).0);
        let window = Span(known.div_ceil(Span::MINUTE.0).max(1) * Span::MINUTE.0).min(window);
        let highest = self.points.iter().map(|(_, value)| *value).fold(0.0, f64::max);
        let top = self.top.max(highest);
        let y = |value: f64| 100.0 - 100.0 * value / top;
        let (mut outline, mut last) = (String::new(), None);
        for (time, value) in &self.points {
            let pen = if last.replace(*time).is_some_and(|last| *time - last <= LONGEST_GAP) { "L" } else { "M" };
            let x = 100.0 - 100.0 * (now - *time).seconds() / window.seconds();
            outline += &format!("{pen}{x:.2} {:.2}h0", y(*value));
        }
        let summary = match self.points.is_empty() {
            true => "no readings".to_owned(),
            false => format!("peak {}{unit}", format::rate(highest)),
        };
        let limit = limit.filter(|limit| *limit <= top).map(|limit| {
            view! {
                <span class="limit" class:low={y(limit) > 70.0} style:top=format!("{:.2}%", y(limit))>
                    <span>"limit "{measure(limit)}{unit}</span>
                </span>
            }
        });
        view! {
            <figure class="trend colour-1">
                <figcaption>{label}", last "{format::length(window)}<span>{summary}</span></figcaption>
                <div>
                    {limit}
                    <svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true"><path d=outline/></svg>
                </div>
            </figure>
        }
        .into_any()
    }
}
