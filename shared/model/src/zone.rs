//! A time zone as a short list of offsets, so that the browser can do without the database of zones.

use serde::{Deserialize, Serialize};

use crate::{Config, Time};

/// Seconds east of UTC, each from a time on. An empty one is UTC.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Zone(Vec<(Time, i32)>);

impl Zone {
    pub fn offset_at(&self, time: Time) -> i32 {
        self.0.iter().rfind(|(from, _)| *from <= time).or(self.0.first()).map_or(0, |(_, offset)| *offset)
    }

    pub fn next_change(&self, after: Time) -> Option<Time> {
        self.0.iter().skip(1).map(|(from, _)| *from).find(|from| *from > after)
    }
}

impl Config {
    /// The offsets of a zone for some months from a time on.
    #[cfg(feature = "schedules")]
    pub fn zone(&self, name: Option<&str>, from: Time) -> Zone {
        const CHANGES: usize = 4;
        let Ok(zone) = crate::schedule::time_zone(name) else { return Zone::default() };
        let changes = zone.following(from.timestamp()).take(CHANGES);
        let changes = changes.map(|change| (change.timestamp().into(), change.offset().seconds()));
        Zone([(from, zone.to_offset(from.timestamp()).seconds())].into_iter().chain(changes).collect())
    }

    /// The offsets of a zone, as the server has told them.
    #[cfg(not(feature = "schedules"))]
    pub fn zone(&self, name: Option<&str>, _: Time) -> Zone {
        name.and_then(|name| self.zones.get(name)).cloned().unwrap_or_default()
    }
}
