//! The engine's dispatch for a run that has the sources to itself, on plain arrays and with no reasons or log kept.
//!
//! A chart or a suggestion takes dozens of replays, which the engine itself is too slow for in a browser. A seeded test
//! holds this one to the same millisecond as [`forecast`](crate::forecast), which does use the engine.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use heddle_model::{Span, Time};

use super::calibrate::agree;
use super::{Limits, Pace, Service, WhatIf, ratio_at};
use crate::forecast::LONGEST_CLOSURE;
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
    most_readers: u32,
    threads: u32,
    /// The Max Threads in force.
    capacity: Option<u32>,
    is_paced: bool,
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
    fairness: u32,
    now: Time,
    /// When a line that waits for a rate limit may go.
    rate_deadline: Option<Time>,
    /// When the next window opens or closes.
    window_deadline: Option<Time>,
}

impl WhatIf {
    pub fn length(&self, limits: &Limits) -> Span {
        Replay::run(self, limits).now - limits.start
    }

    pub fn predict(&self, limits: &Limits) -> Prediction {
        let replay = Replay::run(self, limits);
        let is_untried = |source: &usize| {
            let (Use { sums: (first, second), most_readers, .. }, own) =
                (&replay.uses[*source], &self.sources[*source]);
            let is_explained = own.slowdown.is_some_and(|slowdown| slowdown.knows((second / first).max(1.0)));
            !(own.tried.iter().any(|tried| tried.threads == *most_readers) || is_explained && agree(&own.tried))
        };
        let extrapolated = self.origins().filter(is_untried).map(|source| self.sources[source].name.clone()).collect();
        Prediction { length: replay.now - limits.start, extrapolated }
    }
}

impl<'a> Replay<'a> {
    fn run(model: &'a WhatIf, limits: &'a Limits) -> Self {
        let sources = || model.sources.iter().zip(&limits.sources);
        let paces = sources().map(|(source, own)| {
            Pace::new(
                [Some(own.threads), own.most_threads(), limits.max, Some(source.readers)],
                source.slowdown.as_ref(),
            )
        });
        let mut replay = Self {
            model,
            limits,
            paces: paces.collect(),
            queues: vec![Queue::default(); model.lines.len()],
            uses: vec![Use::default(); model.sources.len()],
            bracket: vec![NOBODY; 2 * model.lines.len().max(1)],
            lines_of: vec![Vec::new(); model.sources.len()],
            rates: Rates::default(),
            unfinished: [0; 4],
            running: 0,
            fairness: 0,
            now: limits.start,
            rate_deadline: None,
            window_deadline: None,
        };
        for ((source, own), used) in sources().zip(&mut replay.uses) {
            let periods = own.windows.iter().flat_map(|windows| &windows.week.0);
            let rates =
                Vec::from_iter(own.rate_limit.0.iter().chain(periods.flat_map(|(_, period)| &period.rates)).copied());
            (used.capacity, used.is_paced) = (own.max_threads, !rates.is_empty());
            if used.is_paced {
                replay.rates.limit(&source.name, &own.rate_limit, rates);
            }
        }
        replay.follow_windows();
        let mut awaits = Vec::with_capacity(model.elements.len());
        for element in &model.elements {
            replay.unfinished[model.lines[element.line].stage as usize] += 1;
            awaits.push(element.awaits);
        }
        for (number, line) in model.lines.iter().enumerate() {
            replay.lines_of[line.origin].push(number);
            replay.find_head(number);
        }
        let is_shared = replay.uses.iter().any(|used| used.capacity.is_some() || used.is_paced);
        let mut service = Service::new(model.sources.iter().map(|source| source.slowdown), limits.start);
        let (mut ended, mut queued, mut worked_at) = (Vec::new(), model.elements.len(), limits.start);
        loop {
            while let Some(line) = if is_shared { replay.next_in_turn() } else { replay.next_by_rank() } {
                let (place, origin) = (replay.start(line), model.lines[line].origin);
                let threads = replay.paces[origin].threads.min(replay.uses[origin].capacity.unwrap_or(u32::MAX));
                service.start(
                    origin,
                    place,
                    model.elements[place].work * ratio_at(&model.sources[origin].tried, threads),
                );
                queued -= 1;
            }
            let end = service.next_end();
            worked_at = end.unwrap_or(worked_at);
            let window = replay.window_deadline.filter(|due| queued > 0 && *due - worked_at < LONGEST_CLOSURE);
            let Some(next) = end.into_iter().chain(replay.rate_deadline).chain(window).min() else { return replay };
            replay.now = next;
            if window.is_some_and(|due| due <= next) {
                replay.follow_windows();
            }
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

    fn follow_windows(&mut self) {
        self.window_deadline = None;
        for (number, own) in self.limits.sources.iter().enumerate() {
            let Some((period, end)) = own.windows.as_ref().map(|windows| windows.at(self.now)) else { continue };
            self.uses[number].capacity = Some(period.max_threads.or(own.max_threads).unwrap_or(u32::MAX));
            self.rates.bring_into_force(&self.model.sources[number].name, period.rate_limit(&own.rate_limit));
            self.window_deadline = self.window_deadline.into_iter().chain([end]).min();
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
        if self.uses[line.origin].is_paced {
            self.rates.record(&self.model.sources[line.origin].name, self.now);
        }
        self.find_head(number);
        self.count(number, 1);
        place
    }

    fn count(&mut self, line: usize, by: i32) {
        let line = &self.model.lines[line];
        (self.running, self.fairness) = (self.running.wrapping_add_signed(by), self.fairness + 1);
        for &(source, threads) in &line.needs {
            let used = &mut self.uses[source];
            (used.threads, used.served) = (used.threads.wrapping_add_signed(by * threads as i32), self.fairness);
        }
        let origin = &mut self.uses[line.origin];
        let (load, length) = (f64::from(origin.readers), (self.now.0 - origin.since) as f64);
        origin.sums = (origin.sums.0 + load * length, origin.sums.1 + load * load * length);
        (origin.readers, origin.since) = (origin.readers.wrapping_add_signed(by), self.now.0);
        origin.most_readers = origin.most_readers.max(origin.readers);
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
        let model = self.model;
        let mut contenders = Vec::new();
        for (number, line) in model.lines.iter().enumerate() {
            let Some(rank) = self.head(number) else { continue };
            let (mut share, mut turn) = (0, 0);
            for &(source, _) in &line.needs {
                let is_capped = self.uses[source].capacity.is_some();
                share = share.max(if is_capped { self.uses[source].threads } else { 0 });
                if is_capped || source == line.origin && self.uses[source].is_paced {
                    turn = turn.max(self.uses[source].served);
                }
            }
            contenders.push((share, turn, rank, number));
        }
        if contenders.is_empty() {
            return None;
        }
        contenders.sort_unstable();
        let (mut owed, mut first) = (vec![(0, false); self.uses.len()], None);
        for (.., rank, number) in contenders {
            let (line, refused_by) = (&model.lines[number], &mut self.queues[number].refused_by);
            if line.needs.iter().any(|(source, threads)| self.uses[*source].capacity.is_some_and(|max| *threads > max))
            {
                refused_by.clear();
                continue;
            }
            let mut is_admitted = true;
            for &(source, threads) in &line.needs {
                let Use { capacity, threads: in_use, .. } = self.uses[source];
                if capacity.is_some_and(|max| in_use + owed[source].0 + threads > max) {
                    is_admitted = false;
                    refused_by.extend((!refused_by.contains(&source)).then_some(source));
                }
            }
            if is_admitted && self.uses[line.origin].is_paced {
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
