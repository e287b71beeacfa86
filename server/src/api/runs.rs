//! Starting, stopping and reading runs.

use axum::http::StatusCode;
use axum::{Extension, Json};
use heddle_engine::{NewRun, Target};
use heddle_model::{Element, LogLine, Page, Problem, RerunRequest, Run, RunId, RunRequest, RunStatus, Session, Stop};
use serde::Deserialize;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::audit::Made;
use super::extract::{Body, Paging, Path, Query};
use super::{Api, ApiError, Result, Shared, State};
use crate::now;
use crate::store::RunFilter;

type Accepted = (StatusCode, Extension<Made>, Json<Run>);

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(run_trigger))
        .routes(routes!(run_pipeline))
        .routes(routes!(verify_pipeline))
        .routes(routes!(list_runs))
        .routes(routes!(get_run))
        .routes(routes!(list_elements))
        .routes(routes!(list_log_lines))
        .routes(routes!(abort_run))
        .routes(routes!(cancel_run))
        .routes(routes!(rerun))
}

impl Api {
    /// The board knows row counts and waiting reasons that are not worth a write to the store.
    fn run_on_board(&self, id: RunId) -> Option<Run> {
        let mut run = self.runtime.live_state.borrow().run(id)?.clone();
        run.seconds = (run.ended_at.unwrap_or_else(now) - run.created_at).seconds();
        Some(run)
    }

    pub(super) async fn run(&self, id: RunId) -> Result<Run> {
        match self.run_on_board(id) {
            Some(run) => Ok(run),
            None => self.store.run(id).await?.ok_or_else(|| ApiError::not_found(format!("There is no run {id}"))),
        }
    }

    async fn start(&self, new: NewRun) -> Result<Accepted> {
        let mut problems = new.problems(&self.runtime.catalog().config);
        problems.retain(|problem| problem.is_error());
        if !problems.is_empty() {
            return Err(problems.into());
        }
        if let Some(problem) = crate::backfill::would_double(&new, &self.store, &self.runtime.catalog().config).await? {
            return Err(vec![problem].into());
        }
        let id = self.runtime.request_run(new).await??;
        let run = self.run(id).await?;
        let state = serde_json::json!({"run": id, "threads": run.threads, "params": run.params, "at": run.backdated.then_some(run.scheduled_time)});
        Ok((StatusCode::ACCEPTED, Extension(Made { name: None, state }), Json(run)))
    }
}

fn requested(api: &Api, target: Target, body: Body) -> Result<NewRun> {
    Ok(NewRun::requested(target, body.read()?, &api.runtime.catalog().config).map_err(|problem| vec![problem])?)
}

/// Runs a trigger now. While one of its runs is under way, the answer is 409.
#[utoipa::path(post, path = "/triggers/{name}/runs", tag = "runs", params(("name" = String, Path)),
    request_body = Option<RunRequest>, responses((status = 202, body = Run)))]
async fn run_trigger(api: State, Path(name): Path<String>, body: Body) -> Result<Accepted> {
    api.start(requested(&api, Target::Trigger(name), body)?).await
}

/// Starts a run that compares a pipeline's destination with its origin, and writes nothing. The keys that differ are its
/// failed rows.
#[utoipa::path(post, path = "/pipelines/{name}/verify", tag = "runs", params(("name" = String, Path)),
    request_body = Option<RunRequest>, responses((status = 202, body = Run)))]
async fn verify_pipeline(api: State, Path(name): Path<String>, body: Body) -> Result<Accepted> {
    let new = requested(&api, Target::Pipeline(name), body)?.verifying(&api.runtime.catalog().config);
    api.start(new.map_err(ApiError::conflict)?).await
}

/// Runs one pipeline now. If it may not overlap with a run that is under way, the answer is 409.
#[utoipa::path(post, path = "/pipelines/{name}/runs", tag = "runs", params(("name" = String, Path)),
    request_body = Option<RunRequest>, responses((status = 202, body = Run)))]
async fn run_pipeline(api: State, Path(name): Path<String>, body: Body) -> Result<Accepted> {
    api.start(requested(&api, Target::Pipeline(name), body)?).await
}

/// Repeats a run that has ended, with its `params`, its scheduled time and its idempotency keys.
#[utoipa::path(post, path = "/runs/{id}/rerun", tag = "runs", params(("id" = i64, Path)),
    request_body = Option<RerunRequest>, responses((status = 202, body = Run)))]
async fn rerun(api: State, Path(id): Path<RunId>, body: Body) -> Result<Accepted> {
    let (request, run): (RerunRequest, _) = (body.read()?, api.run(id).await?);
    let (force, config) = (request.force, api.runtime.catalog().config.clone());
    let new = crate::rerun::plan(run, request, &api.store, &config).await?.map_err(ApiError::conflict)?;
    if !force && let Some(why) = crate::rerun::hazard(&new, &api.store, &config).await? {
        return Err(vec![Problem::error("force", format!("is required: {why}"))].into());
    }
    api.start(new).await
}

/// Newest first.
#[utoipa::path(get, path = "/runs", tag = "runs", params(RunFilter, Paging), responses((status = 200, body = Page<Run>)))]
async fn list_runs(api: State, Query(filter): Query<RunFilter>, paging: Paging) -> Result<Json<Page<Run>>> {
    let mut page = api.store.runs(&filter, paging.offset, paging.limit).await?;
    for stored in page.items.iter_mut().filter(|run| !run.status.has_ended()) {
        if let Some(live) = api.run_on_board(stored.id).filter(|live| live.status == stored.status) {
            *stored = live;
        }
    }
    Ok(Json(page))
}

#[utoipa::path(get, path = "/runs/{id}", tag = "runs", params(("id" = i64, Path)), responses((status = 200, body = Run)))]
async fn get_run(api: State, Path(id): Path<RunId>) -> Result<Json<Run>> {
    let run = api.run(id).await?;
    Ok(Json(Run { changes: api.topology.changes_of(id).await?, ..run }))
}

/// In name order. Each queued element says what it waits for.
#[utoipa::path(get, path = "/runs/{id}/elements", tag = "runs", params(("id" = i64, Path), Paging),
    responses((status = 200, body = Page<Element>)))]
async fn list_elements(api: State, Path(id): Path<RunId>, paging: Paging) -> Result<Json<Page<Element>>> {
    {
        let live_state = api.runtime.live_state.borrow();
        if let (Some(run), Some(elements)) = (live_state.run(id), live_state.elements(id)) {
            return Ok(Json(paging.of(elements, |element| Element {
                waiting: run.reason(element).cloned().map(Box::new),
                ..element.clone()
            })));
        }
    }
    api.run(id).await?;
    Ok(Json(api.store.elements(id, paging.offset, paging.limit).await?))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OfElement {
    /// Only those of this element.
    pub element: Option<String>,
}

/// Oldest first.
#[utoipa::path(get, path = "/runs/{id}/logs", tag = "runs", params(("id" = i64, Path), OfElement, Paging),
    responses((status = 200, body = Page<LogLine>)))]
async fn list_log_lines(
    api: State,
    Path(id): Path<RunId>,
    Query(filter): Query<OfElement>,
    paging: Paging,
) -> Result<Json<Page<LogLine>>> {
    api.run(id).await?;
    Ok(Json(api.store.log(id, filter.element, paging.offset, paging.limit).await?))
}

/// Starts nothing new, and lets running elements end. In a pipeline's own run, no more rows are handed out.
#[utoipa::path(post, path = "/runs/{id}/abort", tag = "runs", params(("id" = i64, Path)), responses((status = 200, body = Run)))]
async fn abort_run(
    api: State,
    Path(id): Path<RunId>,
    Extension(Session { user, .. }): Extension<Session>,
) -> Result<Json<Run>> {
    stop(&api, id, Stop::Abort, format!("Aborted by {user}")).await
}

/// Also stops the running elements. The run ends when their work really has.
#[utoipa::path(post, path = "/runs/{id}/cancel", tag = "runs", params(("id" = i64, Path)), responses((status = 200, body = Run)))]
async fn cancel_run(
    api: State,
    Path(id): Path<RunId>,
    Extension(Session { user, .. }): Extension<Session>,
) -> Result<Json<Run>> {
    stop(&api, id, Stop::Cancel, format!("Cancelled by {user}")).await
}

async fn stop(api: &Api, id: RunId, stop: Stop, why: String) -> Result<Json<Run>> {
    let was_under_way = api.runtime.stop_run(id, stop, why).await?;
    let run = api.run(id).await?;
    if was_under_way || matches!(run.status, RunStatus::Aborted | RunStatus::Cancelled) {
        return Ok(Json(run));
    }
    Err(ApiError::conflict(format!("Run {id} has already {}", run.status.name())))
}
