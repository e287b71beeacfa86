//! The rows of a run that failed for good: reading them, downloading them and running them again.

use heddle_model::{Element, Kind, RerunRequest};
use leptos::prelude::*;

use super::actions::repeater;
use super::followed::Followed;
use crate::api;
use crate::components::*;
use crate::form::{Editor, named_choices};
use crate::format::count;
use crate::navigation::{Query, run_href};
use crate::timing::throttled;

const PAGE_ROWS: u64 = 10;

#[component]
pub fn FailedRows(followed: Followed, editor: Option<Editor>) -> impl IntoView {
    let (Followed { id, run, is_over, live, .. }, query) = (followed, Query::default());
    // Rows are counted before they are stored, so any news of the run may have brought more.
    let changed = throttled(1_000, move || run.track());
    let page = fetch(move || {
        changed.track();
        is_over.track();
        api::failed_rows(id, [vec![("element", query.get("element"))], query.paging(PAGE_ROWS)].concat())
    });
    let elements = Memo::new(move |_| {
        followed.elements(|all| {
            named_choices(all.values().filter(|element| element.rows_failed != 0).map(|element| element.name.clone()))
        })
    });
    let (verifies, has_several) =
        run.with_untracked(|run| (run.verifies(), run.trigger.is_some() || run.elements.total > 1));
    let title = if verifies { "Differences" } else { "Failed rows" };
    let content = page.view(move |page| match page.items.is_empty() {
        true if is_over.get() => empty("No failed rows are kept."),
        true => empty("They show here once they are stored."),
        false => failed_grid(title, &page.items, has_several),
    });
    let total = page.total();
    let download = move |format: &'static str, label: &'static str| {
        let href = move || api::failed_rows_url(id, query.get("element"), format);
        view! { <a class="button" download="" href=href>{label}</a> }
    };
    // A table or a file gets nothing from an element that stopped short, so its failed rows are not all that it lacks.
    let stopped_short = Memo::new(move |_| {
        let is_row_by_row = |element: &Element| {
            live.config(|config| {
                let pipeline = config.pipeline_of(&element.name);
                pipeline.is_some_and(|own| {
                    own.is_streaming()
                        || config.sends(own) && !element.field.as_ref().is_some_and(|key| key.starts_with("expect."))
                })
            })
        };
        followed.elements(|all| {
            let mut failing = all.values().filter(|element| element.rows_failed != 0).peekable();
            failing.peek().is_some() && failing.all(|element| !element.reached_end && !is_row_by_row(element))
        })
    });
    let repeat = repeater(followed, editor);
    let rerun = move |_| repeat(RerunRequest { failed_rows: true, ..RerunRequest::default() });
    let is_owed = Memo::new(move |_| {
        let owes = |kind, name: &str| live.board.troubles_of(kind, name).iter().any(|trouble| trouble.undelivered > 0);
        let of_job = run.read().job.as_ref().map(|job| owes(Kind::Jobs, &job.name));
        !stopped_short.get()
            && of_job.unwrap_or_else(|| elements.read().iter().any(|(name, _)| owes(Kind::Pipelines, name)))
    });
    let (task, prompts) = (Task::new(), Prompts::get());
    let discard = move |_| discard_rows(task, prompts, run_href(id), query.get("element"), move || page.refresh());
    view! {
        <Card title aside=Signal::derive(move || count(run.read().rows_failed))>
            <div class="toolbar" hidden=move || total.get() == 0 && query.get("element").is_empty()>
                <Show when=move || is_over.get() && stopped_short.get() && !verifies>
                    <span class="soft">"Nothing was written. Mend the cause, then run all of it again."</span>
                </Show>
                <Show when=move || is_over.get() && !stopped_short.get() && !verifies>
                    <button type="button" data-for="operator" title="Takes them through the pipeline as it is now, with any rows that a halted delivery did not get to" on:click=rerun>
                        "Run failed rows again"
                    </button>
                </Show>
                <Show when=move || is_owed.get()>
                    <button type="button" data-for="operator" on:click=discard>"Discard"</button>
                </Show>
                <Show when=move || { elements.read().len() > 1 }>
                    <Narrow
                        query key="element" label="Element of the failed rows" all="All elements"
                        choices=move || elements.get()
                    />
                </Show>
                <div class="actions">{download("csv", "Download CSV")}{download("jsonl", "Download JSON Lines")}</div>
            </div>
            {content}
            <Pager query total page_rows=PAGE_ROWS/>
        </Card>
    }
}
