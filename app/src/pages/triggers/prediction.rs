//! How long a run would take with each Max, and the smallest limits that are about as fast as any.

use std::sync::Arc;

use heddle_engine::{CLOSE_ENOUGH, Limits, WhatIf};
use heddle_model::{Change, Positive};
use leptos::prelude::*;

use crate::api;
use crate::components::{Card, empty, fetch};
use crate::form::Editor;
use crate::format::counted;
use crate::live::Live;
use crate::pages::tuning::{AdviceNote, basis, counts, lengths, notes};
use crate::timing::{follow, settled};

const MAX: &str = "max_concurrent_threads";

/// A trigger's history with all of its limits but Max.
#[derive(Clone, PartialEq)]
struct Ground(Arc<WhatIf>, Limits);

#[component]
pub fn Prediction(editor: Editor) -> impl IntoView {
    let (live, Editor { name, draft, .. }) = (Live::get(), editor);
    let last_run = Memo::new(move |_| live.trigger(&name.read()).last_run);
    let history = fetch(move || {
        follow(last_run);
        api::history(name.get())
    });
    let model = Memo::new(move |_| {
        history.with(|history| live.config(|config| WhatIf::new(config, &name.read(), history)))?.map(Arc::new)
    });
    // From the draft itself, since checking a large configuration waits for a pause in the typing.
    let overlaps = Memo::new(move |_| draft.get("overlap_stages") == true);
    let max =
        Memo::new(move |_| Some(serde_json::from_value::<Option<Positive>>(draft.get(MAX)).ok()?.map(Positive::get)));
    let ground = Memo::new(move |_| {
        let model = model.get()?;
        let mut limits = live.config(|config| model.limits(config, live.next_start(&name.read()))).with_max(None);
        limits.overlap_stages = overlaps.get();
        Some(Ground(model, limits))
    });
    // It takes many replays, so the chart is drawn first.
    let later = settled(50, move || ground.get());
    let smallest = Memo::new(move |_| later.get().map(|ground| (ground.0.smallest(&ground.1), ground)));
    let is_trying = RwSignal::new(false);
    let shown = Memo::new(move |_| match is_trying.get() {
        true => smallest.get().map(|(smallest, Ground(model, _))| Ground(model, smallest.with_max(None))),
        false => ground.get(),
    });
    let curve = Memo::new(move |_| {
        let Some(Ground(model, limits)) = &*shown.read() else { return Vec::new() };
        let at = |max| (max, model.predict(&limits.with_max(Some(max))));
        counts(model.total(limits)).into_iter().map(at).collect()
    });
    let chart = move || {
        let (Some(Ground(model, limits)), curve) = (&*shown.read(), curve.read()) else {
            return empty("After a first run, this shows how long a run would take with each number of threads.");
        };
        let Some(max) = max.get() else {
            return empty("Mend Max Concurrent Threads to see how long a run would take.");
        };
        let threads = model.total(limits).min(max.unwrap_or(u32::MAX));
        let chosen = curve.iter().find(|(count, _)| *count == threads).cloned();
        let chosen = chosen.unwrap_or_else(|| (threads, model.predict(&limits.with_max(max))));
        lengths(&curve, chosen, draft.at(MAX, "Max Concurrent Threads"))
    };
    let enough = move || {
        let curve = curve.read();
        let best = curve.iter().map(|(_, prediction)| prediction.length).min()?;
        let (enough, _) = curve.iter().find(|(_, own)| own.length.seconds() <= best.seconds() * CLOSE_ENOUGH)?;
        (curve.last()?.0 > *enough).then(|| format!("Above {} nothing is gained. ", counted(*enough, "thread")))
    };
    let settled_max = settled(50, move || max.get());
    let advice = Memo::new(move |_| {
        let (smallest, Ground(model, limits)) = smallest.get()?;
        Some(model.advise(&limits.with_max(settled_max.get()?), &smallest))
    });
    Effect::watch(move || advice.track(), move |(), _, _| is_trying.set(false), false);
    let offer = move || {
        let Some(advice) = advice.get()? else {
            return Some(view! { <p class="note ok">"These limits are the sweet spot."</p> }.into_any());
        };
        let mut changes = advice.suggestion.iter().flat_map(|suggestion| &suggestion.changes);
        let trial = changes.any(|change| matches!(change, Change::ThreadsPerTrigger { .. })).then(|| {
            let label = move || if is_trying.get() { "Back" } else { "Try it" };
            view! { <button type="button" class="link" on:click=move |_| is_trying.update(|is| *is = !*is)>{label}</button>" ·" }
        });
        let enough = advice.limit.is_none().then_some(enough);
        Some(view! { <AdviceNote advice trigger=Some(name.get()) editor>{enough}{trial}</AdviceNote> }.into_any())
    };
    let slowing = move || model.get().map(|model| notes(&model, None));
    let content = history.once_loaded(move || view! { {chart}{slowing}{offer} }.into_any());
    let aside = Signal::derive(move || basis(history.with(|history| history.runs).unwrap_or_default()));
    view! { <Card title="Predicted run time" aside>{content}</Card> }
}
