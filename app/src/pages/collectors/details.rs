//! An unfolded collector, and the form that adds one.

use heddle_model::{InstanceState, Kind};
use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use serde_json::json;

use super::readings::History;
use crate::components::{Card, Command, Tokens, links, shell_word};
use crate::form::{DeleteButton, Editor, Entry, NameField, Obstacles, SaveButton, Text, Unsaved};
use crate::live::Live;
use crate::navigation::{NEW, server_url};

fn open(name: String) -> Option<Editor> {
    Editor::open(Kind::Collectors, name, json!({}), |_, _| ())
}

fn command(name: &str, token: &str) -> String {
    // A name that starts with a dash would be taken for a flag.
    let joint = if name.starts_with('-') { '=' } else { ' ' };
    format!(
        "HEDDLE_TOKEN={} heddle collector --server {} --name{joint}{name}",
        shell_word(token),
        shell_word(&server_url())
    )
}

pub fn details(name: String, tokens: Tokens) -> Option<impl IntoView> {
    let (live, editor) = (Live::get(), open(name)?);
    let Editor { draft, name, .. } = editor;
    let save = move |event: SubmitEvent| {
        event.prevent_default();
        editor.save_and(|| ());
    };
    let jobs = Memo::new(move |_| {
        let (stored, statuses) = (live.stored.read(), live.jobs.read());
        let runs_here = |job: &&String| {
            let mut instances = statuses.get(*job).into_iter().flat_map(|status| &status.instances);
            instances.any(|one| {
                one.collector == *name.read() && !matches!(one.state, InstanceState::Finished | InstanceState::Failed)
            })
        };
        stored.config.jobs.keys().filter(runs_here).cloned().collect::<Vec<_>>()
    });
    let command = move || {
        let text = command(&name.read(), &tokens.of(&name.read())?);
        Some(view! { <Command text purpose="Run this on the collector's machine."/> })
    };
    Some(view! {
        <form class="stack" novalidate aria-label=format!("Collector {}", name.get_untracked()) on:submit=save>
            {command}
            <Obstacles editor/>
            <div class="fields-in-line">
                <Text at=draft.at("max_cpu_load", "Max CPU Load (%)") entry=Entry::Number placeholder="100"/>
                <Text at=draft.at("max_memory", "Max Memory (%)") entry=Entry::Number placeholder="100"/>
                <Text
                    at=draft.at("max_running_pipelines", "Max Running Pipeline Count") entry=Entry::Number
                    placeholder="1,000,000"
                />
                <Text at=draft.at("labels", "Labels") entry=Entry::Words placeholder="Those it was started with"/>
                <SaveButton editor/>
            </div>
            <History name/>
            <div class="header">
                <span class="soft">
                    {move || if jobs.read().is_empty() { "Runs no job." } else { "Runs " }}
                    {move || links(Kind::Jobs, jobs.read().iter())}
                </span>
                <div class="actions">
                    <Unsaved editor/>
                    {tokens.buttons(name, "A collector that uses the token it has now is disconnected, and cannot return with it.")}
                    <DeleteButton editor/>
                </div>
            </div>
        </form>
    })
}

#[component]
pub fn NewCollector(tokens: Tokens) -> impl IntoView {
    open(NEW.to_owned()).map(|editor| {
        let add = move |event: SubmitEvent| {
            event.prevent_default();
            editor.save_and(move || tokens.issue(editor.name.get()));
        };
        view! {
            <Card title="New collector" aside="You get one command to paste, with a token for this collector only.">
                <form class="stack" novalidate on:submit=add>
                    <Obstacles editor/>
                    <div class="fields-in-line">
                        <NameField editor/>
                        <Text
                            at=editor.draft.at("labels", "Labels") entry=Entry::Words placeholder="west, line-a"
                            hint="Jobs choose collectors by these."
                        />
                        <SaveButton editor label="Add"/>
                        <a class="button" href=Kind::Collectors.table()>"Cancel"</a>
                    </div>
                </form>
            </Card>
        }
    })
}
