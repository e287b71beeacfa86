//! Where on this machine a source may be. A collector keeps the server's pipelines to the folders that it was given.

use std::path::{Component, Path, PathBuf};

use heddle_model::{Source, WriteMode};

use crate::connector::folder::Folder;
use crate::error::{Error, Result};
use crate::{Environment, Job, expand};

impl Environment {
    /// A path of the configuration, which starts at `base_dir` if it is relative.
    pub(crate) fn path(&self, written: &str) -> Result<PathBuf> {
        let path = std::path::absolute(self.base_dir.join(".").join(written))?;
        let Some(allowed) = &self.allowed_paths else { return Ok(path) };
        let real = resolved(&path)?;
        if real.starts_with(resolved(&self.data_dir)?) {
            return Err(in_state(written));
        }
        let mut roots = allowed.iter().chain([&self.base_dir]).filter_map(|root| resolved(root).ok());
        if !roots.any(|root| real.starts_with(root)) {
            return Err(Error::new(format!(
                "{} is outside this collector's folders; start it with --allow-path to let pipelines use it",
                real.display()
            )));
        }
        Ok(real)
    }

    pub(crate) fn source_path(&self, source: &Source) -> Result<PathBuf> {
        self.path(&expand::text(source.path.as_deref().unwrap_or_default())?)
    }

    pub(crate) fn folder(&self, source: &Source) -> Result<Folder> {
        let (data_dir, is_all_of_it) = (resolved(&self.data_dir)?, self.allowed_paths.is_some());
        Ok(Folder { path: self.source_path(source)?, state: State { data_dir, is_all_of_it, output: None } })
    }

    /// The same for a job's origin, whose globs leave out the file that the job writes.
    pub(crate) fn origin_folder(&self, source: &Source, job: &Job) -> Result<Folder> {
        let (mut folder, from, to) = (self.folder(source)?, &job.pipeline.from, &job.pipeline.to);
        // A destination that cannot be reached has its own error.
        let output =
            || resolved(&self.source_path(job.config.sources.get(to.source())?).ok()?.join(to.file.as_ref()?)).ok();
        folder.state.output = to.file.as_ref().and_then(|_| output());
        let name = [&from.file, &from.tail, &from.directory].into_iter().flatten().next();
        if let Some(name) = name.filter(|_| job.pipeline.mode() != WriteMode::Replace)
            && resolved(&folder.path.join(name)).is_ok_and(|origin| folder.state.is_output(&origin))
        {
            return Err(Error::new(format!("{name} is also the file that rows are added to, which would double them")));
        }
        Ok(folder)
    }
}

/// Heddle's own files. A server's data folder may hold users' files beside them.
#[derive(Clone, Default)]
pub(crate) struct State {
    data_dir: PathBuf,
    is_all_of_it: bool,
    /// The file that the pipeline writes.
    output: Option<PathBuf>,
}

impl State {
    pub fn is_output(&self, real: &Path) -> bool {
        self.output.as_deref() == Some(real)
    }

    pub fn holds(&self, real: &Path) -> bool {
        const OWN: [&str; 6] = ["secret.key", "lock", "heddle.db", "topology.db", "datain.db", "warehouse.db"];
        let Ok(inside) = real.strip_prefix(&self.data_dir) else { return false };
        let name = inside.to_string_lossy();
        self.is_all_of_it
            || [".aborts", ".columns"].iter().any(|folder| inside.starts_with(folder))
            || OWN.contains(&name.trim_end_matches("-wal").trim_end_matches("-shm").trim_end_matches("-journal"))
    }
}

pub(crate) fn in_state(name: &str) -> Error {
    Error::new(format!("{name} is in Heddle's own state, which no pipeline may read or write"))
}

/// Without links and `..`, also where its last parts are not there yet.
fn resolved(path: &Path) -> Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        match part {
            Component::ParentDir => _ = real.pop(),
            part => real.push(part),
        }
        if real.is_symlink() {
            let broken = |error| Error::from(error).within(format!("cannot follow the link {}", real.display()));
            real = real.canonicalize().map_err(broken)?;
        }
    }
    Ok(real)
}
