//! `heddle backup` and `heddle restore`.

use std::path::PathBuf;

use clap::Args;

use super::{DEFAULT_DATA_DIR, Failure, Result, note, print};
use crate::backup::{self, Manifest};
use crate::data_dir::DataDir;
use crate::vault::KEY_FILE;

#[derive(Args)]
struct Home {
    /// The server's data folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data: PathBuf,
    /// The server's PostgreSQL, if its store is there
    #[arg(long, value_name = "URL", env = "HEDDLE_DATABASE", hide_env_values = true)]
    database: Option<String>,
}

#[derive(Args)]
pub struct Backup {
    /// The folder to create
    backup: PathBuf,
    #[command(flatten)]
    home: Home,
    /// Leave out the key of the stored secrets, which you then keep elsewhere
    #[arg(long)]
    without_key: bool,
}

#[derive(Args)]
pub struct Restore {
    /// The folder that `heddle backup` made
    backup: PathBuf,
    #[command(flatten)]
    home: Home,
}

fn contents(manifest: &Manifest) -> String {
    let names = Vec::from_iter(manifest.files.keys().map(String::as_str)).join(", ");
    format!("{names} ({})", indicatif::DecimalBytes(manifest.files.values().sum()))
}

pub async fn backup(Backup { backup: folder, home, without_key }: Backup) -> Result {
    let manifest = backup::take(&home.data, home.database.as_deref(), !without_key, &folder).await?;
    print(format!("{} has {}", folder.display(), contents(&manifest)));
    note(match manifest.files.contains_key(KEY_FILE) {
        true => "With its key, whoever has this backup can read the stored secrets",
        false => "It has no key, so its stored secrets need the server's secret.key or HEDDLE_KEY",
    });
    Ok(())
}

pub async fn restore(Restore { backup: folder, home }: Restore) -> Result {
    let data_dir = DataDir::lock(&home.data, "heddle restore").map_err(Failure::Usage)?;
    let manifest = backup::restore(&folder, &data_dir.path, home.database.as_deref()).await.map_err(Failure::Usage)?;
    print(format!("Restored {} as of {:.0}", contents(&manifest), manifest.taken_at.timestamp()));
    Ok(())
}
