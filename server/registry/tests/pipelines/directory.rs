//! Watched folders, and the readings of the machine.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use heddle_runner::{Cursor, RunSpec};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::support::{Bench, many_rows, until};

fn watch(glob: &str) -> Value {
    json!({"from": {"source": "files", "directory": glob, "settle": "50ms"}, "steps": [{"set": {"file": "meta.file"}}]})
}

#[tokio::test]
async fn each_file_is_read_once_and_only_when_it_is_complete() {
    let bench = Bench::new();
    let spec = bench.spec(watch("*"));
    let mut copying = std::fs::File::create(bench.path("files/slow.csv")).unwrap();
    copying.write_all(b"id\n1\n2").unwrap();
    bench.file("upload.csv.part", "id\n30\n");
    bench.file("a.csv", "id\n40\n");
    let running = bench.start_job(spec.clone(), Default::default());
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
    let running = bench.start_job(spec, host);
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
async fn after_thousands_of_files_each_is_still_read_once() {
    let bench = Bench::new();
    let spec = bench.spec(watch("**/*.csv"));
    fs::create_dir(bench.path("older")).unwrap();
    fs::write(bench.path("older/a.csv"), "id\n0\n").unwrap();
    (1..=5_100).for_each(|id| _ = bench.file(&format!("{id}.csv"), format!("id\n{id}\n")));
    let running = bench.start_job(spec.clone(), Default::default());
    running.until_rows(5_100, 0).await;
    let host = running.stop().await;

    fs::rename(bench.path("older"), bench.path("files/older")).unwrap();
    for (touched, renamed) in [("1", "2"), ("5099", "5100")] {
        fs::File::open(bench.path(&format!("files/{touched}.csv"))).unwrap().set_modified(SystemTime::now()).unwrap();
        bench.rename(&format!("{renamed}.csv"), &format!("was {renamed}.csv"));
    }
    fs::hard_link(bench.path("files/3.csv"), bench.path("files/link.csv")).unwrap();
    // A new drop with the same bytes, and a file that is written again.
    bench.file("4.csv.part", "id\n4\n");
    bench.rename("4.csv.part", "4.csv");
    bench.file("5.csv", "id\n-5\n");
    let running = bench.start_job(spec, host);
    running.until_rows(5_103, 0).await;
    bench.file("last.csv", "id\n9999\n");
    running.until_rows(5_104, 0).await;
    running.stop().await;
    assert_eq!(bench.sql("select id from t where rowid > 5100 order by id").await, ["-5", "0", "4", "9999"]);
}

#[tokio::test]
async fn it_goes_on_from_the_offsets_of_version_0_1() {
    let bench = Bench::new();
    let changed = |name: &str| {
        let file = bench.path("files").join(name).metadata().unwrap();
        file.ctime() * 1_000_000_000 + file.ctime_nsec()
    };
    let version = |name: &str| {
        let file = bench.path("files").join(name).metadata().unwrap();
        xxh3_64(format!("{name}\0{} {}", file.len(), file.mtime() * 1_000_000_000 + file.mtime_nsec()).as_bytes())
    };
    bench.sqlite("data/warehouse.db", "create table t (id integer, file text)");
    bench.file("forgotten.csv", "id\n1\n");
    // The clock of a file system moves in steps.
    until(async || bench.file("listed.csv", "id\n2\n").is_object() && changed("listed.csv") > changed("forgotten.csv"))
        .await;
    bench.file("claimed.csv", "id\n3\n");
    bench.file("new.csv", "id\n4\n");
    let read = BASE64_STANDARD.encode(version("listed.csv").to_le_bytes());
    let offsets = json!({"read": read, "floor": changed("forgotten.csv"), "claim": [version("claimed.csv")], "count": 2, "last": "listed.csv"});
    let details =
        json!({"number": 2, "offsets": offsets, "begun": {"load_id": "a#1", "last_number": 3, "position": null}});
    let cursor = Cursor { column: "directory".to_owned(), value: String::new(), details: Some(details.to_string()) };
    let running = bench.start_job(RunSpec { cursor: Some(cursor), ..bench.spec(watch("*.csv")) }, Default::default());
    running.until_rows(2, 0).await;
    for (id, name) in (5..).zip(["forgotten.csv", "listed.csv", "claimed.csv"]) {
        bench.file(&format!("{id}.csv"), format!("id\n{id}\n"));
        running.until_rows(id - 2, 0).await;
        bench.rename(name, &format!("moved {name}"));
    }
    bench.file("8.csv", "id\n8\n");
    running.until_rows(6, 0).await;
    running.stop().await;
    assert_eq!(bench.sql("select id from t order by id").await, ["3", "4", "5", "6", "7", "8"]);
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

#[tokio::test]
async fn a_file_that_grows_gives_only_its_new_rows() {
    let bench = Bench::new();
    let spec = bench.spec(watch("*"));
    bench.file("a.csv", "id,name\n1,a\n1,a\nbad,row,here\n2,b");
    bench.file("b.jsonl", "{\"id\": 10}\n");
    let running = bench.start_job(spec.clone(), Default::default());
    running.until_rows(4, 1).await;
    bench.append("b.jsonl", "{\"id\": 10}\n{\"id\": 11}\n");
    running.until_rows(6, 1).await;

    // Across a restart, and past a time at which it cannot be read.
    let running = bench.start_job(spec, running.stop().await);
    bench.append("a.csv", "\n3,\"c");
    running.until_rows(6, 2).await;
    bench.append("a.csv", "\"\n4,d");
    running.until_rows(8, 2).await;
    bench.append("a.csv", "one\n");
    running.until_rows(9, 2).await;
    assert!(running.stop().await.has_warned("the last row of a.csv was not whole"));
    let rows = ["1|a", "1|a", "2|b", "3|c", "4|d", "4|done", "10|NULL", "10|NULL", "11|NULL"];
    assert_eq!(bench.sql("select id, name from t order by id, name").await, rows);
}
