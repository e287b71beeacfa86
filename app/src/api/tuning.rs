//! The routes of advice, and of `auto`.

use heddle_model::{Advice, Kind, Page, RunId, Speed, Tuning};

use super::{Reply, get};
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
