//! Backfills.

use heddle_model::{Backfill, BackfillFiring, BackfillId, BackfillPlan, Page};
use serde_json::Value;

use super::{Filter, Reply, get, post, post_nothing};
use crate::navigation::{encode, with_query};

fn route(trigger: &str) -> String {
    format!("triggers/{}/backfills", encode(trigger))
}

pub async fn plan_backfill(trigger: String, request: Value) -> Reply<BackfillPlan> {
    post(&format!("{}/preview", route(&trigger)), &request).await
}

pub async fn start_backfill(trigger: String, request: Value) -> Reply<Backfill> {
    post(&route(&trigger), &request).await
}

pub async fn backfills(trigger: String, filter: Filter) -> Reply<Page<Backfill>> {
    get(&with_query(&route(&trigger), &filter)).await
}

pub async fn backfill_firings(id: BackfillId, filter: Filter) -> Reply<Page<BackfillFiring>> {
    get(&with_query(&format!("backfills/{id}/firings"), &filter)).await
}

/// `order` is `cancel` or `rerun`.
pub async fn order_backfill(id: BackfillId, order: &'static str) -> Reply<Backfill> {
    post_nothing(&format!("backfills/{id}/{order}")).await
}
