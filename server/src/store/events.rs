//! The gateways' queues and failed events.

use std::collections::BTreeMap;

use anyhow::Result;
use heddle_model::{FailedEvent, Page, Time};
use heddle_runner::Event;
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, AssertSqlSafe};

use super::{Cell, Store, insert, set_meta};

const SHOWN_CHARS: u32 = 4_000;
const KEYS_PER_QUERY: usize = 1_000;
const LEFT_BEHIND: &str = "it was still queued when an earlier gateway of this name was deleted";

/// A change to one gateway's queue. All but `Accept` are idempotent.
pub enum Entry {
    /// With the listener's new state, if it has one.
    Accept(Vec<Event>, Option<String>),
    /// These events go to their destination together, under this load ID.
    Claim(Vec<u64>, String),
    Finish(Finished),
    /// Failed events, with the reason for the halt if they halt the gateway.
    Fail(Vec<Failure>, Option<String>),
    Replay(Vec<u64>),
    Discard(Vec<u64>),
    Hold(Option<Hold>),
    /// The gateway was deleted. Its queued events become failed ones, so a later gateway of its name does not run them.
    Abandon,
}

pub struct Finished {
    pub ids: Vec<u64>,
    /// How many of them a filter has dropped.
    pub filtered: u64,
    /// The key and the ID of each event that may have overtaken a failed one.
    pub keys: Vec<(String, u64)>,
}

pub struct Failure {
    pub id: u64,
    pub key: Option<String>,
    pub error: String,
}

/// Why a gateway waits for a user's Start.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    Stopped,
    Halted(String),
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub accepted: u64,
    pub processed: u64,
    pub filtered: u64,
    pub stored: u64,
    pub failed: u64,
    /// The highest ID among the processed events.
    pub last_processed: u64,
}

/// A failed event that can be replayed.
pub struct Replayable {
    pub id: u64,
    pub key: Option<String>,
    /// A later event with the same key that has been processed already.
    pub overtaken_by: Option<u64>,
}

/// What the entries of one commit do to one gateway as a whole.
#[derive(Default)]
struct Tally<'a> {
    accepted: Vec<&'a Event>,
    processed: u64,
    filtered: u64,
    last_processed: u64,
    /// The last finished event of each key.
    keys: BTreeMap<&'a str, u64>,
}

impl Finished {
    /// The highest ID, or 0 if a filter has dropped every event.
    pub fn last_processed(&self) -> u64 {
        self.ids.iter().copied().max().filter(|_| self.filtered < self.ids.len() as u64).unwrap_or(0)
    }
}

pub struct Queued {
    pub id: u64,
    pub received_at: Time,
    pub load_id: Option<String>,
    pub event: Event,
    /// A hash of the event's partition values, once the dispatcher has computed it. Equal keys keep their order.
    pub key: Option<u64>,
}

type QueuedRow = (i64, i64, Option<String>, String, String);

fn queued((id, received_at, load_id, place, body): QueuedRow) -> Queued {
    Queued {
        id: id as u64,
        received_at: Time(received_at),
        load_id,
        event: Event { body, place, ..Event::default() },
        key: None,
    }
}

/// An SQL condition for these IDs. A batch's IDs are usually consecutive, and a range is quicker than a list.
fn among(ids: &[u64]) -> String {
    match ids {
        [first, .., last] if ids.array_windows().all(|[id, next]| id.checked_add(1) == Some(*next)) => {
            format!("id between {} and {}", *first as i64, *last as i64)
        }
        // No ID is 0, which keeps the list from being empty.
        ids => format!("id in (0{})", ids.iter().map(|id| format!(",{}", *id as i64)).collect::<String>()),
    }
}

/// Runs a statement that ends in `where gateway = $1` on the events `ids`. Returns how many it affected.
async fn for_ids(
    connection: &mut AnyConnection,
    sql: &str,
    gateway: &str,
    ids: &[u64],
    text: Option<&str>,
) -> Result<u64> {
    let query = sqlx::query(AssertSqlSafe(format!("{sql} and {}", among(ids)))).persistent(false).bind(gateway);
    Ok(if let Some(text) = text { query.bind(text) } else { query }.execute(connection).await?.rows_affected())
}

async fn set_hold(connection: &mut AnyConnection, gateway: &str, hold: Option<&Hold>) -> Result<()> {
    let upsert = sqlx::query(
        "insert into gateways (name, accepted, processed, hold) values ($1, 0, 0, $2) on conflict (name) do update set hold = $2",
    );
    upsert.bind(gateway).bind(hold.map(serde_json::to_string).transpose()?).execute(connection).await?;
    Ok(())
}

/// Notes which failed events are older than a finished one with their key.
async fn note_overtaken(connection: &mut AnyConnection, gateway: &str, keys: &BTreeMap<&str, u64>) -> Result<()> {
    for some in Vec::from_iter(keys.keys()).chunks(KEYS_PER_QUERY) {
        let places = Vec::from_iter((2..some.len() + 2).map(|number| format!("${number}"))).join(", ");
        let select = sqlx::query_scalar(AssertSqlSafe(format!(
            "select distinct event_key from failed_events where gateway = $1 and overtaken_by is null and event_key in ({places})"
        )));
        let select = some.iter().fold(select.persistent(false).bind(gateway), |select, key| select.bind(**key));
        let found: Vec<String> = select.fetch_all(&mut *connection).await?;
        for (key, last) in found.iter().filter_map(|key| keys.get_key_value(key.as_str())) {
            let update = sqlx::query(
                "update failed_events set overtaken_by = $3 where gateway = $1 and event_key = $2 and overtaken_by is null and id < $3",
            );
            update.bind(gateway).bind(*key).bind(*last as i64).execute(&mut *connection).await?;
        }
    }
    Ok(())
}

async fn change(connection: &mut AnyConnection, gateway: &str, entry: &Entry, now: Time) -> Result<u64> {
    const DELETE: &str = "delete from events where gateway = $1";
    const DISCARD: &str = "delete from failed_events where gateway = $1";
    match entry {
        Entry::Accept(events, state) => {
            if let Some(state) = state {
                insert(connection, "listeners", ["gateway", "state"], 1, vec![[gateway.into(), state.as_str().into()]])
                    .await?;
            }
            Ok(events.len() as u64)
        }
        Entry::Claim(ids, load_id) => {
            for_ids(connection, "update events set turn = $2 where gateway = $1", gateway, ids, Some(load_id)).await
        }
        Entry::Finish(Finished { ids, .. }) => for_ids(connection, DELETE, gateway, ids, None).await,
        Entry::Fail(failures, halt) => {
            let keep = "insert into failed_events select gateway, id, received_at, $2, bytes, $3, place, body, $5, null \
                from events where gateway = $1 and id = $4";
            for Failure { id, key, error } in failures {
                let keep =
                    sqlx::query(keep).bind(gateway).bind(now.0).bind(error.replace('\0', "\\0")).bind(*id as i64);
                keep.bind(key.as_deref()).execute(&mut *connection).await?;
            }
            if let Some(why) = halt {
                set_hold(connection, gateway, Some(&Hold::Halted(why.clone()))).await?;
            }
            for_ids(connection, DELETE, gateway, &Vec::from_iter(failures.iter().map(|failure| failure.id)), None).await
        }
        Entry::Hold(hold) => set_hold(connection, gateway, hold.as_ref()).await.map(|()| 0),
        Entry::Abandon => {
            let keep = sqlx::query(
                "insert into failed_events select gateway, id, received_at, $2, bytes, $3, place, body, null, null \
                 from events where gateway = $1",
            );
            keep.bind(gateway).bind(now.0).bind(LEFT_BEHIND).execute(&mut *connection).await?;
            set_hold(connection, gateway, None).await?;
            Ok(sqlx::query(DELETE).bind(gateway).execute(connection).await?.rows_affected())
        }
        Entry::Replay(ids) => {
            let requeue = format!(
                "insert into events select gateway, id, {}, bytes, null, place, body from failed_events \
                 where gateway = $1 and bytes is not null",
                now.0
            );
            for_ids(connection, &requeue, gateway, ids, None).await?;
            for_ids(connection, &format!("{DISCARD} and bytes is not null"), gateway, ids, None).await
        }
        Entry::Discard(ids) => for_ids(connection, DISCARD, gateway, ids, None).await,
    }
}

/// Adds to a gateway's counters, and stores its new events under the next numbers.
async fn accept(connection: &mut AnyConnection, gateway: &str, tally: &Tally<'_>, now: Time) -> Result<()> {
    let count = sqlx::query_scalar(
        "insert into gateways (name, accepted, processed, filtered, last_processed) values ($1, $2, $3, $4, $5) \
         on conflict (name) do update set accepted = gateways.accepted + $2, processed = gateways.processed + $3, \
         filtered = gateways.filtered + $4, \
         last_processed = case when gateways.last_processed < $5 then $5 else gateways.last_processed end \
         returning accepted",
    );
    let events = &tally.accepted;
    let numbers = [events.len() as u64, tally.processed, tally.filtered, tally.last_processed];
    let count = numbers.into_iter().fold(count.bind(gateway), |count, number| count.bind(number as i64));
    let last: Vec<i64> = count.fetch_all(&mut *connection).await?;
    let (mut sound, mut flawed) = (Vec::new(), Vec::new());
    for (id, Event { body, place, flaw, .. }) in (last.iter().sum::<i64>() - events.len() as i64 + 1..).zip(events) {
        let [gateway, id, now, place]: [Cell; 4] = [gateway.into(), id.into(), now.0.into(), place.as_str().into()];
        match flaw {
            None => sound.push([gateway, id, now, (body.len() as i64).into(), place, body.as_str().into()]),
            Some(flaw) => {
                flawed.push([gateway, id, now.clone(), now, flaw.as_str().into(), place, body.as_str().into()])
            }
        }
    }
    insert(connection, "events", ["gateway", "id", "received_at", "bytes", "place", "body"], 2, sound).await?;
    insert(
        connection,
        "failed_events",
        ["gateway", "id", "received_at", "failed_at", "error", "place", "body"],
        2,
        flawed,
    )
    .await
}

impl Store {
    /// Commits all entries in one transaction, and returns how many events each affected.
    pub async fn enter(&self, entries: &[(&str, &Entry)], now: Time) -> Result<Vec<u64>> {
        let mut transaction = self.writer.begin().await?;
        let (mut counts, mut by_gateway) = (Vec::new(), BTreeMap::<&str, Tally<'_>>::new());
        for (gateway, entry) in entries {
            let count = change(&mut transaction, gateway, entry, now).await?;
            match entry {
                Entry::Accept(events, _) => by_gateway.entry(gateway).or_default().accepted.extend(events),
                Entry::Finish(finished) => {
                    let (tally, filtered) = (by_gateway.entry(gateway).or_default(), finished.filtered.min(count));
                    tally.processed += count - filtered;
                    tally.filtered += filtered;
                    tally.last_processed = tally.last_processed.max(finished.last_processed());
                    for (key, id) in &finished.keys {
                        tally.keys.entry(key).and_modify(|last| *last = *id.max(last)).or_insert(*id);
                    }
                }
                _ => {}
            }
            counts.push(count);
        }
        for (gateway, tally) in by_gateway {
            accept(&mut transaction, gateway, &tally, now).await?;
            note_overtaken(&mut transaction, gateway, &tally.keys).await?;
        }
        if self.lease.is_none() {
            return Ok(transaction.commit().await.map(|()| counts)?);
        }
        // PostgreSQL may commit and then lose the connection. A retry would store the events twice, so leave a mark.
        let mark = super::next_id(now).to_string();
        set_meta(&mut transaction, "last_entries", mark.clone()).await?;
        match transaction.commit().await {
            Err(error) if self.last_entries().await != Some(mark) => Err(error.into()),
            _ => Ok(counts),
        }
    }

    /// The mark of the last commit of entries. Retries until the database answers; if that takes long, the lease
    /// expires and this process ends.
    async fn last_entries(&self) -> Option<String> {
        loop {
            // The lock waits for a commit that is still under way.
            let select = sqlx::query_scalar("select value from meta where name = 'last_entries' for update");
            match select.fetch_optional(&self.writer).await {
                Ok(mark) => return mark,
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    }

    /// Writes `bytes` bytes and deletes them again, to learn whether the store has room.
    pub async fn try_writing(&self, bytes: usize) -> Result<()> {
        let mut connection = self.writer.acquire().await?;
        set_meta(&mut connection, "filler", "x".repeat(bytes)).await?;
        sqlx::query("delete from meta where name = 'filler'").execute(&mut *connection).await?;
        Ok(())
    }

    pub async fn event_totals(&self, gateway: &str) -> Result<Totals> {
        let select = sqlx::query_as(
            "select accepted, processed, filtered, last_processed, (select count(*) from events where gateway = $1), \
             (select count(*) from failed_events where gateway = $1) from gateways where name = $1",
        );
        let row: Option<(i64, i64, i64, i64, i64, i64)> = select.bind(gateway).fetch_optional(&self.readers).await?;
        let [accepted, processed, filtered, last_processed, stored, failed] =
            <[i64; 6]>::from(row.unwrap_or_default()).map(i64::unsigned_abs);
        Ok(Totals { accepted, processed, filtered, stored, failed, last_processed })
    }

    pub async fn hold(&self, gateway: &str) -> Result<Option<Hold>> {
        let select = sqlx::query_scalar("select hold from gateways where name = $1 and hold is not null");
        let hold: Option<String> = select.bind(gateway).fetch_optional(&self.readers).await?;
        Ok(hold.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// The IDs of the gateways that have a hold or queued events, deleted ones included.
    pub async fn unsettled_gateways(&self) -> Result<Vec<String>> {
        let select = sqlx::query_scalar(
            "select name from gateways where hold is not null or exists (select 1 from events where gateway = name)",
        );
        Ok(select.fetch_all(&self.readers).await?)
    }

    pub async fn replayable_events(&self, gateway: &str, ids: &[u64]) -> Result<Vec<Replayable>> {
        let select = sqlx::query_as(AssertSqlSafe(format!(
            "select id, event_key, overtaken_by from failed_events where gateway = $1 and bytes is not null and {} order by id",
            among(ids)
        )));
        let event = |(id, key, by): (i64, _, Option<i64>)| Replayable {
            id: id as u64,
            key,
            overtaken_by: by.map(i64::unsigned_abs),
        };
        Ok(select.persistent(false).bind(gateway).fetch_all(&self.readers).await?.into_iter().map(event).collect())
    }

    pub async fn listener_state(&self, gateway: &str) -> Result<Option<String>> {
        let select = sqlx::query_scalar("select state from listeners where gateway = $1");
        Ok(select.bind(gateway).fetch_optional(&self.readers).await?)
    }

    /// The next unclaimed events: at most `most`, and no more once their size has reached `bytes`.
    pub async fn queued_events(&self, gateway: &str, after: u64, most: usize, bytes: usize) -> Result<Vec<Queued>> {
        let select = sqlx::query_as(
            "select id, received_at, turn, place, body from events where gateway = $1 and turn is null and id > $2 and id <= (
                 select max(id) from (
                     select id, sum(bytes) over (order by id) - bytes as earlier from (
                         select id, bytes from events where gateway = $1 and turn is null and id > $2 order by id limit $3
                     ) as page
                 ) as summed where earlier < $4
             ) order by id",
        );
        let select = select.bind(gateway).bind(after as i64).bind(most as i64).bind(bytes as i64);
        Ok(select.fetch_all(&self.readers).await?.into_iter().map(queued).collect())
    }

    /// The events of the batches that were under way when the gateway last ended.
    pub async fn claimed_events(&self, gateway: &str) -> Result<Vec<Queued>> {
        let select = sqlx::query_as(
            "select id, received_at, turn, place, body from events where gateway = $1 and turn is not null order by id",
        );
        Ok(select.bind(gateway).fetch_all(&self.readers).await?.into_iter().map(queued).collect())
    }

    pub async fn failed_event_ids(&self, gateway: &str) -> Result<Vec<u64>> {
        let select = sqlx::query_scalar("select id from failed_events where gateway = $1 order by id");
        Ok(select.bind(gateway).fetch_all(&self.readers).await?.into_iter().map(i64::unsigned_abs).collect())
    }

    /// Oldest first.
    pub async fn failed_events(&self, gateway: &str, offset: u64, limit: u64) -> Result<Page<FailedEvent>> {
        let select = sqlx::query_as(AssertSqlSafe(format!(
            "select id, received_at, failed_at, bytes, error, place, substr(body, 1, {SHOWN_CHARS}) from failed_events \
             where gateway = $1 order by id limit $2 offset $3"
        )));
        let select = select.bind(gateway).bind(limit as i64).bind(i64::try_from(offset).unwrap_or(i64::MAX));
        let event = |(id, received_at, failed_at, bytes, error, place, body): (i64, i64, i64, Option<i64>, _, _, _)| {
            let (received_at, failed_at) = (Time(received_at), Time(failed_at));
            FailedEvent { id: id as u64, received_at, failed_at, place, error, body, replayable: bytes.is_some() }
        };
        let events = select.fetch_all(&self.readers).await?.into_iter().map(event).collect();
        Ok(Page::new(events, offset, self.event_totals(gateway).await?.failed))
    }
}
