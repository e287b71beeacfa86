//! The one model of trouble: what is wrong with which object, since when, why, and what would end it.
//!
//! One task keeps it, from the ends of runs, DataIn's log and the live state. It stores each change together with the
//! notices that follow from it, and only then shows it.

mod alerts;
mod board;
mod freshness;
mod notices;
mod refusals;
mod remedy;
mod runs;
mod states;
mod undelivered;

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use heddle_model::{
    Acknowledgement, AlertKind, BulkId, BulkQueue, Element, ElementStatus, Frame, NotifierStatus, RunId, Time, Trouble,
    table_of,
};
use tokio::sync::{Mutex, watch};

pub use self::board::Board;
use self::runs::Ended;
use self::states::{Scene, States};
use self::undelivered::FailedRows;
use crate::alerts::Post;
use crate::catalog::Catalog;
use crate::runtime::Runtime;
use crate::store::{Store, Undelivered};
use crate::topology::Topology;

pub use self::undelivered::{Owed, owed};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// One look reads at most so many runs, and stops after the one that brings it to so many elements.
const RUNS_PER_LOOK: usize = 200;
const ELEMENTS_PER_LOOK: usize = 20_000;
/// Notices of a trigger's failed elements wait this long for the end of its run, so that one tells of them all.
const GATHER_FOR: Duration = Duration::from_secs(300);
/// An operator's change is tried again if an edit of the configuration comes between.
const TRIES: u32 = 5;

#[derive(Clone)]
pub struct Troubles {
    board: watch::Receiver<Board>,
    watcher: Arc<Mutex<Watcher>>,
}

struct Watcher {
    runtime: Runtime,
    store: Store,
    topology: Topology,
    post: Post,
    board: watch::Sender<Board>,
    /// What the last look has left. `None` after an error, since its commit may have succeeded all the same.
    memory: Option<Memory>,
    states: States,
    /// The triggers whose notices wait for the end of a run, each since when.
    gathering: BTreeMap<String, Instant>,
    /// It is going through the runs that ended before this server started, and tells only of where they lead.
    is_catching_up: bool,
    /// Rows have been discarded since the last look.
    has_discarded: bool,
}

#[derive(Default)]
struct Memory {
    catalog: Arc<Catalog>,
    /// The version of the live state.
    seen: u64,
    /// More runs may wait to be judged.
    has_more: bool,
    /// When the next pipeline will be stale.
    stale_at: Option<Time>,
    last_bulk: Option<BulkId>,
    failed_rows: FailedRows,
    notifiers: BTreeMap<String, NotifierStatus>,
    datain: BulkQueue,
}

impl Troubles {
    /// Catches up with the history, and keeps watch.
    pub async fn start(runtime: Runtime, store: Store, topology: Topology, post: Post) -> Result<Self> {
        let (sender, board) = watch::channel(Board::load(&store).await?);
        let (memory, states, gathering) = Default::default();
        let mut watcher = Watcher {
            runtime,
            store,
            topology,
            post,
            board: sender,
            memory,
            states,
            gathering,
            is_catching_up: true,
            has_discarded: false,
        };
        while watcher.look(|_| ()).await.is_ok_and(|has_more| has_more) {}
        watcher.is_catching_up = false;
        let troubles = Self { board, watcher: Arc::new(watcher.into()) };
        tokio::spawn(troubles.clone().keep_watch());
        Ok(troubles)
    }

    pub fn board(&self) -> Board {
        self.board.borrow().clone()
    }

    /// Announces each change of the troubles or the results.
    pub fn subscribe(&self) -> watch::Receiver<Board> {
        self.board.clone()
    }

    async fn keep_watch(self) {
        loop {
            let mut watcher = self.watcher.lock().await;
            if watcher.runtime.is_draining() {
                return;
            }
            let looked = if watcher.has_news() { watcher.look(|_| ()).await } else { Ok(false) };
            drop(watcher);
            if !looked.inspect_err(|error| tracing::debug!("Cannot look for trouble: {error:#}")).unwrap_or(false) {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        }
    }

    /// Marks troubles as seen, or with `None` as unseen, and returns those that were open.
    pub async fn acknowledge(&self, ids: &[String], by: Option<Acknowledgement>) -> Result<Vec<Trouble>> {
        let mut found = Vec::new();
        let mut edit = |board: &mut Board| {
            found = ids.iter().filter_map(|id| board.troubles.get(id)).map(|open| Trouble::clone(open)).collect();
            for trouble in &mut found {
                trouble.acknowledged.clone_from(&by);
                // Nothing else would end these, once a user has let them go.
                match by.is_some()
                    && (trouble.event == AlertKind::ItemsRefused && trouble.only_undelivered
                        || trouble.event == AlertKind::BackfillFailed)
                {
                    true => board.end(trouble),
                    false => board.raise(trouble.clone()),
                }
            }
        };
        self.watcher.lock().await.look_firmly(&mut edit).await?;
        Ok(found)
    }

    /// Deletes the undelivered rows that are chosen, and returns how many there were.
    pub async fn discard(&self, is_chosen: impl Fn(&Undelivered) -> bool) -> Result<u64> {
        let mut watcher = self.watcher.lock().await;
        // A run that has only just ended may not have been judged yet.
        while watcher.look_firmly(&mut |_| ()).await? {}
        let chosen = Vec::from_iter(watcher.store.undelivered().await?.into_iter().filter(is_chosen));
        let rows = watcher.store.discard(&chosen).await?;
        (watcher.memory, watcher.has_discarded) = (None, rows > 0);
        // The rows are gone in any case, and the next look will see that.
        _ = watcher.look(|_| ()).await;
        Ok(rows)
    }
}

impl Watcher {
    /// An idle server asks its store nothing.
    fn has_news(&self) -> bool {
        let (Some(memory), live_state) = (&self.memory, self.runtime.live_state.borrow()) else { return true };
        memory.has_more
            || memory.seen != live_state.version
            || live_state.runs_under_way().next().is_some()
            || memory.stale_at.is_some_and(|time| time <= crate::now())
            || self.states.is_waiting()
            || memory.datain != *self.topology.queue().borrow()
            || memory.notifiers != self.post.statuses()
    }

    async fn look_firmly(&mut self, edit: &mut (impl FnMut(&mut Board) + Send)) -> Result<bool> {
        for _ in 1..TRIES {
            if let Ok(has_more) = self.look(&mut *edit).await {
                return Ok(has_more);
            }
            tokio::time::sleep(LOOK_EVERY / 10).await;
        }
        self.look(edit).await
    }

    /// Brings the board up to date, with an operator's `edit`. Returns whether more runs wait to be judged.
    async fn look(&mut self, edit: impl FnOnce(&mut Board)) -> Result<bool> {
        let (catalog, memory) = (self.runtime.catalog(), self.memory.take());
        self.post.deliver();
        // A rename changes the board in the store.
        let (stored, mut memory) = match memory.filter(|memory| memory.catalog.config.ids == catalog.config.ids) {
            Some(memory) => (self.board.borrow().clone(), memory),
            None => {
                let last_bulk = self.store.last_judged_bulk().await?;
                (Board::load(&self.store).await?, Memory { last_bulk, ..Memory::default() })
            }
        };
        let (mut board, config) = (stored.clone(), &*catalog.config);
        if !Arc::ptr_eq(&memory.catalog, &catalog) {
            board.follow(config, |key| catalog.versions.contains_key(key));
            memory.failed_rows.known = None;
        }

        let (judged, has_more, frame) = self.judge_runs(&mut board, &mut memory, &catalog).await?;
        (memory.datain, memory.notifiers) = (frame.datain.clone().unwrap_or_default(), self.post.statuses());
        let last_bulk = memory.datain.last_ended;
        let bulks = (memory.last_bulk.unwrap_or(last_bulk), last_bulk);
        refusals::judge(&mut board, bulks, config, &self.topology).await?;
        self.states.judge(&mut board, &Scene { frame: &frame, notifiers: &memory.notifiers, config });
        memory.stale_at = freshness::judge(&mut board, config, frame.now);
        edit(&mut board);

        self.gathering.retain(|trigger, since| since.elapsed() < GATHER_FOR && config.triggers.contains_key(trigger));
        let notices = match has_more && self.is_catching_up {
            true => Vec::new(),
            false => notices::announce(&mut board, config, &self.post, take(&mut self.has_discarded), |name| {
                self.gathering.contains_key(name)
            }),
        };
        let mut changes = board.changes_since(&stored)?;
        let to_wake = Vec::from_iter(notices.iter().map(|(notifier, ..)| notifier.clone()));
        (changes.notices, changes.judged) = (notices, judged);
        // Bulks without a refusal are not worth a commit of their own.
        let must_store = !changes.is_empty() || memory.last_bulk.is_none();
        changes.last_bulk = must_store.then_some(last_bulk);
        if must_store {
            self.store.change_troubles(changes, catalog.version).await?;
        }
        self.board.send_if_modified(|shown| {
            let is_new = !Arc::ptr_eq(&shown.troubles, &board.troubles) || !Arc::ptr_eq(&shown.results, &board.results);
            *shown = board;
            is_new
        });
        self.memory = Some(Memory { catalog, last_bulk: Some(last_bulk), has_more, ..memory });
        to_wake.iter().for_each(|notifier| self.post.wake(notifier));
        Ok(has_more)
    }

    /// Judges the runs and the elements that have ended. Returns those runs, whether more wait, and the live state.
    async fn judge_runs(
        &mut self,
        board: &mut Board,
        memory: &mut Memory,
        catalog: &Catalog,
    ) -> Result<(Vec<RunId>, bool, Frame)> {
        // Taken first, so that a run which ends after the store was asked is news at the next look.
        let version = self.runtime.live_state.borrow().version;
        let waiting = self.store.runs_to_judge(RUNS_PER_LOOK).await?;
        let (mut ended, mut over, mut is_cut_short) = (Vec::new(), Vec::new(), false);
        for run in &waiting {
            let elements = self.store.all_elements(run.id).await?.into_iter().enumerate();
            ended.extend(elements.map(|(index, element)| Ended { run, index, element }));
            over.push(run);
            // A failure is told even if the next run has mended it already.
            is_cut_short = ended.len() >= ELEMENTS_PER_LOOK || run.error.is_some() && !self.is_catching_up;
            if is_cut_short {
                break;
            }
        }
        let has_more = is_cut_short || waiting.len() == RUNS_PER_LOOK;
        let (frame, early) = self.read_live_state(Some(memory.seen).filter(|_| !has_more));
        memory.seen = if has_more { memory.seen } else { version };
        // The store may have had a rename that the catalog had not.
        ensure!(frame.config_version == catalog.version, "the configuration has changed");
        let under_way = Vec::from_iter(frame.runs.iter().filter(|run| !run.status.has_ended()));
        for (run, index, element) in early {
            let Some(run) = under_way.iter().find(|own| own.id == run) else { continue };
            run.trigger
                .iter()
                .for_each(|trigger| _ = self.gathering.entry(trigger.clone()).or_insert_with(Instant::now));
            ended.extend((!over.iter().any(|own| own.id == run.id)).then_some(Ended { run, index, element }));
        }
        // A verification changes no rows, and a pipeline with tables ends as they do.
        ended.retain(|one| !one.run.verifies() && table_of(&one.element.name).is_none() && !one.is_judged(board));
        ended.sort_by_key(Ended::time);

        let config = &*catalog.config;
        for one in &ended {
            runs::judge_element(board, one, config, &self.store).await?;
        }
        for run in &over {
            runs::judge_trigger(board, run, config);
            runs::judge_backfill(board, run, config, &self.store).await?;
            run.trigger.iter().for_each(|trigger| _ = self.gathering.remove(trigger));
        }
        under_way.iter().for_each(|run| runs::judge_stream(board, run, config, frame.now));
        memory.failed_rows.judge(board, &ended, &under_way, config, &self.store).await?;
        let judged = over.iter().map(|run| run.id).collect();
        drop(ended);
        Ok((judged, has_more, frame))
    }

    /// The live state, and the elements of runs under way that have succeeded or failed since it was `seen`.
    fn read_live_state(&self, seen: Option<u64>) -> (Frame, Vec<(RunId, usize, Element)>) {
        let live_state = self.runtime.live_state.borrow();
        let frame = Frame { datain: Some(self.topology.queue().borrow().clone()), ..live_state.frame(0) };
        let Some(since) = seen else { return (frame, Vec::new()) };
        let of_run = |run: RunId| {
            let changed = live_state.changed_elements(run, since).into_iter().flatten();
            let ended = changed
                .filter(|(_, element)| matches!(element.status, ElementStatus::Succeeded | ElementStatus::Failed));
            ended.map(move |(index, element)| (run, index, element.clone()))
        };
        let early = live_state.runs_under_way().flat_map(|run| of_run(run.id)).collect();
        (frame, early)
    }
}
