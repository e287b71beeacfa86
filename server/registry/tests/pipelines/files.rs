//! Files as people save them.

use std::io::Write;

use heddle_model::ColumnType;
use serde_json::{Value, json};

use crate::support::{Bench, many_rows, until, with};

/// The header and the rows.
pub async fn read(bench: &Bench, from: Value) -> Vec<String> {
    let preview = bench.preview(json!({"from": from}), 100).await.unwrap();
    let header = preview.columns.into_iter().map(|column| Some(column.name)).collect();
    let line = |row: Vec<Option<String>>| {
        row.into_iter().map(|text| text.unwrap_or("NULL".into())).collect::<Vec<_>>().join("|")
    };
    [header].into_iter().chain(preview.rows).map(line).collect()
}

#[tokio::test]
async fn every_way_to_save_a_table_gives_the_same_rows() {
    let bench = Bench::new();
    let clean = "id,name,price\n1,Zoë,1.5\n2,Bo,20\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', ",,\n"),
        clean.replace(',', "\t"),
        clean.replace(',', "|"),
        clean.replace(',', ", "),
        clean.replace(',', ";").replace('.', ","),
        format!("sep=;\n{}", clean.replace(',', ";")),
        format!("\n\n{}\n,,\n", clean.replace('\n', "\n\n")),
        format!("Price list\n{clean}"),
        format!("Price list,,\nMarch,,\n,,\n{clean}"),
        format!("Prices, March\n\n{clean}"),
        format!("Prices, March\n{}", clean.replace(',', ";")),
        "\"id\", \"name\" ,\"price\"\n\"1\",\"Zoë\",\" 1.5\"\nid,name,price\n2,Bo,20".to_owned(),
    ];
    for content in variants.into_iter().map(String::into_bytes).chain([clean.into(), utf16]) {
        let rows = read(&bench, bench.csv(&content)).await;
        assert_eq!(rows, ["id|name|price", "1|Zoë|1.5", "2|Bo|20"], "{}", String::from_utf8_lossy(&content));
    }
}

#[tokio::test]
async fn quotes_keep_line_breaks_and_tell_empty_text_from_null() {
    let bench = Bench::new();
    let from = bench.csv("a,b,c\r\n\"x\r\n\r\n\"\"y\"\",\",\"\",\r\nz,3,4\r\n");
    assert_eq!(read(&bench, from).await, ["a|b|c", "x\r\n\r\n\"y\",||NULL", "z|3|4"]);
    assert_eq!(read(&bench, bench.file("in.tsv", "a\tb\n\"5\" nails\t2\n")).await, ["a|b", "\"5\" nails|2"]);
    let nested = bench.csv("k,v\n1,\"{\"\"at\"\": [1.0, 2]}\"\n2,\"ǅ\n\"");
    assert_eq!(read(&bench, nested).await, ["k|v", "1|{\"at\": [1.0, 2]}", "2|ǅ\n"]);
    assert_eq!(read(&bench, bench.csv("note\na;b\nc\nd\n")).await, ["note", "a;b", "c", "d"]);
    assert_eq!(read(&bench, bench.csv(",name\n0,a\n")).await, ["column_1|name", "0|a"]);
}

#[tokio::test]
async fn a_column_of_numbers_says_what_keeps_it_text() {
    let bench = Bench::new();
    let from = bench.csv("id,zip,amount\n1,10115,5\n2,00501,\"1,234\"\nOther,75001,7\n");
    let warnings = bench.preview(json!({"from": from}), 10).await.unwrap().warnings;
    assert!(
        matches!(&warnings[..], [id, amount] if id.contains("`Other`") && amount.contains("`decimal`")),
        "{warnings:?}"
    );
}

#[tokio::test]
async fn dates_and_numbers_in_any_spelling_give_the_same_rows() {
    let bench = Bench::new();
    for (first, second) in [
        ("2026-04-03", "2026-04-25"),
        ("03/04/2026", "25/04/2026"),
        ("4/3/2026", "4/25/2026"),
        ("03.04.2026", "25.04.2026"),
        ("2026/04/03", "2026/4/25"),
        ("3 Apr 2026", "\"April 25, 2026\""),
    ] {
        let from = bench.csv(format!("day,amount\n{first},\"1,234.5\"\n{second},20.25\n"));
        let preview = bench.preview(json!({"from": from}), 10).await.unwrap();
        let kinds = Vec::from_iter(preview.columns.iter().map(|column| column.kind));
        assert_eq!((kinds, preview.warnings), (vec![ColumnType::Date, ColumnType::Decimal], vec![]), "{first}");
        assert_eq!(read(&bench, from).await, ["day|amount", "2026-04-03|1234.5", "2026-04-25|20.25"]);
    }
}

#[tokio::test]
async fn dates_that_may_be_read_two_ways_stay_text_and_say_so() {
    let bench = Bench::new();
    let from =
        bench.csv("day,seen,month,version\n03/04/2026,25/04/2026,2026-04,2026.4.3\n05/04/2026,n/a,2026-05,2026.4.25\n");
    let warnings = bench.preview(json!({"from": from}), 10).await.unwrap().warnings;
    assert!(
        matches!(&warnings[..], [day, seen] if day.contains("`date_order`") && seen.contains("`n/a` stands among its dates")),
        "{warnings:?}"
    );
    assert_eq!(read(&bench, from.clone()).await[1], "03/04/2026|25/04/2026|2026-04|2026.4.3");
    let settled = with(from, json!({"date_order": "dmy", "null": "n/a"}));
    assert_eq!(read(&bench, settled).await[1], "2026-04-03|2026-04-25|2026-04|2026.4.3");
}

#[tokio::test]
async fn another_encoding_is_named_not_guessed() {
    let bench = Bench::new();
    let from = bench.csv(b"name\nAnn\nZo\xeb\n");
    bench.refuse(json!({"from": from}), &["in.csv", "line 3", "`encoding`"]).await;
    assert_eq!(read(&bench, with(from, json!({"encoding": "windows-1252"}))).await, ["name", "Ann", "Zoë"]);
}

#[tokio::test]
async fn a_broken_file_is_refused_with_its_cause() {
    let bench = Bench::new();
    let huge = "x".repeat(17 << 20);
    for (name, content, parts) in [
        ("in.csv", "a,b\n1,\"x\n2,y\n", ["line 2", "never closed"]),
        ("in.csv", "a,b\n1,\"x\"y\n", ["line 2", "closing quote"]),
        ("in.csv", "a,b\n1,2\n3\n", ["line 3", "1 value,"]),
        ("in.csv", "a,b\n1,2\n3,4,5\n", ["line 3", "3 values"]),
        ("in.csv", "a|b\n1|\"x \\\"y\\\"\"\n", ["line 2", "`escape`"]),
        ("in.csv", "", ["in.csv", "empty"]),
        ("in.csv", &format!("a\n{huge}"), ["line 2", "16 MiB"]),
        ("in.json", &format!("[\"{huge}\"]"), ["in.json", "16 MiB"]),
        ("in.json", &format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000)), ["column `a`", "128"]),
        ("in.json", "[{\"a\": 1},\n{\"a\"", ["line 2", "not valid JSON"]),
        ("in.json", "", ["in.json", "empty"]),
        ("in.json", "7", ["integer `7`", "an array of rows"]),
        ("in.jsonl", "{}\n\n{oops}\n", ["line 3", "not valid JSON"]),
    ] {
        bench.refuse(json!({"from": bench.file(name, content)}), &parts).await;
    }
}

#[tokio::test]
async fn json_rows_are_found_by_their_pointer() {
    let bench = Bench::new();
    let from = bench
        .file("in.json", r#"{"x": [0, {"a/b": [{"k": "\u00e9"}, {"j": {"n": [1, " "]}, "k": 2}, 5]}], "y": {"z": 1}}"#);
    let at = |rows| with(from.clone(), json!({"rows": rows}));
    assert_eq!(
        read(&bench, at("/x/1/a~1b")).await,
        ["k|j|value", "é|NULL|NULL", "2|{\"n\":[1,\" \"]}|NULL", "NULL|NULL|5"]
    );
    assert_eq!(read(&bench, at("/y")).await, ["z", "1"]);
    bench.refuse(json!({"from": at("/data")}), &["no `data`", "`x`, `y`"]).await;
}

#[tokio::test]
async fn a_glob_reads_its_files_in_order_and_stays_inside_the_folder() {
    let bench = Bench::new();
    bench.file("2.csv", "B,c\n3,4\n");
    bench.file("1.csv", "a,b\n1,2\n");
    let from = |file| json!({"source": "files", "file": file});
    assert_eq!(read(&bench, from("*.csv")).await, ["a|b|c", "1|2|NULL", "NULL|3|4"]);
    assert_eq!(
        read(&bench, with(bench.file("a [1].log", "x\r\n\ny"), json!({"format": "lines"}))).await,
        ["line", "x", "", "y"]
    );
    bench.refuse(json!({"from": from("*.json")}), &["no file *.json"]).await;

    std::fs::write(bench.path("private.csv"), "a\n1\n").unwrap();
    std::os::unix::fs::symlink(bench.path("private.csv"), bench.path("files/link.csv")).unwrap();
    for file in ["link.csv", "*.csv", "../private.csv"] {
        bench.refuse(json!({"from": from(file)}), &["outside the source's folder"]).await;
    }
}

#[tokio::test]
async fn a_header_row_and_a_delimiter_that_are_given_settle_what_would_be_guessed_otherwise() {
    let bench = Bench::new();
    let from = with(bench.csv("a,b~c\nid~name, in full\n1~Bo, Jr\n"), json!({"header_row": 2, "delimiter": "~"}));
    assert_eq!(read(&bench, from).await, ["id|name, in full", "1|Bo, Jr"]);
}

/// Replaces the table `t`, which has the row 1 from an earlier run, and returns the pipeline.
async fn replacing(bench: &Bench, name: &str, content: &str) -> Value {
    let pipeline = json!({"from": bench.file(name, content), "to": {"source": "local"}});
    bench.run(pipeline.clone()).await;
    pipeline
}

#[tokio::test]
async fn an_empty_file_keeps_the_old_rows_unless_that_is_allowed() {
    let gzip_of_nothing = flate2::write::GzEncoder::new(Vec::new(), Default::default()).finish().unwrap();
    for (name, content) in [("in.jsonl", "{\"id\": 1}\n"), ("in.csv", "id\n1\n"), ("in.json", "[{\"id\": 1}]")] {
        let bench = Bench::new();
        let mut pipeline = replacing(&bench, name, content).await;
        for nothing in [&b"\xef\xbb\xbf\r\n"[..], &gzip_of_nothing, b""] {
            bench.file(name, nothing);
            bench.refuse(pipeline.clone(), &[name, "allow_empty"]).await;
            assert_eq!(bench.sqlite("local.db", "select id from t"), ["1"]);
        }
        pipeline["from"]["allow_empty"] = json!(true);
        bench.run(pipeline).await;
        assert_eq!(bench.sqlite("local.db", "select count(*) from t"), ["0"]);
    }
}

#[tokio::test]
async fn a_file_that_is_open_for_writing_is_not_read() {
    let bench = Bench::new();
    let pipeline = replacing(&bench, "in.csv", "id\n1\n").await;
    let mut writer = std::fs::File::create(bench.path("files/in.csv")).unwrap();
    writer.write_all(b"id\n2\n").unwrap();
    bench.refuse(pipeline.clone(), &["in.csv", "open for writing"]).await;
    assert_eq!(bench.sqlite("local.db", "select id from t"), ["1"]);

    let running = bench.start(pipeline);
    writer.write_all(b"3\n").unwrap();
    drop(writer);
    running.succeed().await;
    assert_eq!(bench.sqlite("local.db", "select id from t"), ["2", "3"]);
}

#[tokio::test]
async fn a_file_that_changes_while_it_is_read_changes_no_table() {
    let bench = Bench::new();
    let pipeline = replacing(&bench, "in.csv", "id,name\n1,a\n").await;
    bench.csv(many_rows(300_000));
    let running = bench.start(pipeline);
    // The reader reports its rows under this lock, so it cannot end before the file has been cut.
    let is_cut = || {
        let progress = running.host.progress.lock().unwrap();
        (progress.rows_read > 0).then(|| bench.csv("id,name\n")).is_some()
    };
    until(async || is_cut()).await;
    let (_, error) = running.fail().await;
    assert!(error.to_string().contains("changed while it was read"), "{error}");
    assert_eq!(bench.sqlite("local.db", "select id from t"), ["1"]);
}

#[tokio::test]
async fn half_an_append_that_a_crash_left_is_not_read() {
    let bench = Bench::new();
    let from = bench.csv("id\n1\n23");
    let inode = std::os::unix::fs::MetadataExt::ino(&bench.path("files/in.csv").metadata().unwrap());
    let journal = json!({"receipts": [], "begun": {"id": "a", "inode": inode, "start": 5, "end": 9}});
    bench.file(".in.csv.heddle-journal", journal.to_string());
    assert_eq!(read(&bench, from).await, ["id", "1"]);
}

#[tokio::test]
async fn a_glob_leaves_out_the_pipelines_own_output() {
    let mut bench = Bench::new();
    bench.source("same", json!({"kind": "folder", "path": "files/../files"}));
    bench.file("a.csv", "id\n1\n");
    let (to, all) = (json!({"source": "same", "file": "./all.csv"}), bench.path("files/all.csv"));
    for _ in 0..3 {
        bench.run(json!({"from": {"source": "files", "file": "*.csv"}, "to": to})).await;
        assert_eq!(std::fs::read_to_string(&all).unwrap(), "id\n1\n");
    }
    let from = json!({"source": "files", "file": "all.csv"});
    bench.run(json!({"from": from, "to": to})).await;
    bench.refuse(json!({"from": from, "to": with(to.clone(), json!({"mode": "append"}))}), &["double"]).await;

    for key in ["tail", "directory"] {
        std::fs::write(&all, "id\n9\n").unwrap();
        let running = bench.start(json!({"from": {"source": "files", key: "*.csv"}, "to": to}));
        running.until_rows(1, 0).await;
        running.stop().await;
        assert_eq!(std::fs::read_to_string(&all).unwrap(), "id\n9\n1\n");
    }
}
