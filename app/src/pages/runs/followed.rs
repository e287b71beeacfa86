//! One run, followed through the live feed, with the engine's forecast of the rest.

use std::collections::BTreeMap;

use heddle_engine::{Forecast, forecast_rest};
use heddle_model::{Element, History, Run, RunId, Span, Time};
use leptos::prelude::*;

use crate::api;
use crate::components::{Remote, fetch};
use crate::live::{Elements, Live};
use crate::timing::throttled;

/// Replaying a larger run every second would make the page stutter.
const MAX_ELEMENTS_FORECAST: u32 = 500;

#[derive(Clone, Copy)]
pub struct Followed {
    pub id: RunId,
    pub live: Live,
    /// Says whether the run exists. Until it is answered, `run` may be blank.
    pub fetched: Remote<Run>,
    pub run: Memo<Run>,
    pub is_over: Memo<bool>,
    elements: Elements,
    /// Notifies less often than the elements change.
    elements_changed: Trigger,
    /// With the time from which it looks ahead.
    pub forecast: RwSignal<Option<(Time, Forecast)>>,
}

impl Followed {
    pub fn new(id: RunId) -> Self {
        let live = Live::get();
        let (fetched, elements) = (fetch(move || api::run(id)), live.watch(id));
        let run = Memo::new(move |_| {
            live.runs.read().get(&id).cloned().or_else(|| fetched.with(Run::clone)).unwrap_or_default()
        });
        let is_huge = Memo::new(move |_| run.read().elements.total > MAX_ELEMENTS_FORECAST);
        let slowly = throttled(1_000, move || {
            if is_huge.get() {
                elements.track()
            }
        });
        let elements_changed = Trigger::new();
        Effect::new(move || {
            if is_huge.get() {
                slowly.track()
            } else {
                elements.track()
            }
            elements_changed.notify();
        });
        let is_over = Memo::new(move |_| run.read().status.has_ended());
        let followed =
            Self { id, live, fetched, run, is_over, elements, elements_changed, forecast: RwSignal::new(None) };
        followed.keep_forecasting(is_huge);
        followed
    }

    fn keep_forecasting(self, is_huge: Memo<bool>) {
        let trigger = Memo::new(move |_| {
            let run = self.run.read();
            run.trigger.clone().filter(|_| !run.status.has_ended() && run.stopping.is_none() && !is_huge.get())
        });
        let history = fetch(move || {
            let request = trigger.get().map(api::history);
            async {
                match request {
                    Some(request) => request.await,
                    None => Ok(History::default()),
                }
            }
        });
        Effect::new(move || {
            let has_history = trigger.read().is_some() && history.with(|history| history.runs != 0) == Some(true);
            let look_ahead = |history: &History| {
                let (now, elements) = (self.live.now(), self.elements(|all| all.values().cloned().collect::<Vec<_>>()));
                let forecast = self
                    .live
                    .config(|config| forecast_rest(config, &self.run.read_untracked(), &elements, history, now));
                Some((now, forecast.filter(|_| !elements.is_empty())?))
            };
            self.forecast.set(has_history.then(|| history.with(look_ahead)).flatten().flatten());
        });
    }

    pub fn has_elements(self) -> bool {
        self.elements_changed.track();
        // The feed sends nothing for a run that has none.
        self.elements.read_untracked().is_some() || self.run.read().elements.total == 0
    }

    pub fn elements<T>(self, read: impl FnOnce(&BTreeMap<String, Element>) -> T) -> T {
        self.elements_changed.track();
        read(self.elements.read_untracked().as_ref().unwrap_or(&BTreeMap::new()))
    }

    pub fn element<T: Default>(self, name: &str, read: impl FnOnce(&Element) -> T) -> T {
        self.elements.read().as_ref().and_then(|all| all.get(name)).map(read).unwrap_or_default()
    }

    pub fn starts_in(self, name: &str) -> Option<Span> {
        let forecast = self.forecast.read();
        let (now, forecast) = forecast.as_ref()?;
        Some(forecast.bars.iter().find(|bar| bar.name == name)?.start - *now)
    }
}
