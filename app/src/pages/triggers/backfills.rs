//! A trigger's backfills: starting one, and following, cancelling and repeating them.

use heddle_model::{Backfill, BackfillFiring, BackfillId, BackfillPlan, Day, ElementCounts, RunStatus, Span};
use leptos::prelude::*;
use serde_json::json;

use crate::api;
use crate::components::*;
use crate::form::{Checkbox, Editor, Entry, Pairs, SmallForm, Text};
use crate::format::{self, count, counted};
use crate::live::Live;
use crate::navigation::{Query, run_href};
use crate::timing::{follow, throttled};

const PAGE_ROWS: u64 = 10;
const FAILURES_SHOWN: u64 = 5;

#[component]
pub fn Backfills(editor: Editor) -> impl IntoView {
    let (live, query, trigger) = (Live::get(), Query::default(), editor.name);
    let status = Memo::new(move |_| live.trigger(&trigger.read()));
    let changed = throttled(500, move || follow(status));
    let page = fetch(move || {
        changed.track();
        api::backfills(trigger.get(), query.paging(PAGE_ROWS))
    });
    let refresh = Callback::new(move |()| page.refresh());
    let ids = move || page.with(|page| Vec::from_iter(page.items.iter().map(|one| one.id))).unwrap_or_default();
    let line = move |id: BackfillId| {
        let find = move |_: Option<&Backfill>| page.with(|page| page.items.iter().find(|one| one.id == id).cloned());
        view! { <Line backfill=Memo::new(move |old| find(old).flatten().unwrap_or_default()) refresh/> }
    };
    let list = move || {
        view! {
            <Show when=move || ids().is_empty()>{empty("This trigger has had no backfill.")}</Show>
            <ul class="backfills"><For each=ids key=|id| *id children=line/></ul>
            <Pager query total=page.total() page_rows=PAGE_ROWS/>
        }
        .into_any()
    };
    view! {
        <div class="columns wide-first">
            <Card title="Backfills">{page.once_loaded(list)}</Card>
            <div data-for="operator"><NewBackfill editor refresh/></div>
        </div>
    }
}

#[component]
fn NewBackfill(editor: Editor, refresh: Callback<()>) -> impl IntoView {
    let (live, form, trigger) = (Live::get(), SmallForm::new(json!({})), editor.name);
    let draft = form.draft;
    let has_days = Memo::new(move |_| ["from", "to"].iter().all(|key| draft.text(key).parse::<Day>().is_ok()));
    let plan = fetch(move || {
        let request = has_days.get().then(|| api::plan_backfill(trigger.get(), draft.value.get()));
        async move {
            match request {
                Some(request) => request.await.map(Some),
                None => Ok(None),
            }
        }
    });
    let start = move || {
        editor.save_and(move || {
            form.send(api::start_backfill(trigger.get(), draft.value.get()), move |_| {
                draft.value.set(json!({}));
                refresh.run(());
            });
        });
    };
    let zone = move || live.config(|config| config.triggers.get(&*trigger.read())?.timezone.clone());
    let hint = Signal::derive(move || format!("In {}.", zone().as_deref().unwrap_or("UTC")));
    let has_params =
        move || live.config(|config| config.elements(&trigger.read()).any(|(_, own)| !own.params.is_empty()));
    let fields = view! {
        <div class="fields">
            <Text at=draft.at("from", "First Day") placeholder="2026-01-01" hint/>
            <Text at=draft.at("to", "Last Day") placeholder="2026-01-31" hint="It is included."/>
        </div>
        <Show when=has_params>
            <Pairs at=draft.at("params", "Override Parameters") noun="override" entry=Entry::Scalar/>
        </Show>
        <Checkbox at=draft.at("force", "Add Rows Again") hint="Appends and sends rows even for days that have already run."/>
        <div role="status">{plan.view(|plan| plan.as_ref().map(in_words))}</div>
    };
    view! { <Card title="New backfill">{form.view("Start the backfill", start, fields.into_any())}</Card> }
}

fn in_words(plan: &BackfillPlan) -> AnyView {
    let earlier = plan.continues.map(|id| format!(", which are left of backfill {id}")).unwrap_or_default();
    let notes = plan.notes.iter().map(|note| view! { <p class="note warn">{sentence(note)}</p> }).collect_view();
    view! { <p class="note info">"It will make "<strong>{counted(plan.runs, "run")}</strong>{earlier}"."</p>{notes} }
        .into_any()
}

#[component]
fn Line(backfill: Memo<Backfill>, refresh: Callback<()>) -> impl IntoView {
    let (Backfill { id, from, to, .. }, task) = (backfill.get_untracked(), Task::new());
    let order = move |order| task.attempt(api::order_backfill(id, order), move |_| refresh.run(()));
    let figures = move || {
        let Backfill { total, succeeded, failed, seconds_left, current_run, .. } = backfill.get();
        let running = current_run.is_some().into();
        let failures = (failed > 0).then(|| format!(", {} failed", count(failed)));
        let left =
            seconds_left.map(|seconds| format!(", about {} left", format::rough_length(Span::from_seconds(seconds))));
        view! {
            {progress(ElementCounts { total, succeeded, failed, running, ..ElementCounts::default() })}
            " "{count(succeeded)}" of "{counted(total, "run")}{failures}{left}
            {current_run.map(|run| view! { " · "<a href=run_href(run)>"run #"{run}</a> })}
        }
    };
    let can_repeat = move || backfill.with(|own| own.ended_at.is_some() && own.status != RunStatus::Succeeded);
    let repeat = move || if backfill.read().status == RunStatus::Failed { "Repeat the failed days" } else { "Go on" };
    let failed = Memo::new(move |_| backfill.read().failed);
    view! {
        <li aria-label=format!("Backfill {id}")>
            <div class="toolbar">
                <strong>{from.to_string()}" to "{to.to_string()}</strong><span class="soft">"#"{id}</span>
                {move || status_pill(backfill.read().status)}
                <div class="actions" data-for="operator">
                    <Show when=move || backfill.read().status == RunStatus::Running>
                        <button type="button" on:click=move |_| order("cancel")>"Cancel"</button>
                    </Show>
                    <Show when=can_repeat><button type="button" on:click=move |_| order("rerun")>{repeat}</button></Show>
                </div>
            </div>
            <p>{figures}</p>
            <Show when=move || failed.get() != 0><Failures id failed/></Show>
        </li>
    }
}

#[component]
fn Failures(id: BackfillId, failed: Memo<u32>) -> impl IntoView {
    let query = Query::default();
    let page = fetch(move || {
        failed.track();
        api::backfill_firings(id, [vec![("status", "failed".to_owned())], query.paging(FAILURES_SHOWN)].concat())
    });
    let line = |BackfillFiring { day, run, error, .. }: &BackfillFiring| {
        view! { <p class="note bad"><a href=run.map(run_href)>{day.to_string()}</a>" "{error.as_deref().map(sentence)}</p> }
    };
    view! {
        {page.view(move |page| page.items.iter().map(line).collect_view())}
        <Pager query total=page.total() page_rows=FAILURES_SHOWN/>
    }
}
