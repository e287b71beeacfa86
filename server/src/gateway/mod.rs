//! Event gateways. A listener fills a durable [`queue`], from which [`dispatch`] takes events in [`task`]s, each on one
//! thread of the engine's pool. This file keeps the running gateways in line with the configuration.

mod dispatch;
mod life;
mod outage;
mod plan;
mod queue;
mod read_ahead;
mod replay;
mod task;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use heddle_engine::CpuLoad;
use heddle_model::Kind;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::time::MissedTickBehavior;

pub use self::life::{Gateway, Objection, Refusal};
use self::queue::{GroupCommitter, Queue};
use crate::collector::agent::meter::Meter;
use crate::runtime::Runtime;
use crate::store::{Entry, Store};
use crate::{lock, now};

/// Statuses go to the live feed at each tick, the CPU is read at every second one, and history at every fourth.
const TICK: Duration = Duration::from_millis(250);

/// How many CPUs the server may use, which in a container may be fewer than the machine has.
pub fn cpus() -> u32 {
    std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32)
}

/// What all gateways share.
struct Commons {
    runtime: Runtime,
    store: Store,
    /// Held by the automatic gateway that is starting, so that they start one after another.
    starting: tokio::sync::Mutex<()>,
}

pub struct Gateways {
    commons: Arc<Commons>,
    committer: GroupCommitter,
    known: Mutex<Known>,
    following: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    /// The version of the catalog that these gateways reflect.
    version: Option<i64>,
    /// By name.
    configured: BTreeMap<String, Arc<Gateway>>,
    /// Deleted gateways that have not stopped yet, by ID. One that is declared again meanwhile must not run twice.
    leaving: BTreeMap<String, Arc<Gateway>>,
}

impl Gateways {
    /// Loads the configured gateways, and begins to start the automatic ones.
    pub async fn start(runtime: Runtime, store: Store) -> Result<Arc<Self>> {
        let config = runtime.catalog().config.clone();
        let is_deleted = |id: &&String| !config.gateways.contains_key(config.name_of(Kind::Gateways, id));
        for id in store.unsettled_gateways().await?.iter().filter(is_deleted) {
            store.enter(&[(id, &Entry::Abandon)], now()).await?;
        }
        let (committer, (known, following, starting)) = (GroupCommitter::start(store.clone()), Default::default());
        let gateways =
            Arc::new(Self { commons: Arc::new(Commons { runtime, store, starting }), committer, known, following });
        gateways.follow_catalog().await?;
        tokio::spawn(gateways.clone().tend());
        Ok(gateways)
    }

    /// The gateway of this name, as of the latest edit.
    pub async fn get(&self, name: &str) -> Result<Option<Arc<Gateway>>> {
        self.follow_catalog().await?;
        Ok(lock(&self.known).configured.get(name).cloned())
    }

    /// False from a commit that has failed until the store takes writes again.
    pub fn is_store_well(&self) -> bool {
        self.committer.is_store_well()
    }

    /// Brings the gateways in line with the catalog. Call it after an edit that may delete one, so that the deletion is
    /// seen before another gateway takes the name.
    pub async fn follow_catalog(&self) -> Result<()> {
        let is_current = || lock(&self.known).version == Some(self.commons.runtime.live_state.borrow().catalog.version);
        if is_current() {
            return Ok(());
        }
        let _following = self.following.lock().await;
        let (catalog, mut configured) = (self.commons.runtime.catalog(), BTreeMap::new());
        let mut by_id = {
            let known = lock(&self.known);
            let all = known.configured.values().chain(known.leaving.values());
            BTreeMap::from_iter(all.map(|gateway| (gateway.id().to_owned(), gateway.clone())))
        };
        for name in catalog.config.gateways.keys() {
            let id = catalog.config.id(Kind::Gateways, name);
            let gateway = match by_id.remove(id) {
                Some(gateway) => gateway,
                None => {
                    let queue = Queue::new(id, self.commons.store.event_totals(id).await?, self.committer.clone());
                    Gateway::new(queue, self.commons.store.hold(id).await?, self.commons.clone())
                }
            };
            configured.insert(name.clone(), gateway);
        }
        let stopped: Vec<Arc<Gateway>> = {
            let known = &mut *lock(&self.known);
            known.leaving = by_id;
            known.leaving.values().chain(configured.values()).for_each(|gateway| gateway.follow(&catalog.config));
            known.configured = configured;
            known.leaving.values().filter(|gateway| !gateway.is_under_way()).cloned().collect()
        };
        for gateway in stopped {
            gateway.abandon_queue_if_deleted().await.map_err(|error| anyhow!(error))?;
            lock(&self.known).leaving.remove(gateway.id());
        }
        lock(&self.known).version = Some(catalog.version);
        Ok(())
    }

    async fn tend(self: Arc<Self>) {
        let (mut ticks, mut gauge, mut reported) = (tokio::time::interval(TICK), None, None);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for tick in 0u64.. {
            ticks.tick().await;
            if let Err(error) = self.follow_catalog().await {
                tracing::error!("Cannot read the gateways' queues: {error:#}");
            }
            let (gateways, version) =
                Some(lock(&self.known)).map(|known| (known.configured.clone(), known.version)).unwrap_or_default();
            if std::mem::replace(&mut reported, version) == version && gateways.is_empty() {
                continue;
            }
            let load = match &mut gauge {
                _ if gateways.is_empty() || tick % 2 == 1 => None,
                Some(gauge) => Some(Gauge::read(gauge)),
                None => {
                    gauge = Some(Gauge::new());
                    None
                }
            };
            gateways.values().filter(|_| tick % 4 == 0).for_each(|gateway| gateway.sample());
            let statuses = gateways.into_iter().map(|(name, gateway)| (name, gateway.status())).collect();
            self.commons.runtime.report_gateways(statuses, load);
        }
    }
}

/// Measures CPU load. Where that is impossible it reads as idle, so that the pool still ramps up.
struct Gauge {
    meters: Option<(Meter, System)>,
    /// When the server's own CPU time was last read, and its total then in milliseconds.
    last: (Instant, u64),
}

impl Gauge {
    fn new() -> Self {
        let mut gauge = Self { meters: Meter::new().ok().zip(System::new().ok()), last: (Instant::now(), 0) };
        gauge.own_load();
        gauge
    }

    fn own_load(&mut self) -> Option<f32> {
        let ((_, system), pid) = (self.meters.as_mut()?, Pid::from_u32(std::process::id()));
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[pid]),
            false,
            ProcessRefreshKind::nothing().with_cpu(),
        );
        let (then, before) =
            std::mem::replace(&mut self.last, (Instant::now(), system.process(pid)?.accumulated_cpu_time()));
        Some(self.last.1.saturating_sub(before) as f32 / 10.0 / then.elapsed().as_secs_f32() / cpus() as f32)
    }

    fn read(&mut self) -> CpuLoad {
        let own = self.own_load().unwrap_or(0.0);
        // A server that is confined to some of the CPUs can saturate them while the machine looks idle.
        CpuLoad { machine: self.meters.as_mut().map_or(0.0, |(meter, _)| meter.read().cpu_load).max(own), own }
    }
}
