//! The list of the warehouse's tables.

use std::collections::BTreeMap;

use heddle_model::{Kind, Table};
use leptos::prelude::*;

use crate::components::{Card, Column, Header, List, ago, link};
use crate::format;
use crate::live::Live;
use crate::navigation::{Query, table_href};

#[component]
pub fn WarehousePage() -> impl IntoView {
    let (live, fetched) = (Live::get(), super::tables());
    let tables = Memo::new(move |last: Option<&BTreeMap<String, Table>>| {
        let by_name = |tables: &Vec<Table>| tables.iter().map(|table| (table.name.clone(), table.clone())).collect();
        fetched.with(by_name).or_else(|| last.cloned()).unwrap_or_default()
    });
    let table = move |name: &str| tables.read().get(name).cloned();
    let list = move || {
        let pipeline = move |name: &str| table(name).map(|table| table.pipeline).unwrap_or_default();
        let columns = vec![
            Column::new("Table", |name| view! { <a href=table_href(name)>{name.to_owned()}</a> }.into_any()).by_name(),
            Column::text("Type", move |name| {
                table(name).map(|table| format::element_type(table.element)).unwrap_or_default()
            }),
            Column::new("Pipeline", move |name| link(Kind::Pipelines, &pipeline(name))).by_text(pipeline),
            Column::count("Rows", move |name| table(name).map_or(0, |table| table.rows)),
            Column::new("Collected", move |name| table(name).map(|table| ago(table.updated_at, live.now())).into_any())
                .by_number(move |name| table(name).map_or(0, |table| table.updated_at.0))
                .class("number"),
        ];
        view! {
            <List
                label="Tables" rows=move || tables.read().keys().cloned().collect() columns query=Query::url()
                none="Nothing has been collected yet. A pipeline with no other destination leaves a table here."
            />
        }
        .into_any()
    };
    view! { <div class="page"><Header title="Warehouse"/><Card>{fetched.once_loaded(list)}</Card></div> }
}
