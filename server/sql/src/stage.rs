//! The stage in which the parts of a large table gather, until one transaction publishes them.

use std::sync::Arc;

use heddle_connector::{Bindings, Context, Load, RowChange, Write};
use heddle_rows::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::load::{count_rows, look_unlocked, plan_for};
use crate::{Client, Dialect, Hooks, POSITIONS, Session, TablePlan, joined};

pub(crate) const PREFIX: &str = "_heddle_parts_";

/// The stage of a table, in its schema.
pub fn stage_of(dialect: &Dialect, table: &str) -> String {
    let (schema, name) = dialect.split(table);
    let stage = format!("{PREFIX}{:016x}", xxh3_64(name.as_bytes()));
    schema.map_or(stage.clone(), |schema| format!("{schema}.{stage}"))
}

impl Client<'_> {
    /// The notes of the parts that a stage has.
    pub async fn staged_parts(&self, stage: &str) -> Result<Vec<String>> {
        if !self.has_table(stage).await? {
            return Ok(Vec::new());
        }
        let sql = format!("SELECT body FROM {POSITIONS} WHERE identifier = :stage");
        let rows = self.rows_if_readable(sql, &Bindings::default().with_text("stage", stage)).await?;
        Ok(rows.into_iter().flatten().flatten().flatten().collect())
    }
}

/// Writes one part. Parts take no lock, so that they can be written side by side; their table's shape is not theirs
/// to change.
pub(crate) async fn load_part<S: Session>(
    session: &mut S,
    load: &Arc<Load>,
    [stage, id, note]: [&str; 3],
    context: &Context,
) -> Result<u64> {
    let (_, existing) = look_unlocked(session, &load.table).await?;
    let mut plan = plan_for(session, load, existing).await?;
    if plan.creates {
        return Err(Error::new("it has been dropped while its parts were copied"));
    } else if let Some(changed) = plan.added.iter().chain(&plan.retyped).next() {
        return Err(Error::of_column(&plan.columns[*changed].name, "a part has values for which it must be widened"));
    }
    plan.hooks = Hooks::default();
    plan.columns.iter_mut().for_each(|column| column.has_default = false);
    let part =
        Load { table: stage.to_owned(), write: Write::Append, ..Load::clone(plan.narrowed.as_ref().unwrap_or(load)) };
    let values = Bindings::default().with_text("stage", stage).with_text("id", id).with_text("note", note);
    session.execute(&format!("INSERT INTO {POSITIONS} VALUES (:stage, :id, '', :note)"), &values).await?;
    match load.rows.spool.rows() {
        0 => Ok(0),
        _ => Ok(session.write(&Arc::new(part), &plan, context).await?.taken),
    }
}

pub(crate) async fn check_count<S: Session>(session: &mut S, stage: &str, rows: u64) -> Result<()> {
    match count_rows(session, stage).await? {
        staged if staged == rows => Ok(()),
        staged => {
            Err(Error::new(format!("its parts had {rows} rows, but {staged} are staged, so nothing was written")))
        }
    }
}

/// Writes the stage's rows to a table that is there.
pub(crate) async fn merge<S: Session>(
    session: &mut S,
    load: &Load,
    plan: &TablePlan,
    (stage, rows): (&str, u64),
) -> Result<RowChange> {
    let (syntax, none) = (&S::DIALECT.merge, Bindings::default());
    let (table, fresh) = (S::DIALECT.table(&load.table), format!("{} AS fresh", S::DIALECT.table(stage)));
    let (mut change, columns) = (RowChange { taken: rows, ..RowChange::default() }, plan.target_list());
    let mut insert = format!("INSERT INTO {table} ({columns}) {} SELECT {columns} FROM {fresh}", syntax.insert_option);
    if let Write::Keyed { key, .. } = &load.write {
        let same_key = joined(key.iter().map(|index| format!("kept.{0} = fresh.{0}", plan.target(*index))), " AND ");
        let others = Vec::from_iter(
            (0..plan.targets.len()).filter(|index| !key.contains(index)).map(|index| plan.target(index)),
        );
        if !others.is_empty() {
            let is_outdated = same_key.clone() + &crate::merge::and_differs(syntax, load, plan);
            change.updated = session.execute(&(syntax.update)(&table, &fresh, &is_outdated, &others), &none).await?;
        }
        insert += &format!(" WHERE NOT EXISTS (SELECT 1 FROM {table} AS kept WHERE {same_key})");
    }
    change.inserted = session.execute(&insert, &none).await?;
    if load.write == Write::Replace && change.inserted != rows {
        return Err(Error::new(format!("it took {} of {rows} rows, so nothing was written", change.inserted)));
    }
    Ok(change)
}

pub(crate) async fn forget_parts<S: Session>(session: &mut S, stage: &str) -> Result<()> {
    // Read first and deleted by key, since a lock on a range would make the loads of other tables wait.
    let stage = Bindings::default().with_text("stage", stage);
    for [owner, _] in
        session.pairs(&format!("SELECT owner, 0 FROM {POSITIONS} WHERE identifier = :stage"), &stage).await?
    {
        let sql = format!("DELETE FROM {POSITIONS} WHERE identifier = :stage AND owner = :owner");
        session.execute(&sql, &stage.clone().with_text("owner", &owner)).await?;
    }
    Ok(())
}
