//! Files that are followed line by line.

use std::fs;
use std::io::Write;
use std::ops::RangeInclusive;

use flate2::Compression;
use flate2::write::GzEncoder;
use heddle_runner::{Cursor, RunSpec};
use serde_json::{Value, json};

use crate::support::{Bench, Recorder, until, with};

fn tail(glob: &str) -> Value {
    json!({"source": "files", "tail": glob})
}

pub fn lines(numbers: RangeInclusive<u32>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}

/// The program of that name gives the copy the file's time; libraries do not.
fn gzip(bench: &Bench, name: &str, keeps_time: bool) {
    let path = bench.path("files").join(name);
    let mut packed = GzEncoder::new(fs::File::create(path.with_added_extension("gz")).unwrap(), Compression::fast());
    packed.write_all(&fs::read(&path).unwrap()).unwrap();
    let packed = packed.finish().unwrap();
    if keeps_time {
        packed.set_modified(path.metadata().unwrap().modified().unwrap()).unwrap();
    }
    fs::remove_file(path).unwrap();
}

/// Adds lines to `app.log`, as if so many seconds ago.
fn write(bench: &Bench, numbers: RangeInclusive<u32>, age: u64) {
    bench.append("app.log", lines(numbers));
    let time = std::time::SystemTime::now() - std::time::Duration::from_secs(age);
    fs::File::open(bench.path("files/app.log")).unwrap().set_modified(time).unwrap();
}

fn table(bench: &Bench) -> String {
    bench
        .sqlite("data/warehouse.db", "select line from t order by rowid")
        .iter()
        .map(|line| format!("{line}\n"))
        .collect()
}

#[tokio::test]
async fn a_half_written_line_waits_for_its_end_and_earlier_rows_stay() {
    let bench = Bench::new();
    bench.run(json!({"from": bench.csv("line\nline 1\n")})).await;
    let spec = bench.spec(json!({"from": tail("app.log")}));
    let running = bench.start_job(spec.clone(), Default::default());
    bench.append("app.log", b"\xef\xbb\xbfline 2\r\nli");
    running.until_rows(1, 0).await;
    assert_eq!(running.host.offsets(), "app.log:11");

    let running = bench.start_job(spec, running.stop().await.next_run());
    bench.append("app.log", "ne 3\nline 4\nline");
    running.until_rows(2, 0).await;
    running.stop().await;
    assert_eq!(table(&bench), lines(1..=4));
}

#[tokio::test]
async fn every_line_arrives_once_through_rotations_whether_it_runs_or_is_down() {
    type Rotation = fn(&Bench);
    let rotations: [Rotation; 6] = [
        |bench| {
            bench.rename("app.log", "app.log.1");
            gzip(bench, "app.log.1", true);
        },
        |bench| {
            fs::copy(bench.path("files/app.log"), bench.path("files/app.log-20260131")).unwrap();
            bench.file("app.log", "");
            gzip(bench, "app.log-20260131", false);
        },
        |bench| bench.rename("app.log", "app.log.1"),
        |bench| bench.rename("app.log", "app-2026-01-31.old"),
        |bench| bench.rename("app.log", "unrelated"),
        |bench| {
            fs::copy(bench.path("files/app.log"), bench.path("files/app.log.1")).unwrap();
            bench.file("app.log", "");
        },
    ];
    for (kind, (rotate, is_down)) in rotations.iter().flat_map(|rotate| [(rotate, false), (rotate, true)]).enumerate() {
        let bench = Bench::new();
        let spec = bench.spec(json!({"from": tail("app.log")}));
        bench.append("app.log", lines(1..=3));
        let mut running = bench.start_job(spec.clone(), Default::default());
        running.until_rows(3, 0).await;
        let write = || {
            bench.append("app.log", lines(4..=5));
            rotate(&bench);
            bench.append("app.log", lines(6..=20));
        };
        if is_down {
            let host = running.stop().await;
            write();
            running = bench.start_job(spec, host);
        } else {
            write();
        }
        running.until_rows(20, 0).await;
        bench.append("app.log", lines(21..=21));
        running.until_rows(21, 0).await;
        running.stop().await;
        assert_eq!(table(&bench), lines(1..=21), "rotation {kind}");
    }
}

#[tokio::test]
async fn a_file_that_was_truncated_and_refilled_past_the_offset_is_read_from_its_start() {
    let bench = Bench::new();
    let spec = bench.spec(json!({"from": tail("app.log")}));
    bench.append("app.log", lines(1..=3));
    let running = bench.start_job(spec.clone(), Default::default());
    running.until_rows(3, 0).await;
    let host = running.stop().await;
    // A line of the new content ends exactly at the old offset.
    bench.file("app.log", lines(4..=9));
    let running = bench.start_job(spec, host);
    running.until_rows(9, 0).await;
    running.stop().await;
    assert_eq!(table(&bench), lines(1..=9));
}

#[tokio::test]
async fn a_file_that_came_and_went_while_it_was_down_is_read_and_older_rotations_are_not() {
    let bench = Bench::new();
    let spec = bench.spec(json!({"from": tail("app.log")}));
    let write = |numbers, age| write(&bench, numbers, age);
    write(90..=99, 40);
    bench.rename("app.log", "app.log.9");
    write(1..=2, 30);
    let running = bench.start_job(spec.clone(), Default::default());
    running.until_rows(2, 0).await;
    let host = running.stop().await;
    bench.rename("app.log", "app.log.2");
    write(3..=4, 20);
    bench.rename("app.log", "app.log.1");
    write(5..=6, 10);
    let running = bench.start_job(spec, host);
    running.until_rows(6, 0).await;
    running.stop().await;
    assert_eq!(table(&bench), lines(1..=6));
}

#[tokio::test]
async fn a_glob_takes_new_files_and_rows_know_their_file_and_collector() {
    let bench = Bench::allowing(Some(Vec::new()));
    let steps = json!([{"set": {"place": "meta.collector ~ '/' ~ meta.file"}}]);
    let spec = bench.spec(json!({"from": tail("*.jsonl"), "steps": steps, "to": {"source": "local"}}));
    bench.append("a.jsonl", "{\"id\": 1}\n");
    let running = bench.start_job(RunSpec { collector: Some("plant-1".to_owned()), ..spec }, Default::default());
    running.until_rows(1, 0).await;
    bench.append("b.txt", "{\"id\": 9}\n");
    bench.append("b.jsonl", "{\"id\": 2, \"more\": true}\n");
    running.until_rows(2, 0).await;
    assert_eq!(running.stop().await.offsets(), "a.jsonl:10, b.jsonl:24");
    assert_eq!(
        bench.sqlite("local.db", "select id, place, more from t"),
        ["1|plant-1/a.jsonl|NULL", "2|plant-1/b.jsonl|1"]
    );
}

#[tokio::test]
async fn a_line_that_cannot_be_read_is_kept_and_blocks_none_behind_it() {
    let bench = Bench::new();
    let long = format!("{{\"id\": \"{}\"}}\n", "x".repeat(5 << 20));
    bench.append("in.jsonl", [&b"{\"id\": 1}\n{\"id\": \n\xff\xfe\n"[..], long.as_bytes(), b"{\"id\": 2}\n"].concat());
    let running = bench.start(json!({"from": tail("in.jsonl")}));
    running.until_rows(2, 3).await;
    bench.append("in.jsonl", "{\"id\": \"three\"}\n{\"id\": 4}\n");
    running.until_rows(3, 4).await;
    let host = running.stop().await;
    assert_eq!(host.failed_numbers(), [2, 3, 4, 6]);
    assert!(
        host.failed()[2].error.contains("line 4 is longer than the limit of 1 MiB"),
        "{:?}",
        host.failed()[2].error
    );
    assert_eq!(bench.sql("select id from t").await, ["1", "2", "4"]);
}

#[tokio::test]
async fn a_csv_file_keeps_its_header_and_a_quoted_line_break_waits_for_the_closing_quote() {
    let bench = Bench::new();
    let spec = bench.spec(json!({"from": with(tail("in.csv"), json!({"encoding": "windows-1252"}))}));
    bench.append("in.csv", b"id;name\r\n1;Zo\xeb\r\n2;\"two\r\n");
    let running = bench.start_job(spec.clone(), Default::default());
    running.until_rows(1, 0).await;
    let running = bench.start_job(spec, running.stop().await);
    bench.append("in.csv", "lines\"\r\n\r\n3;a;b\r\n4;four\r\n");
    running.until_rows(3, 1).await;
    assert!(running.stop().await.failed()[0].error.contains("line 6"));
    assert_eq!(bench.sql("select * from t").await, ["1|Zoë", "2|two\r\nlines", "4|four"]);
}

#[tokio::test]
async fn a_user_can_set_the_offset_and_a_preview_waits_for_nothing() {
    let bench = Bench::new();
    let pipeline = json!({"from": tail("app.log")});
    assert_eq!(bench.preview(pipeline.clone(), 5).await.unwrap().warnings, ["nothing has arrived yet"]);
    bench.append("app.log", lines(1..=4));
    assert_eq!(bench.preview(pipeline.clone(), 3).await.unwrap().rows.len(), 3);

    let from = |value: &str| {
        let cursor = Cursor { column: String::new(), value: value.to_owned(), details: None };
        bench.start_job(RunSpec { cursor: Some(cursor), ..bench.spec(pipeline.clone()) }, Default::default())
    };
    assert!(from("14").fail().await.1.to_string().contains("as in `app.log:1024`"));
    let running = from("app.log:14");
    until(async || running.host.offsets() == "app.log:28").await;
    running.stop().await;
    assert_eq!(table(&bench), lines(3..=4));
}

#[tokio::test]
async fn generations_that_were_gzipped_while_it_was_down_are_read_once_and_in_order() {
    for (glob, is_from_the_release) in [("app.log", false), ("app.log*", false), ("*.log", true)] {
        let bench = Bench::new();
        let spec = bench.spec(json!({"from": tail(glob)}));
        let rotate = |name| {
            bench.rename("app.log", name);
            gzip(&bench, name, true);
        };
        write(&bench, 90..=99, 60);
        rotate("app.log.9");
        write(&bench, 1..=2, 50);
        let running = bench.start_job(spec.clone(), Default::default());
        running.until_rows(2, 0).await;
        let mut saved = running.stop().await.saved();
        if is_from_the_release {
            let cursor = saved.cursor.as_mut().unwrap();
            let mut details: Value = serde_json::from_str(cursor.details.as_ref().unwrap()).unwrap();
            details["offsets"].as_object_mut().unwrap().remove("knows_archives").unwrap();
            details["offsets"]["files"][0].as_object_mut().unwrap().remove("length").unwrap();
            details["offsets"]["since"] = json!(0);
            cursor.details = Some(details.to_string());
            // It has read this one, and a library has packed it since.
            bench.file("other.log.1", lines(80..=89));
            gzip(&bench, "other.log.1", false);
            let packed = fs::File::open(bench.path("files/other.log.1.gz")).unwrap();
            packed.set_modified(packed.metadata().unwrap().created().unwrap()).unwrap();
            bench.rename("app.log.9.gz", "elsewhere");
        }
        // More than one micro-batch.
        write(&bench, 3..=20_010, 40);
        rotate("app.log.3");
        write(&bench, 20_011..=20_012, 30);
        rotate("app.log.2");
        write(&bench, 20_013..=20_014, 20);
        bench.rename("app.log", "app.log.1");
        write(&bench, 20_015..=20_016, 10);

        // It dies after the first of them.
        let host = Recorder::after(saved);
        *host.half_saves_left.lock().unwrap() = Some(5);
        let (host, _) = bench.start_job(spec.clone(), host).fail().await;
        let running = bench.start_job(spec.clone(), Recorder::after(host.saved()));
        running.until_rows(20_016, 0).await;
        let host = running.stop().await;
        gzip(&bench, "app.log.1", false);
        write(&bench, 20_017..=20_017, 0);
        let running = bench.start_job(spec, host);
        running.until_rows(20_017, 0).await;
        write(&bench, 20_018..=20_018, 0);
        running.until_rows(20_018, 0).await;
        assert_eq!(*running.stop().await.warnings.lock().unwrap(), [""; 0], "{glob}");
        assert!(table(&bench) == lines(1..=20_018), "{glob}");
    }
}

#[tokio::test]
async fn a_file_that_has_gone_while_it_was_down_is_named_with_what_is_lost() {
    let bench = Bench::new();
    let spec = bench.spec(json!({"from": tail("app.log")}));
    write(&bench, 1..=2, 0);
    let running = bench.start_job(spec.clone(), Default::default());
    running.until_rows(2, 0).await;
    let host = running.stop().await;
    write(&bench, 3..=4, 0);
    fs::remove_file(bench.path("files/app.log")).unwrap();
    write(&bench, 5..=5, 0);
    let running = bench.start_job(spec, host);
    running.until_rows(3, 0).await;
    let host = running.stop().await;
    assert!(host.has_warned("app.log was deleted") && host.has_warned("after line 2 (byte 14) are lost"));
}
