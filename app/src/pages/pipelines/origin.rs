//! Where a pipeline's rows come from. Which fields show depends on its connector.

use heddle_model::keys::{Part, Usage};
use heddle_model::{Kind, SYSTEM, TOPOLOGY, WAREHOUSE};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::preview::Previewer;
use super::{connector, has_tables};
use crate::components::Card;
use crate::form::{Choices, ConnectorFields, Editor, Entry, NameField, Pairs, Scene, Select, choices};
use crate::live::Live;
use crate::navigation::{NEW, object_href};
use crate::pages::sources::source_choices;

pub(super) fn built_in_warehouse() -> Choices {
    vec![(WAREHOUSE.to_owned(), format!("{WAREHOUSE} (built in)"))]
}

#[component]
pub fn Origin(editor: Editor, previewer: Previewer) -> impl IntoView {
    let (live, draft) = (Live::get(), editor.draft);
    let from = draft.inside("from");
    let scene = Scene::new(connector(from, Part::Origin), Usage::Origin).with_columns(previewer.columns_before(0));
    let sources = move || {
        let is_hidden = live.config(|config| config.sources.contains_key(SYSTEM));
        let system = if is_hidden { Vec::new() } else { choices(&[(SYSTEM, "system (CPU, memory and disk)")]) };
        [source_choices(live, |_| true), built_in_warehouse(), choices(&[(TOPOLOGY, "topology (built in)")]), system]
            .concat()
    };
    let has_params = move || scene.connector.get().is_some_and(|own| own.takes_params) || !draft.get("steps").is_null();
    let has_tables = has_tables(editor);
    // What is set aside comes back with the next switch.
    let aside = StoredValue::new(json!({}));
    let switch = move |_| {
        let (back, had_tables) = (aside.get_value(), has_tables.get());
        for key in ["query", "table", "tables"] {
            aside.write_value()[key] = from.get(key);
            from.set(key, if had_tables == (key == "tables") { Value::Null } else { back[key].clone() });
        }
        if !had_tables && back["tables"].is_null() {
            from.set("tables", json!(["*"]));
        }
    };
    view! {
        <Card>
            <NameField editor hint="Letters, digits, `_` and `-`. A single table in the warehouse gets the same name."/>
            <Select at=draft.at("from.source", "Data Source") blank="Choose, or leave blank for events" choices=sources/>
            <Show when=move || live.config(|config| config.sources.is_empty())>
                <p class="note info">
                    "There is no data source yet. "<a href=object_href(Kind::Sources, NEW)>"Connect one"</a>
                </p>
            </Show>
            <Show when=move || scene.connector.get().is_some_and(|own| own.is_sql)>
                <p class="field" data-for="operator">
                    <span><button type="button" class="link" on:click=switch>
                        {move || if has_tables.get() { "Read one query or table instead" } else { "Copy whole tables instead" }}
                    </button></span>
                </p>
            </Show>
            <ConnectorFields draft=from scene/>
            <Show when=move || has_params() || !draft.get("params").is_null()>
                <Pairs
                    at=draft.at("params", "Parameters") noun="parameter" entry=Entry::Scalar
                    hint="A query binds each as `:name`, and expressions know it by name. A run may override it. \
                          Put a number in quotes to make it text."
                />
            </Show>
        </Card>
    }
}
