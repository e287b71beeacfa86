//! One table of the warehouse: its rows, which the server searches, sorts and pages.

use heddle_model::{ElementType, Kind, Table, Time, WAREHOUSE};
use leptos::prelude::*;

use super::chart::MetricChart;
use crate::api;
use crate::components::*;
use crate::format::{self, counted};
use crate::live::Live;
use crate::navigation::{Navigator, Query};

pub fn table_page(name: String) -> impl IntoView {
    let (live, tables, name) = (Live::get(), super::tables(), StoredValue::new(name));
    let table = Memo::new(move |last: Option<&Option<Table>>| {
        let find = |tables: &Vec<Table>| {
            tables.iter().find(|table| table.name.eq_ignore_ascii_case(&name.read_value())).cloned()
        };
        tables.with(find).unwrap_or_else(|| last.cloned().flatten())
    });
    // The page's own, since the button goes as soon as the table does, which may be before the reply.
    let dropping = Task::new();
    let facts = move || {
        table.get().map(|table| {
            let scope = (table.element == ElementType::Report).then_some(" in all snapshots");
            view! {
                <span class="pill plain">{format::element_type(table.element)}</span>
                <span class="soft">
                    {counted(table.rows, "row")}{scope}", collected "{ago(table.updated_at, live.now())}" by "
                    {link(Kind::Pipelines, &table.pipeline)}
                </span>
            }
        })
    };
    let content = move || {
        let missing =
            || view! { <Card>{empty("There is no such table. It appears once its pipeline has run.")}</Card> };
        view! {
            <Show when=move || table.read().is_some() fallback=missing>
                <Show when=move || table.read().as_ref().is_some_and(|table| table.element == ElementType::Metric)>
                    <MetricChart table/>
                </Show>
                <Rows table/>
            </Show>
        }
        .into_any()
    };
    view! {
        <div class="page">
            <Header title=name.get_value()>
                {facts}
                <Show when=move || table.read().is_some()><DropButton name task=dropping/></Show>
            </Header>
            {tables.once_loaded(content)}
        </div>
    }
}

#[component]
fn DropButton(name: StoredValue<String>, task: Task) -> impl IntoView {
    let (prompts, navigator) = (Prompts::get(), Navigator::get());
    let on_yes = Callback::new(move |()| {
        task.attempt(api::drop_table(name.get_value()), move |()| {
            prompts.tell(format!("Dropped {}.", name.read_value()));
            navigator.replace(WAREHOUSE);
        });
    });
    let ask = move |_| {
        prompts.ask(Question {
            title: format!("Drop the table {}?", name.read_value()),
            consequence: "Its rows are deleted for good. Its pipeline makes it anew on the next run, \
                          with all rows that the origin then has.",
            yes: "Drop table",
            no: "Keep it",
            on_yes,
        });
    };
    view! {
        <div class="actions">
            <button type="button" data-for="operator" aria-disabled=move || task.aria_busy() on:click=ask>"Drop table"</button>
        </div>
    }
}

#[component]
fn Rows(table: Memo<Option<Table>>) -> impl IntoView {
    let query = Query::url();
    let name = move || table.get().map(|table| table.name).unwrap_or_default();
    let filter = move || ["search", "sort", "descending", "snapshot"].map(|key| (key, query.get(key))).to_vec();
    let rows = fetch(move || api::rows(name(), [filter(), query.paging(PAGE_ROWS)].concat()));
    let snapshots = move || {
        let labelled = |snapshot: &String| {
            (snapshot.clone(), snapshot.parse::<Time>().map_or_else(|_| snapshot.clone(), format::instant))
        };
        rows.with(|rows| rows.snapshots.iter().map(labelled).collect::<Vec<_>>()).unwrap_or_default()
    };
    let download = move |format: &'static str, label: &'static str| {
        view! { <a class="button" download="" href=move || api::download_url(&name(), format, filter())>{label}</a> }
    };
    let content = rows.view(move |rows| match rows.page.total {
        0 if query.get("search").is_empty() => empty("This table has no rows."),
        0 => empty("No row matches the search."),
        _ => grid("Rows", &rows.columns, &rows.page.items, Some(query)),
    });
    let total = Memo::new(move |_| rows.with(|rows| rows.page.total).unwrap_or_default());
    view! {
        <Card>
            <div class="toolbar">
                <Search query label="Search rows"/>
                <Show when=move || table.read().as_ref().is_some_and(|table| table.element == ElementType::Report)>
                    <Narrow query key="snapshot" label="Snapshot" all="Latest snapshot" choices=snapshots/>
                </Show>
                <div class="actions">{download("csv", "Download CSV")}{download("jsonl", "Download JSON Lines")}</div>
            </div>
            {content}
            <Pager query total page_rows=PAGE_ROWS/>
        </Card>
    }
}
