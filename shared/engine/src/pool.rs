//! The threads that all gateways share: their ramp after a start, and whether more of them have done harm.
//!
//! An event's thread is a permit. The gateway that holds least is served first, as runs are at a source.

use std::collections::{BTreeMap, VecDeque};

use heddle_model::{GatewayStatus, PoolStatus, Span, Time, gateway_advice, gateway_warning};

use crate::dispatch::{Demand, Refusal};
use crate::ledger::{Limit, Need};
use crate::permits::Purpose;
use crate::{Changes, Engine, Ticket};

pub const SATURATED_PERCENT: f32 = 90.0;
/// Below this share of the CPU, it is other programs that saturate it.
const OWN_PERCENT: f32 = 50.0;
/// They may never let up, so they hold back one step of the ramp only for so long.
const LONGEST_PAUSE: Span = Span(5_000);
/// A pool's size is judged by its last readings, if it has so many.
const READINGS: usize = 6;
const READINGS_KEPT_FOR: Span = Span(600_000);
/// Throughput under this share of a smaller pool's is no noise.
const CROWDED_BELOW: f64 = 0.85;

/// In per cent of all the CPUs that the server may use.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuLoad {
    pub machine: f32,
    pub own: f32,
}

#[derive(Default)]
pub(crate) struct Pool {
    cpus: u32,
    /// While it ramps up: how many threads it has, and since when.
    ramp: Option<(u32, Time)>,
    gateways: BTreeMap<String, GatewayStatus>,
    throughput: Throughput,
    crowding: Option<String>,
    /// As they were last taken.
    told: (BTreeMap<String, GatewayStatus>, PoolStatus),
    has_news: bool,
}

#[derive(Default)]
struct Throughput {
    /// The gateways that have a backlog. With others it would be other work.
    busy: Vec<String>,
    /// When the pool was last seen to be the limit, its size, and how many events were done.
    last: Option<(Time, u32, u64)>,
    /// Events per second, by the pool's size.
    readings: BTreeMap<u32, VecDeque<(Time, f64)>>,
}

impl Throughput {
    /// `size` is nothing unless events wait for the pool.
    fn note(&mut self, size: Option<u32>, gateways: &BTreeMap<String, GatewayStatus>, now: Time) {
        let busy = gateways.iter().filter(|(_, status)| status.active > 0 || status.waiting.is_some());
        let busy: Vec<String> = busy.map(|(name, _)| name.clone()).collect();
        if size.is_some() && busy != self.busy {
            *self = Self { busy, ..Self::default() };
        }
        let done = gateways.values().map(|status| status.processed + status.filtered + status.failed).sum();
        let last = std::mem::replace(&mut self.last, size.map(|size| (now, size, done)));
        if let Some((then, before, earlier)) = last.filter(|(then, before, _)| Some(*before) == size && *then < now) {
            let readings = self.readings.entry(before).or_default();
            readings.drain(..readings.len().saturating_sub(READINGS - 1));
            readings.push_back((now, done.saturating_sub(earlier) as f64 * 1_000.0 / (now - then).0 as f64));
        }
        self.readings.retain(|_, readings| readings.back().is_some_and(|(at, _)| now - *at < READINGS_KEPT_FOR));
    }

    fn mean(&self, size: u32) -> Option<f64> {
        let readings = self.readings.get(&size).filter(|readings| readings.len() == READINGS)?;
        Some(readings.iter().map(|(_, rate)| rate).sum::<f64>() / READINGS as f64)
    }

    fn crowding(&self, size: u32) -> Option<String> {
        let smaller = self.readings.range(..size).filter_map(|(size, _)| Some((*size, self.mean(*size)?)));
        let ((fewer, best), now) = (smaller.max_by(|a, b| a.1.total_cmp(&b.1))?, self.mean(size)?);
        (now < best * CROWDED_BELOW).then(|| {
            format!(
                "More threads are lowering the throughput: the CPU is saturated, and {size} threads handle {now:.0} events \
                 a second where {fewer} handled {best:.0}."
            )
        })
    }
}

impl Engine {
    /// For a server that has just come up. If it has gateways, their pool ramps up from one thread.
    pub fn open_pool(&mut self, cpus: u32, now: Time) {
        self.pool.cpus = cpus;
        self.pool.ramp = (!self.config.gateways.is_empty()).then_some((1, now));
        self.pool.has_news = true;
    }

    /// Asks for a thread of the pool and one of each source, and for one request to the first of those.
    /// [`Action::Proceed`](crate::Action::Proceed) follows when all are there.
    pub fn event_thread(&mut self, gateway: String, sources: Vec<String>) -> Ticket {
        self.add_permit(sources, Purpose::Event(gateway))
    }

    /// How all gateways are doing. The engine adds what they wait for.
    pub fn report_gateways(&mut self, mut gateways: BTreeMap<String, GatewayStatus>) {
        for permit in self.permits.values().filter(|permit| !permit.started) {
            if let Some(status) = permit.gateway().and_then(|name| gateways.get_mut(name)) {
                status.waiting = self.explain_demand(&permit.demand);
            }
        }
        (self.pool.gateways, self.pool.has_news) = (gateways, true);
    }

    /// Each reading that finds room on the CPU doubles a pool that is ramping up.
    pub fn measured(&mut self, load: CpuLoad, now: Time) {
        let (size, is_saturated) = (self.pool_size(), load.machine >= SATURATED_PERCENT);
        let is_pressed = self.permits.values().any(|permit| permit.demand.waits_for_pool());
        self.auto.is_saturated = is_saturated && load.own >= OWN_PERCENT;
        let (threads, pool) = (self.pool_threads(), &mut self.pool);
        pool.throughput.note(is_pressed.then_some(size), &pool.gateways, now);
        pool.crowding = pool.throughput.crowding(size).filter(|_| is_saturated && is_pressed);
        pool.has_news = true;
        if let Some((_, since)) = pool.ramp
            && (!is_saturated || load.own < OWN_PERCENT && now - since >= LONGEST_PAUSE)
        {
            let doubled = size.saturating_mul(2);
            pool.ramp = (doubled < threads).then_some((doubled, now));
            self.configure_permits();
        }
    }

    pub(crate) fn pool_size(&self) -> u32 {
        self.pool.ramp.map_or(u32::MAX, |(size, _)| size).min(self.pool_threads())
    }

    pub(crate) fn add_pool_needs(&self, gateway: &str, demand: &mut Demand) {
        let cap = self.config.gateways.get(gateway).and_then(|gateway| gateway.max_threads);
        demand.own.push(Need { limit: Limit::Gateway(gateway.into()), threads: 1, capacity: cap.map(|cap| cap.get()) });
        // Last, so that it is the reason only where the sources have room.
        demand.shared.push(Need { limit: Limit::Pool, threads: 1, capacity: Some(self.pool_size()) });
    }

    pub(crate) fn take_pool_changes(&mut self, changes: &mut Changes) {
        if !std::mem::take(&mut self.pool.has_news) {
            return;
        }
        let (threads, cpus) = (self.pool_threads(), self.pool.cpus);
        let status = PoolStatus {
            threads,
            open: self.pool_size(),
            in_use: self.ledger.in_use(&Limit::Pool),
            cpus,
            advice: gateway_advice(cpus),
            warning: gateway_warning(&self.config, threads, cpus),
            crowding: self.pool.crowding.clone(),
        };
        let gateways = &self.pool.gateways;
        let (before, pool_before) = std::mem::replace(&mut self.pool.told, (gateways.clone(), status.clone()));
        let changed = gateways.iter().filter(|(name, status)| before.get(*name) != Some(status));
        let gone = before.keys().filter(|name| !gateways.contains_key(*name)).map(|name| (name.clone(), None));
        changes.gateways = changed.map(|(name, status)| (name.clone(), Some(status.clone()))).chain(gone).collect();
        changes.pool = Some(status).filter(|status| *status != pool_before);
    }
}

impl Demand {
    pub(crate) fn waits_for_pool(&self) -> bool {
        matches!(self.refusal, Some(Refusal::Full(Need { limit: Limit::Pool, .. })))
    }
}
