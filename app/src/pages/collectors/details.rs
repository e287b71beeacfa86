//! An unfolded collector, and the form that adds one.

use heddle_model::{InstanceState, Kind};
use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use serde_json::json;

use super::readings::History;
use crate::components::{Card, Command, Tokens, links, shell_word};
use crate::form::{
    Checkbox, DeleteButton, Draft, Editor, Entry, NameField, NamingButtons, Obstacles, SaveButton, Text, Unsaved,
};
use crate::live::Live;
use crate::navigation::{NEW, server_url};

fn open(name: String) -> Option<Editor> {
    Editor::open(Kind::Collectors, name, json!({}), |_, _| ())
}

/// What the command that starts a collector is made of. Only its machine keeps the flags.
#[derive(Clone, Copy)]
pub struct Launch {
    tokens: Tokens,
    flags: Draft,
}

impl Launch {
    pub fn new() -> Self {
        Self { tokens: Tokens::new(Kind::Collectors), flags: Draft::new(json!({})) }
    }

    fn command(self, name: &str) -> Option<String> {
        // A word that starts with a dash would be taken for a flag.
        let flag = |flag: &str, word: &str| {
            format!(" --{flag}{}{}", if word.starts_with('-') { '=' } else { ' ' }, shell_word(word))
        };
        let folders = self.flags.text("folders");
        let folders = folders.lines().map(str::trim).filter(|folder| !folder.is_empty());
        Some(format!(
            "HEDDLE_TOKEN={} heddle collector{}{}{}{}",
            shell_word(&self.tokens.of(name)?),
            flag("server", &server_url()),
            flag("name", name),
            String::from_iter(folders.map(|folder| flag("allow-path", folder))),
            if self.flags.get("commands") == true { " --allow-commands" } else { "" },
        ))
    }

    fn fields(self) -> impl IntoView {
        view! {
            <div class="fields" data-for="administrator">
                <Text
                    at=self.flags.at("folders", "Folders") entry=Entry::Verbatim lines=2 code=true placeholder="/var/log"
                    hint="Those that it may read and write on its machine, one on each line. Blank means only its own data folder."
                />
                <Checkbox
                    at=self.flags.at("commands", "May run commands")
                    hint="Sources of the kind Command then run on its machine, as its user."
                />
            </div>
        }
    }
}

pub fn details(name: String, launch: Launch) -> Option<impl IntoView> {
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
    let has_token = move || launch.tokens.of(&name.read()).is_some();
    let command = move || {
        launch
            .command(&name.read())
            .map(|text| view! { <Command text purpose="Run this on the collector's machine."/> })
    };
    Some(view! {
        <form class="stack" class:locked=draft.locked novalidate aria-label=format!("Collector {}", name.get_untracked()) on:submit=save>
            <Show when=has_token>{launch.fields()}</Show>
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
                    <NamingButtons editor/>
                    {launch.tokens.buttons(name, "A collector that uses the token it has now is disconnected, and cannot return with it.")}
                    <DeleteButton editor/>
                </div>
            </div>
        </form>
    })
}

#[component]
pub fn NewCollector(launch: Launch) -> impl IntoView {
    launch.flags.value.set(json!({}));
    open(NEW.to_owned()).map(|editor| {
        let add = move |event: SubmitEvent| {
            event.prevent_default();
            editor.save_and(move || launch.tokens.issue(editor.name.get()));
        };
        view! {
            <Card title="New collector" aside="You get one command to paste, with a token for this collector only.">
                <form class="stack" class:locked=editor.draft.locked novalidate on:submit=add>
                    <Obstacles editor/>
                    <div class="fields">
                        <NameField editor/>
                        <Text
                            at=editor.draft.at("labels", "Labels") entry=Entry::Words placeholder="west, line-a"
                            hint="Jobs choose collectors by these."
                        />
                    </div>
                    {launch.fields()}
                    <div class="buttons">
                        <SaveButton editor label="Add"/>
                        <a class="button" href=Kind::Collectors.table()>"Cancel"</a>
                    </div>
                </form>
            </Card>
        }
    })
}
