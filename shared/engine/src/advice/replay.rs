//! The engine's dispatch for a run that has the sources to itself, on plain arrays and with no reasons or log kept.
//!
//! A chart or a suggestion takes dozens of replays, which the engine itself is too slow for in a browser. A seeded test
//! holds this one to the same millisecond as [`forecast`](crate::forecast), which does use the engine.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use heddle_model::{Span, Time};

use super::{Limits, Pace, Service, WhatIf};
use crate::rate::Rates;

#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    pub length: Span,
    /// The sources that would be under a load that no run has tried.
    pub extrapolated: Vec<String>,
}

/// Less goes first: the group, how urgent it is, and its place.
type Rank = (u8, Reverse<u64>, usize);

const NOBODY: (Rank, usize) = ((u8::MAX, Reverse(0), 0), 0);

#[derive(Clone, Default)]
struct Queue {
    head: Option<Rank>,
    /// How many of the line's free elements have started.
    taken: usize,
    /// Those whose `after` has been met since.
    released: BinaryHeap<Reverse<usize>>,
    /// The sources whose Max Threads have refused it.
    refused_by: Vec<usize>,
}

#[derive(Clone, Default)]
struct Use {
    readers: u32,
    threads: u32,
    /// When it last gave or got back a thread, counted in starts and ends.
    served: u32,
    /// The integrals of the readers and of their square, up to `since`.
    sums: (f64, f64),
    since: i64,
}

struct Replay<'a> {
    model: &'a WhatIf,
    limits: &'a Limits,
    paces: Vec<Pace>,
    queues: Vec<Queue>,
    uses: Vec<Use>,
    /// A tournament of the heads whose source has room: the winner at 1, and the lines in the second half.
    bracket: Vec<(Rank, usize)>,
    /// By origin.
    lines_of: Vec<Vec<usize>>,
    rates: Rates,
    unfinished: [u32; 4],
    running: u32,
    turns: u32,
    now: Time,
    /// When a line that waits for a rate limit may go.
    rate_deadline: Option<Time>,
}

impl WhatIf {
    pub fn length(&self, limits: &Limits) -> Span {
        Replay::run(self, limits).now - Time(0)
    }

    pub fn predict(&self, limits: &Limits) -> Prediction {
        let replay = Replay::run(self, limits);
        let is_untried = |source: &usize| {
            let (first, second) = replay.uses[*source].sums;
            let load = (second / first).max(1.0);
            self.sources[*source].slowdown.is_none_or(|slowdown| !slowdown.knows(load))
        };
        let extrapolated = self.origins().filter(is_untried).map(|source| self.sources[source].name.clone()).collect();
        Prediction { length: replay.now - Time(0), extrapolated }
    }
}

impl<'a> Replay<'a> {
    fn run(model: &'a WhatIf, limits: &'a Limits) -> Self {
        let sources = || model.sources.iter().zip(&limits.sources);
        let paces = sources().map(|(source, own)| {
            Pace::new([Some(own.threads), own.max_threads, limits.max, Some(source.readers)], source.slowdown.as_ref())
        });
        let mut replay = Self {
            model,
            limits,
            paces: paces.collect(),
            queues: vec![Queue::default(); model.lines.len()],
            uses: vec![Use::default(); model.sources.len()],
            bracket: vec![NOBODY; 2 * model.lines.len().max(1)],
            lines_of: vec![Vec::new(); model.sources.len()],
            rates: Rates::of(sources().map(|(source, own)| (source.name.as_str(), &own.rate_limit))),
            unfinished: [0; 4],
            running: 0,
            turns: 0,
            now: Time(0),
            rate_deadline: None,
        };
        let mut awaits = Vec::with_capacity(model.elements.len());
        for element in &model.elements {
            replay.unfinished[model.lines[element.line].stage as usize] += 1;
            awaits.push(element.awaits);
        }
        for (number, line) in model.lines.iter().enumerate() {
            replay.lines_of[line.origin].push(number);
            replay.find_head(number);
        }
        let is_shared = limits.sources.iter().any(|own| own.max_threads.is_some() || !own.rate_limit.is_blank());
        let mut service = Service::new(model.sources.iter().map(|source| source.slowdown), Time(0));
        let mut ended = Vec::new();
        loop {
            while let Some(line) = if is_shared { replay.next_in_turn() } else { replay.next_by_rank() } {
                let place = replay.start(line);
                service.start(model.lines[line].origin, place, model.elements[place].work);
            }
            replay.now = match (service.next_end(), replay.rate_deadline) {
                (Some(end), Some(deadline)) => end.min(deadline),
                (Some(next), None) | (None, Some(next)) => next,
                (None, None) => return replay,
            };
            service.pass(replay.now, &mut ended);
            for &place in &ended {
                let element = &model.elements[place];
                replay.count(element.line, -1);
                replay.unfinished[model.lines[element.line].stage as usize] -= 1;
                for &dependent in &element.dependents {
                    awaits[dependent] -= 1;
                    if awaits[dependent] == 0 {
                        replay.queues[model.elements[dependent].line].released.push(Reverse(dependent));
                        replay.find_head(model.elements[dependent].line);
                    }
                }
            }
            ended.clear();
        }
    }

    fn find_head(&mut self, number: usize) {
        let (line, queue, order) = (&self.model.lines[number], &mut self.queues[number], &self.model.order);
        let free = line.free.get(queue.taken).map_or(usize::MAX, |place| *place);
        let place = queue.released.peek().map_or(free, |Reverse(place)| free.min(*place));
        queue.head = (place != usize::MAX).then(|| {
            let urgency = order.urgency(order.sequence[place], self.paces[line.origin]);
            (line.stage as u8, Reverse(urgency.to_bits()), place)
        });
        self.enter(number);
    }

    fn enter(&mut self, line: usize) {
        let mut node = self.queues.len() + line;
        self.bracket[node] = self.queues[line].head.filter(|_| self.has_room(line)).map_or(NOBODY, |head| (head, line));
        while node > 1 {
            self.bracket[node / 2] = self.bracket[node].min(self.bracket[node ^ 1]);
            node /= 2;
        }
    }

    fn has_room(&self, line: usize) -> bool {
        let origin = self.model.lines[line].origin;
        self.uses[origin].readers < self.limits.sources[origin].threads
    }

    fn start(&mut self, number: usize) -> usize {
        let (line, queue) = (&self.model.lines[number], &mut self.queues[number]);
        let place = queue.head.map_or(0, |(.., place)| place);
        if line.free.get(queue.taken) == Some(&place) {
            queue.taken += 1;
        } else {
            queue.released.pop();
        }
        queue.refused_by.clear();
        if !self.limits.sources[line.origin].rate_limit.is_blank() {
            self.rates.record(&self.model.sources[line.origin].name, self.now);
        }
        self.find_head(number);
        self.count(number, 1);
        place
    }

    fn count(&mut self, line: usize, by: i32) {
        let line = &self.model.lines[line];
        (self.running, self.turns) = (self.running.wrapping_add_signed(by), self.turns + 1);
        for &(source, threads) in &line.needs {
            let used = &mut self.uses[source];
            (used.threads, used.served) = (used.threads.wrapping_add_signed(by * threads as i32), self.turns);
        }
        let origin = &mut self.uses[line.origin];
        let (load, length) = (f64::from(origin.readers), (self.now.0 - origin.since) as f64);
        origin.sums = (origin.sums.0 + load * length, origin.sums.1 + load * load * length);
        (origin.readers, origin.since) = (origin.readers.wrapping_add_signed(by), self.now.0);
        // Only if the source has just become full, or has just ceased to be.
        if origin.readers + u32::from(by < 0) == self.limits.sources[line.origin].threads {
            (0..self.lines_of[line.origin].len()).for_each(|at| self.enter(self.lines_of[line.origin][at]));
        }
    }

    /// The head of a line, if the run's own limits have room for it.
    fn head(&self, number: usize) -> Option<Rank> {
        let (line, head) = (&self.model.lines[number], self.queues[number].head?);
        let is_open =
            || self.limits.overlap_stages || self.unfinished[..line.stage as usize].iter().all(|left| *left == 0);
        (self.has_room(number) && is_open()).then_some(head)
    }

    fn is_full(&self) -> bool {
        self.limits.max.is_some_and(|max| self.running >= max)
    }

    /// Where no source has a Max Threads or a Rate Limit.
    fn next_by_rank(&self) -> Option<usize> {
        let (_, line) = Some(self.bracket[1]).filter(|first| *first != NOBODY && !self.is_full())?;
        self.head(line).map(|_| line)
    }

    /// The lines contend for the sources as they do in the engine, and free threads are held for those they refused.
    fn next_in_turn(&mut self) -> Option<usize> {
        self.rate_deadline = None;
        if self.is_full() {
            return None;
        }
        let (model, limits) = (self.model, &self.limits.sources);
        let mut contenders = Vec::new();
        for (number, line) in model.lines.iter().enumerate() {
            let Some(rank) = self.head(number) else { continue };
            let (mut share, mut turn) = (0, 0);
            for &(source, _) in &line.needs {
                let is_capped = limits[source].max_threads.is_some();
                share = share.max(if is_capped { self.uses[source].threads } else { 0 });
                if is_capped || source == line.origin && !limits[source].rate_limit.is_blank() {
                    turn = turn.max(self.uses[source].served);
                }
            }
            contenders.push((share, turn, rank, number));
        }
        if contenders.is_empty() {
            return None;
        }
        contenders.sort_unstable();
        let (mut owed, mut first) = (vec![(0, false); limits.len()], None);
        for (.., rank, number) in contenders {
            let (line, refused_by) = (&model.lines[number], &mut self.queues[number].refused_by);
            let mut is_admitted = true;
            for &(source, threads) in &line.needs {
                if limits[source]
                    .max_threads
                    .is_some_and(|max| self.uses[source].threads + owed[source].0 + threads > max)
                {
                    is_admitted = false;
                    refused_by.extend((!refused_by.contains(&source)).then_some(source));
                }
            }
            if is_admitted && !limits[line.origin].rate_limit.is_blank() {
                if let Some(blocked) = self.rates.blocked(&model.sources[line.origin].name, self.now) {
                    self.rate_deadline = self.rate_deadline.into_iter().chain([blocked.until]).min();
                    continue;
                }
                is_admitted = !std::mem::replace(&mut owed[line.origin].1, true);
            }
            for &(source, threads) in &line.needs {
                owed[source].0 += if is_admitted || refused_by.contains(&source) { threads } else { 0 };
            }
            if is_admitted && first.is_none_or(|(best, _)| rank < best) {
                first = Some((rank, number));
            }
        }
        first.map(|(_, line)| line)
    }
}
