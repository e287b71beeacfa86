//! Random histories of a whole database: deletes, changes of shape and kills between parts, while the origin is written.
//!
//! A row whose `id` ends in 0 belongs to the writer, which is busy during most runs. The others change only between
//! runs, so it is known exactly what a copy must have of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use heddle_model::{Run, RunStatus};
use reqwest::Method;
use serde_json::{Value, json};

use super::plan::{Blow, Fault, Point, Sequel};
use super::trap::Trap;
use crate::support::{Database, Engine, Server, until};

/// `children` refer to `parents`. `notes` has a key of text and a number, and no cursor. `marks` has no key.
const TABLES: [&str; 4] = ["parents", "children", "notes", "marks"];
const NOW: &str = "current_timestamp";

type Rows = BTreeSet<String>;

struct World {
    random: Rng,
    server: Server,
    trap: Trap,
    origin: Database,
    copy: Database,
    /// Of each table, besides `id`.
    columns: BTreeMap<&'static str, Vec<String>>,
    last_id: u32,
    marks_deletes: bool,
}

/// Returns how many runs went on from parts that a fault had left.
pub async fn live_through(seed: u64) -> u32 {
    let mut random = Rng::with_seed(seed);
    let engines = [Engine::Postgres, Engine::Mariadb, Engine::Sqlite];
    let (server, trap) = (Server::start().await, Trap::new());
    let mut origin = Database::create(engines[seed as usize % 3], server.folder.path()).await;
    let copy = Database::create(engines[seed as usize / 3 % 3], server.folder.path()).await;
    let time = if origin.engine == Engine::Mariadb { "datetime(6)" } else { "timestamp" };
    origin
        .run(&format!(
            "create table parents (id int primary key, code varchar(20) not null unique, amount int, changed {time});
             create table children (id int primary key, parent int not null, amount int, changed {time},
                 foreign key (parent) references parents (id));
             create table notes (shelf varchar(9) not null, id int not null, amount int, primary key (shelf, id));
             create table marks (id int, amount int)"
        ))
        .await;

    let (mut place, mut relay) = (copy.place.clone(), None);
    if let Some(address) = copy.place.split(['@', '/']).nth(3).filter(|_| copy.engine != Engine::Sqlite) {
        let (own, task) = trap.relay(Arc::new(Mutex::new(address.to_owned())), true).await;
        (place, relay) = (place.replace(address, &own), Some(task));
    }
    let marks_deletes = random.u8(..4) == 0;
    let pipeline = json!({
        "from": {"source": "origin", "tables": ["*"], "cursor": random.bool().then_some("changed"), "part_rows": 7},
        "to": {"source": "copy", "constraints": random.bool(), "deletes": marks_deletes.then_some("mark")},
        "threads": random.u8(1..4), "retries": 2, "retry_delay": "10ms",
    });
    eprintln!("Seed {seed}: {:?} to {:?}, {pipeline}", origin.engine, copy.engine);
    let sources = json!({"origin": origin.source(), "copy": copy.engine.source(&place)});
    server.apply(json!({"sources": sources, "pipelines": {"p": pipeline}})).await;

    let columns = [&["code"][..], &["parent"], &["shelf"], &[]]
        .map(|own| ["amount"].iter().chain(own).map(|name| name.to_string()).collect());
    let columns = TABLES.into_iter().zip(columns).collect();
    let mut world = World { random, server, trap, origin, copy, columns, last_id: 0, marks_deletes };
    world.insert(45).await;
    let mut resumed = 0;
    for _ in 0..3 {
        resumed += u32::from(world.run(true).await);
        for _ in 0..4 {
            world.change().await;
        }
    }
    world.run(false).await;
    let verified = world.server.post::<Run>("/pipelines/p/verify", Value::Null).await;
    let verified = world.server.ended(verified.id).await;
    assert_eq!(verified.status, RunStatus::Succeeded, "{:?}", verified.error);
    assert!(!world.server.log().contains("panicked"));
    relay.inspect(|relay| relay.abort());
    resumed
}

/// A parent, its child, a note and a mark. The keys of the notes are skewed.
fn insertion(id: u32) -> String {
    let shelf = ["a", "a", "a", "a", "B", "é", "z z"][id as usize % 7];
    format!(
        "insert into parents (id, code, amount, changed) values ({id}, 'c{id}', 0, {NOW});
         insert into children (id, parent, amount, changed) values ({id}, {id}, 0, {NOW});
         insert into notes (shelf, id, amount) values ('{shelf}', {id}, 0); insert into marks (id, amount) values ({id}, 0);"
    )
}

fn deletion(condition: &str) -> String {
    TABLES.iter().rev().map(|table| format!("delete from {table} where {condition};")).collect()
}

fn edit(table: &str, condition: &str) -> String {
    let touch = if TABLES[..2].contains(&table) { format!(", changed = {NOW}") } else { String::new() };
    format!("update {table} set amount = amount + 1{touch} where {condition};")
}

async fn write_until(is_done: &AtomicBool, origin: &mut Database, mut random: Rng) {
    while !is_done.load(Relaxed) {
        let id = 10 * random.u32(1..9);
        let own = format!("id = {id}");
        let statements = match random.u8(..3) {
            0 => deletion(&own),
            1 => deletion(&own) + &insertion(id),
            _ => edit(TABLES[random.usize(..4)], &own),
        };
        let begin = if origin.engine == Engine::Sqlite { "begin immediate" } else { "begin" };
        origin.run(&format!("{begin}; {statements} commit")).await;
        // Leaves the cores to the others.
        tokio::time::sleep(std::time::Duration::from_millis(15)).await;
    }
}

impl World {
    async fn insert(&mut self, count: u32) {
        let ids = (self.last_id + 1..=self.last_id + count).filter(|id| id % 10 != 0);
        self.origin.run(&format!("begin; {} commit", String::from_iter(ids.map(insertion)))).await;
        self.last_id += count;
    }

    async fn change(&mut self) {
        let (table, count) = (TABLES[self.random.usize(..4)], self.random.u32(2..15));
        let some = format!("id % 10 <> 0 and id % 11 = {}", self.random.u8(..11));
        let columns = self.columns.get_mut(table).unwrap();
        let sql = match self.random.u8(..8) {
            0 => return self.insert(count).await,
            1 => edit(table, &some),
            2 | 3 => deletion(&some),
            // A new row takes the unique value of one that has gone.
            4 => {
                let Some(gone) = self.origin.rows(&format!("select id, code from parents where {some}")).await.pop()
                else {
                    return;
                };
                let (id, code) = gone.split_once('|').unwrap();
                self.origin.run(&deletion(&format!("id = {id}"))).await;
                self.insert(2).await;
                let newest = self.origin.row("select max(id) from parents where id % 10 <> 0").await;
                format!("update parents set code = '{code}', changed = {NOW} where id = {newest}")
            }
            // No cursor moves.
            5 => {
                columns.push(format!("extra_{}", self.random.u32(..)));
                format!(
                    "alter table {table} add column {0} int; update {table} set {0} = id * 3",
                    columns.last().unwrap()
                )
            }
            6 => {
                let widen = match self.origin.engine {
                    Engine::Postgres => format!("alter table {table} alter column amount type bigint;"),
                    Engine::Sqlite => String::new(),
                    _ => format!("alter table {table} modify amount bigint;"),
                };
                widen + &edit(table, &some).replace("+ 1", "+ 5000000000")
            }
            _ => match columns.pop_if(|name| name.starts_with("extra_")) {
                Some(name) => format!("alter table {table} drop column {name}"),
                None => return,
            },
        };
        self.origin.run(&sql).await;
    }

    /// The rows of each table. Nothing for one that is not there, or lacks a column.
    async fn rows(&mut self, of_copy: bool, condition: &str) -> Vec<Option<Rows>> {
        let mut all = Vec::new();
        for table in TABLES {
            let is_marked = of_copy && self.marks_deletes && table != "marks";
            let (columns, unmarked) =
                (self.columns[table].join(", "), if is_marked { "_deleted_at is null" } else { "true" });
            let query = format!("select id, {columns} from {table} where {condition} and {unmarked}");
            let rows = if of_copy { &mut self.copy } else { &mut self.origin }.try_rows(&query).await;
            let distinct = rows.clone().map(Rows::from_iter);
            assert_eq!(rows.map(|rows| rows.len()), distinct.as_ref().map(Rows::len), "{table} has a row twice");
            all.push(distinct);
        }
        all
    }

    /// Returns whether it went on from an earlier attempt's parts.
    async fn run(&mut self, is_disturbed: bool) -> bool {
        let known = if is_disturbed { "id % 10 <> 0" } else { "true" };
        let (wanted, old) = (self.rows(false, known).await, self.rows(true, known).await);
        let point = match self.random.u8(..3) {
            _ if self.copy.engine == Engine::Sqlite => Point::Look(self.random.u32(..40)),
            0 => Point::Message(self.random.u32(..400)),
            _ => Point::Part(self.random.u32(1..12)),
        };
        let blow = [Blow::KillServer, Blow::KillServer, Blow::Cut, Blow::Cancel][self.random.usize(..4)];
        if is_disturbed {
            self.trap.arm(Fault { point, blow, arrivals: 0, sequel: Sequel::NewRun });
        }
        let (is_done, random) = (AtomicBool::new(!is_disturbed), self.random.fork());
        let mut writer = Database::open(self.origin.engine, &self.origin.place).await;
        let run = async {
            let first = self.server.start_run("pipelines/p").await;
            let (trap, server) = (&self.trap, &self.server);
            let has_sprung = async || trap.passes(Point::Look).is_some() || trap.has_sprung();
            until("the trap", async || {
                (has_sprung().await || server.run(first).await.status.has_ended()).then_some(())
            })
            .await;
            match blow {
                Blow::KillServer if trap.has_sprung() => self.server.kill(),
                Blow::Cancel => drop(server.call(Method::POST, &format!("/runs/{first}/cancel"), Value::Null).await),
                _ => {}
            }
            let has_struck = self.trap.has_sprung();
            self.trap.release();
            if has_struck && blow == Blow::KillServer {
                self.check_each_is_old_or_new(&old, &wanted).await;
                self.server.restart().await;
            }
            let mut run = self.server.ended(first).await;
            if has_struck && run.status != RunStatus::Succeeded {
                self.check_each_is_old_or_new(&old, &wanted).await;
                let again = self.server.post::<Run>(&format!("/runs/{first}/rerun"), json!({})).await;
                run = self.server.ended(again.id).await;
            }
            is_done.store(true, Relaxed);
            run
        };
        let (run, ()) = tokio::join!(run, write_until(&is_done, &mut writer, random));
        let log = self.server.get::<Value>(&format!("/runs/{}/logs?limit=1000", run.id)).await["items"].to_string();
        assert_eq!(run.status, RunStatus::Succeeded, "after {blow:?} at {point:?}: {:?}\n{log}", run.error);
        assert_eq!(self.rows(true, known).await, wanted, "after {blow:?} at {point:?}\n{log}");
        log.contains("going on after")
    }

    /// A table gets all of its new rows at once. Those that have gone may go before or after, also at once.
    async fn check_each_is_old_or_new(&mut self, old: &[Option<Rows>], new: &[Option<Rows>]) {
        for (((now, old), new), table) in
            self.rows(true, "id % 10 <> 0").await.into_iter().zip(old).zip(new).zip(TABLES)
        {
            let (Some(now), Some(old), Some(new)) = (now, old, new) else { continue };
            let ids = |rows: &Rows| Rows::from_iter(rows.iter().map(|row| row.split('|').next().unwrap().to_owned()));
            let gone = &ids(old) - &ids(new);
            let stays = |rows: &Rows| {
                Rows::from_iter(rows.iter().filter(|row| !gone.contains(row.split('|').next().unwrap())).cloned())
            };
            assert!(stays(&now) == stays(old) || stays(&now) == *new, "{table} is neither old nor new: {now:?}");
            assert!(ids(&now).is_superset(&gone) || ids(&now).is_disjoint(&gone), "{table} has lost only some rows");
        }
    }
}
