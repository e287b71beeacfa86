//! The list of triggers.

use std::collections::BTreeMap;

use heddle_model::{Kind, RunStatus, Trigger};
use leptos::prelude::*;

use crate::components::*;
use crate::format::{self, count, counted};
use crate::live::Live;
use crate::navigation::{Query, run_href};
use crate::pages::runs::StartButton;

fn fires(trigger: &Trigger) -> String {
    let zone = trigger.timezone.as_deref().unwrap_or("UTC");
    let ways = [
        trigger.schedule.as_ref().map(|schedule| format!("{schedule} ({zone})")),
        trigger.every.map(|every| format!("every {}", format::length(every))),
        (!trigger.after.is_empty()).then(|| format!("after {}", trigger.after.join(", "))),
    ];
    let ways: Vec<String> = ways.into_iter().flatten().collect();
    if ways.is_empty() { "On request".to_owned() } else { format::capitalised(&ways.join("; ")) }
}

#[component]
pub fn TriggersPage() -> impl IntoView {
    let live = Live::get();
    let trigger = move |name: &str| live.config(|config| config.triggers.get(name).cloned().unwrap_or_default());
    let max = move |name: &str| trigger(name).max_concurrent_threads.map(|max| max.get());
    let elements = Memo::new(move |_| {
        let mut elements = BTreeMap::<String, u64>::new();
        for trigger in live.stored.read().config.pipelines.values().filter_map(|pipeline| pipeline.trigger.clone()) {
            *elements.entry(trigger).or_default() += 1;
        }
        elements
    });
    let state = move |name: &str| {
        let status = live.trigger(name);
        match (status.current_run, status.pending) {
            (Some(run), _) => {
                view! { <a class="bare" href=run_href(run)>{status_pill(RunStatus::Running)}</a> }.into_any()
            }
            (None, Some(pending)) => {
                view! { <span title=pending.waiting.message>{pill("warn", "▲", "Overdue")}</span> }.into_any()
            }
            (None, None) => enabled_pill(trigger(name).enabled),
        }
    };
    let next = move |name: &str| live.trigger(name).next_firing;
    let about = move |name: &str| {
        let max = max(name).map(|max| format!(", Max {}", count(max))).unwrap_or_default();
        format!(
            "{}. {}{max}",
            fires(&trigger(name)),
            counted(elements.read().get(name).copied().unwrap_or_default(), "element")
        )
    };
    let named =
        move |name: &str| view! { {troubled_link(live, Kind::Triggers, name)}<small>{about(name)}</small> }.into_any();
    let mut columns = vec![
        Column::new("Name", named).by_text(move |name| format!("{name} {}", fires(&trigger(name)))).class("named"),
        Column::new("State", state)
            .by_text(move |name| if trigger(name).enabled { "enabled" } else { "disabled" }.to_owned()),
        Column::new("Next", move |name| next(name).map(|time| ago(time, live.now())).into_any())
            .by_number(move |name| next(name).map_or(i64::MAX, |time| time.0)),
    ];
    columns.extend(result_columns(Kind::Triggers));
    columns.push(Column::fixed("Run", |name| {
        view! { <StartButton kind=Kind::Triggers name=name.to_owned()/> }.into_any()
    }));
    let with_chosen = Callback::new(|chosen| batch_actions(Kind::Triggers, chosen));
    view! {
        <div class="page">
            <Header title="Triggers">
                <div class="actions">
                    {new_link(Kind::Triggers, "New trigger")}
                </div>
            </Header>
            <Card>
                <List
                    label="Triggers" rows=move || live.names(Kind::Triggers) columns query=Query::url()
                    objects=Kind::Triggers with_chosen
                    none="There is no trigger yet. A trigger is a schedule and a thread limit for a set of pipelines."
                />
            </Card>
        </div>
    }
}
