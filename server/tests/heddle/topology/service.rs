//! The Topology Update Service: identification, bad input, and reading the graph.

use heddle_model::{BulkReport, BulkStatus, CHUNK_SIZE, Ci, ItemError, ItemFault, Neighbor, Page};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::server_with_types;
use crate::on_both_stores;
use crate::support::{Server, StoreKind};

on_both_stores!(
    each_bad_item_gets_its_own_message_and_the_rest_is_applied,
    phases_go_in_order_whatever_the_order_of_the_items,
    awkward_values_arrive_exactly_and_can_be_found,
    edited_rules_hold_for_the_cis_that_are_stored,
);

fn host(handle: &str, attributes: Value) -> Value {
    json!({"ref": handle, "type": "host", "attributes": attributes})
}

async fn post(server: &Server, body: impl Into<reqwest::Body>, key: Option<&str>) -> (StatusCode, Value) {
    let request = server.request(Method::POST, "/topology/bulks").body(body);
    let response =
        key.into_iter().fold(request, |request, key| request.header("Idempotency-Key", key)).send().await.unwrap();
    (response.status(), response.json().await.unwrap())
}

async fn each_bad_item_gets_its_own_message_and_the_rest_is_applied(store: StoreKind) {
    let server = server_with_types(store).await;
    let twins = [host("a", json!({"name": "twin", "serial": "1"})), host("b", json!({"name": "twin", "serial": "2"}))];
    let ids = server.reconcile(json!({"cis": twins})).await.ids;
    let mut bulk = json!({
        "cis": [
            {"ref": "real", "type": "host", "id": ids["a"]},
            host("blank", json!({"name": "", "serial": null})),
            {"ref": "stray", "type": "process", "attributes": {"name": "nginx"}},
            host("which", json!({"name": "twin"})),
            {"type": "hots", "attributes": {"name": "db2"}},
            {"ref": "typo", "type": "host", "atributes": {}},
            {"action": "update", "id": "a-real-id"},
            host("wide", json!({"name": "wide", "blob": "x".repeat(70_000)})),
            7,
            host("good", json!({"name": "db1"})),
            {"action": "delete", "id": "long-gone"},
        ],
        "relationships": [{"type": "uses", "from": "good", "to": "nobody"}, {"type": "uses", "from": "good", "to": "which"},
                          {"type": "uses", "from": "good", "to": ids["b"]}],
        "strict": true,
    });
    let strict = server.reconcile(bulk.clone()).await;
    assert_eq!((strict.status, strict.counts.failed, strict.errors.len()), (BulkStatus::Failed, 14, 11));
    assert_eq!(server.graph_size().await, (2, 0));

    bulk["strict"] = json!(false);
    let report = server.reconcile(bulk).await;
    use ItemFault::*;
    let expected = [
        (CreateWithId, "The host `ci_0000000001` (cis[0], ref `real`) is a create, and so cannot carry an ID"),
        (
            MissingIdentification,
            "(cis[1], ref `blank`) is missing identification data: it needs a value for `serial`, or for `name`",
        ),
        (
            MissingIdentification,
            "`nginx` (cis[2], ref `stray`) is missing identification data: it needs a `runs_on` relationship to its host",
        ),
        (
            Ambiguous,
            "`twin` (cis[3], ref `which`) is ambiguous: by `name` it matches several CIs (ci_0000000001, ci_0000000002)",
        ),
        (UnknownType, "`db2` (cis[4]) has the unknown type `hots`; did you mean `host`?"),
        (Malformed, "(cis[5], ref `typo`) is wrong: `atributes`"),
        (NotFound, "`a-real-id` (cis[6]) is not stored"),
        (TooLarge, "`wide` (cis[7], ref `wide`) would have more than 64 KB"),
        (Malformed, "(cis[8]) is not a JSON object"),
        (DanglingEnd, "from the host `db1` to `nobody` (relationships[0]) has a dangling end"),
        (DanglingEnd, "(relationships[1]) has a dangling end: its `to` has an error"),
    ];
    assert_eq!((report.status, report.errors.len()), (BulkStatus::Applied, expected.len()), "{report:#?}");
    for (error, (reason, words)) in report.errors.iter().zip(expected) {
        assert!(error.reason == reason && error.message.contains(words), "{error:?}");
    }
    assert_eq!((report.counts.already_gone, server.graph_size().await), (1, (3, 1)));
    assert_eq!(server.all::<ItemError>(&format!("/topology/bulks/{}/errors", report.id)).await, report.errors);
    let with_errors: Vec<BulkReport> = server.all("/topology/bulks?with_errors=true").await;
    assert_eq!(Vec::from_iter(with_errors.iter().map(|bulk| bulk.id)), [report.id, strict.id]);
    server.finish().await;
}

async fn phases_go_in_order_whatever_the_order_of_the_items(store: StoreKind) {
    let server = server_with_types(store).await;
    let report = server.reconcile(json!({
        "cis": [{"action": "delete", "ref": "gone"}, {"action": "update", "id": "h", "attributes": {"os": "linux"}},
                {"ref": "p", "type": "process", "attributes": {"name": "postgres"}},
                host("h", json!({"name": "db1", "os": "unknown", "rack": 4})), host("gone", json!({"name": "old"}))],
        "relationships": [{"action": "delete", "type": "uses", "from": "h", "to": "p"}, {"type": "uses", "from": "h", "to": "p"},
                          {"type": "runs_on", "from": "p", "to": "h"}],
    })).await;
    assert_eq!((&report.errors, server.graph_size().await), (&vec![], (2, 1)));
    let (id, path) = (&report.ids["h"], format!("/topology/cis/{}", report.ids["h"]));
    let neighbors: Vec<Neighbor> = server.all(&format!("{path}/neighbors")).await;
    assert_eq!(Vec::from_iter(neighbors.iter().map(|neighbor| &neighbor.ci.id)), [&report.ids["p"]]);

    server
        .reconcile(json!({"cis": [{"action": "update", "id": id, "attributes": {"name": "db9", "rack": null}}]}))
        .await;
    assert_eq!(
        server.get::<Value>(&path).await,
        json!({"id": id, "type": "host", "attributes": {"name": "db9", "os": "linux"}})
    );
    let deleted = server.reconcile(json!({"cis": [{"action": "delete", "id": id}]})).await;
    assert_eq!((deleted.counts.relationships_deleted_with_cis, server.graph_size().await), (1, (1, 0)));
    assert_eq!(server.call(Method::GET, &path, Value::Null).await.0, StatusCode::NOT_FOUND);
    server.finish().await;
}

async fn awkward_values_arrive_exactly_and_can_be_found(store: StoreKind) {
    let server = server_with_types(store).await;
    let long = "é".repeat(9_000);
    let attributes = [
        r#"{"big":12345678901234567890.123456789012345678,"name":"100%_Ünique'; --"}"#.to_owned(),
        r#"{"a\u0000b":[1e999],"name":"nul\u0000"}"#.to_owned(),
        r#"{"name":"half \ud800"}"#.to_owned(),
        format!(r#"{{"name":"{long}1"}}"#),
        format!(r#"{{"name":"{long}2"}}"#),
    ];
    let cis = attributes.each_ref().map(|attributes| format!(r#"{{"type":"host","attributes":{attributes}}}"#));
    for created in [5, 0] {
        let (_, queued) = post(&server, format!(r#"{{"cis":[{}]}}"#, cis.join(",")), None).await;
        let report = server.bulk_ended(queued["id"].as_i64().unwrap()).await;
        assert_eq!((report.counts.cis_created, report.counts.cis_merged), (created, 5 - created), "{report:?}");
    }
    // Not through `Value`, which cannot hold all of these.
    let search = async |text: &str| {
        let response = server.request(Method::GET, &format!("/topology/cis?search={text}")).send().await.unwrap();
        response.json::<Page<Ci>>().await.unwrap().items
    };
    let stored = search("").await;
    assert_eq!(Vec::from_iter(stored.iter().map(|ci| serde_json::to_string(&ci.attributes).unwrap())), attributes);
    for (text, found) in [("%25_%C3%BCNIQUE'", 1), ("%25", 1), ("%00", 0), ("ci_0000000002", 1), ("name", 0)] {
        assert_eq!(search(text).await.len(), found, "{text}");
    }
    server.finish().await;
}

async fn edited_rules_hold_for_the_cis_that_are_stored(store: StoreKind) {
    let server = server_with_types(store).await;
    let first = server.reconcile(json!({"cis": [host("h", json!({"name": "db1", "mac": "0a"}))]})).await;
    server.put("/ci_types/host", json!({"identify_by": [["mac"]]})).await;
    let cis = [host("h", json!({"name": "renamed", "mac": "0a"})), host("other", json!({"name": "db1", "mac": "0b"}))];
    let second = server.reconcile(json!({"cis": cis})).await;
    assert_eq!((&second.ids["h"], second.counts.cis_created), (&first.ids["h"], 1));
    assert_eq!(server.call(Method::DELETE, "/ci_types/host", Value::Null).await.0, StatusCode::CONFLICT);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_no_bulk_or_too_large_is_refused_and_a_key_is_answered_once() {
    let server = server_with_types(StoreKind::Sqlite).await;
    let of_size = |size| json!({"cis": vec![json!({"action": "delete", "id": "x"}); size]}).to_string();
    let (status, problem) = post(&server, of_size(20_001), None).await;
    assert_eq!(status, StatusCode::PAYLOAD_TOO_LARGE);
    assert!(problem["detail"].as_str().unwrap().contains("has 20,001 CIs and relationships"), "{problem}");
    for body in ["", "[]", "{\"cis\": 3}", "{\"cls\": []}", "{\"cis\": [", &"{\"cis\":[".repeat(100_000)] {
        assert_eq!(post(&server, body.to_owned(), None).await.0, StatusCode::BAD_REQUEST, "{body:.20}");
    }
    assert_eq!(server.all::<BulkReport>("/topology/bulks").await, []);

    let (status, first) = post(&server, of_size(20_000), Some("once")).await;
    assert_eq!((status, &first["size"]), (StatusCode::ACCEPTED, &json!(20_000)));
    let (status, again) = post(&server, of_size(1), Some("once")).await;
    assert_eq!((status, &again["id"], &again["size"]), (StatusCode::ACCEPTED, &first["id"], &first["size"]));
    assert_eq!(server.all::<BulkReport>("/topology/bulks").await.len(), 1);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_settings_types_and_enrichments_are_refused_on_save() {
    let server = server_with_types(StoreKind::Sqlite).await;
    let from = json!({"source": "topology"});
    let writing = |ci: Value, links: Value| json!({"from": from, "to": {"source": "topology", "cis": [ci], "relationships": links}});
    let named = || host("h", json!({"name": "name"}));
    for (path, object, words) in [
        ("/settings", json!({CHUNK_SIZE: 20_001}), "chunk.size must be at most 20,000"),
        (
            "/settings",
            json!({"enrichment": {"model": {"changes": {"chunk": {"size": 20_001}}}}}),
            "must be at most 20,000",
        ),
        ("/settings", json!({CHUNK_SIZE: 0}), "chunk.size"),
        ("/ci_types/x", json!({"identify_by": []}), "identify_by needs 1 to 8 sets"),
        (
            "/ci_types/host",
            json!({"identify_by": [["name"]], "within": {"relationship": "in", "type": "process"}}),
            "circle",
        ),
        ("/pipelines/x", json!({"from": from, "to": {"source": "topology"}}), "to.cis is required"),
        ("/pipelines/x", writing(json!({"type": "hots"}), json!([])), "did you mean `host`?"),
        ("/pipelines/x", writing(json!({"type": "host", "id": "id"}), json!([])), "id does not apply to a create"),
        (
            "/pipelines/x",
            writing(host("h", json!({"name": "a +"})), json!([])),
            "attributes.name is not a valid expression",
        ),
        ("/pipelines/x", writing(named(), json!([{"type": "uses", "from": "h", "to": "g"}])), "to must be the `ref`"),
        (
            "/pipelines/x",
            json!({"from": {"source": "topology", "query": "select 1"}}),
            "does not apply to the topology",
        ),
        ("/pipelines/x", json!({"from": from, "steps": [{"write": from}]}), "cannot be the topology"),
        ("/pipelines/x", json!({"from": from, "labels": ["west"]}), "cannot read the topology"),
    ] {
        let (status, problem) = server.call(Method::PUT, path, object).await;
        assert!(
            status == StatusCode::UNPROCESSABLE_ENTITY && problem["detail"].as_str().unwrap().contains(words),
            "{words}: {problem}"
        );
    }
    server.finish().await;
}
