//! Timers that end with the view that started them.

use std::time::Duration;

use leptos::prelude::*;

pub fn every(millis: u64, tick: impl Fn() + 'static) {
    if let Ok(interval) = set_interval_with_handle(tick, Duration::from_millis(millis)) {
        on_cleanup(move || interval.clear());
    }
}

/// At most one call that is yet to be made.
#[derive(Clone, Copy)]
pub struct Delay(StoredValue<Option<TimeoutHandle>>);

impl Delay {
    pub fn new() -> Self {
        Self(StoredValue::new(None))
    }

    /// Replaces the call that was waiting.
    pub fn start(self, millis: u64, call: impl FnOnce() + 'static) {
        if let Some(waiting) = self.0.get_value() {
            waiting.clear();
        }
        let call_if_alive = move || {
            if self.0.try_update_value(Option::take).is_some() {
                call();
            }
        };
        self.0.set_value(set_timeout_with_handle(call_if_alive, Duration::from_millis(millis)).ok());
    }

    fn is_waiting(self) -> bool {
        self.0.read_value().is_some()
    }
}

/// A value that follows `source` once that has stood still for a while, as when the user stops typing.
pub fn settled<T: Clone + PartialEq + Send + Sync + 'static>(millis: u64, source: impl Fn() -> T + 'static) -> Memo<T> {
    let (value, delay) = (RwSignal::new(untrack(&source)), Delay::new());
    Effect::new(move || {
        let next = source();
        delay.start(millis, move || value.set(next));
    });
    Memo::new(move |_| value.get())
}

/// Notifies after anything that `track` reads has changed, but at most once in the given time.
pub fn throttled(millis: u64, track: impl Fn() + 'static) -> Trigger {
    let (changed, delay) = (Trigger::new(), Delay::new());
    let notify_soon = move |_: &(), _: Option<&()>, _: Option<()>| {
        if !delay.is_waiting() {
            delay.start(millis, move || changed.notify());
        }
    };
    Effect::watch(track, notify_soon, false);
    changed
}

/// Depends on a memo without using its value. `track` is not enough: until a memo is read, it knows no inputs.
pub fn follow<T: Send + Sync + 'static>(memo: impl With<Value = T>) {
    memo.with(|_| ());
}
