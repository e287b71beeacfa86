//! The elements of a run: those that wait, with their reasons, and all of them, with their results.

use heddle_model::{Attempt, CursorAnswer, Element, ElementStatus, Kind, Reason, Span};
use leptos::prelude::*;

use super::followed::Followed;
use crate::components::*;
use crate::form::focus_soon;
use crate::format::{self, count};

use crate::navigation::{Query, table_href};

fn naming_columns(followed: Followed) -> Vec<Column> {
    let source = move |name: &str| followed.element(name, |element| element.source.clone());
    let mut columns = vec![Column::new("Element", |name| link(Kind::Pipelines, name)).by_name()];
    // All tables of one pipeline have the same.
    if followed.run.read_untracked().pipeline.is_none() {
        columns.extend([
            Column::text("Type", move |name| format::element_type(followed.element(name, |element| element.element))),
            Column::text("Source", source),
        ]);
    }
    columns
}

#[component]
pub fn WaitingList(followed: Followed) -> impl IntoView {
    let Followed { run, live, .. } = followed;
    let waiting = move |name: &str| followed.element(name, |element| run.read().reason(element).cloned());
    let rows = move || {
        followed.elements(|all| {
            let mut queued: Vec<&Element> =
                all.values().filter(|element| element.status == ElementStatus::Queued).collect();
            queued.sort_by_key(|element| element.element);
            queued.into_iter().map(|element| element.name.clone()).collect()
        })
    };
    // The rows of a huge run are listed anew only once a second.
    let why = move |name: &str| match waiting(name) {
        Some(waiting) if matches!(waiting.reason, Reason::Window | Reason::Health) => {
            view! { {reason(&waiting)}{wait_ends(&waiting, live.now())} }.into_any()
        }
        Some(waiting) => reason(&waiting),
        None => soft("Its wait has just ended"),
    };
    let starts_in = move |name: &str| match waiting(name) {
        // Nobody knows when a source will be well again.
        Some(waiting) if waiting.reason == Reason::Health => None,
        waiting => followed.starts_in(name).or_else(|| Some(waiting?.until? - live.now())),
    };
    let mut columns = naming_columns(followed);
    columns.extend([
        Column::new("Why it waits", why)
            .by_text(move |name| waiting(name).map(|waiting| waiting.message).unwrap_or_default())
            .class("prose"),
        Column::new("Starts in", move |name| {
            starts_in(name).map(|span| format!("~{}", format::rough_length(span))).into_any()
        })
        .by_number(move |name| starts_in(name).map_or(i64::MAX, |span| span.0 as i64))
        .class("number"),
    ]);
    view! { <List label="Waiting elements" rows columns page_rows=10/> }
}

#[component]
pub fn ElementList(followed: Followed, log_query: Query) -> impl IntoView {
    let live = followed.live;
    let rows = move || {
        followed.elements(|all| {
            let mut all: Vec<&Element> = all.values().collect();
            all.sort_by_key(|element| (element.status != ElementStatus::Failed, element.element));
            all.into_iter().map(|element| element.name.clone()).collect()
        })
    };
    let status = move |name: &str| followed.element(name, |element| element.status);
    let length = move |name: &str| {
        let length = |attempt: &Attempt| attempt.length().unwrap_or_else(|| live.now() - attempt.started_at).0;
        followed.element(name, |element| {
            (!element.attempts.is_empty()).then(|| Span(element.attempts.iter().map(length).sum()))
        })
    };
    let rows_of = move |element: &Element| {
        if element.status.has_ended() && !followed.run.read_untracked().verifies() {
            element.all_rows_written()
        } else {
            element.rows_read
        }
    };
    let rows_cell = move |name: &str| {
        let rows = followed.element(name, |element| (!element.attempts.is_empty()).then(|| count(rows_of(element))));
        let table = live.config(|config| {
            let pipeline = config.pipeline_of(name).filter(|_| status(name) == ElementStatus::Succeeded)?;
            match followed.element(name, |element| Some(element.copy.as_ref()?.target.clone())) {
                Some(copy) => (pipeline.to.source() == heddle_model::WAREHOUSE).then(|| table_href(&copy)),
                None => crate::pages::pipelines::warehouse_table(config, name, pipeline).map(table_href),
            }
        });
        match table {
            Some(href) => view! { <a href=href title=format!("Open the rows of {name}")>{rows}</a> }.into_any(),
            None => rows.into_any(),
        }
    };
    let log = move |name: &str| {
        let (name, label) = (name.to_owned(), format!("Log of {name}"));
        let show = move |_| {
            log_query.filter("element", &name);
            focus_soon("#log select".to_owned());
        };
        view! { <button type="button" class="quiet" aria-label=label on:click=show>"Log"</button> }.into_any()
    };
    let mut columns = naming_columns(followed);
    columns.extend([
        Column::new("Status", move |name| element_pill(status(name)))
            .by_text(move |name| format!("{:?}", status(name))),
        Column::new("Rows", rows_cell).by_number(move |name| followed.element(name, rows_of) as i64).class("number"),
        Column::new("Length", move |name| length(name).map(format::length).into_any())
            .by_number(move |name| length(name).map_or(-1, |span| span.0 as i64))
            .class("number"),
        Column::new("Notes", move |name| followed.element(name, |element| Some(notes(element, followed))).into_any())
            .class("prose"),
        Column::fixed("Log", log),
    ]);
    view! { <List label="Elements" rows columns none="This run has no elements." page_rows=25/> }
}

fn notes(element: &Element, Followed { run, live, .. }: Followed) -> AnyView {
    let verifies = run.read_untracked().verifies();
    let tone = if element.status == ElementStatus::Failed { "error" } else { "soft" };
    let note = |tone: &'static str, text: &str| view! { <p class=tone>{sentence(text)}</p> };
    let attempts = (element.attempts.len() > 1).then(|| note("soft", &format!("{} attempts", element.attempts.len())));
    let collector = element.attempts.last().and_then(|attempt| attempt.collector.as_ref());
    let collector = collector.map(|collector| note("soft", &format!("On the collector {collector}")));
    let failed = (element.rows_failed != 0 && !verifies)
        .then(|| note("error", &format!("{} failed", format::counted(element.rows_failed, "row"))));
    let is_threaded = element.status == ElementStatus::Running && element.row_threads > 1;
    let threads = is_threaded.then(|| {
        note("soft", &format!("{} of {} row threads busy", count(element.busy_threads), count(element.row_threads)))
    });
    let held_back = element.held_back.iter().map(|waiting| note("soft", &waiting.message));
    let warnings = element.warnings.iter().map(|warning| note("warning", warning));
    let mend = element.field.as_ref().and_then(|field| mend_link(live, Kind::Pipelines, &element.name, field));
    let error = element.error.as_deref().map(CursorAnswer::without_choices);
    let error = error.map(|error| view! { <p class=tone>{sentence(error)}" "{mend}</p> });
    let how = element.copy.iter().filter(|copy| !copy.why.is_empty() && !verifies).map(|copy| note("soft", &copy.why));
    let others =
        failed.into_iter().chain(threads).chain(held_back).chain(warnings).chain(how).chain(collector).chain(attempts);
    view! { {error}{others.collect_view()} }.into_any()
}
