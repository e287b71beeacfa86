//! The routes of advice, and of `auto`.

use heddle_model::{Advice, ApplyChanges, Change, Kind, Page, RunId, Speed, TriggerEffect, Tuning, UsageSample};

use super::{Reply, get, post};
use crate::navigation::{encode, with_query};

pub async fn advice(run: RunId) -> Reply<Advice> {
    get(&format!("runs/{run}/advice")).await
}

pub async fn speeds(pipeline: String) -> Reply<Vec<Speed>> {
    get(&format!("pipelines/{}/speeds", encode(&pipeline))).await.map(|page: Page<_>| page.items)
}

pub async fn tunings(kind: Kind, name: String) -> Reply<Page<Tuning>> {
    get(&with_query("tunings", &[("kind", kind.table().to_owned()), ("name", name)])).await
}

pub async fn apply_limits(trigger: String, changes: Vec<Change>, dry_run: bool) -> Reply<Vec<TriggerEffect>> {
    let route = format!("triggers/{}/limits", encode(&trigger));
    post(&route, &ApplyChanges { changes, dry_run }).await.map(|page: Page<_>| page.items)
}

pub async fn usage(source: String) -> Reply<Vec<UsageSample>> {
    get(&format!("sources/{}/usage", encode(&source))).await.map(|page: Page<_>| page.items)
}
