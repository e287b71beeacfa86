//! DataIn's queue, and the Reconciliation Log.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use heddle_model::{BulkId, BulkQueue, BulkReport, BulkStatus, ChangeTotals, ItemError, Page, RunId};
use sqlx::AnyConnection;

use super::super::{Cell, Store, insert, parse_all};
use super::signed;

/// How many errors a bulk's entry holds itself.
const FIRST_ERRORS: usize = 3;

#[derive(Clone)]
pub struct BulkLog(pub(super) Store);

/// How much of the log stays.
#[derive(Clone, Copy)]
pub struct Retention {
    pub bulks: i64,
    /// How many item errors and CI IDs are kept, over all bulks.
    pub details: i64,
}

pub struct NewBulk {
    /// Its `id` is set when the bulk is queued.
    pub report: BulkReport,
    pub idempotency_key: Option<String>,
    /// The CI types, as JSON.
    pub rules: String,
    pub body: String,
}

pub struct Pending {
    pub report: BulkReport,
    pub rules: String,
    pub body: String,
}

#[derive(Default)]
pub struct BulkFilter {
    pub run: Option<RunId>,
    pub element: Option<String>,
    pub status: Option<BulkStatus>,
    pub with_errors: bool,
}

fn stored(status: BulkStatus) -> &'static str {
    match status {
        BulkStatus::Queued | BulkStatus::Applying => "queued",
        BulkStatus::Applied => "applied",
        BulkStatus::Failed => "failed",
    }
}

/// The queue's figures that come from the store. The caller adds the limits and the writer's state.
async fn measure(connection: &mut AnyConnection) -> Result<BulkQueue> {
    let select = sqlx::query_as(
        "select count(*), cast(coalesce(sum(size), 0) as bigint), cast(coalesce(sum(bytes), 0) as bigint),
                coalesce(min(id), 0), (select coalesce(max(id), 0) from bulks)
         from bulks where status = 'queued'",
    );
    let (bulks, changes, bytes, first, last_received): (i64, i64, i64, i64, i64) = select.fetch_one(connection).await?;
    let last_ended = if bulks == 0 { last_received } else { first - 1 };
    let [bulks, changes, bytes] = [bulks, changes, bytes].map(i64::unsigned_abs);
    Ok(BulkQueue { bulks, changes, bytes, last_received, last_ended, ..BulkQueue::default() })
}

impl BulkLog {
    pub async fn queue(&self) -> Result<BulkQueue> {
        measure(&mut *self.0.readers.acquire().await?).await
    }

    pub async fn by_key(&self, idempotency_key: &str) -> Result<Option<BulkReport>> {
        let select = sqlx::query_scalar("select body from bulks where idempotency_key = $1").bind(idempotency_key);
        Ok(parse_all(select.fetch_all(&self.0.readers).await?)?.pop())
    }

    /// Queues a bulk under the next ID above `floor`. Returns its report and the new state of the queue.
    pub async fn enqueue(&self, bulk: NewBulk, floor: BulkId) -> Result<(BulkReport, BulkQueue)> {
        let NewBulk { mut report, idempotency_key, rules, body } = bulk;
        let mut transaction = self.0.writer.begin().await?;
        let last: i64 =
            sqlx::query_scalar("select coalesce(max(id), 0) from bulks").fetch_one(&mut *transaction).await?;
        report.id = last.max(floor) + 1;
        report.errors.iter_mut().for_each(|error| error.bulk = report.id);
        sqlx::query("insert into bulks values ($1, 'queued', $2, $3, $4, $5, $6, 0, $7)")
            .bind(report.id)
            .bind(report.run)
            .bind(report.element.clone())
            .bind(idempotency_key)
            .bind(signed(report.size))
            .bind(signed((body.len() + rules.len()) as u64))
            .bind(serde_json::to_string(&report)?)
            .execute(&mut *transaction)
            .await?;
        let keep = sqlx::query("insert into bulk_bodies values ($1, $2, $3)").bind(report.id).bind(rules).bind(body);
        keep.execute(&mut *transaction).await?;
        let queue = measure(&mut transaction).await?;
        transaction.commit().await?;
        Ok((report, queue))
    }

    pub async fn next_pending(&self, after: BulkId) -> Result<Option<Pending>> {
        let select = sqlx::query_as(
            "select b.body, q.rules, q.body from bulk_bodies as q join bulks as b on b.id = q.bulk
             where q.bulk = (select min(bulk) from bulk_bodies where bulk > $1)",
        );
        let row: Option<(String, String, String)> = select.bind(after).fetch_optional(&self.0.readers).await?;
        row.map(|(report, rules, body)| Ok(Pending { report: serde_json::from_str(&report)?, rules, body })).transpose()
    }

    /// Takes a bulk off the queue and logs it. Returns the queue without it.
    pub async fn finish(&self, mut report: BulkReport, keep: Retention) -> Result<BulkQueue> {
        let (id, details) = (report.id, signed((report.errors.len() + report.ids.len()) as u64));
        let ids = serde_json::to_string(&std::mem::take(&mut report.ids))?;
        let error_row = |(place, error): (i64, &ItemError)| {
            Ok([id.into(), place.into(), Cell::from(serde_json::to_string(error)?)])
        };
        let errors: Vec<[Cell; 3]> = (0..).zip(&report.errors).map(error_row).collect::<Result<_>>()?;
        report.errors.truncate(FIRST_ERRORS);

        let mut transaction = self.0.writer.begin().await?;
        sqlx::query("update bulks set status = $1, failed = $2, body = $3 where id = $4")
            .bind(stored(report.status))
            .bind(signed(report.counts.failed))
            .bind(serde_json::to_string(&report)?)
            .bind(id)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("delete from bulk_bodies where bulk = $1").bind(id).execute(&mut *transaction).await?;
        insert(&mut transaction, "bulk_errors", ["bulk", "place", "body"], 2, errors).await?;
        let select = sqlx::query_scalar("select coalesce(max(reach), 0) from bulk_ids");
        let before: i64 = select.fetch_one(&mut *transaction).await?;
        let row = [id.into(), (before + details).into(), ids.into()];
        insert(&mut transaction, "bulk_ids", ["bulk", "reach", "body"], 1, vec![row]).await?;

        let select =
            sqlx::query_scalar("select bulk from bulk_ids where reach <= $1 order by reach desc, bulk desc limit 1");
        let crowded_out: Option<i64> =
            select.bind(before + details - keep.details).fetch_optional(&mut *transaction).await?;
        let too_old = id - keep.bulks;
        for (delete, through) in [
            ("delete from bulks where id <= $1", too_old),
            ("delete from bulk_ids where bulk <= $1", too_old.max(crowded_out.unwrap_or(0))),
            ("delete from bulk_errors where bulk <= $1", too_old.max(crowded_out.unwrap_or(0))),
        ] {
            if through > 0 {
                sqlx::query(delete).bind(through).execute(&mut *transaction).await?;
            }
        }
        let queue = measure(&mut transaction).await?;
        transaction.commit().await?;
        Ok(queue)
    }

    /// A bulk's report, with only its first errors and without its CIs' IDs.
    pub async fn entry(&self, id: BulkId) -> Result<Option<BulkReport>> {
        let select = sqlx::query_scalar("select body from bulks where id = $1").bind(id);
        Ok(parse_all(select.fetch_all(&self.0.readers).await?)?.pop())
    }

    /// Adds all of an entry's errors and its IDs, if the log still has them.
    pub async fn with_details(&self, mut report: BulkReport) -> Result<BulkReport> {
        let select = sqlx::query_scalar("select body from bulk_ids where bulk = $1").bind(report.id);
        let ids: Option<BTreeMap<String, String>> = parse_all(select.fetch_all(&self.0.readers).await?)?.pop();
        if let Some(ids) = ids.filter(|_| report.status.has_ended()) {
            let select = sqlx::query_scalar("select body from bulk_errors where bulk = $1 order by place");
            (report.errors, report.ids) = (parse_all(select.bind(report.id).fetch_all(&self.0.readers).await?)?, ids);
        }
        Ok(report)
    }

    /// The latest first.
    pub async fn entries(&self, filter: BulkFilter, offset: u64, limit: u64) -> Result<Page<BulkReport>> {
        let of_run = filter.run.map(|run| format!(" and run_id = {run}")).unwrap_or_default();
        let from = format!("bulks where failed >= {}{of_run}", u8::from(filter.with_errors));
        let conditions =
            [("element = ?", filter.element), ("status = ?", filter.status.map(|status| stored(status).to_owned()))];
        self.0.page(&from, &conditions, "id desc", offset, limit).await
    }

    /// Those after one bulk, up to another, of which an item was refused. Oldest first.
    pub async fn with_refusals(&self, after: BulkId, up_to: BulkId) -> Result<Vec<BulkReport>> {
        let select = sqlx::query_scalar("select body from bulks where id > $1 and id <= $2 and failed > 0 order by id");
        parse_all(select.bind(after).bind(up_to).fetch_all(&self.0.readers).await?)
    }

    pub async fn errors_of_bulk(&self, id: BulkId, offset: u64, limit: u64) -> Result<Page<ItemError>> {
        self.0.page(&format!("bulk_errors where bulk = {id}"), &[], "place", offset, limit).await
    }

    pub async fn errors_of_run(
        &self,
        run: RunId,
        element: Option<String>,
        offset: u64,
        limit: u64,
    ) -> Result<Page<ItemError>> {
        let bulks = format!("select id from bulks where run_id = {run}");
        let of_element = format!("bulk in ({bulks} and element = ?)");
        self.0
            .page(
                &format!("bulk_errors where bulk in ({bulks})"),
                &[(&of_element, element)],
                "bulk, place",
                offset,
                limit,
            )
            .await
    }

    /// The totals of a run's changes, by element.
    pub async fn totals(&self, run: RunId) -> Result<BTreeMap<String, ChangeTotals>> {
        let select = sqlx::query_as(
            "select coalesce(element, ''), count(*), cast(sum(size) as bigint), cast(sum(failed) as bigint),
                    cast(sum(case when status = 'queued' then 0 else size - failed end) as bigint)
             from bulks where run_id = $1 group by element",
        );
        let rows: Vec<(String, i64, i64, i64, i64)> =
            select.bind(run).fetch_all(&self.0.readers).await.context("cannot read the Reconciliation Log")?;
        let totals = |(element, bulks, sent, failed, applied): (String, i64, i64, i64, i64)| {
            let [bulks, sent, applied, failed] = [bulks, sent, applied, failed].map(i64::unsigned_abs);
            (element, ChangeTotals { bulks, sent, applied, failed })
        };
        Ok(rows.into_iter().map(totals).collect())
    }

    pub async fn close(&self) {
        self.0.close().await;
    }
}
