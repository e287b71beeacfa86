//! Predicts a run by replaying recorded durations through the engine itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_model::{
    Config, Element, ElementType, FOREIGN_KEYS, History, Run, RunId, Span, TableCopy, TablesPlan, Threads, Time,
    table_of,
};

use crate::advice::{Service, ratio_at, usual};
use crate::{Action, ElementId, Engine, Outcome, Target};

/// Work whose sources are not open together within this time never starts.
pub(crate) const LONGEST_CLOSURE: Span = Span(40 * Span::DAY.0);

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

/// A run of the trigger that starts at this time and has the sources to itself. `None` without history.
pub fn forecast(config: &Config, trigger: &str, history: &History, start: Time) -> Option<Forecast> {
    let mut engine = replay_engine(config, trigger, history, &history.tuned, start);
    let run = engine.request_run(Target::Trigger(trigger.to_owned()).into(), start).ok()?;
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
        zones: all.zones.clone(),
        ..Config::default()
    };
    // Nobody knows what a source's health will be.
    config.sources.values_mut().for_each(|source| source.health = None);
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
    let (mut loads, paces) = (vec![0; sources.len()], active.paces());
    let number = |element: &Element| sources.partition_point(|source| *source < element.source);
    active.running().for_each(|index| loads[number(&active.elements[index])] += 1);

    let (start, mut now, work_of) = (engine.now, engine.now, usual(history));
    let mut service = Service::new(sources.iter().map(|source| history.sources.get(source).copied()), now);
    let (mut bars, mut indexes, mut ended, mut worked_at) = (Vec::new(), Vec::new(), Vec::new(), now);
    loop {
        engine.advance(now);
        for action in engine.take_actions() {
            let Action::Start(id) = action else { continue };
            let (_, element) = engine.element(id)?;
            let (attempt, source) = (element.attempts.last()?, number(element));
            // What is running already is taken to have met the load that there is now.
            let factor = history.sources.get(&element.source).map_or(1.0, |slowdown| slowdown.factor(loads[source]));
            let done = ((now - attempt.started_at).seconds() - attempt.suspended_seconds) * 1_000.0 / factor;
            let threads =
                paces[source].threads.min(engine.governors.variable_limit(&element.source).unwrap_or(u32::MAX));
            let ratio = history.tried.get(&element.source).map_or(1.0, |tried| ratio_at(tried, threads));
            service.start(source, bars.len(), (work_of(&element.name) * ratio - done).max(0.0));
            let (name, source) = (element.name.clone(), element.source.clone());
            bars.push(Bar { name, source, element: element.element, lane: attempt.lane, start: now, end: now });
            indexes.push(id);
        }
        worked_at = service.next_end().unwrap_or(worked_at);
        let deadline = engine.next_deadline().filter(|due| *due - worked_at < LONGEST_CLOSURE);
        let Some(next) = service.next_end().into_iter().chain(deadline).min() else {
            return Some(Forecast { length: now - start, bars });
        };
        now = next.max(now);
        service.pass(now, &mut ended);
        for bar in ended.drain(..) {
            bars[bar].end = now;
            let outcome = usual_outcome(&bars[bar].name, engine.config(), history);
            engine.ended(indexes[bar], outcome, now);
        }
    }
}

/// A pipeline with `tables` is taken to find those that it has had.
fn usual_outcome(element: &str, config: &Config, history: &History) -> Outcome {
    if !config.pipelines.get(element).is_some_and(|pipeline| pipeline.has_tables()) {
        return Outcome::Succeeded;
    }
    let (keys, tables): (Vec<_>, Vec<_>) =
        history.tables_of(element).filter_map(|name| table_of(name)).partition(|table| *table == FOREIGN_KEYS);
    let tables =
        tables.into_iter().map(|table| TableCopy { table: table.to_owned(), ..TableCopy::default() }).collect();
    Outcome::Listed(TablesPlan { tables, has_foreign_keys: !keys.is_empty(), ..TablesPlan::default() })
}
