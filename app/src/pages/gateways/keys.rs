//! The keys of a gateway. Which of them show depends on its kind.

use heddle_model::connectors::Connector;
use heddle_model::keys::Usage;
use heddle_model::{Config, GatewayKind, Kind};
use leptos::prelude::*;
use serde_json::Value;

use crate::components::{Card, Command, Tokens, link, shell_word};
use crate::form::{ConnectorFields, Editor, Entry, NameField, Scene, Select, Text, choices, named_choices, tidy_table};
use crate::live::Live;
use crate::navigation::{NEW, object_href, server_url};
use crate::pages::sources::source_choices;

fn kind_of(gateway: &Value) -> GatewayKind {
    serde_json::from_value(gateway["kind"].clone()).unwrap_or_default()
}

fn connector_of(config: &Config, gateway: &Value) -> &'static Connector {
    kind_of(gateway).connector(config.source_kind(gateway["from"]["source"].as_str().unwrap_or_default()))
}

pub fn tidy(config: &Config, gateway: &mut Value) {
    tidy_table(config, gateway, "from", Some(connector_of(config, gateway)), Usage::Gateway(kind_of(gateway)));
}

#[component]
pub fn Keys(editor: Editor, tokens: Tokens) -> impl IntoView {
    let (live, draft) = (Live::get(), editor.draft);
    let fed = move || {
        let stored = live.stored.read();
        named_choices(stored.config.pipelines.iter().filter(|(_, one)| one.is_fed()).map(|(name, _)| name.clone()))
    };
    let pipeline = move || match draft.text("pipeline") {
        name if name.is_empty() => view! { <a href=object_href(Kind::Pipelines, NEW)>"New pipeline"</a> }.into_any(),
        name => view! { "Open "{link(Kind::Pipelines, &name)} }.into_any(),
    };
    let takes_posts = move || {
        live.config(|config| config.gateways.get(&*editor.name.read()).is_some_and(|own| own.kind == GatewayKind::Http))
    };
    view! {
        <div class="columns halves">
            <div class="stack">
                <Listener editor/>
                <Show when=move || !editor.is_new && takes_posts()><Senders name=editor.name tokens/></Show>
            </div>
            <Card title="Work">
                <Select
                    at=draft.at("pipeline", "Pipeline") blank="Choose…" choices=fed
                    hint="One without a data source: each event is a row for it."
                />
                <p class="aside">{pipeline}</p>
                <Select
                    at=draft.at("startup", "Startup Mode") blank="Automatic: with the server" default="automatic"
                    choices=|| choices(&[("manual", "Manual"), ("disabled", "Disabled")])
                />
                <Select
                    at=draft.at("workload", "Workload") blank="Mostly waits" default="io"
                    choices=|| choices(&[("cpu", "CPU-bound")])
                    hint="CPU-bound work gains nothing from more than 5 threads per CPU, and the settings warn of that."
                />
                <Text
                    at=draft.at("max_threads", "Max Threads") entry=Entry::Number placeholder="The whole pool"
                    hint="The most that it takes of the pool that all gateways share."
                />
            </Card>
        </div>
    }
}

#[component]
fn Listener(editor: Editor) -> impl IntoView {
    let (live, draft) = (Live::get(), editor.draft);
    let (from, kind) = (draft.inside("from"), Memo::new(move |_| kind_of(&draft.value.read())));
    let source = Memo::new(move |_| kind.get().source_kind());
    let connector = Memo::new(move |_| Some(live.config(|config| connector_of(config, &draft.value.read()))));
    let scene = Scene::new(connector, Signal::derive(move || Usage::Gateway(kind.get())));
    let kinds = || GatewayKind::ALL.map(|kind| (kind.name().to_owned(), kind.label().to_owned())).to_vec();
    let sources = move || source_choices(live, |own| kind.get().takes(own));
    view! {
        <Card title="Events">
            <NameField editor/>
            <Select at=draft.at("kind", "Kind") choices=kinds/>
            <Show when=move || source.get().is_some()>
                <Select at=from.at("source", "Data Source") blank="Choose…" choices=sources/>
                <Show when=move || sources().is_empty()>
                    <p class="note info">
                        "There is no data source of that kind yet. "<a href=object_href(Kind::Sources, NEW)>"Connect one"</a>
                    </p>
                </Show>
            </Show>
            <ConnectorFields draft=from scene/>
        </Card>
    }
}

#[component]
fn Senders(name: Memo<String>, tokens: Tokens) -> impl IntoView {
    let url = move || format!("{}/api/v1/gateways/{}/events", server_url(), name.read());
    let command = move || {
        let header = shell_word(&format!("Authorization: Bearer {}", tokens.of(&name.read())?));
        let text =
            format!(r#"curl -H {header} -H 'Content-Type: application/json' -d '{{"id": 1}}' {}"#, shell_word(&url()));
        Some(view! { <Command text purpose="This sends one event."/> })
    };
    view! {
        <Card title="Senders">
            <p class="senders">
                "They POST a JSON object, or an array of them, to "<code>{url}</code>
                ", with a token that works for this gateway only."
            </p>
            {command}
            <div class="buttons">{tokens.buttons(name, "Senders that use the token it has now are refused from then on.")}</div>
        </Card>
    }
}
