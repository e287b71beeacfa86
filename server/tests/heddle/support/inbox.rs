use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::Value;

/// An HTTP API that takes rows, and remembers each request that it accepted.
#[derive(Clone)]
pub struct Inbox {
    pub url: String,
    accepted: Arc<Mutex<Vec<Delivery>>>,
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub row: Value,
    pub key: String,
}

impl Inbox {
    /// `refusal` may turn a request down.
    pub async fn start(refusal: impl Fn(&Delivery) -> Option<Response> + Clone + Send + Sync + 'static) -> Self {
        let accepted = Arc::<Mutex<Vec<Delivery>>>::default();
        let log = accepted.clone();
        let take = async move |headers: HeaderMap, body: Bytes| {
            let key = headers["idempotency-key"].to_str().unwrap().to_owned();
            let delivery = Delivery { row: serde_json::from_slice(&body).unwrap(), key };
            refusal(&delivery).unwrap_or_else(|| {
                log.lock().unwrap().push(delivery);
                StatusCode::NO_CONTENT.into_response()
            })
        };
        Self { url: super::serve(Router::new().fallback(take)).await, accepted }
    }

    pub fn count(&self) -> usize {
        self.accepted.lock().unwrap().len()
    }

    pub fn accepted(&self) -> Vec<Delivery> {
        self.accepted.lock().unwrap().clone()
    }
}
