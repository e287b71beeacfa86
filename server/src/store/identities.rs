//! The objects' IDs, and what a rename changes in the other tables.

use std::sync::Arc;

use anyhow::{Context, Result};
use heddle_engine::{Firings, JobState};
use heddle_model::{Kind, Rename, Run, Tuned, Tuning};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::rows::with_tables;
use super::{Cell, Store, insert, parse_all};
use crate::catalog::{Identities, Identity};

const RUNS_PER_READ: i64 = 200;

/// The row changes that turn one set of stored IDs into another.
pub(super) struct IdentityRows {
    /// In order, each with its object's ID.
    pub renames: Vec<(Rename, String)>,
    old: Arc<Identities>,
    new: Arc<Identities>,
}

impl IdentityRows {
    pub fn between(old: &Arc<Identities>, new: &Arc<Identities>) -> Self {
        let with_id = |rename: Rename| new.get(rename.kind, &rename.to).map(|own| (rename, own.id.clone()));
        let renames = new.renames_since(old).into_iter().filter_map(with_id).collect();
        Self { renames, old: old.clone(), new: new.clone() }
    }
}

pub(super) async fn write(connection: &mut AnyConnection, rows: &IdentityRows) -> Result<()> {
    for (rename, id) in &rows.renames {
        let update = sqlx::query("update object_ids set name = $1 where kind = $2 and id = $3 and name = $4");
        let update = update.bind(&rename.to).bind(rename.kind.table()).bind(id).bind(&rename.from);
        // Check the ID, since a commit that was in doubt is repeated, and the old name may be another object's by then.
        if update.execute(&mut *connection).await?.rows_affected() > 0 {
            rename_state(connection, rename).await?;
            rename_history(connection, rename).await?;
        }
    }
    let changed = Vec::from_iter(rows.new.0.iter().filter(|(key, identity)| rows.old.0.get(key) != Some(identity)));
    let put = (0..changed.len()).map(|index| {
        let ((kind, name), Identity { id, renamed_from }) = changed[index];
        [kind.table().into(), id.as_str().into(), name.as_str().into(), Cell::Text(renamed_from.clone())]
    });
    insert(connection, "object_ids", ["kind", "id", "name", "renamed_from"], 2, put).await
}

/// Runs a statement in which `$1` is the old name and `$2` the new one.
async fn execute(connection: &mut AnyConnection, sql: String, rename: &Rename) -> Result<()> {
    sqlx::query(AssertSqlSafe(sql)).persistent(false).bind(&rename.from).bind(&rename.to).execute(connection).await?;
    Ok(())
}

/// The new name, with what follows the old one in a column.
fn renamed(column: &str) -> String {
    format!("$2 || substr({column}, length($1) + 1)")
}

/// Applies a rename to cursors, tokens, queued notices, and what the engine and the troubles remember.
async fn rename_state(connection: &mut AnyConnection, rename: &Rename) -> Result<()> {
    let keys: &[(&str, &str, &str)] = match rename.kind {
        Kind::Triggers => &[("firings", "trigger_name", "")],
        Kind::Pipelines => &[("cursors", "pipeline", "")],
        Kind::Jobs => &[("cursors", "job", ""), ("jobs", "name", "")],
        Kind::Gateways => &[("object_tokens", "name", "and kind = 'gateways'")],
        Kind::Notifiers => &[("notices", "notifier", "")],
        Kind::Sources | Kind::Settings | Kind::Collectors | Kind::CiTypes => &[],
    };
    for (table, column, and) in keys {
        // No object has the new name, but a leftover row under it would fail this commit and every retry.
        let (old, new) = (with_tables(column, "$1"), with_tables(column, "$2"));
        execute(connection, format!("delete from {table} where not {old} and {new} {and}"), rename).await?;
        execute(connection, format!("update {table} set {column} = {} where {old} {and}", renamed(column)), rename)
            .await?;
    }

    rewrite(connection, "firings", "trigger_name", |firings: &mut Firings| firings.rename(rename)).await?;
    rewrite(connection, "jobs", "name", |state: &mut JobState| state.rename(rename)).await?;

    let tunings = sqlx::query_scalar("select body from tunings").fetch_all(&mut *connection).await?;
    let mut moves: Vec<(Tuned, Option<Tuning>)> = Vec::new();
    for tuning in parse_all::<Tuning>(tunings)? {
        let of = tuning.of.renamed(rename);
        if of != tuning.of {
            moves.extend([(tuning.of.clone(), None), (of.clone(), Some(Tuning { of, ..tuning }))]);
        }
    }
    super::tuning::write(connection, &moves).await?;
    super::troubles::rename(connection, rename).await
}

/// Edits each body of a table that has a row for each object of some kind.
async fn rewrite<T: Serialize + DeserializeOwned + Clone + PartialEq>(
    connection: &mut AnyConnection,
    table: &'static str,
    key: &'static str,
    edit: impl Fn(&mut T),
) -> Result<()> {
    let select = sqlx::query_as(AssertSqlSafe(format!("select {key}, body from {table}")));
    let (stored, mut rows): (Vec<(String, String)>, _) = (select.fetch_all(&mut *connection).await?, Vec::new());
    for (name, body) in stored {
        let before: T = serde_json::from_str(&body)?;
        let mut after = before.clone();
        edit(&mut after);
        if after != before {
            rows.push([name.into(), serde_json::to_string(&after)?.into()]);
        }
    }
    insert(connection, table, [key, "body"], 1, rows).await
}

/// Applies a rename to runs, with their elements, logs, checkpoints, failed rows and deliveries.
async fn rename_history(connection: &mut AnyConnection, rename: &Rename) -> Result<()> {
    // These bodies are many, so the database edits them. They have no keys that users choose, and a quote within a
    // JSON string has a backslash before it, so only the key that is meant can match.
    let edited_body = |key: &str| {
        format!(r#"body = replace(body, '"{key}":"' || {key} || '"', '"{key}":"' || {} || '"')"#, renamed(key))
    };
    if rename.kind == Kind::Pipelines {
        let (element, name) = (with_tables("element", "$1"), with_tables("name", "$1"));
        let own = format!("{element} and run_id in (select run_id from elements where name = $1)");
        let body = format!(", {}", edited_body("element"));
        for (table, more) in [("log_lines", &*body), ("failed_rows", &body), ("checkpoints", ""), ("deliveries", "")] {
            execute(
                connection,
                format!("update {table} set element = {}{more} where {own}", renamed("element")),
                rename,
            )
            .await?;
        }
        let update = format!("update elements set name = {}, {} where {name}", renamed("name"), edited_body("name"));
        execute(connection, update, rename).await?;
    } else if rename.kind == Kind::Sources {
        let update = format!("update elements set source = $2, {} where source = $1", edited_body("source"));
        execute(connection, update, rename).await?;
    }

    // A run's `params` may have any key, so its body is edited here.
    let (pattern, mut last) = (format!("%\"{}\"%", rename.from), 0);
    loop {
        let select = sqlx::query_scalar("select body from runs where id > $1 and body like $2 order by id limit $3");
        let runs: Vec<Run> =
            parse_all(select.bind(last).bind(&pattern).bind(RUNS_PER_READ).fetch_all(&mut *connection).await?)?;
        if runs.is_empty() {
            return Ok(());
        }
        for before in runs {
            let mut run = before.clone();
            run.rename(rename);
            last = run.id;
            if run != before {
                let update = sqlx::query("update runs set name = $1, body = $2 where id = $3");
                let update = update.bind(run.owner().1).bind(serde_json::to_string(&run)?).bind(run.id);
                update.execute(&mut *connection).await?;
            }
        }
    }
}

impl Store {
    pub(super) async fn identities(&self) -> Result<Identities> {
        let select = sqlx::query_as("select kind, name, id, renamed_from from object_ids");
        let rows: Vec<(String, String, String, Option<String>)> = select.fetch_all(&self.readers).await?;
        let entry = |(table, name, id, renamed_from): (String, _, _, _)| {
            let kind =
                Kind::from_table(&table).with_context(|| format!("the store holds {table}, from a newer Heddle"))?;
            Ok(((kind, name), Identity { id, renamed_from }))
        };
        Ok(Identities(rows.into_iter().map(entry).collect::<Result<_>>()?))
    }
}
