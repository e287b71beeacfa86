use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::until;

/// An HTTP API that holds each request until the test lets it go, and counts what it holds.
#[derive(Clone)]
pub struct FarEnd {
    pub url: String,
    state: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    is_open: bool,
    held: Vec<(String, oneshot::Sender<StatusCode>)>,
    /// Each request's path and time, with all the paths that were in flight then.
    arrivals: Vec<(String, Instant, Vec<String>)>,
}

impl Seen {
    fn in_flight(&mut self) -> Vec<String> {
        // A request whose client has hung up is no longer served.
        self.held.retain(|(_, reply)| !reply.is_closed());
        self.held.iter().map(|(path, _)| path.clone()).collect()
    }
}

async fn serve(State(state): State<Arc<Mutex<Seen>>>, uri: Uri) -> (StatusCode, Json<Value>) {
    let (reply, released) = oneshot::channel();
    {
        let mut seen = state.lock().unwrap();
        seen.held.push((uri.path().to_owned(), reply));
        let in_flight = seen.in_flight();
        seen.arrivals.push((uri.path().to_owned(), Instant::now(), in_flight));
        if seen.is_open {
            seen.held.pop();
        }
    }
    (released.await.unwrap_or(StatusCode::OK), Json(json!([{"path": uri.path()}])))
}

impl FarEnd {
    pub async fn start() -> Self {
        let state = Arc::<Mutex<Seen>>::default();
        Self { url: super::serve(Router::new().fallback(serve).with_state(state.clone())).await, state }
    }

    /// A source whose elements' paths start with `/name`.
    pub fn source(&self, name: &str, mut limits: Value) -> Value {
        limits["kind"] = json!("http");
        limits["url"] = json!(format!("{}/{name}", self.url));
        limits
    }

    /// The sorted paths of the requests that are held, once there are exactly `count`.
    pub async fn holding(&self, count: usize) -> Vec<String> {
        let probe = async || Some(self.state.lock().unwrap().in_flight()).filter(|held| held.len() == count);
        let mut held = until(&format!("{count} requests at the far end"), probe).await;
        held.sort();
        held
    }

    pub fn answer(&self, path: &str, status: StatusCode) {
        let mut seen = self.state.lock().unwrap();
        let place = seen.held.iter().position(|(held, _)| held == path).unwrap();
        seen.held.remove(place).1.send(status).unwrap();
    }

    pub fn release(&self, path: &str) {
        self.answer(path, StatusCode::OK);
    }

    /// Answers all requests, now and from now on.
    pub fn open(&self) {
        let mut seen = self.state.lock().unwrap();
        seen.is_open = true;
        seen.held.clear();
    }

    pub fn arrivals(&self) -> Vec<String> {
        self.state.lock().unwrap().arrivals.iter().map(|(path, ..)| path.clone()).collect()
    }

    pub fn arrival_times(&self) -> Vec<Instant> {
        self.state.lock().unwrap().arrivals.iter().map(|(_, time, _)| *time).collect()
    }

    /// The most requests under a prefix that were ever in flight together.
    pub fn peak(&self, prefix: &str) -> usize {
        let seen = self.state.lock().unwrap();
        let together = |paths: &[String]| paths.iter().filter(|path| path.starts_with(prefix)).count();
        seen.arrivals.iter().map(|(.., in_flight)| together(in_flight)).max().unwrap_or(0)
    }
}
