//! Copies a table's parts side by side. The element's own thread holds the snapshot, and each further one is borrowed
//! from the ledger, which can ask it back after any part.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use heddle_connector::{Context, Load, Staging};
use heddle_model::counted;
use heddle_rows::{Cause, Error, Result, RowSet, excerpt, lock};
use heddle_sql::{Query, Snapshot};
use tokio_util::sync::CancellationToken;

use super::ranges::{Note, Part, Remaining};
use super::{Parts, rows_for};
use crate::Host;
use crate::replica::rows::last_key;
use crate::replica::{of_destination, of_origin};

/// A snapshot keeps a database from cleaning up, so it is not held through a longer wait.
const LONGEST_IDLE: Duration = Duration::from_secs(10);
const LIMIT_POLL: Duration = Duration::from_millis(200);

type Held<'a> = Option<Box<dyn Snapshot + 'a>>;

struct Threads<'a> {
    parts: &'a Parts<'a>,
    host: &'a dyn Host,
    /// Stops when one of the parts fails.
    context: Context,
    remaining: tokio::sync::Mutex<Remaining>,
    /// Fires when each part has been handed out.
    handed_out: CancellationToken,
    /// Loads share it, and a change of the stage's shape takes it alone.
    shape: tokio::sync::RwLock<()>,
    shared_snapshot: Mutex<Option<String>>,
    part_rows: AtomicU64,
    rows: AtomicU64,
    count: AtomicU64,
}

/// Returns how many rows the stage has in the end.
pub(super) async fn run(
    parts: &Parts<'_>,
    done: Vec<Note>,
    part_rows: u64,
    (host, threads): (&Arc<dyn Host>, u32),
) -> Result<u64> {
    let (rows, count) = (done.iter().map(|note| note.rows).sum::<u64>(), done.len() as u64);
    let all = Threads {
        parts,
        host: &**host,
        context: parts.context.aside().child(),
        remaining: Remaining::after(done.into_iter().map(|note| note.part).collect()).into(),
        handed_out: CancellationToken::new(),
        shape: Default::default(),
        shared_snapshot: Mutex::default(),
        part_rows: part_rows.into(),
        rows: rows.into(),
        count: count.into(),
    };
    all.count_rows(0);
    let origin = &parts.pair.origin.database;
    let snapshot = origin.request(&all.context).await?.driver.snapshot(&all.context).await.map_err(of_origin)?;
    *lock(&all.shared_snapshot) = snapshot.id().map(str::to_owned);
    if snapshot.id().is_none() && threads > 1 {
        parts
            .context
            .info("this database cannot share a snapshot, so each further thread sees the table as it is then");
    }
    let mut held = Some(snapshot);
    let others = join_all((1..threads as usize).map(|number| all.stopping_all(all.borrowed_thread(number))));
    let (first, others) = tokio::join!(all.stopping_all(all.own_thread(&mut held)), others);
    if let Some(snapshot) = &mut held {
        snapshot.end().await;
    }
    parts.context.check_stop()?;
    // The others have only been stopped because of it.
    let failure = others.into_iter().chain([first]).filter_map(Result::err).min_by_key(Error::is_stopped);
    failure.map_or(Ok(()), Err)?;
    parts.context.info(&format!("read in {}", counted(all.count.load(Relaxed), "part")));
    Ok(all.rows.load(Relaxed))
}

impl<'a> Threads<'a> {
    async fn stopping_all(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        Box::pin(work).await.inspect_err(|_| self.context.stop.cancel())
    }

    async fn own_thread(&self, held: &mut Held<'_>) -> Result<()> {
        while self.copy_next(held).await? {}
        Ok(())
    }

    async fn borrowed_thread(&self, number: usize) -> Result<()> {
        loop {
            let acquire = async {
                while number >= self.host.row_limit() {
                    tokio::time::sleep(LIMIT_POLL).await;
                }
                self.host.acquire_thread().await
            };
            let acquired = self.context.until_stopped(async { Ok(self.handed_out.run_until_cancelled(acquire).await) });
            let Some(permit) = acquired.await? else { return Ok(()) };
            while !permit.is_preempted() && number < self.host.row_limit() {
                if !self.copy_next(&mut None).await? {
                    return Ok(());
                }
            }
        }
    }

    /// False if no part is left.
    async fn copy_next(&self, held: &mut Held<'_>) -> Result<bool> {
        // A thread that has to wait for the source holds no part meanwhile.
        let Some(requested) = self.handed_out.run_until_cancelled(self.request(held)).await else { return Ok(false) };
        requested?;
        let Some(part) = self.next_part(held).await.map_err(of_origin)? else { return Ok(false) };
        let began = Instant::now();
        self.parts.context.count(|progress| progress.busy_threads += 1);
        let copied = self.copy(&part, held).await;
        self.parts.context.count(|progress| progress.busy_threads -= 1);
        self.host.row_finished(began.elapsed(), !self.handed_out.is_cancelled());
        copied.map(|()| true).map_err(|error| match (&part.after, &error.cause) {
            (Some(key), Cause::Row) => {
                let values = Vec::from_iter(key.iter().map(|cell| excerpt(&cell.text)));
                error.within(format!("after the key {}", values.join(", ")))
            }
            _ => error,
        })
    }

    async fn next_part(&self, held: &mut Held<'_>) -> Result<Option<Part>> {
        let (mut remaining, selection) = (self.remaining.lock().await, &self.parts.pair.origin.selection);
        let part = match (remaining.gaps.pop(), remaining.rest.clone()) {
            (None, Some(rest)) => {
                let found =
                    self.read(selection.last_key(rest.after.as_ref(), self.part_rows.load(Relaxed)), held).await?;
                remaining.cut(last_key(&found, &selection.order).await?)
            }
            (gap, _) => gap,
        };
        if remaining.is_empty() {
            self.handed_out.cancel();
        }
        Ok(part)
    }

    async fn copy(&self, part: &Part, held: &mut Held<'_>) -> Result<()> {
        let Parts { pair, loader, stage, signature, cursor_start, .. } = self.parts;
        self.request(held).await?;
        let range = pair.origin.selection.range(part.after.as_ref(), part.last.as_ref());
        let rows = self.read(range, held).await.map_err(of_origin)?;
        let count = rows.spool.rows();
        if let (None, Some(row_bytes)) = (self.parts.fixed_rows, rows.spool.bytes().checked_div(count)) {
            self.part_rows.store(rows_for(row_bytes), Relaxed);
        }
        let note =
            Note { signature: signature.clone(), cursor_start: cursor_start.clone(), part: part.clone(), rows: count };
        let note = serde_json::to_string(&note).map_err(std::io::Error::from)?;
        let staging = Some(Staging::Part { stage: stage.clone(), id: part.number.to_string(), note });
        let load = Load { table: self.parts.model(), staging, ..loader.shape(loader.target.load(rows)).await? };
        self.write(load).await.map_err(of_destination)?;
        self.count.fetch_add(1, Relaxed);
        self.count_rows(count);
        Ok(())
    }

    async fn write(&self, load: Load) -> Result<()> {
        let sink = &self.parts.loader.sink;
        let shared = self.shape.read().await;
        match sink.load(load.clone(), &self.context).await {
            Err(Error { cause: Cause::Column(_), .. }) => drop(shared),
            written => return written.map(drop),
        }
        let _alone = self.shape.write().await;
        self.parts.reshape(&load).await?;
        match self.parts.is_new {
            true => sink.load(load, &self.context).await.map(drop),
            false => Err(Error::of(Cause::ReadAgain, "the stage no longer has the table's shape")),
        }
    }

    fn count_rows(&self, more: u64) {
        let rows = self.rows.fetch_add(more, Relaxed) + more;
        let expected = self.parts.expected_rows.map(|expected| expected.max(rows));
        self.parts.context.count(|now| (now.rows_read, now.rows_done, now.rows_expected) = (rows, rows, expected));
    }

    /// Waits until the origin's limits allow a query.
    async fn request(&self, held: &mut Held<'_>) -> Result<()> {
        let mut request = std::pin::pin!(self.context.request(&self.parts.pair.origin.database.site.name));
        if held.is_some() {
            match tokio::time::timeout(LONGEST_IDLE, &mut request).await {
                Ok(requested) => return requested,
                Err(_) => self.give_up(held, "during a pause").await,
            }
        }
        request.await
    }

    async fn give_up(&self, held: &mut Held<'_>, when: &str) {
        let was_shared = lock(&self.shared_snapshot).take().is_some();
        if held.is_some() || was_shared {
            let message = format!("the snapshot was given up {when}, so later parts see the table as it is then");
            self.parts.context.info(&message);
        }
        if let Some(mut snapshot) = held.take() {
            snapshot.end().await;
        }
    }

    async fn read(&self, query: Query, held: &mut Held<'_>) -> Result<RowSet> {
        let (origin, shared) = (&self.parts.pair.origin, lock(&self.shared_snapshot).clone());
        let plainly = async |query| {
            origin.spooling().collect(&self.context, |output| origin.database.driver.read(query, output)).await
        };
        let first = match (&mut *held, shared) {
            (Some(snapshot), _) => {
                origin.spooling().collect(&self.context, |output| snapshot.read(query.clone(), output)).await
            }
            (None, snapshot @ Some(_)) => plainly(Query { snapshot, ..query.clone() }).await,
            (None, None) => return plainly(query).await,
        };
        match first {
            Err(error) if matches!(error.cause, Cause::Network | Cause::Refused(..)) => {
                self.give_up(held, &format!("after an error ({error})")).await;
                self.request(held).await?;
                plainly(query).await
            }
            read => read,
        }
    }
}
