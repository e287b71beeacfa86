//! The pool of threads that all gateways share: its use, its setting and the advice.

use heddle_model::{GatewayStatus, Kind, gateway_warning};
use leptos::prelude::*;

use crate::components::{Card, Stat, sentence, thread_squares};
use crate::form::{Editor, Entry, Text};
use crate::format::{count, counted};
use crate::live::Live;
use crate::pages::tuning::{Decisions, is_auto};

fn sum(live: Live, part: fn(&GatewayStatus) -> u64) -> u64 {
    let statuses = live.gateways.read();
    live.config(|config| config.gateways.keys().filter_map(|name| statuses.get(name)).map(part).sum())
}

#[component]
pub fn PoolStat() -> impl IntoView {
    let live = Live::get();
    let content = move || {
        // The pool's own count comes less often, and would disagree with the gateways' beside it.
        let (pool, in_use) = (live.pool.read(), sum(live, |one| one.active) as u32);
        let ramp = (pool.open < pool.threads).then(|| view! { <small>"ramping up: "{count(pool.open)}" open"</small> });
        view! {
            <strong>{count(in_use)}" of "{count(pool.threads)}" in use"</strong>
            {ramp}{thread_squares(in_use, pool.threads, 0)}
        }
    };
    view! {
        <div class="card stat" role="group" aria-label="Event Gateway Threads">
            <small>"Event Gateway Threads"</small>{content}
        </div>
    }
}

#[component]
pub fn PoolFigures() -> impl IntoView {
    let live = Live::get();
    let limit = move || live.config(|config| config.settings.gateway_queue_limit());
    view! {
        <div class="row-stats">
            <PoolStat/>
            <Stat
                label="Queued" figure=move || counted(sum(live, |one| one.queued), "event")
                detail=move || format!("each queue holds {}", count(limit()))
            />
            <Stat
                label="Failed" figure=move || counted(sum(live, |one| one.failed), "event")
                detail=|| "kept, to replay or discard".to_owned()
            />
        </div>
    }
}

/// That there are too many threads, by the advice or as measured.
#[component]
pub fn PoolWarnings() -> impl IntoView {
    let pool = Live::get().pool;
    let warnings = Memo::new(move |_| pool.with(|pool| [pool.warning.clone(), pool.crowding.clone()]));
    let note = |text: String| {
        view! { <p class="note warn">{sentence(&text)}" "<a href=Kind::Settings.table()>"Open the settings"</a></p> }
    };
    move || warnings.get().into_iter().flatten().map(note).collect_view()
}

#[component]
pub fn PoolSettings(editor: Editor) -> impl IntoView {
    let (pool, draft) = (Live::get().pool, editor.draft);
    let warning = Memo::new(move |_| {
        let (config, cpus) = (editor.outcome.read(), Some(pool.read().cpus).filter(|cpus| *cpus != 0)?);
        gateway_warning(&config, config.settings.gateway_threads(), cpus)
    });
    let crowding = Memo::new(move |_| pool.read().crowding.clone());
    let note = |text: String| view! { <p class="note warn advice">{sentence(&text)}</p> };
    view! {
        <Card title="Event Gateways">
            <Text
                at=draft.at("gateway_threads", "Event Gateway Threads") entry=Entry::NumberOrWord placeholder="10"
                hint=Signal::derive(move || format!("One pool for all gateways. Blank means 10, and `auto` finds the number. {}", pool.read().advice))
            />
            <div role="status">{move || warning.get().map(note)}{move || crowding.get().map(note)}</div>
            <Text
                at=draft.at("gateway_queue_limit", "Queue Limit") entry=Entry::Number placeholder="25,000"
                hint="Events that wait in each gateway's queue. When it is full, HTTP gets 429 and the other kinds \
                      stop reading."
            />
        </Card>
        <Decisions kind=Kind::Settings name=editor.name is_auto=move || is_auto(draft, "gateway_threads")/>
    }
}
