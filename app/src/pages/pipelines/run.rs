//! When and how a pipeline runs, and its runs by itself.

use heddle_model::{Kind, RunId};
use leptos::prelude::*;

use crate::components::{Card, keyed};
use crate::form::{Draft, Editor, Entry, Names, Pairs, Select, Text, named_choices};
use crate::live::Live;
use crate::pages::runs::{RecentRuns, RunView};

#[component]
pub fn RunTab(
    editor: Editor,
    /// What the next run on request is given.
    request: Draft,
    /// The run that was last started from this page.
    started: RwSignal<Option<RunId>>,
) -> impl IntoView {
    let (live, Editor { draft, name, .. }) = (Live::get(), editor);
    let siblings = move || {
        let (stored, trigger) = (live.stored.read(), draft.text("trigger"));
        stored
            .config
            .elements(&trigger)
            .map(|(sibling, _)| sibling.clone())
            .filter(|sibling| *sibling != *name.read())
            .collect()
    };
    let shown_run = move || {
        let runs = live.runs.read();
        let under_way =
            runs.values().rev().find(|run| !run.status.has_ended() && run.pipeline.as_ref() == Some(&name.read()));
        under_way.map(|run| run.id).max(started.get())
    };
    let runs = move || {
        view! {
            {keyed(shown_run, |id| id.map(|id| view! { <RunView id/> }).into_any())}
            <RecentRuns kind=Kind::Pipelines name=name.get_untracked()/>
        }
    };
    view! {
        <div class="columns halves">
            <Card title="As an element">
                <Select
                    at=draft.at("trigger", "Trigger") blank="None: on request only"
                    choices=move || named_choices(live.names(Kind::Triggers))
                />
                <Show when=move || !draft.get("trigger").is_null()>
                    <Names
                        at=draft.at("after", "After") among=siblings
                        hint="Elements of the same trigger that must have succeeded first."
                    />
                </Show>
            </Card>
            <Card title="When it fails">
                <div class="fields">
                    <Text
                        at=draft.at("retries", "Retries") entry=Entry::Number placeholder="0"
                        hint="It holds no thread between them."
                    />
                    <Text at=draft.at("retry_delay", "Retry Delay") placeholder="1s" hint="Doubles with each retry."/>
                </div>
                <Text
                    at=draft.at("timeout", "Timeout") placeholder="Never"
                    hint="Such as `10m`. Stops an attempt that has lasted this long."
                />
            </Card>
        </div>
        <Show when=move || !editor.is_new && !draft.get("params").is_null()>
            <Card title="For the next run on request">
                <Pairs
                    at=request.at("params", "Override Parameters") noun="override" entry=Entry::Scalar
                    hint="To backfill, for example. These are not saved."
                />
            </Card>
        </Show>
        {(!editor.is_new).then(runs)}
    }
}
