//! The list of pipelines.

use heddle_model::{Kind, Pipeline};
use leptos::prelude::*;

use crate::components::{Card, Column, Header, List, link, links};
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
    let origin = move |name: &str| read(name, |_, pipeline| Some(pipeline.from.source.clone()));
    let destination =
        |name: &str, pipeline: &Pipeline| Some(format!("{} · {}", pipeline.destination_source(), pipeline.table(name)));
    let columns = vec![
        Column::new("Name", |name| link(Kind::Pipelines, name)).by_name(),
        Column::text("Type", move |name| {
            read(name, |_, pipeline| Some(format::element_type(pipeline.element))).unwrap_or_default()
        }),
        Column::new("Trigger", move |name| links(Kind::Triggers, &trigger(name)))
            .by_text(move |name| trigger(name).unwrap_or_default()),
        Column::new("Origin", move |name| links(Kind::Sources, &origin(name)))
            .by_text(move |name| origin(name).unwrap_or_default()),
        Column::text("Destination", move |name| read(name, destination).unwrap_or_default()),
        Column::fixed("Run", |name| view! { <StartButton kind=Kind::Pipelines name=name.to_owned()/> }.into_any()),
    ];
    view! {
        <div class="page">
            <Header title="Pipelines">
                <div class="actions">
                    <a class="button primary" href=object_href(Kind::Pipelines, NEW)>"New pipeline"</a>
                </div>
            </Header>
            <Card>
                <List
                    label="Pipelines" rows=move || live.names(Kind::Pipelines) columns query=Query::url()
                    none="There is no pipeline yet. A pipeline reads rows from a data source and writes them to a \
                          table."
                />
            </Card>
        </div>
    }
}
