//! The runs of one pipeline by itself: the latest as it unfolds, and a list that compares their speeds.

use std::collections::BTreeMap;

use heddle_model::{Page, Run, RunId, Threads};
use leptos::prelude::*;

use super::detail::RunView;
use super::history::run_length;
use super::row_progress::written_per_second;
use crate::api::{self, Reply};
use crate::components::{Card, Pager, Scroll, empty, fetch, keyed, run_pill};
use crate::form::Editor;
use crate::format::{self, count};
use crate::live::Live;
use crate::navigation::{Query, run_href};
use crate::timing::throttled;

const PAGE_ROWS: u64 = 10;

type ThreadCounts = RwSignal<BTreeMap<RunId, Threads>>;

/// A page of runs. Only its element knows how many threads a run had that asked for no number.
async fn runs_with_threads(filter: api::Filter, known: ThreadCounts) -> Reply<Page<Run>> {
    let page = api::runs(filter).await?;
    for run in &page.items {
        let threads = match run.threads {
            _ if known.try_with_untracked(|known| known.contains_key(&run.id)) != Some(false) => continue,
            Some(asked) => Some(asked),
            // It has 0 until it starts.
            None => api::first_element(run.id).await.ok().flatten().and_then(|element| match element.auto {
                true => Some(Threads::Auto),
                false => Threads::new(element.row_threads),
            }),
        };
        if let Some(threads) = threads {
            known.try_update(|known| known.insert(run.id, threads));
        }
    }
    Ok(page)
}

#[component]
pub fn PipelineRuns(editor: Editor) -> impl IntoView {
    let (live, query, threads) = (Live::get(), Query::default(), ThreadCounts::default());
    let changed = throttled(300, move || live.run_statuses.track());
    let page = fetch(move || {
        changed.track();
        runs_with_threads([vec![("pipeline", editor.name.get())], query.paging(PAGE_ROWS)].concat(), threads)
    });
    let latest = Memo::new(move |shown: Option<&Option<RunId>>| {
        let is_own = |run: &&Run| run.job.is_none() && run.pipeline.as_ref() == Some(&editor.name.read());
        let announced = live.runs.read().values().rev().find(is_own).map(|run| run.id);
        let listed = page.with(|page| page.items.first().map(|run| run.id)).flatten();
        announced.max(listed).max(shown.copied().flatten())
    });
    let table = page.view(move |page| {
        if page.items.is_empty() {
            return empty("There are no runs to show.");
        }
        let under_way = live.runs.read();
        let runs = || page.items.iter().map(|run| under_way.get(&run.id).unwrap_or(run));
        let fastest = runs().filter_map(written_per_second).fold(f64::MIN_POSITIVE, f64::max);
        let rows = runs().map(|run| row(run, threads.read().get(&run.id).copied(), fastest, live)).collect_view();
        view! {
            <Scroll label="Runs">
                <thead>
                    <tr>
                        <th>"Run"</th><th>"Status"</th><th>"Started"</th><th class="number">"Threads"</th>
                        <th class="number">"Written"</th><th class="number">"Length"</th><th>"Rows per second"</th>
                    </tr>
                </thead>
                <tbody>{rows}</tbody>
            </Scroll>
        }
        .into_any()
    });
    let total = page.total();
    view! {
        {keyed(move || latest.get(), move |id| id.map(|id| view! { <RunView id editor/> }).into_any())}
        <Card title="Recent runs" aside="of this pipeline by itself, outside a trigger or a job">
            {table}<Pager query total page_rows=PAGE_ROWS/>
        </Card>
    }
}

fn row(run: &Run, threads: Option<Threads>, fastest: f64, live: Live) -> AnyView {
    let rate = written_per_second(run).map(|rate| {
        let width = format!("{:.1}%", 100.0 * rate / fastest);
        view! {
            <span class="meter" aria-hidden="true"><span class="under-way" style:width=width></span></span>
            " "{format::rate(rate)}
        }
    });
    view! {
        <tr>
            <td><a href=run_href(run.id)>"#"{run.id}</a></td>
            <td title=run.error.clone()>{run_pill(run)}</td>
            <td>{format::instant(run.created_at)}</td>
            <td class="number">{threads.map(format::threads)}</td>
            <td class="number">{count(run.rows_written)}</td>
            <td class="number">{run_length(run, live)}</td>
            <td>{rate}</td>
        </tr>
    }
    .into_any()
}
