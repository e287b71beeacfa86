use std::collections::BTreeSet;
use std::time::Duration;

use heddle_model::{BulkQueue, Ci};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Postgres, Server, TOKEN, until};

/// Sends numbered events and bulks without end, whatever becomes of the server, and notes which were acknowledged.
pub struct Traffic {
    target: watch::Sender<Option<String>>,
    events: Stream,
    bulks: Stream,
}

struct Stream {
    acknowledged: watch::Receiver<BTreeSet<i64>>,
    task: JoinHandle<()>,
}

impl Stream {
    fn start(
        target: watch::Receiver<Option<String>>,
        route: &'static str,
        pause: Duration,
        body: fn(i64) -> Value,
    ) -> Self {
        let (note, acknowledged) = watch::channel(BTreeSet::new());
        let http = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(3)).build().unwrap();
        let send = async move {
            for n in 1.. {
                let Some(url) = target.borrow().clone() else { return };
                let reply = http.post(format!("{url}/api/v1{route}")).bearer_auth(TOKEN).json(&body(n)).send().await;
                if reply.is_ok_and(|reply| reply.status().is_success()) {
                    note.send_modify(|all| _ = all.insert(n));
                }
                tokio::time::sleep(pause).await;
            }
        };
        Self { acknowledged, task: tokio::spawn(send) }
    }
}

impl Traffic {
    /// What it needs. The events land in the table `events` of that database, which is the warehouse.
    pub fn tables(warehouse: &Postgres) -> Value {
        json!({
            "settings": {"warehouse": "dw"},
            "sources": {"dw": {"kind": "postgres", "url": warehouse.url}},
            "pipelines": {"events": {}},
            "gateways": {"intake": {"kind": "http", "pipeline": "events"}},
            "ci_types": {"host": {"identify_by": [["n"]]}},
        })
    }

    pub fn to(server: &Server) -> Self {
        let target = watch::Sender::new(Some(server.url.clone()));
        let bulk = |n| json!({"cis": [{"type": "host", "attributes": {"n": n}}]});
        Self {
            events: Stream::start(
                target.subscribe(),
                "/gateways/intake/events",
                Duration::from_millis(10),
                |n| json!({"n": n}),
            ),
            bulks: Stream::start(target.subscribe(), "/topology/bulks", Duration::from_millis(50), bulk),
            target,
        }
    }

    pub fn turn_to(&self, server: &Server) {
        self.target.send_replace(Some(server.url.clone()));
    }

    /// The events and the bulks.
    pub fn acknowledged(&self) -> [BTreeSet<i64>; 2] {
        [&self.events, &self.bulks].map(|stream| stream.acknowledged.borrow().clone())
    }

    /// Waits until a few more of each are acknowledged.
    pub async fn flows(&self) {
        let counts = || [&self.events, &self.bulks].map(|stream| stream.acknowledged.borrow().len());
        let [events, bulks] = counts();
        until("traffic to flow", async || (counts()[0] >= events + 5 && counts()[1] >= bulks + 3).then_some(())).await;
    }

    pub async fn stop(mut self) -> [BTreeSet<i64>; 2] {
        self.target.send_replace(None);
        for stream in [&mut self.events, &mut self.bulks] {
            (&mut stream.task).await.unwrap();
        }
        self.acknowledged()
    }
}

impl Server {
    /// Waits for the queues to empty, and fails unless all that was acknowledged has arrived, and once.
    pub async fn has_all(&self, [events, bulks]: &[BTreeSet<i64>; 2], stored_events: impl AsyncFnOnce() -> Vec<i64>) {
        let status = self
            .gateway("intake", |status| status.accepted == status.processed + status.failed && status.active == 0)
            .await;
        assert_eq!(status.failed, 0);
        until("DataIn", async || (self.get::<BulkQueue>("/topology/queue").await.bulks == 0).then_some(())).await;
        let hosts = self
            .all::<Ci>("/topology/cis")
            .await
            .iter()
            .map(|ci| json!(ci)["attributes"]["n"].as_i64().unwrap())
            .collect();
        for (what, acknowledged, stored) in [("events", events, stored_events().await), ("bulks", bulks, hosts)] {
            let distinct = BTreeSet::from_iter(stored.iter().copied());
            assert_eq!(distinct.len(), stored.len(), "{what} were doubled");
            assert_eq!(Vec::from_iter(acknowledged.difference(&distinct)), [&0; 0], "{what} were lost");
        }
    }
}
