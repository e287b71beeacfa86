//! Models of services on a simulated clock, and threads that keep them busy.

use std::collections::VecDeque;

use heddle_engine::Tuner;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// So many workers, with a queue before them.
    Capacity,
    /// Past the knee, it gets less done the more is in flight.
    Collapse,
    /// Past the knee it answers 429, and asks for a second's pause.
    Refusing,
    /// It answers 429 to more than the knee's worth of requests a second.
    Quota,
    /// Its capacity halves midway.
    Halving,
    /// Log-normal latencies, whose deviation is half of their mean.
    Noisy,
    /// So many cores, shared by all threads, each of which adds a little overhead.
    Cpu,
    /// Past the knee it answers 500.
    Failing,
    /// One request in twenty fails, whatever the load.
    Flaky,
}

#[derive(Clone, Copy, Debug)]
pub struct Service {
    pub kind: Kind,
    pub knee: u32,
    pub latency: f64,
    pub seconds: f64,
    pub seed: u64,
}

pub struct Outcome {
    pub per_second: f64,
    /// The median limit over the last third.
    pub settled: u32,
    pub most: u32,
}

pub fn normal(luck: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - luck.f64()).ln()).sqrt() * (std::f64::consts::TAU * luck.f64()).cos()
}

impl Service {
    /// How much a request gets done in a second, among so many.
    fn speed(&self, in_flight: usize) -> f64 {
        let over = (in_flight as f64 / f64::from(self.knee)).max(1.0);
        match self.kind {
            Kind::Collapse => over.powi(-2),
            Kind::Cpu => 1.0 / over / (1.0 + 0.03 * (over - 1.0)),
            _ => 1.0,
        }
    }

    fn workers(&self, now: f64) -> usize {
        match self.kind {
            Kind::Halving if now > self.seconds / 2.0 => self.knee as usize / 2,
            Kind::Capacity | Kind::Halving | Kind::Noisy | Kind::Flaky => self.knee as usize,
            _ => usize::MAX,
        }
    }

    /// With so many threads, unless a tuner decides.
    pub fn run(&self, fixed: u32, mut tuner: Option<&mut Tuner>) -> Outcome {
        let mut luck = fastrand::Rng::with_seed(self.seed);
        let sigma: f64 = if self.kind == Kind::Noisy { 0.47 } else { 0.02 };
        // Each request is known by when its row was handed out. Those being served are in the order of their ends.
        let (mut unsent, mut queued, mut served) =
            (VecDeque::<(f64, f64)>::new(), VecDeque::new(), VecDeque::<(f64, f64)>::new());
        let (mut now, mut progress, mut paused_until, mut done) = (0.0, 0.0, 0.0, 0);
        let (quota, mut tokens) = (f64::from(self.knee) / self.latency, 0.0);
        let (mut limits, mut most) = (Vec::new(), 0);
        while now < self.seconds {
            let limit = tuner.as_ref().map_or(fixed, |tuner| tuner.limit());
            most = most.max(limit);
            while (limits.len() as f64) < (now / self.seconds - 2.0 / 3.0) * 300.0 {
                limits.push(limit);
            }
            while unsent.len() + queued.len() + served.len() < limit as usize {
                unsent.push_front((now, now));
            }
            // All that are due leave before the first answer is back.
            for _ in 0..if now >= paused_until { unsent.len() } else { 0 } {
                let (due, since) = unsent.pop_front().unwrap();
                let is_over = queued.len() + served.len() >= self.knee as usize;
                if due > now {
                    unsent.push_back((due, since));
                } else if self.kind == Kind::Refusing && is_over || self.kind == Kind::Quota && tokens < -quota {
                    paused_until = now + 1.0;
                    unsent.push_back((paused_until, since));
                    tuner.iter_mut().for_each(|tuner| tuner.refused(now));
                } else if self.kind == Kind::Failing && is_over || self.kind == Kind::Flaky && luck.u8(..20) == 0 {
                    unsent.push_back((now + 0.2, since));
                    tuner.iter_mut().for_each(|tuner| tuner.failed(now));
                } else {
                    tokens -= 1.0;
                    queued.push_back(since);
                }
            }
            while served.len() < self.workers(now)
                && let Some(since) = queued.pop_front()
            {
                let end = progress + self.latency * (sigma * normal(&mut luck) - sigma * sigma / 2.0).exp();
                served.insert(served.partition_point(|(other, _)| *other <= end), (end, since));
            }
            let speed = self.speed(served.len());
            let end = served.front().map_or(f64::MAX, |(end, _)| now + (end - progress) / speed);
            let next = unsent.iter().map(|(due, _)| due.max(paused_until)).fold(end, f64::min);
            tokens = (tokens + (next - now) * quota).min(0.0);
            (progress, now) = (progress + (next - now) * speed, next);
            if next == end {
                let was_pressed = unsent.len() + queued.len() + served.len() >= limit as usize;
                let (_, since) = served.pop_front().unwrap();
                done += 1;
                if let Some(tuner) = &mut tuner {
                    tuner.saturated(self.kind == Kind::Cpu && limit >= self.knee);
                    tuner.finished(now - since, 1.0, was_pressed, now);
                }
            }
        }
        limits.sort_unstable();
        Outcome { per_second: f64::from(done) / now, settled: limits[limits.len() / 2], most }
    }
}
