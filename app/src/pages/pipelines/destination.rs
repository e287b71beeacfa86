//! Where a pipeline's rows go, and as what.

use heddle_model::keys::Part;
use heddle_model::{ElementType, TOPOLOGY, WAREHOUSE};
use leptos::prelude::*;

use super::checks::Checks;
use super::enrichment::Enrichment;
use super::mapping::MappingCard;
use super::preview::Previewer;
use super::tidy::destination_usage;
use super::{connector, has_tables, is_streaming, warehouse_table};
use crate::components::Card;
use crate::form::{ConnectorFields, Editor, Entry, Scene, Select, Text, choices, named_choices};
use crate::format;
use crate::live::Live;
use crate::navigation::table_href;
use crate::pages::sources::source_choices;

#[component]
pub fn Destination(editor: Editor, previewer: Previewer) -> impl IntoView {
    let (live, draft) = (Live::get(), editor.draft);
    let element = Memo::new(move |_| {
        serde_json::from_value::<ElementType>(editor.object.read()["element"].clone()).unwrap_or_default()
    });
    let is = move |wanted| move || element.get() == wanted;
    let types = || {
        ElementType::ALL[1..]
            .iter()
            .map(|element| (element.name().to_owned(), format::element_type(*element)))
            .collect()
    };
    let meaning = Signal::derive(move || {
        match element.get() {
            ElementType::Dataset => "A table with whatever columns the origin has.",
            ElementType::Calendar => "Periods that do not overlap. The rows need `name`, `start` and `end`.",
            ElementType::Metric => {
                "A series that grows and is charted. The rows need `time` and `value`, and may have `dimension`."
            }
            ElementType::Report => "A table of which the last snapshots stay.",
        }
        .to_owned()
    });
    let calendars = move || {
        let stored = live.stored.read();
        let calendars =
            stored.config.pipelines.iter().filter(|(_, pipeline)| pipeline.element == ElementType::Calendar);
        named_choices(calendars.map(|(name, _)| name.clone()))
    };
    let to = draft.inside("to");
    let connector = connector(to, Part::Destination);
    let is_enrichment = move || to.get("source") == TOPOLOGY;
    let sources = move || {
        [source_choices(live, |kind| kind.connector().has(Part::Destination)), choices(&[(TOPOLOGY, "The topology")])]
            .concat()
    };
    let is_table = move || connector.get().is_none_or(|own| own.is_sql);
    let (is_streaming, has_tables) = (is_streaming(editor), has_tables(editor));
    let usage = Memo::new(move |_| live.config(|config| destination_usage(config, &editor.object.read())));
    let scene = Scene::new(connector, usage).named(editor.name).with_columns(previewer.columns_before(usize::MAX));
    let collected = move || {
        let (stored, name) = (live.stored.read(), editor.name.read());
        let table =
            warehouse_table(&stored.config, &name, stored.config.pipelines.get(&*name)?).filter(|_| !editor.is_new)?;
        Some(view! { <p><a href=table_href(table)>"Open the collected rows"</a></p> })
    };
    view! {
        <div class="stack">
            <Card>
                <Select
                    at=to.at("source", "Write To") blank="The warehouse" default=WAREHOUSE
                    choices=sources
                />
                <Show when=move || (is_table() && !is_streaming.get() && !has_tables.get()) || element.get() != ElementType::Dataset>
                    <Select at=draft.at("element", "Type") blank="Dataset" choices=types hint=meaning/>
                </Show>
                <Show when=move || !is_enrichment()><ConnectorFields draft=to scene/></Show>
                <Show when=is(ElementType::Metric)>
                    <Select
                        at=draft.at("calendar", "Calendar") blank="None" choices=calendars
                        hint="The chart then sums the values of each period."
                    />
                </Show>
                <Show when=is(ElementType::Report)>
                    <Text
                        at=draft.at("keep", "Snapshots to Keep") entry=Entry::Number placeholder="10"
                        hint="Blank means 10."
                    />
                </Show>
                {collected}
            </Card>
            <Show when=move || !has_tables.get()>
                <Show when=is_enrichment fallback=move || view! { <MappingCard draft previewer/> }>
                    <Enrichment draft scene/>
                </Show>
                <Checks editor previewer/>
            </Show>
        </div>
    }
}
