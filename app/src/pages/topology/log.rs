//! The Reconciliation Log: DataIn's queue, and the bulks that it has taken.

use heddle_model::{BulkCounts, BulkReport, Span};
use leptos::prelude::*;

use super::bulk::{bulk_pill, sender};
use super::queue_changed;
use crate::api;
use crate::components::*;
use crate::form::choices;
use crate::format::{self, count, counted};
use crate::live::Live;
use crate::navigation::{Query, bulk_href};

const SHOWN: &[(&str, &str)] =
    &[("queued", "Queued"), ("applied", "Applied"), ("failed", "Failed"), ("with_errors", "With errors")];

#[component]
pub fn LogPage() -> impl IntoView {
    let (query, changed) = (Query::url(), queue_changed());
    let page = fetch(move || {
        changed.track();
        let status = match query.get("status") {
            status if status == "with_errors" => ("with_errors", "true".to_owned()),
            status => ("status", status),
        };
        api::bulks([vec![status, ("run", query.get("run"))], query.paging(PAGE_ROWS)].concat())
    });
    let table = page.view(move |page| {
        if page.items.is_empty() {
            let is_narrowed = !(query.get("status") + &query.get("run")).is_empty();
            return empty(if is_narrowed { "No bulk matches." } else { "DataIn has not been sent a bulk yet." });
        }
        let lines = page.items.iter().map(line).collect_view();
        let numbers = ["Size", "Created", "Merged", "Updated", "Deleted", "Errors", "Length"];
        view! {
            <Scroll label="Bulks">
                <thead>
                    <tr>
                        <th>"Bulk"</th><th>"Status"</th><th>"Received"</th><th>"From"</th>
                        {numbers.map(|title| view! { <th class="number">{title}</th> })}
                    </tr>
                </thead>
                <tbody>{lines}</tbody>
            </Scroll>
        }
        .into_any()
    });
    let total = page.total();
    view! {
        <div class="page">
            <Header title="Reconciliation Log"/>
            <QueueNow/>
            <Card>
                <div class="toolbar">
                    <Narrow query key="status" label="Status" all="Any status" choices=|| choices(SHOWN)/>
                    <Show when=move || !query.get("run").is_empty()>
                        <span class="soft">"Only those of run #"{move || query.get("run")}</span>
                        <button type="button" on:click=move |_| query.filter("run", "")>"Show all"</button>
                    </Show>
                </div>
                {table}
                <Pager query total page_rows=PAGE_ROWS/>
            </Card>
        </div>
    }
}

#[component]
fn QueueNow() -> impl IntoView {
    let queue = Live::get().datain;
    let megabytes = |bytes: u64| format::rate(bytes as f64 / 1e6);
    view! {
        <div class="row-stats">
            <Stat
                label="Queue" figure=move || counted(queue.read().bulks, "bulk")
                detail=move || format!("of {} at most", count(queue.read().max_bulks))
            />
            <Stat
                label="Waiting" figure=move || counted(queue.read().changes, "change")
                detail=move || queue.with(|now| format!("{} of {} MB", megabytes(now.bytes), megabytes(now.max_bytes)))
            />
            <Stat
                label="Writer" detail=|| "one bulk at a time, in order of arrival".to_owned()
                figure=move || queue.read().applying.map_or_else(|| "Idle".to_owned(), |id| format!("Applying #{id}"))
            />
        </div>
        {move || queue.get().error.map(|error| view! {
            <p class="note bad" role="alert"><strong>"DataIn cannot go on, and keeps trying. "</strong>{sentence(&error)}</p>
        })}
    }
}

fn line(bulk: &BulkReport) -> AnyView {
    let BulkCounts { cis_created, cis_merged, cis_updated, cis_deleted, .. } = bulk.counts;
    let outcomes = [
        cis_created + bulk.counts.relationships_created,
        cis_merged + bulk.counts.relationships_merged,
        cis_updated + bulk.counts.relationships_updated,
        cis_deleted + bulk.counts.relationships_deleted,
    ];
    let cell = |items: u64, tone: &str| {
        let class = format!("number {}", if items == 0 { "soft" } else { tone });
        view! { <td class=class>{bulk.status.has_ended().then(|| count(items))}</td> }
    };
    view! {
        <tr>
            <td><a href=bulk_href(bulk.id)>"#"{bulk.id}</a></td>
            <td>{bulk_pill(bulk)}</td>
            <td>{format::instant(bulk.received_at)}</td>
            <td>{sender(bulk)}</td>
            <td class="number">{count(bulk.size)}</td>
            {outcomes.map(|items| cell(items, ""))}
            {cell(bulk.error_count, "error")}
            <td class="number">{bulk.seconds.map(|seconds| format::length(Span::from_seconds(seconds)))}</td>
        </tr>
    }
    .into_any()
}
