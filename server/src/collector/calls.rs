//! What the server does for a piece of work on a collector.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::sync::Arc;

use heddle_engine::{Outcome, RowCounts};
use heddle_runner::{Keyring, RunSpec};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::block_in_place;

use super::protocol::{Answer, Call, Cargo, Definition, Down, End, Saved};
use crate::runtime::RemoteWork;

pub(super) const MAX_FORWARDED_BYTES: u64 = 64 << 30;
/// A checkpoint is read into memory.
const MAX_JSON_BYTES: u64 = 256 << 20;

/// Tells the collector what the work is, and from then on which row threads it has.
pub(super) async fn brief(work: Arc<RemoteWork>, knows_databases: bool, to: mpsc::Sender<Down>) {
    let (epoch, mut loans) = (work.epoch, work.granted.subscribe());
    let is_understood = |spec: &RunSpec| {
        knows_databases || !(spec.verifies || spec.pipeline.has_tables() || spec.pipeline.deletes().is_some())
    };
    match work.definition().await {
        Ok(spec) if !is_understood(&spec) => {
            let problem = format!("the collector `{}` is too old for this; upgrade it", work.collector());
            return drop(work.end(Outcome::Failed(problem), RowCounts::default()).await);
        }
        Ok(spec) => _ = to.send(Down::Definition { epoch, work: json!(Definition::of(spec, work.auto_from())) }).await,
        Err(error) => return drop(work.end(Outcome::Failed(format!("{error:#}")), RowCounts::default()).await),
    }
    while loans.changed().await.is_ok() {
        let all = loans.borrow_and_update().clone();
        let recalled = all.iter().filter(|(_, is_preempted)| **is_preempted).map(|(number, _)| *number).collect();
        _ = to.send(Down::Loans { epoch, granted: all.into_keys().collect(), recalled }).await;
    }
}

pub(super) async fn answer(work: Arc<RemoteWork>, call: Call, body: Option<(File, u64)>) -> Answer {
    let rejected = |message: &str| Answer::Rejected { message: message.to_owned() };
    match (call, body) {
        (Call::Request { source }, _) if work.sources().any(|own| own == source) => tokio::select! {
            () = work.host().request(&source) => Answer::Done,
            () = work.closed() => Answer::Stale,
        },
        (Call::Request { .. }, _) => rejected("its pipeline does not name that source"),
        (Call::FailedRows { after }, _) => match work.host().failed_rows(after).await {
            Ok(rows) => Answer::FailedRows { rows: rows.into_iter().map(Into::into).collect() },
            Err(message) => Answer::Later { message },
        },
        (Call::Deliver { cargo, bytes }, Some((file, length))) if length == bytes => {
            let most = if cargo == Cargo::Rows { MAX_FORWARDED_BYTES } else { MAX_JSON_BYTES };
            if length > most {
                return rejected(&format!("{length} bytes are more than the {most} that one delivery may have"));
            }
            // In a task of its own, since a load must end properly also when the connection does not.
            let taken = tokio::spawn(async move { take(&work, cargo, file).await });
            taken
                .await
                .map_or_else(|_| rejected("Heddle met an internal error"), |taken| taken.err().unwrap_or(Answer::Done))
        }
        (Call::Deliver { .. }, _) => Answer::Later { message: "the parts of a delivery did not all arrive".to_owned() },
    }
}

async fn take(work: &Arc<RemoteWork>, cargo: Cargo, mut body: File) -> Result<(), Answer> {
    fn read<T: DeserializeOwned>(body: File) -> Result<T, Answer> {
        block_in_place(|| serde_json::from_reader(BufReader::new(body))).map_err(|error| Answer::Rejected {
            message: format!("a delivery is malformed: {:.300}", error.to_string()),
        })
    }
    let later = |message| Answer::Later { message };
    let _guard = work.deliveries.lock().await;
    body.rewind().map_err(|error| later(error.to_string()))?;
    match cargo {
        Cargo::Checkpoint => work.host().save(read::<Saved>(body)?.into()).await.map_err(later),
        Cargo::Rows => {
            work.load_forwarded(body).await.map_err(|error| match error.is_transient() || work.is_closed() {
                true => later(error.to_string()),
                false => Answer::Rejected { message: error.to_string() },
            })
        }
        Cargo::End => {
            let End { outcome, rows, field } = read(body)?;
            field.into_iter().for_each(|field| work.host().blame(field));
            work.end(outcome, rows).await.map_err(|error| later(format!("{error:#}")))
        }
    }
}

/// Takes a token from the keyring, or gives it back.
pub(super) async fn about_token(
    keyring: Option<std::sync::Arc<dyn Keyring>>,
    key: String,
    given: Option<Option<String>>,
) -> Answer {
    const MAX_BYTES: usize = 64 << 10;
    let is_sound = key.len() == 64 && given.iter().flatten().all(|token| token.len() <= MAX_BYTES);
    let Some(keyring) = keyring.filter(|_| is_sound) else {
        return Answer::Rejected { message: "that is no token".to_owned() };
    };
    let done = match given {
        None => keyring.take(&key).await.map(|token| Answer::Token { token }),
        Some(new) => keyring.give_back(&key, new.as_deref()).await.map(|()| Answer::Done),
    };
    done.unwrap_or_else(|error| match error.is_transient() {
        true => Answer::Later { message: error.message },
        false => Answer::Rejected { message: error.message },
    })
}
