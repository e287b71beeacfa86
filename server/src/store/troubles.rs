//! The troubles that are open, the last results, and what notifiers have been told.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use heddle_model::{Alert, BulkId, Kind, Notice, Rename, Run, RunId, Trouble};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::{Cell, Store, insert, parse_all, set_meta};

const LAST_BULK: &str = "last_judged_bulk";

/// A table of JSON bodies, and the column of their keys.
#[derive(Clone, Copy)]
pub struct Keyed(&'static str, &'static str);

pub const TROUBLES: Keyed = Keyed("troubles", "id");
pub const RESULTS: Keyed = Keyed("results", "object");
pub const ALERTS: Keyed = Keyed("alerts", "alert_key");

/// By key. A missing body deletes its row.
type Bodies = Vec<(String, Option<String>)>;

/// Two alerts with the same key are about the same object and event.
pub fn alert_key(alert: &Alert) -> String {
    format!("{} {}", alert.event.name(), alert.kind.key(&alert.name))
}

/// All that one look for trouble has to store.
#[derive(Default)]
pub struct TroubleChanges {
    rows: Vec<(Keyed, Bodies)>,
    /// Each notice with its notifier and its ID, which orders that notifier's queue.
    pub notices: Vec<(String, i64, Notice)>,
    pub judged: Vec<RunId>,
    pub last_bulk: Option<BulkId>,
}

impl TroubleChanges {
    pub fn add<T: Serialize>(&mut self, table: Keyed, entries: BTreeMap<String, Option<T>>) -> Result<()> {
        let row = |(key, entry): (String, Option<T>)| Ok((key, entry.as_ref().map(serde_json::to_string).transpose()?));
        self.rows.push((table, entries.into_iter().map(row).collect::<Result<_>>()?));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.rows.iter().all(|(_, rows)| rows.is_empty())
            && self.notices.is_empty()
            && self.judged.is_empty()
            && self.last_bulk.is_none()
    }
}

async fn put(connection: &mut AnyConnection, Keyed(table, key): Keyed, rows: Bodies) -> Result<()> {
    let mut kept = Vec::new();
    for (id, body) in rows {
        if body.is_some() {
            kept.push([id.into(), Cell::Text(body)]);
        } else {
            let delete = sqlx::query(AssertSqlSafe(format!("delete from {table} where {key} = $1")));
            delete.bind(id).execute(&mut *connection).await?;
        }
    }
    insert(connection, table, [key, "body"], 1, kept).await
}

/// Edits every body of a table, and stores it under the key that `edit` returns.
async fn rekey<T: Serialize + DeserializeOwned>(
    connection: &mut AnyConnection,
    table: Keyed,
    edit: impl Fn(&mut T) -> String,
) -> Result<()> {
    let delete = sqlx::query_scalar(AssertSqlSafe(format!("delete from {} returning body", table.0)));
    let mut rows = BTreeMap::new();
    for mut entry in parse_all::<T>(delete.fetch_all(&mut *connection).await?)? {
        rows.insert(edit(&mut entry), Some(serde_json::to_string(&entry)?));
    }
    put(connection, table, Vec::from_iter(rows)).await
}

pub(super) async fn rename(connection: &mut AnyConnection, rename: &Rename) -> Result<()> {
    let [from, to] = [&rename.from, &rename.to].map(|name| rename.kind.key(name));
    sqlx::query("delete from results where object = $1").bind(&to).execute(&mut *connection).await?;
    sqlx::query("update results set object = $1 where object = $2")
        .bind(to)
        .bind(from)
        .execute(&mut *connection)
        .await?;
    let of_trouble = |trouble: &mut Trouble| {
        rename.apply(trouble.kind, [&mut trouble.name]);
        rename.apply(Kind::Triggers, &mut trouble.trigger);
        trouble.id()
    };
    rekey(connection, TROUBLES, of_trouble).await?;
    let of_alert = |alert: &mut Alert| {
        if rename.is_of(alert.kind, &alert.name) && alert.page == format!("{}/{}", alert.kind.table(), alert.name) {
            alert.page = format!("{}/{}", alert.kind.table(), rename.to);
        }
        rename.apply(alert.kind, [&mut alert.name]);
        rename.apply(Kind::Pipelines, &mut alert.elements);
        rename.apply(Kind::Notifiers, &mut alert.told);
        alert_key(alert)
    };
    rekey(connection, ALERTS, of_alert).await
}

impl Store {
    pub async fn keyed<T: DeserializeOwned>(&self, Keyed(table, key): Keyed) -> Result<BTreeMap<String, T>> {
        let select = sqlx::query_as(AssertSqlSafe(format!("select {key}, body from {table}")));
        let rows: Vec<(String, String)> = select.fetch_all(&self.readers).await?;
        rows.into_iter().map(|(key, body)| Ok((key, serde_json::from_str(&body)?))).collect()
    }

    /// The last of DataIn's bulks that has had its effect on the troubles.
    pub async fn last_judged_bulk(&self) -> Result<Option<BulkId>> {
        Ok(self.meta(LAST_BULK).await?.map(|id| id.parse()).transpose()?)
    }

    /// The next ended runs that have not had theirs.
    pub async fn runs_to_judge(&self, limit: usize) -> Result<Vec<Run>> {
        let select =
            sqlx::query_scalar("select body from runs where judged = 0 and ended_at is not null order by id limit $1");
        parse_all(select.bind(limit as i64).fetch_all(&self.readers).await?)
    }

    /// In one transaction, so that a crash neither loses a notice nor makes a second one. It fails if the
    /// configuration is no longer at the version by whose names the changes go.
    pub async fn change_troubles(&self, changes: TroubleChanges, config_version: i64) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let select = sqlx::query_scalar("select value from meta where name = 'config_version'");
        let stored: Option<String> = select.fetch_optional(&mut *transaction).await?;
        ensure!(stored.is_none_or(|stored| stored == config_version.to_string()), "the configuration has changed");
        for (table, rows) in changes.rows {
            put(&mut transaction, table, rows).await?;
        }
        let mut notices = Vec::new();
        for (notifier, id, notice) in changes.notices {
            notices.push([notifier.into(), id.into(), serde_json::to_string(&notice)?.into()]);
        }
        insert(&mut transaction, "notices", ["notifier", "id", "body"], 2, notices).await?;
        let judged = changes.judged.iter().fold("0".to_owned(), |list, id| format!("{list},{id}"));
        let mark = sqlx::query(AssertSqlSafe(format!("update runs set judged = 1 where id in ({judged})")));
        mark.persistent(false).execute(&mut *transaction).await?;
        if let Some(bulk) = changes.last_bulk {
            set_meta(&mut transaction, LAST_BULK, bulk.to_string()).await?;
        }
        Ok(transaction.commit().await?)
    }
}
