//! The driver's dealings with collectors: what they report goes into the engine, and their orders come out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_engine::{Assignment, Engine, Epoch, JobOrder, Outcome, Report, RowCounts};
use heddle_model::{Span, Time};
use tokio::sync::{oneshot, watch};

use super::RemoteWork;
use super::committer::Decided;
use super::work::{self, SharedState};

pub enum News {
    Connected {
        collector: String,
        labels: Vec<String>,
        url: String,
        orders: watch::Sender<Orders>,
    },
    Reported {
        collector: String,
        stamp: u64,
        report: Report,
        rows: Vec<(Epoch, RowCounts)>,
        taken: oneshot::Sender<()>,
    },
    Departed(String),
    Ended {
        epoch: Epoch,
        outcome: Outcome,
        rows: RowCounts,
        done: oneshot::Sender<()>,
    },
    Job {
        name: String,
        order: JobOrder,
        done: oneshot::Sender<Result<(), &'static str>>,
    },
}

/// All that a collector is to do. It is sent only once it is stored.
#[derive(Clone, Default)]
pub struct Orders {
    /// Of the last report, from which the lease counts.
    pub stamp: u64,
    pub lease: Span,
    pub work: Vec<Assigned>,
    /// As it was when they were given, for the limits of the work's sources.
    pub config: Arc<heddle_model::Config>,
}

#[derive(Clone)]
pub struct Assigned {
    pub assignment: Assignment,
    pub paces: BTreeMap<String, Span>,
    pub delays: BTreeMap<String, Span>,
    pub work: Arc<RemoteWork>,
}

struct Link {
    orders: watch::Sender<Orders>,
    /// The stamp of its last report, and the lease that the engine then granted.
    answered: Option<(u64, Span)>,
}

#[derive(Default)]
pub(super) struct Fleet {
    links: BTreeMap<String, Link>,
    work: BTreeMap<Epoch, Arc<RemoteWork>>,
    /// The collectors that are owed orders.
    owed: BTreeSet<String>,
}

impl Fleet {
    pub fn hear(&mut self, news: News, engine: &mut Engine, decided: &mut Decided, now: Time) {
        match news {
            News::Connected { collector, labels, url, orders } => {
                engine.introduce(&collector, labels, url);
                self.links.insert(collector, Link { orders, answered: None });
            }
            News::Reported { collector, stamp, report, rows, taken } => {
                let stalls = report.stalls.clone();
                if let Some(link) = self.links.get_mut(&collector).filter(|_| engine.reported(&collector, report, now))
                {
                    link.answered = Some((stamp, engine.config().settings.collector_timeout()));
                    for (epoch, rows) in rows {
                        if self.count(&collector, epoch, rows, engine) {
                            engine.stalled(epoch.element, stalls.get(&epoch.element.run).cloned());
                        }
                    }
                    self.owed.insert(collector);
                }
                _ = taken.send(());
            }
            News::Departed(collector) => engine.departed(&collector, now),
            News::Ended { epoch, outcome, rows, done } => {
                let collector = self.work.get(&epoch).map(|work| work.collector().to_owned()).unwrap_or_default();
                if self.count(&collector, epoch, rows, engine) {
                    engine.ended(epoch.element, outcome, now);
                    self.owed.insert(collector);
                }
                decided.replies.push(Box::new(move || _ = done.send(())));
            }
            News::Job { name, order, done } => {
                let answer = engine.order_job(&name, order, now);
                decided.replies.push(Box::new(move || _ = done.send(answer)));
            }
        }
    }

    /// Returns whether the work is that collector's.
    fn count(&self, collector: &str, epoch: Epoch, rows: RowCounts, engine: &mut Engine) -> bool {
        let work = self.work.get(&epoch).filter(|_| engine.is_assigned(collector, epoch));
        work.map(|work| engine.progressed(epoch.element, work.corrected(rows))).is_some()
    }

    pub fn owes_orders(&self) -> bool {
        !self.owed.is_empty()
    }

    pub fn owe_orders(&mut self, collector: &str) {
        self.owed.insert(collector.to_owned());
    }

    pub fn owe_orders_to_users_of(&mut self, source: &str) {
        let users = self.work.values().filter(|work| work.sources().any(|used| used == source));
        self.owed.extend(users.map(|work| work.collector().to_owned()));
    }

    /// Adds the orders that are owed to what follows the next commit.
    pub fn issue_orders(&mut self, engine: &mut Engine, shared: &SharedState, decided: &mut Decided, now: Time) {
        for collector in std::mem::take(&mut self.owed) {
            let Some(Link { orders, answered: Some((stamp, lease)) }) = self.links.get(&collector) else { continue };
            let mut issued = Orders { stamp: *stamp, lease: *lease, work: Vec::new(), config: engine.config().clone() };
            for assignment in engine.assignments(&collector) {
                let epoch = assignment.epoch;
                let prepare = || {
                    let (job, host) = work::prepare(shared, engine, epoch.element)?;
                    Some(Arc::new(RemoteWork::new(epoch, job, host, shared.clone())))
                };
                match self.work.get(&epoch).cloned().or_else(prepare) {
                    Some(work) => {
                        self.work.insert(epoch, work.clone());
                        issued.work.push(Assigned {
                            assignment,
                            paces: engine.paces(epoch),
                            delays: engine.pace_delays(epoch),
                            work,
                        });
                    }
                    None => engine.ended(epoch.element, Outcome::Failed("Its pipeline was deleted".to_owned()), now),
                }
            }
            let orders = orders.clone();
            decided.replies.push(Box::new(move || _ = orders.send(issued)));
        }
    }

    /// Lets go of work that has ended, and of connections that have.
    pub fn tidy(&mut self, engine: &Engine) {
        let ended = self.work.extract_if(.., |epoch, work| !engine.is_assigned(work.collector(), *epoch));
        ended.for_each(|(_, work)| work.close());
        self.links.retain(|_, link| !link.orders.is_closed());
    }
}
