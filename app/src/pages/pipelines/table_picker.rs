//! Browsing a database's tables, and ticking those that a pipeline copies.

use std::collections::{BTreeMap, BTreeSet};

use heddle_model::SourceTable;
use leptos::prelude::*;
use serde_json::json;

use crate::api;
use crate::components::{Card, Column, List, fetch, soft};
use crate::form::Draft;
use crate::format::{self, count};

/// The patterns once a table has been ticked or unticked. They change as little as they can, so that a `*` goes on
/// taking in new tables.
fn toggled(mut patterns: Vec<String>, table: &SourceTable, is_wanted: bool, all: &[SourceTable]) -> Vec<String> {
    patterns.retain(|pattern| !table.is_named(pattern.trim_start_matches('!')));
    match (is_wanted, table.is_chosen_by(&patterns)) {
        (false, true) => patterns.push(format!("!{}", table.name)),
        (true, false) => patterns.push(table.name.clone()),
        _ => {}
    }
    // No pattern takes back what another leaves out.
    if is_wanted && !table.is_chosen_by(&patterns) {
        let chosen = all.iter().filter(|other| other.is_chosen_by(&patterns) || other.name == table.name);
        return chosen.map(|table| table.name.clone()).collect();
    }
    if all.iter().any(|table| table.is_chosen_by(&patterns)) { patterns } else { vec!["!*".to_owned()] }
}

/// The patterns that choose every table.
fn for_all(tables: &[SourceTable]) -> BTreeSet<String> {
    let pattern = |table: &SourceTable| match table.name.split_once('.') {
        Some((schema, _)) if table.short_name.is_none() => format!("{schema}.*"),
        _ => "*".to_owned(),
    };
    tables.iter().map(pattern).collect()
}

#[component]
pub fn TablePicker(from: Draft) -> impl IntoView {
    let source = Memo::new(move |_| from.text("source"));
    let patterns = Memo::new(move |_| serde_json::from_value::<Vec<String>>(from.get("tables")).unwrap_or_default());
    let listed = fetch(move || api::source_tables(source.get()));
    let all = Memo::new(move |_| listed.with(|page| page.items.clone()).unwrap_or_default());
    let places = Memo::new(move |_| BTreeMap::from_iter(all.read().iter().map(|table| table.name.clone()).zip(0..)));
    let table = move |name: &str| places.read().get(name).and_then(|place: &usize| all.read().get(*place).cloned());
    let table = move |name: &str| table(name).unwrap_or_default();

    let tick = move |name: &str| {
        let (name, label) = (StoredValue::new(name.to_owned()), format!("Copy {name}"));
        let toggle = move |event| {
            let is_wanted = event_target_checked(&event);
            from.set("tables", json!(toggled(patterns.get(), &table(&name.read_value()), is_wanted, &all.read())));
        };
        let is_chosen = move || table(&name.read_value()).is_chosen_by(&patterns.read());
        view! { <input type="checkbox" aria-label=label disabled=from.locked prop:checked=is_chosen on:change=toggle/> }
            .into_any()
    };
    let key = move |name: &str| match table(name).key.join(", ") {
        key if key.is_empty() => soft("none"),
        key => view! { <code>{key}</code> }.into_any(),
    };
    let figure = move |title, of: fn(SourceTable) -> Option<u64>, words: fn(u64) -> String| {
        Column::new(title, move |name| of(table(name)).map_or_else(|| soft("–"), |figure| words(figure).into_any()))
            .by_number(move |name| of(table(name)).map_or(-1, |figure| figure as i64))
            .class("number")
    };
    let list = move || {
        let columns = vec![
            Column::fixed("Copy", tick).class("choose"),
            Column::text("Table", str::to_owned).class("named"),
            figure("Rows, about", |table| table.rows, count),
            figure("Size", |table| table.bytes, format::bytes),
            Column::new("Key", key),
        ];
        let rows = move || all.read().iter().map(|table| table.name.clone()).collect();
        view! { <List label="Tables" rows columns none="This login sees no table." page_rows=25/> }.into_any()
    };
    let chosen = Signal::derive(move || {
        let (all, patterns) = (all.read(), patterns.read());
        let chosen = all.iter().filter(|table| table.is_chosen_by(&patterns)).count();
        format!("{} of {} chosen", count(chosen as u64), count(all.len() as u64))
    });
    view! {
        <Card title="Tables of the source" aside=chosen>
            <div class="buttons" data-for="operator" hidden=move || all.read().is_empty()>
                <button type="button" on:click=move |_| from.set("tables", json!(for_all(&all.read())))>"All"</button>
                <button type="button" on:click=move |_| from.set("tables", json!(["!*"]))>"None"</button>
            </div>
            <Show when=move || listed.with(|_| ()).is_some() fallback=move || listed.view(|_| ())>{list()}</Show>
        </Card>
    }
}
