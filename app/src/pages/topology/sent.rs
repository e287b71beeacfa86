//! What a run has sent to DataIn, which applies it later.

use heddle_model::{ChangeTotals, RunId};
use leptos::prelude::*;

use super::errors::ItemErrors;
use super::queue_changed;
use crate::api::{self, ErrorsOf};
use crate::components::{Card, fetch};
use crate::format::{count, counted};
use crate::navigation::{RECONCILIATION, with_query};

/// Shows nothing for a run that has sent no bulk.
#[component]
pub fn SentChanges(run: RunId) -> impl IntoView {
    let changed = queue_changed();
    let by_element = fetch(move || {
        changed.track();
        api::changes(run)
    });
    let totals = Memo::new(move |last: Option<&ChangeTotals>| {
        by_element.with(|all| all.values().copied().sum()).or(last.copied()).unwrap_or_default()
    });
    let failed = Memo::new(move |_| totals.read().failed);
    let figure = move |label: &'static str, read: fn(ChangeTotals) -> u64| {
        view! {
            <div class="stat" role="group" aria-label=label>
                <small>{label}</small><strong>{move || count(read(totals.get()))}</strong>
            </div>
        }
    };
    view! {
        <Show when=move || totals.read().bulks != 0>
            <Card title="Topology changes">
                <div class="row-stats phases">
                    {figure("Sent", |all| all.sent)}
                    {figure("Applied", |all| all.applied)}
                    {figure("Still queued", |all| all.sent.saturating_sub(all.applied + all.failed))}
                    {figure("Refused", |all| all.failed)}
                </div>
                <p class="beneath">
                    <a href=with_query(RECONCILIATION, &[("run", run.to_string())])>
                        {move || counted(totals.read().bulks, "bulk")}" in the Reconciliation Log"
                    </a>
                </p>
                <Show when=move || failed.get() != 0><ItemErrors of=ErrorsOf::Run(run) expected=failed/></Show>
            </Card>
        </Show>
    }
}
