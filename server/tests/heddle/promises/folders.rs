//! A server's folder and a collector's as a kill has left them, with rows that the server has yet to get.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{pinning, releases};
use crate::collectors::{has_each_once, lines, tailing};
use crate::support::{Collector, Server, StoreKind, sqlite_value, until};

/// Where a collector keeps its own files.
const STATE: &str = "state";

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    let files = from.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    // These are made anew.
    for file in files.filter(|file| !file.to_string_lossy().ends_with("-shm") && !file.ends_with("lock")) {
        fs::copy(&file, to.join(file.file_name().unwrap())).unwrap();
    }
}

async fn pin(folder: &Path) {
    let (mut server, mut tables) = (Server::start().await, tailing(json!({})));
    tables["settings"] = json!({"keep_days": 100_000});
    server.apply(tables).await;
    let mut collector = Collector::start(&server, "a").await;
    collector.append("app.log", &lines(1..=5));
    server.order("j", "start").await;
    has_each_once(&server, 5).await;
    let outbox = collector.path(STATE).join("outbox.db");
    let count = |query| sqlite_value::<i64>(&outbox, query);
    until("an empty outbox", async || (count("select count(*) from items") == 0).then_some(())).await;
    server.kill();
    collector.append("app.log", &lines(6..=10));
    until("rows in the outbox", async || {
        (count("select count(*) from items where cargo like '%rows%'") > 0).then_some(())
    })
    .await;
    collector.kill();
    // Smaller without their logs.
    for file in ["heddle.db", "warehouse.db", "topology.db", "datain.db"]
        .map(|name| server.path("data").join(name))
        .iter()
        .chain([&outbox])
    {
        sqlite_value::<i64>(file, "pragma wal_checkpoint(truncate)");
    }

    copy_files(&server.path("data"), &folder.join("server"));
    copy_files(&collector.path(STATE), &folder.join("collector"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_of_each_release_goes_on_with_the_rows_that_its_collector_kept() {
    if let Some(folder) = pinning() {
        return pin(&folder).await;
    }
    for release in releases() {
        let server = Server::prepare(StoreKind::Sqlite, &[]).await;
        copy_files(&release.join("server"), &server.path("data"));
        let server = server.started().await;
        let collector = Collector::prepare(&server.url, "a", &[]);
        copy_files(&release.join("collector"), &collector.path(STATE));
        let collector = collector.online(&server).await;
        // The log itself is not there, so these can only be from the outbox.
        has_each_once(&server, 10).await;
        collector.append("app.log", &lines(11..=12));
        has_each_once(&server, 12).await;
        server.job("j", "active green on a").await;
    }
}
