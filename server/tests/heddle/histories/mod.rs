//! Succeeded means that every row is there, once: random histories against the real binary and real databases.
//!
//! One seed picks a [`plan::Setup`] and what then happens to it. A [`model::Model`] that knows nothing of cursors or
//! receipts says what the destination must hold. `HEDDLE_SEEDS=0..1000` runs other seeds, as `scripts/histories` does.

mod database;
mod model;
mod plan;
mod replicas;
mod trap;
mod world;

use std::panic::AssertUnwindSafe;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::FutureExt;
use futures_util::future::join_all;

use self::database::Servers;
use self::plan::{Blow, Destination, Fault, Mode, Place, Point, Sequel, Setup, Step, ThreadPlan};
use self::world::World;
use crate::support::Engine;

/// Most of a history's time is spent waiting for a process.
const SIDE_BY_SIDE: usize = 4;

/// Lives through the history of each seed, and returns the sum of what they return.
async fn each_seed(usual: &str, history: impl AsyncFn(u64, &Servers) -> u32) -> u32 {
    let seeds = std::env::var("HEDDLE_SEEDS").unwrap_or(usual.to_owned());
    let (first, end) = seeds.split_once("..").expect("HEDDLE_SEEDS is a range, such as 0..1000");
    let seeds = Mutex::new(first.parse::<u64>().unwrap()..end.parse().unwrap());
    let (failed, sum) = (Mutex::new(Vec::new()), AtomicU32::new(0));
    let next_seed = || seeds.lock().unwrap().next();
    let work = async || {
        let servers = Servers::new().await;
        while let Some(seed) = next_seed() {
            match AssertUnwindSafe(history(seed, &servers)).catch_unwind().await {
                Ok(count) => _ = sum.fetch_add(count, Ordering::Relaxed),
                Err(_) => {
                    eprintln!("Seed {seed} failed");
                    failed.lock().unwrap().push(seed);
                }
            }
        }
    };
    join_all((0..SIDE_BY_SIDE).map(|_| work())).await;
    assert_eq!(failed.into_inner().unwrap(), [0u64; 0], "these seeds failed");
    sum.into_inner()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_row_arrives_once_whatever_happens() {
    let history = async |seed, servers: &Servers| {
        let plan = ThreadPlan::of(seed);
        eprintln!("Seed {seed}: {plan:?}");
        World::live_through(&plan, servers).await
    };
    eprintln!("{} faults struck", each_seed("0..40", history).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn so_does_each_of_many_rows_on_the_fast_paths() {
    let history = async |seed, servers: &Servers| World::live_through(&ThreadPlan::large(seed), servers).await;
    assert!(each_seed("0..12", history).await > 0, "no fault struck");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_of_a_database_follows_it_whatever_happens() {
    let resumed = each_seed("0..9", async |seed, _| replicas::live_through(seed).await).await;
    eprintln!("{resumed} runs went on from earlier parts");
    assert!(resumed > 0, "no fault fell between two parts");
}

/// Appends by a cursor. `rows` arrive before the run that is struck, and ten more before its next attempt.
async fn strike_once(destination: Destination, place: Place, rows: u64, point: Point, blow: Blow) {
    let (origin, mode, cursor) = (Engine::Sqlite, Mode::Append, Some("id"));
    let setup = Setup { origin, destination, mode, cursor, place, retries: 1, threads: 1, is_large: false };
    let fault = Fault { point, blow, arrivals: 10, sequel: Sequel::NewRun };
    let steps = vec![Step::Insert(5), Step::Run(None), Step::Insert(rows), Step::Run(Some(fault)), Step::Run(None)];
    assert_eq!(World::live_through(&ThreadPlan { setup, steps }, &Servers::new().await).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_receipt_of_an_empty_load_does_not_stand_for_later_rows() {
    for (engine, blow) in [(Engine::Postgres, Blow::Cut), (Engine::Mariadb, Blow::KillServer)] {
        strike_once(Destination::Table(engine), Place::Server, 0, Point::AfterCommit, blow).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restarted_collector_that_has_read_more_rows_is_not_taken_for_a_repeat() {
    for (answer, blow) in [(0, Blow::KillCollector), (1, Blow::KillCollector), (1, Blow::TerminateCollector)] {
        strike_once(Destination::Warehouse(Engine::Sqlite), Place::Collector, 5, Point::Answer(answer), blow).await;
    }
}
