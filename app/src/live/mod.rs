//! What the server is doing and how it is configured, kept current by the live feed.

mod socket;
mod trouble;

use std::collections::BTreeMap;

use heddle_model::{
    BulkQueue, Checked, CollectorStatus, Config, Decision, Element, Frame, FrameKind, GatewayStatus, JobStatus, Kind,
    PoolStatus, ProblemDocument, Run, RunId, SourceStatus, Time, TriggerStatus, Tuned, VersionedConfig,
};
use leptos::prelude::*;
use leptos::task::spawn_local;

pub use self::trouble::Board;
use crate::api::{self, Stored};
use crate::timing::every;

/// Older runs are read from the API when they are wanted.
const ENDED_RUNS_KEPT: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Connection {
    Opening,
    Open,
    Lost,
}

#[derive(Clone, Copy)]
pub struct Live {
    pub connection: RwSignal<Connection>,
    /// Notifies when the feed is back, since anything may have changed meanwhile.
    pub reconnected: Trigger,
    /// `None` until the first answer. Pages are shown only once this is `Ok`.
    pub config_loaded: RwSignal<Option<Result<(), ProblemDocument>>>,
    pub stored: RwSignal<VersionedConfig>,
    pub runs: RwSignal<BTreeMap<RunId, Run>>,
    /// Notifies when a run appears or changes its status.
    pub run_statuses: Trigger,
    pub triggers: RwSignal<BTreeMap<String, TriggerStatus>>,
    pub sources: RwSignal<BTreeMap<String, SourceStatus>>,
    pub gateways: RwSignal<BTreeMap<String, GatewayStatus>>,
    pub pool: RwSignal<PoolStatus>,
    /// The latest decision for each limit that is `auto`.
    pub tuned: RwSignal<BTreeMap<Tuned, Decision>>,
    pub collectors: RwSignal<BTreeMap<String, CollectorStatus>>,
    pub jobs: RwSignal<BTreeMap<String, JobStatus>>,
    pub datain: RwSignal<BulkQueue>,
    pub board: Board,
    watched: RwSignal<Option<Watched>>,
    second: Trigger,
    /// How far the server's clock is ahead of the browser's, in milliseconds.
    skew: StoredValue<i64>,
    announced_version: StoredValue<i64>,
    /// Counts requests for the configuration and changes to it, so that a late answer undoes nothing.
    config_turn: StoredValue<u64>,
    is_fetching_config: StoredValue<bool>,
}

/// The elements of a run by name; `None` until they have arrived.
pub type Elements = RwSignal<Option<BTreeMap<String, Element>>>;

#[derive(Clone, Copy, PartialEq)]
struct Watched {
    run: RunId,
    elements: Elements,
}

impl Live {
    pub fn provide() -> Self {
        let stored = RwSignal::default();
        let live = Self {
            connection: RwSignal::new(Connection::Opening),
            reconnected: Trigger::new(),
            config_loaded: RwSignal::new(None),
            stored,
            board: Board::new(stored),
            runs: RwSignal::default(),
            run_statuses: Trigger::new(),
            triggers: RwSignal::default(),
            sources: RwSignal::default(),
            gateways: RwSignal::default(),
            pool: RwSignal::default(),
            tuned: RwSignal::default(),
            collectors: RwSignal::default(),
            jobs: RwSignal::default(),
            datain: RwSignal::default(),
            watched: RwSignal::new(None),
            second: Trigger::new(),
            skew: StoredValue::new(0),
            announced_version: StoredValue::new(0),
            config_turn: StoredValue::new(0),
            is_fetching_config: StoredValue::new(false),
        };
        provide_context(live);
        live.fetch_config();
        socket::keep_open(live);
        every(1_000, move || live.second.notify());
        live
    }

    pub fn get() -> Self {
        expect_context()
    }

    pub fn config<T>(self, read: impl FnOnce(&Config) -> T) -> T {
        read(&self.stored.read().config)
    }

    pub fn names(self, kind: Kind) -> Vec<String> {
        self.config(|config| config.names(kind).into_iter().map(str::to_owned).collect())
    }

    pub fn object(self, kind: Kind, name: &str) -> Option<Stored> {
        let stored = self.stored.read();
        let version = stored.versions.get(&kind.key(name)).copied().unwrap_or_default();
        Some(Stored { object: stored.config.object(kind, name)?, version })
    }

    pub fn trigger(self, name: &str) -> TriggerStatus {
        self.triggers.read().get(name).cloned().unwrap_or_default()
    }

    /// When the trigger is next due, or else now. It is what predictions start from.
    pub fn next_start(self, trigger: &str) -> Time {
        untrack(|| self.trigger(trigger).next_firing.unwrap_or_else(|| self.now()))
    }

    pub fn source(self, name: &str) -> SourceStatus {
        self.sources.read().get(name).cloned().unwrap_or_default()
    }

    pub fn collector(self, name: &str) -> CollectorStatus {
        self.collectors.read().get(name).cloned().unwrap_or_default()
    }

    pub fn gateway(self, name: &str) -> GatewayStatus {
        self.gateways.read().get(name).cloned().unwrap_or_default()
    }

    pub fn job(self, name: &str) -> JobStatus {
        self.jobs.read().get(name).cloned().unwrap_or_default()
    }

    /// The server's time. What reads it is redrawn every second.
    pub fn now(self) -> Time {
        self.second.track();
        Time((js_sys::Date::now() as i64).saturating_add(self.skew.get_value()))
    }

    /// Follows a run and its elements for as long as the calling view lives.
    pub fn watch(self, run: RunId) -> Elements {
        let watched = Watched { run, elements: RwSignal::new(None) };
        self.watched.set(Some(watched));
        // The next page may have asked for its own run before this one is cleaned up.
        on_cleanup(move || {
            if self.watched.try_get_untracked().flatten() == Some(watched) {
                self.watched.set(None);
            }
        });
        watched.elements
    }

    pub fn fetch_config(self) {
        self.config_turn.update_value(|turn| *turn += 1);
        self.is_fetching_config.set_value(true);
        let turn = self.config_turn.get_value();
        spawn_local(async move {
            let reply = api::config().await;
            if self.config_turn.try_get_value() != Some(turn) {
                return;
            }
            self.is_fetching_config.set_value(false);
            let loaded = reply.map(|mut stored| {
                stored.config.zones = std::mem::take(&mut stored.zones);
                self.stored.set(stored);
            });
            self.forget_deleted_jobs();
            if self.config_loaded.get_untracked() != Some(Ok(())) {
                self.config_loaded.set(Some(loaded));
            }
        });
    }

    /// Shows a change of the user's own at once, without waiting for the feed to announce it.
    pub fn changed(self, kind: Kind, name: &str, now_stored: Option<&Stored>) {
        self.stored.update(|stored| {
            let mut checked = Checked::from(std::mem::take(&mut stored.config));
            match now_stored {
                Some(Stored { object, version }) => {
                    checked.put(kind, name, object);
                    stored.versions.insert(kind.key(name), *version);
                }
                None => checked.config.remove(kind, name),
            }
            stored.config = checked.config;
        });
        self.fetch_config();
    }

    fn apply(self, frame: Frame) {
        self.skew.set_value(frame.now.0.saturating_sub(js_sys::Date::now() as i64));
        let watched = self.watched.get_untracked();
        let is_snapshot = frame.kind == FrameKind::Snapshot;
        if is_snapshot {
            self.runs.write().retain(|id, _| Some(*id) == watched.map(|watched| watched.run));
            if self.connection.get_untracked() == Connection::Lost {
                self.reconnected.notify();
            }
            self.connection.set(Connection::Open);
        }
        // A frame without news of runs, such as a heartbeat, also makes up for a request that failed.
        let is_heartbeat = frame.runs.is_empty() && frame.triggers.is_empty() && frame.sources.is_empty();
        let is_news = self.announced_version.get_value() != frame.config_version;
        let is_behind = self.stored.read_untracked().version != frame.config_version;
        let is_idle = !self.is_fetching_config.get_value();
        self.announced_version.set_value(frame.config_version);
        if is_snapshot || (is_behind && (is_news || (is_heartbeat && is_idle))) {
            self.fetch_config();
        }
        take_statuses(self.triggers, frame.triggers, is_snapshot);
        take_statuses(self.sources, frame.sources, is_snapshot);
        take_statuses(self.gateways, frame.gateways, is_snapshot);
        if let Some(pool) = frame.pool {
            self.pool.set(pool);
        }
        for mut tuning in frame.tuned {
            self.tuned.write().extend(tuning.decisions.pop().map(|latest| (tuning.of, latest)));
        }
        take_statuses(self.collectors, frame.collectors, is_snapshot);
        take_statuses(self.jobs, frame.jobs, is_snapshot);
        self.board.apply(frame.troubles, frame.results, is_snapshot);
        if let Some(queue) = frame.datain {
            self.datain.set(queue);
        }
        self.forget_deleted_jobs();
        if !frame.runs.is_empty() {
            self.apply_runs(frame.runs, watched.map(|watched| watched.run));
        }
        if let (Some(sent), Some(watched)) = (frame.watched, watched)
            && sent.run == watched.run
        {
            let named = sent.elements.into_iter().map(|element| (element.name.clone(), element));
            watched.elements.try_update(|elements| elements.get_or_insert_default().extend(named));
        }
    }

    /// The feed says nothing of a job that has never started, so a new one would inherit the status of its namesake.
    fn forget_deleted_jobs(self) {
        let stored = self.stored.read_untracked();
        let exists = |name: &String| stored.config.jobs.contains_key(name);
        if stored.version >= self.announced_version.get_value() && !self.jobs.read_untracked().keys().all(exists) {
            self.jobs.write().retain(|name, _| exists(name));
        }
    }

    fn apply_runs(self, changed: Vec<Run>, watched: Option<RunId>) {
        let mut runs = self.runs.write();
        for run in changed {
            let status = run.status;
            if runs.insert(run.id, run).map(|before| before.status) != Some(status) {
                self.run_statuses.notify();
            }
        }
        let ended = runs.values().rev().filter(|run| run.status.has_ended() && Some(run.id) != watched);
        for id in ended.skip(ENDED_RUNS_KEPT).map(|run| run.id).collect::<Vec<_>>() {
            runs.remove(&id);
        }
    }
}

fn take_statuses<T: Send + Sync + 'static>(
    known: RwSignal<BTreeMap<String, T>>,
    sent: BTreeMap<String, T>,
    is_snapshot: bool,
) {
    if is_snapshot {
        known.set(sent);
    } else if !sent.is_empty() {
        known.write().extend(sent);
    }
}
