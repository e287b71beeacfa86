//! An API on loopback that notes what reaches it, and can hold requests until a test lets them go.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::support::{Bench, until};

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    pub uri: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn key(&self) -> String {
        self.header("idempotency-key").to_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub fn id(&self) -> u64 {
        self.json()["id"].as_u64().unwrap_or_default()
    }

    /// The number that a parameter of its query has, or 0.
    pub fn number(&self, name: &str) -> u64 {
        let query = self.uri.split_once('?').unwrap_or_default().1;
        query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse().ok()).unwrap_or_default()
    }
}

type Rule<T> = Arc<dyn Fn(&Seen) -> T + Send + Sync>;

pub struct FarEnd {
    pub url: String,
    arrived: Mutex<Vec<Seen>>,
    accepted: Mutex<Vec<Seen>>,
    pub open: AtomicUsize,
    pub peak: AtomicUsize,
    holds: watch::Sender<Rule<bool>>,
    answers: Mutex<Rule<Response>>,
}

struct Open<'a>(&'a AtomicUsize);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl FarEnd {
    pub async fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let far_end = Arc::new(Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            arrived: Mutex::default(),
            accepted: Mutex::default(),
            open: 0.into(),
            peak: 0.into(),
            holds: watch::Sender::new(Arc::new(|_| false)),
            answers: Mutex::new(Arc::new(|_| ().into_response())),
        });
        let own = far_end.clone();
        let handle = async move |method, uri: Uri, headers, body| {
            own.handle(Seen { method, uri: uri.to_string(), headers, body }).await
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
        far_end
    }

    /// As the bench's source `api`.
    pub async fn of(bench: &mut Bench) -> Arc<Self> {
        let far_end = Self::start().await;
        bench.source("api", json!({"kind": "http", "url": far_end.url}));
        far_end
    }

    async fn handle(&self, seen: Seen) -> Response {
        self.arrived.lock().unwrap().push(seen.clone());
        self.peak.fetch_max(self.open.fetch_add(1, SeqCst) + 1, SeqCst);
        let _open = Open(&self.open);
        self.holds.subscribe().wait_for(|holds| !holds(&seen)).await.unwrap();
        let response = self.answers.lock().unwrap()(&seen);
        self.accepted.lock().unwrap().extend(response.status().is_success().then_some(seen));
        response
    }

    pub fn answer<R: IntoResponse>(&self, rule: impl Fn(&Seen) -> R + Send + Sync + 'static) {
        *self.answers.lock().unwrap() = Arc::new(move |seen| rule(seen).into_response());
    }

    /// Requests wait for as long as the latest rule is true of them.
    pub fn hold(&self, rule: impl Fn(&Seen) -> bool + Send + Sync + 'static) {
        self.holds.send_replace(Arc::new(rule));
    }

    pub fn release(&self) {
        self.hold(|_| false);
    }

    pub async fn until_open(&self, count: usize) {
        until(async || self.open.load(SeqCst) == count).await;
    }

    pub async fn until_accepted(&self, count: usize) {
        until(async || self.accepted.lock().unwrap().len() == count).await;
    }

    /// Takes the requests since the last call, in the order in which they came.
    pub fn arrived(&self) -> Vec<Seen> {
        std::mem::take(&mut self.arrived.lock().unwrap())
    }

    /// Takes the requests that were answered with success since the last call, in the order of their answers.
    pub fn accepted(&self) -> Vec<Seen> {
        std::mem::take(&mut self.accepted.lock().unwrap())
    }
}

pub fn ids(requests: &[Seen]) -> Vec<u64> {
    requests.iter().map(Seen::id).collect()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}
