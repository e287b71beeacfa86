//! Who holds a source's threads now, and what uses it.

use heddle_model::{Holder, Kind, Reason};
use leptos::prelude::*;

use crate::components::*;
use crate::format::{self, count, counted};
use crate::live::Live;
use crate::navigation::run_href;

#[component]
pub fn Holders(name: String) -> impl IntoView {
    let live = Live::get();
    let status = Memo::new(move |_| live.source(&name));
    let holder = move |holder: &Holder| {
        let run = holder.run.map(|id| match live.runs.read().get(&id) {
            Some(run) => run_link(run),
            None => view! { <a href=run_href(id)>"#"{id}</a> }.into_any(),
        });
        view! { <li>{holder.name.clone()}{run}<span class="end soft">{counted(holder.threads, "thread")}</span></li> }
    };
    let content = move || {
        let status = status.read();
        let limited = status.limited_by.clone().map(|waiting| move || wait(&waiting, live.now()));
        let reading = status
            .health
            .as_ref()
            .filter(|_| status.limited_by.as_ref().is_none_or(|why| why.reason != Reason::Health));
        let reading = reading.map(|reading| match &reading.error {
            Some(error) => {
                view! { <p class="note bad">"The last health check failed: "{sentence(error)}</p> }.into_any()
            }
            None => {
                view! { <p class="soft">"Its health last read "{reading.value.map(format::measure)}"."</p> }.into_any()
            }
        });
        if status.in_use == 0 && status.waiting == 0 {
            return view! { {limited}<p class="soft">"Nothing holds a thread of this source."</p>{reading} }.into_any();
        }
        let cap = status.limit.filter(|cap| *cap >= status.in_use).map(|cap| format!(" of {}", count(cap)));
        view! {
            {limited}{reading}
            <ul class="lines">
                <li>
                    {thread_squares(status.in_use, status.limit.unwrap_or_default().max(status.in_use), 0)}
                    <strong>{count(status.in_use)}{cap}" in use"</strong>
                    <span class="end soft">{count(status.waiting)}" waiting"</span>
                </li>
                {status.holders.iter().map(holder).collect_view()}
            </ul>
        }
        .into_any()
    };
    view! { <Card title="Threads now">{content}</Card> }
}

#[component]
pub fn Users(name: String) -> impl IntoView {
    let live = Live::get();
    let rows = move || {
        live.config(|config| config.users(Kind::Sources, &name).iter().map(|(kind, user)| kind.key(user)).collect())
    };
    fn split(key: &str) -> (Kind, &str) {
        let (table, name) = key.split_once('.').unwrap_or((key, ""));
        (Kind::from_table(table).unwrap_or(Kind::Settings), name)
    }
    let trigger = move |key: &str| match split(key) {
        (Kind::Pipelines, name) => live.config(|config| config.pipelines.get(name)?.trigger.clone()),
        _ => None,
    };
    let columns = vec![
        Column::new("Name", |key| link(split(key).0, split(key).1)).by_text(|key| split(key).1.to_owned()),
        Column::text("What", |key| format::capitalised(split(key).0.noun())),
        Column::new("Trigger", move |key| links(Kind::Triggers, &trigger(key)))
            .by_text(move |key| trigger(key).unwrap_or_default()),
    ];
    view! {
        <Card title="Used by">
            <List label="Users of this source" rows columns none="Nothing uses this source yet." page_rows=10/>
        </Card>
    }
}
