//! The editor of a data source.

use heddle_model::connectors::Connector;
use heddle_model::keys::{Context, Keys, Part, Usage};
use heddle_model::{Config, Health, Kind, Scope, SourceKind};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::files::Files;
use super::last_day::LastDay;
use super::usage::{Holders, Users};
use super::windows::Windows;
use crate::components::{Card, Missing};
use crate::form::{ConnectorFields, Editor, EditorFrame, Fields, NameField, Scene, Select, Test};
use crate::live::Live;
use crate::navigation::{NEW, object_href, with_query};
use crate::pages::tuning::{Decisions, EffectOnTriggers, is_auto};
use crate::session;

fn connector(source: &Value) -> Option<&'static Connector> {
    SourceKind::ALL.iter().find(|kind| source["kind"] == kind.name()).map(|kind| kind.connector())
}

fn tidy(config: &Config, source: &mut Value) {
    if let Some(table) = source.as_object() {
        *source = Context::new(config, connector(source), Usage::Source, table).tidied().into();
    }
}

pub fn source_page(name: String) -> impl IntoView {
    let Some(editor) = Editor::open(Kind::Sources, name.clone(), json!({ "kind": "postgres" }), tidy) else {
        return view! { <div class="page"><Missing what="data source" back="sources"/></div> }.into_any();
    };
    let draft = editor.draft;
    let scene = Scene::new(Memo::new(move |_| connector(&draft.value.read())), Usage::Source);
    let has_health = move || scene.connector.get().is_some_and(Health::applies_to);
    let stored_kind = Live::get().stored.read_untracked().config.source_kind(&name);
    let files = stored_kind
        .filter(|kind| !editor.is_new && kind.has_files() && session::may(Scope::Edit))
        .map(|kind| view! { <Files source=name.clone() is_remote=kind.is_remote()/> });
    let actions = move || {
        let href = move || with_query(&object_href(Kind::Pipelines, NEW), &[("tables_of", editor.name.get())]);
        view! {
            <Show when=move || !editor.is_new && scene.connector.get().is_some_and(|own| own.is_sql)>
                <a class="button" data-for="operator" href=href>"Copy its tables"</a>
            </Show>
        }
    };
    view! {
        <EditorFrame editor actions>
            <div class="columns halves">
                <div class="stack">
                    <Card title="Connection">
                        <Connection editor scene/><Test editor label="Test connection" success="Connected"/>
                    </Card>
                    {files}
                    <Windows draft scene/>
                    <Show when=has_health>
                        <Card title="Health" aside="fewer threads while the source is loaded">
                            <Fields draft=draft.inside("health") scene keys=Health::declared()/>
                        </Card>
                    </Show>
                    {(!editor.is_new).then(|| view! { <Users name/> })}
                </div>
                <div class="stack">
                    <Card title="Limits"><Fields draft scene keys=Part::Source.general_keys()/></Card>
                    <Show when=move || !editor.is_new>
                        <Holders name=editor.name.get_untracked()/>
                        <LastDay name=editor.name/>
                        <Decisions kind=Kind::Sources name=editor.name is_auto=move || is_auto(draft, "threads_per_trigger")/>
                        <EffectOnTriggers editor/>
                    </Show>
                </div>
            </div>
        </EditorFrame>
    }
    .into_any()
}

#[component]
fn Connection(editor: Editor, scene: Scene) -> impl IntoView {
    let (live, draft) = (Live::get(), editor.draft);
    let kinds = || SourceKind::ALL.iter().map(|kind| (kind.name().into(), kind.connector().label.into())).collect();
    view! {
        <NameField editor/>
        <Select at=draft.at("kind", "Kind") choices=kinds/>
        <ConnectorFields draft scene/>
        <Show when=move || draft.get("kind") == SourceKind::Command.name() && !live.stored.read().allow_commands>
            <p class="note warn">
                "This server runs no commands. Start it with "<code>"--allow-commands"</code>" to allow them."
            </p>
        </Show>
    }
}
