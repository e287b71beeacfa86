//! Applies a load to a table.
//!
//! A small load is one short job for the file's writer. A large replace or first append fills a staging table in many
//! short jobs, so that other loads get their turns, and swaps it in. Any other large load is one transaction.

use std::sync::Arc;

use rusqlite::Connection;

use super::insert::Inserter;
use super::writer::Writer;
use super::{metadata, schema};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::rows::Position;
use crate::sql::{Dialect, quoted};
use crate::table::{ALREADY_LOADED, Load, Plan, RowChange, SNAPSHOT_TIME, TableColumn, Write};
use crate::thread::on_thread;

const BATCHES_PER_TRANSACTION: usize = 16;

pub(super) async fn load(writer: &Writer, load: Arc<Load>, context: &Context) -> Result<u64> {
    let directly = {
        let (load, context) = (load.clone(), context.clone());
        move |connection: &Connection| apply(connection, &load, &context)
    };
    if load.rows.spool.is_small() {
        return writer.write(context, directly).await;
    }
    let (for_stage, stage_context) = (load.clone(), context.clone());
    let stage = match load.write {
        Write::Replace | Write::Append => {
            writer.write(context, move |connection| Stage::create(connection, for_stage, stage_context)).await?
        }
        _ => None,
    };
    let Some(stage) = stage else {
        wait_for(&load, Position::default(), usize::MAX).await?;
        return writer.write_alone(context, directly).await;
    };
    let name = stage.name.clone();
    let published = stage.fill_and_publish(writer).await;
    if published.is_err() {
        // A stopped load does not wait in line for this; closing the file does.
        let dropped = writer.write_later(move |connection| schema::drop_if_there(connection, &name));
        context.stop.run_until_cancelled(dropped).await;
    }
    published
}

/// Waits for batches that are still being read, so that the writer need not.
async fn wait_for(load: &Arc<Load>, position: Position, batches: usize) -> Result<()> {
    if load.rows.spool.growth().is_none() {
        return Ok(());
    }
    let load = load.clone();
    on_thread(move || load.rows.spool.wait_for(position, batches)).await
}

fn apply(connection: &Connection, load: &Load, context: &Context) -> Result<u64> {
    if load.needs_receipt() && !metadata::write_receipt(connection, load)? {
        context.info(ALREADY_LOADED);
        return Ok(load.rows.spool.rows());
    }
    let mut existing = schema::inspect(connection, &load.table)?;
    let mut plan = Plan::new(load, existing.as_ref(), Dialect::Sqlite)?;
    if let Some(table) = existing.as_mut().filter(|_| !plan.retyped.is_empty()) {
        table.may_retype = schema::is_plain(connection, &load.table, table)?;
        plan = Plan::new(load, Some(table), Dialect::Sqlite)?;
    }
    if !metadata::write_position(connection, load, &plan)? {
        context.info(ALREADY_LOADED);
        return Ok(load.rows.spool.rows());
    }
    plan.announce(context);
    let table = quoted(&load.table);
    if load.write == Write::Replace && !plan.creates {
        schema::clear(connection, &load.table)?;
    }
    schema::reshape(connection, &load.table, &plan)?;

    let mut change = RowChange::default();
    let delete_snapshots = |condition: &str, time: &str| {
        let deleted = connection.execute(&format!("DELETE FROM {table} WHERE {SNAPSHOT_TIME} {condition}"), [time])?;
        Ok::<_, Error>(deleted as u64)
    };
    if let Write::Snapshot { time, .. } = &load.write {
        schema::ensure_index(connection, &load.table, SNAPSHOT_TIME, &format!("{SNAPSHOT_TIME} = ?1"))?;
        change.deleted += delete_snapshots("= ?1", time)?;
    }
    if !plan.targets.is_empty() {
        let mut inserter = Inserter::new(connection, &load.table, &plan, &load.write)?;
        for batch in load.rows.spool.batches() {
            let batch = batch?;
            context.check_stop()?;
            change += inserter.write(&batch, context)?;
            load.report(change, context);
        }
    }
    load.review(&plan, change, context)?;
    if let Some(oldest) = plan.state.snapshots.last() {
        change.deleted += delete_snapshots("< ?1", oldest)?;
    }
    metadata::write_record(connection, load, &plan, change)?;
    context.save_rejected_blocking()?;
    Ok(change.taken)
}

/// A table that is being filled to take another's place.
struct Stage {
    name: String,
    load: Arc<Load>,
    context: Context,
    plan: Plan,
    /// The columns of the table that it replaces, when the plan was made.
    replaces: Option<Vec<TableColumn>>,
    position: Position,
    is_full: bool,
    change: RowChange,
}

impl Stage {
    /// Nothing if the table has rows to keep or a definition of a user's, which a swap would lose.
    fn create(connection: &Connection, load: Arc<Load>, context: Context) -> Result<Option<Self>> {
        let existing = schema::inspect(connection, &load.table)?;
        if load.write == Write::Append && existing.is_some() {
            return Ok(None);
        }
        let is_plain = existing.as_ref().map_or(Ok(true), |table| schema::is_plain(connection, &load.table, table))?;
        let plan = Plan::new(&load, existing.as_ref(), Dialect::Sqlite)?;
        if !is_plain || plan.state.own_columns.is_none() || plan.targets.is_empty() {
            return Ok(None);
        }
        plan.announce(&context);
        let name = schema::stage_name();
        schema::create(connection, &name, &plan)?;
        let replaces = existing.map(|table| table.columns);
        Ok(Some(Self {
            name,
            load,
            context,
            plan,
            replaces,
            position: Position::default(),
            is_full: false,
            change: RowChange::default(),
        }))
    }

    async fn fill_and_publish(mut self, writer: &Writer) -> Result<u64> {
        let context = self.context.clone();
        while !self.is_full {
            wait_for(&self.load, self.position, BATCHES_PER_TRANSACTION).await?;
            self = writer.write_alone(&context, |connection| self.fill_some(connection)).await?;
        }
        writer.write_alone(&context, |connection| self.publish(connection)).await
    }

    fn fill_some(mut self, connection: &Connection) -> Result<Self> {
        let mut inserter = Inserter::for_stage(connection, &self.name, &self.plan)?;
        for _ in 0..BATCHES_PER_TRANSACTION {
            let Some(batch) = self.load.rows.spool.next(&mut self.position) else {
                self.is_full = true;
                break;
            };
            self.change += inserter.write(&*batch?, &self.context)?;
            self.load.report(self.change, &self.context);
        }
        drop(inserter);
        Ok(self)
    }

    fn publish(self, connection: &Connection) -> Result<u64> {
        let table = &self.load.table;
        if let Some(now) = schema::inspect(connection, table)?
            && (Some(&now.columns) != self.replaces.as_ref() || !schema::is_plain(connection, table, &now)?)
        {
            return Err(Error::new("something else created it or changed its columns during the load"));
        }
        self.load.review(&self.plan, self.change, &self.context)?;
        if !metadata::write_position(connection, &self.load, &self.plan)? {
            self.context.info(ALREADY_LOADED);
            return schema::drop_if_there(connection, &self.name).map(|()| self.change.taken);
        }
        if self.load.needs_receipt() {
            metadata::write_receipt(connection, &self.load)?;
        }
        self.context.save_rejected_blocking()?;
        schema::swap(connection, &self.name, table)?;
        metadata::write_record(connection, &self.load, &self.plan, self.change)?;
        Ok(self.change.taken)
    }
}
