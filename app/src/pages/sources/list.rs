//! The list of data sources.

use std::collections::BTreeMap;

use heddle_model::{Kind, Source};
use leptos::prelude::*;

use crate::components::*;
use crate::format::{self, count};
use crate::live::Live;
use crate::navigation::Query;

#[component]
pub fn SourcesPage() -> impl IntoView {
    let live = Live::get();
    let text = move |name: &str, read: fn(&Source) -> String| {
        live.config(|config| config.sources.get(name).map(read).unwrap_or_default())
    };
    let per_trigger = move |name: &str| live.config(|config| config.threads_per_trigger(name));
    let cap = move |name: &str| live.config(|config| config.max_threads(name));
    let readers = Memo::new(move |_| {
        let mut readers = BTreeMap::<String, u64>::new();
        for pipeline in live.stored.read().config.pipelines.values() {
            *readers.entry(pipeline.source().clone()).or_default() += 1;
        }
        readers
    });
    let columns = vec![
        Column::new("Name", move |name| troubled_link(live, Kind::Sources, name)).by_name().class("named"),
        Column::text("Kind", move |name| text(name, |source| source.kind.connector().label.to_owned())),
        Column::text("Connection", move |name| {
            text(name, |source| source.url().or(source.path()).unwrap_or_default().to_owned())
        })
        .class("datum"),
        Column::new("Threads per Trigger", move |name| {
            per_trigger(name).map_or_else(|| soft("1 (blank)"), |threads| format::threads(threads).into_any())
        })
        .by_number(move |name| per_trigger(name).map_or(1, |threads| threads.most()).into())
        .class("number"),
        Column::new("Max Threads", move |name| {
            cap(name).map_or_else(|| soft("No cap"), |threads| count(threads).into_any())
        })
        .by_number(move |name| cap(name).map_or(i64::MAX, i64::from))
        .class("number"),
        Column::count("In use", move |name| live.source(name).in_use.into()),
        Column::count("Read by", move |name| readers.read().get(name).copied().unwrap_or_default()),
    ];
    view! {
        <div class="page">
            <Header title="Data Sources">
                <div class="actions">
                    {new_link(Kind::Sources, "New data source")}
                </div>
            </Header>
            <Card>
                <List
                    label="Data sources" rows=move || live.names(Kind::Sources) columns query=Query::url() objects=Kind::Sources
                    none="There is no data source yet. A data source is a database, an HTTP API, a folder or a command."
                />
            </Card>
        </div>
    }
}
