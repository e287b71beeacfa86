//! What a trigger waits for, and what waits for it.

use heddle_model::{Kind, WAREHOUSE};
use leptos::prelude::*;

use crate::components::{Card, Column, List, link, links};
use crate::form::{Editor, Entry, Names, Select, Text, choices};
use crate::live::Live;
use crate::pages::sources::sql_sources;

#[component]
pub fn Dependencies(editor: Editor) -> impl IntoView {
    let (live, Editor { draft, name, .. }) = (Live::get(), editor);
    let others = move || live.names(Kind::Triggers).into_iter().filter(|other| *other != *name.read()).collect();
    let followers = move || {
        let (stored, name) = (live.stored.read(), name.read());
        let followers: Vec<&String> = stored
            .config
            .triggers
            .iter()
            .filter(|(_, other)| other.after.contains(&name))
            .map(|(name, _)| name)
            .collect();
        (!followers.is_empty())
            .then(|| view! { <p>"These fire after this one: "{links(Kind::Triggers, followers)}</p> })
    };
    let ordered = move || {
        live.config(|config| {
            config
                .elements(&name.read())
                .filter(|(_, pipeline)| !pipeline.after.is_empty())
                .map(|(name, _)| name.clone())
                .collect()
        })
    };
    let after = move |name: &str| live.config(|config| links(Kind::Pipelines, config.before(name)));
    let columns = vec![
        Column::new("Element", |name| link(Kind::Pipelines, name)).by_name(),
        Column::new("Waits for", after).class("prose"),
    ];
    view! {
        <div class="columns halves">
            <div class="stack">
                <Card title="Other triggers">
                    <Names
                        at=draft.at("after", "Fire After") among=others
                        hint="It fires once each of these has succeeded."
                    />
                    {followers}
                </Card>
                <Card title="Condition">
                    <Select
                        at=draft.at("when.source", "Ask Source") blank="No condition"
                        choices=move || [choices(&[(WAREHOUSE, WAREHOUSE)]), sql_sources(live)].concat()
                        hint="A due firing is held until a query returns a positive number."
                    />
                    <Show when=move || !draft.get("when.source").is_null()>
                        <Text
                            at=draft.at("when.query", "Query") entry=Entry::Verbatim lines=4 code=true
                            placeholder="select count(*) from loads where done"
                        />
                        <Text at=draft.at("when.every", "Ask Again Every") placeholder="30s"/>
                    </Show>
                </Card>
            </div>
            <Card title="Order of the elements">
                <p class="soft">
                    "Datasets run first, then calendars, metrics and reports. "
                    "An element can also name others to wait for, on its Run tab."
                </p>
                <List
                    label="Elements that wait for others" rows=ordered columns none="No element waits for another."
                    page_rows=20
                />
            </Card>
        </div>
    }
}
