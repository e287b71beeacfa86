//! The list of pipelines.

use heddle_model::{Kind, Pipeline};
use leptos::prelude::*;

use crate::components::*;
use crate::format;
use crate::live::Live;
use crate::navigation::{NEW, Query, object_href};
use crate::pages::runs::StartButton;

#[component]
pub fn PipelinesPage() -> impl IntoView {
    let live = Live::get();
    let read = move |name: &str, part: fn(&str, &Pipeline) -> Option<String>| {
        live.config(|config| part(name, config.pipelines.get(name)?))
    };
    let trigger = move |name: &str| read(name, |_, pipeline| pipeline.trigger.clone());
    let origin =
        move |name: &str| read(name, |_, pipeline| Some(pipeline.source().clone()).filter(|source| !source.is_empty()));
    let is_fed = move |name: &str| live.config(|config| config.pipelines.get(name).is_some_and(Pipeline::is_fed));
    let destination = move |name: &str| {
        live.config(|config| {
            let pipeline = config.pipelines.get(name)?;
            let (to, source) = (pipeline.destination()?, pipeline.destination_source());
            if to.is_topology() {
                return Some(source.to_owned());
            }
            let place = match config.source_kind(source)?.is_sql() {
                true if pipeline.has_tables() => "whole tables",
                true => pipeline.table(name),
                false => to.file().or(to.path()).unwrap_or("/"),
            };
            Some(format!("{source} · {place}"))
        })
    };
    let route = move |name: &str| {
        let element = read(name, |_, pipeline| Some(format::pipeline_type(pipeline))).unwrap_or_default();
        let origin = origin(name).unwrap_or_else(|| "events".to_owned());
        format!("{element}: {origin}{}", destination(name).map(|place| format!(" → {place}")).unwrap_or_default())
    };
    let named =
        move |name: &str| view! { {troubled_link(live, Kind::Pipelines, name)}<small>{route(name)}</small> }.into_any();
    let mut columns = vec![
        Column::new("Name", named).by_text(move |name| format!("{name} {}", route(name))).class("named"),
        Column::new("Trigger", move |name| links(Kind::Triggers, &trigger(name)))
            .by_text(move |name| trigger(name).unwrap_or_default())
            .class("named"),
    ];
    columns.extend(result_columns(Kind::Pipelines));
    columns.push(Column::fixed("Run", move |name| {
        let name = StoredValue::new(name.to_owned());
        let button = move || view! { <StartButton kind=Kind::Pipelines name=name.get_value()/> };
        view! { <Show when=move || !is_fed(&name.read_value())>{button()}</Show> }.into_any()
    }));
    let with_chosen = Callback::new(|chosen| batch_actions(Kind::Pipelines, chosen));
    view! {
        <div class="page">
            <Header title="Pipelines">
                <div class="actions">
                    <a class="button" href=format!("{}?task=yes", object_href(Kind::Pipelines, NEW))>"New task"</a>
                    {new_link(Kind::Pipelines, "New pipeline")}
                </div>
            </Header>
            <Card>
                <List
                    label="Pipelines" rows=move || live.names(Kind::Pipelines) columns query=Query::url()
                    objects=Kind::Pipelines with_chosen
                    none="There is no pipeline yet. A pipeline reads rows from a data source and writes them to a \
                          table, a file or an API."
                />
            </Card>
        </div>
    }
}
