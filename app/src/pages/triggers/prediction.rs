//! How long a run would take with each Max, found by replaying recorded durations through the engine.

use heddle_engine::{forecast, plan};
use heddle_model::{Config, History, Kind, Positive, Span, WAREHOUSE};
use leptos::prelude::*;

use crate::api;
use crate::components::{Card, empty, fetch, link};
use crate::form::Editor;
use crate::format::{self, count, counted};
use crate::live::Live;
use crate::timing::settled;

const MAX_BARS: u32 = 8;
const MAX_ELEMENTS: usize = 1_000;
const MAX_SOURCES_TRIED: usize = 8;

/// A source with more threads than it has.
#[derive(Clone, PartialEq)]
struct Trial {
    source: String,
    threads: u32,
}

#[derive(Clone, PartialEq)]
struct Outlook {
    /// A run's length by Max.
    bars: Vec<(u32, Span)>,
    /// The threads that the draft gives a run.
    chosen: u32,
    /// The fewest threads that are as fast as any number.
    enough: u32,
    /// The one change to a source that gains most, and the length of a run with it and no Max.
    advice: Option<(Trial, Span)>,
}

/// Only what a run of the trigger depends on, since it is copied for each replay.
fn excerpt(config: &Config, trigger: &str) -> Config {
    Config {
        settings: config.settings.clone(),
        sources: config.sources.clone(),
        triggers: config
            .triggers
            .get_key_value(trigger)
            .map(|(name, trigger)| (name.clone(), trigger.clone()))
            .into_iter()
            .collect(),
        pipelines: config.elements(trigger).map(|(name, pipeline)| (name.clone(), pipeline.clone())).collect(),
        ..Config::default()
    }
}

fn with_trial(mut config: Config, trial: &Trial) -> Config {
    match config.sources.get_mut(&trial.source) {
        Some(source) => source.threads_per_trigger = Positive::new(trial.threads),
        None => config.settings.warehouse_threads_per_trigger = Positive::new(trial.threads),
    }
    config
}

fn outlook(config: &Config, trigger: &str, history: &History) -> Option<Outlook> {
    let length = |mut config: Config, max: Option<u32>| {
        config.triggers.get_mut(trigger)?.max_concurrent_threads = max.and_then(Positive::new);
        Some(forecast(&config, trigger, history)?.length)
    };
    let gains = |shorter: Span, longer: Span| shorter.seconds() < 0.97 * longer.seconds();
    let plan = plan(config, trigger);
    let (total, chosen) = (u32::try_from(plan.total).ok()?, u32::try_from(plan.threads).ok()?);
    // Even ratios from 1 to Total where not every count has room.
    let spread = |nth: u32| f64::from(total).powf(f64::from(nth) / f64::from(MAX_BARS - 1)).round() as u32;
    let mut counts: Vec<u32> = (0..MAX_BARS).map(|nth| spread(nth).max(nth + 1).min(total)).chain([chosen]).collect();
    counts.sort_unstable();
    counts.dedup();
    let bars: Vec<(u32, Span)> =
        counts.into_iter().map(|max| Some((max, length(config.clone(), Some(max))?))).collect::<Option<_>>()?;
    let best = bars.iter().map(|(_, length)| *length).min()?;
    let enough = bars.iter().find(|(_, length)| !gains(best, *length))?.0;
    let crowded = plan.sources.iter().filter(|source| source.elements > source.threads()).take(MAX_SOURCES_TRIED);
    let tried = crowded.filter_map(|source| {
        let trial =
            Trial { source: source.source.clone(), threads: source.threads().saturating_mul(2).min(source.elements) };
        let length = length(with_trial(config.clone(), &trial), None)?;
        gains(length, best).then_some((trial, length))
    });
    Some(Outlook { bars, chosen, enough, advice: tried.min_by_key(|(_, length)| *length) })
}

#[component]
pub fn Prediction(editor: Editor) -> impl IntoView {
    let (live, name) = (Live::get(), editor.name);
    let last_run = Memo::new(move |_| live.trigger(&name.read()).last_run);
    let history = fetch(move || {
        last_run.track();
        api::history(name.get())
    });
    let config = settled(120, move || excerpt(&editor.outcome.read(), &name.read()));
    let trial = RwSignal::new(None::<Trial>);
    let is_huge = move || config.read().pipelines.len() > MAX_ELEMENTS;
    let outlook = Memo::new(move |_| {
        let config = trial.read().iter().fold(config.get(), with_trial);
        history.with(|history| (!is_huge()).then(|| outlook(&config, &name.read(), history))).flatten().flatten()
    });
    let basis = Signal::derive(move || match history.with(|history| history.runs) {
        None | Some(0) => String::new(),
        Some(1) => "from the last run".to_owned(),
        Some(runs) => format!("from the last {runs} runs"),
    });
    let content = history.view(move |_| match outlook.get() {
        Some(outlook) => view! { {chart(&outlook, editor)}{advice(&outlook, trial)} }.into_any(),
        None if is_huge() => empty("This trigger has too many elements to replay in the browser. Use heddle plan."),
        None => empty("After a first run, this shows how long a run would take with each number of threads."),
    });
    view! { <Card title="Predicted run time" aside=basis>{content}</Card> }
}

fn chart(outlook: &Outlook, editor: Editor) -> AnyView {
    let longest = outlook.bars.iter().map(|(_, length)| length.0).max().unwrap_or_default().max(1);
    let bar = |&(threads, length): &(u32, Span)| {
        let figure = if longest < Span::MINUTE.0 { format::length(length) } else { format::stopwatch(length) };
        let label = format!("{}: {figure}", counted(threads, "thread"));
        view! {
            <button
                type="button" aria-label=label aria-pressed=(threads == outlook.chosen).to_string()
                title=format!("Set Max Concurrent Threads to {threads}")
                on:click=move |_| editor.draft.set("max_concurrent_threads", threads.into())
            >
                <span>{figure}</span>
                <i style:height=format!("{:.1}px", 128.0 * length.0 as f64 / longest as f64)></i>
                <span>{if threads == 1 { "1 thread".to_owned() } else { count(threads) }}</span>
            </button>
        }
    };
    view! { <div class="prediction">{outlook.bars.iter().map(bar).collect_view()}</div> }.into_any()
}

fn advice(outlook: &Outlook, trial: RwSignal<Option<Trial>>) -> AnyView {
    let (note, button, next) = match (trial.get(), outlook.advice.clone()) {
        (Some(Trial { source, threads }), _) => {
            let place = link(if source == WAREHOUSE { Kind::Settings } else { Kind::Sources }, &source);
            let note = view! {
                "This is with "{counted(threads, "thread")}" on "<strong>{source}</strong>
                ". To keep that, change it in "{place}". "
            };
            (note.into_any(), "Back", None)
        }
        (None, Some((better, length))) => {
            let note = view! {
                "Above "{counted(outlook.enough, "thread")}" nothing is gained: "
                <strong>{better.source.clone()}</strong>
                " is then the limit. With "{counted(better.threads, "thread")}" on it and no Max, a run would take "
                {format::length(length)}", if it does not slow down under load. "
            };
            (note.into_any(), "Try it", Some(better))
        }
        (None, None) if outlook.bars.last().is_some_and(|(most, _)| *most > outlook.enough) => {
            return view! {
                <p class="note plain">"Above "{counted(outlook.enough, "thread")}" nothing is gained."</p>
            }
            .into_any();
        }
        (None, None) => return ().into_any(),
    };
    view! {
        <p class="note warn">
            {note}<button type="button" class="link" on:click=move |_| trial.set(next.clone())>{button}</button>
        </p>
    }
    .into_any()
}
