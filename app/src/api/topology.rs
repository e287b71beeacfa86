//! The routes of the topology and of DataIn.

use std::collections::BTreeMap;

use gloo_net::http::Request;
use heddle_model::{BulkId, BulkReport, ChangeTotals, Ci, ItemError, Neighbor, Page, RunId, TopologyCounts};

use super::{Filter, Reply, get, post, read, send, url};
use crate::navigation::{encode, with_query};

pub async fn topology_counts() -> Reply<TopologyCounts> {
    get("topology/counts").await
}

pub async fn cis(filter: Filter) -> Reply<Page<Ci>> {
    get(&with_query("topology/cis", &filter)).await
}

pub async fn ci(id: String) -> Reply<Ci> {
    get(&format!("topology/cis/{}", encode(&id))).await
}

pub async fn delete_ci(id: String) -> Reply<BulkReport> {
    read(send(Request::delete(&url(&format!("topology/cis/{}", encode(&id)))).build()).await?).await
}

pub async fn merge_ci(into: String, from: String) -> Reply<BulkReport> {
    post(&format!("topology/cis/{}/merge", encode(&into)), &serde_json::json!({ "from": from })).await
}

pub async fn neighbors(id: String, filter: Filter) -> Reply<Page<Neighbor>> {
    get(&with_query(&format!("topology/cis/{}/neighbors", encode(&id)), &filter)).await
}

pub async fn bulks(filter: Filter) -> Reply<Page<BulkReport>> {
    get(&with_query("topology/bulks", &filter)).await
}

pub async fn bulk(id: BulkId) -> Reply<BulkReport> {
    get(&format!("topology/bulks/{id}?brief=true")).await
}

/// Whose item errors are wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum ErrorsOf {
    Bulk(BulkId),
    Run(RunId),
}

pub async fn item_errors(of: ErrorsOf, filter: Filter) -> Reply<Page<ItemError>> {
    let route = match of {
        ErrorsOf::Bulk(id) => format!("topology/bulks/{id}/errors"),
        ErrorsOf::Run(id) => format!("runs/{id}/changes/errors"),
    };
    get(&with_query(&route, &filter)).await
}

pub async fn changes(run: RunId) -> Reply<BTreeMap<String, ChangeTotals>> {
    get(&format!("runs/{run}/changes")).await
}
