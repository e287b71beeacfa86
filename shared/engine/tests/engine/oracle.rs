//! Says, without the engine's help, whether what runs and what waits is right.

use std::collections::BTreeMap;

use heddle_engine::{ElementId, Ticket};
use heddle_model::{Config, Element, ElementStatus, Reason, Run, Span, Time};

use crate::world::{Record, World};

/// The sources that running work took when it started. A later edit of its pipeline does not move it.
struct Held {
    origin: String,
    threads: BTreeMap<String, u32>,
}

#[derive(Default)]
pub struct Oracle {
    held: BTreeMap<ElementId, Held>,
    starts_checked: usize,
    /// The sources of each loan that has been seen granted.
    lent: BTreeMap<Ticket, Vec<String>>,
    requests: BTreeMap<String, Vec<Time>>,
    /// How often each reason was given, to show that the simulation reaches them all.
    pub reasons: BTreeMap<Reason, u32>,
}

impl Oracle {
    /// Running work and the logs of requests do not outlive the server.
    pub fn crashed(&mut self) {
        self.held.clear();
        self.lent.clear();
        self.requests.clear();
    }

    pub fn check(&mut self, world: &World) {
        let config = world.engine.config();
        let fresh = &world.starts[self.starts_checked..];
        self.starts_checked = world.starts.len();
        self.held.retain(|id, _| world.work.contains_key(id) && fresh.iter().all(|start| start.1 != *id));
        self.requests.retain(|source, _| !config.sources[source].rate_limit.is_blank());

        self.lent.retain(|ticket, _| world.loans.contains_key(ticket));
        for (_, id, name) in fresh {
            let record = &world.seen[&id.run];
            assert_eq!(self.obstacle(world, record, &record.elements[&id.index]), None, "{name} started");
            let pipeline = &config.pipelines[name];
            let threads = config.threads_needed(pipeline).into_iter().map(|(name, n)| (name.to_owned(), n)).collect();
            self.held.insert(*id, Held { origin: pipeline.from.source.clone(), threads });
            if !config.sources[&pipeline.from.source].rate_limit.is_blank() {
                self.requests.entry(pipeline.from.source.clone()).or_default().push(world.now);
            }
        }
        self.check_loans(world);
        for record in world.seen.values().filter(|record| !record.run.status.has_ended()) {
            self.check_run(world, record);
        }
    }

    fn in_use(&self, source: &str) -> u32 {
        let lent = self.lent.values().flatten().filter(|lent| *lent == source).count();
        self.held.values().filter_map(|held| held.threads.get(source)).sum::<u32>() + lent as u32
    }

    fn check_loans(&mut self, world: &World) {
        let has_room = |oracle: &Self, sources: &[String]| {
            sources
                .iter()
                .all(|source| world.engine.config().max_threads(source).is_none_or(|max| oracle.in_use(source) < max))
        };
        for (ticket, loan) in world.loans.iter().filter(|(_, loan)| loan.granted) {
            let sources = &world.work[&loan.element].row_sources;
            assert!(self.lent.contains_key(ticket) || has_room(self, sources), "a loan exceeds a limit");
            self.lent.insert(*ticket, sources.clone());
        }
        for (ticket, loan) in world.loans.iter().filter(|(_, loan)| !loan.granted) {
            let waiting = world.engine.errand_waits_for(*ticket).unwrap();
            assert!(world.seen[&loan.element.run].elements[&loan.element.index].held_back.is_some());
            if has_room(self, &world.work[&loan.element].row_sources) {
                assert_eq!(waiting.reason, Reason::Reserved, "a free thread is not lent");
                self.check_reservation(world, waiting.source.as_deref().unwrap(), &waiting.holders[0]);
            }
        }
    }

    fn check_run(&mut self, world: &World, record: &Record) {
        let run = &record.run;
        for (&index, element) in &record.elements {
            let is_working = world.work.contains_key(&ElementId { run: run.id, index });
            assert_eq!(element.status == ElementStatus::Running, is_working, "{element:?}");
            if element.status != ElementStatus::Queued {
                continue;
            }
            let waiting = run.reason(element).unwrap_or_else(|| panic!("{} waits for no reason", element.name));
            *self.reasons.entry(waiting.reason).or_default() += 1;
            if self.obstacle(world, record, element).is_none() {
                assert_eq!(waiting.reason, Reason::Reserved, "{} could run, but: {}", element.name, waiting.message);
                self.check_reservation(world, waiting.source.as_deref().unwrap(), &waiting.holders[0]);
            }
        }
        assert_eq!(run.waiting.iter().map(|queue| queue.elements).sum::<u32>(), run.elements.queued);
        assert_eq!(run.active_threads as usize, self.held.keys().filter(|id| id.run == run.id).count());
    }

    /// A free thread may idle only for other work that needs that source, and that waits for nothing but threads.
    fn check_reservation(&self, world: &World, source: &str, holder: &str) {
        let (name, run) = holder.trim_end_matches(')').split_once(" (run ").unwrap();
        let config = world.engine.config();
        assert!(config.threads_needed(&config.pipelines[name]).contains_key(source));
        let reason = world.reason(run.parse().unwrap(), name).reason;
        assert!(matches!(reason, Reason::MaxThreads | Reason::Reserved), "held for {holder}, which has {reason:?}");
    }

    /// What forbids an element to start now.
    fn obstacle(&self, world: &World, record: &Record, element: &Element) -> Option<&'static str> {
        let (config, run) = (world.engine.config(), &record.run);
        let pipeline = &config.pipelines[&element.name];
        let trigger = run.trigger.as_ref().map(|name| &config.triggers[name]);
        let mut others = record.elements.values();
        let failures = element.attempts.iter().filter(|attempt| attempt.error.is_some()).count() as u32;
        let last_ended = element.attempts.iter().rfind(|attempt| attempt.ended_at.is_some());
        let failed_at = last_ended.filter(|attempt| attempt.error.is_some()).and_then(|attempt| attempt.ended_at);

        if run.stopping.is_some() {
            Some("stopping")
        } else if others
            .clone()
            .any(|other| pipeline.after.contains(&other.name) && other.status != ElementStatus::Succeeded)
        {
            Some("after")
        } else if !trigger.is_some_and(|trigger| trigger.overlap_stages)
            && others.any(|other| other.element < element.element && !other.status.has_ended())
        {
            Some("stage")
        } else if failed_at.is_some_and(|failed_at| failed_at + pipeline.backoff(failures) > world.now) {
            Some("backoff")
        } else if config.runs_alone(pipeline) && self.held.keys().any(|id| world.work[id].name == element.name) {
            Some("overlap")
        } else {
            self.full_limit(config, run, &element.name, world.now)
        }
    }

    fn full_limit(&self, config: &Config, run: &Run, name: &str, now: Time) -> Option<&'static str> {
        let pipeline = &config.pipelines[name];
        let origin = &pipeline.from.source;
        let of_run = || self.held.iter().filter(|(id, _)| id.run == run.id).map(|(_, held)| held);
        let max = run.trigger.as_ref().and_then(|name| config.triggers[name].max_concurrent_threads);
        let counts = |sent: Time, per: Span| sent + per + Span(per.0 / 20) > now;
        let sent = |per| self.requests.get(origin).into_iter().flatten().filter(|sent| counts(**sent, per)).count();

        if max.is_some_and(|max| of_run().count() as u32 >= max.get()) {
            Some("max concurrent threads")
        } else if of_run().filter(|held| held.origin == *origin).count() as u32
            >= config.threads_per_trigger(origin).unwrap_or(1)
        {
            Some("threads per trigger")
        } else if (config.threads_needed(pipeline).iter())
            .any(|(source, needed)| config.max_threads(source).is_some_and(|max| self.in_use(source) + needed > max))
        {
            Some("max threads")
        } else if config.sources[origin].rate_limit.0.iter().any(|rate| sent(rate.per) as u32 >= rate.requests) {
            Some("rate limit")
        } else {
            None
        }
    }
}
