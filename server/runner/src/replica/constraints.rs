//! Gives copies their indexes, counters and foreign keys, and does what foreign keys have made wait.

use std::collections::BTreeMap;

use heddle_connector::Context;
use heddle_model::{ForeignKey, TableCopy, WriteMode, counted};
use heddle_rows::{ColumnDefault, Error, Index, Result, excerpt};
use heddle_sql::{Client, orphans};

use super::pair::Pair;
use super::planning::{parents_first, plan};
use super::rows::{KEYS_PER_QUERY, cells};
use super::survey::{Side, Survey};
use super::{deletes, of_destination, of_origin};
use crate::plan::Plan;

/// Of searches for rows whose parent has not been copied. Each may find parents that lack theirs.
const MAX_ROUNDS: usize = 100;

fn same_names(one: &[String], other: &[String]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| one.eq_ignore_ascii_case(other))
}

/// What the destination will not have is no reason to fail rows that it has taken.
async fn add(client: Client<'_>, statement: String, what: &str) -> Result<()> {
    match client.run([statement]).await {
        Err(error) if error.refusal().is_some() && !error.is_transient() => {
            client.context.warn(&format!("not carried over: {what} ({error})"));
            Ok(())
        }
        added => added,
    }
}

/// Where deleted rows have begun to stay, a new row may have the unique value of one of them. [`add_indexes`] puts plain
/// indexes in the place of these.
pub(super) async fn drop_loosened_indexes(pair: &Pair, context: &Context) -> Result<()> {
    let Some(destination) = pair.destination.as_ref().filter(|_| !pair.loosened.is_empty()) else { return Ok(()) };
    let copy = destination.request(context).await?.definition(pair.target(), true).await?.unwrap_or_default();
    for own in copy.indexes.iter().filter(|own| own.is_unique && own.is_plain && !own.is_primary) {
        if pair.loosened.iter().any(|index| same_names(&own.columns, &index.columns)) {
            let statement = (destination.driver.dialect().ddl.drop_index)(pair.target(), &own.name);
            let what = format!("that deleted rows may share a value of the index `{}`", own.name);
            context.warn(&format!("the index `{}` cannot stay unique, since deleted rows now stay", own.name));
            add(destination.request(context).await?, statement, &what).await?;
        }
    }
    Ok(())
}

pub(super) async fn add_indexes(pair: &Pair, context: &Context) -> Result<()> {
    let (Some(destination), Some(replica)) = (&pair.destination, &pair.plan.replica) else { return Ok(()) };
    let wanted = Vec::from_iter(replica.table.indexes.iter().filter(|index| !index.is_primary));
    if wanted.is_empty() {
        return Ok(());
    }
    let mut copy = destination.request(context).await?.definition(pair.target(), true).await?.unwrap_or_default();
    for index in wanted {
        let serves =
            |own: &Index| own.is_plain && same_names(&own.columns, &index.columns) && own.is_unique >= index.is_unique;
        if !copy.indexes.iter().any(serves) {
            let statement = (destination.driver.dialect().ddl.create_index)(pair.target(), &copy, index);
            add(destination.request(context).await?, statement, &format!("the index `{}`", index.name)).await?;
            copy.indexes.push(index.clone());
        }
    }
    Ok(())
}

/// The origin's highest rows may have been deleted, and their numbers must not be given again.
pub(super) async fn follow_counters(pair: &Pair, context: &Context) -> Result<()> {
    let (Some(destination), Some(replica)) = (&pair.destination, &pair.plan.replica) else { return Ok(()) };
    let Some(advance) = destination.driver.dialect().ddl.advance_counter else { return Ok(()) };
    for column in replica.table.columns.iter().filter(|column| column.default == Some(ColumnDefault::Counter)) {
        let original =
            async { pair.origin.database.request(context).await?.counter(&replica.original.table, &column.name).await };
        let Some((Some(last), _)) = original.await.map_err(of_origin)? else { continue };
        let follow = async {
            let client = destination.request(context).await?;
            match client.counter(pair.target(), &column.name).await?.filter(|(own, _)| *own < Some(last)) {
                Some((_, name)) => {
                    add(client, advance(&name, last), &format!("the next number of `{}`", column.name)).await
                }
                None => Ok(()),
            }
        };
        follow.await.map_err(of_destination)?;
    }
    Ok(())
}

/// Runs once all tables have ended. Those that are `unfinished` are left alone, and so are their parents' deletes.
pub(super) async fn finish(whole: &Plan, unfinished: &[String], context: &Context) -> Result<()> {
    let mut survey = Survey::take(whole, context).await?;
    let tables = plan(&whole.spec, &survey)?.tables;
    let is_done = |copy: &&TableCopy| copy.problem.is_none() && !copy.is_new && !unfinished.contains(&copy.table);
    let (done, left): (Vec<_>, Vec<_>) = tables.iter().partition(is_done);

    let mut failure = None;
    let mut parents = parents_first(&done);
    parents.retain(|copy| copy.is_referenced && copy.mode == Some(WriteMode::Upsert));
    for copy in parents.into_iter().rev() {
        if let Some(child) = left.iter().find(|child| child.after.contains(&copy.table)) {
            context.warn(&format!(
                "the deletes of `{}` wait for `{}`, which has not been copied",
                copy.table, child.table
            ));
            continue;
        }
        let follow =
            async { deletes::follow(&Pair::of_table(whole, copy, context).await?, copy.is_linked, context).await };
        match Box::pin(follow).await.map_err(|error| error.within(&copy.table)) {
            Err(error) if error.is_stopped() => return Err(error),
            followed => failure = failure.or(followed.err()),
        }
    }

    let has_constraints =
        whole.spec.pipeline.to.keys::<heddle_model::connectors::groups::sql::Destination>().constraints;
    if let Some(side) = survey.destination.as_ref().filter(|_| has_constraints)
        && add_foreign_keys(side, &done, context).await.map_err(of_destination)?
    {
        survey = Survey::take(whole, context).await?;
    }
    if let Some(side) = &survey.destination {
        Box::pin(confirm(whole, side, &done, context)).await.map_err(of_destination)?;
    }
    failure.map_or(Ok(()), Err)
}

/// The foreign keys that the destination has between these tables, each with its child and its parent.
fn links<'a>(side: &'a Side, copies: &[&'a TableCopy]) -> Vec<(&'a TableCopy, &'a ForeignKey, &'a TableCopy)> {
    let by_name = BTreeMap::from_iter(copies.iter().map(|copy| (side.identity(&copy.target), *copy)));
    let keys = side.tables.iter().flat_map(|table| table.definition.foreign_keys.iter().map(move |key| (table, key)));
    let link = |name: &str| by_name.get(&side.identity(name)).copied();
    keys.filter_map(|(table, key)| Some((link(&table.name)?, key, link(&key.parent)?))).collect()
}

/// Returns whether any was missing.
async fn add_foreign_keys(side: &Side, copies: &[&TableCopy], context: &Context) -> Result<bool> {
    let Some(statement) = side.dialect().ddl.add_foreign_key else { return Ok(false) };
    let (present, mut has_added) = (links(side, copies), false);
    let wanted = Vec::from_iter(copies.iter().flat_map(|copy| copy.foreign_keys.iter().map(move |key| (copy, key))));
    for (copy, key) in wanted {
        let is_present = present.iter().any(|(child, own, parent)| {
            child.table == copy.table && parent.target == key.parent && same_names(&own.columns, &key.columns)
        });
        if !is_present && copies.iter().any(|parent| parent.target == key.parent) {
            let what = format!("the foreign key from `{}` to `{}`", copy.target, key.parent);
            add(
                side.database.request(context).await?,
                statement(&copy.target, &side.dialect().foreign_key(key)),
                &what,
            )
            .await?;
            has_added = true;
        }
    }
    Ok(has_added)
}

/// Tables are read at different times, so a row may have come whose parent has not. That is fetched now.
async fn confirm(whole: &Plan, side: &Side, copies: &[&TableCopy], context: &Context) -> Result<()> {
    let mut open = Vec::from_iter(links(side, copies).into_iter().map(|link| (link, Vec::new())));
    let mut has_fetched = false;
    for _ in 0..MAX_ROUNDS {
        let mut fetched = 0;
        // A parent that has been fetched may have been written past its own foreign keys.
        for ((child, key, parent), lacking) in &mut open {
            if key.is_valid && !has_fetched {
                continue;
            }
            let query = orphans(side.dialect(), &child.target, key, KEYS_PER_QUERY);
            let found = cells(&side.database.request(context).await?.collect(query, None).await?)?;
            if !found.is_empty() && found != *lacking && parent.mode != Some(WriteMode::Append) {
                let pair = Pair::of_table(whole, parent, context).await?;
                fetched +=
                    deletes::copy_by_key(&pair, (&key.parent_columns, &found), parent.is_linked, context).await?;
            }
            *lacking = found;
        }
        if fetched == 0 {
            break;
        }
        has_fetched = true;
        context.info(&format!("copied {} that came after their table was read", counted(fetched, "parent row")));
    }
    for ((child, key, parent), lacking) in open {
        if let Some(first) = lacking.first() {
            let values = Vec::from_iter(first.iter().map(|cell| excerpt(&cell.text))).join(", ");
            let (child, parent) = (&child.target, &parent.table);
            context.warn(&format!(
                "`{child}` has rows whose parent the origin's `{parent}` lacks, or spells otherwise, such as {values}; \
                 its foreign key holds for new rows only"
            ));
        } else if let Some(validate) = side.dialect().ddl.validate.filter(|_| !key.is_valid || has_fetched) {
            let validated = side.database.request(context).await?.run([validate(&child.target, &key.name)]).await;
            validated.map_err(|error: Error| error.within(&child.target))?;
        }
    }
    Ok(())
}
