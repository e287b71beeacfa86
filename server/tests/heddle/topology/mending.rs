//! From a refused item to its cause, and merging and deleting single CIs.

use heddle_model::{AuditEntry, BulkReport, Ci, ItemError, Relationship};
use reqwest::Method;
use serde_json::{Value, json};

use super::server_with_types;
use crate::support::topology::discovery;
use crate::support::{Server, StoreKind};

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_item_is_named_by_its_file_line_and_ref() {
    let (server, mut config) = (Server::start().await, discovery());
    config["pipelines"]["discover"]["from"]["file"] = json!("scan/*.csv");
    server.write("data/scan/a.csv", "host,process\ndb1,postgres\ndb1,sshd\n");
    server.write("data/scan/b.csv", "host,process\nweb1,sshd\nweb1,\n");
    server.apply(config).await;
    let run = server.ended(server.start_run("pipelines/discover").await).await.id;
    let errors = server.bulks_of(run).await.remove(0).errors;
    let places = Vec::from_iter(errors.iter().map(|one| (one.file.as_deref(), one.line, one.handle.as_deref())));
    assert_eq!(places, [(Some("scan/b.csv"), Some(3), Some("p")), (Some("scan/b.csv"), Some(3), None)]);
    assert!(errors[0].message.starts_with("The process (scan/b.csv, line 3, ref `p`) is missing"), "{errors:?}");
}

crate::on_both_stores!(a_merge_or_a_deletion_ends_an_ambiguity);

async fn a_merge_or_a_deletion_ends_an_ambiguity(store: StoreKind) {
    let server = server_with_types(store).await;
    let host = |serial: &str, more: &str| json!({"ref": serial, "type": "host", "attributes": {"name": "db1", "serial": serial, more: 1}});
    let link = |kind, from, to, attributes| json!({"type": kind, "from": from, "to": to, "attributes": attributes});
    let process = json!({"ref": "p", "type": "process", "attributes": {"name": "sshd"}});
    let ids = (server.reconcile(json!({
        "cis": [host("A", "rack"), host("B", "cores"), host("C", "rack"), process],
        "relationships": [
            link("runs_on", "p", "B", json!({})),
            link("peer", "A", "B", json!({})),
            link("watches", "A", "p", json!({"every": 1})),
            link("watches", "B", "p", json!({"every": 2, "port": 22})),
        ],
    })))
    .await
    .ids;
    let [a, b, c, p] = ["A", "B", "C", "p"].map(|name| ids[name].as_str());
    let by_name = json!({
        "cis": [{"ref": "h", "type": "host", "attributes": {"name": "db1"}}, process],
        "relationships": [link("runs_on", "p", "h", json!({}))],
    });
    let ItemError { matches, .. } = server.reconcile(by_name.clone()).await.errors.remove(0);
    assert_eq!(matches, [a, b, c]);

    let merge = format!("/topology/cis/{a}/merge");
    for (from, status) in [(a, 422), (p, 422), ("ci_0000000099", 404)] {
        assert_eq!(server.call(Method::POST, &merge, json!({"from": from})).await.0, status, "{from}");
    }
    server.post::<BulkReport>(&merge, json!({"from": b})).await;
    assert_eq!(server.call(Method::DELETE, &format!("/topology/cis/{c}"), Value::Null).await.0, 200);

    let hosts: Vec<Ci> = server.all("/topology/cis?type=host").await;
    let attributes = json!({"name": "db1", "serial": "A", "rack": 1, "cores": 1});
    assert_eq!(json!(hosts), json!([{"id": a, "type": "host", "attributes": attributes}]));
    let links: Vec<Relationship> = server.all("/topology/relationships").await;
    assert_eq!(
        json!(links),
        json!([link("watches", a, p, json!({"every": 1, "port": 22})), link("runs_on", p, a, json!({}))])
    );
    let again = server.reconcile(by_name).await;
    assert_eq!((again.error_count, again.ids["h"].as_str(), again.ids["p"].as_str()), (0, a, p));

    let [deleted, merged] = server.all::<AuditEntry>("/audit?search=topology").await.try_into().unwrap();
    assert_eq!((deleted.action.as_str(), &deleted.before["attributes"]["serial"]), ("delete", &json!("C")));
    assert_eq!((merged.action.as_str(), &merged.after["merged"]["attributes"]["serial"]), ("merge", &json!("B")));
    server.finish().await;
}
