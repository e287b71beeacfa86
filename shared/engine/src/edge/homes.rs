//! Which collectors have a job's offsets. Offsets into one machine's files say nothing about another's, where the job
//! would ship a shared file twice or leave lines behind. So an instance goes back to its collector, unless a user moves it.

use heddle_model::Instances;
use serde::{Deserialize, Serialize};

use super::jobs::{Fate, Instance, JobState};
use crate::Engine;
use crate::explain::Names;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Homes {
    /// The pipeline that these offsets are for. A job has separate offsets for each pipeline that it has named.
    pub pipeline: String,
    /// The latest first.
    pub collectors: Vec<String>,
}

impl JobState {
    /// Fills in missing `homes` from the stored offsets, given as pipeline and collector, the latest first.
    pub fn learn_homes(&mut self, offsets: &[(String, String)]) {
        if let (None, Some((pipeline, _))) = (&self.homes, offsets.first()) {
            let collectors = offsets.iter().filter(|(of, _)| of == pipeline).map(|(_, collector)| collector.clone());
            self.homes = Some(Homes { pipeline: pipeline.clone(), collectors: collectors.collect() });
        }
    }

    /// The pipeline and the collector of an instance that reads a `shared` folder, and so takes over its offsets.
    pub fn heir(&self) -> Option<(&str, &str)> {
        let heir = self.instances.values().find(|instance| instance.shared && instance.fate == Fate::Stays)?;
        Some((&self.wanted.as_ref()?.pipeline, &heir.collector))
    }

    /// Records the instances' collectors as the job's homes, keeping at most one for each wanted instance.
    pub(super) fn update_homes(&mut self) {
        let Some(job) = &self.wanted else { return };
        // A job that runs on all collectors has nowhere to move.
        let Instances::Count(count) = job.instances else { return self.homes = None };
        let stays = |instance: &&Instance| instance.fate != Fate::Leaves(None);
        let mut collectors = Vec::from_iter(self.instances.values().filter(stays).map(|one| one.collector.clone()));
        let earlier = self.homes.take().filter(|homes| homes.pipeline == job.pipeline);
        for collector in earlier.into_iter().flat_map(|homes| homes.collectors) {
            if !collectors.contains(&collector) {
                collectors.push(collector);
            }
        }
        collectors.truncate(count as usize);
        self.homes = (!collectors.is_empty()).then(|| Homes { pipeline: job.pipeline.clone(), collectors });
    }
}

impl Engine {
    /// The only collectors that may take a job's instances, if its offsets tie it to some.
    pub(super) fn homes<'a>(&self, state: &'a JobState) -> Option<&'a [String]> {
        let (job, homes) = state.wanted.as_ref().zip(state.homes.as_ref())?;
        let is_tied = self.config.has_local_offsets(self.config.pipelines.get(&job.pipeline)?);
        // An instance that has never run has no offsets, and may go anywhere.
        (is_tied && job.instances == Instances::Count(homes.collectors.len() as u32)).then_some(&homes.collectors)
    }

    /// The job's homes that lack their instance, and are offline, deleted or no longer match.
    pub(super) fn lost_homes(&self, state: &JobState) -> Vec<String> {
        let Some(homes) = self.homes(state).filter(|_| state.lacks_an_instance()) else { return Vec::new() };
        let candidates = self.candidates_for(state);
        let is_lost = |home: &&String| !state.is_on(home) && candidates.0.iter().all(|one| **one.name != **home);
        homes.iter().filter(is_lost).cloned().collect()
    }

    /// Forgets the lost homes, so that the instances which wait for them may go to any collector.
    pub(super) fn leave_lost_homes(&mut self, job: &str) -> Result<(), &'static str> {
        let lost = self.jobs.states.get(job).map(|state| self.lost_homes(state)).filter(|lost| !lost.is_empty());
        let lost = lost.ok_or("No instance of the job waits for the collector that has its offsets")?;
        let homes = self.jobs.states.get_mut(job).and_then(|state| state.homes.as_mut());
        homes.into_iter().for_each(|homes| homes.collectors.retain(|home| !lost.contains(home)));
        Ok(())
    }
}

pub(super) fn question(lost_homes: &[String]) -> String {
    format!(
        "The job's offsets are for what it read on {}, which is offline or no longer matches. It waits for that \
         collector. If its folder is the same on every collector, set `shared` on the source, and the offsets move with \
         it. Otherwise Move starts it elsewhere without them.",
        Names::of(lost_homes.iter().cloned())
    )
}
