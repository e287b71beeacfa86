//! Where on this machine a source may be. A collector keeps the server's pipelines to the folders that it was given.

use std::path::{Component, Path, PathBuf};

use heddle_model::Source;
use heddle_rows::{Error, Result};

use crate::expand;

/// The machine on which pipelines run.
#[derive(Clone, Debug)]
pub struct Environment {
    /// Relative paths start here.
    pub base_dir: PathBuf,
    /// Holds the embedded warehouse, `warehouse.db`, and spools under `tmp`.
    pub data_dir: PathBuf,
    pub allow_commands: bool,
    /// On a collector: the folders, beside `base_dir`, that sources may be in. `data_dir` is then out of their reach.
    /// Nothing on a server, where they may be anywhere.
    pub allowed_paths: Option<Vec<PathBuf>>,
}

impl Environment {
    /// A path of the configuration, which starts at `base_dir` if it is relative.
    pub fn path(&self, written: &str) -> Result<PathBuf> {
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

    pub fn source_path(&self, source: &Source) -> Result<PathBuf> {
        self.path(&expand::text(source.path().unwrap_or_default())?)
    }

    pub fn spool_folder(&self) -> PathBuf {
        self.data_dir.join("tmp")
    }

    /// It has no name, so that nothing is left of it after a crash.
    pub fn scratch_file(&self) -> std::io::Result<std::fs::File> {
        heddle_rows::unnamed_file(&self.spool_folder())
    }
}

pub fn in_state(name: &str) -> Error {
    Error::new(format!("{name} is in Heddle's own state, which no pipeline may read or write"))
}

/// Without links and `..`, also where its last parts are not there yet.
pub fn resolved(path: &Path) -> Result<PathBuf> {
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
