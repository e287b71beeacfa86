//! Events by `POST`, on a port of a job's own. An HTTP gateway takes the same requests on the server's port.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use heddle_connector::{
    Condition, Connection, Event, Listener, ListenerContext, MAX_REQUEST_BYTES, RowSource, Surroundings, bind, expand,
};
use heddle_model::Origin;
use heddle_model::connectors::listener;
use heddle_rows::{Error, Result};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// Of the requests that have been read, and wait for their rows to be written.
const MAX_WAITING_BYTES: usize = 4 * MAX_REQUEST_BYTES;
const MAX_EVENTS: usize = 25_000;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const LAST_REPLIES: Duration = Duration::from_secs(1);

struct Endpoint {
    listening: ListenerContext,
    token_digest: Vec<u8>,
    waiting_bytes: Semaphore,
}

pub fn connection() -> Arc<dyn Connection> {
    Arc::new(Webhook)
}

struct Webhook;

impl Connection for Webhook {
    fn source(self: Arc<Self>, from: &Origin, _: Surroundings<'_>) -> Result<RowSource> {
        let address = from.listen_address().unwrap_or_default().0.to_owned();
        let token = from.keys::<listener::Origin>().token.unwrap_or_default();
        Ok(RowSource::Events(Box::new(Port { address, token })))
    }
}

struct Port {
    address: String,
    token: String,
}

#[async_trait]
impl Listener for Port {
    async fn listen(&self, _: &str, _: Option<String>, listening: &ListenerContext) -> Result<()> {
        let token = expand::text(&self.token)?;
        if token.trim().is_empty() {
            return Err(Error::new("`token` is empty, so anyone could send events"));
        }
        let (listener, token_digest) = (bind(&self.address).await?, Sha256::digest(token.trim()).to_vec());
        listening.intake.report(Condition::Listening(Some(listener.local_addr()?.to_string())));
        let waiting_bytes = Semaphore::new(MAX_WAITING_BYTES);
        let endpoint = Arc::new(Endpoint { listening: listening.clone(), token_digest, waiting_bytes });
        let take =
            async move |headers: HeaderMap, body: Body| endpoint.take(&headers, body).await.unwrap_or_else(refusal);
        let routes = Router::new().fallback_service(axum::routing::post(take));
        let stop = &listening.context.stop;
        tokio::select! {
            served = axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned()) => Ok(served?),
            () = async { stop.cancelled().await; tokio::time::sleep(LAST_REPLIES).await } => Ok(()),
        }
    }
}

fn refusal((status, detail): (u16, String)) -> Response {
    let code = StatusCode::from_u16(status).unwrap_or_default();
    let problem = serde_json::json!({"title": code.canonical_reason(), "status": status, "detail": detail});
    let mut response =
        (code, [(header::CONTENT_TYPE, "application/problem+json")], problem.to_string()).into_response();
    if code == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().insert(header::RETRY_AFTER, 1.into());
    }
    response
}

impl Endpoint {
    async fn take(&self, headers: &HeaderMap, body: Body) -> Result<Response, (u16, String)> {
        let login = headers.get(header::AUTHORIZATION).and_then(|login| login.to_str().ok()?.split_once(' '));
        let token = login.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        if token.is_none_or(|token| Sha256::digest(token)[..] != self.token_digest) {
            return Err((401, "Send a valid bearer token".to_owned()));
        }
        let body = timeout(BODY_TIMEOUT, to_bytes(body, MAX_REQUEST_BYTES)).await;
        let body = body.map_err(|_| (408, "The body came too slowly".to_owned()))?;
        let body =
            body.map_err(|_| (413, format!("The body must be whole, and at most {} MiB", MAX_REQUEST_BYTES >> 20)))?;
        let room = self.waiting_bytes.try_acquire_many(body.len().max(16 << 10) as u32);
        let _room = room.map_err(|_| (429, "Too many events wait to be written".to_owned()))?;
        let events = Event::of_request(&body, MAX_EVENTS).map_err(|why| (why.status(), why.to_string()))?;
        let count = events.len();
        self.listening.store(Event::repeatable(events, 0), None).await.map_err(|error| (503, error.message))?;
        Ok((StatusCode::ACCEPTED, axum::Json(serde_json::json!({"events": count}))).into_response())
    }
}
