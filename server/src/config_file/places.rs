//! The file and the line of each key.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64;

use super::profiles::PROFILES;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Location {
    /// Its position among the files that have been read.
    pub file: u32,
    pub line: u32,
}

#[derive(Clone, Default)]
pub(super) struct Places {
    /// A large file has a million keys, so only their hashes are kept.
    by_hash: HashMap<u64, Location>,
    pub of_profiles: Vec<(String, Location)>,
}

impl Places {
    pub fn get(&self, key: &str) -> Option<Location> {
        self.by_hash.get(&xxh3_64(key.as_bytes())).copied()
    }

    pub fn set(&mut self, key: &str, place: Location) {
        self.by_hash.insert(xxh3_64(key.as_bytes()), place);
        self.of_profiles.extend(key.starts_with(PROFILES).then(|| (key.to_owned(), place)));
    }

    pub fn extend(&mut self, later: Self) {
        self.by_hash.extend(later.by_hash);
        self.of_profiles.extend(later.of_profiles);
    }
}
