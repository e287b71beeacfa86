//! The list of jobs.

use heddle_model::{Color, InstanceState, Instances, Kind};
use leptos::prelude::*;

use super::orders::StartOrStop;
use super::status::job_pill;
use crate::components::*;
use crate::format::count;
use crate::live::Live;
use crate::navigation::Query;

#[component]
pub fn JobsPage() -> impl IntoView {
    let live = Live::get();
    let job = move |name: &str| live.config(|config| config.jobs.get(name).cloned().unwrap_or_default());
    let running =
        move |name: &str| live.job(name).instances.iter().filter(|one| one.state == InstanceState::Running).count();
    let instances = move |name: &str| match job(name).instances {
        Instances::Count(wanted) => format!("{} of {}", count(running(name) as u64), count(wanted)),
        Instances::All => count(running(name) as u64),
    };
    let warning = move |name: &str| {
        live.job(name).warning.map(|warning| view! { <p class="error brief">{sentence(&warning)}</p> }).into_any()
    };
    let columns = vec![
        Column::new("Name", move |name| troubled_link(live, Kind::Jobs, name)).by_name().class("named"),
        Column::new("Status", move |name| job_pill(&live.job(name))).by_text(move |name| {
            let status = live.job(name);
            format!("{} {:?}", if status.color == Color::Red { "red" } else { "green" }, status.status)
        }),
        Column::new("Pipeline", move |name| link(Kind::Pipelines, &job(name).pipeline))
            .by_text(move |name| job(name).pipeline)
            .class("named"),
        Column::text("Labels", move |name| job(name).labels.join(", ")).class("named"),
        Column::new("Running", move |name| instances(name).into_any()).by_number(move |name| running(name) as i64),
        Column::new("Warning", warning).class("prose"),
        Column::fixed("Start or stop", |name| view! { <StartOrStop name=name.to_owned()/> }.into_any()),
    ];
    view! {
        <div class="page">
            <Header title="Jobs">
                <div class="actions">{new_link(Kind::Jobs, "New job")}</div>
            </Header>
            <Card>
                <List
                    label="Jobs" rows=move || live.names(Kind::Jobs) columns query=Query::url() objects=Kind::Jobs
                    none="There is no job yet. A job runs a pipeline on the collectors that have its labels."
                />
            </Card>
        </div>
    }
}
