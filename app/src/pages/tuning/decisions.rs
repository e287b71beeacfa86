//! What `auto` has decided for a limit, and why.

use heddle_model::{Decision, Ground, Kind, Span, Tuning};
use leptos::prelude::*;

use crate::api;
use crate::components::{Card, Scroll, empty, fetch, headings};
use crate::format::{self, capitalised, count, counted};
use crate::live::Live;
use crate::timing::follow;

/// A longer time between two decisions, such as that between two runs, is drawn as this long.
const LONGEST_STRETCH: Span = Span(5_000);
const LISTED: usize = 5;
const MAX_CHARTS: usize = 8;

/// It shows while the limit is `auto`, and for a pipeline also after a run that had that as its Thread Count.
#[component]
pub fn Decisions(kind: Kind, name: Memo<String>, #[prop(into)] is_auto: Signal<bool>) -> impl IntoView {
    let live = Live::get();
    let latest = Memo::new(move |_| {
        let all = live.tuned.read();
        all.iter().filter(|(of, _)| of.kind == kind && of.name == *name.read()).map(|(_, latest)| latest.time).max()
    });
    let tunings = fetch(move || {
        follow(latest);
        api::tunings(kind, name.get())
    });
    let is_shown =
        move || is_auto.get() || kind == Kind::Pipelines && tunings.with(|page| page.total > 0) == Some(true);
    let content = move || {
        tunings.view(|page| match page.items.is_empty() {
            true => empty("It has decided nothing yet. It starts with one thread, and climbs while that is faster."),
            false => page.items.iter().take(MAX_CHARTS).map(chart).collect_view().into_any(),
        })
    };
    view! { <Show when=is_shown><Card title="What auto has decided">{content()}</Card></Show> }
}

fn chart(tuning: &Tuning) -> AnyView {
    let decisions = &tuning.decisions;
    let stretches = decisions.windows(2).map(|pair| (pair[1].time - pair[0].time).min(LONGEST_STRETCH).seconds());
    let mut places = vec![0.0];
    stretches.for_each(|stretch| places.push(places[places.len() - 1] + stretch));
    let width = (places[places.len() - 1] * 1.08).max(1.0);
    let peak = decisions.iter().map(|decision| decision.threads).max().unwrap_or(1);
    let (mut steps, mut alarms) = ("M0 100".to_owned(), String::new());
    for (decision, place) in decisions.iter().zip(places) {
        let (x, y) = (100.0 * place / width, 100.0 - 100.0 * f64::from(decision.threads) / f64::from(peak));
        steps += &format!("H{x:.2}V{y:.2}");
        if matches!(decision.cause, Ground::Refused | Ground::Errors) {
            alarms += &format!("M{x:.2} {y:.2}h0");
        }
    }
    let within = match (tuning.of.kind, tuning.of.within.as_str()) {
        (_, "") => String::new(),
        (Kind::Sources, trigger) => format!(" in {trigger}"),
        (_, collector) => format!(" on {collector}"),
    };
    let since = decisions.first().map(|first| format::instant(first.time));
    let row = |decision: &Decision| {
        view! {
            <tr>
                <td>{format::instant(decision.time)}</td>
                <td>{count(decision.threads)}</td>
                <td>{capitalised(decision.cause.in_words())}</td>
                <td>{decision.per_second.map(|rate| format!("{}/s", format::rate(rate)))}</td>
            </tr>
        }
    };
    let rows = decisions.iter().rev().take(LISTED).map(row).collect_view();
    view! {
        <figure class="trend decisions colour-1">
            <figcaption>
                <span>"Settled on "<strong>{counted(tuning.remembered().unwrap_or(1), "thread")}</strong>{within.clone()}</span>
                <span>"peak "{count(peak)}", since "{since}</span>
            </figcaption>
            <div>
                <svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
                    <path d=steps + "H100"/><path class="alarm" d=alarms/>
                </svg>
            </div>
        </figure>
        <Scroll label=format!("Latest decisions{within}")>
            {headings(&["When", "Threads", "Why", "Speed before"])}
            <tbody>{rows}</tbody>
        </Scroll>
    }
    .into_any()
}
