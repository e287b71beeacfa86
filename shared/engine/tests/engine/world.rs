//! Plays the server: carries out actions, keeps what must be stored, and can crash.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_engine::{Action, Budget, ElementId, Engine, Firings, JobState, Outcome, Target, Ticket, Timings};
use heddle_model::{
    Checked, CollectorStatus, Config, Element, JobStatus, Run, RunId, SourceStatus, Span, Stop, Time, TriggerStatus,
    Waiting,
};
use serde_json::{Value, json};

/// How long stopped work takes to really end.
pub const STOPPING_TAKES: Span = Span(300);

const A_ROW_TAKES: Span = Span(50);

#[derive(Clone, Default)]
pub struct Record {
    pub run: Run,
    pub elements: BTreeMap<usize, Element>,
}

pub struct Work {
    pub name: String,
    pub ends: Time,
    pub outcome: Outcome,
    /// What each of its row threads takes.
    pub row_sources: Vec<String>,
}

pub struct Loan {
    pub element: ElementId,
    pub granted: bool,
    /// When its row ends, once it has been asked back.
    pub returns: Option<Time>,
}

/// How long a check takes and what it answers, given the source, the threads that are in use there, and the time.
type Health = Box<dyn FnMut(&str, u32, Time) -> (Span, Result<f64, String>)>;

type Behaviour = Box<dyn FnMut(&Element) -> (Span, Outcome)>;

pub struct World {
    pub row_permits: BTreeMap<Ticket, Loan>,
    pub preemptions: u32,
    pub engine: Engine,
    pub tables: Value,
    pub now: Time,
    pub work: BTreeMap<ElementId, Work>,
    /// What a client of the live feed knows.
    pub seen: BTreeMap<RunId, Record>,
    pub triggers: BTreeMap<String, TriggerStatus>,
    pub collectors: BTreeMap<String, CollectorStatus>,
    pub jobs: BTreeMap<String, JobStatus>,
    /// What would survive a crash.
    job_states: BTreeMap<String, JobState>,
    stored: BTreeMap<RunId, Record>,
    firings: BTreeMap<String, Firings>,
    pub starts: Vec<(Time, ElementId, String)>,
    pub proceeded: Vec<(Time, Ticket)>,
    pub asked: Vec<Ticket>,
    /// How long an attempt takes, and how it ends.
    pub behaviour: Behaviour,
    pub health: Health,
    /// When each health check began.
    pub checks: Vec<(Time, String)>,
    checking: Vec<(Time, Ticket, Result<f64, String>)>,
    pub started_at: Time,
    pub sources: BTreeMap<String, SourceStatus>,
    budgets: BTreeMap<String, Budget>,
    /// How often a budget was stored.
    pub budget_commits: u32,
}

pub fn config(tables: &Value) -> Arc<Config> {
    let checked = Checked::tables(tables);
    assert!(!checked.has_errors(), "{:?}", checked.problems);
    Arc::new(checked.config)
}

/// Tables with a trigger `t`, and for each source its limits and its elements' names.
pub fn tables(trigger: Value, sources: &[(&str, Value, &str)]) -> Value {
    let mut tables = json!({"triggers": {"t": trigger}});
    for (source, limits, elements) in sources {
        tables["sources"][source] = limits.clone();
        tables["sources"][source]["kind"] = json!("sqlite");
        tables["sources"][source]["path"] = json!("any.db");
        for element in elements.split_whitespace() {
            tables["pipelines"][element] = json!({"trigger": "t", "from": {"source": source, "table": "any"}});
        }
    }
    tables
}

fn update<T>(known: &mut BTreeMap<String, T>, changes: Vec<(String, Option<T>)>) {
    for (name, value) in changes {
        match value {
            Some(value) => known.insert(name, value),
            None => known.remove(&name),
        };
    }
}

impl World {
    pub fn new(tables: Value) -> Self {
        Self::starting_at(tables, Time(0))
    }

    pub fn starting_at(tables: Value, now: Time) -> Self {
        let mut engine = Engine::new(config(&tables), 0, now);
        engine.keep_budgets([], now);
        engine.keep_time(BTreeMap::new(), now);
        let mut world = Self {
            engine,
            row_permits: BTreeMap::new(),
            preemptions: 0,
            tables,
            now,
            work: BTreeMap::new(),
            seen: BTreeMap::new(),
            triggers: BTreeMap::new(),
            collectors: BTreeMap::new(),
            jobs: BTreeMap::new(),
            job_states: BTreeMap::new(),
            stored: BTreeMap::new(),
            firings: BTreeMap::new(),
            starts: Vec::new(),
            proceeded: Vec::new(),
            asked: Vec::new(),
            behaviour: Box::new(|_| (Span::SECOND, Outcome::Succeeded)),
            health: Box::new(|_, _, _| (Span(10), Ok(0.0))),
            checks: Vec::new(),
            checking: Vec::new(),
            started_at: now,
            sources: BTreeMap::new(),
            budgets: BTreeMap::new(),
            budget_commits: 0,
        };
        world.settle();
        world
    }

    pub fn settle(&mut self) {
        self.row_permits.retain(|_, row_permit| self.work.contains_key(&row_permit.element));
        loop {
            self.engine.advance(self.now);
            let actions = self.engine.take_actions();
            if actions.is_empty() {
                break;
            }
            actions.into_iter().for_each(|action| self.act(action));
        }
        let changes = self.engine.take_changes();
        for change in changes.runs {
            for records in [Some(&mut self.seen), change.must_store.then_some(&mut self.stored)].into_iter().flatten() {
                let record = records.entry(change.run.id).or_default();
                record.run = change.run.clone();
                record
                    .elements
                    .extend(change.elements.iter().map(|(index, element)| (*index, Element::clone(element))));
            }
        }
        update(&mut self.firings, changes.firings);
        update(&mut self.triggers, changes.triggers);
        update(&mut self.collectors, changes.collectors);
        update(&mut self.job_states, changes.job_states);
        update(&mut self.jobs, changes.jobs);
        update(&mut self.sources, changes.sources);
        if !changes.budgets.is_empty() {
            self.budgets.extend(changes.budgets);
            self.budget_commits += 1;
            self.engine.budgets_stored();
            self.settle();
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            // A collector learns of its work from its assignments.
            Action::Start(id) if self.engine.element(id).unwrap().1.attempts.last().unwrap().collector.is_some() => {}
            Action::Start(id) => {
                let (config, (_, element)) = (self.engine.config(), self.engine.element(id).unwrap());
                let ((length, outcome), name, threads) =
                    ((self.behaviour)(element), element.name.clone(), element.row_threads);
                let row_sources = config.row_sources(&config.pipelines[&name]).into_iter().map(str::to_owned).collect();
                self.starts.push((self.now, id, name.clone()));
                assert!(self.work.insert(id, Work { name, ends: self.now + length, outcome, row_sources }).is_none());
                (1..threads).for_each(|_| self.request_row_thread(id));
            }
            Action::Stop(id) => {
                // Work may have ended by itself in the same batch.
                if let Some(work) = self.work.get_mut(&id).filter(|work| work.ends > self.now + STOPPING_TAKES) {
                    (work.ends, work.outcome) = (self.now + STOPPING_TAKES, Outcome::Failed("stopped".into()));
                }
            }
            Action::Proceed(ticket) => {
                self.proceeded.push((self.now, ticket));
                self.row_permits.entry(ticket).and_modify(|row_permit| row_permit.granted = true);
            }
            Action::Preempt(ticket) => {
                self.preemptions += 1;
                self.row_permits.get_mut(&ticket).unwrap().returns = Some(self.now + A_ROW_TAKES);
            }
            Action::Ask { ticket, .. } => self.asked.push(ticket),
            Action::Check { ticket, source } => {
                let threads = self.threads_on(&source);
                let (length, answer) = (self.health)(&source, threads, self.now);
                self.checks.push((self.now, source));
                self.checking.push((self.now + length, ticket, answer));
            }
        }
    }

    fn request_row_thread(&mut self, element: ElementId) {
        let ticket = self.engine.request_row_thread(element, self.work[&element].row_sources.clone()).unwrap();
        self.row_permits.insert(ticket, Loan { element, granted: false, returns: None });
    }

    /// The threads that read a source, or send rows to it.
    pub fn threads_on(&self, source: &str) -> u32 {
        let sends = |work: &Work| u32::from(work.row_sources.iter().any(|own| own == source));
        let reads =
            |id: &ElementId| u32::from(self.engine.element(*id).is_some_and(|(_, element)| element.source == source));
        let lent =
            self.row_permits.values().filter(|loan| loan.granted).filter_map(|loan| self.work.get(&loan.element));
        self.work.iter().map(|(id, work)| reads(id) + sends(work)).chain(lent.map(sends)).sum()
    }

    /// How many row threads an element has, with its first.
    pub fn row_threads(&self, name: &str) -> usize {
        let row_permits = self
            .row_permits
            .values()
            .filter(|row_permit| row_permit.granted && self.work[&row_permit.element].name == name);
        row_permits.count() + self.work.values().filter(|work| work.name == name).count()
    }

    /// Moves to the next thing that happens by `limit`, and says whether there was one.
    pub fn step(&mut self, limit: Time) -> bool {
        let returns = self.row_permits.values().filter_map(|row_permit| row_permit.returns);
        let next = self
            .work
            .values()
            .map(|work| work.ends)
            .chain(returns)
            .chain(self.checking.iter().map(|check| check.0))
            .chain(self.engine.next_deadline())
            .min();
        let Some(next) = next.filter(|next| *next <= limit) else { return false };
        self.now = self.now.max(next);
        let returned: Vec<_> =
            self.row_permits.extract_if(.., |_, row_permit| row_permit.returns.is_some_and(|at| at <= next)).collect();
        for (ticket, row_permit) in returned {
            self.engine.release(ticket);
            self.request_row_thread(row_permit.element);
        }
        for (_, ticket, answer) in self.checking.extract_if(.., |check| check.0 <= next) {
            self.engine.checked(ticket, answer, self.now);
        }
        for (id, work) in self.work.extract_if(.., |_, work| work.ends <= next) {
            self.engine.ended(id, work.outcome, self.now);
        }
        self.settle();
        assert!(self.engine.next_deadline().is_none_or(|deadline| deadline > self.now), "the engine would spin");
        true
    }

    pub fn pass(&mut self, length: Span) {
        let until = self.now + length;
        while self.step(until) {}
        self.now = until;
    }

    pub fn drain(&mut self) {
        while self.step(Time(i64::MAX)) {}
        assert!(self.engine.is_idle() && self.engine.runs().next().is_none(), "work remains");
    }

    pub fn request(&mut self, target: Target) -> RunId {
        let id = self.engine.request_run(target.into(), self.now).unwrap();
        self.settle();
        id
    }

    pub fn run_trigger(&mut self, name: &str) -> RunId {
        self.request(Target::Trigger(name.into()))
    }

    pub fn run_pipeline(&mut self, name: &str) -> RunId {
        self.request(Target::Pipeline(name.into()))
    }

    pub fn stop(&mut self, run: RunId, stop: Stop) {
        self.engine.stop_run(run, stop, "Stopped", self.now);
        self.settle();
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        change(&mut self.tables);
        self.engine.configure(config(&self.tables), self.now);
        self.settle();
    }

    pub fn crash_for(&mut self, downtime: Span) {
        self.work.clear();
        self.checking.clear();
        self.now = self.now + downtime;
        self.started_at = self.now;
        let last_run = self.stored.keys().next_back().copied().unwrap_or(0);
        self.engine = Engine::new(config(&self.tables), last_run, self.now);
        let budgets: BTreeMap<String, Budget> = serde_json::from_value(json!(self.budgets)).unwrap();
        self.engine.keep_budgets(budgets, self.now);
        let firings = serde_json::from_value(json!(self.firings)).unwrap();
        self.engine.keep_time(firings, self.now);
        self.engine.keep_jobs(serde_json::from_value(json!(self.job_states)).unwrap(), last_run as u64);
        for record in self.stored.values().filter(|record| !record.run.status.has_ended()) {
            self.engine.restore(record.run.clone(), record.elements.values().cloned().collect(), self.now);
        }
        self.settle();
    }

    /// What started when, as "0s: a b | 1s: c".
    pub fn timeline(&self) -> String {
        let moment = |starts: &[(Time, ElementId, String)]| {
            let names: Vec<&str> = starts.iter().map(|(_, _, name)| name.as_str()).collect();
            format!("{}s: {}", (starts[0].0 - Time(0)).seconds(), names.join(" "))
        };
        self.starts.chunk_by(|a, b| a.0 == b.0).map(moment).collect::<Vec<_>>().join(" | ")
    }

    pub fn run(&self, id: RunId) -> &Run {
        &self.seen[&id].run
    }

    pub fn timings(&self, run: RunId) -> Timings {
        let mut timings = Timings::default();
        timings.extend(self.seen[&run].elements.values().cloned());
        timings
    }

    pub fn element(&self, run: RunId, name: &str) -> &Element {
        self.seen[&run].elements.values().find(|element| element.name == name).unwrap()
    }

    pub fn reason(&self, run: RunId, name: &str) -> &Waiting {
        self.run(run).reason(self.element(run, name)).unwrap()
    }
}
