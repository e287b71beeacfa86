//! Which collector takes a pipeline: filter by labels, fit by thresholds, rank by load.

use std::sync::Arc;

use heddle_model::{Collector, CollectorReason, Config, Percent, Reading, Threshold};

use super::fleet::{Agent, Fleet};
use crate::ledger::{Ledger, Limit, Owner};

/// A collector that is online, as placement sees it.
pub(crate) struct Candidate<'a> {
    pub name: &'a Arc<str>,
    pub labels: &'a [String],
    pub url: &'a str,
    pub running: u32,
    pub over: Vec<Threshold>,
    reading: Reading,
    thresholds: &'a Collector,
    /// The collector's CPU and memory reading does not include the last placement yet.
    awaits_reading: bool,
}

impl<'a> Candidate<'a> {
    pub fn of(name: &'a Arc<str>, agent: &'a Agent, config: &'a Config, ledger: &Ledger) -> Option<Self> {
        let (report, thresholds) = (agent.report.as_ref()?, config.collectors.get(&**name)?);
        let (reading, limit) = (report.reading, Limit::Collector(name.clone()));
        let running = ledger.in_use(&limit);
        let exceeds = |measured: f32, most: Percent| measured > f32::from(most.get());
        let over = [
            (Threshold::CpuLoad, exceeds(reading.cpu_load, thresholds.max_cpu_load)),
            (Threshold::Memory, reading.memory.is_some_and(|memory| exceeds(memory, thresholds.max_memory))),
            (Threshold::RunningPipelines, running >= thresholds.max_running_pipelines),
        ];
        let is_watched =
            thresholds.max_cpu_load < Percent::ALL || reading.memory.is_some() && thresholds.max_memory < Percent::ALL;
        let is_unseen = |(owner, _): (Owner, u32)| match owner {
            Owner::Element(element) => report.running.iter().all(|epoch| epoch.element != element),
            // An instance that waits for a source's threads puts no load on the collector, but may at any moment.
            _ => report.running.iter().all(|epoch| Some(epoch.element.run) != owner.run()),
        };
        Some(Self {
            name,
            labels: thresholds.labels.as_deref().unwrap_or(&agent.labels),
            url: &agent.url,
            running,
            over: over.into_iter().filter_map(|(threshold, is_over)| is_over.then_some(threshold)).collect(),
            reading,
            thresholds,
            awaits_reading: is_watched && ledger.holders(&limit).any(is_unseen),
        })
    }

    pub fn has_room(&self) -> bool {
        self.over.is_empty() && !self.awaits_reading
    }

    fn reason(&self) -> CollectorReason {
        let Collector { max_cpu_load, max_memory, max_running_pipelines, .. } = self.thresholds;
        let sentence = |threshold: &Threshold| match threshold {
            Threshold::CpuLoad => {
                format!("CPU load {:.1}% is above its maximum of {}%", self.reading.cpu_load, max_cpu_load.get())
            }
            Threshold::Memory => {
                format!(
                    "memory {:.1}% is above its maximum of {}%",
                    self.reading.memory.unwrap_or_default(),
                    max_memory.get()
                )
            }
            Threshold::RunningPipelines => {
                format!("its running pipelines, {}, are at its maximum of {max_running_pipelines}", self.running)
            }
        };
        CollectorReason {
            collector: self.name.to_string(),
            message: self.over.iter().map(sentence).collect::<Vec<_>>().join("; "),
        }
    }
}

/// The online collectors that have every required label.
pub(crate) struct Candidates<'a>(pub Vec<Candidate<'a>>);

impl<'a> Candidates<'a> {
    pub fn matching(labels: &[String], fleet: &'a Fleet, config: &'a Config, ledger: &Ledger) -> Self {
        let online = fleet.agents.iter().filter_map(|(name, agent)| Candidate::of(name, agent, config, ledger));
        Self(online.filter(|candidate| labels.iter().all(|label| candidate.labels.contains(label))).collect())
    }

    /// The one with room that runs fewest pipelines; then the one with the lower CPU load; then the first by name.
    pub fn best(&self) -> Option<&Candidate<'a>> {
        let order = |a: &&Candidate<'_>, b: &&Candidate<'_>| {
            a.running.cmp(&b.running).then(a.reading.cpu_load.total_cmp(&b.reading.cpu_load))
        };
        self.0.iter().filter(|candidate| candidate.has_room()).min_by(order)
    }

    /// Whether one of them may have room as soon as it next reports.
    pub fn await_reading(&self) -> bool {
        self.0.iter().any(|candidate| candidate.over.is_empty())
    }

    /// Why none of them takes the work. Operators' alerts match on the wording of JOBRUNNER_72.
    pub fn warning(&self, labels: &[String]) -> String {
        if self.0.is_empty() {
            let with =
                if labels.is_empty() { String::new() } else { format!(" and has the labels {}", labels.join(", ")) };
            return format!("No collector matches: none that could take it is online{with}.");
        }
        let thresholds = [
            (Threshold::CpuLoad, "CPU usage"),
            (Threshold::Memory, "memory usage"),
            (Threshold::RunningPipelines, "running pipeline count"),
        ];
        let is_reached = |threshold: &Threshold| self.0.iter().any(|candidate| candidate.over.contains(threshold));
        let reached =
            thresholds.into_iter().filter(|(threshold, _)| is_reached(threshold)).map(|(_, words)| words.to_owned());
        format!(
            "JOBRUNNER_72 - Insufficient Data Collector Edge resources to run job. All matching Edge Data Collectors [{}] \
             have reached their maximum {} limits.",
            self.0.iter().map(|candidate| candidate.url).collect::<Vec<_>>().join(", "),
            crate::explain::Names::of(reached.collect::<Vec<_>>().into_iter())
        )
    }

    pub fn reasons(&self) -> Vec<CollectorReason> {
        self.0.iter().map(Candidate::reason).collect()
    }
}
