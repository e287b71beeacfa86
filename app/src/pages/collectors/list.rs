//! All collectors with their readings, and the jobs that wait for them. The one in the address is unfolded.

use heddle_model::{CollectorStatus, Kind};
use leptos::prelude::*;
use leptos_router::hooks::use_params_map;

use super::details::{Launch, NewCollector, details};
use super::readings::{collector_pill, cpu_gauge, memory_gauge};
use crate::components::*;
use crate::format::count;
use crate::live::{Connection, Live};
use crate::navigation::{LeaveGuard, NEW, Navigator, Query, object_href};
use crate::pages::jobs::QueuedJobs;

#[component]
pub fn CollectorsPage() -> impl IntoView {
    let (live, parameters, launch) = (Live::get(), use_params_map(), Launch::new());
    let unfolded = Memo::new(move |_| parameters.read().get("name").unwrap_or_default());
    let tally = move || {
        let (stored, statuses) = (live.stored.read(), live.collectors.read());
        let all = stored.config.collectors.len();
        let online = stored.config.collectors.keys().filter(|name| statuses.get(*name).is_some_and(|one| one.online));
        let online = online.count();
        (all != 0).then(|| format!("{} online, {} offline", count(online as u64), count((all - online) as u64)))
    };
    let is_missing = move || {
        let name = unfolded.read();
        !["", NEW].contains(&name.as_str()) && live.config(|config| !config.collectors.contains_key(&*name))
    };
    let details = Details { of: unfolded, view: Callback::new(move |name| details(name, launch).into_any()) };
    view! {
        <div class="page">
            <Header title="Edge Data Collectors">
                <span class="soft">{tally}</span>
                <div class="actions">
                    {new_link(Kind::Collectors, "Add collector")}
                </div>
            </Header>
            <Show when=move || unfolded.get() == NEW><NewCollector launch/></Show>
            <Show when=is_missing>
                <p class="note warn">"There is no collector "{unfolded}". It may have been deleted."</p>
            </Show>
            <Show when=move || live.connection.get() != Connection::Opening fallback=|| view! { <Loading/> }>
                <Card>
                    <List
                        label="Collectors" rows=move || live.names(Kind::Collectors) columns=columns(unfolded)
                        query=Query::url() details
                        none="There is no collector yet. A collector runs pipelines on another machine, and needs no \
                              open port."
                    />
                </Card>
                <QueuedJobs/>
            </Show>
        </div>
    }
}

fn columns(unfolded: Memo<String>) -> Vec<Column> {
    let (live, navigator, guard) = (Live::get(), Navigator::get(), expect_context::<LeaveGuard>());
    let opener = move |name: &str| {
        let own = StoredValue::new(name.to_owned());
        let is_open = move || *unfolded.read() == *own.read_value();
        let toggle = move |_| {
            let href = match is_open() {
                true => Kind::Collectors.table().to_owned(),
                false => object_href(Kind::Collectors, &own.read_value()),
            };
            if guard.release() {
                navigator.shift(&href);
            }
        };
        view! {
            <button type="button" class="opener" aria-expanded=move || is_open().to_string() on:click=toggle>
                {name.to_owned()}
            </button>
        }
        .into_any()
    };
    // The order is that of the moment when it was chosen, so that rows do not jump with each reading.
    let by = move |key: fn(CollectorStatus) -> i64| move |name: &str| key(untrack(|| live.collector(name)));
    let pipelines = move |name: &str| match live.collector(name) {
        status if status.online || status.running_pipelines != 0 => count(status.running_pipelines).into_any(),
        _ => soft("–"),
    };
    vec![
        Column::fixed("Collector", opener).class("").by_name(),
        Column::new("Labels", move |name| live.collector(name).labels.join(", ").into_any())
            .by_text(move |name| untrack(|| live.collector(name)).labels.join(", "))
            .class("datum"),
        Column::new("CPU load", move |name| cpu_gauge(live, name))
            .by_number(by(|status| status.cpu_load.map_or(-1, |load| load as i64))),
        Column::new("Memory", move |name| memory_gauge(live, name))
            .by_number(by(|status| status.memory.map_or(-1, |memory| memory as i64))),
        Column::new("Pipelines", pipelines).by_number(by(|status| status.running_pipelines.into())),
        Column::new("Status", move |name| collector_pill(&live.collector(name), live.now()))
            .by_number(by(|status| if status.online { status.over.len() as i64 } else { i64::MAX }))
            .class("state"),
    ]
}
