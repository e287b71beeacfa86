//! The list of pipelines.

use heddle_model::{Kind, Pipeline, SourceKind};
use leptos::prelude::*;

use crate::components::{Card, Column, Header, List, link, links, new_link, soft};
use crate::format;
use crate::live::Live;
use crate::navigation::Query;
use crate::pages::runs::StartButton;

#[component]
pub fn PipelinesPage() -> impl IntoView {
    let live = Live::get();
    let read = move |name: &str, part: fn(&str, &Pipeline) -> Option<String>| {
        live.config(|config| part(name, config.pipelines.get(name)?))
    };
    let trigger = move |name: &str| read(name, |_, pipeline| pipeline.trigger.clone());
    let origin = move |name: &str| {
        read(name, |_, pipeline| Some(pipeline.from.source.clone()).filter(|source| !source.is_empty()))
    };
    let is_fed = move |name: &str| live.config(|config| config.pipelines.get(name).is_some_and(Pipeline::is_fed));
    let destination = move |name: &str| {
        live.config(|config| {
            let pipeline = config.pipelines.get(name)?;
            let (to, source) = (&pipeline.to, pipeline.destination_source());
            if to.is_topology() {
                return Some(source.to_owned());
            }
            let place = match config.source_kind(source)? {
                SourceKind::Http => to.path.as_deref().unwrap_or("/"),
                SourceKind::Folder => to.file.as_deref()?,
                _ => pipeline.table(name),
            };
            Some(format!("{source} · {place}"))
        })
    };
    let columns = vec![
        Column::new("Name", |name| link(Kind::Pipelines, name)).by_name(),
        Column::text("Type", move |name| {
            read(name, |_, pipeline| Some(format::element_type(pipeline.element))).unwrap_or_default()
        }),
        Column::new("Trigger", move |name| links(Kind::Triggers, &trigger(name)))
            .by_text(move |name| trigger(name).unwrap_or_default()),
        Column::new("Origin", move |name| {
            origin(name).map_or_else(|| soft("Events"), |source| link(Kind::Sources, &source))
        })
        .by_text(move |name| origin(name).unwrap_or_default()),
        Column::text("Destination", move |name| destination(name).unwrap_or_default()),
        Column::fixed("Run", move |name| {
            let name = StoredValue::new(name.to_owned());
            let button = move || view! { <StartButton kind=Kind::Pipelines name=name.get_value()/> };
            view! { <Show when=move || !is_fed(&name.read_value())>{button()}</Show> }.into_any()
        }),
    ];
    view! {
        <div class="page">
            <Header title="Pipelines">
                <div class="actions">
                    {new_link(Kind::Pipelines, "New pipeline")}
                </div>
            </Header>
            <Card>
                <List
                    label="Pipelines" rows=move || live.names(Kind::Pipelines) columns query=Query::url()
                    none="There is no pipeline yet. A pipeline reads rows from a data source and writes them to a \
                          table, a file or an API."
                />
            </Card>
        </div>
    }
}
