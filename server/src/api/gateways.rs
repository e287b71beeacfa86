//! Gateways: their events, their status, their tokens, and the orders that users give.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use heddle_model::{
    ChosenEvents, EventCount, FailedEvent, GatewayKind, GatewaySample, GatewayStatus, IssuedToken, Kind, Page, Problem,
    Scope, StartGateway,
};
use heddle_runner::{Event, MAX_REQUEST_BYTES};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::auth::bearer;
use super::extract::{Body, Paging, Path};
use super::{Api, ApiError, Result, Shared, State};
use crate::gateway::{Gateway, Objection, Refusal};
use crate::vault::{digest, random_token};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A larger body is parsed where it holds up no other request.
const SMALL_BODY_BYTES: usize = 64 << 10;

/// Unless the queue holds more.
const MAX_EVENTS_IN_A_REQUEST: usize = 25_000;

pub fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(gateway_status))
        .routes(routes!(gateway_history))
        .routes(routes!(start_gateway))
        .routes(routes!(stop_gateway))
        .routes(routes!(failed_events))
        .routes(routes!(replay_events))
        .routes(routes!(discard_events))
        .routes(routes!(issue_gateway_token, revoke_gateway_token))
}

/// They check for themselves who calls.
pub fn own_routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(post_events))
}

impl From<Objection> for ApiError {
    fn from(objection: Objection) -> Self {
        match objection {
            Objection::Conflict(why) => Self::conflict(why),
            Objection::NotStored => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "The order was followed, but the store takes no writes, so a restart of the server would undo it",
            ),
        }
    }
}

async fn find(api: &Api, name: &str) -> Result<Arc<Gateway>> {
    api.gateways.get(name).await?.ok_or_else(|| ApiError::no_such(Kind::Gateways, name))
}

#[utoipa::path(get, path = "/gateways/{name}/status", tag = "gateways", params(("name" = String, Path)),
    responses((status = 200, body = GatewayStatus)))]
async fn gateway_status(api: State, Path(name): Path<String>) -> Result<Json<GatewayStatus>> {
    let status = find(&api, &name).await?.status();
    let waiting = api.runtime.live_state.borrow().gateway(&name).and_then(|shown| shown.waiting.clone());
    Ok(Json(GatewayStatus { waiting: waiting.filter(|_| status.queued > 0), ..status }))
}

/// Its last 300 seconds, oldest first.
#[utoipa::path(get, path = "/gateways/{name}/history", tag = "gateways", params(("name" = String, Path)),
    responses((status = 200, body = Page<GatewaySample>)))]
async fn gateway_history(api: State, Path(name): Path<String>) -> Result<Json<Page<GatewaySample>>> {
    Ok(Json(Page::whole(find(&api, &name).await?.history())))
}

/// Waits up to 2 s for it to run. One that is disabled or stopping gets 409.
#[utoipa::path(post, path = "/gateways/{name}/start", tag = "gateways", params(("name" = String, Path)),
    request_body = Option<StartGateway>, responses((status = 200, body = GatewayStatus)))]
async fn start_gateway(api: State, Path(name): Path<String>, body: Body) -> Result<Json<GatewayStatus>> {
    let (gateway, StartGateway { events }) = (find(&api, &name).await?, body.read()?);
    gateway.start(events.map(|events| events.get().into())).await?;
    Ok(Json(gateway.status()))
}

/// New events are refused at once, active ones finish, and queued ones stay. It stays stopped when the server restarts.
#[utoipa::path(post, path = "/gateways/{name}/stop", tag = "gateways", params(("name" = String, Path)),
    responses((status = 200, body = GatewayStatus)))]
async fn stop_gateway(api: State, Path(name): Path<String>) -> Result<Json<GatewayStatus>> {
    let gateway = find(&api, &name).await?;
    gateway.stop().await?;
    Ok(Json(gateway.status()))
}

/// Oldest first.
#[utoipa::path(get, path = "/gateways/{name}/failed", tag = "gateways", params(("name" = String, Path), Paging),
    responses((status = 200, body = Page<FailedEvent>)))]
async fn failed_events(api: State, Path(name): Path<String>, paging: Paging) -> Result<Json<Page<FailedEvent>>> {
    let gateway = find(&api, &name).await?;
    Ok(Json(api.store.failed_events(gateway.id(), paging.offset, paging.limit).await?))
}

/// Puts failed events back in the queue, with their old numbers and idempotency keys. If one could overwrite a newer
/// event, none is replayed and the answer is 409, unless `force` or `skip_overtaken` is set.
#[utoipa::path(post, path = "/gateways/{name}/replay", tag = "gateways", params(("name" = String, Path)),
    request_body = Option<ChosenEvents>, responses((status = 200, body = EventCount)))]
async fn replay_events(api: State, Path(name): Path<String>, body: Body) -> Result<Json<EventCount>> {
    let ask = |why| {
        let choices =
            "Set `force` to replay all the same, or `skip_overtaken` to replay only the others; or discard it.";
        ApiError::conflict(format!("{why} {choices}")).with_errors(vec![Problem::error("force", why)])
    };
    let gateway = find(&api, &name).await?;
    Ok(Json(EventCount { events: gateway.replay(body.read()?).await?.map_err(ask)? }))
}

/// Deletes failed events for good.
#[utoipa::path(post, path = "/gateways/{name}/discard", tag = "gateways", params(("name" = String, Path)),
    request_body = Option<ChosenEvents>, responses((status = 200, body = EventCount)))]
async fn discard_events(api: State, Path(name): Path<String>, body: Body) -> Result<Json<EventCount>> {
    let (gateway, ChosenEvents { ids, .. }) = (find(&api, &name).await?, body.read()?);
    Ok(Json(EventCount { events: gateway.discard(ids).await? }))
}

/// A token that lets a sender post this gateway's events, and do nothing else. It revokes the one before.
#[utoipa::path(post, path = "/gateways/{name}/token", tag = "gateways", params(("name" = String, Path)),
    responses((status = 201, body = IssuedToken)))]
async fn issue_gateway_token(api: State, Path(name): Path<String>) -> Result<(StatusCode, Json<IssuedToken>)> {
    let token = random_token();
    find(&api, &name).await?.set_token(Some(digest(&token))).await?;
    Ok((StatusCode::CREATED, Json(IssuedToken { token })))
}

#[utoipa::path(delete, path = "/gateways/{name}/token", tag = "gateways", params(("name" = String, Path)),
    responses((status = 204)))]
async fn revoke_gateway_token(api: State, Path(name): Path<String>) -> Result<StatusCode> {
    find(&api, &name).await?.set_token(None).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// One JSON object or an array of them, taken whole or not at all. It takes the gateway's own token, or one
/// with the scope. The answer is 503 unless the gateway is running, and 429 while its queue is full.
#[utoipa::path(post, path = "/gateways/{name}/events", tag = "gateways", params(("name" = String, Path)),
    request_body = Object, responses((status = 202, body = EventCount)))]
async fn post_events(
    api: State,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: axum::body::Body,
) -> Result<Response> {
    let gateway = api.gateways.get(&name).await?;
    match (&gateway, bearer(&headers)) {
        (Some(gateway), Some(token)) if gateway.has_token(&digest(token)).await? => {}
        _ => api.admit(&headers, Scope::Events).await?,
    }
    let gateway = gateway.ok_or_else(|| ApiError::no_such(Kind::Gateways, &name))?;
    if gateway.kind() != GatewayKind::Http {
        return Err(ApiError::conflict(format!("The gateway `{name}` is of the kind {}", gateway.kind().name())));
    }
    let limit = gateway.queue_limit();
    let events = read_events(body, limit.max(MAX_EVENTS_IN_A_REQUEST)).await.inspect_err(|_| gateway.reject(1))?;
    let can_ever_fit = events.len() <= limit;
    let (status, detail) = match gateway.offer(events).await {
        Ok(events) => return Ok((StatusCode::ACCEPTED, Json(EventCount { events })).into_response()),
        Err(Refusal::Full) if !can_ever_fit => (
            StatusCode::TOO_MANY_REQUESTS,
            format!("The gateway's queue holds {limit} events, so send fewer at a time"),
        ),
        Err(Refusal::Full) => {
            (StatusCode::TOO_MANY_REQUESTS, "The gateway's queue has no room for these events".to_owned())
        }
        Err(Refusal::NotRunning(state)) => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("The gateway is not running, but {}", state.name()))
        }
        Err(Refusal::NotStored) => {
            (StatusCode::SERVICE_UNAVAILABLE, "The store takes no writes; the log says why".to_owned())
        }
    };
    Ok(([(header::RETRY_AFTER, "1")], ApiError::new(status, detail)).into_response())
}

async fn read_events(body: axum::body::Body, most: usize) -> Result<Vec<Event>> {
    let too_slow =
        |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, format!("The body took more than {} s", BODY_TIMEOUT.as_secs()));
    let too_large = |_| {
        ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("The body must be whole, and at most {} MiB", MAX_REQUEST_BYTES >> 20),
        )
    };
    let bytes = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_REQUEST_BYTES)).await;
    let bytes = bytes.map_err(too_slow)?.map_err(too_large)?;
    let parse = || Event::of_request(&bytes, most);
    let events = if bytes.len() > SMALL_BODY_BYTES { tokio::task::block_in_place(parse) } else { parse() };
    events.map_err(|why| ApiError::new(StatusCode::from_u16(why.status()).unwrap_or(StatusCode::BAD_REQUEST), why))
}
