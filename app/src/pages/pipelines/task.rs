//! What a task does. Which fields show depends on its connector.

use heddle_model::ElementType;
use heddle_model::keys::{Part, Usage};
use leptos::prelude::*;

use super::connector;
use super::origin::built_in_warehouse;
use super::preview::{PreviewCard, Previewer, Stage};
use crate::components::Card;
use crate::form::{ConnectorFields, Editor, Entry, NameField, Pairs, Scene, Select};
use crate::live::Live;
use crate::pages::sources::source_choices;

#[component]
pub fn TaskTab(editor: Editor, previewer: Previewer) -> impl IntoView {
    let (live, draft) = (Live::get(), editor.draft);
    let task = draft.inside("task");
    let scene = Scene::new(connector(task, Part::Task), Usage::Task);
    let sources =
        move || [built_in_warehouse(), source_choices(live, |kind| kind.connector().has(Part::Task))].concat();
    let stages = || {
        Vec::from_iter(
            ElementType::ALL[1..].iter().map(|stage| (stage.name().to_owned(), format!("The {}s", stage.name()))),
        )
    };
    view! {
        <div class="columns form-first">
            <Card>
                <NameField editor hint="Letters, digits, `_` and `-`."/>
                <Select at=task.at("source", "Data Source") choices=sources hint="A database runs SQL, and a command source runs a program."/>
                <ConnectorFields draft=task scene/>
                <Pairs
                    at=draft.at("params", "Parameters") noun="parameter" entry=Entry::Scalar
                    hint="SQL binds each as `:name`, and a command gets it as `HEDDLE_PARAM_NAME`. A run may override it."
                />
                <Show when=move || !draft.get("trigger").is_null()>
                    <Select
                        at=draft.at("element", "Runs With") blank="The datasets" choices=stages
                        hint="Datasets run first, then calendars, metrics and reports. To wait for one element, use After on the Run tab."
                    />
                </Show>
            </Card>
            <Show when=move || !task.get("assert").is_null()><PreviewCard previewer stage=Stage::Origin/></Show>
        </div>
    }
}
