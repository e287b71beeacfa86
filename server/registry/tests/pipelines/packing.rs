//! Zip and zstd.

use std::io::{Cursor, Write};

use serde_json::json;
use zip::write::SimpleFileOptions;

use crate::files::read;
use crate::support::Bench;

fn zip(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(content.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[tokio::test]
async fn what_is_written_packed_is_read_again() {
    let bench = Bench::new();
    for (file, start) in [("out.csv.zip", b"PK"), ("out.jsonl.zst", b"(\xb5"), ("out.parquet.gz", b"\x1f\x8b")] {
        bench.run(json!({"from": bench.csv("id,name\n1,Zoë\n"), "to": {"source": "files", "file": file}})).await;
        assert!(std::fs::read(bench.path(&format!("files/{file}"))).unwrap().starts_with(start));
        assert_eq!(read(&bench, json!({"source": "files", "file": file})).await, ["id|name", "1|Zoë"]);
    }
}

#[tokio::test]
async fn the_files_of_a_zip_are_read_as_those_of_a_glob() {
    let bench = Bench::new();
    let files = [
        ("drop/b.csv", "id\n2\n"),
        ("drop/a.csv", "id\n1\n"),
        ("__MACOSX/drop/._a.csv", "\0"),
        ("README.txt", "Hello"),
    ];
    assert_eq!(read(&bench, bench.file("in.zip", zip(&files))).await, ["id", "1", "2"]);
    assert_eq!(read(&bench, bench.file("in.csv.zip", zip(&[("export", "id\n1\n")]))).await, ["id", "1"]);
}

#[tokio::test]
async fn an_archive_that_is_unsound_is_refused() {
    let (bench, sound) = (Bench::new(), zip(&[("a.csv", "id\n1\n")]));
    let mut bomb = sound.clone();
    let entry = bomb.windows(4).position(|start| start == b"PK\x01\x02").unwrap();
    bomb[entry + 24..entry + 28].copy_from_slice(&(1u32 << 30).to_le_bytes());
    for (content, cause) in [
        (zip(&[("../a.csv", "id\n1\n")]), "a path outside itself"),
        (zip(&[("a.csv", "id\n1\n"), ("b.json", "[]")]), "set `format`"),
        (sound[..sound.len() - 30].to_vec(), "cut short"),
        (bomb, "more than the limit of 256 MiB"),
    ] {
        bench.refuse(json!({"from": bench.file("in.zip", content)}), &["in.zip", cause]).await;
    }
}
