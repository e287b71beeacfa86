//! The checks that every connector passes.

use heddle_conformance::{JSON_LINES, Rig};
use serde_json::json;

fn rig() -> Rig {
    let rig = Rig::new(&*heddle_files::connector(), json!({"kind": "folder"}));
    std::fs::write(rig.path("in.jsonl"), JSON_LINES.join("\n") + "\n").unwrap();
    rig
}

#[tokio::test]
async fn it_loads_exactly_once_or_not_at_all() {
    for file in ["t.csv", "t.tsv", "t.json", "t.jsonl", "t.csv.gz", "t.jsonl.zst", "t.parquet"] {
        rig().loads_exactly_once_or_not_at_all(json!({"file": file}), json!({"file": file})).await;
    }
}

#[tokio::test]
async fn it_reads_and_streams_exactly() {
    rig().reads_exactly_within_its_limit(json!({"file": "in.jsonl"})).await;
    rig().streams_exactly_within_its_limit(json!({"tail": "in.jsonl"})).await;
    rig().streams_exactly_within_its_limit(json!({"directory": "*.jsonl", "settle": "1ms"})).await;
}
