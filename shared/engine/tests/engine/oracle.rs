//! Says, without the engine's help, whether what runs and what waits is right.

use std::collections::{BTreeMap, BTreeSet};

use heddle_engine::{ElementId, Ticket};
use heddle_model::{Element, ElementStatus, Pipeline, Reason, Run, Span, Time};

use serde_json::Value;

use crate::world::{Record, World};

/// A second, with the margin that is left for the way to the source.
const A_PERIOD: Span = Span(1_050);

/// The sources that running work took when it started. A later edit of its pipeline does not move it.
struct Held {
    origin: String,
    threads: BTreeMap<String, u32>,
    row_sources: BTreeSet<String>,
}

/// A row thread holds one thread of each source that it looks up or writes, however many steps use that source. This
/// and [`threads_to_start`] read the keys themselves, so that they share no mistake with the model's count.
fn row_sources(pipeline: &Pipeline) -> BTreeSet<String> {
    let keys = serde_json::json!(pipeline);
    let steps = keys["steps"].as_array().into_iter().flatten();
    let users = steps.flat_map(|step| step.get("lookup").or(step.get("write"))).chain([&keys["to"]]);
    users.map(|user| user["source"].as_str().unwrap_or("warehouse").to_owned()).collect()
}

/// One thread reads the origin while the first row thread works, so a source that is both gives two.
fn threads_to_start(pipeline: &Pipeline) -> BTreeMap<String, u32> {
    let mut threads = BTreeMap::new();
    for source in row_sources(pipeline).into_iter().chain([pipeline.from.source.clone()]) {
        *threads.entry(source).or_default() += 1;
    }
    threads
}

/// The windows of a source that are open, read from the tables as they were typed.
fn open_windows<'a>(world: &'a World, source: &str) -> impl Iterator<Item = &'a Value> {
    let time =
        |time: &Value| time.as_str().unwrap().split(':').fold(0, |sum, part| sum * 60 + part.parse::<i64>().unwrap());
    let windows = world.tables["sources"][source]["windows"].as_array().into_iter().flatten();
    windows.filter(move |window| (time(&window["from"])..time(&window["to"])).contains(&(world.now.0 / 1_000)))
}

/// The threads that a source may have. How far its health lowers them is the engine's to say.
fn limit_in_force(world: &World, source: &str) -> Option<u32> {
    let (keys, threads) = (&world.tables["sources"][source], |value: &Value| value.as_u64().map(|value| value as u32));
    let by_window = open_windows(world, source).filter_map(|window| threads(&window["max_threads"])).min();
    let by_health = world.sources.get(source).and_then(|status| status.limit).filter(|_| !keys["health"].is_null());
    by_window.or(threads(&keys["max_threads"])).into_iter().chain(by_health).min()
}

/// All rates here are by the second.
fn rate_in_force(world: &World, source: &str) -> Option<usize> {
    let requests = |keys: &Value| keys["rate_limit"].as_str().map(|rate| rate.trim_end_matches("/s").parse().unwrap());
    open_windows(world, source).filter_map(requests).min().or(requests(&world.tables["sources"][source]))
}

#[derive(Default)]
pub struct Oracle {
    checks_seen: usize,
    /// By source: the time of its last health reading, and how many in a row were unhealthy.
    readings: BTreeMap<String, (Time, u32)>,
    held: BTreeMap<ElementId, Held>,
    starts_checked: usize,
    /// The sources of each row thread that has been seen granted.
    granted: BTreeMap<Ticket, BTreeSet<String>>,
    requests: BTreeMap<String, Vec<Time>>,
    /// How often each reason was given, to show that the simulation reaches them all.
    pub reasons: BTreeMap<Reason, u32>,
}

impl Oracle {
    /// Running work and health readings do not outlive the server. The requests that it has sent still count.
    pub fn crashed(&mut self) {
        self.held.clear();
        self.granted.clear();
        self.readings.clear();
    }

    pub fn check(&mut self, world: &World) {
        let config = world.engine.config();
        let fresh = &world.starts[self.starts_checked..];
        self.starts_checked = world.starts.len();
        self.held.retain(|id, _| world.work.contains_key(id) && fresh.iter().all(|start| start.1 != *id));
        self.requests.retain(|source, _| config.sources[source].has_rate_limit());
        self.note_readings(world);

        self.granted.retain(|ticket, _| world.row_permits.contains_key(ticket));
        for (_, id, name) in fresh {
            let record = &world.seen[&id.run];
            assert_eq!(self.obstacle(world, record, &record.elements[&id.index]), None, "{name} started");
            let pipeline = &config.pipelines[name];
            let (threads, row_sources) = (threads_to_start(pipeline), row_sources(pipeline));
            threads.keys().for_each(|source| self.check_health(world, source));
            self.held.insert(*id, Held { origin: pipeline.from.source.clone(), threads, row_sources });
            self.note_request(world, &pipeline.from.source);
        }
        for (_, source) in &world.checks[std::mem::replace(&mut self.checks_seen, world.checks.len())..] {
            assert_ne!(open_windows(world, source).map(|window| window["max_threads"].as_u64()).min(), Some(Some(0)));
            self.note_request(world, source);
        }
        self.check_row_threads(world);
        for record in world.seen.values().filter(|record| !record.run.status.has_ended()) {
            self.check_run(world, record);
        }
    }

    fn note_readings(&mut self, world: &World) {
        self.readings.retain(|source, _| world.sources[source].health.is_some());
        for (source, reading) in
            world.sources.iter().filter_map(|(source, status)| Some((source, status.health.as_ref()?)))
        {
            let (time, unhealthy) = self.readings.entry(source.clone()).or_insert((Time(-1), 0));
            if std::mem::replace(time, reading.time) != reading.time {
                *unhealthy = if reading.healthy { 0 } else { *unhealthy + 1 };
            }
        }
    }

    /// For work that has just been given a thread.
    fn check_health(&self, world: &World, source: &str) {
        if !world.tables["sources"][source]["health"].is_null() {
            assert!(
                self.readings.get(source).is_some_and(|(_, unhealthy)| *unhealthy < 3),
                "{source} is not known to be well"
            );
        }
    }

    fn note_request(&mut self, world: &World, source: &str) {
        if world.engine.config().sources[source].has_rate_limit() {
            assert!(!self.is_used_up(world, source), "a request exceeds the rate of {source}");
            self.requests.entry(source.to_owned()).or_default().push(world.now);
        }
    }

    fn is_used_up(&self, world: &World, source: &str) -> bool {
        let recent = self.requests.get(source).into_iter().flatten().filter(|sent| **sent + A_PERIOD > world.now);
        rate_in_force(world, source).is_some_and(|requests| recent.count() >= requests)
    }

    fn in_use(&self, source: &str) -> u32 {
        let granted = self.granted.values().flatten().filter(|granted| *granted == source).count();
        self.held.values().filter_map(|held| held.threads.get(source)).sum::<u32>() + granted as u32
    }

    fn check_row_threads(&mut self, world: &World) {
        let has_room = |oracle: &Self, sources: &BTreeSet<String>| {
            sources.iter().all(|source| limit_in_force(world, source).is_none_or(|max| oracle.in_use(source) < max))
        };
        for (ticket, row_permit) in world.row_permits.iter().filter(|(_, row_permit)| row_permit.granted) {
            let sources = &self.held[&row_permit.element].row_sources;
            assert!(self.granted.contains_key(ticket) || has_room(self, sources), "a loan exceeds a limit");
            sources
                .iter()
                .filter(|_| !self.granted.contains_key(ticket))
                .for_each(|source| self.check_health(world, source));
            self.granted.insert(*ticket, sources.clone());
            let is_over = |source: &String| {
                let staying = world.row_permits.iter().filter(|(_, loan)| loan.granted && loan.returns.is_none());
                let staying =
                    staying.filter(|(_, loan)| self.held[&loan.element].row_sources.contains(source)).count() as u32;
                let own: u32 = self.held.values().filter_map(|held| held.threads.get(source)).sum();
                limit_in_force(world, source).is_some_and(|limit| own + staying > limit)
            };
            assert!(row_permit.returns.is_some() || !sources.iter().any(is_over), "a row thread does not give way");
        }
        for (ticket, row_permit) in world.row_permits.iter().filter(|(_, row_permit)| !row_permit.granted) {
            let waiting = world.engine.permit_waits_for(*ticket).unwrap();
            assert!(world.seen[&row_permit.element.run].elements[&row_permit.element.index].held_back.is_some());
            if has_room(self, &self.held[&row_permit.element].row_sources) {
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
            // A crash may cost a period of each rate, and the store counts requests as a little later than they were.
            let is_cautious = waiting.reason == Reason::RateLimit && world.now < world.started_at + A_PERIOD;
            if self.obstacle(world, record, element).is_none() && !is_cautious {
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
        assert!(threads_to_start(&config.pipelines[name]).contains_key(source));
        let reason = world.reason(run.parse().unwrap(), name).reason;
        assert!(
            matches!(reason, Reason::MaxThreads | Reason::Reserved | Reason::Window | Reason::Health),
            "held for {holder}, which has {reason:?}"
        );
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
            self.full_limit(world, run, &element.name)
        }
    }

    fn full_limit(&self, world: &World, run: &Run, name: &str) -> Option<&'static str> {
        let config = world.engine.config();
        let pipeline = &config.pipelines[name];
        let origin = &pipeline.from.source;
        let of_run = || self.held.iter().filter(|(id, _)| id.run == run.id).map(|(_, held)| held);
        let max = run.trigger.as_ref().and_then(|name| config.triggers[name].max_concurrent_threads);

        if max.is_some_and(|max| of_run().count() as u32 >= max.get()) {
            Some("max concurrent threads")
        } else if of_run().filter(|held| held.origin == *origin).count() as u32
            >= config.threads_per_trigger(origin).map_or(1, |threads| threads.most())
        {
            Some("threads per trigger")
        } else if (threads_to_start(pipeline).iter())
            .any(|(source, needed)| limit_in_force(world, source).is_some_and(|max| self.in_use(source) + needed > max))
        {
            Some("max threads")
        } else if self.is_used_up(world, origin) {
            Some("rate limit")
        } else {
            None
        }
    }
}
