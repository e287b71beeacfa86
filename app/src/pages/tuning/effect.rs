//! What a source's limits do to each trigger that uses it, as the user types them.

use std::collections::BTreeSet;
use std::sync::Arc;

use heddle_engine::{Limits, WhatIf, threads_for_all};
use heddle_model::{Advice, Change, Config, History, Kind, Pipeline, Threads};
use leptos::prelude::*;
use serde::de::DeserializeOwned;

use super::{AdviceNote, basis, counts, lengths, notes, untried};
use crate::api;
use crate::components::{Card, empty, fetch, link};
use crate::form::Editor;
use crate::format::{self, counted};
use crate::live::Live;
use crate::timing::{follow, settled};

const KEY: &str = "threads_per_trigger";
const MAX_TRIGGERS: usize = 12;

/// A trigger, how many runs it has had, and what they have shown.
type Known = (String, u32, Option<Arc<WhatIf>>);

/// The stored limits with those of the draft, unless one of those is wrong.
fn drafted(config: &Config, editor: Editor) -> Option<Config> {
    fn read<T: DeserializeOwned>(editor: Editor, key: &str) -> Option<Option<T>> {
        serde_json::from_value(editor.draft.get(key)).ok()
    }
    let (settings, sources, triggers) = (config.settings.clone(), config.sources.clone(), config.triggers.clone());
    let mut config = Config { settings, sources, triggers, zones: config.zones.clone(), ..Config::default() };
    let source = config.sources.get_mut(&*editor.name.read())?;
    (source.threads_per_trigger, source.max_threads) = (read(editor, KEY)?, read(editor, "max_threads")?);
    source.rate_limit = read(editor, "rate_limit")?.unwrap_or_default();
    (source.windows, source.timezone) = (read(editor, "windows")?.unwrap_or_default(), read(editor, "timezone")?);
    Some(config)
}

#[component]
pub fn EffectOnTriggers(editor: Editor) -> impl IntoView {
    let (live, name) = (Live::get(), editor.name);
    let users = Memo::new(move |_| {
        let (config, name) = (&live.stored.read().config, name.read());
        let uses = |pipeline: &&Pipeline| pipeline.sources().any(|source| config.resolve(source) == *name);
        let triggers: BTreeSet<&String> = config.pipelines.values().filter(uses).flat_map(|own| &own.trigger).collect();
        triggers.into_iter().cloned().collect::<Vec<_>>()
    });
    let last_runs = Memo::new(move |_| users.read().iter().map(|user| live.trigger(user).last_run).collect::<Vec<_>>());
    let histories = fetch(move || {
        follow(last_runs);
        let users = users.get();
        async move {
            let mut histories = Vec::new();
            for trigger in users.into_iter().take(MAX_TRIGGERS) {
                histories.push((trigger.clone(), api::history(trigger).await?));
            }
            Ok(histories)
        }
    });
    let known = Memo::new(move |_| {
        let config = &live.stored.read().config;
        let know = |(trigger, history): &(String, History)| {
            (trigger.clone(), history.runs, WhatIf::new(config, trigger, history).map(Arc::new))
        };
        let all = histories.with(|all| all.iter().map(know).collect());
        all.unwrap_or_else(Vec::<Known>::new)
    });
    let draft = Memo::new(move |_| live.config(|config| drafted(config, editor)));
    let content = move || {
        let charts = move || known.get().into_iter().map(|known| of_trigger(known, draft, editor)).collect_view();
        let more = move || {
            let more = users.read().len().checked_sub(MAX_TRIGGERS).filter(|more| *more > 0)?;
            Some(view! { <p class="soft">"And "{counted(more as u64, "more trigger")}", not counted here."</p> })
        };
        view! { {charts}{more}<Offer known draft editor/> }.into_any()
    };
    view! {
        <Show when=move || !users.read().is_empty()>
            <Card title="Predicted run time" aside="of each trigger that uses it">{histories.once_loaded(content)}</Card>
        </Show>
    }
}

fn of_trigger((trigger, runs, model): Known, draft: Memo<Option<Config>>, editor: Editor) -> AnyView {
    let start = Live::get().next_start(&trigger);
    let heading = view! { <h3>{link(Kind::Triggers, &trigger)}" "<small>{basis(runs)}</small></h3> };
    let Some(model) = model else {
        return view! { {heading}{empty("It has not run yet, so nothing can be predicted.")} }.into_any();
    };
    let (source, slowing) = (editor.name.get_untracked(), notes(&model, Some(&editor.name.read_untracked())));
    let both = StoredValue::new((model, source));
    let limits = Memo::new(move |_| Some(both.read_value().0.limits(draft.read().as_ref()?, start)));
    // The other bars do not change with the number that is typed.
    let others = Memo::new(move |_| {
        both.with_value(|(model, source)| Some(model.with_threads(limits.read().as_ref()?, source, 1)))
    });
    let curve = Memo::new(move |_| {
        let ((model, source), limits) = (&*both.read_value(), others.get()?);
        let at = |threads| (threads, model.predict(&model.with_threads(&limits, source, threads)));
        Some(counts(model.most_threads(&limits, source)?).into_iter().map(at).collect::<Vec<_>>())
    });
    let chart = move || {
        let Some(limits) = limits.get() else { return empty("Mend the limits to see their effect.") };
        let (model, source) = &*both.read_value();
        let prediction = model.predict(&limits);
        match (&*curve.read(), model.threads(&limits, source)) {
            (Some(curve), Some(threads)) => {
                lengths(curve, (threads, prediction), editor.draft.at(KEY, "Threads per Trigger execution"))
            }
            _ => {
                let time = format::length(prediction.length) + untried(&prediction.extrapolated);
                view! { <p>"It only writes or looks up here. With these limits a run would take "{time}"."</p> }
                    .into_any()
            }
        }
    };
    view! { <div role="group" aria-label=trigger>{heading}{chart}{slowing}</div> }.into_any()
}

#[component]
fn Offer(known: Memo<Vec<Known>>, draft: Memo<Option<Config>>, editor: Editor) -> impl IntoView {
    let live = Live::get();
    let setting =
        Memo::new(move |_| draft.read().as_ref().map(|config| config.threads_per_trigger(&editor.name.read())));
    // It takes many replays, so it waits until the typing has paused.
    let others = settled(150, move || {
        let (draft, source) = (draft.get(), editor.name.get());
        let with_limits = |(trigger, _, model): &Known| {
            let model = model.clone()?;
            Some((model.with_threads(&model.limits(draft.as_ref()?, live.next_start(trigger)), &source, 1), model))
        };
        known.read().iter().filter_map(with_limits).collect::<Vec<(Limits, Arc<WhatIf>)>>()
    });
    let best = Memo::new(move |_| {
        let others = others.read();
        let triggers: Vec<_> = others.iter().map(|(limits, model)| (&**model, limits.clone())).collect();
        threads_for_all(&triggers, &editor.name.read())
    });
    // The fewest threads that do as well would make lasting what another limit costs, so that comes first.
    let typed = settled(150, move || draft.get());
    let costlier = Memo::new(move |_| {
        let (draft, source) = (typed.read(), editor.name.read());
        let is_own =
            |change: &Change| matches!(change, Change::ThreadsPerTrigger { source: own, .. } if *own == *source);
        let advise = |(trigger, _, model): &Known| {
            let model = model.as_ref()?;
            let advice = model.costliest(&model.limits(draft.as_ref()?, live.next_start(trigger)))?;
            let is_other = advice.suggestion.as_ref().is_none_or(|suggestion| !suggestion.changes.iter().all(is_own));
            is_other.then(|| (trigger.clone(), advice))
        };
        Vec::from_iter(known.read().iter().filter_map(advise))
    });
    let note = move |(trigger, mut advice): (String, Advice)| {
        advice.message = format!("{trigger}: {}", advice.message);
        view! { <AdviceNote advice trigger=Some(trigger) editor/> }
    };
    move || {
        if !costlier.read().is_empty() {
            return Some(costlier.get().into_iter().map(note).collect_view().into_any());
        }
        let (best, now) = (best.get()?, setting.get()?.unwrap_or(Threads::ONE).fixed()?);
        let apply = move |_| {
            editor.draft.set(KEY, best.into());
            editor.save_and(|| ());
        };
        let threads = view! { <strong>{counted(best, "thread")}</strong> };
        Some(match best == now {
            true => view! { <p class="note ok">{threads}" is the sweet spot."</p> }.into_any(),
            false => view! {
                <p class="note warn">
                    "The sweet spot is "{threads}": the fewest that come within 5% of the best time, or nearest to it for all. "
                    <button type="button" class="link" on:click=apply>"Apply"</button>
                </p>
            }
            .into_any(),
        })
    }
}
