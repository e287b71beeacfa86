//! Times the waits that no replay can know of, since they depend on other work or on what a source answered.

use heddle_model::{Config, Reason, Run, Time, Wait, Waiting};

use crate::run::ActiveRun;
use crate::{ElementId, Engine};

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
    (a.reason, &a.source, a.while_running, a.limit) == (b.reason, &b.source, b.while_running, b.limit)
}

impl ActiveRun {
    /// For an edit. A replay knows only a run's last limits, so the time spent behind one that is raised now is noted.
    pub fn rearrange(&mut self, config: &Config, now: Time) {
        self.arrange(config, now);
        let run = &mut self.run;
        let is_raised = |waiting: &&Waiting| match waiting.reason {
            Reason::MaxConcurrentThreads => run.limits.max.is_none_or(|max| Some(max) > waiting.limit),
            Reason::ThreadsPerTrigger => run.limits.sources.iter().any(|plan| {
                Some(&plan.source) == waiting.source.as_ref() && !plan.auto && Some(plan.threads()) > waiting.limit
            }),
            Reason::Stage => self.overlap_stages,
            _ => false,
        };
        let noted: f64 = run.waits.iter().filter(|wait| !wait.while_running).map(|wait| wait.seconds).sum();
        let seconds = (now - run.created_at).seconds() - noted;
        let raised = run.waiting.iter().map(|queue| &queue.waiting).find(is_raised).cloned();
        if let Some(Waiting { reason, source, limit, .. }) =
            raised.filter(|_| seconds > 0.0 && run.waits.len() < MAX_WAITS)
        {
            run.waits.push(Wait { reason, source, while_running: false, limit, seconds });
        }
    }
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
            let wait =
                Wait { reason, source: queue.waiting.source.clone(), while_running: false, limit: None, seconds: 1.0 };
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
            limit: None,
            seconds,
        };
        if self.governors.is_suspended(ElementId { run: run.run.id, index }) {
            let why = element.held_back.as_ref()?;
            return Some(wait(why.reason, why.source.as_deref()?, 1.0));
        }
        let pipeline = self.config.pipeline_of(&element.name)?;
        for source in pipeline.row_sources().chain([element.source.as_str()]).map(|source| self.config.resolve(source))
        {
            if let Some(blocked) = self.rates.holds_requests(source, self.now) {
                return Some(wait(if blocked.by.is_some() { Reason::RateLimit } else { Reason::Paused }, source, 1.0));
            }
        }
        let why = element.held_back.as_ref().filter(|_| element.busy_threads > 0)?;
        let reason =
            if matches!(why.reason, Reason::Window | Reason::Health) { why.reason } else { Reason::MaxThreads };
        let missing = 1.0 - f64::from(element.busy_threads) / f64::from(element.row_threads.max(1));
        Some(wait(reason, why.source.as_deref()?, missing.max(0.0)))
    }
}
