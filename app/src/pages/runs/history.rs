//! Lists of runs, which the server filters and pages.

use heddle_model::{Cause, Kind, Run, RunStatus, Span};
use leptos::prelude::*;

use crate::api;
use crate::components::*;
use crate::form::named_choices;
use crate::format::{self, count};
use crate::live::Live;
use crate::navigation::Query;
use crate::timing::throttled;

#[component]
pub fn RunsPage() -> impl IntoView {
    let (live, query) = (Live::get(), Query::url());
    let statuses = || {
        use RunStatus::*;
        let choice = |status: RunStatus| (status.name().to_owned(), format::capitalised(status.name()));
        [Running, Queued, Succeeded, Failed, Aborted, Cancelled].map(choice).to_vec()
    };
    let filter = move || ["search", "status", "trigger"].map(|key| (key, query.get(key).trim().to_owned())).to_vec();
    view! {
        <div class="page">
            <Header title="Runs"/>
            <Card>
                <div class="toolbar">
                    <Search query label="Search runs"/>
                    <Narrow query key="status" label="Status" all="Any status" choices=statuses/>
                    <Narrow
                        query key="trigger" label="Trigger" all="Any trigger"
                        choices=move || named_choices(live.names(Kind::Triggers))
                    />
                </div>
                <RunList query filter page_rows=PAGE_ROWS/>
            </Card>
        </div>
    }
}

/// The runs of one `trigger` or `job`.
#[component]
pub fn RecentRuns(of: &'static str, name: String) -> impl IntoView {
    view! {
        <Card title="Recent runs">
            <RunList query=Query::default() filter=move || vec![(of, name.clone())] page_rows=20 of_job={of == "job"}/>
        </Card>
    }
}

#[component]
fn RunList(
    query: Query,
    filter: impl Fn() -> api::Filter + Send + Sync + 'static,
    page_rows: u64,
    #[prop(optional)] of_job: bool,
) -> impl IntoView {
    let live = Live::get();
    let changed = throttled(300, move || live.run_statuses.track());
    let request = Memo::new(move |_| [filter(), query.paging(page_rows)].concat());
    let page = fetch(move || {
        changed.track();
        api::runs(request.get())
    });
    let middle: &[&str] = if of_job { &["Collector"] } else { &["By", "Elements"] };
    let table = page.view(move |page| {
        if page.items.is_empty() {
            let is_narrowed = !(query.get("search") + &query.get("status") + &query.get("trigger")).is_empty();
            return empty(if is_narrowed {
                "No run matches."
            } else {
                "There are no runs yet. Start one from a pipeline or a trigger."
            });
        }
        let under_way = live.runs.read();
        let rows = page.items.iter().map(|run| row(under_way.get(&run.id).unwrap_or(run), of_job, live)).collect_view();
        view! {
            <Scroll label="Runs">
                <thead>
                    <tr>
                        <th>"Run"</th><th>"Status"</th><th>"Started"</th>
                        {middle.iter().map(|title| view! { <th>{*title}</th> }).collect_view()}
                        <th class="number">"Rows"</th><th class="number">"Length"</th>
                    </tr>
                </thead>
                <tbody>{rows}</tbody>
            </Scroll>
        }
        .into_any()
    });
    let total = page.total();
    view! { {table}<Pager query total page_rows/> }
}

fn row(run: &Run, of_job: bool, live: Live) -> AnyView {
    let failed = (run.elements.failed != 0).then(|| format!(", {} failed", count(run.elements.failed)));
    let middle = match run.job.as_ref().filter(|_| of_job) {
        Some(job) => view! { <td>{link(Kind::Collectors, &job.collector)}</td> }.into_any(),
        None => view! {
            <td>{format::capitalised(&cause(run))}{run.backdated.then(|| format!(", for {}", format::instant(run.scheduled_time)))}</td>
            <td>{progress(run.elements)}" "{count(run.elements.succeeded)}" of "{count(run.elements.total)}{failed}</td>
        }
        .into_any(),
    };
    view! {
        <tr>
            <td>{run_link(run)}</td>
            <td title=run.error.clone()>{run_pill(run)}</td>
            <td>{format::instant(run.created_at)}</td>
            {middle}
            <td class="number">{count(run.rows_written)}</td>
            <td class="number">{run_length(run, live)}</td>
        </tr>
    }
    .into_any()
}

pub(super) fn cause(run: &Run) -> String {
    match (&run.job, run.cause) {
        (Some(job), _) => format!("job {} on {}", job.name, job.collector),
        (None, Cause::Request) => "request".to_owned(),
        (None, Cause::Schedule) => "schedule".to_owned(),
        (None, Cause::Upstream) => "another trigger".to_owned(),
        (None, Cause::Rerun) => "rerun".to_owned(),
        (None, Cause::Verify) => "request to verify".to_owned(),
        (None, Cause::Backfill) => format!("backfill {}", run.backfill.unwrap_or_default()),
    }
}

pub fn run_length(run: &Run, live: Live) -> String {
    match run.status.has_ended() {
        true => format::length(Span::from_seconds(run.seconds)),
        false => format::rough_length(live.now() - run.created_at),
    }
}
