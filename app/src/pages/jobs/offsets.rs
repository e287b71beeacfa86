//! How far a job's instances have read.

use heddle_model::{JobPhase, JobStatus, Offset};
use leptos::prelude::*;

use crate::api;
use crate::components::{Card, Pager, Prompts, Question, Scroll, Task, ago, datum, empty, fetch, headings};
use crate::format::capitalised;
use crate::live::Live;
use crate::navigation::Query;
use crate::timing::{follow, settled, throttled};

const PAGE_ROWS: u64 = 10;

#[component]
pub fn Offsets(name: Memo<String>, status: Memo<JobStatus>) -> impl IntoView {
    let (live, prompts, task, query) = (Live::get(), Prompts::get(), Task::new(), Query::default());
    // An offset is saved a little after its rows are counted, so it is asked for once more when they have stopped.
    let progress = Memo::new(move |_| {
        let (status, runs) = (status.read(), live.runs.read());
        let rows = status.instances.iter().map(|one| runs.get(&one.run).map(|run| (run.rows_written, run.rows_failed)));
        (status.status, rows.collect::<Vec<_>>())
    });
    let (moving, stood_still) = (throttled(2_000, move || follow(progress)), settled(5_000, move || progress.get()));
    let page = fetch(move || {
        moving.track();
        stood_still.with(|_| ());
        api::offsets(name.get(), query.paging(PAGE_ROWS))
    });
    let line = move |Offset { owner, value, saved_at }: &Offset| {
        let saved_at = *saved_at;
        view! {
            <tr>
                <td>{capitalised(owner)}</td>{datum("datum code", Some(value))}
                <td>{move || ago(saved_at, live.now())}</td>
            </tr>
        }
    };
    let table = page.view(move |page| {
        if page.items.is_empty() {
            return empty("None is saved, so a start reads from the beginning.");
        }
        let lines = page.items.iter().map(line).collect_view();
        view! { <Scroll label="Offsets">{headings(&["Of", "Offset", "Saved"])}<tbody>{lines}</tbody></Scroll> }
            .into_any()
    });
    let total = page.total();
    let reset = Callback::new(move |()| task.attempt(api::reset_offsets(name.get()), move |()| page.refresh()));
    let ask = move |_| {
        prompts.ask(Question {
            title: format!("Reset the offsets of {}?", name.get()),
            consequence: "The next start reads from the beginning. A destination that appends gets the rows twice.",
            yes: "Reset the offsets",
            no: "Keep them",
            on_yes: reset,
        });
    };
    view! {
        <Card title="Offsets">
            {table}
            <Pager query total page_rows=PAGE_ROWS/>
            <Show when=move || total.get() != 0 && status.read().status == JobPhase::Inactive>
                <button type="button" data-for="operator" on:click=ask>"Reset"</button>
            </Show>
        </Card>
    }
}
