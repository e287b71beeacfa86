//! Advice on a run, what runs have shown, and the decisions of `auto`.

use axum::Json;
use heddle_model::{Advice, History, Kind, Page, RunId, Speed, Tuning};
use serde::Deserialize;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Paging, Path, Query};
use super::{ApiError, Result, Shared, State};

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(get_advice))
        .routes(routes!(get_history))
        .routes(routes!(get_speeds))
        .routes(routes!(list_tunings))
}

/// The limit that cost a run the most time, and the change that would help. While it is under way, the answer is 409.
#[utoipa::path(get, path = "/runs/{id}/advice", tag = "tuning", params(("id" = i64, Path)),
    responses((status = 200, body = Advice)))]
async fn get_advice(api: State, Path(id): Path<RunId>) -> Result<Json<Advice>> {
    let run = api.run(id).await?;
    if !run.status.has_ended() {
        return Err(ApiError::conflict(format!("Run {id} has not ended yet")));
    }
    Ok(Json(crate::advice::of(run, &api.store, api.runtime.catalog().config.clone()).await?))
}

/// How long the trigger's elements take, and how its sources slow down under load, as its last runs have shown.
#[utoipa::path(get, path = "/triggers/{name}/history", tag = "tuning", params(("name" = String, Path)),
    responses((status = 200, body = History)))]
async fn get_history(api: State, Path(name): Path<String>) -> Result<Json<History>> {
    if !api.runtime.catalog().config.triggers.contains_key(&name) {
        return Err(ApiError::no_such(Kind::Triggers, &name));
    }
    Ok(Json(api.store.history(&name).await?))
}

/// Rows per second with each Thread Count that the pipeline's last runs by itself have tried.
#[utoipa::path(get, path = "/pipelines/{name}/speeds", tag = "tuning", params(("name" = String, Path)),
    responses((status = 200, body = Page<Speed>)))]
async fn get_speeds(api: State, Path(name): Path<String>) -> Result<Json<Page<Speed>>> {
    if !api.runtime.catalog().config.pipelines.contains_key(&name) {
        return Err(ApiError::no_such(Kind::Pipelines, &name));
    }
    Ok(Json(Page::whole(api.store.speeds(&name).await?)))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct Whose {
    /// `pipelines` for row threads, `sources`, or `settings` for the gateways' pool.
    kind: Option<Kind>,
    name: Option<String>,
}

/// The latest decisions for each limit that is or has been `auto`.
#[utoipa::path(get, path = "/tunings", tag = "tuning", params(Whose, Paging), responses((status = 200, body = Page<Tuning>)))]
async fn list_tunings(api: State, Query(whose): Query<Whose>, paging: Paging) -> Result<Json<Page<Tuning>>> {
    let tunings = api.store.tunings(whose.kind, whose.name).await?;
    Ok(Json(paging.of(tunings.iter(), Tuning::clone)))
}
