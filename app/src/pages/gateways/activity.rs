//! What one gateway is doing: its counters, and its queue and throughput over the last minutes.

use heddle_model::{GatewaySample, GatewayState, GatewayStatus, Span, Time};
use leptos::prelude::*;

use super::controls::{StartInPart, is_disabled};
use super::failed::FailedEvents;
use super::pool::{PoolStat, PoolWarnings};
use crate::api;
use crate::components::{Card, Stat, Trend, fetch, reason};
use crate::form::Editor;
use crate::format::{count, counted};
use crate::live::{Connection, Live};

/// As much as the server keeps.
const WINDOW: Span = Span(5 * Span::MINUTE.0);

#[component]
pub fn Activity(editor: Editor, status: Memo<GatewayStatus>) -> impl IntoView {
    let (live, name) = (Live::get(), editor.name);
    let limit = move || live.config(|config| config.settings.gateway_queue_limit());
    let can_start = move || {
        matches!(status.read().state, GatewayState::Stopped | GatewayState::Failed) && !is_disabled(live, &name.read())
    };
    let waiting =
        move || status.read().waiting.as_ref().map(reason).map(|why| view! { <p class="beneath soft">{why}</p> });
    view! {
        <PoolWarnings/>
        <div class="stats">
            <Stat
                label="Queued" figure=move || count(status.read().queued)
                detail=move || format!("of {} at most, and {} active", count(limit()), count(status.read().active))
            />
            <Stat
                label="Processed" figure=move || count(status.read().processed)
                detail=move || status.with(|status| match status.filtered {
                    0 => format!("of {} accepted", count(status.accepted)),
                    filtered => format!("of {} accepted, and {} filtered", count(status.accepted), count(filtered)),
                })
            />
            <Stat
                label="Failed" figure=move || count(status.read().failed)
                detail=move || format!("{} rejected", counted(status.read().rejected, "event"))
            />
            <PoolStat/>
        </div>
        <div data-for="operator" hidden=move || !can_start()><StartInPart editor/></div>
        <Card title="Over time"><History name status/>{waiting}</Card>
        <Show when=move || status.read().failed != 0><FailedEvents name status/></Show>
    }
}

/// The server's samples up to now, and from then on one a second out of the live status.
#[component]
fn History(name: Memo<String>, status: Memo<GatewayStatus>) -> impl IntoView {
    let (live, recent) = (Live::get(), RwSignal::new(Vec::<GatewaySample>::new()));
    let earlier = fetch(move || api::gateway_history(name.get()));
    Effect::new(move |before: Option<Option<(Time, GatewayStatus)>>| {
        let (time, now) = (live.now(), status.get_untracked());
        if let Some((since, before)) = before.flatten().filter(|(since, _)| time > *since) {
            let rate = |read: fn(&GatewayStatus) -> u64| {
                read(&now).saturating_sub(read(&before)) as f64 / (time - since).seconds()
            };
            let (accepted_per_second, processed_per_second) = (rate(|one| one.accepted), rate(|one| one.processed));
            let sample = GatewaySample {
                time,
                queued: now.queued,
                active: now.active,
                accepted_per_second,
                processed_per_second,
            };
            recent.update(|recent| {
                recent.retain(|sample| time - sample.time <= WINDOW);
                recent.push(sample);
            });
        }
        (live.connection.get_untracked() == Connection::Open).then_some((time, now))
    });
    let trend = move |label: &'static str, read: fn(&GatewaySample) -> f64, limit: fn(Live) -> Option<f64>| {
        move || {
            let mut samples = earlier.with(Vec::clone).unwrap_or_default();
            let last = samples.last().map(|sample| sample.time);
            samples.extend(recent.read().iter().filter(|sample| Some(sample.time) > last));
            let points = samples.iter().map(|sample| (sample.time, read(sample))).collect();
            Trend { label, unit: "", points, now: live.now(), window: WINDOW, top: 1.0, limit: limit(live) }.view()
        }
    };
    let queue_limit = |live: Live| Some(live.config(|config| config.settings.gateway_queue_limit()).into());
    view! {
        <div class="trends">
            {trend("Queue depth", |sample| sample.queued as f64, queue_limit)}
            {trend("Accepted per second", |sample| sample.accepted_per_second, |_| None)}
            {trend("Processed per second", |sample| sample.processed_per_second, |_| None)}
        </div>
    }
}
