use super::{Health, Positive, Rate, RateLimit, Threads, Week, Window};
use crate::SourceKind;
use crate::connectors::folder;
use crate::keys::{Part, keys};

keys! {
    /// A named connection and its limits.
    pub struct Source {
        /// Its connector.
        kind: SourceKind = tag(""),
        /// How many elements of one run may read this source at once. Blank: 1.
        threads_per_trigger: Option<Threads> = key("Threads per Trigger execution").placeholder("1")
            .hint("How many elements of one run may read this source at once. Blank means 1, \
                and `auto` finds the number."),
        /// A cap over everything that uses this source at once. Blank: no cap.
        max_threads: Option<Positive> = key("Max Threads").placeholder("No cap")
            .hint("A cap over everything that uses this source at once, in all runs. Blank means no cap."),
        /// Counts every request, retries too. Blank: no limit.
        rate_limit: RateLimit = key("Rate Limit").placeholder("No limit")
            .hint("Such as `600/min`, or several: `20/s, 100000/day`. Retries count too. Blank means no limit."),
        /// That of its `windows`, such as `Europe/Berlin`. Blank: UTC.
        timezone: Option<String> = key(""),
        /// Other limits for parts of the week. Where they overlap, the lower holds.
        windows: Vec<Window> = key(""),
        /// Lowers its threads while it is loaded.
        health: Option<Health> = key("")
            .only_if(|at| Health::applies_to(at.connector), "applies to a database or an HTTP API only"),
        ..connector_keys = Part::Source
    }
}

impl Source {
    pub fn new(kind: SourceKind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// As it is written, with its `${NAME}`.
    pub fn url(&self) -> Option<&str> {
        self.text("url")
    }

    /// A file or a folder on the machine that runs the pipeline, as it is written.
    pub fn path(&self) -> Option<&str> {
        self.text("path")
    }

    /// Whether it is a folder that is the same on every collector.
    pub fn is_shared(&self) -> bool {
        self.keys::<folder::Source>().shared
    }

    /// Whether every machine finds the same data there.
    pub fn is_common(&self) -> bool {
        self.is_shared() || self.kind.is_remote()
    }

    /// Whether its threads follow the clock or its health.
    pub fn has_variable_limits(&self) -> bool {
        !self.windows.is_empty() || self.health.is_some()
    }

    /// Whether its threads are limited, at least at times.
    pub fn has_thread_limit(&self) -> bool {
        self.max_threads.is_some() || self.has_variable_limits()
    }

    /// Changes with its address and its login. It is too short to tell anything of a secret.
    pub fn connection_digest(&self) -> u16 {
        xxhash_rust::xxh3::xxh3_64(serde_json::json!(self.connection()).to_string().as_bytes()) as u16
    }

    /// The highest Max Threads that it has at any time of the week.
    pub fn most_threads(&self) -> Option<u32> {
        let own = self.max_threads.map(Positive::get);
        if self.windows.is_empty() { own } else { Week::of(&self.windows).most_threads(own) }
    }

    /// All that it has at any time of the week.
    pub fn rates(&self) -> impl Iterator<Item = Rate> + Clone {
        self.rate_limit.0.iter().chain(self.windows.iter().flat_map(|window| &window.rate_limit.0)).copied()
    }

    pub fn has_rate_limit(&self) -> bool {
        self.rates().next().is_some()
    }

    /// Without its limits, which running work follows as they change.
    pub fn connection(&self) -> Self {
        Self { connector_keys: self.connector_keys.clone(), ..Self::new(self.kind) }
    }
}
