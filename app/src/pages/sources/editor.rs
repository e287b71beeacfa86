//! The editor of a data source.

use heddle_model::{Config, Kind, SourceKind};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::login::{self, Login};
use super::usage::{Holders, Users};
use crate::components::{Card, Missing};
use crate::form::{Checkbox, Draft, Editor, EditorFrame, Entry, NameField, Pairs, Select, Test, Text, set_key};
use crate::live::Live;
use crate::pages::tuning::{Decisions, EffectOnTriggers, is_auto};

fn kind_of(source: &Value) -> Option<SourceKind> {
    SourceKind::ALL.into_iter().find(|kind| source["kind"] == kind.name())
}

fn tidy(_: &Config, source: &mut Value) {
    login::tidy(source);
    let Some(kind) = kind_of(source) else { return };
    for key in SourceKind::ALL.iter().flat_map(|other| other.connection_keys()) {
        if !kind.connection_keys().contains(key) {
            set_key(source, key, Value::Null);
        }
    }
}

pub fn source_page(name: String) -> impl IntoView {
    let Some(editor) = Editor::open(Kind::Sources, name.clone(), json!({ "kind": "postgres" }), tidy) else {
        return view! { <div class="page"><Missing what="data source" back="sources"/></div> }.into_any();
    };
    let draft = editor.draft;
    view! {
        <EditorFrame editor>
            <div class="columns halves">
                <div class="stack">
                    <Card title="Connection"><Connection editor/><Test editor label="Test connection" success="Connected"/></Card>
                    {(!editor.is_new).then(|| view! { <Users name/> })}
                </div>
                <div class="stack">
                    <Card title="Limits">
                        <Text
                            at=draft.at("threads_per_trigger", "Threads per Trigger execution") entry=Entry::NumberOrWord
                            placeholder="1"
                            hint="How many elements of one run may read this source at once. Blank means 1, \
                                  and `auto` finds the number."
                        />
                        <Text
                            at=draft.at("max_threads", "Max Threads") entry=Entry::Number placeholder="No cap"
                            hint="A cap over everything that uses this source at once, in all runs. Blank means no cap."
                        />
                        <Text
                            at=draft.at("rate_limit", "Rate Limit") entry=Entry::Rates placeholder="No limit"
                            hint="Such as `600/min`, or several: `20/s, 100000/day`. Retries count too. \
                                  Blank means no limit."
                        />
                    </Card>
                    <Show when=move || !editor.is_new>
                        <Decisions kind=Kind::Sources name=editor.name is_auto=move || is_auto(draft, "threads_per_trigger")/>
                        <EffectOnTriggers editor/>
                        <Holders name=editor.name.get_untracked()/>
                    </Show>
                </div>
            </div>
        </EditorFrame>
    }
    .into_any()
}

/// The field of its `url` or its `path`.
fn address(draft: Draft, kind: SourceKind) -> AnyView {
    let (label, example, hint) = match kind {
        SourceKind::Postgres | SourceKind::Mysql => (
            "URL",
            "user:password@host/database",
            "A password is stored encrypted and never shown again. `${NAME}` reads the server's environment instead. \
             For TLS that checks the server, add `?sslmode=verify-full`, and `&sslrootcert=ca.pem` for a private authority.",
        ),
        SourceKind::Http => ("URL", "example.com/api", "Each pipeline adds its path to this."),
        SourceKind::Mqtt | SourceKind::Nats => (
            "URL",
            "user:password@host",
            "For TLS, MQTT takes `mqtts://` and NATS `tls://`. A password is stored encrypted and never shown again. \
             `${NAME}` reads the environment instead.",
        ),
        SourceKind::Sqlite => {
            ("Database File", "local.db", "On the machine that runs the pipeline: the server, or a collector.")
        }
        SourceKind::Folder => (
            "Folder",
            "data",
            "On the machine that runs the pipeline: the server, or a collector. Pipelines read and write only files inside it.",
        ),
        SourceKind::Command => ("Working Folder", "", "Optional. Each pipeline names its own program."),
    };
    let placeholder = format!("{}{example}", kind.facts().schemes.first().unwrap_or(&""));
    view! { <Text at=draft.at(kind.connection_keys()[0], label) code=true placeholder hint/> }.into_any()
}

#[component]
fn Connection(editor: Editor) -> impl IntoView {
    let (live, draft) = (Live::get(), editor.draft);
    let kind = Memo::new(move |_| kind_of(&draft.value.read()));
    let is = move |wanted| move || kind.get() == Some(wanted);
    let kinds = || SourceKind::ALL.map(|kind| (kind.name().to_owned(), kind.facts().label.to_owned())).to_vec();
    view! {
        <NameField editor/>
        <Select at=draft.at("kind", "Kind") choices=kinds/>
        {move || kind.get().map(|kind| address(draft, kind))}
        <Show when=is(SourceKind::Folder)>
            <Checkbox
                at=draft.at("shared", "Shared")
                hint="It is the same folder on every collector, such as a network drive, so a job's offsets move with it."
            />
        </Show>
        <Show when=is(SourceKind::Http)>
            <Login draft=draft.inside("auth")/>
            <Pairs
                at=draft.at("headers", "Headers") noun="header"
                hint="Values are stored encrypted and never shown again. \
                      `Bearer ${NAME}` reads the server's environment instead."
            />
        </Show>
        <Show when=move || kind.get().is_some_and(|kind| kind.connection_keys().contains(&"ca_file"))>
            <Text
                at=draft.at("ca_file", "CA File") code=true
                hint="Optional. A PEM file with a private authority, trusted beside the system's."
            />
        </Show>
        <Show when=is(SourceKind::Command)>
            <Show when=move || !live.stored.read().allow_commands>
                <p class="note warn">
                    "This server runs no commands. Start it with "<code>"--allow-commands"</code>" to allow them."
                </p>
            </Show>
        </Show>
    }
}
