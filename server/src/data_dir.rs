//! The data folder, which one process holds at a time.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::store::PARTS;
use crate::vault::KEY_FILE;

/// The embedded warehouse. Its Unix group may read it, so that a dashboard can.
pub const WAREHOUSE_FILE: &str = "warehouse.db";
/// Holds spools.
const TMP_FOLDER: &str = "tmp";
const LOCK_FILE: &str = "lock";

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
        let lock = File::options().read(true).append(true).create(true).mode(0o600).open(path.join(LOCK_FILE));
        let mut lock = lock.with_context(unusable)?;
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
        create_private_folder(&path.join(TMP_FOLDER)).with_context(unusable)?;
        close_to_others(&path);
        crate::aborts::watch(&path).with_context(unusable)?;
        Ok(Self { path, _lock: lock })
    }

    /// Goes by the process that the lock names, since to try the lock could keep another from starting.
    pub fn is_held(path: &Path) -> bool {
        let holder = fs::read_to_string(path.join(LOCK_FILE)).unwrap_or_default();
        let id = holder.trim_end_matches(')').rsplit(' ').next().and_then(|id| Pid::from_raw(id.parse().ok()?));
        id.is_some_and(|id| test_kill_process(id) != Err(Errno::SRCH))
    }
}

/// Tightens the permissions of Heddle's own files, which an earlier version or a copy may have left open. The folder
/// and the umask stay as they are: users keep their own files there, and pipelines write files for others to read.
pub fn close_to_others(folder: &Path) {
    PARTS.iter().for_each(|part| restrict_database(&part.file(folder), 0o600));
    restrict_database(&folder.join(WAREHOUSE_FILE), 0o660);
    [KEY_FILE, LOCK_FILE].iter().for_each(|name| restrict(&folder.join(name), 0o600));
}

fn restrict_database(path: &Path, most: u32) {
    for ending in ["", "-wal", "-shm", "-journal"] {
        let mut name = path.as_os_str().to_owned();
        name.push(ending);
        restrict(name.as_ref(), most);
    }
}

/// Removes the permission bits beyond `most`. A failure only warns, since some file systems have no permissions.
pub fn restrict(path: &Path, most: u32) {
    let Ok(mode) = path.metadata().map(|found| found.permissions().mode() & 0o777) else { return };
    if mode & !most != 0
        && let Err(error) = fs::set_permissions(path, Permissions::from_mode(mode & most))
    {
        tracing::warn!("Other users can read {}, whose rights cannot be changed: {error}", path.display());
    }
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).inspect(|()| restrict(path, 0o700))
}

/// Creates a private database file before SQLite can create a world-readable one; its logs inherit the permissions. An
/// existing file is not opened, since closing it would release SQLite's locks.
pub fn prepare_database(path: &Path) -> io::Result<()> {
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => restrict_database(path, 0o600),
    }
    Ok(())
}
