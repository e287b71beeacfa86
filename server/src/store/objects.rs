//! The configuration's rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::TryStreamExt;
use heddle_model::{AuditEntry, Checked, Config, Kind, KnownWrites};
use sqlx::AnyConnection;

use super::audit::{self, AuditRow};
use super::{Cell, Store, insert, set_meta};
use crate::catalog::{Catalog, changed_objects};
use crate::vault::Vault;

const CURRENT: &str = "current";
const APPLIED: &str = "applied";
const KEY_CHECK: &str = "key_check";
const WRITTEN_DEFAULTS: &str = "written_defaults";
const KNOWN_WRITES: &str = "known_writes";

/// What turns one stored catalog into another.
pub struct ObjectRows {
    version: i64,
    put: Vec<[Cell; 6]>,
    deleted: Vec<(&'static str, Kind, String)>,
    audit: Vec<AuditRow>,
    /// As JSON, if they have changed.
    written_defaults: Option<String>,
    /// As JSON, if a pipeline has changed.
    known_writes: Option<String>,
}

impl ObjectRows {
    /// With an entry in the audit log for each object that `user` has changed.
    pub fn between(old: &Catalog, new: &Catalog, vault: &Vault, user: &str) -> Result<Self> {
        let written_defaults = (old.written_defaults != new.written_defaults)
            .then(|| serde_json::to_string(&new.written_defaults))
            .transpose()?;
        let known_writes = (old.config.pipelines != new.config.pipelines)
            .then(|| serde_json::to_string(&new.config.writes))
            .transpose()?;
        let (put, deleted, audit) = Default::default();
        let mut rows = Self { version: new.version, put, deleted, audit, written_defaults, known_writes };
        for (kind, name) in changed_objects(&old.config, &new.config) {
            let [before, after] = [old, new].map(|catalog| catalog.config.shown(kind, name).unwrap_or_default());
            let action = if before.is_null() {
                "create"
            } else if after.is_null() {
                "delete"
            } else {
                "update"
            }
            .to_owned();
            let (time, user, object) = (crate::now(), user.to_owned(), kind.key(name));
            rows.audit.push(audit::row(&AuditEntry { time, user, action, object, refused: false, before, after })?);
        }
        for (layer, old, config) in [(CURRENT, &old.config, &new.config), (APPLIED, &old.applied, &new.applied)] {
            for (kind, name) in changed_objects(old, config) {
                let Some(object) = config.object(kind, name) else {
                    rows.deleted.push((layer, kind, name.to_owned()));
                    continue;
                };
                let (body, sealed) = match config.shown(kind, name).filter(|shown| *shown != object) {
                    Some(shown) => (shown.to_string(), Some(vault.seal(&kind.key(name), &object.to_string())?)),
                    None => (object.to_string(), None),
                };
                let (kind, version) = (kind.table().into(), new.version.into());
                rows.put.push([layer.into(), kind, name.into(), version, body.into(), Cell::Text(sealed)]);
            }
        }
        Ok(rows)
    }
}

pub(super) async fn write(connection: &mut AnyConnection, rows: &ObjectRows) -> Result<()> {
    for (layer, kind, name) in &rows.deleted {
        let delete = sqlx::query("delete from objects where layer = $1 and kind = $2 and name = $3");
        delete.bind(*layer).bind(kind.table()).bind(name).execute(&mut *connection).await?;
        if *layer == CURRENT {
            super::edge::delete_token(connection, *kind, name).await?;
            super::rows::delete_cursors(connection, *kind, name).await?;
        }
    }
    insert(connection, "objects", ["layer", "kind", "name", "version", "body", "sealed"], 3, rows.put.clone()).await?;
    audit::write(connection, rows.audit.clone()).await?;
    if let Some(defaults) = &rows.written_defaults {
        set_meta(connection, WRITTEN_DEFAULTS, defaults.clone()).await?;
    }
    if let Some(writes) = &rows.known_writes {
        set_meta(connection, KNOWN_WRITES, writes.clone()).await?;
    }
    set_meta(connection, "config_version", rows.version.to_string()).await
}

/// The kind, the name and the JSON of each object, by its key.
type Layer = BTreeMap<String, (Kind, String, String)>;

fn read(layer: Layer) -> Result<Config> {
    let mut checked = Checked::from(Config::default());
    for (kind, name, body) in layer.into_values() {
        checked.put(kind, &name, &serde_json::from_str(&body)?);
    }
    match checked.problems.first() {
        // Going on without a key would lose it at the next save.
        Some(unread) => bail!("the store is from a newer Heddle: {unread}"),
        None => Ok(checked.config),
    }
}

impl Store {
    pub async fn catalog(&self, vault: &Vault) -> Result<Catalog> {
        let mut rows = sqlx::query_as::<_, (String, String, String, i64, String, Option<String>)>(
            "select layer, kind, name, version, body, sealed from objects",
        )
        .fetch(&self.readers);
        let (mut catalog, mut current, mut applied) = (Catalog::default(), Layer::new(), Layer::new());
        while let Some((layer, table, name, version, body, sealed)) = rows.try_next().await? {
            let kind =
                Kind::from_table(&table).with_context(|| format!("the store holds {table}, from a newer Heddle"))?;
            let key = kind.key(&name);
            let body = sealed.map_or(Ok(body), |sealed| vault.unseal(&key, &sealed))?;
            if layer == CURRENT {
                catalog.versions.insert(key.clone(), version);
            }
            if layer == CURRENT { &mut current } else { &mut applied }.insert(key, (kind, name, body));
        }
        let is_as_applied = applied == current;
        let mut config = read(current)?;
        config.writes = self.known_writes(&config).await?;
        catalog.config = config.into();
        // Where a file decides everything, one copy serves for both.
        let can_share = is_as_applied && catalog.config.writes == KnownWrites::default();
        catalog.applied = if can_share { catalog.config.clone() } else { Arc::new(read(applied)?) };
        catalog.version = self.meta("config_version").await?.map_or(Ok(0), |version| version.parse())?;
        catalog.written_defaults = serde_json::from_str(self.meta(WRITTEN_DEFAULTS).await?.as_deref().unwrap_or("{}"))?;
        Ok(catalog)
    }

    /// Those that are stored, and those of the pipelines that are new to the store.
    async fn known_writes(&self, config: &Config) -> Result<KnownWrites> {
        let mut writes: KnownWrites = serde_json::from_str(self.meta(KNOWN_WRITES).await?.as_deref().unwrap_or("{}"))?;
        config.pipelines.iter().for_each(|(name, pipeline)| writes.note(name, pipeline));
        Ok(writes)
    }

    /// For a configuration that is not stored itself: gives its `write` steps the IDs that they had in earlier runs.
    pub async fn identify_writes(&self, config: &mut Config) -> Result<()> {
        config.writes = self.known_writes(config).await?;
        if config.writes == KnownWrites::default() {
            return Ok(());
        }
        set_meta(&mut *self.writer.acquire().await?, KNOWN_WRITES, serde_json::to_string(&config.writes)?).await
    }

    /// Lets a standby tell whether it has the same key.
    pub async fn note_key(&self, vault: &Vault) -> Result<()> {
        set_meta(&mut *self.writer.acquire().await?, KEY_CHECK, vault.seal(KEY_CHECK, "")?).await
    }

    pub async fn is_key_in_use(&self, vault: &Vault) -> Result<Option<bool>> {
        Ok(self.meta(KEY_CHECK).await?.map(|sealed| vault.unseal(KEY_CHECK, &sealed).is_ok()))
    }

    /// Leaves the marker in the place of every stored secret.
    pub async fn forget_secrets(&self) -> Result<()> {
        sqlx::query("update objects set sealed = null").execute(&self.writer).await?;
        Ok(())
    }
}
