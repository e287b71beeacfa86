//! DataIn while its writer is held in the middle of a bulk.

use std::path::PathBuf;

use heddle_model::{BulkQueue, BulkReport, BulkStatus, ChangeTotals, RunStatus};
use reqwest::{Method, StatusCode};
use serde_json::json;

use crate::on_both_stores;
use crate::support::topology::{discovery, feed};
use crate::support::{Postgres, Server, StoreKind, sqlite_value, until};

on_both_stores!(a_run_ends_before_its_bulks_and_a_kill_applies_none_twice);

/// Keeps the writer from inserting relationships, which come after a bulk's CIs.
enum Obstacle {
    Trigger(PathBuf),
    Lock(Postgres),
}

impl Obstacle {
    async fn in_new_server(store: StoreKind) -> (Server, Self) {
        let mut server = Server::prepare(StoreKind::Sqlite, &[]).await;
        let mut obstacle = match store {
            StoreKind::Sqlite => Self::Trigger(server.path("data/topology.db")),
            StoreKind::Postgres => Self::Lock(Postgres::new().await),
        };
        if let Self::Lock(postgres) = &obstacle {
            server.arguments.extend(["--database".to_owned(), postgres.url.clone()]);
        }
        server.restart().await;
        server.apply(discovery()).await;
        let trigger = "create trigger streaming before insert on relationships
                       begin select count(*) from cis, cis as b, cis as c, cis as d; end";
        obstacle.run(trigger, "begin; lock table relationships in exclusive mode").await;
        (server, obstacle)
    }

    async fn run(&mut self, for_sqlite: &str, for_postgres: &str) {
        match self {
            Self::Trigger(file) => rusqlite::Connection::open(file).unwrap().execute_batch(for_sqlite).unwrap(),
            Self::Lock(postgres) => postgres.run(for_postgres).await,
        }
    }

    async fn holds_the_writer(&mut self) -> bool {
        match self {
            Self::Trigger(file) => {
                let connection = rusqlite::Connection::open(file).unwrap();
                connection.execute_batch("pragma busy_timeout = 0; begin immediate; rollback").is_err()
            }
            Self::Lock(postgres) => {
                let waiters = "select count(*) from pg_locks where not granted and relation = 'relationships'::regclass
                               and database = (select oid from pg_database where datname = current_database())";
                postgres.count(waiters).await > 0
            }
        }
    }

    /// Returns how many CIs are stored.
    async fn remove(mut self) -> i64 {
        self.run("drop trigger streaming", "rollback").await;
        match &mut self {
            Self::Trigger(file) => sqlite_value(file, "select count(*) from cis"),
            Self::Lock(postgres) => postgres.count("select count(*) from cis").await,
        }
    }
}

/// CIs and relationships that were created, and those that were merged.
fn created_and_merged(bulks: &[BulkReport]) -> (u64, u64) {
    let counts = || bulks.iter().map(|bulk| bulk.counts);
    let created = counts().map(|counts| counts.cis_created + counts.relationships_created).sum();
    (created, counts().map(|counts| counts.cis_merged + counts.relationships_merged).sum())
}

async fn a_run_ends_before_its_bulks_and_a_kill_applies_none_twice(store: StoreKind) {
    let (mut server, mut obstacle) = Obstacle::in_new_server(store).await;
    server.write("data/feed.csv", &feed(4_000, 12));
    let run = server.ended(server.start_run("pipelines/discover").await).await;
    let queued = ChangeTotals { bulks: 5, sent: 100_000, applied: 0, failed: 0 };
    assert_eq!((run.status, run.changes), (RunStatus::Succeeded, Some(queued)), "{run:?}");
    until("the writer to be in a bulk", async || obstacle.holds_the_writer().await.then_some(())).await;
    assert_eq!(server.get::<BulkReport>("/topology/bulks/1").await.status, BulkStatus::Applying);

    // Edits, triggers and readers go on meanwhile.
    server.put("/triggers/other", json!({})).await;
    server
        .put(
            "/pipelines/other",
            json!({"trigger": "other", "from": {"source": "warehouse", "query": "select 1 as one"}}),
        )
        .await;
    assert_eq!(server.ended(server.start_run("triggers/other").await).await.status, RunStatus::Succeeded);
    assert_eq!(server.graph_size().await, (0, 0));

    server.kill();
    assert_eq!(obstacle.remove().await, 0);
    server.restart().await;
    assert_eq!(created_and_merged(&server.bulks_of(run.id).await), (100_000, 0));
    assert_eq!(server.run(run.id).await.changes, Some(ChangeTotals { applied: 100_000, ..queued }));

    let again = server.ended(server.start_run("pipelines/discover").await).await;
    assert_eq!(created_and_merged(&server.bulks_of(again.id).await), (0, 100_000));
    assert_eq!(server.graph_size().await, (52_000, 48_000));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bulk_that_was_committed_but_not_logged_is_not_applied_again() {
    let mut server = super::server_with_types(StoreKind::Sqlite).await;
    let log = rusqlite::Connection::open(server.path("data/datain.db")).unwrap();
    log.execute_batch("create trigger full before update on bulks begin select raise(abort, 'no room'); end").unwrap();
    let bulk = json!({"cis": [{"ref": "h", "type": "host", "attributes": {"name": "db1"}}, {"type": "host"}]});
    let id = server.post::<BulkReport>("/topology/bulks", bulk).await.id;
    let error = until("the writer's error", async || server.get::<BulkQueue>("/topology/queue").await.error).await;
    assert!(error.contains("no room"), "{error}");
    server.kill();
    log.execute_batch("drop trigger full").unwrap();
    server.restart().await;
    let report = server.bulk_ended(id).await;
    assert_eq!(
        (report.counts.cis_created, report.counts.cis_merged, report.errors.len(), report.ids.len()),
        (1, 0, 1, 1)
    );
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_queue_answers_429_and_holds_an_enrichment_back() {
    let (server, obstacle) = Obstacle::in_new_server(StoreKind::Postgres).await;
    let bulk = json!({"cis": [{"ref": "h", "type": "host", "attributes": {"name": "db1"}}],
                      "relationships": [{"type": "uses", "from": "h", "to": "h"}]});
    let mut queued = Vec::new();
    for _ in 0..server.get::<BulkQueue>("/topology/queue").await.max_bulks {
        queued.push(server.post::<BulkReport>("/topology/bulks", bulk.clone()).await.id);
    }
    let refused = server.request(Method::POST, "/topology/bulks").json(&bulk).send().await.unwrap();
    assert_eq!(
        (refused.status(), refused.headers().contains_key("retry-after")),
        (StatusCode::TOO_MANY_REQUESTS, true)
    );

    server.write("data/feed.csv", &feed(1, 1));
    let [cancelled, patient] =
        [server.start_run("pipelines/discover").await, server.start_run("pipelines/discover").await];
    until("the rows to be read", async || (server.run(cancelled).await.rows_read == 1).then_some(())).await;
    server.stop_run(cancelled, "cancel").await;
    let cancelled = server.ended(cancelled).await;
    assert_eq!((cancelled.status, cancelled.changes), (RunStatus::Cancelled, None));
    assert!(!server.run(patient).await.status.has_ended());

    obstacle.remove().await;
    for id in queued.into_iter().step_by(50) {
        assert_eq!(server.bulk_ended(id).await.status, BulkStatus::Applied);
    }
    assert_eq!(server.ended(patient).await.status, RunStatus::Succeeded);
    assert_eq!(created_and_merged(&server.bulks_of(patient).await), (3, 0));
    server.finish().await;
}
