//! Large tables, which are read in parts.

use heddle_model::{Run, RunStatus};
use serde_json::{Value, json};

use super::{Replica, numbered, table};
use crate::support::Engine::{self, Postgres};
use crate::support::{Collector, Database, Server, until};

#[tokio::test(flavor = "multi_thread")]
async fn skewed_text_and_composite_keys_are_cut_into_parts() {
    for (from, to) in Engine::ALL.into_iter().zip(Engine::ALL.into_iter().rev()) {
        let text = |id: i64| format!("{}{id}", ["a", "B", "é", "''", " ", "ß", "%"][id as usize % 7]);
        let values = |row: &dyn Fn(i64) -> String| Vec::from_iter((1..=60).map(row)).join(", ");
        let schema = format!(
            "create table skewed (id bigint primary key); insert into skewed values {};
             create table words (word varchar(9) primary key); insert into words values {};
             create table pairs (day date, word varchar(9), amount decimal(9, 2), primary key (day, word, amount));
             insert into pairs values {}",
            values(&|id| format!("({})", (id - 9).pow(9))),
            values(&|id| format!("('{}')", text(id))),
            values(&|id| format!("('2024-01-0{}', '{}', {id}.25)", 1 + id / 50, text(id % 9))),
        );
        let mut replica = Replica::new(from, to, &schema).await;
        (replica.pipeline()["from"]["part_rows"], replica.pipeline()["threads"]) = (json!(7), json!(3));
        for run in ["1", "3"] {
            assert_eq!(replica.run_and_verify(), 180, "{from:?}");
            let log = crate::support::Finished::of(
                crate::support::heddle(replica.project.folder.path()).args(["logs", run, "--data", "data"]),
            );
            assert_eq!(log.out.matches("read in 9 parts").count(), 3, "{from:?}: {log:?}");
        }
    }
}

/// A server with the pipeline `p`, whose origin lets a read of the row 25 wait until the test unlocks 1.
async fn held_at_25(threads: u32) -> (Server, Database, Database) {
    let server = Server::start().await;
    let mut origin = Database::create(Postgres, server.folder.path()).await;
    let copy = Database::create(Postgres, server.folder.path()).await;
    let gate = "create function gate(id int) returns boolean language plpgsql as $$ begin
        if id = 25 then perform pg_advisory_xact_lock_shared(1); end if; return true; end $$;";
    origin.run(&(table(Postgres, "items") + &numbered("items", 1..=60) + gate)).await;
    let pipeline = json!({
        "from": {"source": "origin", "tables": ["items"], "part_rows": 5}, "to": {"source": "copy"},
        "tables": {"items": {"where": "gate(id)", "deletes": "delete"}}, "threads": threads, "retries": 1, "retry_delay": "10ms",
    });
    server
        .apply(json!({"sources": {"origin": origin.source(), "copy": copy.source()}, "pipelines": {"p": pipeline}}))
        .await;
    assert_eq!(server.ended(server.start_run("pipelines/p").await).await.rows_written, 60);
    origin.run("update items set name = 'second'; select pg_advisory_lock(1)").await;
    (server, origin, copy)
}

async fn until_held(origin: &mut Database) {
    let waiting = "select 1 from pg_stat_activity where datname = current_database() and wait_event = 'advisory'";
    until("the read of row 25", async || origin.rows(waiting).await.pop()).await;
}

async fn log_of(server: &Server, run: &Run) -> String {
    server.get::<Value>(&format!("/runs/{}/logs", run.id)).await.to_string()
}

const NAMES: &str = "select name, count(*) from items group by 1";

#[tokio::test(flavor = "multi_thread")]
async fn parts_share_a_snapshot_and_readers_see_the_old_rows_until_all_are_there() {
    let (server, mut origin, mut copy) = held_at_25(3).await;
    let id = server.start_run("pipelines/p").await;
    until_held(&mut origin).await;
    assert_eq!(copy.row("select count(*) from items where name like 'name %'").await, "60");
    origin.run("update items set name = 'third'; select pg_advisory_unlock(1)").await;
    assert_eq!(server.ended(id).await.status, RunStatus::Succeeded);
    assert_eq!(copy.row(NAMES).await, "second|60");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_costs_one_part_and_the_log_says_that_the_snapshot_went() {
    let (mut server, mut origin, mut copy) = held_at_25(1).await;
    let id = server.start_run("pipelines/p").await;
    until_held(&mut origin).await;
    server.kill();
    origin.run("update items set name = 'third'; select pg_advisory_unlock(1)").await;
    server.restart().await;
    let run = server.ended(id).await;
    assert_eq!((run.status, run.rows_written), (RunStatus::Succeeded, 60));
    assert_eq!(copy.rows(&format!("{NAMES} order by 1")).await, ["second|20", "third|40"]);
    assert!(
        log_of(&server, &run)
            .await
            .contains("after 4 parts that an earlier attempt copied, whose snapshot was given up")
    );
    assert_eq!(copy.row("select count(*) from pg_tables where tablename ~ '^_heddle_parts_'").await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_closes_is_left_alone_in_the_middle_of_a_table() {
    let (server, mut origin, mut copy) = held_at_25(1).await;
    let id = server.start_run("pipelines/p").await;
    until_held(&mut origin).await;
    let mut closed = origin.source();
    let [from, to] = [-1, 1]
        .map(|hours| (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours)).strftime("%H:%M").to_string());
    closed["windows"] = json!([{"from": from, "to": to, "max_threads": 0}]);
    server.put("/sources/origin", closed).await;
    origin.run("select pg_advisory_unlock(1)").await;
    let table = until("the window to hold it back", async || {
        server.elements(id).await.into_iter().find(|one| one.held_back.is_some())
    })
    .await;
    assert!(table.rows_read <= 25, "{table:?}");
    server.put("/sources/origin", origin.source()).await;
    assert_eq!(server.ended(id).await.status, RunStatus::Succeeded);
    assert_eq!(copy.row(NAMES).await, "second|60");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_copies_tables_and_a_rerun_takes_only_those_that_failed() {
    let server = Server::start().await;
    let _collector = Collector::prepare(&server.url, "a", &["--label", "edge"]).online(&server).await;
    let mut origin = Database::create(Postgres, server.folder.path()).await;
    let mut copy = Database::create(Engine::Mariadb, server.folder.path()).await;
    origin.run(&String::from_iter(["a", "b"].map(|name| table(Postgres, name) + &numbered(name, 1..=20)))).await;
    copy.run("create table b (id int)").await;
    let from = json!({"source": "origin", "tables": ["*"], "part_rows": 6, "cursor": "changed"});
    let pipelines = json!({
        "p": {"trigger": "t", "labels": ["edge"], "from": from, "to": {"source": "copy"}, "threads": 2},
        "next": {"trigger": "t", "after": ["p"], "task": {"source": "copy", "sql": "create table done as select count(*) as n from b"}},
    });
    let sources = json!({"origin": origin.source(), "copy": copy.source()});
    server.apply(json!({"sources": sources, "triggers": {"t": {}}, "pipelines": pipelines})).await;
    let first = server.ended(server.start_run("triggers/t").await).await;
    assert_eq!((first.status, first.rows_written, first.elements.skipped), (RunStatus::Failed, 20, 1));

    copy.run("drop table b").await;
    let again = server.post::<Run>(&format!("/runs/{}/rerun", first.id), json!({"failed_elements": true})).await;
    assert_eq!(server.ended(again.id).await.status, RunStatus::Succeeded);
    let elements = server.elements(again.id).await;
    assert_eq!(Vec::from_iter(elements.iter().map(|one| &*one.name)), ["next", "p", "p/public.b"]);
    assert_eq!(elements[2].attempts[0].collector.as_deref(), Some("a"));
    assert_eq!(copy.row("select n from done").await, "20");
}
