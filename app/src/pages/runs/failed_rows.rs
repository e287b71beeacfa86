//! The rows of a run that failed for good: reading them, downloading them and running them again.

use heddle_model::{Element, FailedRow, RerunRequest, SourceKind};
use leptos::prelude::*;

use super::actions::repeater;
use super::followed::Followed;
use crate::api;
use crate::components::{Card, Narrow, Pager, Scroll, datum, empty, fetch, sentence};
use crate::form::{Editor, named_choices};
use crate::format::count;
use crate::navigation::Query;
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
    let is_of_trigger = run.read_untracked().trigger.is_some();
    let content = page.view(move |page| match page.items.is_empty() {
        true if is_over.get() => empty("No failed rows are kept."),
        true => empty("They show here once they are stored."),
        false => table(&page.items, is_of_trigger),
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
                let pipeline = config.pipelines.get(&element.name);
                pipeline.is_some_and(|own| {
                    own.is_endless() || config.source_kind(own.to.source()) == Some(SourceKind::Http)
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
    view! {
        <Card title="Failed rows" aside=Signal::derive(move || count(run.read().rows_failed))>
            <div class="toolbar" hidden=move || total.get() == 0 && query.get("element").is_empty()>
                <Show when=move || is_over.get() && stopped_short.get()>
                    <span class="soft">"It stopped short and wrote nothing. Mend the cause, then run all of it again."</span>
                </Show>
                <Show when=move || is_over.get() && !stopped_short.get()>
                    <button type="button" data-for="operator" title="Takes them through the pipeline as it is now, with any rows that a halted delivery did not get to" on:click=rerun>
                        "Run failed rows again"
                    </button>
                </Show>
                <Show when=move || { elements.read().len() > 1 }>
                    <Narrow
                        query key="element" label="Element of the failed rows" all="All elements"
                        choices=move || elements.get()
                    />
                </Show>
                <div class="actions">{download("csv", "Download CSV")}{download("jsonl", "Download JSON Lines")}</div>
            </div>
            <div class="failed-rows">{content}</div>
            <Pager query total page_rows=PAGE_ROWS/>
        </Card>
    }
}

/// Rows of several elements, or of JSON, need not have the same columns.
fn table(rows: &[FailedRow], names_elements: bool) -> AnyView {
    let mut columns: Vec<&String> = Vec::new();
    for column in rows.iter().flat_map(|row| &row.columns) {
        if !columns.contains(&column) {
            columns.push(column);
        }
    }
    let line = |row: &FailedRow| {
        let cell = |column: &&String| match row.columns.iter().zip(&row.values).find(|(own, _)| own == column) {
            Some((_, value)) if row.column.as_ref() == Some(column) => datum("datum error", value.as_deref()),
            Some((_, value)) => datum("datum", value.as_deref()),
            None => view! { <td></td> }.into_any(),
        };
        // The number has a column of its own.
        let place = format!("row {}", row.number);
        let error =
            row.error.strip_prefix(&place).and_then(|rest| rest.strip_prefix([':', ',', ' '])).unwrap_or(&row.error);
        let column = row.column.clone().filter(|column| !error.contains(&format!("`{column}`")));
        let column = column.map(|column| view! { <strong><code>{column}</code></strong>": " });
        view! {
            <tr>
                {names_elements.then(|| view! { <td>{row.element.clone()}</td> })}
                <td class="number">{count(row.number)}</td>
                <td class="prose">{column}{sentence(error)}</td>
                {columns.iter().map(cell).collect_view()}
            </tr>
        }
    };
    let lines = rows.iter().map(line).collect_view();
    let headings = columns.iter().map(|column| view! { <th class="datum">{column.to_string()}</th> }).collect_view();
    view! {
        <Scroll label="Failed rows">
            <thead>
                <tr>
                    {names_elements.then(|| view! { <th>"Element"</th> })}
                    <th class="number">"Row"</th><th class="prose">"Error"</th>{headings}
                </tr>
            </thead>
            <tbody>{lines}</tbody>
        </Scroll>
    }
    .into_any()
}
