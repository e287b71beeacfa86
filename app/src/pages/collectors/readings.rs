//! What a collector measures, against its thresholds: now, and over the last minutes.

use heddle_model::{Collector, CollectorSample, CollectorStatus, Percent, Span, Threshold, Time};
use leptos::prelude::*;

use crate::api;
use crate::components::{Trend, fetch, pill, soft};
use crate::format;
use crate::live::Live;

/// As much as the server keeps.
const WINDOW: Span = Span(5 * Span::MINUTE.0);

fn thresholds(live: Live, name: &str) -> Collector {
    live.config(|config| config.collectors.get(name).cloned().unwrap_or_default())
}

fn gauge(reading: f32, most: Percent) -> AnyView {
    let tone = if reading > f32::from(most.get()) { "failed" } else { "under-way" };
    view! {
        <span class="gauge" title=format!("Limit {}%", most.get())>
            <span class="meter"><span class=tone style:width=format!("{reading:.1}%")></span></span>
            <i style:left=format!("{}%", most.get())></i>
        </span>
        <span class="percent">{format!("{reading:.0}%")}</span>
    }
    .into_any()
}

pub fn cpu_gauge(live: Live, name: &str) -> AnyView {
    live.collector(name).cpu_load.map_or_else(|| soft("–"), |load| gauge(load, thresholds(live, name).max_cpu_load))
}

pub fn memory_gauge(live: Live, name: &str) -> AnyView {
    match live.collector(name) {
        CollectorStatus { memory: Some(memory), .. } => gauge(memory, thresholds(live, name).max_memory),
        CollectorStatus { online: true, .. } => soft("not monitored"),
        _ => soft("–"),
    }
}

pub fn collector_pill(status: &CollectorStatus, now: Time) -> AnyView {
    let over = |threshold: &Threshold| match threshold {
        Threshold::CpuLoad => pill("bad", "▲", "CPU over limit"),
        Threshold::Memory => pill("bad", "▲", "Memory over limit"),
        Threshold::RunningPipelines => pill("bad", "▲", "Pipelines at limit"),
    };
    match (status.online, status.heard_at) {
        (true, _) if status.over.is_empty() => pill("ok", "●", "Available"),
        (true, _) => view! { <span class="pills">{status.over.iter().map(over).collect_view()}</span> }.into_any(),
        (false, Some(time)) => soft(format!("Offline for {}", format::rough_length(now - time))),
        (false, None) => soft("Not connected"),
    }
}

#[component]
pub fn History(name: Memo<String>) -> impl IntoView {
    let (live, recent) = (Live::get(), RwSignal::new(Vec::<CollectorSample>::new()));
    let earlier = fetch(move || api::collector_history(name.get()));
    let status = Memo::new(move |_| live.collector(&name.read()));
    Effect::new(move || {
        let CollectorStatus { heard_at, cpu_load, memory, running_pipelines, .. } = status.get();
        if let Some((time, cpu_load)) = heard_at.zip(cpu_load) {
            recent.update(|recent| {
                recent.retain(|sample| sample.time < time && time - sample.time <= WINDOW);
                recent.push(CollectorSample { time, cpu_load, memory, running_pipelines });
            });
        }
    });
    let trend =
        move |label: &'static str, read: fn(&CollectorSample) -> Option<f32>, most: fn(&Collector) -> Percent| {
            move || {
                let mut samples = earlier.with(Vec::clone).unwrap_or_default();
                let last = samples.last().map(|sample| sample.time);
                samples.extend(recent.read().iter().filter(|sample| Some(sample.time) > last));
                let points = samples.iter().filter_map(|sample| Some((sample.time, read(sample)?.into()))).collect();
                let limit = Some(most(&thresholds(live, &name.read()))).filter(|most| *most < Percent::ALL);
                let limit = limit.map(|most| most.get().into());
                Trend { label, unit: "%", points, now: live.now(), window: WINDOW, top: 100.0, limit }.view()
            }
        };
    view! {
        <div class="trends">
            {trend("CPU load", |sample| Some(sample.cpu_load), |own| own.max_cpu_load)}
            {trend("Memory", |sample| sample.memory, |own| own.max_memory)}
        </div>
    }
}
