//! What a collector keeps on disk: how far its work has got, and all that the server has yet to get.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use heddle_engine::{Budget, Epoch};
use heddle_runner::{Checkpoint, RunSpec};
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::{from_str, json};
use tokio::sync::watch;
use tokio::task::block_in_place;

use crate::collector::protocol::{Cargo, End, PART_BYTES, Saved};
use crate::lock;
use crate::vault::random_token;

const FORMAT: u32 = 1;
/// So that a large forwarded batch does not hold up other work's checkpoints.
const PARTS_PER_COMMIT: usize = 32;

pub(super) struct Outbox {
    database: Mutex<Connection>,
    most_bytes: u64,
    /// It also wakes whoever waits for an item to come or to go.
    bytes: watch::Sender<u64>,
    /// The epochs that were last said to be assigned.
    kept: Mutex<Option<BTreeSet<Epoch>>>,
}

pub(super) struct Item {
    pub id: i64,
    pub cargo: Cargo,
    pub bytes: u64,
}

fn key(epoch: Epoch) -> String {
    json!(epoch).to_string()
}

fn add_item(database: &Connection, epoch: Epoch, bytes: usize) -> rusqlite::Result<i64> {
    database.execute("insert or ignore into work (epoch) values (?)", [key(epoch)])?;
    database.execute("insert into items (epoch, bytes) values (?, ?)", params![key(epoch), bytes as i64])?;
    Ok(database.last_insert_rowid())
}

fn add_parts(database: &Connection, item: i64, first: usize, body: &[u8]) -> rusqlite::Result<()> {
    let mut insert = database.prepare_cached("insert into parts values (?, ?, ?)")?;
    (first..)
        .step_by(PART_BYTES)
        .zip(body.chunks(PART_BYTES))
        .try_for_each(|(at, part)| insert.execute(params![item, at as i64, part]).map(drop))
}

fn complete(database: &Connection, item: i64, cargo: Cargo, is_plain: bool) -> rusqlite::Result<i64> {
    let update = "update items set cargo = ?, is_plain = ? where id = ?";
    database.execute(update, params![json!(cargo).to_string(), is_plain, item]).map(|_| item)
}

fn add(database: &Connection, epoch: Epoch, cargo: Cargo, is_plain: bool, body: &[u8]) -> rusqlite::Result<i64> {
    let item = add_item(database, epoch, body.len())?;
    add_parts(database, item, 0, body)?;
    complete(database, item, cargo, is_plain)
}

impl Outbox {
    pub fn open(folder: &Path, most_bytes: u64) -> Result<Self> {
        let path = folder.join("outbox.db");
        let open = || -> Result<Self> {
            crate::data_dir::create_private_folder(folder)?;
            crate::data_dir::prepare_database(&path)?;
            let database = Connection::open(&path)?;
            let format: u32 = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
            ensure!(format <= FORMAT, "it is from a newer Heddle");
            database.execute_batch(&format!(
                "pragma auto_vacuum = full; pragma journal_mode = wal; pragma synchronous = full; pragma foreign_keys = on;
                 {} pragma user_version = {FORMAT}; delete from items where cargo is null;",
                include_str!("outbox.sql")
            ))?;
            database.execute("insert or ignore into meta values ('identity', ?)", [random_token()])?;
            let outbox =
                Self { database: database.into(), most_bytes, bytes: watch::Sender::new(0), kept: Mutex::default() };
            outbox.write(|_| Ok(())).map(|()| outbox)
        };
        open().with_context(|| format!("cannot use {}", path.display()))
    }

    fn read<T>(&self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        block_in_place(|| read(&lock(&self.database)))
    }

    fn write<T>(&self, write: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        block_in_place(|| {
            let mut database = lock(&self.database);
            let transaction = database.transaction()?;
            let result = write(&transaction)?;
            let bytes: i64 = transaction.query_row("select bytes from spooled", [], |row| row.get(0))?;
            transaction.commit()?;
            self.bytes.send_replace(bytes.unsigned_abs());
            Ok(result)
        })
    }

    fn meta(&self, name: &str) -> Result<Option<String>> {
        self.read(|database| {
            Ok(database.query_row("select value from meta where name = ?", [name], |row| row.get(0)).optional()?)
        })
    }

    pub fn identity(&self) -> Result<String> {
        Ok(self.meta("identity")?.unwrap_or_default())
    }

    /// What its local sources have used of their Rate Limits.
    pub fn budgets(&self) -> Result<Vec<(String, Budget)>> {
        self.read(|database| {
            let mut select = database.prepare("select value from meta where name like 'budget of %'")?;
            select.query_map([], |row| row.get::<_, String>(0))?.map(|body| Ok(from_str(&body?)?)).collect()
        })
    }

    pub fn save_budgets(&self, budgets: &[(String, Budget)]) -> Result<()> {
        self.write(|database| {
            let mut save = database.prepare("insert or replace into meta values ('budget of ' || ?, ?)")?;
            Ok(budgets.iter().try_for_each(|one| save.execute([&one.0, &json!(one).to_string()]).map(drop))?)
        })
    }

    /// Returns whether the server's store is another than before. If so, all work is forgotten.
    pub fn adopt_store(&self, store: &str) -> Result<bool> {
        let is_new = self.meta("store")?.is_none_or(|known| known != store);
        if is_new {
            self.keep_only(BTreeSet::new())?;
            self.write(|database| Ok(database.execute("insert or replace into meta values ('store', ?)", [store])?))?;
        }
        Ok(is_new)
    }

    /// The server's offset of other work has not passed what is dropped here, so that is read again.
    pub fn keep_only(&self, epochs: BTreeSet<Epoch>) -> Result<()> {
        if lock(&self.kept).as_ref() == Some(&epochs) {
            return Ok(());
        }
        let keys = json!(epochs.iter().copied().map(key).collect::<Vec<_>>()).to_string();
        self.write(|database| {
            Ok(database.execute("delete from work where epoch not in (select value from json_each(?))", [keys])?)
        })?;
        *lock(&self.kept) = Some(epochs);
        Ok(())
    }

    pub fn has_ended(&self, epoch: Epoch) -> Result<bool> {
        self.read(|database| {
            Ok(database.prepare_cached("select 1 from work where epoch = ? and has_ended")?.exists([key(epoch)])?)
        })
    }

    /// What was saved here is newer than what the server knows.
    pub fn with_saved_state(&self, epoch: Epoch, mut spec: RunSpec) -> Result<RunSpec> {
        let select = "select position, cursor from work where epoch = ?";
        let saved =
            self.read(|database| Ok(database.query_row(select, [key(epoch)], |row| row.try_into()).optional()?))?;
        let (position, cursor): (Option<String>, Option<String>) = saved.unwrap_or_default();
        spec.resume = position.map_or(Ok(spec.resume), |json| from_str(&json))?;
        spec.cursor = cursor.map_or(Ok(spec.cursor), |json| from_str(&json))?;
        Ok(spec)
    }

    /// Returns the item that takes the checkpoint to the server.
    pub fn save(&self, epoch: Epoch, checkpoint: Checkpoint) -> Result<i64> {
        let Checkpoint { position, cursor, forget_failed_above, failed } = checkpoint;
        let is_plain = failed.is_empty() && forget_failed_above.is_none();
        self.write(|database| {
            let upsert = "insert into work (epoch, position, cursor) values (?1, ?2, ?3)
                on conflict do update set position = ?2, cursor = coalesce(?3, cursor) returning cursor";
            let values =
                params![key(epoch), json!(position).to_string(), cursor.map(|cursor| json!(cursor).to_string())];
            let cursor: Option<String> = database.query_row(upsert, values, |row| row.get(0))?;
            let supersede = "delete from items where is_plain and id = (select max(id) from items where epoch = ?)";
            database.execute(supersede, [key(epoch)])?;
            let (cursor, failed) =
                (cursor.map_or(Ok(None), |json| from_str(&json))?, failed.into_iter().map(Into::into).collect());
            let body = serde_json::to_vec(&Saved { position, cursor, forget_failed_above, failed })?;
            Ok(add(database, epoch, Cargo::Checkpoint, is_plain, &body)?)
        })
    }

    pub fn add_rows(&self, epoch: Epoch, batch: &File) -> Result<i64> {
        let bytes = batch.metadata()?.len() as usize;
        let (mut item, mut at) = (None, 0);
        let mut add_some = |database: &Connection| {
            let mut body = Vec::new();
            batch.take((PART_BYTES * PARTS_PER_COMMIT) as u64).read_to_end(&mut body)?;
            let id = *item.insert(item.map_or_else(|| add_item(database, epoch, bytes), Ok)?);
            add_parts(database, id, at, &body)?;
            at += body.len();
            ensure!(at == bytes || !body.is_empty(), "the parcel ends early");
            Ok((at == bytes).then(|| complete(database, id, Cargo::Rows, false)).transpose()?)
        };
        loop {
            if let Some(id) = self.write(&mut add_some)? {
                return Ok(id);
            }
        }
    }

    /// With `alone`, whatever else the server has yet to get of this work is dropped.
    pub fn end(&self, epoch: Epoch, end: &End, alone: bool) -> Result<()> {
        self.write(|database| {
            database
                .execute("delete from items where epoch = ? and (? or cargo is null)", params![key(epoch), alone])?;
            add(database, epoch, Cargo::End, false, &serde_json::to_vec(end)?)?;
            database.execute("update work set has_ended = 1 where epoch = ?", [key(epoch)])?;
            Ok(())
        })
    }

    fn first(&self, epoch: Epoch) -> Result<Option<Item>> {
        let select = "select id, cargo, bytes from items where epoch = ? and cargo is not null order by id limit 1";
        let row = self.read(|database| {
            Ok(database.prepare_cached(select)?.query_row([key(epoch)], |row| row.try_into()).optional()?)
        })?;
        row.map(|(id, cargo, bytes): (i64, String, i64)| {
            Ok(Item { id, cargo: from_str(&cargo)?, bytes: bytes.unsigned_abs() })
        })
        .transpose()
    }

    /// Waits for what the server is to get next of some work.
    pub async fn next(&self, epoch: Epoch) -> Result<Item> {
        let mut changes = self.bytes.subscribe();
        loop {
            match self.first(epoch)? {
                Some(item) => return Ok(item),
                None => changes.changed().await?,
            }
        }
    }

    /// Waits until the server has an item.
    pub async fn delivered(&self, epoch: Epoch, item: i64) -> Result<()> {
        let mut changes = self.bytes.subscribe();
        while self.first(epoch)?.is_some_and(|first| first.id <= item) {
            changes.changed().await?;
        }
        Ok(())
    }

    /// `None` if the item has been superseded meanwhile.
    pub fn part(&self, item: i64, at: u64) -> Result<Option<Vec<u8>>> {
        let select = "select body from parts where item = ? and at = ?";
        self.read(|database| {
            Ok(database.prepare_cached(select)?.query_row([item, at as i64], |row| row.get(0)).optional()?)
        })
    }

    pub fn remove(&self, item: i64) -> Result<()> {
        self.write(|database| Ok(database.execute("delete from items where id = ?", [item]).map(drop)?))
    }

    /// A forwarded batch that is larger than the whole spool goes in when that is empty.
    fn fits(&self, spooled: u64, bytes: u64) -> bool {
        spooled == 0 || spooled + bytes <= self.most_bytes
    }

    pub fn has_room(&self, bytes: u64) -> bool {
        self.fits(*self.bytes.borrow(), bytes)
    }

    pub async fn room(&self, bytes: u64) {
        _ = self.bytes.subscribe().wait_for(|spooled| self.fits(*spooled, bytes)).await;
    }

    pub async fn emptied(&self) {
        _ = self.bytes.subscribe().wait_for(|spooled| *spooled == 0).await;
    }
}
