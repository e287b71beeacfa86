//! What is wrong now, and what an operator can do about it.

use std::cmp::Reverse;

use axum::{Extension, Json};
use heddle_model::{Acknowledge, Acknowledgement, Alert, Kind, Page, RowCount, RunId, Session, Trouble};
use serde_json::json;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::audit::Made;
use super::extract::{Body, Paging, Path, Query};
use super::runs::OfElement;
use super::{Api, ApiError, Result, Shared, State};
use crate::now;
use crate::store::Undelivered;

/// An entry of the audit log describes at most so many troubles.
const TROUBLES_RECORDED: usize = 100;

type Discarded = (Extension<Made>, Json<RowCount>);

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(list_troubles))
        .routes(routes!(list_alerts))
        .routes(routes!(acknowledge))
        .routes(routes!(discard_of_run))
        .routes(routes!(discard_of_pipeline))
        .routes(routes!(discard_of_job))
}

/// What is wrong with each object, the latest first.
#[utoipa::path(get, path = "/troubles", tag = "notifiers", params(Paging), responses((status = 200, body = Page<Trouble>)))]
async fn list_troubles(api: State, paging: Paging) -> Json<Page<Trouble>> {
    let troubles = api.troubles.board().troubles;
    let mut all = Vec::from_iter(troubles.values());
    all.sort_by_key(|trouble| Reverse(trouble.since));
    Json(paging.of(all, |trouble| Trouble::clone(trouble)))
}

/// The same as notifiers tell of it: a trigger's failed elements are one alert.
#[utoipa::path(get, path = "/alerts", tag = "notifiers", params(Paging), responses((status = 200, body = Page<Alert>)))]
async fn list_alerts(api: State, paging: Paging) -> Json<Page<Alert>> {
    Json(paging.of(api.troubles.board().alerts(), |alert| alert))
}

/// Marks troubles as seen. They stay open, and need no attention until they grow. The reply has those that were open.
#[utoipa::path(post, path = "/troubles/acknowledge", tag = "notifiers", request_body = Acknowledge,
    responses((status = 200, body = Page<Trouble>)))]
async fn acknowledge(
    api: State,
    Extension(Session { user, .. }): Extension<Session>,
    body: Body,
) -> Result<(Extension<Made>, Json<Page<Trouble>>)> {
    let Acknowledge { troubles: ids, undo } = body.read()?;
    let found = api.troubles.acknowledge(&ids, (!undo).then(|| Acknowledgement { user, time: now() })).await?;
    let name = match found.as_slice() {
        [] => return Err(ApiError::not_found("None of these troubles is open")),
        [only] => Some(only.id()),
        _ => None,
    };
    let causes = found.iter().take(TROUBLES_RECORDED).map(|trouble| (trouble.id(), json!(trouble.cause)));
    let state = json!({"acknowledged": !undo, "count": found.len(), "troubles": serde_json::Map::from_iter(causes)});
    Ok((Extension(Made { name, state }), Json(Page::whole(found))))
}

async fn discard(api: &Api, is_chosen: impl Fn(&Undelivered) -> bool) -> Result<Discarded> {
    let rows = api.troubles.discard(is_chosen).await?;
    Ok((Extension(Made { name: None, state: json!({"discarded_rows": rows}) }), Json(RowCount { rows })))
}

async fn discard_of_object(api: &Api, kind: Kind, name: &str) -> Result<Discarded> {
    api.runtime.catalog().config.object(kind, name).ok_or_else(|| ApiError::no_such(kind, name))?;
    discard(api, |rows| rows.owner() == (kind, name)).await
}

/// Deletes a run's undelivered rows for good.
#[utoipa::path(post, path = "/runs/{id}/discard", tag = "runs", params(("id" = i64, Path), OfElement),
    responses((status = 200, body = RowCount)))]
async fn discard_of_run(api: State, Path(id): Path<RunId>, Query(filter): Query<OfElement>) -> Result<Discarded> {
    api.run(id).await?;
    discard(&api, |rows| rows.id.run == id && filter.element.as_ref().is_none_or(|name| *name == rows.element)).await
}

/// Deletes the undelivered rows of all of a pipeline's runs for good, but for those of jobs.
#[utoipa::path(post, path = "/pipelines/{name}/discard", tag = "runs", params(("name" = String, Path)),
    responses((status = 200, body = RowCount)))]
async fn discard_of_pipeline(api: State, Path(name): Path<String>) -> Result<Discarded> {
    discard_of_object(&api, Kind::Pipelines, &name).await
}

/// Deletes the undelivered rows of all of a job's instances for good.
#[utoipa::path(post, path = "/jobs/{name}/discard", tag = "jobs", params(("name" = String, Path)),
    responses((status = 200, body = RowCount)))]
async fn discard_of_job(api: State, Path(name): Path<String>) -> Result<Discarded> {
    discard_of_object(&api, Kind::Jobs, &name).await
}
