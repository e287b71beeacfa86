//! Copies several SQLite files as they were at one instant, without holding up whoever writes them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

const PATIENCE: Duration = Duration::from_secs(60);

fn open(file: &Path) -> Result<Connection> {
    Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .with_context(|| format!("cannot read {}", file.display()))
}

/// Opens a read transaction on each file. They begin one after another, so they show one instant only if nothing was
/// committed meanwhile; this retries until a second set of connections confirms that.
fn freeze(files: &[PathBuf], mut also: impl FnMut() -> Result<()>) -> Result<Vec<Connection>> {
    let open_all = || files.iter().map(|file| open(file)).collect::<Result<Vec<_>>>();
    let (readers, witnesses, began) = (open_all()?, open_all()?, Instant::now());
    let versions = |connections: &[Connection]| -> rusqlite::Result<Vec<i64>> {
        connections.iter().map(|one| one.query_row("pragma data_version", [], |row| row.get(0))).collect()
    };
    while began.elapsed() < PATIENCE {
        let before = versions(&witnesses)?;
        readers.iter().try_for_each(|reader| reader.execute_batch("begin"))?;
        readers.iter().try_for_each(|reader| {
            reader.query_row("select 1 from (select 1) left join sqlite_schema limit 1", [], |_| Ok(()))
        })?;
        also()?;
        if versions(&witnesses)? == before {
            return Ok(readers);
        }
        readers.iter().try_for_each(|reader| reader.execute_batch("rollback"))?;
    }
    bail!("the files were never still together for an instant")
}

/// Copies the files into `folder` as of one instant. `also` runs on each try, so its last call is at that instant.
pub fn copy(files: &[PathBuf], folder: &Path, also: impl FnMut() -> Result<()>) -> Result<()> {
    for (file, reader) in files.iter().zip(freeze(files, also)?) {
        let path = folder.join(file.file_name().unwrap_or_default());
        let mut copy = Connection::open(&path)?;
        let step =
            Backup::new(&reader, &mut copy)?.step(-1).with_context(|| format!("cannot write {}", path.display()))?;
        ensure!(step == StepResult::Done, "cannot copy {}: it is locked", file.display());
        // So that the copy is one file, and can be read where nothing may be written.
        copy.execute_batch("pragma journal_mode = delete")?;
        copy.close().map_err(|(_, error)| error)?;
        File::open(&path)?.sync_all()?;
    }
    Ok(())
}

pub fn check(file: &Path) -> Result<()> {
    let verdict = open(file)?.query_row("pragma quick_check(1)", [], |row| row.get::<_, String>(0));
    let verdict = verdict.unwrap_or_else(|error| error.to_string());
    ensure!(verdict == "ok", "{} is damaged: {verdict}", file.display());
    Ok(())
}
