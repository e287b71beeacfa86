//! Compares a destination with its origin value by value, and names the keys that differ. It writes nothing.

use std::sync::Arc;

use heddle_connector::{Context, on_thread};
use heddle_model::connectors::folder;
use heddle_model::{ColumnType, Deletes, FailedRow, Origin, Pipeline, SourceKind, counted};
use heddle_rows::{
    Cause, Cell, Compared, Differences, Digest, Error, KeySet, Result, RowSet, excerpt, write_canonical,
};

use super::pair::{Pair, rows_of_copy};
use super::rows::{Rows, kind_in};
use super::{database, of_destination, of_origin};
use crate::plan::Plan;
use crate::sources::origin::{all_rows, first_rows};
use crate::{Checkpoint, FailedRowRecord, Host, RunSpec};

/// Of each kind of difference, so many keys are kept.
const MAX_KEPT: usize = 100;
/// For so many changed rows the values are looked up.
const MAX_EXPLAINED: usize = 20;

enum End {
    Database(Rows),
    /// All that a file or an API has given.
    Read(RowSet),
}

impl End {
    async fn digest(&self, compared: &Compared, is_copy: bool, plan: &Plan, context: &Context) -> Result<Digest> {
        let progress = |rows| {
            context.count(|now| {
                (now.rows_read, now.rows_done) = if is_copy { (now.rows_read, now.rows_done) } else { (rows, rows) }
            })
        };
        match self {
            Self::Database(rows) => rows.digest(compared, None, is_copy, (progress, &context.aside())).await,
            Self::Read(rows) => {
                let (mut digest, rows, compared) =
                    (Digest::new(plan.spool_folder(), is_copy), rows.clone(), compared.clone());
                on_thread(move || digest.add(&rows, &compared).map(|()| digest))
                    .await
                    .inspect(|digest| progress(digest.rows()))
            }
        }
    }

    /// The row with this key: each compared value as it is compared, and as it is shown. Nothing for a file.
    async fn values(&self, compared: &Compared, key: &[Cell], context: &Context) -> Result<Vec<(Vec<u8>, String)>> {
        let Self::Database(rows) = self else { return Ok(Vec::new()) };
        let names = Vec::from_iter(compared.columns[..compared.key_length].iter().map(|(name, _)| name.clone()));
        let found = rows.read(rows.selection.having(&names, &[key.to_vec()]), &context.aside()).await?;
        let Some(batch) = found.spool.batches().next().transpose()? else { return Ok(Vec::new()) };
        let value = |(name, kind): &(String, ColumnType)| {
            let (column, mut bytes) = (&found.columns[found.position(name)?], Vec::new());
            write_canonical(&mut column.reader(Some(*kind)), *kind, batch.row(0), &mut bytes);
            Some((bytes, column.value(batch.row(0)).non_null().map_or("NULL".to_owned(), excerpt)))
        };
        Ok(compared.columns.iter().filter_map(value).collect())
    }
}

/// The rows of the file that a plan writes.
pub(super) async fn read_file(plan: &Plan, limit: Option<usize>, context: &Context) -> Result<RowSet> {
    let to = &plan.spec.pipeline.to;
    let from = Origin { source: to.source().to_owned(), ..Origin::default() }
        .with_keys(&to.keys::<folder::Destination>().as_origin());
    let spec = RunSpec { pipeline: Pipeline { from, ..Pipeline::default() }, ..plan.spec.clone() };
    let (plan, aside) = (Plan { reads_own_file: true, ..Plan::local(&plan.resources, spec) }, context.aside());
    match limit {
        Some(rows) => first_rows(&plan, rows, &aside).await,
        None => all_rows(&plan, &aside).await,
    }
}

/// `table` is set for one of a pipeline's `tables`.
pub(super) async fn run(plan: &Plan, table: Option<&Pair>, host: &Arc<dyn Host>, context: &Context) -> Result<()> {
    let (spec, pipeline) = (&plan.spec, &plan.spec.pipeline);
    // Only the query that is written as it stands can tell what `:cursor` is to be.
    let is_plain_query = spec.config.source_kind(&pipeline.from.source).is_some_and(SourceKind::is_sql)
        && pipeline.from.hints().types.is_empty()
        && !pipeline.from.query().is_some_and(|query| query.contains(":cursor"));
    let (origin, mut key) = match table {
        Some(pair) => (End::Database(pair.origin.clone()), pair.key.clone()),
        None if is_plain_query => {
            Pair::of_pipeline(plan.clone(), context).await.map(|pair| (End::Database(pair.origin), pair.key))?
        }
        None => {
            let mut rows = all_rows(plan, &context.aside()).await.map_err(of_origin)?;
            rows.request_types(&pipeline.from.hints().types)?;
            (End::Read(rows), pipeline.to.key())
        }
    };
    let mut columns = match &origin {
        End::Database(rows) => rows.read(rows.selection.first(0), &context.aside()).await.map_err(of_origin)?.columns,
        End::Read(rows) => rows.columns.clone(),
    };
    let is_written = |name: &str| {
        pipeline.to.columns.is_empty() || pipeline.to.columns.iter().any(|own| own.eq_ignore_ascii_case(name))
    };
    columns.retain(|column| is_written(column.name()));

    let (target, deletes) = (pipeline.table(&spec.name), pipeline.deletes().unwrap_or(Deletes::Delete));
    let (copy, definition) = match database(plan, pipeline.to.source()).map_err(of_destination)? {
        Some(destination) => {
            let found = rows_of_copy(&destination, target, deletes, context).await?;
            let (rows, definition) =
                found.ok_or_else(|| of_destination(Error::new(format!("there is no table `{target}`"))))?;
            (End::Database(rows), definition)
        }
        None => (End::Read(read_file(plan, None, context).await.map_err(of_destination)?), Default::default()),
    };

    // Without a key, a row is known by all of its values.
    if !key.iter().all(|name| columns.iter().any(|column| column.name().eq_ignore_ascii_case(name))) {
        key.clear();
    }
    columns.sort_by_key(|column| {
        key.iter().position(|name| column.name().eq_ignore_ascii_case(name)).unwrap_or(usize::MAX)
    });
    let kind = |column: &heddle_rows::InputColumn| {
        kind_in(&definition, column.name()).or(column.kind).unwrap_or(ColumnType::Text)
    };
    let compared = Compared {
        key_length: if key.is_empty() { columns.len() } else { key.len() },
        columns: columns.iter().map(|column| (column.name().to_owned(), kind(column))).collect(),
    };
    let (original, copied) =
        tokio::join!(origin.digest(&compared, false, plan, context), copy.digest(&compared, true, plan, context));
    let lacks = |error: Error| if matches!(error.cause, Cause::Column(_)) { error.within("the copy") } else { error };
    let (original, copied, stop) =
        (original.map_err(of_origin)?, copied.map_err(lacks).map_err(of_destination)?, context.clone());
    let rows = original.rows();
    let found = on_thread(move || Differences::between(original, copied, || stop.check_stop())).await?;

    let keeps_rows = deletes == Deletes::Keep && pipeline.mode() != heddle_model::WriteMode::Append;
    if keeps_rows && found.surplus.count > 0 {
        context.info(&format!("the copy keeps {} that the origin no longer has", counted(found.surplus.count, "row")));
    }
    let sets = [
        (Some(&found.changed), "with other values"),
        (Some(&found.missing), "missing from the copy"),
        (Some(&found.surplus).filter(|_| !keeps_rows), "only in the copy"),
    ];
    let sets =
        Vec::from_iter(sets.into_iter().filter_map(|(set, what)| Some((set.filter(|set| set.count > 0)?, what))));
    let differences = describe(&sets, &compared, [&origin, &copy], context).await?;
    report(&spec.name, rows, &sets, differences, host, context).await
}

async fn describe(
    sets: &[(&KeySet, &str)],
    compared: &Compared,
    ends: [&End; 2],
    context: &Context,
) -> Result<Vec<Vec<FailedRow>>> {
    let (mut all, mut number) = (Vec::new(), 0);
    let columns = Vec::from_iter(compared.columns[..compared.key_length].iter().map(|(name, _)| name.clone()));
    for (set, what) in sets {
        let mut rows = Vec::new();
        for key in set.keys().take(MAX_KEPT).collect::<Result<Vec<_>>>()? {
            number += 1;
            let values = key.iter().map(|cell| cell.value().non_null().map(str::to_owned)).collect();
            let mut row = FailedRow {
                number,
                error: format!("a row {what}"),
                columns: columns.clone(),
                values,
                ..FailedRow::default()
            };
            if what.starts_with("with") && rows.len() < MAX_EXPLAINED {
                let (original, copied) =
                    (ends[0].values(compared, &key, context).await?, ends[1].values(compared, &key, context).await?);
                let mut pairs = original.iter().zip(&copied).zip(&compared.columns);
                if let Some((((_, original), (_, copied)), (name, _))) =
                    pairs.find(|((one, other), _)| one.0 != other.0)
                {
                    (row.column, row.error) =
                        (Some(name.clone()), format!("`{name}` is {original} at the origin, and {copied} in the copy"));
                }
            }
            rows.push(row);
        }
        all.push(rows);
    }
    Ok(all)
}

async fn report(
    element: &str,
    rows: u64,
    sets: &[(&KeySet, &str)],
    differences: Vec<Vec<FailedRow>>,
    host: &Arc<dyn Host>,
    context: &Context,
) -> Result<()> {
    let sentence = |((set, what), rows): (&(&KeySet, &str), &Vec<FailedRow>)| {
        let key = |row: &FailedRow| {
            let pairs = row.columns.iter().zip(&row.values).take(4);
            let shown =
                pairs.map(|(name, value)| format!("{name} = {}", value.as_deref().map_or("NULL".to_owned(), excerpt)));
            Vec::from_iter(shown).join(" and ")
        };
        let more = if set.count > 3 { ", …" } else { "" };
        format!(
            "{} {what} ({}{more})",
            counted(set.count, "row"),
            Vec::from_iter(rows.iter().take(3).map(key)).join(", ")
        )
    };
    let summary = Vec::from_iter(sets.iter().zip(&differences).map(sentence)).join("; ");
    let record = |row: FailedRow| FailedRowRecord {
        shown: FailedRow { element: element.to_owned(), error: context.scrub(&row.error), ..row },
        payload: String::new(),
    };
    let failed = Vec::from_iter(differences.into_iter().flatten().map(record));
    context.count(|progress| progress.rows_failed = sets.iter().map(|(set, _)| set.count).sum());
    // Also without rows, since those of an earlier attempt must go.
    let saved = host.save(Checkpoint { failed, forget_failed_above: Some(0), ..Checkpoint::default() }).await;
    saved.map_err(|problem| Error::new(format!("cannot save a checkpoint: {problem}")))?;
    if sets.is_empty() {
        context.info(&format!("the copy has the same values in {}", counted(rows, "row")));
        return Ok(());
    }
    Err(Error::of(Cause::RowsFailed, summary))
}
