//! The runs of one pipeline: its latest as it unfolds, and all of them, whoever started them.

use heddle_model::{Cause, Kind, Page, PipelineRun, Run, RunId, Span, Status};
use leptos::prelude::*;

use super::detail::RunView;
use crate::api;
use crate::components::*;
use crate::form::Editor;
use crate::format::{self, count};
use crate::live::Live;
use crate::navigation::Query;
use crate::timing::throttled;

const BESIDE_THE_RUN: u64 = 10;

/// Fetched again whenever a run changes its status, or this pipeline's part in one ends.
fn page_of(name: Memo<String>, query: Query, page_rows: u64) -> Remote<Page<PipelineRun>> {
    let live = Live::get();
    let last = Memo::new(move |_| live.board.result(Kind::Pipelines, &name.read()));
    let changed = throttled(300, move || {
        live.run_statuses.track();
        last.track();
    });
    fetch(move || {
        changed.track();
        api::pipeline_runs(name.get(), query.paging(page_rows))
    })
}

#[component]
pub fn PipelineRuns(editor: Editor) -> impl IntoView {
    let (live, query) = (Live::get(), Query::default());
    let page = page_of(editor.name, query, BESIDE_THE_RUN);
    let latest = Memo::new(move |shown: Option<&Option<RunId>>| {
        let is_own = |run: &&Run| run.job.is_none() && run.pipeline.as_ref() == Some(&editor.name.read());
        let announced = live.runs.read().values().rev().find(is_own).map(|run| run.id);
        let is_alone = |one: &&PipelineRun| one.trigger.is_none() && one.job.is_none();
        let listed = page.with(|page| page.items.iter().find(is_alone).map(|one| one.run)).flatten();
        announced.max(listed).max(shown.copied().flatten())
    });
    view! {
        {keyed(move || latest.get(), move |id| id.map(|id| view! { <RunView id editor/> }).into_any())}
        <Card title="Recent runs">
            {page.view(move |page| table(&page.items, &editor.name.read(), live))}
            <Pager query total=page.total() page_rows=BESIDE_THE_RUN/>
        </Card>
    }
}

#[component]
pub fn PipelineHistory(name: Memo<String>) -> impl IntoView {
    let (live, query) = (Live::get(), Query::url());
    let page = page_of(name, query, PAGE_ROWS);
    let charts = move || {
        let both = |runs: &[PipelineRun]| {
            let length = chart(
                "Length",
                runs,
                &name.read(),
                |run| run.seconds,
                |seconds| format::length(Span::from_seconds(seconds)),
            );
            let rows =
                chart("Rows written", runs, &name.read(), |run| run.rows_written as f64, |rows| count(rows as u64));
            view! { <div class="columns halves">{length}{rows}</div> }
        };
        page.with(|page| (!page.items.is_empty()).then(|| both(&page.items)))
    };
    view! {
        {charts}
        <Card title="All runs" aside="by itself, in a trigger or in a job">
            {page.view(move |page| table(&page.items, &name.read(), live))}
            <Pager query total=page.total() page_rows=PAGE_ROWS/>
        </Card>
    }
}

/// A column for each run, oldest first. The table has the same figures for those who cannot see it.
fn chart(
    title: &'static str,
    runs: &[PipelineRun],
    name: &String,
    value: fn(&PipelineRun) -> f64,
    words: fn(f64) -> String,
) -> AnyView {
    let highest = runs.iter().map(value).fold(0.0, f64::max);
    let column = |run: &PipelineRun| {
        let (tone, sign, word) = status_look(run.status);
        let label = format!("#{}, {}: {word}, {}", run.run, format::instant(run.started_at), words(value(run)));
        let height = format!("{:.1}%", 100.0 * value(run) / highest.max(f64::MIN_POSITIVE));
        view! {
            <a href=log_href(run.run, Some(name)) title=label tabindex="-1">
                {(run.status != Status::Succeeded).then_some(sign)}<span class=format!("column {tone}") style:height=height></span>
            </a>
        }
    };
    let columns = runs.iter().rev().map(column).collect_view();
    let [first, last] = [runs.last(), runs.first()].map(|run| run.map(|run| format::instant(run.started_at)));
    view! {
        <Card title aside=format!("at most {}", words(highest))>
            <div class="run-chart" aria-hidden="true">{columns}</div>
            <p class="run-chart-ends soft"><span>{first}</span><span>{last}</span></p>
        </Card>
    }
    .into_any()
}

fn rate(run: &PipelineRun) -> Option<f64> {
    (run.seconds > 0.0 && !matches!(run.status, Status::Running | Status::Queued))
        .then(|| run.rows_written as f64 / run.seconds)
}

fn table(runs: &[PipelineRun], name: &String, live: Live) -> AnyView {
    if runs.is_empty() {
        return empty("There are no runs to show.");
    }
    let fastest = runs.iter().filter_map(rate).fold(f64::MIN_POSITIVE, f64::max);
    let rows = runs.iter().map(|run| row(run, name, fastest, live)).collect_view();
    view! {
        <Scroll label="Runs">
            <thead>
                <tr>
                    <th>"Run"</th><th>"Status"</th><th>"Started"</th><th>"By"</th><th class="number">"Threads"</th>
                    <th class="number">"Written"</th><th class="number">"Length"</th><th>"Rows per second"</th>
                </tr>
            </thead>
            <tbody>{rows}</tbody>
        </Scroll>
    }
    .into_any()
}

fn row(run: &PipelineRun, name: &String, fastest: f64, live: Live) -> AnyView {
    let rate = rate(run).map(|rate| {
        let width = format!("{:.1}%", 100.0 * rate / fastest);
        view! {
            <span class="meter" aria-hidden="true"><span class="under-way" style:width=width></span></span>
            " "{format::rate(rate)}
        }
    });
    let by = match (&run.job, &run.trigger) {
        (Some(job), _) => link(Kind::Jobs, job),
        (_, Some(trigger)) => link(Kind::Triggers, trigger),
        _ if run.cause == Cause::Verify => "Verify".into_any(),
        _ => if run.cause == Cause::Rerun { "Rerun" } else { "Request" }.into_any(),
    };
    let (written, length) = match run.status {
        Status::Running => {
            let own = live.runs.read().get(&run.run).filter(|own| own.trigger.is_none()).map(|own| own.rows_written);
            (own, format::rough_length(live.now() - run.started_at))
        }
        _ => (Some(run.rows_written), format::length(Span::from_seconds(run.seconds))),
    };
    view! {
        <tr>
            <td><a href=log_href(run.run, run.trigger.as_ref().and(Some(name)))>"#"{run.run}</a></td>
            <td title=run.error.clone()>{status_pill(run.status)}</td>
            <td>{format::instant(run.started_at)}</td>
            <td class="named">{by}</td>
            <td class="number">{run.threads.map(format::threads)}</td>
            <td class="number">{written.map(count)}</td>
            <td class="number">{length}</td>
            <td>{rate}</td>
        </tr>
    }
    .into_any()
}
