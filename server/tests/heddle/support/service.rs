use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Query;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Json, Router};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

/// How a service behaves under load.
#[derive(Clone, Copy)]
pub struct Model {
    /// What a request takes alone, unless its query has `ms`.
    pub milliseconds: f64,
    /// The deviation of the logarithm of that.
    pub noise: f64,
    /// So many are served at once, and the others queue.
    pub workers: usize,
    /// How many times longer each takes, by how many times the knee are being served.
    pub slowdown: fn(f64) -> f64,
    pub knee: usize,
    /// With so many in flight, it answers 429 and asks for a second's pause.
    pub refuses_at: usize,
}

impl Model {
    pub fn taking(milliseconds: f64) -> Self {
        Self { milliseconds, noise: 0.0, workers: usize::MAX, slowdown: |_| 1.0, knee: 1, refuses_at: usize::MAX }
    }
}

/// What a service has seen since it was last asked.
#[derive(Default)]
pub struct Served {
    pub answered: usize,
    pub refused: usize,
    /// How many were in flight as each arrived, with itself.
    pub loads: Vec<usize>,
}

/// An HTTP API on loopback that follows a model.
#[derive(Clone)]
pub struct Service {
    pub url: String,
    pub model: Arc<Mutex<Model>>,
    pub served: Arc<Mutex<Served>>,
}

#[derive(serde::Deserialize)]
struct Asked {
    ms: Option<f64>,
}

type Request = (Option<f64>, oneshot::Sender<()>);

impl Service {
    pub async fn start(model: Model) -> Self {
        let (sender, requests) = mpsc::unbounded_channel::<Request>();
        let answer = async move |Query(asked): Query<Asked>, _body: String| {
            let (done, answered) = oneshot::channel();
            sender.send((asked.ms, done)).unwrap();
            match answered.await {
                Ok(()) => Json(json!([{"id": 1}])).into_response(),
                Err(_) => (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")]).into_response(),
            }
        };
        let url = super::serve(Router::new().fallback(answer)).await;
        let service = Self { url, model: Arc::new(model.into()), served: Arc::default() };
        tokio::spawn(service.clone().work(requests));
        service
    }

    pub fn take(&self) -> Served {
        std::mem::take(&mut self.served.lock().unwrap())
    }

    async fn work(self, mut requests: mpsc::UnboundedReceiver<Request>) {
        // Those being served, by the `progress` at which each ends.
        let (mut queued, mut serving) = (VecDeque::<Request>::new(), VecDeque::<(f64, oneshot::Sender<()>)>::new());
        let (mut progress, mut since, mut luck) = (0.0, Instant::now(), fastrand::Rng::with_seed(1));
        loop {
            let model = *self.model.lock().unwrap();
            while serving.len() < model.workers
                && let Some((asked, done)) = queued.pop_front()
            {
                let normal = (-2.0 * (1.0 - luck.f64()).ln()).sqrt() * (std::f64::consts::TAU * luck.f64()).cos();
                let work = asked.unwrap_or(model.milliseconds) * (model.noise * (normal - model.noise / 2.0)).exp();
                let end = progress + work / 1_000.0;
                serving.insert(serving.partition_point(|(other, _)| *other <= end), (end, done));
            }
            let factor = (model.slowdown)(serving.len().max(1) as f64 / model.knee as f64);
            let rest = serving.front().map_or(3_600.0, |(end, _)| (end - progress).max(0.0) * factor);
            let arrived = tokio::select! {
                request = requests.recv() => Some(request.unwrap()),
                () = sleep_until(since + Duration::from_secs_f64(rest)) => None,
            };
            let now = Instant::now();
            progress += (now - std::mem::replace(&mut since, now)).as_secs_f64() / factor;
            let mut served = self.served.lock().unwrap();
            while let Some((_, done)) = serving.pop_front_if(|(end, _)| *end <= progress) {
                served.answered += usize::from(done.send(()).is_ok());
            }
            match arrived {
                Some(_) if queued.len() + serving.len() >= model.refuses_at => served.refused += 1,
                Some(request) => {
                    queued.push_back(request);
                    served.loads.push(queued.len() + serving.len());
                }
                None => {}
            }
        }
    }
}
