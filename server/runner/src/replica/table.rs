//! Copies one of a pipeline's `tables`.

use std::sync::Arc;

use heddle_connector::{Context, Replica};
use heddle_model::{CursorAnswer, Deletes, TableCopy, WriteMode};
use heddle_rows::{Cause, Error, Result, Stage};
use heddle_sql::TableState;

use super::pair::Pair;
use super::parts::Parts;
use super::planning::omitted::is_about_rows;
use super::verify::read_file;
use super::{constraints, deletes, of_destination, of_origin};
use crate::flow::Flow;
use crate::plan::Plan;
use crate::sources::origin::open_origin;
use crate::sources::{Input, Portion};
use crate::{Checkpoint, Cursor, Host};

/// One way to write a table. Later ones are tried only if a constraint of the copy has refused the one before.
#[derive(Clone, Copy, Default)]
pub(super) struct Way {
    pub ignores_foreign_keys: bool,
    /// All rows are read, and take the place of the copy's.
    pub replaces: bool,
}

struct Copier<'a> {
    pair: &'a Pair,
    copy: &'a TableCopy,
    host: &'a Arc<dyn Host>,
    context: &'a Context,
}

pub(super) async fn copy(pair: &Pair, copy: &TableCopy, host: &Arc<dyn Host>, context: &Context) -> Result<()> {
    context.info(&copy.why);
    if !copy.omitted.is_empty() {
        let message = format!("not carried over: {}", copy.omitted.join("; "));
        let is_news = copy.is_new && pair.has_constraints || copy.omitted.iter().any(|one| is_about_rows(one));
        if is_news { context.warn(&message) } else { context.info(&message) }
    }
    constraints::drop_loosened_indexes(pair, context).await.map_err(of_destination)?;
    let copier = Copier { pair, copy, host, context };
    let written = copier.write_in_any_way().await;
    // Other attempts go on from the parts that there are, unless those would only meet the same end.
    if written.as_ref().is_err_and(|error| error.cause == Cause::Row || deletes::is_of_constraint(error)) {
        _ = Parts::discard(pair, context).await;
    }
    let hint = "; if the origin no longer has that constraint, drop it from the copy, or drop the copy";
    let with_hint = |error: Error| match deletes::is_of_constraint(&error) && !copy.is_new && error.cause != Cause::Row
    {
        true => Error { message: error.message.clone() + hint, ..error },
        false => error,
    };
    let has_old_rows = written.map_err(with_hint)? || !copy.is_new;
    if has_old_rows && copy.mode == Some(WriteMode::Upsert) && !copy.is_referenced {
        deletes::follow(pair, copy.is_linked, context).await?;
    }
    constraints::follow_counters(pair, context).await?;
    constraints::add_indexes(pair, context).await.map_err(of_destination)
}

impl Copier<'_> {
    /// Returns whether it has rows that an earlier attempt read.
    async fn write_in_any_way(&self) -> Result<bool> {
        let Self { pair, copy, context, .. } = *self;
        let refusal = match self.write(Way::default()).await {
            Err(error) if deletes::is_of_constraint(&error) && !copy.is_new => error,
            written => return written,
        };
        // A child may be newer than its parent's copy, and a new row may have the unique value of a deleted one.
        let way = Way { ignores_foreign_keys: copy.is_linked, replaces: false };
        let deletes = copy.mode == Some(WriteMode::Upsert) && copy.deletes == Some(Deletes::Delete);
        let deletes = deletes && (copy.is_linked || !copy.is_referenced);
        if !deletes && !copy.is_linked {
            return Err(refusal);
        }
        context
            .info(&format!("{refusal}. The rows are written again, with deletes first and foreign keys checked last"));
        let again = async {
            if deletes {
                deletes::remove(pair, way.ignores_foreign_keys, context).await?;
            }
            self.write_again(way).await
        };
        match again.await {
            Err(error) if error.refusal() == Some(heddle_rows::Refusal::Inaccessible) => Err(refusal),
            // Two rows may have swapped their unique values, which no update can do.
            Err(error) if deletes && deletes::is_of_constraint(&error) && self.has_only_copied_columns().await? => {
                context.info("that was refused too, so all rows are read and replace the copy's");
                self.write_again(Way { replaces: true, ..way }).await
            }
            written => written,
        }
    }

    async fn write_again(&self, way: Way) -> Result<bool> {
        let forget = Checkpoint { forget_failed_above: Some(0), ..Checkpoint::default() };
        self.host.save(forget).await.map_err(|problem| Error::new(format!("cannot save a checkpoint: {problem}")))?;
        self.write(way).await
    }

    /// Whether a replace would lose nothing that the origin does not have.
    async fn has_only_copied_columns(&self) -> Result<bool> {
        let (copied, replica) = (self.pair.copied_rows(self.context).await?, self.pair.plan.replica.as_ref());
        Ok(copied
            .zip(replica)
            .is_some_and(|((_, copy), replica)| copy.names().all(|name| replica.table.column(name).is_some())))
    }

    async fn write(&self, way: Way) -> Result<bool> {
        let Self { pair, copy, context, .. } = *self;
        let mut plan = Plan { ignores_foreign_keys: way.ignores_foreign_keys, ..pair.plan.clone() };
        if way.replaces {
            match copy.cursor {
                Some(_) => plan.spec.answer = Some(CursorAnswer::Replace),
                None => plan.spec.pipeline.to.set_mode(WriteMode::Replace),
            }
            // An answer holds once for each ID.
            plan.spec.load_id += "/anew";
        }
        let (Some(column), Some(WriteMode::Upsert)) = (&copy.cursor, copy.mode) else {
            let parts = Parts::copy(pair, &plan, copy, self.host, context).await?;
            return match parts {
                Some(published) => Ok(published.has_resumed),
                None => self.run_or_empty(plan).await.map(|()| false),
            };
        };

        let state = self.state().await?;
        let shape = plan.replica.as_ref().and_then(|replica| replica.shape);
        let is_reshaped = state.as_ref().is_some_and(|state| state.shape.is_some() && state.shape != shape);
        let is_reset = plan.spec.answer.is_some_and(|answer| answer != CursorAnswer::Keep)
            || plan.spec.cursor.as_ref().is_some_and(Cursor::is_order);
        let reads_all = is_reshaped || is_reset || state.as_ref().is_none_or(|state| state.shape.is_none());
        let (mut start, mut has_resumed) = (state.and_then(|state| state.cursor_start).filter(|_| !is_reshaped), true);
        if is_reshaped {
            context.info("it was made anew, or its columns or its `where` have changed, so all rows are read");
            plan.spec.answer =
                plan.spec.answer.filter(|answer| *answer != CursorAnswer::Keep).or(Some(CursorAnswer::Reset));
            plan.spec.load_id += &format!("/{:x}", shape.unwrap_or_default());
        }
        if start.is_none()
            && reads_all
            && let Some(published) = Parts::copy(pair, &plan, copy, self.host, context).await?
        {
            (start, has_resumed) = (published.cursor_start, published.has_resumed);
        }
        let Some(value) = start else { return self.run_or_empty(plan).await.map(|()| false) };

        // The cursor begins a little before the parts did. What it reads again has been counted.
        let counts = context.progress();
        (plan.spec.answer, plan.spec.resume) = (None, None);
        plan.spec.cursor = Some(Cursor { column: column.clone(), value, details: None });
        self.run(plan).await?;
        if counts.rows_read > 0 {
            context.count(|progress| *progress = counts);
        }
        Ok(has_resumed)
    }

    /// What the copy's record says. Nothing if the copy is not there.
    async fn state(&self) -> Result<Option<TableState>> {
        let Some(destination) = self.pair.destination.as_ref().filter(|database| !database.is_missing()) else {
            return Ok(None);
        };
        let read = async {
            let (client, target) = (destination.request(self.context).await?, self.pair.target());
            let state = client.records(Some(target)).await?.pop().map(|record| record.state);
            Ok(if state.is_some() && client.has_table(target).await? { state } else { None })
        };
        read.await.map_err(of_destination)
    }

    /// An origin without rows replaces only a copy that has none either.
    async fn run_or_empty(&self, mut plan: Plan) -> Result<()> {
        match self.run(plan.clone()).await {
            Err(error) if error.cause == Cause::NoRows => {}
            outcome => return outcome,
        }
        let rows = match self.pair.copied_rows(self.context).await? {
            Some((copy, _)) => copy.read(copy.selection.first(1), self.context).await?.spool.rows(),
            None if self.pair.destination.is_some() => 0,
            // One that cannot be read is taken not to be there.
            None => read_file(&plan, Some(1), self.context).await.map_or(0, |rows| rows.spool.rows()),
        };
        if rows > 0 {
            return Err(deletes::emptied());
        }
        plan.replica =
            plan.replica.map(|replica| Replica { refuses_no_rows: false, ..Replica::clone(&replica) }.into());
        self.run(plan).await
    }

    /// Through the usual loop.
    async fn run(&self, plan: Plan) -> Result<()> {
        let heddle_connector::RowSource::Finite(reader) = open_origin(&plan).map_err(of_origin)? else {
            return Err(Error::new("the origin is no table").at_stage(Stage::Origin));
        };
        let flow = Flow::new(Arc::new(plan), None, self.host.clone()).map_err(of_destination)?;
        let mut portion = Some(Portion::whole(&flow.plan.spec, Input::Origin(reader), self.host));
        Box::pin(flow.run(&mut portion, self.context)).await?.failure().map_or(Ok(()), Err)
    }
}
