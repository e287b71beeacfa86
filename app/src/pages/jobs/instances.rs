//! Where a job runs, and where it could.

use heddle_model::{InstanceState, InstanceStatus, JobPhase, JobStatus, Kind};
use leptos::prelude::*;

use crate::components::{Card, Column, List, link, pill, soft};
use crate::form::Draft;
use crate::format::count;
use crate::live::Live;
use crate::navigation::run_href;
use crate::pages::collectors::{collector_pill, cpu_gauge};

fn state_pill(state: InstanceState) -> AnyView {
    match state {
        InstanceState::Starting => pill("info", "◐", "Starting"),
        InstanceState::Running => pill("ok", "●", "Running"),
        InstanceState::Stopping => pill("warn", "◐", "Stopping"),
        InstanceState::Unreachable => pill("bad", "▲", "Unreachable"),
        InstanceState::Finished => pill("ok", "✓", "Finished"),
        InstanceState::Failed => pill("bad", "✕", "Failed"),
    }
}

#[component]
pub fn InstanceList(status: Memo<JobStatus>) -> impl IntoView {
    let live = Live::get();
    let column = move |title: &'static str, draw: fn(&InstanceStatus, Live) -> AnyView| {
        Column::new(title, move |number| {
            let status = status.read();
            status.instances.iter().find(|one| number.parse() == Ok(one.number)).map(|one| draw(one, live)).into_any()
        })
    };
    let columns = vec![
        column("Instance", |one, _| one.number.into_any()),
        column("Collector", |one, _| link(Kind::Collectors, &one.collector)),
        column("State", |one, _| {
            view! { {state_pill(one.state)}" "{one.outdated.then(|| pill("warn", "▲", "Outdated"))} }.into_any()
        }),
        column("Run", |one, _| view! { <a href=run_href(one.run)>"#"{one.run}</a> }.into_any()),
        column("Written", |one, live| live.runs.read().get(&one.run).map(|run| count(run.rows_written)).into_any())
            .class("number"),
        column("Failed", |one, live| live.runs.read().get(&one.run).map(|run| count(run.rows_failed)).into_any())
            .class("number"),
    ];
    let rows = move || status.read().instances.iter().map(|one| one.number.to_string()).collect();
    let is_outdated =
        move || status.with(|job| job.status != JobPhase::Inactive && job.instances.iter().any(|one| one.outdated));
    view! {
        <Card title="Instances">
            <Show when=is_outdated>
                <p class="note warn">"The job, its pipeline or one of its sources has changed. "<strong>"Synchronize"</strong>" restarts the outdated instances."</p>
            </Show>
            <List label="Instances" rows columns none="No instance is placed." page_rows=10/>
        </Card>
    }
}

/// The collectors that have all of the draft's labels.
#[component]
pub fn Matching(draft: Draft) -> impl IntoView {
    let live = Live::get();
    let rows = move || {
        let labels: Vec<String> = serde_json::from_value(draft.get("labels")).unwrap_or_default();
        let (stored, statuses) = (live.stored.read(), live.collectors.read());
        let has = |name: &str, label: &String| statuses.get(name).is_some_and(|one| one.labels.contains(label));
        stored.config.collectors.keys().filter(|name| labels.iter().all(|label| has(name, label))).cloned().collect()
    };
    let columns = vec![
        Column::new("Collector", |name| link(Kind::Collectors, name)).by_name(),
        Column::new("CPU load", move |name| cpu_gauge(live, name)),
        Column::new("Pipelines", move |name| match live.collector(name) {
            status if status.online => count(status.running_pipelines).into_any(),
            _ => soft("–"),
        }),
        Column::new("Status", move |name| collector_pill(&live.collector(name), live.now())).class("state"),
    ];
    view! {
        <Card title="Collectors with these labels">
            <List label="Matching collectors" rows columns none="No collector has all of these labels." page_rows=10/>
        </Card>
    }
}
