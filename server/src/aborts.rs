//! Keeps work that aborts the process, by a stack overflow or a failed allocation, from doing so at each restart.
//!
//! A file in the data folder lists the running work, and the SIGABRT handler leaves a mark in another. After an abort
//! the listed work is suspect, and runs on trial, one at a time. Work that is on trial at the next abort is refused. A
//! kill leaves no mark. Neither file is flushed, since both need only outlast the process and not the machine.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use heddle_model::Level;
use heddle_runner::{Host, RunSpec};
use signal_hook::consts::SIGABRT;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_128;

use crate::lock;

const REFUSAL: &str = "Heddle aborted twice while this was running, so it is not tried again. \
                       It may need more memory than there is; Heddle's own log has the cause";
/// How long streaming work stays on trial. That suffices, since it starts with the rows that it had at the abort.
const PROBATION: Duration = Duration::from_secs(10);
/// Work that is cancelled never comes back to be cleared, so the oldest entries are dropped.
const MAX_CARRIED_OVER: usize = 4_096;
/// One byte of `Suspicion` and a 16-byte key.
const ENTRY_BYTES: usize = 17;

/// Global, since a process has only one handler of the signal.
static WATCH: OnceLock<Watch> = OnceLock::new();

#[derive(Clone, Copy, PartialEq)]
enum Suspicion {
    Free,
    Running,
    Suspect,
    OnTrial,
    Guilty,
    /// Guilty, and refused since. A start that follows no abort gives the work another chance.
    Refused,
}

impl Suspicion {
    fn at_next_start(stored: u8, has_aborted: bool) -> Option<Self> {
        let all = [Self::Running, Self::Suspect, Self::OnTrial, Self::Guilty, Self::Refused];
        match (all.into_iter().find(|state| *state as u8 == stored)?, has_aborted) {
            (Self::Running | Self::Refused, false) => None,
            (Self::Running, true) | (Self::OnTrial, false) => Some(Self::Suspect),
            (Self::OnTrial, true) => Some(Self::Guilty),
            (same, _) => Some(same),
        }
    }

    fn entry(self, key: u128) -> [u8; ENTRY_BYTES] {
        let mut entry = [self as u8; ENTRY_BYTES];
        entry[1..].copy_from_slice(&key.to_le_bytes());
        entry
    }
}

struct Watch {
    file: File,
    slots: Mutex<Slots>,
    trial: Semaphore,
}

/// Positions in the file.
struct Slots {
    /// What earlier processes left, by key.
    carried_over: HashMap<u128, (usize, Suspicion)>,
    free: Vec<usize>,
    count: usize,
}

/// Reads what the last process left, and starts to watch this one. The caller holds the data folder.
pub fn watch(data_dir: &Path) -> io::Result<()> {
    let folder = data_dir.join(".aborts");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let mark = File::options().create(true).append(true).mode(0o600).open(folder.join("mark"))?;
    let has_aborted = mark.metadata()?.len() > 0;
    let stored = fs::read(folder.join("work")).unwrap_or_default();
    let entries = stored.as_chunks::<ENTRY_BYTES>().0.iter().rev().filter_map(|[state, key @ ..]| {
        Some((u128::from_le_bytes(*key), Suspicion::at_next_start(*state, has_aborted)?))
    });
    let mut entries = Vec::from_iter(entries.take(MAX_CARRIED_OVER));
    entries.reverse();
    if has_aborted {
        tracing::warn!("Heddle aborted the last time it ran. The work that was running then goes on one at a time");
    }

    let mut file = File::options().create(true).write(true).truncate(true).mode(0o600).open(folder.join("next"))?;
    file.write_all(&Vec::from_iter(entries.iter().flat_map(|(key, state)| state.entry(*key))))?;
    mark.set_len(0)?;
    fs::rename(folder.join("next"), folder.join("work"))?;
    let carried_over = entries.iter().enumerate().map(|(slot, (key, state))| (*key, (slot, *state))).collect();
    let slots = Mutex::new(Slots { carried_over, free: Vec::new(), count: entries.len() });
    if WATCH.set(Watch { file, slots, trial: Semaphore::new(1) }).is_ok() {
        signal_hook::low_level::pipe::register(SIGABRT, mark)?;
        // The signal then ends the process, as it would without a handler.
        signal_hook::flag::register_conditional_default(SIGABRT, Arc::new(AtomicBool::new(true)))?;
    }
    Ok(())
}

/// Identifies work across restarts. An edit of the pipeline gives a new key, and so a fresh chance.
fn key(spec: &RunSpec) -> u128 {
    xxh3_128(&serde_json::to_vec(&(&spec.load_id, &spec.pipeline)).unwrap_or_default())
}

/// Work that is listed in the file until this is dropped.
pub struct Admitted {
    key: u128,
    slot: Option<usize>,
    trial: Option<SemaphorePermit<'static>>,
}

/// Lists work in the file. Suspect work first waits for its trial, or until `stop`. The error says why it may not run.
pub async fn admit(spec: &RunSpec, host: &dyn Host, stop: &CancellationToken) -> Result<Admitted, &'static str> {
    let key = key(spec);
    let mut admitted = Admitted { key, slot: None, trial: None };
    let Some(watch) = WATCH.get() else { return Ok(admitted) };
    let carried_over = lock(&watch.slots).carried_over.get(&key).copied();
    match carried_over {
        Some((slot, Suspicion::Guilty | Suspicion::Refused)) => {
            watch.write(slot, Suspicion::Refused, key);
            return Err(REFUSAL);
        }
        Some((slot, _)) => {
            let why = "Heddle aborted while this was running, so it takes turns with the other work of that moment";
            host.log(Level::Warning, why.to_owned());
            let Some(Ok(trial)) = stop.run_until_cancelled(watch.trial.acquire()).await else { return Ok(admitted) };
            admitted.slot = lock(&watch.slots).carried_over.remove(&key).map(|_| slot);
            admitted.trial = Some(trial);
        }
        None => {
            let Slots { free, count, .. } = &mut *lock(&watch.slots);
            admitted.slot = free.pop().or_else(|| Some(std::mem::replace(count, *count + 1)));
        }
    }
    admitted.set(if admitted.trial.is_some() { Suspicion::OnTrial } else { Suspicion::Running });
    Ok(admitted)
}

impl Watch {
    /// Work goes on without its entry if the disk is full.
    fn write(&self, slot: usize, state: Suspicion, key: u128) {
        _ = self.file.write_all_at(&state.entry(key), (slot * ENTRY_BYTES) as u64);
    }
}

impl Admitted {
    fn set(&self, state: Suspicion) {
        WATCH.get().zip(self.slot).into_iter().for_each(|(watch, slot)| watch.write(slot, state, self.key));
    }

    pub async fn run<T>(mut self, is_streaming: bool, work: impl Future<Output = T>) -> T {
        tokio::pin!(work);
        if is_streaming && self.trial.is_some() {
            if let Ok(ended) = tokio::time::timeout(PROBATION, &mut work).await {
                return ended;
            }
            self.set(Suspicion::Running);
            self.trial = None;
        }
        work.await
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.set(Suspicion::Free);
        WATCH.get().into_iter().for_each(|watch| lock(&watch.slots).free.extend(self.slot));
    }
}
