//! The log of a run.

use heddle_model::{Element, ElementStatus, Level, LogLine};
use leptos::prelude::*;

use super::followed::Followed;
use crate::api;
use crate::components::{Narrow, PAGE_ROWS, Pager, Scroll, empty, fetch, headings, sentence};
use crate::form::named_choices;
use crate::format;
use crate::navigation::Query;
use crate::timing::throttled;

/// Of more elements, only failed ones are offered. The others' logs are opened from their rows.
const MOST_CHOICES: usize = 500;

#[component]
pub fn Log(followed: Followed, query: Query) -> impl IntoView {
    let changed = throttled(1_000, move || followed.run.track());
    let lines = fetch(move || {
        changed.track();
        api::log(followed.id, [vec![("element", query.get("element"))], query.paging(PAGE_ROWS)].concat())
    });
    let table = lines.view(|page| {
        if page.items.is_empty() {
            return empty("Nothing has been logged.");
        }
        let rows = page.items.iter().map(row).collect_view();
        view! { <Scroll label="Log lines">{headings(&["Time", "Element", "Message"])}<tbody>{rows}</tbody></Scroll> }
            .into_any()
    });
    let names = move || {
        followed.elements(|all| {
            let is_offered = |element: &&Element| all.len() <= MOST_CHOICES || element.status == ElementStatus::Failed;
            named_choices(all.values().filter(is_offered).take(MOST_CHOICES).map(|element| element.name.clone()))
        })
    };
    let total = lines.total();
    view! {
        <div id="log" class="log">
            <div class="toolbar"><Narrow query key="element" label="Element" all="All elements" choices=names/></div>
            {table}
            <Pager query total page_rows=PAGE_ROWS/>
        </div>
    }
}

fn row(line: &LogLine) -> AnyView {
    let (class, level) = match line.level {
        Level::Info => ("prose", None),
        Level::Warning => ("prose warning", Some("Warning: ")),
        Level::Error => ("prose error", Some("Error: ")),
    };
    view! {
        <tr>
            <td class="soft" title=line.time.to_string()>{format::time_of_day(line.time)}</td>
            <td>{line.element.clone()}</td>
            <td class=class><strong>{level}</strong>{sentence(&line.message)}</td>
        </tr>
    }
    .into_any()
}
