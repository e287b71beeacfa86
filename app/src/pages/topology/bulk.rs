//! One entry of the Reconciliation Log.

use heddle_model::{BulkCounts, BulkId, BulkReport, BulkStatus, CiMerge, Span};
use leptos::prelude::*;

use super::errors::ItemErrors;
use super::{ci_link, queue_changed};
use crate::api::{self, ErrorsOf};
use crate::components::*;
use crate::format::{self, count, counted};
use crate::navigation::{RECONCILIATION, run_href};

pub fn bulk_pill(bulk: &BulkReport) -> AnyView {
    match bulk.status {
        BulkStatus::Queued => pill("plain", "○", "Queued"),
        BulkStatus::Applying => pill("info", "●", "Applying"),
        BulkStatus::Applied if bulk.error_count != 0 => pill("warn", "▲", "Applied in part"),
        BulkStatus::Applied => pill("ok", "✓", "Applied"),
        BulkStatus::Failed => pill("bad", "✕", "Failed"),
    }
}

pub fn sender(bulk: &BulkReport) -> AnyView {
    let element = bulk.element.clone().or_else(|| bulk.user.clone());
    match bulk.run {
        Some(run) => view! { <a href=run_href(run)>{element}" "<span class="soft">"#"{run}</span></a> }.into_any(),
        None => element.unwrap_or_else(|| "Topology Update Service".to_owned()).into_any(),
    }
}

pub fn bulk_page(id: String) -> impl IntoView {
    let missing = || view! { <Missing what="bulk" back=RECONCILIATION/> };
    let Ok(id) = id.parse::<BulkId>() else { return view! { <div class="page">{missing()}</div> }.into_any() };
    let changed = queue_changed();
    let bulk = fetch(move || {
        changed.track();
        api::bulk(id)
    });
    let errors = Memo::new(move |_| bulk.with(|bulk| bulk.error_count).unwrap_or_default());
    view! {
        <div class="page">
            <Show when=move || bulk.problem().is_none_or(|problem| problem.status != 404) fallback=missing>
                {bulk.view(summary)}
                <Show when=move || errors.get() != 0>
                    <Card title="Errors" aside=Signal::derive(move || count(errors.get()))>
                        <ItemErrors of=ErrorsOf::Bulk(id) expected=errors/>
                    </Card>
                </Show>
            </Show>
        </div>
    }
    .into_any()
}

fn summary(bulk: &BulkReport) -> AnyView {
    let took = bulk.seconds.map(|seconds| format!(", written in {}", format::length(Span::from_seconds(seconds))));
    let facts = view! {
        <span role="status">{bulk_pill(bulk)}</span>
        <span class="soft">
            {counted(bulk.size, "change")}" from "{sender(bulk)}", received "{format::instant(bulk.received_at)}{took}
        </span>
    };
    let refusal = (bulk.status == BulkStatus::Failed).then(|| {
        let why = bulk.strict.then_some(" It is strict, so one bad item fails all of it.");
        view! { <p class="note bad">"Nothing of this bulk was applied."{why}</p> }
    });
    let merge = bulk.merge.clone().map(|CiMerge { from, into }| {
        view! { <p class="note info">"It merges "<code>{from}</code>" into "{ci_link(&into)}"."</p> }
    });
    let warning = |warning: &String| view! { <p class="note warn">{sentence(warning)}</p> };
    let (title, warnings) = (format!("Bulk #{}", bulk.id), bulk.warnings.iter().map(warning).collect_view());
    view! {
        <Header title>{facts}</Header>
        {merge}
        {refusal}
        {warnings}
        {(bulk.status == BulkStatus::Applied).then(|| phases(bulk.counts))}
    }
    .into_any()
}

fn phases(counts: BulkCounts) -> AnyView {
    let phases = [
        ("1. Create CIs", counts.cis_created, counts.cis_merged, "merged into stored ones"),
        ("2. Update CIs", counts.cis_updated, 0, ""),
        ("3. Delete CIs", counts.cis_deleted, counts.relationships_deleted_with_cis, "of their relationships too"),
        ("4. Create relationships", counts.relationships_created, counts.relationships_merged, "were there already"),
        ("5. Update relationships", counts.relationships_updated, 0, ""),
        ("6. Delete relationships", counts.relationships_deleted, 0, ""),
    ];
    let phase = |(name, done, others, fate): (&'static str, u64, u64, &'static str)| {
        let others = (others != 0).then(|| view! { <small>{count(others)}" "{fate}</small> });
        view! {
            <div class="stat" role="group" aria-label=name>
                <small>{name}</small><strong class:soft={done == 0}>{count(done)}</strong>{others}
            </div>
        }
    };
    let rest = [
        (counts.references, "only identified a stored CI"),
        (counts.already_gone, "deleted what was gone already"),
        (counts.failed, "failed"),
    ];
    let rest = rest.into_iter().filter(|(items, _)| *items != 0);
    let rest: Vec<String> = rest.map(|(items, fate)| format!("{} {fate}", counted(items, "item"))).collect();
    view! {
        <Card title="Phases" aside=rest.join(", ")><div class="row-stats phases">{phases.map(phase)}</div></Card>
    }
    .into_any()
}
