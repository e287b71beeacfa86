//! Predicts a run by replaying recorded durations through the engine itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_model::{Config, Element, ElementType, History, Run, RunId, Span, Threads, Time};

use crate::advice::{Service, usual};
use crate::{Action, ElementId, Engine, Outcome, Target};

#[derive(Clone, Debug, PartialEq)]
pub struct Forecast {
    /// Until the run's end.
    pub length: Span,
    pub bars: Vec<Bar>,
}

/// When and where an element is expected to run.
#[derive(Clone, Debug, PartialEq)]
pub struct Bar {
    pub name: String,
    pub source: String,
    pub element: ElementType,
    pub lane: u32,
    pub start: Time,
    pub end: Time,
}

/// A run of the trigger that starts at `Time(0)` and has the sources to itself. `None` without history.
pub fn forecast(config: &Config, trigger: &str, history: &History) -> Option<Forecast> {
    let mut engine = replay_engine(config, trigger, history, &history.tuned, Time(0));
    let run = engine.request_run(Target::Trigger(trigger.to_owned()).into(), Time(0)).ok()?;
    replay(engine, run, history)
}

/// The rest of a run that is under way.
pub fn forecast_rest(
    config: &Config,
    run: &Run,
    elements: &[Element],
    history: &History,
    now: Time,
) -> Option<Forecast> {
    let tuned = run.limits.sources.iter().map(|source| (source.source.clone(), source.threads())).collect();
    let mut engine = replay_engine(config, run.name(), history, &tuned, now);
    let mut elements = elements.to_vec();
    elements.sort_by(|a, b| a.name.cmp(&b.name));
    engine.insert_run(run.clone(), elements, now);
    let active = engine.runs.get_mut(&run.id)?;
    let running: Vec<usize> = active.running().collect();
    running.iter().for_each(|index| active.claim(*index, &mut engine.ledger));
    engine.actions.extend(running.into_iter().map(|index| Action::Start(ElementId { run: run.id, index })));
    replay(engine, run.id, history)
}

/// The question is how long all of the work takes, so nothing is cut short.
fn replay_engine(all: &Config, trigger: &str, history: &History, tuned: &BTreeMap<String, u32>, now: Time) -> Engine {
    let mut config = Config {
        settings: all.settings.clone(),
        sources: all.sources.clone(),
        triggers: all.triggers.clone(),
        pipelines: all.elements(trigger).map(|(name, pipeline)| (name.clone(), pipeline.clone())).collect(),
        ..Config::default()
    };
    config.triggers.values_mut().for_each(|trigger| trigger.abort_after = None);
    // No collector reports in a replay, so their work is taken to find room.
    config.pipelines.values_mut().for_each(|pipeline| (pipeline.labels, pipeline.timeout) = (Vec::new(), None));
    let settings = config.sources.iter_mut().map(|(name, source)| (name.as_str(), &mut source.threads_per_trigger));
    let of_warehouse = (heddle_model::WAREHOUSE, &mut config.settings.warehouse_threads_per_trigger);
    for (source, setting) in settings.chain([of_warehouse]).filter(|(_, setting)| **setting == Some(Threads::Auto)) {
        *setting = tuned.get(source).and_then(|threads| Threads::new(*threads));
    }
    let mut engine = Engine::new(Arc::new(config), 0, now);
    engine.learn(trigger, Arc::new(history.clone()));
    engine
}

fn replay(mut engine: Engine, run: RunId, history: &History) -> Option<Forecast> {
    let active = engine.runs.get(&run)?;
    active.elements.iter().find(|element| history.seconds.contains_key(&element.name))?;
    let sources: Vec<String> = active.run.limits.sources.iter().map(|source| source.source.clone()).collect();
    let mut loads = vec![0; sources.len()];
    let number = |element: &Element| sources.partition_point(|source| *source < element.source);
    active.running().for_each(|index| loads[number(&active.elements[index])] += 1);

    let (start, mut now, work_of) = (engine.now, engine.now, usual(history));
    let mut service = Service::new(sources.iter().map(|source| history.sources.get(source).copied()), now);
    let (mut bars, mut indexes, mut ended) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        engine.advance(now);
        for action in engine.take_actions() {
            let Action::Start(id) = action else { continue };
            let (_, element) = engine.element(id)?;
            let (attempt, source) = (element.attempts.last()?, number(element));
            // What is running already is taken to have met the load that there is now.
            let factor = history.sources.get(&element.source).map_or(1.0, |slowdown| slowdown.factor(loads[source]));
            let done = (now - attempt.started_at).0 as f64 / factor;
            service.start(source, bars.len(), (work_of(&element.name) - done).max(0.0));
            let (name, source) = (element.name.clone(), element.source.clone());
            bars.push(Bar { name, source, element: element.element, lane: attempt.lane, start: now, end: now });
            indexes.push(id);
        }
        let Some(next) = service.next_end().into_iter().chain(engine.next_deadline()).min() else {
            return Some(Forecast { length: now - start, bars });
        };
        now = next.max(now);
        service.pass(now, &mut ended);
        for bar in ended.drain(..) {
            bars[bar].end = now;
            engine.ended(indexes[bar], Outcome::Succeeded, now);
        }
    }
}
