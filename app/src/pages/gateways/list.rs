//! The list of gateways, under their pool.

use heddle_model::{GatewayStatus, Kind};
use leptos::prelude::*;

use super::controls::{StartOrStop, gateway_pill, is_disabled};
use super::pool::{PoolFigures, PoolWarnings};
use crate::components::*;
use crate::format::count;
use crate::live::Live;
use crate::navigation::Query;

#[component]
pub fn GatewaysPage() -> impl IntoView {
    let live = Live::get();
    let gateway = move |name: &str| live.config(|config| config.gateways.get(name).cloned().unwrap_or_default());
    let state = move |name: &str| {
        let status = live.gateway(name);
        let disabled = is_disabled(live, name).then(|| soft(" disabled"));
        view! { <span title=status.error.clone()>{gateway_pill(&status)}</span>{disabled} }.into_any()
    };
    // The order is that of the moment when it was chosen, so that rows do not jump with each event.
    let counter = move |title: &'static str, read: fn(GatewayStatus) -> u64| {
        Column::new(title, move |name| count(read(live.gateway(name))).into_any())
            .by_number(move |name| read(untrack(|| live.gateway(name))) as i64)
            .class("number")
    };
    let columns = vec![
        Column::new("Name", move |name| troubled_link(live, Kind::Gateways, name)).by_name().class("named"),
        Column::new("State", state).by_text(move |name| untrack(|| live.gateway(name)).state.name().to_owned()),
        Column::text("Kind", move |name| gateway(name).kind.label().to_owned()),
        Column::new("Pipeline", move |name| link(Kind::Pipelines, &gateway(name).pipeline))
            .by_text(move |name| gateway(name).pipeline),
        counter("Queued", |status| status.queued),
        counter("Active", |status| status.active),
        counter("Processed", |status| status.processed),
        counter("Failed", |status| status.failed),
        counter("Rejected", |status| status.rejected),
        Column::fixed("Start or stop", |name| view! { <StartOrStop name=name.to_owned()/> }.into_any()),
    ];
    view! {
        <div class="page">
            <Header title="Event Gateways">
                <div class="actions">
                    {new_link(Kind::Gateways, "New gateway")}
                </div>
            </Header>
            <PoolWarnings/>
            <PoolFigures/>
            <Card>
                <List
                    label="Gateways" rows=move || live.names(Kind::Gateways) columns query=Query::url() objects=Kind::Gateways
                    none="There is no gateway yet. A gateway listens for events, and runs a pipeline for each."
                />
            </Card>
        </div>
    }
}
