//! Applies a load to a table, whole or not at all, in any database.

use std::sync::Arc;

use heddle_connector::{
    ALREADY_LOADED, Action, Bindings, Context, Load, OUTDATED, Param, RowChange, SNAPSHOT_TIME, Staging, Write,
    all_rejected,
};
use heddle_rows::{Cause, Error, Result, position};

use crate::dialect::{MetadataSql, Types};
use crate::metadata::{Metadata, POSITIONS, Receipt, Record, TABLES, TableState, needs_positions};
use crate::plan::{Existing, TablePlan};
use crate::session::Session;
use crate::stage;

const NO_RECEIPT: &str = "Heddle may not create its tables in this database, so it can keep no receipts of appends";

/// Returns how many rows were written. The caller commits, or after an error rolls back.
pub async fn load<S: Session>(session: &mut S, load: &Arc<Load>, context: &Context) -> Result<u64> {
    let staged = match &load.staging {
        Some(Staging::Part { stage, id, note }) => {
            return stage::load_part(session, load, [stage, id, note], context).await;
        }
        Some(Staging::Publish { stage, rows, .. }) => Some((stage.as_str(), *rows)),
        Some(Staging::Shape) | None => None,
    };
    let (metadata, mut plan) = prepare(session, load).await?;
    if let Some(Staging::Publish { stage, rows, cursor_start }) = &load.staging {
        stage::check_count(session, stage, *rows).await?;
        if plan.creates {
            return publish_as_new(session, load, (stage, *rows), cursor_start, context).await;
        }
        plan.state.cursor_start.clone_from(cursor_start);
    } else if load.staging.is_some() && !(metadata.has_records && metadata.has_positions) {
        return Err(Error::of(Cause::NoReceipts, NO_RECEIPT));
    }
    let load = plan.narrowed.as_ref().unwrap_or(load);
    if plan.generates {
        context.info("the table computes its generated columns itself");
    }
    for (name, alias) in &plan.aliases {
        context.warn(&format!(
            "the table cannot hold the name {}, so that column is `{alias}` there",
            heddle_rows::excerpt(name)
        ));
    }
    if load.needs_receipt() && !metadata.has_records {
        if load.insists_on_receipt {
            return Err(Error::of(Cause::NoReceipts, NO_RECEIPT));
        }
        context.warn(NO_RECEIPT);
    }
    plan.announce(context);
    session.reshape(load, &plan, context).await?;
    // A receipt without a table is for rows that have been dropped, or were never published.
    let has_receipt = load.needs_receipt()
        && metadata.has_records
        && !session.write_receipt(Receipt::of(load)).await?
        && !plan.creates;
    if has_receipt || metadata.has_positions && !write_position(session, load, &plan).await? {
        // Its rows have to be counted all the same.
        context.check_confirmed()?;
        if load.is_passthrough {
            return Err(Error::of(Cause::NothingTaken, ALREADY_LOADED));
        }
        context.info(ALREADY_LOADED);
        return Ok(load.rows.spool.rows());
    }

    let mut change = RowChange::default();
    let must_count = load.expect.max_shrink.is_some() && load.write == Write::Replace && !plan.creates;
    let old = if must_count { Some(count_rows(session, &load.table).await?) } else { None };
    let restore = match load.ignores_foreign_keys && !plan.creates {
        true => session.suspend_foreign_keys(&load.table).await?,
        false => Vec::new(),
    };
    match &load.write {
        _ if plan.creates => {}
        Write::Replace => session.clear(load, &plan, context).await?,
        Write::Snapshot { time, .. } => change.deleted += delete_snapshots(session, &load.table, "=", time).await?,
        Write::Append | Write::Keyed { .. } => {}
    }
    if let Some(staged) = staged {
        change += stage::merge(session, load, &plan, staged).await?;
    } else if !plan.targets.is_empty() && (load.rows.spool.rows() > 0 || load.is_passthrough) {
        change += session.write(load, &plan, context).await?;
    }
    for sql in restore {
        session.run_as_written(&sql, &Bindings::default()).await?;
    }
    review(load, &plan, change, context)?;
    load.check_size(change.taken, old)?;
    // Without its record, the snapshots that came before are not known.
    if let Some(oldest) = plan.state.snapshots.last().filter(|_| metadata.has_records && !plan.creates) {
        change.deleted += delete_snapshots(session, &load.table, "<", oldest).await?;
    }
    if !plan.creates || load.staging.is_none() {
        session.complete(load, &plan, context).await?;
    }
    if metadata.has_records && plan.is_recorded(load) {
        write_record(session, load, &plan, change).await?;
    }
    Ok(change.taken)
}

/// A stage that has all rows of a new table becomes that table.
async fn publish_as_new<S: Session>(
    session: &mut S,
    load: &Load,
    (stage, rows): (&str, u64),
    cursor_start: &Option<String>,
    context: &Context,
) -> Result<u64> {
    let (_, staged) = look_unlocked(session, stage).await?;
    let mut plan = plan_for(session, load, staged).await?;
    (plan.creates, plan.state.cursor_start) = (true, cursor_start.clone());
    let change = RowChange { taken: rows, inserted: rows, ..RowChange::default() };
    // MySQL commits at the rename, so the record has to be there by then.
    write_record(session, &Load { write: Write::Replace, ..load.clone() }, &plan, change).await?;
    let rename = (S::DIALECT.ddl.rename)(stage, &load.table);
    if S::DIALECT.has_transactional_ddl {
        session.run_as_written(&rename, &Bindings::default()).await?;
    }
    write_position(session, load, &plan).await?;
    if !S::DIALECT.has_transactional_ddl {
        session.run_as_written(&rename, &Bindings::default()).await?;
    }
    session.complete(load, &plan, context).await.map(|()| rows)
}

/// Locks the table, makes the metadata tables that the load needs, and decides what to do.
pub async fn prepare<S: Session>(session: &mut S, load: &Load) -> Result<(Metadata, TablePlan)> {
    let (mut metadata, mut existing) = look(session, &load.table).await?;
    if metadata.lacks_for(load, existing.is_none()) {
        session.create_metadata(needs_positions(load)).await?;
        (metadata, existing) = look(session, &load.table).await?;
    }
    Ok((metadata, plan_for(session, load, existing).await?))
}

pub(crate) async fn plan_for<S: Session>(
    session: &mut S,
    load: &Load,
    existing: Option<Existing>,
) -> Result<TablePlan> {
    let columns = existing.as_ref().map_or(&[][..], |table| &table.columns);
    let is_generated = |name: &str| {
        position(columns.iter().map(|column| column.name.as_str()), name)
            .is_some_and(|place| columns[place].is_generated)
    };
    let narrowed = columns
        .iter()
        .any(|column| column.is_generated)
        .then(|| load.without_columns(is_generated))
        .flatten()
        .map(Arc::new);
    let (generates, held) = (narrowed.is_some(), Vec::from_iter(columns.iter().map(|column| column.name.as_str())));
    let (renamed, aliases) =
        crate::aliases::with_aliases(narrowed.as_deref().unwrap_or(load), &held, &S::DIALECT.types).unzip();
    let narrowed = renamed.map(Arc::new).or(narrowed);
    let load = narrowed.as_deref().unwrap_or(load);
    let mut plan = TablePlan::new(load, existing.as_ref(), true, S::DIALECT)?;
    if let Some(table) = existing.as_ref().filter(|_| !plan.widened.is_empty())
        && !session.may_retype(&load.table, table).await?
    {
        plan = TablePlan::new(load, Some(table), false, S::DIALECT)?;
    }
    (plan.existing, plan.narrowed, plan.generates, plan.aliases) =
        (existing, narrowed, generates, aliases.unwrap_or_default());
    Ok(plan)
}

/// Drops a table and its record, and the notes of its parts if it is a stage.
pub async fn drop_table<S: Session>(session: &mut S, table: &str) -> Result<()> {
    let names = S::DIALECT.names(table);
    session.lock(table).await?;
    session.execute(&format!("DROP TABLE IF EXISTS {}", S::DIALECT.table(table)), &names).await?;
    let metadata = session.find_metadata().await?;
    if metadata.has_positions && table.contains(stage::PREFIX) {
        stage::forget_parts(session, table).await?;
    }
    if !metadata.has_records {
        return Ok(());
    }
    let sql = format!("DELETE FROM {TABLES} WHERE identifier = {}", S::DIALECT.metadata.record_id);
    session.execute(&sql, &names).await.map(drop)
}

async fn look<S: Session>(session: &mut S, table: &str) -> Result<(Metadata, Option<Existing>)> {
    session.lock(table).await?;
    look_unlocked(session, table).await
}

pub(crate) async fn look_unlocked<S: Session>(session: &mut S, table: &str) -> Result<(Metadata, Option<Existing>)> {
    let (metadata, mut existing) = (session.find_metadata().await?, session.inspect(table).await?);
    if let Some(existing) = existing.as_mut().filter(|_| metadata.has_records) {
        let sql = format!("SELECT row_count, state FROM {TABLES} WHERE identifier = {}", S::DIALECT.metadata.record_id);
        let found = session.pairs(&sql, &S::DIALECT.names(table)).await?.pop();
        existing.record = found
            .map(|[rows, state]| Record { row_count: rows.parse().unwrap_or(0), state: TableState::parse(&state) });
    }
    Ok((metadata, existing))
}

async fn delete_snapshots<S: Session>(session: &mut S, table: &str, operator: &str, time: &str) -> Result<u64> {
    let Types { instant, bound_instant, .. } = S::DIALECT.types;
    let sql = format!("DELETE FROM {} WHERE {SNAPSHOT_TIME} {operator} {bound_instant}", S::DIALECT.table(table));
    session.execute(&sql, &Bindings::default().with_text("time", instant(time))).await
}

/// Checks a load just before its commit.
fn review(load: &Load, plan: &TablePlan, change: RowChange, context: &Context) -> Result<()> {
    context.check_confirmed()?;
    if plan.creates && load.position.as_ref().is_some_and(|position| position.needs_old_rows) {
        return Err(Error::new(OUTDATED));
    }
    if change.taken == 0 && load.rows.spool.rows() > 0 && !plan.targets.is_empty() {
        return Err(all_rejected());
    }
    if matches!(load.write, Write::Keyed { action: Action::Update, .. }) && change.taken > 0 && change.updated == 0 {
        context.warn(&format!("an update found none of its keys in the table `{}`", load.table));
    }
    Ok(())
}

pub(crate) async fn count_rows<S: Session>(session: &mut S, table: &str) -> Result<u64> {
    let count = format!("SELECT count(*), 0 FROM {}", S::DIALECT.table(table));
    Ok(session.pairs(&count, &Bindings::default()).await?.pop().and_then(|[rows, _]| rows.parse().ok()).unwrap_or(0))
}

async fn write_record<S: Session>(session: &mut S, load: &Load, plan: &TablePlan, change: RowChange) -> Result<()> {
    let names = S::DIALECT.names(&load.table);
    let rows = match plan.rows_after(&load.write, change) {
        Some(rows) => rows,
        None => count_rows(session, &load.table).await?,
    };
    let MetadataSql { record_id, upsert_record: [verb, on_conflict], .. } = S::DIALECT.metadata;
    let sql =
        format!("{verb} {TABLES} VALUES ({record_id}, :table, :element, :pipeline, :rows, :now, :state) {on_conflict}");
    let values = names
        .with_text("element", load.element.name())
        .with_text("pipeline", &load.pipeline)
        .with("rows", Param::Integer(rows.cast_signed()))
        .with("now", Param::Integer(jiff::Timestamp::now().as_millisecond()))
        .with("state", Param::Text(plan.state.json()));
    session.execute(&sql, &values).await.map(drop)
}

/// Writes the cursor's position, to be committed with the rows. False if this load has been made already, and an error
/// if the table no longer has the position that these rows follow. The table must be there.
async fn write_position<S: Session>(session: &mut S, load: &Load, plan: &TablePlan) -> Result<bool> {
    let has_all_rows = load.write == Write::Replace || matches!(load.staging, Some(Staging::Publish { .. }));
    if load.position.is_none() && !plan.creates && !has_all_rows {
        return Ok(true);
    }
    let (id, names) = (S::DIALECT.metadata.position_id, S::DIALECT.names(&load.table));
    // Read first and edited by key, since a lock on a range would make the loads of other tables wait.
    let found =
        session.pairs(&format!("SELECT owner, load_id FROM {POSITIONS} WHERE identifier = {id}"), &names).await?;
    if let Some(change) = load.position.as_ref().filter(|_| !plan.creates) {
        match found.iter().find(|[owner, id]| *owner == change.to.owner && !id.is_empty()).map(|[_, id]| id) {
            Some(id) if *id == change.to.load_id => return Ok(false),
            None if !change.needs_old_rows => {}
            own if own == change.follows.as_ref() => {}
            _ => return Err(Error::new(OUTDATED)),
        }
    }
    for [owner, load_id] in found {
        let edit = match load.position.as_ref().filter(|change| owner != change.to.owner) {
            // This pipeline's position is replaced below. A load without a cursor makes every position unreliable.
            None => format!("DELETE FROM {POSITIONS}"),
            // Another pipeline's rows are gone, so that must read them all again.
            Some(change) if plan.creates || change.replaces || change.emptied.contains(&load_id) => {
                format!("UPDATE {POSITIONS} SET load_id = ''")
            }
            Some(_) => continue,
        };
        let sql = format!("{edit} WHERE identifier = {id} AND owner = :owner");
        session.execute(&sql, &names.clone().with_text("owner", &owner)).await?;
    }
    if let Some(to) = load.position.as_ref().map(|change| &change.to) {
        let values = names.with_text("owner", &to.owner).with_text("load_id", &to.load_id).with_text("body", &to.body);
        session.execute(&format!("INSERT INTO {POSITIONS} VALUES ({id}, :owner, :load_id, :body)"), &values).await?;
    }
    Ok(true)
}
