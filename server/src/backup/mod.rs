//! A backup is a folder: the store, the embedded warehouse, the key, and a manifest that is written last.

mod snapshot;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use heddle_model::Time;
use serde::{Deserialize, Serialize};
use sqlx::{Connection, PgConnection, Row};

use crate::data_dir::{WAREHOUSE_FILE, restrict};
use crate::store::{PARTS, Store, check_age};
use crate::vault::KEY_FILE;

const MANIFEST: &str = "backup.json";
const DUMP: &str = "store.pgdump";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The version of Heddle that made the backup.
    pub heddle: String,
    pub taken_at: Time,
    /// Each file's length, by its name.
    pub files: BTreeMap<String, u64>,
}

/// Takes a backup, even while a server runs. `folder` must not exist yet, and is removed after a failure.
pub async fn take(data_dir: &Path, database: Option<&str>, with_key: bool, folder: &Path) -> Result<Manifest> {
    ensure!(
        database.is_some() || Store::exists_in(data_dir),
        "{} holds no store; --data or --database names one",
        data_dir.display()
    );
    check_age(data_dir, database).await?;
    folder.parent().map(fs::create_dir_all).transpose()?;
    DirBuilder::new().mode(0o700).create(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    tokio::task::block_in_place(|| fill(data_dir, database, with_key, folder))
        .inspect_err(|_| _ = fs::remove_dir_all(folder))
}

fn fill(data_dir: &Path, database: Option<&str>, with_key: bool, folder: &Path) -> Result<Manifest> {
    let (taken_at, mut files) = (crate::now(), vec![data_dir.join(WAREHOUSE_FILE)]);
    files.extend(PARTS.iter().map(|part| part.file(data_dir)).filter(|_| database.is_none()));
    files.retain(|file| file.exists());
    match database {
        Some(url) => copy_with_dump(&files, url, folder)?,
        None => snapshot::copy(&files, folder, || Ok(()))?,
    }
    if with_key && data_dir.join(KEY_FILE).exists() {
        copy(&data_dir.join(KEY_FILE), &folder.join(KEY_FILE))?;
    }
    let length = |entry: fs::DirEntry| Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()));
    let files = fs::read_dir(folder)?.map(|entry| length(entry?)).collect::<Result<_>>()?;
    let manifest = Manifest { heddle: env!("CARGO_PKG_VERSION").to_owned(), taken_at, files };
    fs::write(folder.join(MANIFEST), serde_json::to_vec_pretty(&manifest)?)?;
    File::open(folder.join(MANIFEST))?.sync_all()?;
    // The folder is closed to others, but its files may be copied out of it.
    manifest.files.keys().map(String::as_str).chain([MANIFEST]).for_each(|name| restrict(&folder.join(name), 0o600));
    File::open(folder)?.sync_all()?;
    Ok(manifest)
}

/// The dump is of the same instant as the files, or an event could be both in a queue and in the warehouse.
fn copy_with_dump(files: &[PathBuf], url: &str, folder: &Path) -> Result<()> {
    let runtime = tokio::runtime::Handle::current();
    let (mut connection, mut instant) = (runtime.block_on(PgConnection::connect(url))?, String::new());
    runtime.block_on(sqlx::raw_sql("begin").execute(&mut connection))?;
    snapshot::copy(files, folder, || {
        let export = sqlx::raw_sql("rollback; begin isolation level repeatable read; select pg_export_snapshot()");
        instant = runtime.block_on(export.fetch_all(&mut connection))?.first().context("no snapshot")?.try_get(0)?;
        Ok(())
    })?;
    let flags = ["--format=custom", "--exclude-table=lease", "--snapshot", &instant, "--file"];
    run("pg_dump", url, &flags, &folder.join(DUMP))
}

/// Restores into a data folder, and a database, that hold no store. The whole backup is checked before any write.
pub async fn restore(folder: &Path, data_dir: &Path, database: Option<&str>) -> Result<Manifest> {
    let manifest = fs::read(folder.join(MANIFEST))
        .with_context(|| format!("{} is no whole backup: it has no {MANIFEST}", folder.display()))?;
    let manifest: Manifest = serde_json::from_slice(&manifest).with_context(|| format!("cannot read {MANIFEST}"))?;
    match (manifest.files.contains_key(DUMP), database) {
        (true, None) => anyhow::bail!("the backup is of a store in PostgreSQL; name an empty database with --database"),
        (false, Some(_)) => {
            anyhow::bail!("the backup is of a store in SQLite, which cannot be restored into --database")
        }
        _ => {}
    }
    for (name, length) in &manifest.files {
        ensure!(
            Path::new(name).file_name().is_some_and(|bare| *bare == **name),
            "{MANIFEST} names {name:?}, which is no file of a backup"
        );
        ensure!(
            folder.join(name).metadata().is_ok_and(|file| file.len() == *length),
            "{name} is missing from the backup, or has another length"
        );
        ensure!(
            !data_dir.join(name).exists(),
            "{} has a {name} already; restore into an empty folder",
            data_dir.display()
        );
        if name.ends_with(".db") {
            snapshot::check(&folder.join(name))?;
            // A leftover write-ahead log would be applied to the restored file.
            ensure!(
                !data_dir.join(format!("{name}-wal")).exists(),
                "{} has a {name}-wal; restore into an empty folder",
                data_dir.display()
            );
        }
    }
    check_age(folder, None).await?;
    if let Some(url) = database {
        let flags = ["--single-transaction", "--no-owner", "--no-privileges"];
        run("pg_restore", url, &flags, &folder.join(DUMP))
            .context("nothing was restored; the database must be empty")?;
    }
    for name in manifest.files.keys().filter(|name| *name != DUMP) {
        copy(&folder.join(name), &data_dir.join(name))?;
    }
    File::open(data_dir)?.sync_all()?;
    Ok(manifest)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let draft = to.with_extension("new");
    let mode = if to.ends_with(WAREHOUSE_FILE) { 0o640 } else { 0o600 };
    let copy = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(&draft)?;
        io::copy(&mut File::open(from)?, &mut file)?;
        file.sync_all().and_then(|()| fs::rename(&draft, to))
    };
    copy().with_context(|| format!("cannot write {}", to.display()))
}

/// Runs one of PostgreSQL's own programs. The password goes by the environment, where other users cannot read it.
fn run(program: &str, url: &str, flags: &[&str], file: &Path) -> Result<()> {
    let (mut url, mut command) = (url::Url::parse(url).context("--database is not a URL")?, Command::new(program));
    if let Some(password) = url.password() {
        command.env("PGPASSWORD", &*percent_encoding::percent_decode_str(password).decode_utf8_lossy());
    }
    _ = url.set_password(None);
    command.envs(
        url.query_pairs().filter(|(key, _)| key == "password").map(|(_, value)| ("PGPASSWORD", value.into_owned())),
    );
    let others = url.query().unwrap_or_default().split('&').filter(|pair| !pair.starts_with("password="));
    let others = Vec::from_iter(others).join("&");
    url.set_query(Some(others.as_str()).filter(|others| !others.is_empty()));
    let output =
        command.args(["--no-password", "--dbname", url.as_str()]).args(flags).arg(std::path::absolute(file)?).output();
    let output = output.with_context(|| format!("cannot run {program}; install PostgreSQL's client programs"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
