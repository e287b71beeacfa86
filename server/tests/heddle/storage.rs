//! Backups, a full disk, a store from the future, and history that grows old.

use std::fs;
use std::path::Path;
use std::process::Command;

use heddle_model::{AuditEntry, Page, RunStatus};
use reqwest::Method;
use serde_json::json;

use crate::support::{Finished, Postgres, Server, StoreKind, Traffic, heddle, sqlite_value, until};

crate::on_both_stores!(a_backup_taken_under_load_restores_whole, a_newer_store_is_refused_untouched);

/// With the embedded warehouse, and a source that has a secret.
async fn under_load(server: &Server, database: &Postgres) -> Traffic {
    let mut tables = Traffic::tables(database);
    tables["settings"] = json!({});
    tables["pipelines"]["one"] = json!({"from": {"source": "dw", "query": "select 1 as n"}});
    server.apply(tables).await;
    let traffic = Traffic::to(server);
    traffic.flows().await;
    traffic
}

fn events_in(data: &Path) -> Vec<i64> {
    serde_json::from_str(&sqlite_value::<String>(&data.join("warehouse.db"), "select json_group_array(n) from events"))
        .unwrap()
}

async fn a_backup_taken_under_load_restores_whole(store: StoreKind) {
    let (server, database) = (Server::prepare(store, &[]).await.started().await, Postgres::new().await);
    let traffic = under_load(&server, &database).await;
    let (before, folder) = (traffic.acknowledged(), server.path("backup").display().to_string());
    let taken = server.cli(&[&["backup", &folder], &server.home()[..]].concat());
    assert_eq!(taken.code, 0, "{taken:?}");
    traffic.flows().await;
    traffic.stop().await;
    assert!(server.cli(&[&["backup", &folder], &server.home()[..]].concat()).err.contains("File exists"));

    let mut restored = Server::prepare(store, &[]).await;
    let restore = || Finished::of(heddle(restored.folder.path()).args(["restore", &folder]).args(restored.home()));
    let whole = fs::read(server.path("backup/warehouse.db")).unwrap();
    fs::write(server.path("backup/warehouse.db"), vec![7; whole.len()]).unwrap();
    assert!(restore().err.contains("warehouse.db is damaged"));
    fs::write(server.path("backup/warehouse.db"), whole).unwrap();
    assert_eq!(restore().code, 0);
    assert!(restore().err.contains("restore into an empty folder"));

    restored.restart().await;
    restored.has_all(&before, async || events_in(&restored.path("data"))).await;
    assert_eq!(restored.ended(restored.start_run("pipelines/one").await).await.status, RunStatus::Succeeded);
    restored.finish().await;
    server.finish().await;
}

async fn a_newer_store_is_refused_untouched(store: StoreKind) {
    const FUTURE: &str = "insert into _datain_migrations (version, description, success, checksum, execution_time)
        select version + 1, description, success, checksum, 0 from _datain_migrations";
    let (mut server, mut database) = (Server::prepare(StoreKind::Sqlite, &[]).await, Postgres::new().await);
    let is_postgres = matches!(store, StoreKind::Postgres);
    server.arguments.extend(["--database".to_owned(), database.url.clone()].into_iter().filter(|_| is_postgres));
    server.restart().await;
    server.terminate();
    server.exit_code().await;
    match is_postgres {
        true => database.run(FUTURE).await,
        false => rusqlite::Connection::open(server.path("data/datain.db")).unwrap().execute_batch(FUTURE).unwrap(),
    }
    let files = || ["heddle", "topology", "datain"].map(|name| fs::read(server.path(&format!("data/{name}.db"))).ok());
    let (before, refused) = (files(), Finished::of(&mut server.command()));
    assert!(refused.code == 2 && refused.err.contains("from a newer Heddle"), "{refused:?}");
    assert!(files() == before);
    assert!(!is_postgres || database.count("select epoch from lease").await == 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_gives_errors_and_work_resumes_when_there_is_room() {
    let (mut server, database) = (Server::prepare(StoreKind::Sqlite, &[]).await, Postgres::new().await);
    fs::create_dir(server.path("data")).unwrap();
    let mut on_a_small_disk = Command::new("unshare");
    on_a_small_disk.args([
        "-rm",
        "sh",
        "-c",
        r#"mount -t tmpfs -o size=64m small data && exec "$@""#,
        "-",
        env!("CARGO_BIN_EXE_heddle"),
    ]);
    on_a_small_disk.args(&server.arguments).envs(server.environment.clone()).current_dir(&server.folder);
    server.launch(on_a_small_disk);
    server.until_active().await;
    let traffic = under_load(&server, &database).await;
    let data = Path::new("/proc").join(server.pid().to_string()).join("cwd/data");

    let mut filler = fs::File::create(data.join("filler")).unwrap();
    let is_refused = async || {
        _ = std::io::copy(&mut std::io::repeat(1), &mut filler);
        let event = server.offer("intake", json!({"n": -fastrand::i64(1..)})).await;
        (event == 503 && server.call(Method::POST, "/topology/bulks", json!({"cis": []})).await.0 == 503).then_some(())
    };
    until("events and bulks to be refused", is_refused).await;
    let large = json!({"from": {"source": "dw", "query": format!("select 1 -- {}", "x".repeat(100_000))}});
    let (status, refusal) = server.call(Method::PUT, "/pipelines/large", large).await;
    assert!(status == 503 && refusal["detail"].as_str().unwrap().contains("store"), "{refusal}");
    assert!(server.health().await == 503 && server.log().contains("disk is full"));

    filler.set_len(0).unwrap();
    traffic.flows().await;
    until("the server to be well", async || (server.health().await == 200).then_some(())).await;
    let acknowledged = traffic.stop().await;
    assert_eq!(server.gateway("intake", |status| status.queued + status.active == 0).await.failed, 0);
    // SQLite follows links, and so cannot be led to the server's view of the folder.
    let copies = async || {
        let binary =
            ["-t", &server.pid().to_string(), "-U", "-m", "-w", "--preserve-credentials", env!("CARGO_BIN_EXE_heddle")]
                .map(str::to_owned);
        let taken = Finished::of(Command::new("nsenter").args(binary).args(["backup", "--data", "data", "copies"]));
        assert_eq!(taken.code, 0, "{taken:?}");
        events_in(&server.path("copies"))
    };
    server.has_all(&acknowledged, copies).await;
    for name in ["heddle", "topology", "datain", "warehouse"] {
        assert_eq!(sqlite_value::<String>(&server.path(&format!("copies/{name}.db")), "pragma integrity_check"), "ok");
    }
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn old_runs_and_audit_entries_are_forgotten() {
    let server = Server::start().await;
    server.put("/triggers/t", json!({})).await;
    for _ in 0..3 {
        server.ended(server.start_run("triggers/t").await).await;
    }
    let age = "update runs set ended_at = ended_at - 3 * 86400000 where id <> 2;
        update audit set id = id - 3 * 86400000000 where body like '%\"run\"%'";
    rusqlite::Connection::open(server.path("data/heddle.db")).unwrap().execute_batch(age).unwrap();
    server.put("/settings", json!({"keep_days": 2})).await;
    until("the entries to go", async || (server.get::<Page<AuditEntry>>("/audit").await.total == 2).then_some(()))
        .await;
    assert_eq!(Vec::from_iter(server.runs().await.iter().map(|run| run.id)), [3, 2], "the last numbers the next");
    server.finish().await;
}
