//! Compares the keys of a table with those of its copy, and mends what a cursor or an upsert cannot see.

use heddle_connector::{Action, Context, Load, Write, on_thread};
use heddle_model::{ColumnType, DELETED_AT, Deletes, counted};
use heddle_rows::temporal::timestamptz;
use heddle_rows::{
    Cause, Compared, Differences, Error, Field, InputColumn, Provenance, Result, RowSet, Spooler, Stage, Typing,
};
use heddle_sql::Key;

use super::pair::Pair;
use super::rows::{KEYS_PER_QUERY, kind_in};
use super::{blocks, of_destination, of_origin};

/// Whether a constraint of the destination may have refused a load.
pub(super) fn is_of_constraint(error: &Error) -> bool {
    let has_code = match &error.cause {
        // The SQLSTATEs of PostgreSQL, and the numbers of MySQL and of SQLite.
        Cause::Refused(_, code) => {
            code.starts_with("23") && code.len() == 5 || ["1062", "1451", "1452", "2067"].contains(&&**code)
        }
        cause => *cause == Cause::Row,
    };
    has_code && error.stage == Some(Stage::Destination)
}

pub(super) fn emptied() -> Error {
    of_origin(Error::new(
        "the origin suddenly has no rows, so the copy keeps its own; if it is meant to be empty, set `allow_empty` in `from`",
    ))
}

/// Deletes or marks the rows that are gone, and copies those that the copy lacks. `is_linked` lets a load that a
/// foreign key refuses be made without it.
pub(super) async fn follow(pair: &Pair, is_linked: bool, context: &Context) -> Result<()> {
    let Some((found, compared)) = compare(pair, context).await? else { return Ok(()) };
    let (missing, surplus) = (found.missing, found.surplus);
    let gone = gone_rows(pair, surplus, compared).await?;
    heeding_keys_first(is_linked, |ignores| apply(pair, gone.clone(), ignores, context)).await?;

    let (mut keys, mut added) = (missing.keys(), 0);
    loop {
        let some = keys.by_ref().take(KEYS_PER_QUERY).collect::<Result<Vec<_>>>()?;
        if some.is_empty() {
            break;
        }
        added += copy_by_key(pair, (&pair.key, &some), is_linked, context).await?;
    }
    if added > 0 {
        context.info(&format!("copied {} that the copy lacked", counted(added, "more row")));
    }
    Ok(())
}

/// Only deletes.
pub(super) async fn remove(pair: &Pair, ignores_foreign_keys: bool, context: &Context) -> Result<()> {
    let Some((found, compared)) = compare(pair, context).await? else { return Ok(()) };
    apply(pair, gone_rows(pair, found.surplus, compared).await?, ignores_foreign_keys, context).await
}

/// Upserts the origin's rows that have these values, and returns how many there were.
pub(super) async fn copy_by_key(
    pair: &Pair,
    (columns, keys): (&[String], &[Key]),
    is_linked: bool,
    context: &Context,
) -> Result<u64> {
    let (pipeline, aside) = (&pair.plan.spec.pipeline, context.aside());
    let mut rows = pair.origin.read(pair.origin.selection.having(columns, keys), &aside).await.map_err(of_origin)?;
    if rows.spool.rows() == 0 {
        return Ok(0);
    }
    rows.request_types(&pipeline.from.hints().types)?;
    if !pipeline.to.columns.is_empty() {
        rows.columns =
            pipeline.to.columns.iter().filter_map(|name| Some(rows.columns[rows.position(name)?].clone())).collect();
    }
    let (rows, aside) = (&rows, &aside);
    heeding_keys_first(is_linked, |ignores| async move {
        let loader = pair.loader(ignores)?;
        let mut load = loader.shape(Load { expect: Default::default(), ..loader.target.load(rows.clone()) }).await?;
        // Only a parent that the copy lacks is asked for where the table is not written by key.
        if load.write == Write::Replace {
            let key = Vec::from_iter(pair.key.iter().filter_map(|name| load.rows.position(name)));
            load.write =
                if key.is_empty() { Write::Append } else { Write::Keyed { key, action: Action::InsertMissing } };
        }
        loader.sink.load(load, aside).await.map_err(of_destination)
    })
    .await
}

async fn heeding_keys_first<T, F: Future<Output = Result<T>>>(is_linked: bool, load: impl Fn(bool) -> F) -> Result<T> {
    match load(false).await {
        Err(error) if is_linked && is_of_constraint(&error) => load(true).await.map_err(|_| error),
        outcome => outcome,
    }
}

/// Nothing if deleted rows are to stay, or there is no copy.
async fn compare(pair: &Pair, context: &Context) -> Result<Option<(Differences, Compared)>> {
    if pair.deletes() == Deletes::Keep {
        return Ok(None);
    }
    let aside = context.aside();
    let Some((copied, copy)) = pair.copied_rows(&aside).await? else { return Ok(None) };
    let column = |name: &String| (name.clone(), kind_in(&copy, name).unwrap_or(ColumnType::Text));
    let compared = Compared { columns: pair.key.iter().map(column).collect(), key_length: pair.key.len() };
    let narrowed =
        if pair.is_small { None } else { blocks::narrowed([&pair.origin, &copied], &compared, &aside).await? };
    let (original, copied, is_empty) = match narrowed {
        Some(narrowed) => narrowed,
        None => {
            let (original, copied) = tokio::join!(
                pair.origin.digest(&compared, Some(&pair.key), false, (drop, &aside)),
                copied.digest(&compared, Some(&pair.key), true, (drop, &aside))
            );
            let original = original.map_err(of_origin)?;
            let is_empty = original.rows() == 0;
            (original, copied.map_err(of_destination)?, is_empty)
        }
    };
    if is_empty && copied.rows() > 0 && !pair.allows_empty {
        return Err(emptied());
    }
    let found = on_thread(move || Differences::between(original, copied, || aside.check_stop())).await?;
    Ok(Some((found, compared)))
}

async fn gone_rows(pair: &Pair, keys: heddle_rows::KeySet, compared: Compared) -> Result<RowSet> {
    let mut spooler = Spooler::new(pair.plan.spool_folder());
    on_thread(move || {
        for (number, key) in (1..).zip(keys.keys()) {
            spooler.add(Provenance { number, ..Provenance::default() }, key?.iter().map(|cell| cell.value()))?;
        }
        let fields = compared.columns.iter().map(|(name, kind)| Field::new(name, Typing::Fixed(*kind)));
        Ok(RowSet::of_fields(fields.collect(), spooler.finish()?))
    })
    .await
}

async fn apply(pair: &Pair, mut rows: RowSet, ignores_foreign_keys: bool, context: &Context) -> Result<()> {
    let (count, key) = (rows.spool.rows(), (0..rows.columns.len()).collect());
    if count == 0 {
        return Ok(());
    }
    rows.columns.iter_mut().for_each(|column| column.required = true);
    let (action, verb) =
        if pair.deletes() == Deletes::Mark { (Action::Update, "marked") } else { (Action::Delete, "deleted") };
    if action == Action::Update {
        let now = jiff::Timestamp::now().round(jiff::Unit::Microsecond).unwrap_or_default();
        let now = timestamptz(jiff::tz::Offset::UTC.to_datetime(now));
        rows.columns.push(InputColumn::constant(DELETED_AT, ColumnType::Timestamptz, Some(now)));
    }
    let loader = pair.loader(ignores_foreign_keys)?;
    let load = Load {
        write: Write::Keyed { key, action },
        replica: None,
        expect: Default::default(),
        ..loader.target.load(rows)
    };
    loader.sink.load(load, &context.aside()).await.map_err(of_destination)?;
    context.info(&format!("{verb} {} that the origin no longer has", counted(count, "row")));
    Ok(())
}
