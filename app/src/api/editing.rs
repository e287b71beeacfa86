//! What an editor asks for besides saving and deleting.

use gloo_net::http::Request;
use heddle_model::{Applied, ConnectionTest, Kind, Page, Preview, SourceTable, TablesPlan};
use serde_json::{Value, json};
use web_sys::AbortSignal;

use super::{Reply, Stored, get, if_version, object_route, read, send, stored, url};
use crate::navigation::with_query;

async fn try_out<T: serde::de::DeserializeOwned>(route: String, draft: Value, signal: AbortSignal) -> Reply<T> {
    read(send(Request::post(&url(&route)).abort_signal(Some(&signal)).json(&draft)).await?).await
}

/// Of a source or a notifier.
pub async fn test(kind: Kind, name: String, draft: Value, signal: AbortSignal) -> Reply<ConnectionTest> {
    try_out(format!("{}/test", object_route(kind, &name)), draft, signal).await
}

/// With a blank collector, the server chooses where.
pub async fn preview_pipeline(
    name: String,
    draft: Value,
    [collector, at]: [String; 2],
    signal: AbortSignal,
) -> Reply<Preview> {
    let route = format!("{}/preview", object_route(Kind::Pipelines, &name));
    try_out(with_query(&route, &[("collector", collector), ("at", at)]), draft, signal).await
}

/// Renames or duplicates the given version of an object, as `route` says. Also returns what then has the new name.
pub async fn name_anew(route: &str, kind: Kind, from: &str, to: &str, version: i64) -> Reply<(Applied, Stored)> {
    let request = if_version(Request::post(&url(&format!("{}/{route}", object_route(kind, from)))), Some(version));
    let applied = read(send(request.json(&json!({ "name": to }))).await?).await?;
    Ok((applied, stored(send(Request::get(&url(&object_route(kind, to))).build()).await?).await?))
}

pub async fn source_tables(source: String) -> Reply<Page<SourceTable>> {
    get(&format!("{}/tables", object_route(Kind::Sources, &source))).await
}

pub async fn plan_tables(name: String, draft: Value, signal: AbortSignal) -> Reply<TablesPlan> {
    try_out(format!("{}/plan", object_route(Kind::Pipelines, &name)), draft, signal).await
}
