//! How many threads a source's health allows: down in three readings, and up only as far as the readings leave room.
//!
//! Heddle's own threads are part of what is read. So it learns what one of them adds, and stops below the maximum,
//! where plain doubling would swing around it.

/// So many unhealthy readings in a row pause the source.
const PAUSES_AFTER: u32 = 3;
/// With no room in sight, one more thread is tried after so many healthy readings, and twice as many after each failure.
const PATIENCE: (u32, u32) = (4, 64);
/// A reading that is lower by this part of the maximum means that the other load has changed.
const RELIEF: f64 = 0.1;

/// Heddle's own threads at a source.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub now: u32,
    /// Since the last reading.
    pub peak: u32,
    /// Work waits for more, as it may with one to spare if it needs two.
    pub is_short: bool,
    /// What its Max Threads or a window allows.
    pub most: Option<u32>,
}

#[derive(Default)]
pub(super) struct Throttle {
    /// Nothing while it does not hold the source back.
    pub limit: Option<u32>,
    /// How many of the latest readings were unhealthy, or were healthy at this limit.
    unhealthy: u32,
    healthy: u32,
    /// The threads and the value of the last reading.
    last: Option<(u32, f64)>,
    /// What one thread added, at the last two changes. The lesser counts, since other load may have come with one.
    slopes: [f64; 2],
    /// The limit and the reading before a raise that is still to be judged.
    raised_from: Option<(u32, f64)>,
    /// A limit that was too high, with the reading before it.
    ceiling: Option<(u32, f64)>,
    patience: u32,
}

impl Throttle {
    /// Keeps the limit and nothing else.
    pub fn forget(&mut self) {
        *self = Self { limit: self.limit, unhealthy: self.unhealthy, ..Self::default() };
    }

    /// A check that has failed has no value.
    pub fn follow(&mut self, value: Option<f64>, max: f64, load: Load) {
        let (last, mut rise) = (std::mem::replace(&mut self.last, value.map(|value| (load.now, value))), 0.0);
        match last.zip(value) {
            Some(((threads, before), value)) if threads == load.now => rise = (value - before).max(0.0),
            Some(((threads, before), value)) => {
                let slope = (value - before) / (f64::from(load.now) - f64::from(threads));
                self.slopes = [slope.max(0.0), self.slopes[0]];
            }
            None => {}
        }
        match value {
            // What rose by itself, as a lag does, will rise again.
            Some(value) if value <= max => self.raise(value, max, rise, load),
            _ => self.lower(value.map_or(f64::INFINITY, |value| value - max), load.now),
        }
    }

    fn lower(&mut self, excess: f64, threads: u32) {
        (self.unhealthy, self.healthy) = (self.unhealthy.saturating_add(1), 0);
        let from = threads.min(self.limit.unwrap_or(u32::MAX));
        let limit = match self.raised_from.take() {
            Some((before, reading)) => {
                self.ceiling = self.limit.map(|limit| (limit, reading));
                self.patience = (2 * self.patience.max(PATIENCE.0)).min(PATIENCE.1);
                before.min(from)
            }
            None if self.unhealthy == 1 => {
                let too_many = (excess / self.slopes[0]).ceil() as u32;
                from.saturating_sub(too_many.max(1)).max(from / 2)
            }
            None if self.unhealthy < PAUSES_AFTER => from / 2,
            None => {
                self.forget();
                0
            }
        };
        self.limit = Some(limit);
    }

    fn raise(&mut self, value: f64, max: f64, rise: f64, load: Load) {
        (self.unhealthy, self.healthy, self.raised_from) = (0, self.healthy.saturating_add(1), None);
        let Some(limit) = self.limit else { return };
        if self.ceiling.is_some_and(|(ceiling, before)| limit >= ceiling || value < before - RELIEF * max.abs()) {
            (self.ceiling, self.patience) = (None, 0);
        }
        if load.peak < limit && !load.is_short {
            // The work does not want that many.
            self.limit = self.limit.filter(|_| self.healthy < 2);
            return;
        }
        let slope = self.slopes[0].min(self.slopes[1]);
        let room = if slope > 0.0 { ((max - value - rise) / slope) as u32 } else { u32::MAX };
        let halfway = self.ceiling.map_or(u32::MAX, |(ceiling, _)| (ceiling - limit) / 2);
        let tries_one = limit == 0 || self.healthy >= self.patience.max(PATIENCE.0);
        let raised = limit.saturating_add(limit.min(room).min(halfway).max(tries_one.into()));
        if raised > limit {
            (self.raised_from, self.healthy) = (Some((limit, value)), 0);
            self.limit = Some(raised).filter(|raised| load.most.is_none_or(|most| *raised < most));
        }
    }
}
