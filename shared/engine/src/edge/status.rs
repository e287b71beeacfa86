//! What users are told of collectors and jobs.

use heddle_model::{CollectorStatus, Color, InstanceState, InstanceStatus, Instances, Job, JobPhase, JobStatus};

use super::homes;
use super::jobs::{Fate, Instance, JobState};
use super::placement::Candidate;
use crate::ledger::Limit;
use crate::{Changes, Engine};

impl Engine {
    pub(super) fn pipelines_on(&self, collector: &str) -> u32 {
        self.ledger.in_use(&Limit::Collector(collector.into()))
    }

    pub(crate) fn take_edge_changes(&mut self, changes: &mut Changes) {
        let mut collectors = std::mem::take(&mut self.fleet.changed);
        collectors.append(&mut self.ledger.changed_collectors);
        changes.collectors =
            collectors.into_iter().map(|name| (name.to_string(), self.collector_status(&name))).collect();

        let is_gone =
            |name: &String, state: &mut JobState| !self.config.jobs.contains_key(name) && state.instances.is_empty();
        for (name, _) in self.jobs.states.extract_if(.., is_gone) {
            self.jobs.reported.remove(&name);
            changes.job_states.push((name.clone(), None));
            changes.jobs.push((name, None));
        }
        let statuses: Vec<JobStatus> =
            self.jobs.states.iter().map(|(name, state)| self.job_status(name, state)).collect();
        for ((name, state), status) in self.jobs.states.iter().zip(statuses) {
            let (old_state, old_status) = self.jobs.reported.get(name).map(|(state, status)| (state, status)).unzip();
            let (must_store, must_show) = (old_state != Some(state), old_status != Some(&status));
            changes.job_states.extend(must_store.then(|| (name.clone(), Some(state.clone()))));
            changes.jobs.extend(must_show.then(|| (name.clone(), Some(status.clone()))));
            if must_store || must_show {
                self.jobs.reported.insert(name.clone(), (state.clone(), status));
            }
        }
    }

    fn collector_status(&self, name: &str) -> Option<CollectorStatus> {
        let ((name, agent), thresholds) = (self.fleet.agents.get_key_value(name)?, self.config.collectors.get(name)?);
        let reading = agent.report.as_ref().map(|report| report.reading);
        Some(CollectorStatus {
            online: reading.is_some(),
            url: agent.url.clone(),
            labels: thresholds.labels.clone().unwrap_or_else(|| agent.labels.clone()),
            cpu_load: reading.map(|reading| reading.cpu_load),
            memory: reading.and_then(|reading| reading.memory),
            running_pipelines: self.pipelines_on(name),
            over: Candidate::of(name, agent, &self.config, &self.ledger).map(|one| one.over).unwrap_or_default(),
            heard_at: agent.heard_at,
        })
    }

    fn job_status(&self, name: &str, state: &JobState) -> JobStatus {
        let job = self.config.jobs.get(name).filter(|_| state.wanted.is_some());
        let instance_status = |(number, instance): (&u32, &Instance)| InstanceStatus {
            collector: instance.collector.clone(),
            number: *number,
            run: instance.run,
            state: self.instance_state(instance),
            outdated: job.is_some_and(|job| instance.is_outdated(job, &self.config)),
        };
        let instances: Vec<InstanceStatus> = state.instances.iter().map(instance_status).collect();
        let with = |wanted: InstanceState| instances.iter().find(|instance| instance.state == wanted);
        let unreachable = with(InstanceState::Unreachable).map(|instance| {
            let way_out = " It may still run the job, which therefore waits for it to return, or for Give up.";
            format!("The collector {} is offline.{}", instance.collector, if job.is_none() { way_out } else { "" })
        });
        let mut is_activating = with(InstanceState::Starting).or(with(InstanceState::Stopping)).is_some();

        let (mut no_room, mut reasons) = (None, Vec::new());
        if let Some(job) = state.wanted.as_ref().filter(|_| state.lacks_an_instance()) {
            let candidates = self.candidates_for(state);
            is_activating = candidates.await_reading();
            if !is_activating {
                let too_few = self.too_few_collectors(job, state).filter(|_| candidates.0.is_empty());
                (no_room, reasons) = (too_few.or_else(|| Some(candidates.warning(&job.labels))), candidates.reasons());
            }
        }
        let status = match &state.wanted {
            Some(_) if is_activating => JobPhase::Activating,
            Some(_) => JobPhase::Active,
            None if state.instances.values().any(Instance::is_under_way) => JobPhase::Deactivating,
            None => JobPhase::Inactive,
        };
        let stranded_on = self.lost_homes(state);
        let question = (!stranded_on.is_empty()).then(|| homes::question(&stranded_on));
        let stall = || state.instances.values().find_map(|instance| self.stall(instance));
        let warning = question.or(no_room).or(unreachable).or_else(|| state.error.clone()).or_else(stall);
        let color = if warning.is_some() { Color::Red } else { Color::Green };
        JobStatus { status, color, warning, instances, queued_since: state.queued_since, reasons, stranded_on }
    }

    /// Says so if collectors match, but each of them has an instance already.
    fn too_few_collectors(&self, job: &Job, state: &JobState) -> Option<String> {
        let (Instances::Count(wanted), matching) = (job.instances, self.candidates(&job.labels).0) else { return None };
        let (count, verb) = (matching.len(), if matching.len() == 1 { "matches is" } else { "match are" });
        (count > 0 && matching.iter().all(|one| state.is_on(one.name))).then(|| {
            format!(
                "Too few collectors: each of the {wanted} instances needs one of its own, and only {count} that {verb} \
                 online. Add a collector, or lower Instances."
            )
        })
    }

    /// Why an instance is held up, as its collector reports it.
    fn stall(&self, Instance { collector, run, fate, .. }: &Instance) -> Option<String> {
        let report = self.fleet.agents.get(collector.as_str())?.report.as_ref().filter(|_| *fate == Fate::Stays)?;
        report.stalls.get(run).map(|why| format!("On {collector}: {why}"))
    }

    fn instance_state(&self, instance: &Instance) -> InstanceState {
        let report = self.fleet.agents.get(instance.collector.as_str()).and_then(|agent| agent.report.as_ref());
        match instance.fate {
            Fate::Finished => InstanceState::Finished,
            Fate::Failed => InstanceState::Failed,
            _ if self.fleet.is_offline(&instance.collector) => InstanceState::Unreachable,
            Fate::Leaves(_) => InstanceState::Stopping,
            Fate::Stays
                if report
                    .is_some_and(|report| report.running.iter().any(|epoch| epoch.element.run == instance.run)) =>
            {
                InstanceState::Running
            }
            Fate::Stays => InstanceState::Starting,
        }
    }
}
