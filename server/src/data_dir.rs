//! The data folder, which one process holds at a time.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub struct DataDir {
    pub path: PathBuf,
    /// The system lifts the lock when the process ends, however it ends.
    _lock: File,
}

impl DataDir {
    /// Creates the folder if need be. `holder` is what another process that wants it is told.
    pub fn lock(path: &Path, holder: &str) -> Result<Self> {
        let unusable = || format!("cannot use {} as the data folder", path.display());
        DirBuilder::new().recursive(true).mode(0o750).create(path).with_context(unusable)?;
        let path = path.canonicalize().with_context(unusable)?;
        let mut options = File::options();
        let mut lock = options.read(true).append(true).create(true).open(path.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
            Err(TryLockError::WouldBlock) => {
                let mut other = String::new();
                lock.read_to_string(&mut other)?;
                bail!(
                    "the data folder {} is in use by {other}. Two processes would each count threads of their own, \
                     and together exceed the limits. Stop that one, or choose another folder with --data.",
                    path.display()
                );
            }
        }
        lock.set_len(0)?;
        write!(lock, "`{holder}` (process {})", std::process::id())?;
        Ok(Self { path, _lock: lock })
    }
}
