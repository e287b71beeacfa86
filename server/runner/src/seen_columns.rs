//! Remembers which columns a streaming pipeline's rows have ever had, also across restarts.
//!
//! That tells a column that only some events have from a misspelt one. Forgetting is safe: rows fail and are kept.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use heddle_rows::lock;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

/// Beyond this only the names that expressions use are added, since senders may make up keys without end.
const MAX_NAMES: usize = 10_000;

/// By the pipeline's ID.
#[derive(Default)]
pub(crate) struct SeenByPipeline(Mutex<HashMap<String, Arc<SeenColumns>>>);

impl SeenByPipeline {
    pub fn of(&self, pipeline: &str, data_dir: &Path) -> Arc<SeenColumns> {
        let read = || {
            let path = data_dir.join(format!(".columns/{:032x}", xxh3_128(pipeline.as_bytes())));
            let text = fs::read_to_string(&path).unwrap_or_default();
            let hashes = text.lines().filter_map(|line| u64::from_str_radix(line, 16).ok()).collect();
            Arc::new(SeenColumns { path, hashes: Mutex::new(hashes) })
        };
        lock(&self.0).entry(pipeline.to_owned()).or_insert_with(read).clone()
    }
}

pub(crate) struct SeenColumns {
    /// It has a hash on each line.
    path: PathBuf,
    hashes: Mutex<HashSet<u64>>,
}

/// Expressions find a column in any letter case.
fn hash(name: &str) -> u64 {
    xxh3_64(name.to_lowercase().as_bytes())
}

impl SeenColumns {
    pub fn contains(&self, name: &str) -> bool {
        lock(&self.hashes).contains(&hash(name))
    }

    pub fn add_all<'a>(&self, names: impl Iterator<Item = &'a str>) {
        self.add_up_to(MAX_NAMES, names);
    }

    pub fn add_used(&self, name: &str) {
        self.add_up_to(usize::MAX, [name].into_iter());
    }

    fn add_up_to<'a>(&self, limit: usize, names: impl Iterator<Item = &'a str>) {
        let mut hashes = lock(&self.hashes);
        let new = names.map(hash).filter(|hash| hashes.len() < limit && hashes.insert(*hash));
        // Each starts a line, in case a crash has cut the last one short.
        let lines = String::from_iter(new.map(|hash| format!("\n{hash:x}")));
        if !lines.is_empty()
            && let Err(error) = self.append(&lines)
        {
            tracing::warn!("Cannot write {}: {error}", self.path.display());
        }
    }

    fn append(&self, lines: &str) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), |folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))?;
        File::options().create(true).append(true).mode(0o600).open(&self.path)?.write_all(lines.as_bytes())
    }
}
