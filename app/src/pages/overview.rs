//! The first page: what runs, what waits and why, and what needs a look.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use heddle_model::{Color, Kind, Queue, Reason, Run, Time};
use leptos::prelude::*;

use super::collectors::{collector_pill, cpu_gauge};
use super::gateways::gateway_pill;
use super::jobs::job_pill;
use super::runs::{StartButton, run_length};
use crate::components::*;
use crate::format::{count, counted};
use crate::live::{Connection, Live};
use crate::navigation::object_href;

/// How many lines a card shows. Each has a page with the rest.
const LINES: usize = 8;

#[component]
pub fn OverviewPage() -> impl IntoView {
    let live = Live::get();
    let has_run = Memo::new(move |_| {
        live.triggers.read().values().any(|status| status.last_run.is_some() || status.current_run.is_some())
            || live.config(|config| config.jobs.len() + config.gateways.len() != 0)
    });
    view! {
        <div class="page">
            <Header title="Overview"/>
            <Show when=move || live.connection.get() != Connection::Opening fallback=|| view! { <Loading/> }>
                <Show when=move || !has_run.get()>
                    <FirstSteps/>
                </Show>
                <Show when=move || live.config(|config| config.triggers.len() + config.collectors.len() + config.jobs.len() + config.gateways.len() != 0) || !live.runs.read().is_empty() || !live.board.troubles.read().is_empty()>
                    <Activity/>
                </Show>
            </Show>
        </div>
    }
}

#[component]
fn FirstSteps() -> impl IntoView {
    let live = Live::get();
    let steps = move || {
        let stored = live.stored.read();
        let config = &stored.config;
        let ready = config.pipelines.values().find_map(|pipeline| pipeline.trigger.clone());
        let schedule = match config.triggers.keys().next() {
            None => new_link(Kind::Triggers, "New trigger"),
            Some(name) => {
                let href = format!("{}?tab=elements", object_href(Kind::Triggers, name));
                view! { <a class="button primary" href=href>"Add elements to "{name.clone()}</a> }.into_any()
            }
        };
        let run = ready.clone().map(|name| view! { <StartButton kind=Kind::Triggers name primary=true/> }).into_any();
        let steps = [
            (
                "Connect a data source",
                "A database, an HTTP API, a folder or a command, with the threads it can take.",
                !config.sources.is_empty(),
                new_link(Kind::Sources, "New data source"),
            ),
            (
                "Describe a pipeline",
                "Which rows to read. They land in a warehouse table of the same name.",
                !config.pipelines.is_empty(),
                new_link(Kind::Pipelines, "New pipeline"),
            ),
            ("Put it in a trigger", "A schedule and a thread limit for a set of pipelines.", ready.is_some(), schedule),
            ("Run it", "Watch each thread work, and see why the rest waits.", false, run),
        ];
        let current = steps.iter().position(|(_, _, is_done, _)| !is_done);
        let step = |(at, (title, text, is_done, action)): (usize, (&'static str, &'static str, bool, AnyView))| {
            let is_current = current == Some(at);
            view! {
                <li aria-current=is_current.then_some("step")>
                    <div><strong>{title}</strong><p class="soft">{text}</p></div>
                    {is_done.then(|| pill("ok", "✓", "Done"))}
                    {is_current.then_some(action)}
                </li>
            }
        };
        steps.into_iter().enumerate().map(step).collect_view()
    };
    view! { <Card title="Collect your first data"><ol class="steps">{steps}</ol></Card> }
}

#[component]
fn Activity() -> impl IntoView {
    let live = Live::get();
    let active = Memo::new(move |_| {
        live.runs
            .read()
            .values()
            .filter(|run| !run.status.has_ended() && run.job.is_none())
            .cloned()
            .collect::<Vec<_>>()
    });
    let sum = move |part: fn(&Run) -> u64| active.read().iter().map(part).sum::<u64>();
    let unseen = Memo::new(move |_| live.board.ids(|trouble| trouble.acknowledged.is_none()));
    let seen = move || live.board.troubles.read().len() - unseen.read().len();
    let firings = Memo::new(move |_| {
        let statuses = live.triggers.read();
        let firing = |name: &String| Some((statuses.get(name)?.next_firing?, name.clone()));
        let mut firings: Vec<(Time, String)> =
            live.config(|config| config.triggers.keys().filter_map(firing).collect());
        firings.sort();
        firings
    });
    let calm = move || match seen() {
        0 => view! { <p class="soft">"Nothing is wrong."</p> }.into_any(),
        _ => view! { <p class="soft">"All "<a href=TROUBLES>"trouble"</a>" has been acknowledged."</p> }.into_any(),
    };
    let firing = move |(time, name): &(Time, String)| {
        view! { <li>{link(Kind::Triggers, name)}<span class="end">{ago(*time, live.now())}</span></li> }.into_any()
    };
    let ended = move |run: &Run| {
        let when = view! { <span class="when">{run.ended_at.map(|time| ago(time, live.now()))}</span> };
        view! { <li>{run_pill(run)}{run_link(run)}<span class="end">{run_length(run, live)}{when}</span></li> }
            .into_any()
    };
    let latest = move || {
        let runs = live.runs.read();
        let mut latest: Vec<&Run> = runs.values().filter(|run| run.status.has_ended()).collect();
        latest.sort_by_key(|run| Reverse(run.ended_at));
        lines(latest.into_iter().map(ended), "No run has ended yet.", "runs")
    };
    let under_way =
        move || lines(active.read().iter().map(|run| running(run, live)), "No trigger or pipeline is running.", "runs");
    let next = move || lines(firings.read().iter().map(firing), "No trigger is scheduled.", "triggers");
    view! {
        <div class="stats">
            <Stat
                label="Running" figure=move || counted(sum(|_| 1), "run")
                detail=move || format!("{} at work", counted(sum(|run| run.elements.running.into()), "element"))
            />
            <Stat
                label="Run threads" figure=move || format!("{} active", count(sum(|run| run.active_threads.into())))
                detail=move || format!("{} on standby", count(sum(|run| run.limits.standby)))
            />
            <Stat
                label="Waiting" figure=move || counted(sum(|run| run.elements.queued.into()), "element")
                detail=move || format!("in {}", counted(sum(|run| (run.elements.queued != 0).into()), "run"))
            />
            <Stat
                label="Trouble" figure=move || format!("{} to attend to", count(unseen.read().len() as u64))
                detail=move || format!("{} acknowledged", count(seen() as u64))
            />
        </div>
        <div class="columns wide-first">
            <div class="stack">
                <Card title="Needs attention">
                    <Show when=move || !unseen.read().is_empty() fallback=move || calm>
                        {trouble_lines(unseen, LINES, TROUBLES.to_owned())}
                    </Show>
                </Card>
                <Card title="Running now">{under_way}</Card>
                <Show when=move || live.config(|config| !config.jobs.is_empty())>
                    <Card title="Jobs">{move || job_lines(live)}</Card>
                </Show>
                <Card title="Latest runs">{latest}</Card>
            </div>
            <div class="stack">
                <Card title="Threads in use">{move || source_lines(live)}</Card>
                <Show when=move || live.config(|config| !config.collectors.is_empty())>
                    <Card title="Collectors">{move || collector_lines(live)}</Card>
                </Show>
                <Show when=move || live.config(|config| !config.gateways.is_empty())>
                    <Card title="Gateway queues">{move || gateway_lines(live)}</Card>
                </Show>
                <Card title="Next firings">{next}</Card>
            </div>
        </div>
    }
}

fn lines(items: impl Iterator<Item = AnyView>, none: &'static str, all: &'static str) -> AnyView {
    let mut items: Vec<AnyView> = items.take(LINES + 1).collect();
    if items.is_empty() {
        return view! { <p class="soft">{none}</p> }.into_any();
    }
    let more = (items.len() > LINES).then(|| view! { <li><a href=all>"All "{all}</a></li> });
    items.truncate(LINES);
    view! { <ul class="lines">{items}{more}</ul> }.into_any()
}

fn running(run: &Run, live: Live) -> AnyView {
    // Queues of different sources may wait for the same thing. Limits sort before the order of the groups.
    let mut causes = BTreeMap::new();
    for Queue { waiting, elements, .. } in &run.waiting {
        causes.entry((waiting.reason, &waiting.message)).or_insert((waiting, 0)).1 += elements;
    }
    let waits = causes.into_values().take(3).map(|(waiting, elements): (_, u32)| {
        view! { <p class="detail soft">{count(elements)}" waiting: "{reason(waiting)}</p> }
    });
    let done = format!("{} of {}", count(run.elements.ended()), count(run.elements.total));
    view! {
        <li>
            {run_pill(run)}{run_link(run)}
            <span class="end">
                {done}{progress(run.elements)}<span class="when soft">{run_length(run, live)}</span>
            </span>
            {waits.collect_view()}
        </li>
    }
    .into_any()
}

/// In name order, so that lines do not jump; but where not all fit, idle sources give way.
fn source_lines(live: Live) -> AnyView {
    let (stored, statuses) = (live.stored.read(), live.sources.read());
    let is_busy = |name: &String| statuses.get(name).is_some_and(|status| status.in_use + status.waiting != 0);
    let mut names: Vec<&String> = stored.config.sources.keys().collect();
    if names.len() > LINES {
        names.sort_by_key(|name| !is_busy(name));
    }
    let line = |name: &String| {
        let (in_use, waiting) = statuses.get(name).map_or((0, 0), |status| (status.in_use, status.waiting));
        let cap = statuses.get(name).and_then(|status| status.limit);
        let cause = statuses.get(name).and_then(|status| status.limited_by.as_ref()).map(|why| {
            let word = if why.reason == Reason::Health { "health" } else { "window" };
            pill("warn", "▼", word)
        });
        let text = match (cap, in_use) {
            (Some(0), _) => "paused".to_owned(),
            (Some(cap), _) => format!("{in_use} of {}", count(cap)),
            (None, 0) => "idle".to_owned(),
            (None, _) => format!("{in_use} in use"),
        };
        let waiting = (waiting != 0).then(|| soft(format!("{} waiting", count(waiting))));
        let squares =
            (cap.is_some() || in_use != 0).then(|| thread_squares(in_use, cap.unwrap_or_default().max(in_use), 0));
        view! {
            <li>
                {link(Kind::Sources, name)}{cause}{waiting}
                <span class="end">{squares}<span class="when soft">{text}</span></span>
            </li>
        }
        .into_any()
    };
    lines(names.into_iter().map(line), "There is no data source.", "sources")
}

/// The red ones first.
fn job_lines(live: Live) -> AnyView {
    let mut names = live.names(Kind::Jobs);
    names.sort_by_cached_key(|name| live.jobs.read().get(name).is_none_or(|status| status.color != Color::Red));
    let line = |name: &String| {
        let status = live.job(name);
        let warning = status.warning.as_deref().map(|text| view! { <p class="detail soft brief">{sentence(text)}</p> });
        view! {
            <li>
                {job_pill(&status)}{link(Kind::Jobs, name)}
                <span class="end soft">{counted(status.instances.len() as u64, "instance")}</span>{warning}
            </li>
        }
        .into_any()
    };
    lines(names.iter().map(line), "There is no job.", "jobs")
}

/// In name order; but where not all fit, those with room give way.
fn collector_lines(live: Live) -> AnyView {
    let mut names = live.names(Kind::Collectors);
    if names.len() > LINES {
        let statuses = live.collectors.read();
        names.sort_by_key(|name| statuses.get(name).is_some_and(|status| status.online && status.over.is_empty()));
    }
    let line = |name: &String| {
        let status = live.collector(name);
        let gauge = status.online.then(|| view! { <span class="end">{cpu_gauge(live, name)}</span> });
        view! { <li>{link(Kind::Collectors, name)}{collector_pill(&status, live.now())}{gauge}</li> }.into_any()
    };
    lines(names.iter().map(line), "There is no collector.", "collectors")
}

/// Those with an error first.
fn gateway_lines(live: Live) -> AnyView {
    let mut names = live.names(Kind::Gateways);
    names.sort_by_cached_key(|name| live.gateway(name).error.is_none());
    let line = |name: &String| {
        let status = live.gateway(name);
        let failed = (status.failed != 0).then(|| format!(", {} failed", count(status.failed)));
        let error = status.error.as_deref().map(|text| view! { <p class="detail soft brief">{sentence(text)}</p> });
        view! {
            <li>
                {link(Kind::Gateways, name)}{gateway_pill(&status)}
                <span class="end soft">{format!("{} queued{}", count(status.queued), failed.unwrap_or_default())}</span>
                {error}
            </li>
        }
        .into_any()
    };
    lines(names.iter().map(line), "There is no gateway.", "gateways")
}
