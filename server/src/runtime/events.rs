//! What gateways need of the engine.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;

use heddle_engine::CpuLoad;
use heddle_model::GatewayStatus;
use heddle_runner::{Host, ThreadPermit};
use tokio_util::sync::CancellationToken;

use super::host::WorkHost;
use super::{Command, LiveState, Runtime};
use crate::{lock, now};

impl Runtime {
    /// Waits for a thread of the pool and of each source, and for one request to the first. It may be dropped.
    pub async fn event_thread(&self, gateway: String, sources: Vec<String>) -> Box<dyn ThreadPermit> {
        match self.shared.inbox.ask(|granted| Command::EventThread { gateway, sources, granted }).await {
            Ok(permit) => Box::new(permit),
            Err(_) => pending().await,
        }
    }

    /// Heeds rate limits and pauses, for work whose first request to `paid` has been counted.
    pub fn limits_for_events(&self, paid: String) -> Arc<dyn Host> {
        Arc::new(WorkHost::new(None, paid, self.shared.clone(), CancellationToken::new()))
    }

    pub fn is_paused(&self, source: &str) -> bool {
        lock(&self.shared.pauses).get(source).is_some_and(|until| *until > now())
    }

    /// Waits until a window or its health leaves a source no threads.
    pub async fn until_closed(&self, source: &str) {
        let is_closed =
            |live_state: &LiveState| live_state.source(source).is_some_and(|status| status.limit == Some(0));
        let is_gone = self.live_state.clone().wait_for(is_closed).await.is_err();
        if is_gone {
            pending().await
        }
    }

    pub fn report_gateways(&self, statuses: BTreeMap<String, GatewayStatus>, load: Option<CpuLoad>) {
        self.shared.inbox.send(Command::Gateways(statuses, load));
    }

    /// Fires when the server begins to shut down.
    pub fn until_draining(&self) -> CancellationToken {
        self.shared.draining.child_token()
    }

    /// Fires when the server waits no longer for running work.
    pub fn until_interrupted(&self) -> CancellationToken {
        self.shared.interrupt.child_token()
    }

    /// The engine keeps going until this task has ended.
    pub fn spawn_gateway(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.shared.gateways.spawn(task);
    }
}
