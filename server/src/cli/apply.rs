//! `heddle apply` and `heddle export`, between a file and a server.

use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use heddle_model::{AffectedCursor, Applied, Apply, Difference, VersionedConfig};
use serde_json::Value;

use super::client::{Client, Server, refused};
use super::progress::printable;
use super::{Profile, Result, print, report};

const SHOWN_CHARS: usize = 100;

#[derive(Args)]
pub struct ApplyFile {
    /// The configuration file
    file: PathBuf,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Delete the objects that have left the file; their data stays
    #[arg(long)]
    prune: bool,
    /// Also undo edits that were made elsewhere; with --prune, delete every object that the file lacks
    #[arg(long)]
    exact: bool,
    #[command(flatten)]
    profile: Profile,
    #[command(flatten)]
    server: Server,
}

pub async fn apply(arguments: ApplyFile) -> Result {
    let file = arguments.profile.read(&arguments.file)?;
    // Even a file that is known to be wrong goes to the server, which finds the rest of its errors.
    let dry_run = arguments.dry_run || !file.problems.is_empty();
    let request = Apply { config: file.tables(), dry_run, prune: arguments.prune, exact: arguments.exact };
    let applied: Applied = match Client::new(&arguments.server).await?.post("/config/apply", &request).await? {
        Ok(applied) => applied,
        Err(refusal) => {
            report(&file, &[file.problems.clone(), refusal.errors.clone()].concat())?;
            return Err(refused(refusal));
        }
    };
    report(&file, &[file.problems.clone(), applied.warnings.clone()].concat())?;
    print(printable(&in_words(&applied, if dry_run { "would be " } else { "" })?));
    Ok(())
}

fn shown(value: &Value) -> String {
    let text = if value.is_null() { "blank".to_owned() } else { value.to_string() };
    heddle_model::clipped(&text, SHOWN_CHARS)
}

fn in_words(
    Applied { created, updated, deleted, renamed, changes, drift, cursors, .. }: &Applied,
    would: &str,
) -> Result<String> {
    let (mut text, mut changes) = (String::new(), changes.iter().peekable());
    for (verb, objects) in [("renamed", renamed), ("created", created), ("updated", updated), ("deleted", deleted)] {
        for object in objects {
            writeln!(text, "{object} {would}{verb}")?;
            let prefix = format!("{object}.");
            while let Some(change) = changes.next_if(|change| verb == "updated" && change.key.starts_with(&prefix)) {
                writeln!(
                    text,
                    "  {}: {} -> {}",
                    &change.key[prefix.len()..],
                    shown(&change.server),
                    shown(&change.file)
                )?;
            }
        }
    }
    if text.is_empty() {
        writeln!(text, "Nothing to change")?;
    }
    for AffectedCursor { pipeline, cursor, message } in cursors {
        writeln!(text, "The cursor of {pipeline}, at {cursor}, {message}")?;
    }
    if !drift.is_empty() {
        writeln!(
            text,
            "\nThe server differs from the file in these, which stay. --exact undoes edits, and with --prune deletes objects."
        )?;
    }
    for Difference { key, server, file } in drift {
        match (server, file) {
            (Value::Object(_), Value::Null) => writeln!(text, "  {key} is not in the file"),
            (Value::Null, Value::Object(_)) => writeln!(text, "  {key} is not on the server"),
            _ => writeln!(text, "  {key} is {} on the server, and {} in the file", shown(server), shown(file)),
        }?;
    }
    Ok(text)
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    server: Server,
}

pub async fn export(arguments: Export) -> Result {
    let stored: VersionedConfig = Client::new(&arguments.server).await?.get("/config").await?;
    print(toml::to_string(&stored.config)?);
    Ok(())
}
