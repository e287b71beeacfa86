//! The folders to which a collector keeps its pipelines.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::Bench;

#[tokio::test]
async fn a_source_outside_the_collectors_folders_needs_allow_path() {
    let (allowed, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut bench = Bench::allowing(Some(vec![allowed.path().into()]));
    [&allowed, &other].iter().for_each(|folder| fs::write(folder.path().join("in.csv"), "id\n1\n").unwrap());
    symlink(other.path(), bench.path("link")).unwrap();
    let copy = json!({"from": {"source": "there", "file": "in.csv"}, "to": {"source": "local"}});
    bench.source("there", json!({"kind": "folder", "path": allowed.path()}));
    bench.run(copy.clone()).await;

    let beside = format!("../{}", other.path().file_name().unwrap().display());
    for path in [other.path().into(), "link".into(), beside.clone().into(), allowed.path().join(beside)] {
        bench.source("there", json!({"kind": "folder", "path": path}));
        bench.refuse(copy.clone(), &["--allow-path"]).await;
        bench.refuse(json!({"from": {"source": "there", "tail": "*.csv"}}), &["--allow-path"]).await;
        bench.source("there", json!({"kind": "sqlite", "path": path.join("new.db")}));
        bench.refuse(json!({"from": bench.csv("id\n1\n"), "to": {"source": "there"}}), &["--allow-path"]).await;
        bench.source("there", json!({"kind": "command", "path": path}));
        bench.refuse(json!({"from": {"source": "there", "run": ["true"]}}), &["--allow-path"]).await;
    }
    assert_eq!(fs::read_dir(other.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn the_collectors_own_state_and_the_warehouse_are_out_of_reach() {
    let mut bench = Bench::allowing(Some(Vec::new()));
    fs::create_dir(bench.path("data")).unwrap();
    fs::write(bench.path("data/own.csv"), "id\n1\n").unwrap();
    bench.source("all", json!({"kind": "folder", "path": "."}));
    bench.source("state", json!({"kind": "sqlite", "path": "files/../data/outbox.db"}));
    let (rows, local) = (bench.csv("id\n2\n"), json!({"source": "local"}));
    for pipeline in [
        json!({"from": {"source": "all", "file": "data/own.csv"}, "to": local}),
        json!({"from": {"source": "all", "tail": "data/own.csv"}, "to": local}),
        json!({"from": rows, "to": {"source": "all", "file": "data/own.csv"}}),
        json!({"from": rows, "to": {"source": "state"}}),
    ] {
        bench.refuse(pipeline, &["Heddle's own state"]).await;
    }
    bench.run(json!({"from": {"source": "all", "file": "*/*.csv"}, "to": local})).await;
    assert_eq!(bench.sqlite("local.db", "select id from t"), ["2"]);
    bench
        .refuse(json!({"from": {"source": "warehouse", "table": "t"}, "to": local}), &["cannot read the warehouse"])
        .await;
}
