//! Seeing, setting and resetting a pipeline's cursor.

use axum::Json;
use axum::http::StatusCode;
use heddle_model::{ElementStatus, Kind, Pipeline, PipelineState, Problem};
use heddle_pipeline::Cursor;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Body, Path};
use super::{Api, ApiError, Result, Shared, State};
use crate::now;
use crate::store::CursorKey;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(get_state, put_state, delete_state))
}

fn cursor_column(api: &Api, name: &str) -> Result<Option<String>> {
    let catalog = api.runtime.catalog();
    let pipeline = catalog.config.pipelines.get(name).ok_or_else(|| ApiError::no_such(Kind::Pipelines, name))?;
    Ok(pipeline.from.cursor.clone())
}

#[utoipa::path(get, path = "/pipelines/{name}/state", tag = "pipelines", params(("name" = String, Path)),
    responses((status = 200, body = PipelineState)))]
async fn get_state(api: State, Path(name): Path<String>) -> Result<Json<PipelineState>> {
    let column = cursor_column(&api, &name)?;
    let is_endless = api.runtime.catalog().config.pipelines.get(&name).is_some_and(Pipeline::is_endless);
    let counts = |cursor: &Cursor| !cursor.value.is_empty() && (is_endless || Some(&cursor.column) == column.as_ref());
    let saved = api.store.cursor(&CursorKey::of_pipeline(&name)).await?.filter(|(cursor, _)| counts(cursor));
    let (cursor, saved_at) = saved.map(|(cursor, saved_at)| (cursor.value, saved_at)).unzip();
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
    let cursor = match (cursor, cursor_column(&api, &name)?) {
        (None, _) => None,
        (Some(value), Some(column)) if !value.is_empty() => Some(Cursor { column, value, memo: None }),
        (Some(_), Some(_)) => return Err(vec![Problem::error("cursor", "must be a value, or null to reset it")].into()),
        (Some(_), None) => {
            return Err(vec![Problem::error("cursor", "cannot be set: the pipeline's origin has no `cursor`")].into());
        }
    };
    set(&api, &name, cursor).await?;
    get_state(api, Path(name)).await
}

/// The next run reads all rows.
#[utoipa::path(delete, path = "/pipelines/{name}/state", tag = "pipelines", params(("name" = String, Path)), responses((status = 204)))]
async fn delete_state(api: State, Path(name): Path<String>) -> Result<StatusCode> {
    cursor_column(&api, &name)?;
    set(&api, &name, None).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn set(api: &Api, name: &str, cursor: Option<Cursor>) -> Result<()> {
    let running_in = {
        let board = api.runtime.board.borrow();
        let runs_it = |id| {
            board
                .elements(id, 0)
                .into_iter()
                .flatten()
                .any(|one| one.name == name && one.status == ElementStatus::Running)
        };
        board.runs_under_way().filter(|run| run.job.is_none()).map(|run| run.id).find(|id| runs_it(*id))
    };
    match (running_in, cursor) {
        (Some(run), _) => Err(ApiError::conflict(format!(
            "The pipeline is running in run {run}, which will save a cursor of its own"
        ))),
        (None, Some(cursor)) => Ok(api.store.set_cursor(name, &cursor, now()).await?),
        (None, None) => Ok(api.store.reset_cursors(name, "").await?),
    }
}
