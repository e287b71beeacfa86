//! What the two arguments of `heddle copy` stand for.

use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::TABLE;

const SQLITE_EXTENSIONS: [&str; 4] = ["db", "db3", "sqlite", "sqlite3"];

pub enum End {
    Server { kind: &'static str, url: String },
    Sqlite(PathBuf),
    File { folder: PathBuf, name: String },
}

impl End {
    pub fn origin(text: &str) -> Result<Self> {
        // The variable stays in the source, so that `--print` shows no password.
        if let Some(name) =
            text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).filter(|name| !name.contains('}'))
        {
            let value = std::env::var(name).with_context(|| format!("the variable {name} is not set"))?;
            return Ok(match Self::origin(value.trim_start_matches('$'))? {
                Self::Server { kind, .. } => Self::Server { kind, url: text.to_owned() },
                other => other,
            });
        }
        if let Some(path) = text.strip_prefix("sqlite://").or(text.strip_prefix("sqlite:")) {
            return Ok(Self::Sqlite(absolute(path)?));
        }
        if let Some((scheme, rest)) = text.split_once("://") {
            return Ok(match scheme.to_ascii_lowercase().as_str() {
                "postgres" | "postgresql" => Self::Server { kind: "postgres", url: text.to_owned() },
                "mysql" | "mariadb" => Self::Server { kind: "mysql", url: format!("mysql://{rest}") },
                _ => bail!("`{scheme}://` is not known; a URL starts with postgres://, mysql:// or sqlite://"),
            });
        }
        let path = absolute(text)?;
        if path.extension().is_some_and(|own| SQLITE_EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known))) {
            return Ok(Self::Sqlite(path));
        }
        let (folder, name) = (path.parent().unwrap_or(&path), path.file_name().unwrap_or_default());
        Ok(Self::File { folder: folder.to_owned(), name: name.to_string_lossy().into() })
    }

    pub fn destination(text: &str) -> Result<Self> {
        if !text.contains("://") && (text.ends_with('/') || Path::new(text).is_dir()) {
            return Ok(Self::File { folder: absolute(text)?, name: format!("{TABLE}.csv") });
        }
        Ok(match Self::origin(text)? {
            Self::File { folder, name } => {
                Self::File { folder, name: name.replace("{{table}}", TABLE).replace('*', TABLE) }
            }
            other => other,
        })
    }

    /// As a configuration file has it.
    pub fn source(&self) -> Value {
        match self {
            Self::Server { kind, url } => json!({"kind": kind, "url": url}),
            Self::Sqlite(path) => json!({"kind": "sqlite", "path": path.to_string_lossy()}),
            Self::File { folder, .. } => json!({"kind": "folder", "path": folder.to_string_lossy()}),
        }
    }

    pub fn file(&self) -> Option<&str> {
        if let Self::File { name, .. } = self { Some(name) } else { None }
    }

    /// Of a file that is there.
    pub fn path(&self) -> Option<PathBuf> {
        if let Self::File { folder, name } = self { folder.join(name).canonicalize().ok() } else { None }
    }

    pub fn make_folder(&self) -> std::io::Result<()> {
        if let Self::File { folder, .. } = self { std::fs::create_dir_all(folder) } else { Ok(()) }
    }
}
