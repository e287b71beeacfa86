//! Gives a load to the file's writer.
//!
//! A small load is one short task for the file's writer. A large replace or first append fills a staging table in many
//! short tasks, so that other loads can run between them, and swaps it in. Any other large load is one transaction.

use std::sync::Arc;

use heddle_connector::{Context, Load, RowChange, Staging, Write, on_thread};
use heddle_rows::{Result, SpoolPosition};
use heddle_sql::prepare;
use rusqlite::Connection;

use crate::insert::Inserter;
use crate::schema;
use crate::session::{SqliteSession, Stage, at_once};
use crate::writer::Writer;

const BATCHES_PER_TRANSACTION: usize = 16;

pub(crate) async fn load(writer: &Writer, load: Arc<Load>, context: &Context) -> Result<u64> {
    let directly = {
        let (load, context) = (load.clone(), context.clone());
        move |connection: &Connection| apply(SqliteSession::new(connection), &load, &context)
    };
    if load.rows.spool.is_small() && !matches!(load.staging, Some(Staging::Publish { .. })) {
        return writer.write(context, directly).await;
    }
    let (for_stage, stage_context) = (load.clone(), context.clone());
    let filling = match load.write {
        Write::Replace | Write::Append if load.staging.is_none() => {
            writer.write(context, move |connection| Filling::start(connection, for_stage, stage_context)).await?
        }
        _ => None,
    };
    let Some(filling) = filling else {
        wait_for(&load, SpoolPosition::default(), usize::MAX).await?;
        return writer.write_alone(context, directly).await;
    };
    let name = filling.stage.name.clone();
    let published = filling.fill_and_publish(writer).await;
    if published.is_err() {
        // A stopped load does not wait for the drop, but closing the file does.
        let dropped = writer.write_later(move |connection| schema::drop_if_there(connection, &name));
        context.stop.run_until_cancelled(dropped).await;
    }
    published
}

/// Waits for batches that are still being read, so that the writer need not.
async fn wait_for(load: &Arc<Load>, position: SpoolPosition, batches: usize) -> Result<()> {
    if load.rows.spool.open_spool().is_none() {
        return Ok(());
    }
    let load = load.clone();
    on_thread(move || load.rows.spool.wait_for(position, batches)).await
}

fn apply(mut session: SqliteSession<'_>, load: &Arc<Load>, context: &Context) -> Result<u64> {
    let rows = at_once(heddle_sql::load(&mut session, load, context))?;
    context.save_rejected_blocking().map(|()| rows)
}

/// A load on its way into a stage.
struct Filling {
    stage: Stage,
    load: Arc<Load>,
    context: Context,
    position: SpoolPosition,
    is_full: bool,
}

impl Filling {
    /// Nothing if the table has rows to keep or a definition of a user's, which a swap would lose.
    fn start(connection: &Connection, load: Arc<Load>, context: Context) -> Result<Option<Self>> {
        let (_, plan) = at_once(prepare(&mut SqliteSession::new(connection), &load))?;
        let can_go = match &plan.existing {
            Some(table) => load.write == Write::Replace && schema::is_plain(connection, &load.table, table)?,
            None => true,
        };
        if !can_go || plan.state.own_columns.is_none() || plan.targets.is_empty() {
            return Ok(None);
        }
        plan.announce(&context);
        let name = schema::stage_name();
        schema::create(connection, &name, &plan)?;
        let stage = Stage { name, plan, change: RowChange::default() };
        Ok(Some(Self { stage, load, context, position: SpoolPosition::default(), is_full: false }))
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
        let mut inserter = Inserter::for_stage(connection, &self.stage.name, &self.stage.plan)?;
        for _ in 0..BATCHES_PER_TRANSACTION {
            let Some(batch) = self.load.rows.spool.next(&mut self.position) else {
                self.is_full = true;
                break;
            };
            self.stage.change += inserter.write(&*batch?, &self.context)?;
            self.load.report(self.stage.change, &self.context);
        }
        drop(inserter);
        Ok(self)
    }

    fn publish(self, connection: &Connection) -> Result<u64> {
        let mut session = SqliteSession::new(connection);
        session.stage = Some(&self.stage);
        let rows = apply(session, &self.load, &self.context)?;
        // It is still there if an earlier attempt had made this load.
        schema::drop_if_there(connection, &self.stage.name).map(|()| rows)
    }
}
