//! What is known of each collector, and which work is assigned to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_model::{Config, Reading, RunId, Span, Stop, Time};
use serde::{Deserialize, Serialize};

use super::shares::Shares;
use crate::ledger::{Limit, Owner};
use crate::{ElementId, Engine, Outcome};

/// Names one attempt on one collector. A collector's messages about an attempt that is not its own are refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch {
    #[serde(flatten)]
    pub element: ElementId,
    /// Counted from 1.
    pub attempt: usize,
}

/// What a collector should be doing. It is told again and again, so a lost message does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub epoch: Epoch,
    /// The collector is to stop the work, and then to confirm that.
    pub stop: bool,
    /// The collector is to start no more rows, and to let those in flight end.
    #[serde(default)]
    pub abort: bool,
    /// The work may be given to another collector, so it must pause when its lease runs out.
    pub leased: bool,
}

/// What a collector says each second.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub reading: Reading,
    /// The assignments that it had begun when it took the reading.
    pub running: BTreeSet<Epoch>,
    /// The assignments that have rows to send, each with the source that they go to.
    pub sending: Vec<(Epoch, String)>,
    /// Why an assignment is held up, by run.
    pub stalls: BTreeMap<RunId, String>,
    /// The length of the lease that it goes by. An older collector does not say, and keeps the longest that it has had.
    pub lease: Option<Span>,
}

#[derive(Default)]
pub(crate) struct Agent {
    /// The labels that the collector's process was started with.
    pub labels: Vec<String>,
    /// Its page in the app.
    pub url: String,
    /// `None` while it is offline, and before its first report to this server.
    pub report: Option<Report>,
    pub heard_at: Option<Time>,
    /// When it counts as offline unless it is heard from.
    pub expires_at: Option<Time>,
    /// No lease that it holds lasts beyond this. That is later than `expires_at` only after the timeout was lowered.
    pub leased_until: Option<Time>,
    /// The length of the lease that it was last granted.
    granted: Span,
}

#[derive(Default)]
pub(crate) struct Fleet {
    pub agents: BTreeMap<Arc<str>, Agent>,
    pub changed: BTreeSet<Arc<str>>,
    pub shares: Shares,
}

impl Fleet {
    pub fn configure(&mut self, config: &Config, now: Time) {
        config.collectors.keys().for_each(|name| self.expect(name, config, now));
        for agent in self.agents.values_mut() {
            let soonest = agent.heard_at.unwrap_or(now) + config.settings.collector_timeout();
            agent.expires_at = agent.expires_at.map(|expires_at| expires_at.min(soonest));
        }
        self.changed.extend(self.agents.keys().cloned());
    }

    /// Gives a collector that is new to this server one timeout to report, as it may hold the previous server's lease.
    pub fn expect(&mut self, collector: &str, config: &Config, now: Time) {
        let expires_at = Some(now + config.settings.collector_timeout());
        self.agents.entry(collector.into()).or_insert_with(|| Agent {
            expires_at,
            leased_until: expires_at,
            ..Agent::default()
        });
    }

    pub fn is_offline(&self, collector: &str) -> bool {
        self.agents.get(collector).is_none_or(|agent| agent.expires_at.is_none())
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.agents.values().filter_map(|agent| agent.expires_at.or(agent.leased_until)).min()
    }
}

impl Engine {
    /// A collector has connected. It is online from its first report on.
    pub fn introduce(&mut self, collector: &str, labels: Vec<String>, url: String) {
        if let Some(agent) = self.fleet.agents.get_mut(collector) {
            (agent.labels, agent.url) = (labels, url);
            self.fleet.changed.insert(collector.into());
        }
    }

    /// Takes a collector's report, which renews its leases for `collector_timeout`. Returns whether it is known.
    pub fn reported(&mut self, collector: &str, mut report: Report, now: Time) -> bool {
        let known = self.fleet.agents.get_mut(collector).filter(|_| self.config.collectors.contains_key(collector));
        let Some(agent) = known else { return false };
        let timeout = self.config.settings.collector_timeout();
        agent.expires_at = Some(now + timeout);
        // A lease that was granted under a longer timeout holds until the collector says that it has the shorter one.
        let has_taken_it = report.lease == Some(timeout) && agent.granted == timeout;
        agent.leased_until = agent.expires_at.max(agent.leased_until.filter(|_| !has_taken_it));
        agent.granted = timeout;
        let sending = std::mem::take(&mut report.sending);
        agent.heard_at = Some(now);
        if agent.report.replace(report).is_none() {
            self.widen_jobs_to(collector);
        }
        self.fleet.changed.insert(collector.into());
        self.share_rates(collector, &sending);
        true
    }

    /// A collector has stopped all of its work and is leaving, so there is no lease to wait for.
    pub fn departed(&mut self, collector: &str, now: Time) {
        if let Some(agent) = self.fleet.agents.get_mut(collector) {
            (agent.expires_at, agent.leased_until) = (agent.expires_at.map(|_| now), None);
        }
    }

    /// All that a collector should be running. It is to end anything else without reporting on it.
    pub fn assignments(&self, collector: &str) -> Vec<Assignment> {
        let assignment = |(owner, _)| {
            let element = match owner {
                Owner::Element(element) => element,
                Owner::Instance(run) => ElementId { run, index: 0 },
                Owner::RowThread(..) | Owner::Permit(_) => return None,
            };
            let active = self.runs.get(&element.run).filter(|active| active.is_running(element.index))?;
            Some(Assignment {
                epoch: Epoch { element, attempt: active.elements[element.index].attempts.len() },
                stop: active.is_told_to_stop(element.index),
                abort: active.run.is_aborting_rows(),
                leased: active.run.instance().is_none_or(|job| self.jobs.is_leased(job)),
            })
        };
        self.ledger.holders(&Limit::Collector(collector.into())).filter_map(assignment).collect()
    }

    /// Whether what a collector says about this epoch counts.
    pub fn is_assigned(&self, collector: &str, epoch: Epoch) -> bool {
        let running = self.runs.get(&epoch.element.run).filter(|active| active.is_running(epoch.element.index));
        let attempts = running.map_or(&[][..], |active| &active.elements[epoch.element.index].attempts);
        attempts.len() == epoch.attempt
            && attempts.last().is_some_and(|last| last.collector.as_deref() == Some(collector))
    }

    /// Takes silent collectors offline, and ends the work on them whose lease has run out.
    pub(crate) fn expire_collectors(&mut self) {
        let now = self.now;
        let mut offline = Vec::new();
        for (name, agent) in &mut self.fleet.agents {
            if agent.expires_at.take_if(|expires_at| *expires_at <= now).is_some() {
                agent.report = None;
                self.fleet.changed.insert(name.clone());
            }
            agent.leased_until.take_if(|leased_until| *leased_until <= now);
            if agent.expires_at.is_none() && agent.leased_until.is_none() {
                offline.push(name.clone());
            }
        }
        for name in offline {
            let is_deleted = !self.config.collectors.contains_key(&*name);
            let why = format!("the collector {name} {}", if is_deleted { "was deleted" } else { "went offline" });
            let holders: Vec<Owner> =
                self.ledger.holders(&Limit::Collector(name.clone())).map(|(owner, _)| owner).collect();
            for owner in holders {
                match owner {
                    Owner::Element(element) => self.ended(element, Outcome::Interrupted(why.clone()), now),
                    Owner::Instance(run) if self.give_up_instance(run, is_deleted) => {
                        self.stop_run(run, Stop::Cancel, &format!("Given up, since {why}"), now);
                        self.ended(ElementId { run, index: 0 }, Outcome::Interrupted(why.clone()), now);
                    }
                    _ => {}
                }
            }
            if is_deleted {
                self.fleet.agents.remove(&name);
                self.fleet.changed.insert(name);
            }
        }
    }
}
