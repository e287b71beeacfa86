//! Advice on a run, what runs have shown, and the decisions of `auto`.

use axum::{Extension, Json};
use heddle_model::{
    Advice, ApplyChanges, History, Kind, Page, RunId, Session, Speed, TriggerEffect, Tuning, UsageSample,
};
use serde::Deserialize;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::access::require_for_change;
use super::extract::{Body, Paging, Path, Query};
use super::{ApiError, Result, Shared, State};
use crate::catalog::Catalog;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(get_advice))
        .routes(routes!(apply_limits))
        .routes(routes!(get_usage))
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

/// Makes a suggestion's changes, all or none, and says what they do to each trigger that they concern.
#[utoipa::path(post, path = "/triggers/{name}/limits", tag = "tuning", params(("name" = String, Path)),
    request_body = ApplyChanges, responses((status = 200, body = Page<TriggerEffect>)))]
async fn apply_limits(
    api: State,
    Extension(caller): Extension<Session>,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<Page<TriggerEffect>>> {
    let ApplyChanges { changes, dry_run } = body.read()?;
    let edit = |catalog: &Catalog| {
        if !catalog.config.triggers.contains_key(&name) {
            return Err(ApiError::no_such(Kind::Triggers, &name));
        }
        let config = crate::advice::changed(&catalog.config, &name, &changes)?;
        require_for_change(&caller, &catalog.config, &config).map(|()| (catalog.with(config), catalog.config.clone()))
    };
    let (after, before) = match dry_run {
        true => tokio::task::block_in_place(|| edit(&api.runtime.catalog()))
            .map(|(after, before)| (after.into(), before))?,
        false => api.runtime.edit(&api.vault, &caller.user, edit).await?,
    };
    Ok(Json(Page::whole(crate::advice::effects(&name, &changes, [before, after.config.clone()], &api.store).await?)))
}

/// The source's threads in use, its limit in force and its health during the last day, oldest first.
#[utoipa::path(get, path = "/sources/{name}/usage", tag = "sources", params(("name" = String, Path)),
    responses((status = 200, body = Page<UsageSample>)))]
async fn get_usage(api: State, Path(name): Path<String>) -> Result<Json<Page<UsageSample>>> {
    let config = api.runtime.catalog().config.clone();
    if !config.sources.contains_key(&name) {
        return Err(ApiError::no_such(Kind::Sources, &name));
    }
    Ok(Json(Page::whole(api.store.usage(config.id(Kind::Sources, &name), crate::now()).await?)))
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
