//! Seeing, setting and resetting a pipeline's cursor.

use axum::Json;
use axum::http::StatusCode;
use heddle_model::{ElementStatus, Kind, Pipeline, PipelineState, Problem};
use heddle_runner::Cursor;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Body, Path};
use super::{Api, ApiError, Result, Shared, State};
use crate::now;
use crate::store::{CursorKey, SavedCursor};

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(get_state, put_state, delete_state))
}

fn find(api: &Api, name: &str) -> Result<(CursorKey, Pipeline)> {
    let config = &api.runtime.catalog().config;
    let pipeline = config.pipelines.get(name).ok_or_else(|| ApiError::no_such(Kind::Pipelines, name))?;
    Ok((CursorKey::of(name, pipeline, config), pipeline.clone()))
}

#[utoipa::path(get, path = "/pipelines/{name}/state", tag = "pipelines", params(("name" = String, Path)),
    responses((status = 200, body = PipelineState)))]
async fn get_state(api: State, Path(name): Path<String>) -> Result<Json<PipelineState>> {
    let (key, pipeline) = find(&api, &name)?;
    let counts = |SavedCursor { cursor, holds, .. }: &SavedCursor| {
        let is_of_column = pipeline.is_streaming() || Some(cursor.column.as_str()) == pipeline.from.cursor();
        // Whether a newer one still fits, only a run finds out.
        (*holds || cursor.began_at().is_some()) && is_of_column && !cursor.value.is_empty()
    };
    let saved = api.store.cursor(&key).await?.filter(counts);
    let (cursor, saved_at) = saved.map(|saved| (saved.cursor.value, saved.saved_at)).unzip();
    Ok(Json(PipelineState { cursor, saved_at }))
}

/// The next run reads the rows from this value on. While the pipeline runs, the answer is 409.
#[utoipa::path(put, path = "/pipelines/{name}/state", tag = "pipelines", params(("name" = String, Path)),
    request_body = PipelineState, responses((status = 200, body = PipelineState)))]
async fn put_state(api: State, Path(name): Path<String>, body: Body) -> Result<Json<PipelineState>> {
    let mut state = body.object();
    if let Some(number) = state.get_mut("cursor").filter(|cursor| cursor.is_i64() || cursor.is_u64()) {
        *number = number.to_string().into();
    }
    let PipelineState { cursor, .. } = Body(Some(state)).read()?;
    let (key, pipeline) = find(&api, &name)?;
    let Pipeline { from, labels, .. } = &pipeline;
    let cursor = match (cursor, from.cursor()) {
        (None, _) => None,
        _ if pipeline.has_tables() => {
            return Err(ApiError::conflict("Each table has a cursor of its own; those can only be reset"));
        }
        _ if !labels.is_empty() && api.runtime.catalog().config.is_local(&from.source) => {
            return Err(ApiError::conflict(
                "Each collector has its own copy of this source, and its own cursor; those can only be reset",
            ));
        }
        (Some(value), Some(column)) if !value.trim().is_empty() => {
            let saved = api.store.cursor(&key).await?.map(|saved| saved.cursor);
            let order = Cursor::set(column, &value, saved.as_ref(), now().0);
            Some(order.map_err(|problem| vec![Problem::error("cursor", problem)])?)
        }
        (Some(_), Some(_)) => return Err(vec![Problem::error("cursor", "must be a value, or null to reset it")].into()),
        (Some(_), None) => {
            return Err(vec![Problem::error("cursor", "cannot be set: the pipeline's origin has no `cursor`")].into());
        }
    };
    set(&api, &name, cursor).await?;
    get_state(api, Path(name)).await
}

/// The next run reads all rows, or asks if that would double those of a table or a file.
#[utoipa::path(delete, path = "/pipelines/{name}/state", tag = "pipelines", params(("name" = String, Path)), responses((status = 204)))]
async fn delete_state(api: State, Path(name): Path<String>) -> Result<StatusCode> {
    set(&api, &name, None).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn set(api: &Api, name: &str, cursor: Option<Cursor>) -> Result<()> {
    let (key, pipeline) = find(api, name)?;
    let running_in = {
        let live_state = api.runtime.live_state.borrow();
        let runs_it = |id| {
            live_state
                .elements(id)
                .into_iter()
                .flatten()
                .any(|one| heddle_model::pipeline_name(&one.name) == name && one.status == ElementStatus::Running)
        };
        live_state.runs_under_way().filter(|run| run.job.is_none()).map(|run| run.id).find(|id| runs_it(*id))
    };
    match (running_in, cursor) {
        (Some(run), _) => Err(ApiError::conflict(format!(
            "The pipeline is running in run {run}, which will save a cursor of its own"
        ))),
        (None, Some(cursor)) => Ok(api.store.set_cursor(key, &cursor, now()).await?),
        (None, None) => Ok(api.store.reset_cursors(key, &pipeline, now()).await?),
    }
}
