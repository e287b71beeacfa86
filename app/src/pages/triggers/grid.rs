//! A trigger's elements by its latest runs. Each cell leads to that element's log.

use heddle_model::{Grid, GridCell, GridColumn, GridRow, Kind, Span};
use leptos::prelude::*;

use crate::api;
use crate::components::*;
use crate::format::{self, counted};
use crate::live::Live;
use crate::navigation::{Query, run_href};
use crate::timing::throttled;

#[component]
pub fn RunGrid(trigger: Memo<String>) -> impl IntoView {
    let (live, query) = (Live::get(), Query::url());
    let progress = Memo::new(move |_| {
        let runs = live.runs.read();
        let latest = runs.values().rev().find(|run| run.trigger.as_ref() == Some(&trigger.read()));
        latest.map(|run| (run.id, run.status, run.elements))
    });
    let changed = throttled(1_000, move || {
        progress.track();
        live.stored.track();
        live.board.troubles.track();
    });
    let request = Memo::new(move |_| {
        [["search", "troubled"].map(|key| (key, query.get(key))).to_vec(), query.paging(PAGE_ROWS)].concat()
    });
    let grid = fetch(move || {
        changed.track();
        api::grid(trigger.get(), request.get())
    });
    let total = Memo::new(move |_| grid.with(|grid| grid.elements.total).unwrap_or_default());
    let troubled = || vec![("true".to_owned(), "In trouble".to_owned())];
    view! {
        <Card>
            <div class="toolbar">
                <Search query label="Search elements"/>
                <Narrow query key="troubled" label="Trouble" all="All elements" choices=troubled/>
            </div>
            {grid.view(move |grid| table(grid, live))}
            <Pager query total page_rows=PAGE_ROWS/>
        </Card>
    }
}

fn table(Grid { runs, elements }: &Grid, live: Live) -> AnyView {
    if runs.is_empty() || elements.items.is_empty() {
        return empty(if runs.is_empty() { "This trigger has not run yet." } else { "No element matches." });
    }
    let longest = runs.iter().map(|run| run.seconds).fold(f64::MIN_POSITIVE, f64::max);
    let heading = |GridColumn { run, status, created_at, seconds }: &GridColumn| {
        let (tone, _, word) = status_look(*status);
        let label = format!(
            "Run #{run}, {}: {word}, {}",
            format::instant(*created_at),
            format::length(Span::from_seconds(*seconds))
        );
        let bar = view! { <span class=format!("column {tone}") style:height=format!("{:.0}%", 100.0 * seconds / longest)></span> };
        view! { <th scope="col"><a href=run_href(*run) aria-label=label.clone() title=label>{bar}{status_mark(*status)}</a></th> }
    };
    let row = |GridRow { name, cells }: &GridRow| {
        let cells =
            runs.iter().zip(cells).map(|(run, cell)| view! { <td>{cell.map(|cell| cell_link(name, run, cell))}</td> });
        let (cells, name) = (cells.collect_view(), name.clone());
        view! { <tr><th scope="row">{move || troubled_link(live, Kind::Pipelines, &name)}</th>{cells}</tr> }
    };
    let (headings, rows) = (runs.iter().map(heading).collect_view(), elements.items.iter().map(row).collect_view());
    let since = runs.first().map(|run| format!("Runs since {}, with their lengths", format::instant(run.created_at)));
    view! {
        <div class="run-grid">
            <Scroll label="Elements by run"><thead><tr><th scope="col">{since}</th>{headings}</tr></thead><tbody>{rows}</tbody></Scroll>
        </div>
    }
    .into_any()
}

fn cell_link(
    name: &String,
    run: &GridColumn,
    GridCell { status, attempts, seconds, rows_written }: GridCell,
) -> AnyView {
    let (tone, sign, word) = status_look(status);
    let mut label = format!("{name} in run #{}: {word}", run.run);
    if attempts > 0 {
        label += &format!(", {}, {}", counted(rows_written, "row"), format::length(Span::from_seconds(seconds)));
    }
    if attempts > 1 {
        label += &format!(", {attempts} attempts");
    }
    let class = format!("status-mark {tone}{}", if attempts > 1 { " retried" } else { "" });
    view! { <a class=class href=log_href(run.run, Some(name)) + "#log" aria-label=label.clone() title=label>{sign}</a> }
        .into_any()
}
