//! Event gateways. A listener fills a durable [`queue`], from which [`dispatch`] takes events in [`turn`]s, each on one
//! thread of the engine's pool. This file keeps the running gateways in line with the configuration.

mod dispatch;
mod life;
mod line;
mod outage;
mod plan;
mod queue;
mod replay;
mod turn;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use heddle_engine::CpuLoad;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::time::MissedTickBehavior;

pub use self::life::{Gateway, Objection, Refusal};
use self::queue::{Clerk, Queue};
use crate::collector::agent::meter::Meter;
use crate::runtime::Runtime;
use crate::store::{Entry, Store};
use crate::{lock, now};

/// Statuses go to the live feed at each tick, the CPU is read at every second one, and history at every fourth.
const TICK: Duration = Duration::from_millis(250);

/// Those that the server may use, which in a container may be fewer than the machine has.
pub fn cpus() -> u32 {
    std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32)
}

/// What all gateways share.
struct Commons {
    runtime: Runtime,
    store: Store,
    /// Held by the automatic gateway whose turn it is to start.
    starting: tokio::sync::Mutex<()>,
}

pub struct Gateways {
    commons: Arc<Commons>,
    clerk: Clerk,
    known: Mutex<Known>,
    following: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    /// That of the catalog which they follow.
    version: Option<i64>,
    configured: BTreeMap<String, Arc<Gateway>>,
    /// Deleted, and not yet stopped. One that comes back meanwhile must not run twice.
    leaving: BTreeMap<String, Arc<Gateway>>,
}

impl Gateways {
    /// The automatic ones begin to start.
    pub async fn start(runtime: Runtime, store: Store) -> Result<Arc<Self>> {
        let catalog = runtime.catalog();
        for name in store.unsettled_gateways().await?.iter().filter(|name| !catalog.config.gateways.contains_key(*name))
        {
            store.enter(&[(name, &Entry::Abandon)], now()).await?;
        }
        let (clerk, (known, following, starting)) = (Clerk::start(store.clone()), Default::default());
        let gateways =
            Arc::new(Self { commons: Arc::new(Commons { runtime, store, starting }), clerk, known, following });
        gateways.follow_catalog().await?;
        tokio::spawn(gateways.clone().tend());
        Ok(gateways)
    }

    /// As of the latest edit.
    pub async fn get(&self, name: &str) -> Result<Option<Arc<Gateway>>> {
        self.follow_catalog().await?;
        Ok(lock(&self.known).configured.get(name).cloned())
    }

    /// False from a commit that has failed until the store takes writes again.
    pub fn is_store_well(&self) -> bool {
        self.clerk.is_store_well()
    }

    /// To be called after an edit that may delete a gateway, which must be noticed before another takes its name.
    pub async fn follow_catalog(&self) -> Result<()> {
        let is_current = || lock(&self.known).version == Some(self.commons.runtime.board.borrow().catalog.version);
        if is_current() {
            return Ok(());
        }
        let _following = self.following.lock().await;
        let (catalog, mut configured) = (self.commons.runtime.catalog(), BTreeMap::new());
        for name in catalog.config.gateways.keys() {
            let known = Some(lock(&self.known))
                .and_then(|known| known.configured.get(name).or(known.leaving.get(name)).cloned());
            let gateway = match known {
                Some(gateway) => gateway,
                None => {
                    let queue = Queue::new(name, self.commons.store.event_totals(name).await?, self.clerk.clone());
                    Gateway::new(queue, self.commons.store.hold(name).await?, self.commons.clone())
                }
            };
            configured.insert(name.clone(), gateway);
        }
        let stopped: Vec<Arc<Gateway>> = {
            let known = &mut *lock(&self.known);
            known.leaving.append(&mut known.configured);
            known.leaving.retain(|name, _| !configured.contains_key(name));
            known.leaving.values().chain(configured.values()).for_each(|gateway| gateway.follow(&catalog.config));
            known.configured = configured;
            known.leaving.values().filter(|gateway| !gateway.is_under_way()).cloned().collect()
        };
        for gateway in stopped {
            gateway.abandon_queue_if_deleted().await.map_err(|error| anyhow!(error))?;
            lock(&self.known).leaving.remove(&gateway.queue.name);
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

/// Where the CPU cannot be measured it reads as idle, so that the pool still ramps up.
struct Gauge {
    meters: Option<(Meter, System)>,
    /// The server's own CPU time so far, in milliseconds.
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
        // A server that is kept to some of the CPUs can saturate those alone.
        CpuLoad { machine: self.meters.as_mut().map_or(0.0, |(meter, _)| meter.read().cpu_load).max(own), own }
    }
}
