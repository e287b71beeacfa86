//! The sources, as history says they behave: they tell when each piece of work that was started ends.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use heddle_model::{Slowdown, Time};

/// Work is counted in these parts of a millisecond.
const GRAINS: f64 = 1_024.0;

/// Work that all advances at one speed.
struct Lane {
    slowdown: Option<Slowdown>,
    /// By how many pieces there are, as far as that has come.
    factors: Vec<f64>,
    /// The work that a piece would have done by now if it had been here from the start.
    done: f64,
    /// Each piece by the `done` at which it ends, then by when it came.
    pieces: BinaryHeap<Reverse<(u64, u32, u32)>>,
    /// Where the source has workers: how many, and the pieces that wait for one, each with its work and when it came.
    workers: usize,
    queue: VecDeque<(f64, u32, u32)>,
}

impl Lane {
    fn new(slowdown: Option<Slowdown>) -> Self {
        let (workers, (pieces, queue)) = (slowdown.and_then(|slowdown| slowdown.workers), Default::default());
        let slowdown = slowdown.filter(|_| workers.is_none());
        let workers = workers.map_or(usize::MAX, |workers| workers.max(1) as usize);
        Self { slowdown, factors: vec![1.0], done: 0.0, pieces, workers, queue }
    }

    fn admit(&mut self) {
        while self.pieces.len() < self.workers
            && let Some((work, came, piece)) = self.queue.pop_front()
        {
            self.pieces.push(Reverse((((self.done + work) * GRAINS) as u64, came, piece)));
        }
    }

    fn factor(&self) -> f64 {
        if self.slowdown.is_some() { self.factors[self.pieces.len()] } else { 1.0 }
    }

    /// Milliseconds until the first piece ends.
    fn rest(&self) -> Option<i64> {
        let Reverse((end, ..)) = self.pieces.peek()?;
        Some(((*end as f64 / GRAINS - self.done) * self.factor() + 0.5) as i64)
    }
}

pub(crate) struct Service {
    now: Time,
    /// The first is shared by all sources that do not slow down.
    lanes: Vec<Lane>,
    lane_of: Vec<usize>,
    started: u32,
}

impl Service {
    pub fn new(sources: impl Iterator<Item = Option<Slowdown>>, now: Time) -> Self {
        let mut lanes = vec![Lane::new(None)];
        let place = |slowdown: Option<Slowdown>| match slowdown.filter(|slowdown| !slowdown.is_flat()) {
            Some(slowdown) => {
                lanes.push(Lane::new(Some(slowdown)));
                lanes.len() - 1
            }
            None => 0,
        };
        let lane_of = sources.map(place).collect();
        Self { now, lanes, lane_of, started: 0 }
    }

    /// `work` is in milliseconds.
    pub fn start(&mut self, source: usize, piece: usize, work: f64) {
        let lane = &mut self.lanes[self.lane_of[source]];
        lane.queue.push_back((work, self.started, piece as u32));
        lane.admit();
        if let Some(slowdown) = &lane.slowdown
            && lane.factors.len() == lane.pieces.len()
        {
            lane.factors.push(slowdown.factor(lane.pieces.len() as u32));
        }
        self.started += 1;
    }

    pub fn next_end(&self) -> Option<Time> {
        let mut soonest = i64::MAX;
        for lane in &self.lanes {
            soonest = soonest.min(lane.rest().unwrap_or(i64::MAX));
        }
        (soonest != i64::MAX).then(|| Time(self.now.0.saturating_add(soonest.max(0))))
    }

    /// Moves on to a time that is not past the next end, and adds the pieces that end then.
    pub fn pass(&mut self, until: Time, ended: &mut Vec<usize>) {
        let length = (until.0 - std::mem::replace(&mut self.now, until).0) as f64;
        for lane in &mut self.lanes {
            lane.done += length / lane.factor();
            while lane.rest().is_some_and(|rest| rest <= 0)
                && let Some(Reverse((.., piece))) = lane.pieces.pop()
            {
                ended.push(piece as usize);
                lane.admit();
            }
        }
    }
}
