//! Refresh tokens that work once.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use heddle_model::RunStatus;
use serde_json::{Value, json};

use super::{Asked, mock};
use crate::support::{Collector, Postgres, Project, Server, until};

#[derive(Default)]
struct Issuer {
    /// The number of the only tokens that count.
    current: usize,
    /// How many more requests the access token is good for.
    uses: usize,
    /// As it is once an old refresh token has been used.
    is_revoked: bool,
    taken: usize,
}

fn answer(issuer: &mut Issuer, asked: &Asked) -> Response {
    if asked.uri.path() != "/token" {
        if issuer.uses == 0 || asked.header("authorization") != format!("Bearer access-{}", issuer.current) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        (issuer.uses, issuer.taken) = (issuer.uses - 1, issuer.taken + 1);
        return "[]".into_response();
    }
    let fields = ["grant_type", "audience", "refresh_token"].map(|name| asked.field(name).unwrap_or_default());
    issuer.is_revoked |= fields != ["refresh_token", "crm", &format!("refresh-{}", issuer.current)];
    if issuer.is_revoked {
        return (StatusCode::BAD_REQUEST, r#"{"error": "invalid_grant"}"#).into_response();
    }
    (issuer.current, issuer.uses) = (issuer.current + 1, 50);
    let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-{}", issuer.current));
    Json(json!({"access_token": access, "refresh_token": refresh, "expires_in": 3600})).into_response()
}

async fn api() -> (Value, Arc<Mutex<Issuer>>) {
    let (url, issuer) = mock(Issuer::default(), answer).await;
    let auth = json!({
        "kind": "oauth", "token_url": format!("{url}/token"), "client_id": "heddle", "client_secret": "s3cret",
        "refresh_token": "refresh-0", "params": {"audience": "crm"},
    });
    (json!({"kind": "http", "url": url, "auth": auth}), issuer)
}

#[tokio::test(flavor = "multi_thread")]
async fn threads_a_collector_and_a_standby_share_one_chain_of_tokens() {
    let (mut store, (source, issuer)) = (Postgres::new().await, api().await);
    let (mut first, mut second) =
        (Server::sharing(&store.url).await.started().await, Server::sharing(&store.url).await);
    second.launch(second.command());
    second.until_standby().await;
    let servers = format!("{},{}", first.url, second.url);
    let _collector = Collector::prepare(&servers, "edge", &["--label", "west"]).online(&first).await;
    let from = json!({"source": "db", "query": "select generate_series(1, 120) as id"});
    let push =
        |labels: Value| json!({"trigger": "t", "from": from, "to": {"source": "api"}, "threads": 4, "labels": labels});
    let sources = json!({"api": source, "db": {"kind": "postgres", "url": Postgres::new().await.url}});
    let pipelines = json!({"here": push(json!([])), "there": push(json!(["west"]))});
    first.apply(json!({"sources": sources, "triggers": {"t": {}}, "pipelines": pipelines})).await;

    assert_eq!(first.run_to_end("triggers/t").await.error, None);
    first.kill();
    second.until_active().await;
    let is_back =
        async || second.get::<heddle_model::Frame>("/status").await.collectors.get("edge")?.online.then_some(());
    until("the collector to return", is_back).await;
    assert_eq!(second.run_to_end("triggers/t").await.error, None);
    assert_eq!(issuer.lock().map(|issuer| (issuer.taken, issuer.current)).unwrap(), (480, 10));
    let plain = "select count(*) filter (where t::text like '%refresh-%') + count(*) from oauth_tokens t";
    assert_eq!(store.count(plain).await, 1);

    issuer.lock().unwrap().is_revoked = true;
    let run = second.run_to_end("pipelines/there").await;
    assert_eq!((run.status, run.rows_written as usize), (RunStatus::Failed, issuer.lock().unwrap().taken - 480));
    assert!(run.error.as_ref().unwrap().contains("has expired or been revoked"), "{run:?}");
    assert!(!second.log().contains("refresh-1"));
    second.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_command_goes_on_with_the_last_ones_token_until_a_new_one_is_given() {
    let (source, issuer) = api().await;
    let mut project = Project::new(json!({"from": {"source": "api"}}));
    project.config["sources"]["api"] = source;
    for renewals in [1, 1, 2] {
        issuer.lock().unwrap().uses *= 2 - renewals;
        project.succeed(&[]);
        assert_eq!(issuer.lock().unwrap().current, renewals);
    }
    *issuer.lock().unwrap() = Issuer { current: 70, ..Issuer::default() };
    assert!(project.fail(&[]).contains("give `auth` a new one"));
    issuer.lock().unwrap().is_revoked = false;
    project.config["sources"]["api"]["auth"]["refresh_token"] = json!("refresh-70");
    project.succeed(&[]);
}
