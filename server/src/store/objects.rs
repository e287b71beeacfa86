//! The configuration's rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::TryStreamExt;
use heddle_model::{AuditEntry, Checked, Config, Kind, KnownWrites, ObjectIds, Rename};
use serde_json::json;
use sqlx::AnyConnection;

use super::audit::{self, AuditRow};
use super::identities::{self, IdentityRows};
use super::{Cell, Store, insert, set_meta};
use crate::catalog::{Catalog, changed_objects};
use crate::vault::Vault;

const CURRENT: &str = "current";
const APPLIED: &str = "applied";
const KEY_CHECK: &str = "key_check";
const WRITTEN_DEFAULTS: &str = "written_defaults";
const KNOWN_WRITES: &str = "known_writes";

/// The row changes that turn one stored catalog into another.
pub struct ObjectRows {
    version: i64,
    identities: IdentityRows,
    put: Vec<[Cell; 6]>,
    deleted: Vec<(&'static str, Kind, String)>,
    audit: Vec<AuditRow>,
    /// As JSON, if they have changed.
    written_defaults: Option<String>,
    /// As JSON, if a pipeline has changed.
    known_writes: Option<String>,
}

impl ObjectRows {
    /// Also makes an entry in the audit log for each object that `user` has changed.
    pub fn between(old: &Catalog, new: &Catalog, vault: &Vault, user: &str) -> Result<Self> {
        let written_defaults = (old.written_defaults != new.written_defaults)
            .then(|| serde_json::to_string(&new.written_defaults))
            .transpose()?;
        let known_writes = (old.config.pipelines != new.config.pipelines || old.config.writes != new.config.writes)
            .then(|| serde_json::to_string(&new.config.writes))
            .transpose()?;
        let (put, deleted, audit) = Default::default();
        let identities = IdentityRows::between(&old.identities, &new.identities);
        let mut rows = Self { version: new.version, identities, put, deleted, audit, written_defaults, known_writes };
        let (time, user) = (crate::now(), user.to_owned());
        let entry = |action: &str, object, before, after| {
            let (user, action) = (user.clone(), action.to_owned());
            audit::row(&AuditEntry { time, user, action, object, refused: false, before, after })
        };
        // What follows from a rename is not logged as edits of its own.
        let mut renamed = old.config.clone();
        for (rename, _) in &rows.identities.renames {
            let Rename { kind, from, to } = rename;
            rows.audit.push(entry("rename", kind.key(to), json!({"name": from}), json!({"name": to}))?);
            if renamed.object(*kind, from).is_some() {
                Arc::make_mut(&mut renamed).rename(rename);
            }
        }
        for (kind, name) in changed_objects(&renamed, &new.config) {
            let [before, after] = [&renamed, &new.config].map(|config| config.shown(kind, name).unwrap_or_default());
            let action = if before.is_null() {
                "create"
            } else if after.is_null() {
                "delete"
            } else {
                "update"
            };
            rows.audit.push(entry(action, kind.key(name), before, after)?);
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
                let (kind, version) = (kind.table().into(), new.version_of(kind, name).into());
                rows.put.push([layer.into(), kind, name.into(), version, body.into(), Cell::Text(sealed)]);
            }
        }
        Ok(rows)
    }

    /// The renames, in the order in which they are made.
    pub fn renames(&self) -> Vec<Rename> {
        self.identities.renames.iter().map(|(rename, _)| rename.clone()).collect()
    }
}

pub(super) async fn write(connection: &mut AnyConnection, rows: &ObjectRows) -> Result<()> {
    // Renames go first, since deleting an old name's row also deletes the tokens and cursors still under that name.
    identities::write(connection, &rows.identities).await?;
    for (layer, kind, name) in &rows.deleted {
        let delete = sqlx::query("delete from objects where layer = $1 and kind = $2 and name = $3");
        delete.bind(*layer).bind(kind.table()).bind(name).execute(&mut *connection).await?;
        if *layer == CURRENT {
            super::edge::delete_token(connection, *kind, name).await?;
            super::rows::delete_cursors(connection, *kind, name).await?;
        }
    }
    insert(connection, "objects", ["layer", "kind", "name", "version", "body", "sealed"], 3, rows.put.iter().cloned())
        .await?;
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
        // Ignoring a key that cannot be read would lose it at the next save.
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
        catalog.identities = self.identities().await?.into();
        (config.writes, config.ids) = (self.known_writes(&config).await?, catalog.identities.object_ids());
        catalog.config = config.into();
        // If the configuration is exactly the applied file, the two share one copy.
        let can_share = is_as_applied
            && catalog.config.writes == KnownWrites::default()
            && catalog.config.ids == ObjectIds::default();
        catalog.applied = if can_share { catalog.config.clone() } else { Arc::new(read(applied)?) };
        catalog.version = self.meta("config_version").await?.map_or(Ok(0), |version| version.parse())?;
        catalog.written_defaults = serde_json::from_str(self.meta(WRITTEN_DEFAULTS).await?.as_deref().unwrap_or("{}"))?;
        Ok(catalog)
    }

    /// The stored IDs of `write` steps, plus IDs for the steps that the store does not know yet.
    async fn known_writes(&self, config: &Config) -> Result<KnownWrites> {
        let mut writes: KnownWrites = serde_json::from_str(self.meta(KNOWN_WRITES).await?.as_deref().unwrap_or("{}"))?;
        config.pipelines.iter().for_each(|(name, pipeline)| writes.note(name, pipeline));
        Ok(writes)
    }

    /// A catalog with no objects, and the IDs of all that there have been and of their `write` steps.
    pub async fn ids(&self) -> Result<Catalog> {
        let (identities, writes) = (self.identities().await?, self.known_writes(&Config::default()).await?);
        let config = Config { writes, ids: identities.object_ids(), ..Config::default() };
        Ok(Catalog { config: config.into(), identities: identities.into(), ..Catalog::default() })
    }

    /// Stores the IDs of a configuration that is not stored itself, and makes its renames.
    pub async fn save_ids(&self, old: &Catalog, new: &Catalog) -> Result<()> {
        if old.identities == new.identities && old.config.writes == new.config.writes {
            return Ok(());
        }
        let (rows, mut transaction) =
            (IdentityRows::between(&old.identities, &new.identities), self.writer.begin().await?);
        for (Rename { kind, from, .. }, _) in &rows.renames {
            let stored = sqlx::query("select 1 from objects where layer = $1 and kind = $2 and name = $3");
            if stored.bind(CURRENT).bind(kind.table()).bind(from).fetch_optional(&mut *transaction).await?.is_some() {
                bail!("the server of this data folder has the {} `{from}`; apply the rename there first", kind.noun());
            }
        }
        identities::write(&mut transaction, &rows).await?;
        set_meta(&mut transaction, KNOWN_WRITES, serde_json::to_string(&new.config.writes)?).await?;
        Ok(transaction.commit().await?)
    }

    /// Stores an edit directly, for use before the committer has started.
    pub async fn save_objects(&self, rows: &ObjectRows) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        write(&mut transaction, rows).await?;
        Ok(transaction.commit().await?)
    }

    /// Stores a sealed value by which a standby can tell whether it has the same encryption key.
    pub async fn note_key(&self, vault: &Vault) -> Result<()> {
        set_meta(&mut *self.writer.acquire().await?, KEY_CHECK, vault.seal(KEY_CHECK, "")?).await
    }

    pub async fn is_key_in_use(&self, vault: &Vault) -> Result<Option<bool>> {
        Ok(self.meta(KEY_CHECK).await?.map(|sealed| vault.unseal(KEY_CHECK, &sealed).is_ok()))
    }

    /// Drops every stored secret, leaving only the marker that is shown in its place.
    pub async fn forget_secrets(&self) -> Result<()> {
        sqlx::query("update objects set sealed = null").execute(&self.writer).await?;
        sqlx::query("delete from oauth_tokens").execute(&self.writer).await?;
        Ok(())
    }
}
