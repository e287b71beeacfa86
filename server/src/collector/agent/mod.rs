//! `heddle collector`: runs what the server assigns, and keeps doing so while the server is away.

mod connection;
mod host;
mod keyring;
mod link;
mod loans;
mod local_limits;
pub mod meter;
mod outbox;
mod outbox_sender;
mod preview;
mod work;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use heddle_engine::Epoch;
use heddle_runner::{Environment, Runner};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::connection::Dialler;
pub use self::connection::Refused;
use self::link::Contact;
use self::local_limits::LocalLimits;
use self::outbox::Outbox;
use self::work::Work;
use super::protocol::{Limits, Orders, Up};
use crate::lock;

/// Inside the data folder, and out of the reach of sources.
const STATE_FOLDER: &str = "state";
/// How long the outbox gets to empty at a shutdown. The rest is sent after the next start.
const LAST_DELIVERIES: Duration = Duration::from_secs(5);
/// Leased work is stopped this much before its lease ends, at most, since stopping takes time.
const LEASE_MARGIN: Duration = Duration::from_secs(2);

pub struct Options {
    /// At least one.
    pub servers: Vec<reqwest::Url>,
    pub name: String,
    pub token: String,
    pub labels: Vec<String>,
    pub ca_file: Option<PathBuf>,
    pub allow_commands: bool,
    pub allowed_paths: Vec<PathBuf>,
    pub spool_bytes: u64,
}

struct Agent {
    name: String,
    runner: Runner,
    outbox: Arc<Outbox>,
    local_limits: LocalLimits,
    contact: watch::Sender<Contact>,
    /// Stamps count from here.
    started: Instant,
    lease_until: watch::Sender<Instant>,
    /// The length of that lease, which the server is told.
    lease_milliseconds: Mutex<Option<u64>>,
    sources: Mutex<BTreeMap<String, Limits>>,
    /// Until when each source has asked for quiet.
    pauses: Mutex<BTreeMap<String, Instant>>,
    work: Mutex<BTreeMap<Epoch, Arc<Work>>>,
    running: TaskTracker,
    closing: CancellationToken,
}

/// Runs until `stop` resolves or the server refuses this collector for good, and then stops its work.
pub async fn run(options: Options, data_dir: &Path, stop: impl Future<Output = ()>) -> Result<()> {
    let state = data_dir.join(STATE_FOLDER);
    let outbox = Arc::new(Outbox::open(&state, options.spool_bytes)?);
    let home = xxhash_rust::xxh3::xxh3_64(format!("{} {}", outbox.identity()?, options.name).as_bytes());
    let dialler = Dialler::new(&options, outbox.identity()?)?;
    let connectors = crate::connectors(Environment {
        base_dir: data_dir.to_owned(),
        data_dir: state,
        allow_commands: options.allow_commands,
        allowed_paths: Some(options.allowed_paths),
    })
    .owned_by(home);
    let (started, local_limits) = (Instant::now(), LocalLimits::new(outbox.clone())?);
    let agent = Arc::new_cyclic(|agent| Agent {
        name: options.name,
        runner: Runner::new(connectors.with_keyring(keyring::ServerKeyring(agent.clone()))),
        local_limits,
        outbox,
        contact: watch::Sender::new(Contact::LostAt(started)),
        started,
        lease_until: watch::Sender::new(started),
        lease_milliseconds: Mutex::default(),
        sources: Mutex::default(),
        pauses: Mutex::default(),
        work: Mutex::default(),
        running: TaskTracker::new(),
        closing: CancellationToken::new(),
    });
    let leave = async {
        stop.await;
        tracing::info!("Shutting down");
        agent.stop_work().await;
        agent.say_goodbye().await;
    };
    let ended = tokio::select! {
        refused = dialler.stay_in_touch(&agent) => Err(refused),
        () = leave => Ok(()),
    };
    agent.stop_work().await;
    agent.local_limits.close();
    agent.runner.connectors().close().await;
    ended
}

impl Agent {
    fn limits(&self, source: &str) -> Limits {
        lock(&self.sources).get(source).cloned().unwrap_or_default()
    }

    fn pause(&self, source: &str, length: Duration) {
        let until = Instant::now() + length;
        lock(&self.pauses).entry(source.to_owned()).and_modify(|known| *known = until.max(*known)).or_insert(until);
    }

    /// Epochs of another store name other work.
    fn meet(&self, store: &str) -> Result<()> {
        if self.outbox.adopt_store(store)? {
            std::mem::take(&mut *lock(&self.work)).values().for_each(|work| work.abandon());
        }
        Ok(())
    }

    fn follow(self: &Arc<Self>, orders: Orders) -> Result<()> {
        let lease = Duration::from_millis(orders.lease_milliseconds);
        let until = self.started + Duration::from_millis(orders.stamp) + lease - LEASE_MARGIN.min(lease / 4);
        // Also where that is sooner than before, as after the timeout has been lowered.
        self.lease_until.send_replace(until);
        *lock(&self.lease_milliseconds) = Some(orders.lease_milliseconds);
        for (source, limits) in orders.sources.iter().filter(|(_, limits)| limits.paused_milliseconds > 0) {
            self.pause(source, Duration::from_millis(limits.paused_milliseconds));
        }
        // A pause that the server knew of has run out, or an edit has ended it.
        let is_over = |source: &String| {
            self.limits(source).paused_milliseconds > 0
                && orders.sources.get(source).is_none_or(|limits| limits.paused_milliseconds == 0)
        };
        lock(&self.pauses).retain(|source, _| !is_over(source));
        if *lock(&self.sources) != orders.sources {
            self.local_limits.configure(&orders.sources);
            *lock(&self.sources) = orders.sources;
        }

        let mut work = lock(&self.work);
        let mut before = std::mem::take(&mut *work);
        for order in orders.work {
            let epoch = order.assignment.epoch;
            let known = before.remove(&epoch).unwrap_or_else(|| Work::begin(self, order.assignment));
            known.follow(order);
            work.insert(epoch, known);
        }
        before.values().for_each(|work| work.abandon());
        self.outbox.keep_only(work.keys().copied().collect())
    }

    async fn stop_work(&self) {
        self.closing.cancel();
        self.running.close();
        self.running.wait().await;
    }

    /// It lets the server move this collector's work at once.
    async fn say_goodbye(&self) {
        let Contact::Up(link) = self.contact.borrow().clone() else { return };
        _ = timeout(LAST_DELIVERIES, link.closed.run_until_cancelled(self.outbox.emptied())).await;
        let farewell = async {
            link.send(&Up::Goodbye).await;
            link.closed.cancelled().await;
        };
        _ = timeout(Duration::from_secs(1), farewell).await;
    }
}
