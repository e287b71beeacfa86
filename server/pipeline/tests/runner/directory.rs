//! Watched folders, and the readings of the machine.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::{Bench, many_rows};

fn watch(glob: &str) -> Value {
    json!({"from": {"source": "files", "directory": glob, "settle": "50ms"}, "steps": [{"set": {"file": "meta.file"}}]})
}

#[tokio::test]
async fn each_file_is_read_once_and_only_when_it_is_complete() {
    let bench = Bench::new();
    let job = bench.job(watch("*"));
    let mut copying = std::fs::File::create(bench.path("files/slow.csv")).unwrap();
    copying.write_all(b"id\n1\n2").unwrap();
    bench.file("upload.csv.part", "id\n30\n");
    bench.file("a.csv", "id\n40\n");
    let running = bench.start_job(job.clone(), Default::default());
    running.until_rows(1, 0).await;
    // It settles after the two that are unfinished would have.
    bench.file("b.jsonl", "{\"id\": 50}");
    running.until_rows(2, 0).await;
    copying.write_all(b"0\n").unwrap();
    drop(copying);
    running.until_rows(4, 0).await;

    let host = running.stop().await.next_run();
    bench.rename("upload.csv.part", "upload.csv");
    bench.file("c.csv", "id\n60\n");
    let running = bench.start_job(job, host);
    running.until_rows(2, 0).await;
    running.stop().await;
    let rows = ["1|slow.csv", "20|slow.csv", "30|upload.csv", "40|a.csv", "50|b.jsonl", "60|c.csv"];
    assert_eq!(bench.sql("select id, file from t order by id").await, rows);
}

#[tokio::test]
async fn a_broken_file_gives_no_rows_blocks_no_other_and_is_read_once_it_is_mended() {
    let bench = Bench::new();
    bench.file("a.csv", many_rows(3_000) + "3001,\"never closed\n");
    bench.file("b.csv", "id,name\n5000,b\n");
    let running = bench.start(watch("*.csv"));
    running.until_rows(1, 1).await;
    let kept = running.host.failed().remove(0);
    assert!(kept.error.contains("a.csv") && kept.error.contains("quote"), "{}", kept.error);
    bench.file("a.csv", many_rows(3_001));
    running.until_rows(3_002, 1).await;
    running.stop().await;
    assert_eq!(bench.sql("select count(*), count(distinct id) from t").await, ["3002|3002"]);
}

#[tokio::test]
async fn the_machine_is_measured_at_an_interval() {
    let bench = Bench::new();
    let running = bench.start(json!({"from": {"source": "system", "every": "200ms"}}));
    crate::support::until(async || running.host.counts()[1] >= 2).await;
    running.stop().await;
    let sound = "select count(*) >= 2, count(distinct time) = count(*), \
        min(cpu_percent between 0 and 100 and memory_used between 1 and memory_total and json_valid(disks)) from t";
    assert_eq!(bench.sql(sound).await, ["1|1|1"]);
}
