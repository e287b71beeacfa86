//! Finds the files of a source, and never one outside its folder or in Heddle's own state.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};
use heddle_connector::{Environment, FILE_EXISTS, Site, Surroundings, in_state, resolved};
use heddle_model::{SourceFile, Time};
use heddle_rows::{Error, Refusal, Result};

use crate::names::{doubles_rows, is_hidden};

/// A folder source on this machine.
#[derive(Clone)]
pub(crate) struct Folder {
    pub path: PathBuf,
    /// The source's name, by which its requests are counted.
    pub name: String,
    pub environment: Arc<Environment>,
    pub address: String,
    /// With its links resolved. It may lie inside the folder.
    data_dir: PathBuf,
    /// The file that the pipeline writes, which a glob leaves out.
    output: Option<PathBuf>,
}

pub(crate) fn cannot_open(folder: &Path, error: io::Error) -> Error {
    Error::from(error).within(format!("cannot open the folder {}", folder.display()))
}

pub(crate) fn outside(name: &str) -> Error {
    Error::new(format!("{name} is outside the source's folder"))
}

pub(crate) fn invalid_glob(pattern: &str, error: &glob::PatternError) -> Error {
    Error::new(format!("{pattern} is not a valid glob: {}", error.msg))
}

pub(crate) fn is_there(name: &str) -> Error {
    Error::refused(Refusal::Permanent, FILE_EXISTS, format!("there is a file {name} already"))
}

pub(crate) const GLOB: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

impl Folder {
    pub fn new(site: Site) -> Result<Self> {
        let (path, data_dir) = (site.environment.source_path(&site.source)?, resolved(&site.environment.data_dir)?);
        let (address, Site { name, environment, .. }) = (site.address()?, site);
        Ok(Self { path, name, environment, address, data_dir, output: None })
    }

    /// The same folder for an origin, which must not read what its pipeline writes.
    pub fn without_output(&self, name: &str, Surroundings { config, to, replaces }: Surroundings<'_>) -> Result<Self> {
        // A destination that cannot be reached has its own error.
        let place =
            |file| resolved(&self.environment.source_path(config.sources.get(to.source())?).ok()?.join(file)).ok();
        let output = to.file().and_then(place);
        if !replaces && output.is_some() && resolved(&self.path.join(name)).ok() == output {
            return Err(doubles_rows(name));
        }
        Ok(Self { output, ..self.clone() })
    }

    /// A server's data folder may hold users' files beside Heddle's own, and a collector's may not.
    fn is_state(&self, real: &Path) -> bool {
        const OWN: [&str; 6] = ["secret.key", "lock", "heddle.db", "topology.db", "datain.db", "warehouse.db"];
        let Ok(inside) = real.strip_prefix(&self.data_dir) else { return false };
        let name = inside.to_string_lossy();
        self.environment.allowed_paths.is_some()
            || [".aborts", ".columns", ".pages"].iter().any(|folder| inside.starts_with(folder))
            || OWN.contains(&name.trim_end_matches("-wal").trim_end_matches("-shm").trim_end_matches("-journal"))
    }

    /// The folder with its links resolved, unless the name leaves it.
    pub fn root_for(&self, name: &str) -> Result<PathBuf> {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside(name));
        }
        self.path.canonicalize().map_err(|error| cannot_open(&self.path, error))
    }

    /// Fails unless a path, whose links are resolved, is one of the source's.
    pub fn admit(&self, root: &Path, name: &str, real: &Path) -> Result<()> {
        match real.starts_with(root) {
            false => Err(outside(name)),
            true if self.is_state(real) => Err(in_state(name)),
            true => Ok(()),
        }
    }

    /// The plain files that a name or a glob stands for: each name, and the path with its links resolved. A file that
    /// cannot be reached is an error among them.
    pub fn matches(&self, pattern: &str) -> Result<Vec<Result<(String, PathBuf)>>> {
        let root = self.root_for(pattern)?;
        // A name such as `sales [2026].csv` is also a glob, which would not match it.
        let (mut paths, is_glob) = (vec![Ok(root.join(pattern))], !root.join(pattern).exists());
        if is_glob {
            let whole = format!("{}/{pattern}", Pattern::escape(&root.to_string_lossy()));
            let matches = glob::glob_with(&whole, GLOB).map_err(|error| invalid_glob(pattern, &error))?;
            paths = matches.filter(|path| !path.as_ref().is_ok_and(|path| self.is_state(path))).collect();
        }
        let file = |path: glob::GlobResult| {
            let path = path.map_err(|error| Error::new(error.to_string()))?;
            let name = path.strip_prefix(&root).unwrap_or(&path).to_string_lossy().into_owned();
            let real = path.canonicalize().map_err(|error| Error::from(error).within(&name))?;
            self.admit(&root, &name, &real)?;
            if is_glob && self.output.as_ref() == Some(&real) {
                return Ok(None);
            }
            // Not a pipe or a device, a read of which could not be stopped.
            Ok(real.is_file().then_some((name, real)))
        };
        Ok(paths.into_iter().filter_map(|path| file(path).transpose()).collect())
    }

    /// The files and subfolders of one folder, whose name is blank or ends in `/`.
    pub fn entries(&self, folder: &str) -> Result<Vec<SourceFile>> {
        let root = self.root_for(folder)?;
        let path = root.join(folder).canonicalize().map_err(|error| cannot_open(Path::new(folder), error))?;
        if !path.starts_with(&root) {
            return Err(outside(folder));
        }
        let file = |entry: std::fs::DirEntry| {
            let (name, real) = (folder.to_owned() + entry.file_name().to_str()?, entry.path().canonicalize().ok()?);
            let found =
                real.metadata().ok().filter(|_| !is_hidden(&name) && self.admit(&root, &name, &real).is_ok())?;
            let modified = Some(Time(found.mtime().saturating_mul(1_000)));
            match found.is_dir() {
                true => Some(SourceFile { name: name + "/", bytes: 0, modified }),
                false => found.is_file().then_some(SourceFile { name, bytes: found.len(), modified }),
            }
        };
        Ok(path.read_dir().map_err(|error| cannot_open(&path, error))?.flatten().filter_map(file).collect())
    }

    /// [`Self::matches`] in name order. Fails if one cannot be reached.
    pub fn find(&self, pattern: &str) -> Result<Vec<(String, PathBuf)>> {
        let mut files = self.matches(pattern)?.into_iter().collect::<Result<Vec<_>>>()?;
        files.sort();
        Ok(files)
    }
}
