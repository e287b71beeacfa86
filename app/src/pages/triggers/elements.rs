//! The pipelines that a trigger collects. Membership is a key of each pipeline, so changes here are saved at once.

use heddle_model::{Kind, Pipeline, Scope, is_pattern};
use leptos::prelude::*;
use serde_json::Value;

use crate::api::{self, Stored};
use crate::components::*;
use crate::form::{named_choices, set_key};
use crate::format;
use crate::live::Live;
use crate::navigation::{NEW, object_href, with_query};
use crate::session;

#[component]
pub fn Elements(trigger: Memo<String>) -> impl IntoView {
    let (live, prompts, task) = (Live::get(), Prompts::get(), Task::new());
    let assign = move |name: String, trigger: Value| {
        let Some(Stored { mut object, version }) = live.object(Kind::Pipelines, &name) else { return };
        let notice = format!("{} {name}.", if trigger.is_null() { "Removed" } else { "Added" });
        if trigger.is_null() {
            set_key(&mut object, "after", Value::Null);
        }
        set_key(&mut object, "trigger", trigger);
        task.attempt(api::save(Kind::Pipelines, name.clone(), object, Some(version)), move |stored| {
            live.changed(Kind::Pipelines, &name, Some(&stored));
            prompts.tell(notice);
        });
    };
    let pipeline = move |name: &str| live.config(|config| config.pipelines.get(name).cloned().unwrap_or_default());
    let remove = move |name: &str| {
        let (name, title) = (name.to_owned(), format!("Remove {name} from this trigger?"));
        let (label, own) = (format!("Remove {name}"), name.clone());
        let on_yes = Callback::new(move |()| assign(name.clone(), Value::Null));
        let consequence = "The pipeline and its data stay, but this trigger no longer runs it.";
        let ask =
            move |_| prompts.ask(Question { title: title.clone(), consequence, yes: "Remove", no: "Keep it", on_yes });
        let role =
            if live.config(|config| config.runs_command(Kind::Pipelines, &own)) { "administrator" } else { "operator" };
        view! { <button type="button" data-for=role class="quiet" aria-label=label on:click=ask>"Remove"</button> }
            .into_any()
    };
    let after = move |name: &str| {
        let entry = |(at, entry): (usize, &String)| {
            let own = if is_pattern(entry) {
                view! { <code>{entry.clone()}</code> }.into_any()
            } else {
                link(Kind::Pipelines, entry)
            };
            view! { {(at > 0).then_some(", ")}{own} }
        };
        pipeline(name).after.iter().enumerate().map(entry).collect_view().into_any()
    };
    let columns = vec![
        Column::new("Element", |name| link(Kind::Pipelines, name)).by_name(),
        Column::text("Type", move |name| format::pipeline_type(&pipeline(name))),
        Column::new("Source", move |name| link(Kind::Sources, pipeline(name).source()))
            .by_text(move |name| pipeline(name).source().clone()),
        Column::new("After", after).class("prose"),
        Column::count("Retries", move |name| pipeline(name).retries.into()),
        Column::fixed("Remove", remove),
    ];
    let rows = move || {
        live.config(|config| {
            let trigger = trigger.read();
            let mut elements: Vec<(&String, &Pipeline)> = config.elements(&trigger).collect();
            elements.sort_by_key(|(_, pipeline)| pipeline.element);
            elements.into_iter().map(|(name, _)| name.clone()).collect()
        })
    };
    let free = Memo::new(move |_| {
        let stored = live.stored.read();
        named_choices(
            stored
                .config
                .pipelines
                .iter()
                .filter(|(_, pipeline)| pipeline.trigger.is_none() && !pipeline.is_fed())
                .filter(|(name, _)| session::may(Scope::Admin) || !stored.config.runs_command(Kind::Pipelines, name))
                .map(|(name, _)| name.clone()),
        )
    });
    let picked = RwSignal::new(String::new());
    let candidate = move || {
        let free = free.read();
        free.iter()
            .find(|(name, _)| *name == *picked.read())
            .or(free.first())
            .map(|(name, _)| name.clone())
            .unwrap_or_default()
    };
    let pick = move |event| picked.set(event_target_value(&event));
    let add = move |_| assign(candidate(), trigger.get().into());
    let new_href = move |task: &str| {
        with_query(
            &object_href(Kind::Pipelines, NEW),
            &[("trigger", trigger.get_untracked()), ("task", task.to_owned())],
        )
    };
    view! {
        <Card>
            <div class="toolbar" data-for="operator">
                <Show when=move || !free.read().is_empty()>
                    <select aria-label="Pipeline without a trigger" on:change=pick>
                        {move || options(free.get(), &candidate())}
                    </select>
                    <button type="button" data-for="operator" aria-disabled=move || task.aria_busy() on:click=add>
                        "Add as an element"
                    </button>
                </Show>
                <a class="button" href=new_href("")>"New element"</a>
                <a class="button" href=new_href("yes")>"New task"</a>
            </div>
            <List label="Elements" rows columns none="This trigger collects nothing yet."/>
        </Card>
    }
}
