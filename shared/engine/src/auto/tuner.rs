//! The controller behind `"auto"`: it finds the fewest threads that give the most throughput.
//!
//! While all threads are busy, throughput is threads ÷ latency, so it needs only to be told how long each piece of work
//! took. It holds a number, tries a higher or a lower one, and keeps the higher of the two only if that is measurably
//! faster. Steps grow while trials succeed and shrink when they fail. After the smallest has failed it waits, for as
//! long as it takes to make that trial's cost a small share of the time.

use heddle_model::{Decision, Ground, Time};

use super::window::Window;

/// A step is the logarithm of a ratio of thread counts: from a tenth more to twice as many.
const SMALLEST_STEP: f64 = 0.1;
const LARGEST_STEP: f64 = std::f64::consts::LN_2;
/// More threads are kept only if they bring this share of the gain that linear scaling would.
const WORTHWHILE: f64 = 0.1;
const WORTHWHILE_WHEN_SATURATED: f64 = 0.2;
/// A measurement needs at least this many pieces of work and seconds, and one piece for each thread.
const FEWEST_PIECES: f64 = 4.0;
const SHORTEST_WINDOW: f64 = 0.08;
/// After this many seconds, a measurement is acted on however noisy it is.
const PATIENCE: f64 = 3.0;
/// The share of the time that failed trials may cost, in each direction.
const BUDGET: f64 = 0.01;
const LONGEST_WAIT: f64 = 120.0;
/// If the logarithm of the latency moves by this much at a steady limit, the service itself has changed.
const SHIFT: f64 = 0.25;
/// The limit is cut when more than this share of a tally of attempts has failed.
const FAILING: f64 = 0.2;

const DOWN: usize = 0;
const UP: usize = 1;

#[derive(Clone, Copy, Debug)]
struct Way {
    step: f64,
    not_before: f64,
    has_succeeded: bool,
}

/// Refusals that come together, in answer to the same number of threads.
#[derive(Clone, Copy, Debug)]
struct Burst {
    began: f64,
    ends: f64,
    from: u32,
    floor: u32,
    /// Whether the source is known to accept `floor` threads.
    is_floor_proven: bool,
    refusals: u32,
    /// How many bursts have come shortly before it.
    strikes: i32,
    is_paid: bool,
}

/// Tunes one limit. Times are seconds on any steady clock.
#[derive(Clone, Debug)]
pub struct Tuner {
    most: u32,
    /// The limit in force, which differs from `settled` during a trial.
    limit: u32,
    settled: u32,
    changed_at: f64,
    /// How many of the next pieces to ignore, since they ran partly under an earlier limit.
    stale: u32,
    /// The measurements at `settled`. `held_for` is how many seconds they cover.
    baseline: Window,
    held_for: f64,
    /// The measurement that is under way, at `limit`.
    window: Window,
    ways: [Way; 2],
    next_way: usize,
    /// No trial has failed yet.
    is_climbing: bool,
    burst: Option<Burst>,
    /// A thread count that the source is expected to refuse, and until when that is assumed.
    ceiling: Option<(u32, f64)>,
    /// How many recent attempts there were, and how many of them failed.
    tally: (u32, u32),
    /// When errors last lowered the limit.
    cut_at: f64,
    is_saturated: bool,
    decision: Option<Decision>,
}

impl Tuner {
    /// It starts from the number that is remembered, or else climbs from 1.
    pub fn new(remembered: Option<u32>, most: u32) -> Self {
        let limit = remembered.unwrap_or(1).clamp(1, most.max(1));
        let way = |step| Way { step, not_before: f64::MIN, has_succeeded: false };
        let steps = if limit == 1 { [LARGEST_STEP / 2.0, LARGEST_STEP] } else { [SMALLEST_STEP; 2] };
        Self {
            most: most.max(1),
            limit,
            settled: limit,
            changed_at: 0.0,
            stale: if limit == 1 { 0 } else { limit },
            baseline: Window::default(),
            held_for: 0.0,
            window: Window::default(),
            ways: steps.map(way),
            next_way: UP,
            is_climbing: limit == 1,
            burst: None,
            ceiling: None,
            tally: (0, 0),
            cut_at: f64::MIN,
            is_saturated: false,
            decision: Some(Decision {
                time: Time(0),
                threads: limit,
                settled: limit,
                cause: Ground::Start,
                per_second: None,
            }),
        }
    }

    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// Takes the latest change of the limit, if it has not been taken yet. The caller sets its `time`.
    pub fn take_decision(&mut self) -> Option<Decision> {
        self.decision.take()
    }

    /// Sets the upper bound, which is the lowest of the fixed caps.
    pub fn cap(&mut self, most: u32, now: f64) {
        self.most = most.max(1);
        if self.limit.max(self.settled) > self.most {
            self.settle(self.settled.min(self.most), Ground::Cap, now);
        }
    }

    pub fn saturated(&mut self, is_saturated: bool) {
        self.is_saturated = is_saturated;
    }

    /// Drops the measurements, since sizes are about to be given in another unit.
    pub fn forget_latencies(&mut self, now: f64) {
        self.settle(self.settled, Ground::Start, now);
    }

    /// A piece of work has finished. It is measured only if `was_pressed`: more work was waiting for a thread.
    pub fn finished(&mut self, seconds: f64, size: f64, was_pressed: bool, now: f64) {
        self.count_attempt(false, now);
        if self.stale > 0 {
            self.stale -= 1;
            return;
        }
        if !was_pressed {
            return;
        }
        self.pay_for_burst(now);
        self.window.add(seconds, size);
        let length = self.window.length(self.limit);
        let fewest = if length >= PATIENCE { 2.0 } else { FEWEST_PIECES };
        if self.window.count >= f64::from(self.limit).max(fewest) && length >= SHORTEST_WINDOW {
            if self.limit == self.settled { self.hold(now) } else { self.judge(now) }
        }
    }

    /// An attempt has failed, in a way that load may have caused.
    pub fn failed(&mut self, now: f64) {
        self.window.failures += f64::from(self.stale == 0 || self.limit > self.settled);
        self.count_attempt(true, now);
    }

    /// The source has answered 429 or 503. One that limits requests in flight refuses once for each thread too many.
    pub fn refused(&mut self, now: f64) {
        let mut burst = self.burst.filter(|burst| now <= burst.ends).unwrap_or_else(|| {
            let is_trial = self.limit > self.settled;
            let recent = self.burst.filter(|last| !is_trial && now - last.began < 2.0 * PATIENCE);
            // The refusals of a trial may come in two bursts, with the pause between them.
            let before_trial = recent.filter(|last| last.is_floor_proven && last.floor < self.limit);
            let proven = if is_trial { Some(self.settled) } else { before_trial.map(|last| last.floor) };
            Burst {
                began: now,
                ends: now + self.baseline.mean_seconds().unwrap_or_default().max(SHORTEST_WINDOW),
                from: self.limit,
                floor: proven.unwrap_or(self.limit.div_ceil(2)),
                is_floor_proven: proven.is_some(),
                refusals: 0,
                strikes: recent.map_or(0, |last| last.strikes + 1),
                is_paid: false,
            }
        });
        burst.refusals += 1;
        let accepted = burst.from.saturating_sub(burst.refusals);
        // For a source that limits requests per period, one thread fewer is seldom enough, so repeated bursts cut more.
        let eased = f64::from(burst.from) * (1.0 - 0.05 * f64::from(burst.strikes).powi(2));
        self.settle(accepted.min(eased as u32).max(burst.floor), Ground::Refused, now);
        // Ignore the pieces in flight, and then those that wait out the pause after the refusal.
        self.stale = burst.from + self.limit;
        // A source that refuses a single thread is down, which says nothing of how many it takes.
        self.is_climbing = burst.from == 1;
        let ceiling = if accepted >= burst.floor { accepted + 1 } else { burst.from };
        self.ceiling = (burst.from > 1).then_some((ceiling, now + LONGEST_WAIT));
        self.ways[UP].step = if self.is_climbing { LARGEST_STEP } else { LARGEST_STEP / 2.0 };
        self.burst = Some(burst);
    }

    /// Once work flows again after refusals, puts off the next rise in proportion to the time that they cost.
    fn pay_for_burst(&mut self, now: f64) {
        let Some(burst) = self.burst.as_mut().filter(|burst| !burst.is_paid) else { return };
        burst.is_paid = true;
        let cost = now - burst.began;
        self.ways[UP].not_before = now + cost.min(PATIENCE);
        self.ceiling.iter_mut().for_each(|(_, until)| *until = now + (cost / BUDGET).min(LONGEST_WAIT));
    }

    fn count_attempt(&mut self, has_failed: bool, now: f64) {
        // Right after a cut, attempts that failed under the old limit are still being retried.
        if now < self.cut_at + PATIENCE / 3.0 {
            return;
        }
        let (attempts, failures) = (self.tally.0 + 1, self.tally.1 + u32::from(has_failed));
        let full = self.limit.max(20) * 2;
        self.tally = if attempts < full { (attempts, failures) } else { (0, 0) };
        if f64::from(failures) > FAILING * f64::from(full) {
            let fewer = if self.limit > self.settled { self.settled } else { (self.limit * 3 / 4).max(1) };
            self.settle(fewer, Ground::Errors, now);
            self.ways[UP] = Way { step: SMALLEST_STEP, not_before: now + PATIENCE, has_succeeded: false };
            (self.tally, self.cut_at, self.is_climbing) = ((0, 0), now, false);
        }
    }

    fn hold(&mut self, now: f64) {
        let window = std::mem::take(&mut self.window);
        let (length, change) = (window.length(self.limit), (window.latency() / self.baseline.latency()).ln());
        if self.baseline.count > 0.0 && change.abs() > SHIFT.max(4.0 * window.error_against(&self.baseline)) {
            self.next_way = if change > 0.0 { DOWN } else { UP };
            let way = &mut self.ways[self.next_way];
            (way.step, way.not_before) = (way.step.max(LARGEST_STEP / 2.0), now);
            (self.baseline, self.held_for) = (Window::default(), 0.0);
            // Discard this window too, since it mixes the old latency and the new.
            return;
        }
        self.baseline.merge(&window, (-length / PATIENCE).exp().max(0.5));
        self.held_for += length;
        if let Some(threads) = self.next_trial(now) {
            self.change(threads, Ground::Trial, self.baseline, now);
        }
    }

    /// The largest standard error at which a step that gains nothing can be told from one that scales linearly.
    fn error_allowed(&self, step: f64) -> f64 {
        step / if self.is_climbing { 2.5 } else { 5.0 }
    }

    fn next_trial(&mut self, now: f64) -> Option<u32> {
        if self.ceiling.take_if(|(_, until)| *until <= now).is_some() {
            self.ways[UP].step = SMALLEST_STEP;
        }
        let mut open = [self.next_way, 1 - self.next_way].into_iter().filter(|way| self.ways[*way].not_before <= now);
        let threads = open.find_map(|way| Some(self.stepped(way)).filter(|threads| *threads != self.settled))?;
        let step = (f64::from(threads) / f64::from(self.settled)).ln().abs();
        let is_exact = self.baseline.error_against(&self.baseline) <= self.error_allowed(step);
        (is_exact || self.held_for >= PATIENCE).then_some(threads)
    }

    fn stepped(&self, way: usize) -> u32 {
        let (settled, ratio) = (self.settled, self.ways[way].step.exp());
        if way == DOWN {
            return ((f64::from(settled) / ratio).round() as u32).min(settled - 1).max(1);
        }
        let halfway = self.ceiling.map_or(u32::MAX, |(ceiling, _)| {
            let is_near = f64::from(ceiling) <= f64::from(settled) * (1.0 + SMALLEST_STEP);
            if is_near { settled } else { settled.midpoint(ceiling) }
        });
        ((f64::from(settled) * ratio).round() as u32).max(settled + 1).min(halfway).min(self.most)
    }

    fn judge(&mut self, now: f64) {
        let (way, window) = (usize::from(self.limit > self.settled), self.window);
        let step = (f64::from(self.limit) / f64::from(self.settled)).ln();
        let faster = step - (window.latency() / self.baseline.latency()).ln();
        // What the higher of the two numbers gains over the lower.
        let (gain, step, error) = (faster * step.signum(), step.abs(), window.error_against(&self.baseline));
        let enough = step * if self.is_saturated { WORTHWHILE_WHEN_SATURATED } else { WORTHWHILE };
        let (higher, lower) = if way == UP { (&window, &self.baseline) } else { (&self.baseline, &window) };
        let higher_fails = higher.fails_more_than(lower);
        // A thread that keeps retrying finishes nothing, so its time is missing from the latency.
        let may_fail = higher.failures * lower.count > 1.5 * lower.failures * higher.count;
        if may_fail && !higher_fails && window.length(self.limit) < PATIENCE / 2.0 {
            return;
        }
        let is_clear = higher_fails || (gain - enough).abs() > 3.0 * error;
        if !is_clear && error > self.error_allowed(step) && window.length(self.limit) < PATIENCE {
            return;
        }
        let higher_wins = !higher_fails && gain > (enough + 2.0 * error).min(step / 2.0);
        let cause = match (higher_wins, self.is_saturated) {
            (true, _) => Ground::Throughput,
            _ if higher_fails => Ground::Errors,
            (false, true) => Ground::Cpu,
            (false, false) => Ground::Latency,
        };
        let own = &mut self.ways[way];
        if higher_wins == (way == UP) {
            if std::mem::replace(&mut own.has_succeeded, true) {
                own.step = (2.0 * own.step).min(LARGEST_STEP);
            }
            (self.baseline, self.held_for) = (window, window.length(self.limit));
            (self.settled, self.next_way) = (self.limit, way);
            let threads = self.next_trial(now).unwrap_or(self.limit);
            return self.change(threads, cause, window, now);
        }
        let took = now - self.changed_at;
        if own.step <= SMALLEST_STEP || self.limit.abs_diff(self.settled) == 1 {
            let cost = took * if higher_fails { 1.0 } else { (1.0 - faster.exp()).max(0.0) };
            own.not_before = now + (cost / BUDGET).max(8.0 * took).min(LONGEST_WAIT.max(4.0 * took));
        }
        (own.step, own.has_succeeded) = ((own.step.min(step) / 2.0).max(SMALLEST_STEP), false);
        (self.is_climbing, self.next_way) = (false, 1 - way);
        self.change(self.settled, cause, window, now);
    }

    /// Moves to a number without a trial, so that nothing is known of its latency.
    fn settle(&mut self, threads: u32, cause: Ground, now: f64) {
        (self.settled, self.baseline, self.held_for) = (threads, Window::default(), 0.0);
        self.change(threads, cause, Window::default(), now);
    }

    /// Sets the limit and records the decision. `measured` is the window at the old limit.
    fn change(&mut self, threads: u32, cause: Ground, measured: Window, now: f64) {
        let before = std::mem::replace(&mut self.limit, threads);
        let per_second = measured.mean_seconds().map(|seconds| f64::from(before) / seconds);
        if threads != before || per_second.is_some() {
            self.decision = Some(Decision { time: Time(0), threads, settled: self.settled, cause, per_second });
        }
        (self.window, self.changed_at) = (Window::default(), now);
        self.stale = if threads == before { 0 } else { threads.max(before) };
    }
}
