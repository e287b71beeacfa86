//! Rows for the warehouse, from a collector to the server.

use std::io::Write;
use std::sync::Arc;

use heddle_runner::{Error, RunSpec};
use serde_json::{Value, json};

use crate::support::{Bench, Recorder, many_rows, with};

fn on_collector(collector: &Bench, pipeline: &Value) -> RunSpec {
    RunSpec { collector: Some("plant-1".to_owned()), ..collector.spec(pipeline.clone()) }
}

async fn forwarded_by(collector: &Bench, spec: RunSpec) -> Vec<Vec<u8>> {
    collector.run_spec(spec).await.unwrap().parcels.lock().unwrap().clone()
}

async fn deliver(server: &Bench, spec: RunSpec, batch: &[u8]) -> Result<(u64, Arc<Recorder>), Error> {
    let (mut file, host) = (tempfile::tempfile().unwrap(), Arc::new(Recorder::default()));
    file.write_all(batch).unwrap();
    Ok((server.runner.deliver(spec, file, host.clone(), Default::default()).await?, host))
}

#[tokio::test]
async fn a_forwarded_batch_loads_as_a_local_run_would_and_a_repeat_adds_nothing() {
    let (collector, mut server) = (Bench::allowing(Some(Vec::new())), Bench::with_postgres().await);
    let from = collector.csv(many_rows(60_000).replacen("1,", "12345678901234567890.123456789012345678,", 1));
    let pipeline = json!({"from": from, "steps": [{"set": {"at": "meta.collector"}}], "to": {"mode": "append"}});
    let [batch] = forwarded_by(&collector, on_collector(&collector, &pipeline)).await.try_into().unwrap();
    assert!(!collector.path("data/warehouse.db").exists());
    for warehouse in [None, Some("pg".to_owned())] {
        server.config.settings.warehouse = warehouse;
        for _ in 0..2 {
            assert_eq!(deliver(&server, server.spec(pipeline.clone()), &batch).await.unwrap().0, 0);
        }
        assert_eq!(server.sql("select count(*), min(at) from t").await, ["60000|plant-1"]);
        let exact = server.sql("select id from t where name = 'the name of row number 1'").await;
        assert_eq!(exact, ["12345678901234567890.123456789012345678"]);
    }
}

#[tokio::test]
async fn the_servers_own_job_decides_the_table_and_what_may_be_replaced() {
    let (collector, server) = (Bench::allowing(Some(Vec::new())), Bench::new());
    let pipeline = json!({"from": collector.csv("id\n1\n"), "to": {"table": "theirs", "mode": "append"}});
    let [batch] = forwarded_by(&collector, on_collector(&collector, &pipeline)).await.try_into().unwrap();
    let to = async |to: Value| deliver(&server, server.spec(with(pipeline.clone(), json!({"to": to}))), &batch).await;
    to(json!({"table": "ours", "mode": "append"})).await.unwrap();
    assert_eq!(server.sql("select name from sqlite_master where name in ('ours', 'theirs')").await, ["ours"]);
    assert!(to(json!({"table": "ours"})).await.unwrap_err().to_string().contains("must not replace"));
    assert!(to(json!({"source": "local", "mode": "append"})).await.unwrap_err().to_string().contains("does not write"));
}

#[tokio::test]
async fn instances_of_one_job_and_write_steps_each_add_their_rows() {
    let (collector, server) = (Bench::allowing(Some(Vec::new())), Bench::new());
    let steps = json!([{"write": {"source": "warehouse", "table": "log"}}]);
    let spec = collector.spec(json!({"from": collector.csv("id\n1\n1\n"), "steps": steps}));
    let spec = RunSpec { instances_share_destination: true, ..spec };
    for name in ["a", "b"] {
        let spec = RunSpec { collector: Some(name.to_owned()), ..spec.clone() };
        for batch in forwarded_by(&collector, spec.clone()).await {
            deliver(&server, spec.clone(), &batch).await.unwrap();
            deliver(&server, spec.clone(), &batch).await.unwrap();
        }
    }
    assert_eq!(server.sql("select count(*), (select count(*) from log) from t").await, ["4|4"]);
}

#[tokio::test]
async fn a_tailed_row_that_the_table_refuses_is_kept_on_the_server() {
    let (collector, server) = (Bench::allowing(Some(Vec::new())), Bench::new());
    server.sqlite("data/warehouse.db", "create table t (id integer check (id <> 3))");
    let spec = on_collector(&collector, &json!({"from": {"source": "files", "tail": "in.csv"}}));
    let running = collector.start_job(spec.clone(), Default::default());
    collector.append("in.csv", "id\n1\n");
    running.until_rows(1, 0).await;
    collector.append("in.csv", "2\n3\n4\n");
    running.until_rows(4, 0).await;
    let [first, second] = running.stop().await.parcels.lock().unwrap().clone().try_into().unwrap();
    deliver(&server, spec.clone(), &first).await.unwrap();
    let (refused, host) = deliver(&server, spec, &second).await.unwrap();
    assert_eq!((refused, host.failed_numbers()), (1, vec![3]));
    assert_eq!(server.sql("select id from t").await, ["1", "2", "4"]);
}

#[tokio::test]
async fn a_forwarded_batch_that_is_damaged_or_of_another_version_loads_nothing() {
    let (collector, server) = (Bench::allowing(Some(Vec::new())), Bench::new());
    let spec = on_collector(&collector, &json!({"from": collector.csv("id,name\n1,Zoë\n2,b\n")}));
    let [batch] = forwarded_by(&collector, spec.clone()).await.try_into().unwrap();
    let refusal = async |bytes: &[u8]| deliver(&server, spec.clone(), bytes).await.unwrap_err().to_string();
    for at in 0..batch.len() {
        let mut changed = batch.clone();
        changed[at] ^= 0x81;
        assert!(
            refusal(&changed).await.contains("cannot be read") && refusal(&batch[..at]).await.contains("cut short")
        );
    }
    let mut later = batch.clone();
    later[14] = 2;
    assert!(refusal(&later).await.contains("it has version 2, and this server reads version 1"));
    assert!(!server.path("data/warehouse.db").exists());
}
