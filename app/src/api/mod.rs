//! The one client of the HTTP API.

mod backfills;
mod editing;
mod files;
mod gateways;
mod people;
mod topology;
mod trouble;
mod tuning;

pub use backfills::*;
pub use editing::*;
pub use files::*;
pub use gateways::*;
use gloo_net::http::{Request, RequestBuilder, Response};
use heddle_model::{
    Alert, Chart, CollectorSample, FailedRow, History, IssuedToken, JobStatus, Kind, LogLine, NotifierStatus, Offset,
    Page, PipelineState, ProblemDocument, RerunRequest, Rows, Run, RunId, RunRequest, ScheduleDraft, SchedulePreview,
    Stop, Table, VersionedConfig,
};
pub use people::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use topology::*;
pub use trouble::*;
pub use tuning::*;

use crate::navigation::{base_path, encode, with_query};
use crate::session;

/// A problem with status 0 means that no usable answer came.
pub type Reply<T> = Result<T, ProblemDocument>;

/// The parameters of a query string. Empty ones are left out.
pub type Filter = Vec<(&'static str, String)>;

pub fn url(route: &str) -> String {
    format!("{}api/v1/{route}", base_path())
}

fn object_route(kind: Kind, name: &str) -> String {
    match kind {
        Kind::Settings => kind.table().to_owned(),
        _ => format!("{}/{}", kind.table(), encode(name)),
    }
}

fn no_answer(detail: &str) -> ProblemDocument {
    ProblemDocument { detail: detail.to_owned(), ..ProblemDocument::default() }
}

async fn send(request: Result<Request, gloo_net::Error>) -> Reply<Response> {
    let unreachable = |_| no_answer("The server cannot be reached.");
    let turn = session::cookie_turn();
    let response = request.map_err(unreachable)?.send().await.map_err(unreachable)?;
    let status = response.status();
    if response.ok() {
        return Ok(response);
    }
    if status == 401 {
        session::refused(turn);
    }
    // A proxy's error page is no problem document.
    Err(response.json().await.unwrap_or_else(|_| no_answer(&format!("The server cannot be reached (HTTP {status})."))))
}

async fn read<T: DeserializeOwned>(response: Response) -> Reply<T> {
    response.json().await.map_err(|_| no_answer("The server's answer could not be read. Reload the page."))
}

async fn get<T: DeserializeOwned>(route: &str) -> Reply<T> {
    read(send(Request::get(&url(route)).build()).await?).await
}

async fn post<T: DeserializeOwned>(route: &str, body: &impl Serialize) -> Reply<T> {
    read(send(Request::post(&url(route)).json(body)).await?).await
}

async fn post_nothing<T: DeserializeOwned>(route: &str) -> Reply<T> {
    read(send(Request::post(&url(route)).build()).await?).await
}

async fn remove(route: &str) -> Reply<()> {
    send(Request::delete(&url(route)).build()).await.map(drop)
}

fn if_version(request: RequestBuilder, version: Option<i64>) -> RequestBuilder {
    match version {
        Some(version) => request.header("If-Match", &format!("\"{version}\"")),
        None => request.header("If-None-Match", "*"),
    }
}

pub async fn config() -> Reply<VersionedConfig> {
    get("config").await
}

/// An object as the server has it.
#[derive(Clone, PartialEq)]
pub struct Stored {
    pub object: Value,
    pub version: i64,
}

/// Replaces the given version of an object, or creates it when there is none.
pub async fn save(kind: Kind, name: String, object: Value, version: Option<i64>) -> Reply<Stored> {
    stored(send(if_version(Request::put(&url(&object_route(kind, &name))), version).json(&object)).await?).await
}

async fn stored(response: Response) -> Reply<Stored> {
    // A proxy that compresses may have made the tag weak: W/"3".
    let tag = response.headers().get("etag").unwrap_or_default();
    let version = tag.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or_default();
    Ok(Stored { object: read(response).await?, version })
}

pub async fn delete(kind: Kind, name: String) -> Reply<()> {
    remove(&object_route(kind, &name)).await
}

pub async fn preview_schedule(draft: ScheduleDraft) -> Reply<SchedulePreview> {
    post("schedules/preview", &draft).await
}

pub async fn notifier_status(name: String) -> Reply<NotifierStatus> {
    get(&format!("notifiers/{}/status", encode(&name))).await
}

pub async fn alerts() -> Reply<Page<Alert>> {
    get("alerts").await
}

pub async fn start_run(kind: Kind, name: String, request: RunRequest) -> Reply<Run> {
    post(&format!("{}/runs", object_route(kind, &name)), &request).await
}

pub async fn verify(pipeline: String) -> Reply<Run> {
    post_nothing(&format!("{}/verify", object_route(Kind::Pipelines, &pipeline))).await
}

pub async fn runs(filter: Filter) -> Reply<Page<Run>> {
    get(&with_query("runs", &filter)).await
}

pub async fn run(id: RunId) -> Reply<Run> {
    get(&format!("runs/{id}")).await
}

pub async fn log(id: RunId, filter: Filter) -> Reply<Page<LogLine>> {
    get(&with_query(&format!("runs/{id}/logs"), &filter)).await
}

pub async fn stop_run(id: RunId, stop: Stop) -> Reply<Run> {
    let action = match stop {
        Stop::Abort => "abort",
        Stop::Cancel => "cancel",
    };
    post_nothing(&format!("runs/{id}/{action}")).await
}

pub async fn rerun(id: RunId, request: RerunRequest) -> Reply<Run> {
    post(&format!("runs/{id}/rerun"), &request).await
}

pub async fn failed_rows(id: RunId, filter: Filter) -> Reply<Page<FailedRow>> {
    get(&with_query(&format!("runs/{id}/failed_rows"), &filter)).await
}

pub fn failed_rows_url(id: RunId, element: String, format: &str) -> String {
    let filter = [("element", element), ("format", format.to_owned())];
    url(&with_query(&format!("runs/{id}/failed_rows/download"), &filter))
}

fn state_route(pipeline: &str) -> String {
    format!("pipelines/{}/state", encode(pipeline))
}

pub async fn pipeline_state(pipeline: String) -> Reply<PipelineState> {
    get(&state_route(&pipeline)).await
}

pub async fn set_cursor(pipeline: String, cursor: String) -> Reply<()> {
    let state = PipelineState { cursor: Some(cursor), saved_at: None };
    send(Request::put(&url(&state_route(&pipeline))).json(&state)).await.map(drop)
}

pub async fn reset_cursor(pipeline: String) -> Reply<()> {
    remove(&state_route(&pipeline)).await
}

pub async fn history(trigger: String) -> Reply<History> {
    get(&format!("triggers/{}/history", encode(&trigger))).await
}

/// All of a list, however many pages that takes.
async fn get_all<T: DeserializeOwned>(route: &str) -> Reply<Vec<T>> {
    let (mut items, mut next) = (Vec::new(), Some(0));
    while let Some(offset) = next {
        let page: Page<T> = get(&format!("{route}?limit={}&offset={offset}", Page::<T>::MAX_LIMIT)).await?;
        next = page.next.filter(|next| *next > offset);
        items.extend(page.items);
    }
    Ok(items)
}

pub async fn tables() -> Reply<Vec<Table>> {
    get_all("warehouse/tables").await
}

pub async fn rows(table: String, filter: Filter) -> Reply<Rows> {
    get(&with_query(&format!("warehouse/tables/{}/rows", encode(&table)), &filter)).await
}

pub async fn drop_table(table: String) -> Reply<()> {
    remove(&format!("warehouse/tables/{}", encode(&table))).await
}

pub async fn chart(table: String) -> Reply<Chart> {
    get(&format!("warehouse/tables/{}/chart", encode(&table))).await
}

pub fn download_url(table: &str, format: &str, mut filter: Filter) -> String {
    filter.push(("format", format.to_owned()));
    url(&with_query(&format!("warehouse/tables/{}/download", encode(table)), &filter))
}

pub async fn issue_token(kind: Kind, name: String) -> Reply<IssuedToken> {
    post_nothing(&format!("{}/token", object_route(kind, &name))).await
}

pub async fn revoke_token(kind: Kind, name: String) -> Reply<()> {
    remove(&format!("{}/token", object_route(kind, &name))).await
}

pub async fn collector_history(name: String) -> Reply<Vec<CollectorSample>> {
    get(&format!("collectors/{}/history", encode(&name))).await.map(|page: Page<_>| page.items)
}

pub async fn order_job(name: String, order: &'static str) -> Reply<JobStatus> {
    post_nothing(&format!("jobs/{}/{order}", encode(&name))).await
}

pub async fn offsets(job: String, filter: Filter) -> Reply<Page<Offset>> {
    get(&with_query(&format!("jobs/{}/offsets", encode(&job)), &filter)).await
}

pub async fn reset_offsets(job: String) -> Reply<()> {
    remove(&format!("jobs/{}/offsets", encode(&job))).await
}
