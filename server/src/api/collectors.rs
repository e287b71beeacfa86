//! Collectors: their status, their tokens, and the connection that each makes.

use axum::Json;
use axum::extract::ws::WebSocketUpgrade;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use heddle_model::{CollectorSample, CollectorStatus, IssuedToken, Kind, Page, Scope};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::{bearer, text};
use super::extract::Path;
use super::{Api, ApiError, Result, Shared, State};
use crate::collector::{MAX_MESSAGE_BYTES, Session};
use crate::vault::{digest, random_token};

/// Most messages are a report, and there may be thousands of connections.
const READ_BUFFER_BYTES: usize = 4 << 10;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(collector_status))
        .routes(routes!(collector_history))
        .routes(routes!(issue_collector_token, revoke_collector_token))
}

/// They check for themselves who calls.
pub fn own_routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(connect_collector))
}

#[utoipa::path(get, path = "/collectors/{name}/status", tag = "collectors", params(("name" = String, Path)),
    responses((status = 200, body = CollectorStatus)))]
async fn collector_status(api: State, Path(name): Path<String>, headers: HeaderMap) -> Result<Json<CollectorStatus>> {
    let status = api.runtime.live_state.borrow().collector(&name).cloned();
    let mut status = status.ok_or_else(|| ApiError::no_such(Kind::Collectors, &name))?;
    // Until a collector has said by which URL it knows the server.
    if api.is_public_url_given {
        status.url = format!("{}/collectors/{name}", api.public_url);
    } else if status.url.is_empty() {
        let scheme = text(&headers, "x-forwarded-proto").unwrap_or("http");
        let host = text(&headers, "x-forwarded-host").or(text(&headers, "host")).unwrap_or_default();
        status.url = format!("{scheme}://{host}{}/collectors/{name}", api.base_path);
    }
    Ok(Json(status))
}

/// Its last 300 readings, oldest first.
#[utoipa::path(get, path = "/collectors/{name}/history", tag = "collectors", params(("name" = String, Path)),
    responses((status = 200, body = Page<CollectorSample>)))]
async fn collector_history(api: State, Path(name): Path<String>) -> Result<Json<Page<CollectorSample>>> {
    let samples = api.runtime.live_state.borrow().samples(&name);
    samples.map(Page::whole).map(Json).ok_or_else(|| ApiError::no_such(Kind::Collectors, &name))
}

/// A token that lets a process connect as this collector, and do nothing else. It revokes the one before.
#[utoipa::path(post, path = "/collectors/{name}/token", tag = "collectors", params(("name" = String, Path)),
    responses((status = 201, body = IssuedToken)))]
async fn issue_collector_token(api: State, Path(name): Path<String>) -> Result<(StatusCode, Json<IssuedToken>)> {
    let token = random_token();
    set_token(&api, &name, Some(digest(&token))).await?;
    Ok((StatusCode::CREATED, Json(IssuedToken { token })))
}

/// Also ends the collector's connection.
#[utoipa::path(delete, path = "/collectors/{name}/token", tag = "collectors", params(("name" = String, Path)),
    responses((status = 204)))]
async fn revoke_collector_token(api: State, Path(name): Path<String>) -> Result<StatusCode> {
    set_token(&api, &name, None).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn set_token(api: &Api, name: &str, token_hash: Option<String>) -> Result<()> {
    if !api.runtime.catalog().config.collectors.contains_key(name) {
        return Err(ApiError::no_such(Kind::Collectors, name));
    }
    let had_one = api.store.token(Kind::Collectors, name).await?.is_some();
    api.store.set_token(Kind::Collectors, name, token_hash).await?;
    if had_one {
        api.hub.dismiss(name, "its token was revoked");
    }
    Ok(())
}

/// The WebSocket of `heddle collector`. It takes the collector's own token, or one with the scope.
#[utoipa::path(get, path = "/collectors/{name}/connection", tag = "collectors", params(("name" = String, Path)),
    responses((status = 101)))]
async fn connect_collector(
    api: State,
    Path(name): Path<String>,
    headers: HeaderMap,
    upgrade: std::result::Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response> {
    let own = if api.runtime.catalog().config.collectors.contains_key(&name) {
        api.store.token(Kind::Collectors, &name).await?
    } else {
        None
    };
    let has_own_token = own.is_some() && own == bearer(&headers).map(digest);
    if !has_own_token {
        api.admit(&headers, Scope::Collect).await?;
    }
    let upgrade = upgrade.map_err(|no| ApiError::new(no.status(), no.body_text()))?;
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    Ok(upgrade.read_buffer_size(READ_BUFFER_BYTES).on_upgrade(async move |socket| {
        let Api { hub, runtime, vault, store, spool_folder, .. } = &*api.0;
        let public_url = api.is_public_url_given.then_some(api.public_url.as_str());
        let session =
            Session { name: name.clone(), hub, runtime, vault, store_id: &store.id, public_url, spool_folder };
        // One that has come with its own token is dismissed, with the reason, when that is revoked.
        let admit = || async { if has_own_token { Ok(()) } else { api.admit(&headers, Scope::Collect).await } };
        api.while_admitted(admit, session.run(socket)).await;
    }))
}
