//! Jobs: their status, their offsets, and the orders that users give.

use axum::Json;
use axum::http::StatusCode;
use heddle_engine::JobOrder;
use heddle_model::{JobPhase, JobStatus, Kind, Offset, Page};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Paging, Path};
use super::{Api, ApiError, Result, Shared, State};
use crate::runtime::News;
use crate::store::CursorKey;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(job_status))
        .routes(routes!(start_job))
        .routes(routes!(stop_job))
        .routes(routes!(balance_job))
        .routes(routes!(synchronize_job))
        .routes(routes!(move_job))
        .routes(routes!(give_up_job))
        .routes(routes!(job_offsets, reset_job_offsets))
}

fn pipeline_of(api: &Api, name: &str) -> Result<String> {
    let job = api.runtime.catalog().config.jobs.get(name).cloned();
    job.map(|job| job.pipeline).ok_or_else(|| ApiError::no_such(Kind::Jobs, name))
}

fn status_of(api: &Api, name: &str) -> Result<JobStatus> {
    pipeline_of(api, name)?;
    Ok(api.runtime.live_state.borrow().job(name).cloned().unwrap_or_default())
}

/// Returns once the order is stored.
async fn give(api: &Api, name: String, order: JobOrder) -> Result<Json<JobStatus>> {
    pipeline_of(api, &name)?;
    let given = api.runtime.ask(|done| News::Job { name: name.clone(), order, done });
    api.runtime.while_well(given).await?.map_err(ApiError::conflict)?;
    status_of(api, &name).map(Json)
}

#[utoipa::path(get, path = "/jobs/{name}/status", tag = "jobs", params(("name" = String, Path)),
    responses((status = 200, body = JobStatus)))]
async fn job_status(api: State, Path(name): Path<String>) -> Result<Json<JobStatus>> {
    status_of(&api, &name).map(Json)
}

/// Places its instances, or queues them. Starting a job that is active changes nothing.
#[utoipa::path(post, path = "/jobs/{name}/start", tag = "jobs", params(("name" = String, Path)),
    responses((status = 200, body = JobStatus)))]
async fn start_job(api: State, Path(name): Path<String>) -> Result<Json<JobStatus>> {
    give(&api, name, JobOrder::Start).await
}

/// Its instances stop and keep their offsets.
#[utoipa::path(post, path = "/jobs/{name}/stop", tag = "jobs", params(("name" = String, Path)),
    responses((status = 200, body = JobStatus)))]
async fn stop_job(api: State, Path(name): Path<String>) -> Result<Json<JobStatus>> {
    give(&api, name, JobOrder::Stop).await
}

/// Moves a failover job's instances to collectors that run at least two pipelines fewer.
#[utoipa::path(post, path = "/jobs/{name}/balance", tag = "jobs", params(("name" = String, Path)),
    responses((status = 200, body = JobStatus)))]
async fn balance_job(api: State, Path(name): Path<String>) -> Result<Json<JobStatus>> {
    give(&api, name, JobOrder::Balance).await
}

/// Brings the instances in line with the job, its pipeline, its sources and the collectors' labels.
#[utoipa::path(post, path = "/jobs/{name}/synchronize", tag = "jobs", params(("name" = String, Path)),
    responses((status = 200, body = JobStatus)))]
async fn synchronize_job(api: State, Path(name): Path<String>) -> Result<Json<JobStatus>> {
    give(&api, name, JobOrder::Synchronize).await
}

/// Starts the instances that wait for a collector in `stranded_on` elsewhere, without their offsets. With none, 409.
#[utoipa::path(post, path = "/jobs/{name}/move", tag = "jobs", params(("name" = String, Path)),
    responses((status = 200, body = JobStatus)))]
async fn move_job(api: State, Path(name): Path<String>) -> Result<Json<JobStatus>> {
    give(&api, name, JobOrder::Move).await
}

/// Takes the instances on offline collectors as ended. Such a collector drops them when it returns. With none, 409.
#[utoipa::path(post, path = "/jobs/{name}/give_up", tag = "jobs", params(("name" = String, Path)),
    responses((status = 200, body = JobStatus)))]
async fn give_up_job(api: State, Path(name): Path<String>) -> Result<Json<JobStatus>> {
    give(&api, name, JobOrder::GiveUp).await
}

#[utoipa::path(get, path = "/jobs/{name}/offsets", tag = "jobs", params(("name" = String, Path), Paging),
    responses((status = 200, body = Page<Offset>)))]
async fn job_offsets(api: State, Path(name): Path<String>, paging: Paging) -> Result<Json<Page<Offset>>> {
    let offsets = api.store.offsets(&pipeline_of(&api, &name)?, &name).await?;
    Ok(Json(paging.of(offsets, |offset| offset)))
}

/// The next start reads from the beginning. Unless the job is inactive, the answer is 409.
#[utoipa::path(delete, path = "/jobs/{name}/offsets", tag = "jobs", params(("name" = String, Path)), responses((status = 204)))]
async fn reset_job_offsets(api: State, Path(name): Path<String>) -> Result<StatusCode> {
    if status_of(&api, &name)?.status != JobPhase::Inactive {
        return Err(ApiError::conflict("Stop the job first, since its instances would save offsets of their own"));
    }
    let (of, config) = (pipeline_of(&api, &name)?, api.runtime.catalog().config.clone());
    if let Some(pipeline) = config.pipelines.get(&of) {
        let key = CursorKey { job: name.clone(), ..CursorKey::of(&of, pipeline, &config) };
        api.store.reset_cursors(key, pipeline, crate::now()).await?;
    }
    give(&api, name, JobOrder::ForgetOffsets).await.map(|_| StatusCode::NO_CONTENT)
}
