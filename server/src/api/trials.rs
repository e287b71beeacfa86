//! Trying a source or a schedule before it is saved.

use std::sync::Arc;
use std::time::Instant;

use axum::{Extension, Json};
use heddle_model::schedule::{Schedule, time_zone};
use heddle_model::{Config, ConnectionTest, Kind, Problem, ScheduleDraft, SchedulePreview, Session, Source};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::access::require_for_change;
use super::extract::{Body, Path};
use super::{Api, ApiError, Result, Shared, State};
use crate::now;
use crate::runtime::AdHoc;

const FIRINGS_SHOWN: usize = 5;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(test_source))
        .merge(super::previews::routes())
        .merge(super::tables::routes())
        .merge(super::files::routes())
        .routes(routes!(preview_schedule))
}

/// The stored configuration, with the body, if there is one, in the place of the named object.
pub(super) fn with_draft(api: &Api, caller: &Session, kind: Kind, name: &str, body: Body) -> Result<Arc<Config>> {
    let catalog = api.runtime.catalog();
    match body.0 {
        Some(draft) => {
            let config = tokio::task::block_in_place(|| catalog.draft(kind, name, &draft, api.allow_commands))?;
            require_for_change(caller, &catalog.config, &config).map(|()| config.into())
        }
        None => Ok(catalog.config.clone()),
    }
}

/// Connects to the source in the body, or else to the stored one.
#[utoipa::path(post, path = "/sources/{name}/test", tag = "sources", params(("name" = String, Path)),
    request_body = Option<Source>, responses((status = 200, body = ConnectionTest)))]
async fn test_source(
    api: State,
    Extension(caller): Extension<Session>,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<ConnectionTest>> {
    let config = with_draft(&api, &caller, Kind::Sources, &name, body)?;
    let source = config.sources.get(&name).cloned().ok_or_else(|| ApiError::no_such(Kind::Sources, &name))?;
    let runner = api.runtime.runner.clone();
    let test = api.runtime.run_ad_hoc(vec![name], AdHoc::ConnectionTest, |_, stop| async move {
        let started = Instant::now();
        let answer = runner.connectors().test(&source, stop).await;
        let (ok, seconds) = (answer.is_ok(), started.elapsed().as_secs_f64());
        ConnectionTest { ok, message: answer.unwrap_or_else(|error| error.to_string()), seconds }
    });
    Ok(Json(test.await?))
}

/// A cron schedule in words, with its next firings.
#[utoipa::path(post, path = "/schedules/preview", tag = "triggers", request_body = ScheduleDraft,
    responses((status = 200, body = SchedulePreview)))]
async fn preview_schedule(body: Body) -> Result<Json<SchedulePreview>> {
    let draft: ScheduleDraft = body.read()?;
    let zone = time_zone(draft.timezone.as_deref()).map_err(|message| Problem::error("timezone", message));
    let schedule = Schedule::new(&draft.schedule, zone.clone().unwrap_or(jiff::tz::TimeZone::UTC));
    match (schedule.map_err(|message| Problem::error("schedule", message)), zone) {
        (Ok(schedule), Ok(_)) => {
            let next = std::iter::successors(schedule.next_after(now()), |firing| schedule.next_after(*firing));
            Ok(Json(SchedulePreview { in_words: schedule.in_words(), next: next.take(FIRINGS_SHOWN).collect() }))
        }
        (schedule, zone) => Err(schedule.err().into_iter().chain(zone.err()).collect::<Vec<_>>().into()),
    }
}
