//! Pipelines that write to the topology, and read it.

use std::collections::BTreeSet;
use std::io::Write;

use heddle_model::{
    BulkQueue, BulkReport, CHUNK_SIZE, ChangeTotals, Ci, FailedRow, ItemError, Preview, Run, RunStatus,
};
use serde_json::{Value, json};

use super::server_with_types;
use crate::on_both_stores;
use crate::support::topology::{discovery, feed, hosts_and_processes};
use crate::support::{Collector, Finished, Server, StoreKind, heddle, sqlite_value, until};

on_both_stores!(a_trigger_reads_the_graph_that_it_has_just_fed_and_writes_back);

async fn discovering(csv: &str, edit: impl FnOnce(&mut Value)) -> Server {
    let (server, mut tables) = (Server::start().await, discovery());
    edit(&mut tables);
    server.apply(tables).await;
    server.write("data/feed.csv", csv);
    server
}

async fn run(server: &Server, pipeline: &str) -> (Run, Vec<BulkReport>) {
    let id = server.ended(server.start_run(&format!("pipelines/{pipeline}")).await).await.id;
    let bulks = server.bulks_of(id).await;
    (server.run(id).await, bulks)
}

fn sizes(bulks: &[BulkReport]) -> Vec<u64> {
    bulks.iter().map(|bulk| bulk.size).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn repeats_are_merged_and_a_group_above_the_chunk_size_has_its_own_bulk() {
    let crowded = String::from_iter((0..15).map(|process| format!("crowded,p{process}\n")));
    let csv = feed(10, 2) + &crowded + &feed(10, 2)["host,process\n".len()..];
    let server = discovering(&csv, |tables| tables["settings"] = json!({CHUNK_SIZE: 22})).await;
    let (run, bulks) = run(&server, "discover").await;
    assert_eq!((run.status, run.rows_written, sizes(&bulks)), (RunStatus::Succeeded, 55, vec![20, 20, 31, 10]));
    assert_eq!(run.changes, Some(ChangeTotals { bulks: 4, sent: 81, applied: 81, failed: 0 }));
    assert!(
        run.warnings.len() == 1
            && run.warnings[0].contains("host `crowded` (feed.csv, line 22), with 15 relationships"),
        "{run:?}"
    );
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_above_20_000_is_refused_until_its_hub_is_a_reference() {
    let server = discovering(&(feed(1, 10_000) + "small,cron\n"), |_| {}).await;
    let (refused, _) = run(&server, "discover").await;
    let error = refused.error.unwrap();
    assert!(error.contains("20,001") && error.contains("host `host-0`") && error.contains("`reference`"), "{error}");
    assert_eq!(refused.changes, Some(ChangeTotals { bulks: 2, sent: 20_004, applied: 3, failed: 20_001 }));
    assert_eq!((refused.status, server.graph_size().await), (RunStatus::Failed, (2, 1)));

    server.reconcile(json!({"cis": [{"type": "host", "attributes": {"name": "host-0"}}]})).await;
    let mut pipeline = discovery()["pipelines"]["discover"].take();
    pipeline["to"]["cis"][0]["action"] = json!("reference");
    server.put("/pipelines/discover", pipeline).await;
    let (loaded, bulks) = run(&server, "discover").await;
    assert_eq!((loaded.status, sizes(&bulks)), (RunStatus::Succeeded, vec![19_999, 6]));
    assert_eq!(server.graph_size().await, (10_003, 10_001));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_shows_its_item_errors_and_keeps_the_rows_whose_expressions_fail() {
    let server = discovering("host,process,cores\ndb1,postgres,4\ndb2,,2\ndb3,nginx,0\n", |tables| {
        tables["pipelines"]["discover"]["to"]["cis"][0]["attributes"]["share"] = json!("8 // cores");
    })
    .await;
    let (halted, bulks) = run(&server, "discover").await;
    assert_eq!((halted.status, bulks), (RunStatus::Failed, vec![]));

    let mut pipeline: Value = server.get("/pipelines/discover").await;
    (pipeline["on_error"], pipeline["to"]["strict"]) = (json!("continue"), json!(true));
    server.put("/pipelines/discover", pipeline.clone()).await;
    assert_eq!(
        run(&server, "discover").await.0.changes,
        Some(ChangeTotals { bulks: 1, sent: 6, applied: 0, failed: 6 })
    );

    pipeline["to"]["strict"] = json!(false);
    server.put("/pipelines/discover", pipeline.clone()).await;
    let (run, bulks) = run(&server, "discover").await;
    assert_eq!((run.rows_written, run.changes), (2, Some(ChangeTotals { bulks: 1, sent: 6, applied: 4, failed: 2 })));
    let errors: Vec<ItemError> = server.all(&format!("/runs/{}/changes/errors", run.id)).await;
    assert_eq!(Vec::from_iter(errors.iter().map(|error| (error.bulk, error.row))), [(bulks[0].id, Some(2)); 2]);
    assert!(
        errors[0].message.starts_with("The process (feed.csv, line 3, ref `p`) is missing identification data"),
        "{errors:?}"
    );
    let failed: Vec<FailedRow> = server.all(&format!("/runs/{}/failed_rows", run.id)).await;
    assert!(
        failed.len() == 1 && failed[0].number == 3 && failed[0].error.contains("to.cis.0.attributes.share"),
        "{failed:?}"
    );

    pipeline["to"] = hosts_and_processes();
    server.put("/pipelines/discover", pipeline).await;
    let rerun: Run = server.post(&format!("/runs/{}/rerun", run.id), json!({"failed_rows": true})).await;
    assert_eq!(server.ended(rerun.id).await.status, RunStatus::Succeeded);
    assert_eq!(sizes(&server.bulks_of(rerun.id).await), [3]);
    server.finish().await;
}

async fn a_trigger_reads_the_graph_that_it_has_just_fed_and_writes_back(store: StoreKind) {
    let (server, mut tables) = (server_with_types(store).await, discovery());
    let graph = |table: &str, kind: &str| json!({"source": "topology", "table": table, "type": kind});
    let writing = |cis: Value| json!({"source": "topology", "cis": cis});
    tables["triggers"] = json!({"night": {}});
    tables["pipelines"]["discover"]["trigger"] = json!("night");
    tables["pipelines"]["place"] = json!({
        "trigger": "night", "after": ["discover"], "from": graph("relationships", "runs_on"),
        "to": writing(json!([{"action": "update", "id": "from_id", "attributes": {"on": "to_attributes.name", "type": "'daemon'"}}])),
    });
    tables["pipelines"]["retire"] = json!({
        "trigger": "night", "after": ["place"], "from": graph("cis", "process"), "steps": [{"filter": "on == 'host-7'"}],
        "to": writing(json!([{"action": "delete", "id": "id"}])),
    });
    tables["pipelines"]["processes"] =
        json!({"trigger": "night", "after": ["retire"], "from": graph("cis", "process")});
    server.apply(tables).await;
    server.write("data/feed.csv", &feed(400, 3));

    let run = server.ended(server.start_run("triggers/night").await).await;
    assert_eq!(
        (&run.error, run.changes),
        (&None, Some(ChangeTotals { bulks: 3, sent: 4_003, applied: 4_003, failed: 0 }))
    );
    let count = "select count(distinct id) from processes where type = 'process' and attribute_type = 'daemon' and \"on\" like 'host-%'";
    assert_eq!(sqlite_value::<i64>(&server.path("data/warehouse.db"), count), 1_197);
    let preview: Preview = server.post("/pipelines/processes/preview", Value::Null).await;
    assert!(preview.more && preview.columns[0].name == "id", "{preview:?}");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_to_one_ci_share_a_bulk_whether_they_name_it_by_id_or_by_attributes() {
    let server = discovering(&feed(2, 1), |tables| tables["settings"] = json!({CHUNK_SIZE: 1})).await;
    run(&server, "discover").await;
    let hosts: Vec<Ci> = server.all("/topology/cis?type=host").await;
    server.write("data/feed.csv", &format!("id,host\n{},host-1\n{},host-0\n", hosts[0].id, hosts[1].id));
    let cis = json!([{"action": "delete", "id": "id"}, {"type": "host", "attributes": {"name": "host"}}]);
    let from = json!({"source": "files", "file": "feed.csv"});
    server.put("/pipelines/both", json!({"from": from, "to": {"source": "topology", "cis": cis}})).await;
    assert_eq!(sizes(&run(&server, "both").await.1), [2, 2]);
    assert_eq!(server.all::<Ci>("/topology/cis?type=host").await, []);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_that_rows_name_in_several_ways_is_one_ci_with_the_latest_values() {
    let csv = "host,serial,os,rack\ndb1,A,old,1\ndb1,,,2\n,A,new,\ndb1,A,,\ndb1,,,\n,A,,\ndb1,A,,\n";
    let server = discovering(csv, |tables| {
        let attributes = json!({"name": "host", "serial": "serial", "os": "os", "rack": "rack"});
        tables["pipelines"]["discover"]["to"] =
            json!({"source": "topology", "cis": [{"type": "host", "attributes": attributes}]});
    })
    .await;
    run(&server, "discover").await;
    let hosts = Vec::from_iter(server.all::<Value>("/topology/cis").await.iter().map(|ci| ci["attributes"].clone()));
    assert_eq!(hosts, [json!({"name": "db1", "serial": "A", "os": "new", "rack": 2})]);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_streaming_enrichment_sends_at_the_chunk_size_and_when_rows_pause() {
    let mut server = discovering(&feed(1, 30), |tables| {
        tables["settings"] = json!({CHUNK_SIZE: 20});
        tables["pipelines"]["discover"]["from"] = json!({"source": "files", "tail": "feed.csv"});
    })
    .await;
    let id = server.start_run("pipelines/discover").await;
    until("the backlog", async || (server.graph_size().await == (31, 30)).then_some(())).await;
    server.restart().await;
    let mut file = std::fs::File::options().append(true).open(server.path("data/feed.csv")).unwrap();
    file.write_all(b"late,cron\n").unwrap();
    until("the late row", async || (server.graph_size().await == (33, 31)).then_some(())).await;
    assert_eq!(sizes(&server.bulks_of(id).await), [19, 19, 19, 7, 3]);
    server.stop_run(id, "cancel").await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn heddle_run_returns_when_data_in_is_done() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("heddle.toml"), toml::to_string(&discovery()).unwrap()).unwrap();
    let run = |csv: &str| {
        std::fs::write(folder.path().join("feed.csv"), csv).unwrap();
        Finished::of(heddle(folder.path()).args(["run", "heddle.toml", "--pipeline", "discover", "--json"]))
    };
    let good = run(&feed(500, 2));
    assert_eq!((good.code, &good.json()["changes"]["applied"]), (0, &json!(2_500)), "{good:?}");
    assert_eq!(sqlite_value::<i64>(&folder.path().join("heddle-data/topology.db"), "select count(*) from cis"), 1_500);
    let bad = run("host,process\ndb1,postgres\n,nginx\n");
    assert!(
        bad.code == 1 && bad.err.contains("The host (feed.csv, line 3, ref `h`) is missing identification data"),
        "{bad:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_feeds_the_topology_from_a_job_and_from_an_element() {
    let server = discovering("", |tables| {
        let mut tailing = json!({"from": {"source": "files", "tail": "new.csv"}, "to": hosts_and_processes()});
        tailing["to"]["cis"][0]["attributes"]["seen_by"] = json!("meta.collector ~ ':' ~ meta.file");
        tables["pipelines"]["follow"] = tailing;
        tables["pipelines"]["discover"]["labels"] = json!(["west"]);
        tables["jobs"] = json!({"j": {"pipeline": "follow"}});
    })
    .await;
    let mut collector = Collector::prepare(&server.url, "a", &["--label", "west"]).online(&server).await;
    collector.append("feed.csv", &feed(20, 3));
    let (element, _) = run(&server, "discover").await;
    assert_eq!(
        (element.error, element.changes),
        (None, Some(ChangeTotals { bulks: 1, sent: 140, applied: 140, failed: 0 }))
    );

    server.order("j", "start").await;
    collector.append("new.csv", "host,process\nhost-0,cron\n");
    until("the first line", async || (server.graph_size().await == (81, 61)).then_some(())).await;
    collector.kill();
    collector.append("new.csv", "late,cron\n");
    collector.restart();
    until("the second line", async || (server.graph_size().await == (83, 62)).then_some(())).await;
    assert_eq!(server.all::<Ci>("/topology/cis?search=a:new.csv").await.len(), 2);
    assert_eq!(sizes(&server.all("/topology/bulks?element=follow").await), [3, 3]);
    server.order("j", "stop").await;
    server.job("j", "inactive green").await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_feeds_the_topology_with_many_events_to_a_bulk() {
    let mut server = discovering("", |tables| {
        tables["pipelines"]["discover"] = json!({"to": hosts_and_processes()});
        tables["gateways"] = json!({"g": {"kind": "http", "pipeline": "discover"}});
    })
    .await;
    let events = (0..2_000).map(|n| json!({"host": format!("h{}", n % 100), "process": format!("p{}", n / 100)}));
    assert!(server.offer("g", events.chain([json!({"host": "h0"})]).collect()).await.is_success());
    server.gateway("g", |status| status.processed > 0).await;
    server.restart().await;
    server.gateway("g", |status| status.queued == 0 && status.active == 0).await;
    server.bulk_ended(server.get::<BulkQueue>("/topology/queue").await.last_received).await;

    let bulks: Vec<BulkReport> = server.all("/topology/bulks?element=discover").await;
    assert_eq!(server.graph_size().await, (2_100, 2_000));
    let bad_rows = BTreeSet::from_iter(bulks.iter().flat_map(|bulk| &bulk.errors).map(|error| error.row));
    assert_eq!(bad_rows, [Some(2_001)].into());
    assert!(bulks.iter().any(|bulk| bulk.size > 3), "each event has a bulk of its own");
    server.finish().await;
}
