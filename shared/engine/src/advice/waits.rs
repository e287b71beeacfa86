//! Times the waits that no replay can know of, since they depend on other work or on what a source answered.

use heddle_model::{Reason, Run, Time, Wait};

use crate::Engine;
use crate::run::ActiveRun;

const MAX_WAITS: usize = 20;

/// What holds a run up now, each with the share of the time that this loses.
#[derive(Default)]
pub(crate) struct Waits {
    since: Time,
    present: Vec<Wait>,
}

impl Waits {
    /// Adds the time since the last call to the run's `waits`.
    pub fn replace(&mut self, present: Vec<Wait>, run: &mut Run, now: Time) {
        let length = (now - std::mem::replace(&mut self.since, now)).seconds();
        for wait in std::mem::replace(&mut self.present, present).into_iter().filter(|_| length > 0.0) {
            match run.waits.iter().position(|known| is_same(known, &wait)) {
                Some(place) => run.waits[place].seconds += wait.seconds * length,
                None if run.waits.len() < MAX_WAITS => run.waits.push(Wait { seconds: wait.seconds * length, ..wait }),
                None => {}
            }
        }
    }
}

fn is_same(a: &Wait, b: &Wait) -> bool {
    (a.reason, &a.source, a.while_running) == (b.reason, &b.source, b.while_running)
}

impl Engine {
    pub(crate) fn time_waits(&mut self) {
        let present: Vec<Vec<Wait>> = self.runs.values().map(|run| self.waits_of(run)).collect();
        for (run, present) in self.runs.values_mut().zip(present) {
            run.waits.replace(present, &mut run.run, self.now);
        }
    }

    fn waits_of(&self, run: &ActiveRun) -> Vec<Wait> {
        let mut waits: Vec<Wait> = Vec::new();
        for queue in &run.run.waiting {
            let reason = match queue.waiting.reason {
                Reason::MaxConcurrentThreads | Reason::ThreadsPerTrigger | Reason::Stage | Reason::After => continue,
                Reason::Reserved => Reason::MaxThreads,
                reason => reason,
            };
            let wait = Wait { reason, source: queue.waiting.source.clone(), while_running: false, seconds: 1.0 };
            waits.extend((!waits.contains(&wait)).then_some(wait));
        }
        // While any element is free to go on, it is not known that the run loses time.
        let mut held = run.running().map(|index| self.hold_on(run, index));
        let least = held.next().flatten().and_then(|first| {
            held.try_fold(first, |least, next| {
                let next = next.filter(|next| is_same(next, &least))?;
                Some(Wait { seconds: least.seconds.min(next.seconds), ..least })
            })
        });
        waits.extend(least);
        waits
    }

    /// What keeps a running element from going as fast as its row threads could.
    fn hold_on(&self, run: &ActiveRun, index: usize) -> Option<Wait> {
        let element = &run.elements[index];
        let wait = |reason, source: &str, seconds| Wait {
            reason,
            source: Some(source.to_owned()),
            while_running: true,
            seconds,
        };
        let pipeline = self.config.pipelines.get(&element.name)?;
        for source in pipeline.row_sources().chain([element.source.as_str()]).map(|source| self.config.resolve(source))
        {
            if let Some(blocked) = self.rates.holds_requests(source, self.now) {
                return Some(wait(if blocked.by.is_some() { Reason::RateLimit } else { Reason::Paused }, source, 1.0));
            }
        }
        let source = element.held_back.as_ref()?.source.as_deref().filter(|_| element.busy_threads > 0)?;
        let missing = 1.0 - f64::from(element.busy_threads) / f64::from(element.row_threads.max(1));
        Some(wait(Reason::MaxThreads, source, missing.max(0.0)))
    }
}
