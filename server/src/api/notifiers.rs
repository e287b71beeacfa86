//! How notifiers fare.

use std::time::Instant;

use axum::{Extension, Json};
use heddle_model::{ConnectionTest, Kind, Notifier, NotifierStatus, Session};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Body, Path};
use super::trials::with_draft;
use super::{ApiError, Result, Shared, State};

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(notifier_status)).routes(routes!(test_notifier))
}

#[utoipa::path(get, path = "/notifiers/{name}/status", tag = "notifiers", params(("name" = String, Path)),
    responses((status = 200, body = NotifierStatus)))]
async fn notifier_status(api: State, Path(name): Path<String>) -> Result<Json<NotifierStatus>> {
    api.runtime.catalog().config.notifiers.get(&name).ok_or_else(|| ApiError::no_such(Kind::Notifiers, &name))?;
    Ok(Json(api.post.status(&name).await?))
}

/// Sends a test through the notifier in the body, or else through the stored one.
#[utoipa::path(post, path = "/notifiers/{name}/test", tag = "notifiers", params(("name" = String, Path)),
    request_body = Option<Notifier>, responses((status = 200, body = ConnectionTest)))]
async fn test_notifier(
    api: State,
    Extension(caller): Extension<Session>,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<ConnectionTest>> {
    let config = with_draft(&api, &caller, Kind::Notifiers, &name, body)?;
    let notifier = config.notifiers.get(&name).ok_or_else(|| ApiError::no_such(Kind::Notifiers, &name))?;
    let began = Instant::now();
    let sent = api.post.test(&name, notifier).await;
    let message = sent.as_ref().map_or_else(|error| format!("{error:#}"), |()| "The test was delivered".to_owned());
    Ok(Json(ConnectionTest { ok: sent.is_ok(), message, seconds: began.elapsed().as_secs_f64() }))
}
