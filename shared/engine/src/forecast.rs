//! Predicts a run by replaying recorded durations through the engine itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use heddle_model::{Config, Element, ElementType, History, Run, Span, Time};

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
    let mut engine = replay_engine(config, Time(0));
    engine.request_run(Target::Trigger(trigger.to_owned()).into(), Time(0)).ok()?;
    replay(engine, Vec::new(), history)
}

/// The rest of a run that is under way.
pub fn forecast_rest(
    config: &Config,
    run: &Run,
    elements: &[Element],
    history: &History,
    now: Time,
) -> Option<Forecast> {
    let mut engine = replay_engine(config, now);
    let mut elements = elements.to_vec();
    elements.sort_by(|a, b| a.name.cmp(&b.name));
    engine.insert_run(run.clone(), elements, now);
    let active = engine.runs.get_mut(&run.id)?;
    let running: Vec<usize> = active.running().collect();
    running.iter().for_each(|index| active.claim(*index, &mut engine.ledger));
    replay(engine, running.into_iter().map(|index| Action::Start(ElementId { run: run.id, index })).collect(), history)
}

/// The question is how long all of the work takes, so nothing is cut short.
fn replay_engine(config: &Config, now: Time) -> Engine {
    let mut config = config.clone();
    config.triggers.values_mut().for_each(|trigger| trigger.abort_after = None);
    // No collector reports in a replay, so their work is taken to find room.
    config.pipelines.values_mut().for_each(|pipeline| pipeline.labels.clear());
    config.collectors.clear();
    Engine::new(Arc::new(config), 0, now)
}

fn replay(mut engine: Engine, mut actions: Vec<Action>, history: &History) -> Option<Forecast> {
    if history.seconds.is_empty() {
        return None;
    }
    let mean = history.seconds.values().sum::<f64>() / history.seconds.len() as f64;
    let (start, mut now) = (engine.now, engine.now);
    let mut ends: BTreeSet<(Time, ElementId)> = BTreeSet::new();
    let mut bars = Vec::new();
    loop {
        engine.advance(now);
        actions.extend(engine.take_actions());
        for action in actions.drain(..) {
            let Action::Start(id) = action else { continue };
            let (_, element) = engine.element(id)?;
            let attempt = element.attempts.last()?;
            let usual = Span::from_seconds(history.seconds.get(&element.name).copied().unwrap_or(mean));
            let end = (attempt.started_at + usual).max(now);
            ends.insert((end, id));
            let (name, source) = (element.name.clone(), element.source.clone());
            bars.push(Bar { name, source, element: element.element, lane: attempt.lane, start: now, end });
        }
        let Some(next) = ends.first().map(|(end, _)| *end).into_iter().chain(engine.next_deadline()).min() else {
            return Some(Forecast { length: now - start, bars });
        };
        now = next;
        while let Some(&(end, id)) = ends.first()
            && end <= now
        {
            ends.pop_first();
            engine.ended(id, Outcome::Succeeded, now);
        }
    }
}
