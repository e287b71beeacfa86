//! Runs a [`Passthrough`] between two servers, each inside a transaction of its own.

use std::sync::Arc;

use heddle_connector::{Context, Load, MakeLoad};
use heddle_rows::{Cause, Error, Result};
use heddle_sqlx::{Backend, Purpose, Server, Transaction};
use sqlx::PgConnection;

use crate::passthrough::Passthrough;
use crate::session::PgSession;

/// Returns how many rows were written, or nothing if all is as it was.
pub(crate) async fn copy_table<B: Backend<Connection = PgConnection>>(
    origin: &Server<B>,
    table: &str,
    destination: &Server<B>,
    load_of: &dyn MakeLoad,
    context: &Context,
) -> Result<Option<u64>> {
    let mut from = origin.begin(Purpose::Snapshot(None), context).await?;
    let mut to = None;
    let pass = async {
        let mut passthrough = from.watch.run(Passthrough::open(&mut from.connection, table)).await?;
        let fields = passthrough.columns.iter().map(|(field, _)| field.clone()).collect();
        let load = Load { is_passthrough: true, ..from.watch.run(load_of.make(fields, &mut passthrough)).await? };
        let Transaction { connection, watch, .. } = to.insert(destination.begin(Purpose::Load, context).await?);
        let (mut session, load) = (PgSession::new(connection, Some(passthrough)), Arc::new(load));
        watch.run(heddle_sql::load(&mut session, &load, context)).await
    };
    // Whichever end has failed, the other may be in the middle of its `COPY`, and must be ended from outside.
    let passed = pass.await.map_err(|error| match error.cause {
        Cause::NothingTaken => error,
        _ => Error::new(error.message),
    });
    let passed = from.end(passed).await;
    let has_passed = passed.is_ok();
    let committed = match to {
        Some(transaction) => transaction.end(passed).await,
        None => passed,
    };
    if has_passed { committed.map(Some) } else { context.check_stop().map(|()| None) }
}
