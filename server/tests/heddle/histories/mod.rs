//! Succeeded means that every row is there, once: random histories against the real binary and real databases.
//!
//! One seed picks a [`plan::Setup`] and what then happens to it. A [`model::Model`] that knows nothing of cursors or
//! receipts says what the destination must hold. `HEDDLE_SEEDS=0..1000` runs other seeds, as `scripts/histories` does.

mod database;
mod model;
mod plan;
mod trap;
mod world;

use std::panic::AssertUnwindSafe;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::FutureExt;
use futures_util::future::join_all;

use self::database::Servers;
use self::plan::{Blow, Destination, Engine, Fault, Mode, Place, Plan, Point, Sequel, Setup, Step};
use self::world::World;

/// Most of a history's time is spent waiting for a process.
const SIDE_BY_SIDE: usize = 4;

#[tokio::test(flavor = "multi_thread")]
async fn every_row_arrives_once_whatever_happens() {
    let seeds = std::env::var("HEDDLE_SEEDS").unwrap_or("0..40".to_owned());
    let (first, end) = seeds.split_once("..").expect("HEDDLE_SEEDS is a range, such as 0..1000");
    let seeds = Mutex::new(first.parse::<u64>().unwrap()..end.parse().unwrap());
    let (failed, faults) = (Mutex::new(Vec::new()), AtomicU32::new(0));
    let next_seed = || seeds.lock().unwrap().next();
    let work = async || {
        let servers = Servers::new().await;
        while let Some(seed) = next_seed() {
            let plan = Plan::of(seed);
            match AssertUnwindSafe(World::live_through(&plan, &servers)).catch_unwind().await {
                Ok(struck) => _ = faults.fetch_add(struck, Ordering::Relaxed),
                Err(_) => {
                    eprintln!("Seed {seed} failed: {plan:?}");
                    failed.lock().unwrap().push(seed);
                }
            }
        }
    };
    join_all((0..SIDE_BY_SIDE).map(|_| work())).await;
    let (failed, faults) = (failed.into_inner().unwrap(), faults.into_inner());
    eprintln!("{faults} faults struck");
    assert_eq!(failed, [0u64; 0], "these seeds failed");
}

/// Appends by a cursor. `rows` arrive before the run that is struck, and ten more before its next attempt.
async fn strike_once(destination: Destination, place: Place, rows: u64, point: Point, blow: Blow) {
    let (origin, mode, cursor) = (Engine::Sqlite, Mode::Append, Some("id"));
    let setup = Setup { origin, destination, mode, cursor, place, retries: 1, threads: 1 };
    let fault = Fault { point, blow, arrivals: 10, sequel: Sequel::NewRun };
    let steps = vec![Step::Insert(5), Step::Run(None), Step::Insert(rows), Step::Run(Some(fault)), Step::Run(None)];
    assert_eq!(World::live_through(&Plan { setup, steps }, &Servers::new().await).await, 1);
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
