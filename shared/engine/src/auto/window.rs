//! The latency of the work that finished at one limit, and how exactly that is known.

/// Sums over finished pieces of work. Pieces of different sizes are compared by their seconds per unit of size.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    pub count: f64,
    /// Attempts that failed.
    pub failures: f64,
    seconds: f64,
    size: f64,
    /// The sums of seconds², seconds × size, and size².
    squares: [f64; 3],
}

impl Window {
    pub fn add(&mut self, seconds: f64, size: f64) {
        let squares = [seconds * seconds, seconds * size, size * size];
        self.merge(&Self { count: 1.0, failures: 0.0, seconds, size, squares }, 1.0);
    }

    /// Adds a later window, after scaling this one's sums by the weight `kept`.
    pub fn merge(&mut self, later: &Self, kept: f64) {
        self.count = self.count * kept + later.count;
        self.failures = self.failures * kept + later.failures;
        self.seconds = self.seconds * kept + later.seconds;
        self.size = self.size * kept + later.size;
        self.squares = [0, 1, 2].map(|nth| self.squares[nth] * kept + later.squares[nth]);
    }

    pub fn latency(&self) -> f64 {
        (self.seconds / self.size).max(f64::MIN_POSITIVE)
    }

    /// How long one piece of work took on average.
    pub fn mean_seconds(&self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.seconds / self.count)
    }

    /// How many seconds the window's work takes with all of `threads` busy.
    pub fn length(&self, threads: u32) -> f64 {
        self.seconds / f64::from(threads)
    }

    /// The standard deviation of the latencies, as a share of their mean.
    pub fn spread(&self) -> f64 {
        let ([seconds, both, size], latency) = (self.squares, self.latency());
        let scatter = (seconds - 2.0 * latency * both + latency * latency * size).max(0.0);
        self.mean_seconds().map_or(0.0, |mean| (scatter / (self.count - 1.0).max(1.0)).sqrt() / mean)
    }

    /// Whether this window has significantly more than its share of the two windows' failures.
    pub fn fails_more_than(&self, other: &Self) -> bool {
        let (share, failures) = (self.count / (self.count + other.count), self.failures + other.failures);
        self.failures >= 3.0 && self.failures - share * failures > 2.5 * (failures * share * (1.0 - share)).sqrt()
    }

    /// The standard error of the logarithm of the ratio of two latencies. Queueing hides the spread of the work, so the
    /// larger of the two spreads is taken for both.
    pub fn error_against(&self, other: &Self) -> f64 {
        self.spread().max(other.spread()) * (1.0 / self.count + 1.0 / other.count).sqrt()
    }
}
