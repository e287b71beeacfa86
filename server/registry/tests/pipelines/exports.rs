//! Files as destinations, and gzip in both directions.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::databases::Bench;
use crate::support::{many_rows, with};

fn to(file: &str, mode: &str) -> Value {
    json!({"source": "files", "file": file, "mode": mode})
}

fn gzipped(text: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(text).unwrap();
    packer.finish().unwrap()
}

#[tokio::test]
async fn every_format_gives_back_what_was_written_and_added() {
    let bench = Bench::new();
    let rows = "{\"n\":1.50,\"s\":\"\"}\n{\"n\":2,\"s\":null}\n{\"n\":null,\"s\":\"=a,\\\"b\\\"\\r\\n\\tc]\"}\n";
    let from = bench.file("in.jsonl", rows);
    for file in
        ["csv", "tsv", "json", "jsonl"].map(|format| [format!("new/a.{format}"), format!("a.{format}.gz")]).concat()
    {
        for (mode, times) in [("append", 1), ("append", 2), ("replace", 1), ("append", 2)] {
            let spec = bench.spec(json!({"from": from, "to": to(&file, mode)}));
            bench.run_spec(spec.clone()).await.unwrap();
            bench.run_spec(spec).await.unwrap();
            bench.run(json!({"from": {"source": "files", "file": file}, "to": to("back.jsonl", "replace")})).await;
            assert_eq!(bench.text("back.jsonl"), rows.repeat(times), "{file}");
        }
    }
}

#[tokio::test]
async fn the_word_for_null_is_quoted_where_it_is_text() {
    let bench = Bench::new();
    let rows = "{\"a\":\"NA\",\"b\":null}\n";
    let keys = json!({"null": "NA", "delimiter": ";"});
    bench.run(json!({"from": bench.file("in.jsonl", rows), "to": with(to("a.csv", "replace"), keys)})).await;
    assert_eq!(bench.text("a.csv"), "a;b\n\"NA\";NA\n");
    bench
        .run(json!({"from": {"source": "files", "file": "a.csv", "null": "NA"}, "to": to("b.jsonl", "replace")}))
        .await;
    assert_eq!(bench.text("b.jsonl"), rows);
}

#[tokio::test]
async fn an_append_follows_the_header_that_is_there() {
    let bench = Bench::new();
    bench.file("a.csv", "\u{feff}B,A\r\n1,2");
    let append = |csv: &str| json!({"from": bench.csv(csv), "to": to("a.csv", "append")});
    bench.run(append("a,b\n3,4\n")).await;
    bench.refuse(append("a,b,c\n5,6,7\n"), &["a.csv", "no column `c`"]).await;
    bench.refuse(append("a\n5\n"), &["the column `B`"]).await;
    assert_eq!(bench.text("a.csv"), "\u{feff}B,A\r\n1,2\r\n4,3\r\n");
}

#[tokio::test]
async fn an_append_that_a_crash_cut_short_is_mended() {
    let bench = Bench::new();
    let spec = bench.spec(json!({"from": bench.csv("n\n22\n33\n"), "to": to("a.csv", "append")}));
    for written in ["", "22\n3", "22\n33\n"] {
        bench.file("a.csv", format!("n\n1\n{written}"));
        let inode = fs::metadata(bench.path("files/a.csv")).unwrap().ino();
        let begun = json!({"id": spec.load_id, "inode": inode, "start": 4, "end": 10});
        bench.file(".a.csv.heddle-journal", json!({"receipts": [], "begun": begun}).to_string());
        bench.file(".a.csv.heddle-draft", "what the crashed run had drafted");
        bench.run_spec(spec.clone()).await.unwrap();
        assert_eq!(bench.text("a.csv"), "n\n1\n22\n33\n");
    }
}

#[tokio::test]
async fn appends_at_one_time_take_turns() {
    let bench = Bench::new();
    let pipeline = json!({"from": bench.csv(many_rows(100)), "to": to("a.csv", "append")});
    for running in (0..8).map(|_| bench.start(pipeline.clone())).collect::<Vec<_>>() {
        running.task.await.unwrap().unwrap();
    }
    assert_eq!(bench.text("a.csv").lines().count(), 801);
}

#[tokio::test]
async fn a_replace_is_whole_or_nothing_and_keeps_the_permissions() {
    let bench = Bench::new();
    bench.file("a.csv", "old\n");
    fs::set_permissions(bench.path("files/a.csv"), fs::Permissions::from_mode(0o600)).unwrap();
    let from = with(bench.csv(many_rows(40_000) + "x,last\n"), json!({"types": {"id": "integer"}}));
    bench.refuse(json!({"from": from, "to": to("a.csv", "replace")}), &["row 40001", "column `id`"]).await;
    assert_eq!(bench.text("a.csv"), "old\n");
    bench.run(json!({"from": bench.csv("new\n"), "to": to("a.csv", "replace")})).await;
    assert_eq!(bench.text("a.csv"), "new\n");
    assert_eq!(fs::metadata(bench.path("files/a.csv")).unwrap().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(bench.path("files")).unwrap().count(), 2);
}

#[tokio::test]
async fn nothing_is_written_outside_the_folder() {
    let bench = Bench::new();
    fs::create_dir(bench.path("outside")).unwrap();
    symlink(bench.path("outside"), bench.path("files/door")).unwrap();
    symlink(bench.path("outside/a.csv"), bench.path("files/link.csv")).unwrap();
    symlink(bench.path("outside/b.csv"), bench.path("files/.b.csv.heddle-draft")).unwrap();
    let write = |file: &str| json!({"from": bench.csv("n\n1\n"), "to": to(file, "append")});
    for file in ["../outside/a.csv", "door/a.csv", "door/new/a.csv", "link.csv"] {
        bench.refuse(write(file), &["outside the source's folder"]).await;
    }
    bench.refuse(write("b.csv"), &["symbolic links"]).await;
    assert_eq!(fs::read_dir(bench.path("outside")).unwrap().count(), 0);
}

#[tokio::test]
async fn bad_gzip_is_refused_with_its_cause() {
    let bench = Bench::new();
    let whole = gzipped(many_rows(1_000).as_bytes());
    bench.refuse(json!({"from": bench.file("a.csv.gz", &whole[..whole.len() - 20])}), &["a.csv.gz", "cut short"]).await;
    let one_line = gzipped(&[b'a'; 1 << 20]).repeat(4_000);
    bench.refuse(json!({"from": bench.file("a.csv.gz", one_line)}), &["larger than the limit"]).await;
}

#[tokio::test]
async fn a_header_of_two_rows_is_asked_about_and_a_currency_under_one_is_left_out() {
    let (bench, rows) = (Bench::new(), "1,a,2.5\n2,b,7\n");
    for groups in ["Who,,Sum", "Who,Sum,"] {
        let mut from = bench.csv(format!("{groups}\nid,name,amount\n{rows}"));
        bench.refuse(json!({"from": from}), &["set `header_row` to 2"]).await;
        from["header_row"] = json!(2);
        assert_eq!(bench.run(json!({"from": from})).await.counts(), [2, 2, 0, 0]);
    }
    let host = bench.run(json!({"from": bench.csv(format!("id,name,amount\n,,$\n{rows}"))})).await;
    assert!(host.counts() == [2, 2, 0, 0] && host.has_warned("units"));
}
