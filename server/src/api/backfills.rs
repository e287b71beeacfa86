//! Planning, starting, cancelling and repeating backfills.

use axum::http::StatusCode;
use axum::{Extension, Json};
use heddle_engine::BackfillState;
use heddle_model::schedule::day_of;
use heddle_model::{
    Backfill, BackfillFiring, BackfillId, BackfillPlan, BackfillRequest, Config, Day, Kind, Page, Problem, RunStatus,
    Session,
};
use serde::Deserialize;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::audit::Made;
use super::extract::{Body, Paging, Path, Query};
use super::{Api, ApiError, Result, Shared, State};
use crate::backfill;

type Accepted = (StatusCode, Extension<Made>, Json<Backfill>);

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(list_backfills, start_backfill))
        .routes(routes!(plan_backfill))
        .routes(routes!(get_backfill))
        .routes(routes!(list_firings))
        .routes(routes!(cancel_backfill))
        .routes(routes!(repeat_backfill))
}

impl Api {
    async fn backfill(&self, id: BackfillId) -> Result<Backfill> {
        let found = self.store.backfill(id, &self.runtime.catalog().config).await?;
        found.ok_or_else(|| ApiError::not_found(format!("There is no backfill {id}")))
    }

    /// The day of the trigger's firing that is due or under way. What it will add is not on record yet.
    fn open_day(&self, trigger: &str, config: &Config) -> Option<Day> {
        let live_state = self.runtime.live_state.borrow();
        let mut own =
            live_state.runs_under_way().filter(|run| run.trigger.as_deref() == Some(trigger) && run.backfill.is_none());
        let time = own
            .next()
            .map(|run| run.scheduled_time)
            .or_else(|| Some(live_state.trigger(trigger)?.pending.as_ref()?.since))?;
        Some(Day(day_of(time, config.triggers.get(trigger)?.timezone.as_deref())))
    }

    async fn planned(&self, trigger: &str, body: Body) -> Result<(BackfillPlan, BackfillState)> {
        let (request, config): (BackfillRequest, _) = (body.read()?, self.runtime.catalog().config.clone());
        config.triggers.get(trigger).ok_or_else(|| ApiError::no_such(Kind::Triggers, trigger))?;
        let times = tokio::task::block_in_place(|| backfill::times(trigger, &request, &config))?;
        if let Some(day) = self.open_day(trigger, &config).filter(|day| (request.from..=request.to).contains(day)) {
            return Err(vec![Problem::error(
                "to",
                format!("takes in {day}, whose own run has not ended; leave that day out, or wait"),
            )]
            .into());
        }
        Ok(backfill::plan(trigger, request, &times, &self.store, &config).await?)
    }

    async fn start_backfill(&self, state: BackfillState) -> Result<Accepted> {
        let started = self.backfill(self.runtime.request_backfill(state).await??).await?;
        let state = serde_json::json!({"backfill": started.id, "from": started.from, "to": started.to, "params": started.params});
        Ok((StatusCode::ACCEPTED, Extension(Made { name: None, state }), Json(started)))
    }
}

/// How many runs a backfill would make, and what it would leave out. It starts nothing.
#[utoipa::path(post, path = "/triggers/{name}/backfills/preview", tag = "backfills", params(("name" = String, Path)),
    request_body = BackfillRequest, responses((status = 200, body = BackfillPlan)))]
async fn plan_backfill(api: State, Path(name): Path<String>, body: Body) -> Result<Json<BackfillPlan>> {
    Ok(Json(api.planned(&name, body).await?.0))
}

/// Makes a run for each firing on some days. If a backfill of the same days has failed or was cancelled, that goes on.
/// While the trigger has one under way, the answer is 409.
#[utoipa::path(post, path = "/triggers/{name}/backfills", tag = "backfills", params(("name" = String, Path)),
    request_body = BackfillRequest, responses((status = 202, body = Backfill)))]
async fn start_backfill(api: State, Path(name): Path<String>, body: Body) -> Result<Accepted> {
    let _turn = api.backfilling.lock().await;
    let state = api.planned(&name, body).await?.1;
    ensure_ended(&state.backfill)?;
    api.start_backfill(state).await
}

/// What is stored of one that is under way is outdated in a moment.
fn ensure_ended(backfill: &Backfill) -> Result<()> {
    match backfill.id != 0 && backfill.ended_at.is_none() {
        true => Err(heddle_engine::Declined::Backfilling(backfill.trigger.clone(), backfill.id).into()),
        false => Ok(()),
    }
}

/// Newest first.
#[utoipa::path(get, path = "/triggers/{name}/backfills", tag = "backfills", params(("name" = String, Path), Paging),
    responses((status = 200, body = Page<Backfill>)))]
async fn list_backfills(api: State, Path(name): Path<String>, paging: Paging) -> Result<Json<Page<Backfill>>> {
    Ok(Json(api.store.backfills(&name, &api.runtime.catalog().config, paging.offset, paging.limit).await?))
}

#[utoipa::path(get, path = "/backfills/{id}", tag = "backfills", params(("id" = i64, Path)), responses((status = 200, body = Backfill)))]
async fn get_backfill(api: State, Path(id): Path<BackfillId>) -> Result<Json<Backfill>> {
    api.backfill(id).await.map(Json)
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct OfStatus {
    status: Option<RunStatus>,
}

/// Oldest first.
#[utoipa::path(get, path = "/backfills/{id}/firings", tag = "backfills", params(("id" = i64, Path), OfStatus, Paging),
    responses((status = 200, body = Page<BackfillFiring>)))]
async fn list_firings(
    api: State,
    Path(id): Path<BackfillId>,
    Query(OfStatus { status }): Query<OfStatus>,
    paging: Paging,
) -> Result<Json<Page<BackfillFiring>>> {
    api.backfill(id).await?;
    let Page { items, next, total } = api.store.backfill_firings(id, status, paging.offset, paging.limit).await?;
    Ok(Json(Page { items: items.into_iter().map(|state| state.firing).collect(), next, total }))
}

/// Also cancels its current run. It ends when that has.
#[utoipa::path(post, path = "/backfills/{id}/cancel", tag = "backfills", params(("id" = i64, Path)), responses((status = 200, body = Backfill)))]
async fn cancel_backfill(
    api: State,
    Path(id): Path<BackfillId>,
    Extension(Session { user, .. }): Extension<Session>,
) -> Result<Json<Backfill>> {
    let was_under_way = api.runtime.cancel_backfill(id, format!("Cancelled by {user}, with its backfill")).await?;
    match api.backfill(id).await? {
        backfill if was_under_way || backfill.status == RunStatus::Cancelled => Ok(Json(backfill)),
        backfill => Err(ApiError::conflict(format!("Backfill {id} has already {}", backfill.status.name()))),
    }
}

/// Runs the firings that have not succeeded, without the elements that have done their work for them.
#[utoipa::path(post, path = "/backfills/{id}/rerun", tag = "backfills", params(("id" = i64, Path)), responses((status = 202, body = Backfill)))]
async fn repeat_backfill(api: State, Path(id): Path<BackfillId>) -> Result<Accepted> {
    let _turn = api.backfilling.lock().await;
    let ended = api.backfill(id).await?;
    ensure_ended(&ended)?;
    if ended.status == RunStatus::Succeeded {
        return Err(ApiError::conflict(format!("Every run of backfill {id} has succeeded")));
    }
    let mut state = api.store.with_firings(ended).await?;
    backfill::leave_out_delivered(&mut state, &api.store, &api.runtime.catalog().config).await?;
    api.start_backfill(state).await
}
