//! The audit log and the runs are found by the words that the app shows of them.

use heddle_model::{AuditEntry, Run};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Server, StoreKind};

crate::on_both_stores!(the_audit_log_is_searched_by_action_and_in_any_case, runs_are_searched_by_name_and_number);

async fn the_audit_log_is_searched_by_action_and_in_any_case(store: StoreKind) {
    let server = Server::prepare(store, &[]).await.started().await;
    server.put("/users/Émile", json!({"role": "viewer", "password": "a long enough password"})).await;
    server.post::<Value>("/tokens", json!({"name": "feed", "scopes": ["read"]})).await;
    server.call(Method::DELETE, "/tokens/feed", Value::Null).await;
    for (search, expected) in [
        ("Émile", &["create users.Émile"][..]),
        ("éMILE", &["create users.Émile"]),
        ("Revoke", &["revoke tokens.feed"]),
        ("feed create", &["create tokens.feed"]),
        ("feed", &["revoke tokens.feed", "create tokens.feed"]),
        ("action", &[]),
        ("refused", &[]),
        ("'?_", &[]),
    ] {
        let found: Vec<AuditEntry> = server.all(&format!("/audit?search={search}")).await;
        assert_eq!(
            Vec::from_iter(found.iter().map(|one| format!("{} {}", one.action, one.object))),
            expected,
            "{search}"
        );
    }
}

async fn runs_are_searched_by_name_and_number(store: StoreKind) {
    let server = Server::prepare(store, &[]).await.started().await;
    for name in ["load", "load", "top_2"] {
        let from = json!({"source": "warehouse", "query": "select 1 as n"});
        server.put(&format!("/pipelines/{name}"), json!({"from": from})).await;
        server.ended(server.start_run(&format!("pipelines/{name}")).await).await;
    }
    for (search, expected) in
        [("Load #2", &[2][..]), ("load#1", &[1]), ("load #", &[2, 1]), ("#2", &[2]), ("2", &[3, 2]), ("load #3", &[])]
    {
        let found: Vec<Run> = server.all(&format!("/runs?search={}", search.replace('#', "%23"))).await;
        assert_eq!(Vec::from_iter(found.iter().map(|run| run.id)), expected, "{search}");
    }
}
