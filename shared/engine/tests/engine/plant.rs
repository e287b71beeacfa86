//! Modelled collectors around the modelled server. Their messages take time, and may be lost.

use std::collections::{BTreeMap, VecDeque};

use heddle_engine::{Assignment, Epoch, JobOrder, Outcome, Report};
use heddle_model::{JobStatus, Reading, Span, Time};
use serde_json::{Value, json};

use crate::world::World;

const TICK: Span = Span(250);

#[derive(Default)]
pub struct Machine {
    pub reading: Reading,
    pub labels: Vec<String>,
    pub is_cut_off: bool,
    /// The source for which its work has rows.
    pub sends_to: Option<String>,
    /// How long the server's answers take to arrive.
    pub lag: Span,
    /// What works now, with whether it needs a lease.
    pub working: BTreeMap<Epoch, bool>,
    /// What has ended, until the server has been told.
    ended: BTreeMap<Epoch, Outcome>,
    lease_until: Time,
    /// The length of that lease.
    lease: Option<Span>,
    /// When each answer arrives, until when and by how much it renews the lease, and what it assigns.
    answers: VecDeque<(Time, Time, Span, Vec<Assignment>)>,
}

impl Machine {
    pub fn finish_all(&mut self, outcome: &Outcome) {
        self.ended.extend(std::mem::take(&mut self.working).into_keys().map(|epoch| (epoch, outcome.clone())));
    }

    fn follow(&mut self, assignments: Vec<Assignment>) {
        self.working.clear();
        self.ended.retain(|epoch, _| assignments.iter().any(|assigned| assigned.epoch == *epoch));
        for Assignment { epoch, stop, leased, .. } in assignments {
            if stop {
                self.ended.entry(epoch).or_insert(Outcome::Failed("stopped".into()));
            } else if !self.ended.contains_key(&epoch) {
                self.working.insert(epoch, leased);
            }
        }
    }
}

pub struct Plant {
    pub world: World,
    pub machines: BTreeMap<String, Machine>,
}

/// Tables with a pipeline `p`, these collectors and these jobs of it.
pub fn tables(collectors: Value, mut jobs: Value) -> Value {
    jobs.as_object_mut().unwrap().values_mut().for_each(|job| job["pipeline"] = json!("p"));
    json!({
        "settings": {"collector_timeout": "5s"},
        "sources": {"files": {"kind": "folder", "path": "."}},
        "pipelines": {"p": {"from": {"source": "files", "file": "a.csv"}, "to": {"mode": "append"}}},
        "collectors": collectors,
        "jobs": jobs,
    })
}

impl Plant {
    pub fn new(tables: Value) -> Self {
        Self::seeded(tables, 0)
    }

    pub fn seeded(tables: Value, seed: u64) -> Self {
        let machines = tables["collectors"].as_object().unwrap().keys().map(|name| (name.clone(), Machine::default()));
        let mut plant = Self { machines: machines.collect(), world: World::new(tables) };
        plant.world.engine.keep_jobs(BTreeMap::new(), seed);
        plant.pass(1);
        plant
    }

    pub fn machine(&mut self, name: &str) -> &mut Machine {
        self.machines.get_mut(name).unwrap()
    }

    pub fn pass(&mut self, seconds: u64) {
        (0..seconds * Span::SECOND.0 / TICK.0).for_each(|_| self.tick());
    }

    pub fn tick(&mut self) {
        self.world.pass(TICK);
        let (now, engine) = (self.world.now, &mut self.world.engine);
        let mut heard = Vec::new();
        for (name, machine) in &mut self.machines {
            while let Some((_, lease_until, lease, assignments)) =
                machine.answers.pop_front_if(|(arrives, ..)| *arrives <= now)
            {
                (machine.lease_until, machine.lease) = (lease_until, Some(lease));
                machine.follow(assignments);
            }
            // A tick early, as a real one leaves its work time to stop.
            machine.working.retain(|_, leased| !*leased || now + TICK < machine.lease_until);
            if machine.is_cut_off || now.0 % 1_000 != 0 {
                continue;
            }
            for (epoch, outcome) in &machine.ended {
                if engine.is_assigned(name, *epoch) {
                    engine.ended(epoch.element, outcome.clone(), now);
                }
            }
            engine.introduce(name, machine.labels.clone(), format!("http://heddle/collectors/{name}"));
            let running = machine.working.keys().copied().collect();
            let sending = machine.working.keys().flat_map(|epoch| Some((*epoch, machine.sends_to.clone()?))).collect();
            let report =
                Report { reading: machine.reading, running, sending, lease: machine.lease, ..Report::default() };
            heard.extend(engine.reported(name, report, now).then_some(name.clone()));
        }
        self.world.settle();
        let lease = self.world.engine.config().settings.collector_timeout();
        for name in heard {
            let (assignments, machine) = (self.world.engine.assignments(&name), self.machine(&name));
            machine.answers.push_back((now + machine.lag, now + lease, lease, assignments));
        }
    }

    pub fn order(&mut self, job: &str, order: JobOrder) {
        self.world.engine.order_job(job, order, self.world.now).unwrap();
        self.world.settle();
    }

    pub fn start(&mut self, jobs: &str) {
        jobs.split(' ').for_each(|job| self.order(job, JobOrder::Start));
    }

    pub fn job(&self, name: &str) -> &JobStatus {
        &self.world.jobs[name]
    }

    /// As "active green on a b".
    pub fn describe(&self, job: &str) -> String {
        let status = self.job(job);
        let places = status.instances.iter().map(|instance| format!(" {}", instance.collector)).collect::<String>();
        format!("{:?} {:?}{}{places}", status.status, status.color, if places.is_empty() { "" } else { " on" })
            .to_lowercase()
    }
}
