//! Roles, scoped tokens and the audit log.

mod secrets;

use std::collections::BTreeSet;

use futures_util::StreamExt;
use heddle_model::{AuditEntry, IssuedToken, Page};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::support::{Collector, Server, StoreKind};

const PASSWORD: &str = "a long enough password";
const SCOPES: [&str; 8] = ["read", "metrics", "run", "edit", "events", "topology", "collect", "admin"];

/// A header that lets somebody in.
#[derive(Clone)]
struct Key(&'static str, String);

impl Key {
    async fn of_user(server: &Server, name: &str, role: &str) -> Self {
        server.put(&format!("/users/{name}"), json!({"role": role, "password": PASSWORD})).await;
        let login = server.anonymous(Method::POST, "/session").json(&json!({"user": name, "password": PASSWORD}));
        let reply = login.send().await.unwrap();
        Self("cookie", reply.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned())
    }

    async fn of_token(server: &Server, draft: Value) -> Self {
        Self("authorization", format!("Bearer {}", server.post::<IssuedToken>("/tokens", draft).await.token))
    }

    fn on(&self, request: RequestBuilder) -> RequestBuilder {
        request.header(self.0, &self.1)
    }

    async fn status(&self, server: &Server, method: Method, path: &str, body: Value) -> StatusCode {
        let request = self.on(server.anonymous(method, path));
        if body.is_null() { request } else { request.json(&body) }.send().await.unwrap().status()
    }
}

/// The rows of the table in the manual: each scope with some of the routes that need it.
fn in_the_manual() -> Vec<(String, Vec<String>)> {
    let quoted = |cell: &str| Vec::from_iter(cell.split('`').skip(1).step_by(2).map(str::to_owned));
    let rows =
        include_str!("../../../docs/security.md").lines().map(|line| Vec::from_iter(line.split('|').map(quoted)));
    let rows = rows.filter(|cells| cells.len() == 5 && cells[1].len() == 1 && SCOPES.contains(&cells[1][0].as_str()));
    rows.map(|cells| (cells[1][0].clone(), cells[3].clone())).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_route_has_exactly_its_documented_access() {
    let server = Server::start().await;
    let mut callers = vec![
        ("nobody", None, Key("x-nothing", String::new())),
        ("a stranger", None, Key("authorization", "Bearer x".into())),
    ];
    let operator = vec!["read", "metrics", "run", "edit", "events", "topology"];
    for (role, scopes) in
        [("viewer", vec!["read", "metrics"]), ("operator", operator), ("administrator", SCOPES.to_vec())]
    {
        callers.push((role, Some(scopes), Key::of_user(&server, role, role).await));
    }
    for scope in SCOPES {
        let scopes = if scope == "admin" { SCOPES.to_vec() } else { vec![scope] };
        callers.push((scope, Some(scopes), Key::of_token(&server, json!({"name": scope, "scopes": [scope]})).await));
    }
    server.apply(json!({"collectors": {"own": {}}, "pipelines": {"p": {}}, "gateways": {"own": {"kind": "http", "pipeline": "p"}}})).await;
    for kind in ["collectors", "gateways"] {
        let own: IssuedToken = server.post(&format!("/{kind}/own/token"), Value::Null).await;
        callers.push((kind, None, Key("authorization", format!("Bearer {}", own.token))));
    }

    let (document, mut needs) = (server.get::<Value>("/openapi.json").await, BTreeSet::new());
    let paths = document["paths"].as_object().unwrap();
    let mut routes = Vec::from_iter(paths.iter().flat_map(|(path, operations)| {
        operations
            .as_object()
            .unwrap()
            .iter()
            .map(move |(method, about)| (method.to_uppercase(), path.as_str(), about["security"].clone()))
    }));
    routes.extend([
        ("GET".to_owned(), "/openapi.json", Value::Null),
        ("GET".to_owned(), "/metrics", json!([{"token": ["metrics"]}])),
    ]);
    assert!(routes.len() > 100);
    for (method, route, security) in routes {
        let any_of =
            Vec::from_iter(security.as_array().into_iter().flatten().filter_map(|one| one["token"][0].as_str()));
        needs.extend(any_of.iter().map(|scope| (scope.to_string(), format!("{method} {route}"))));
        let path = route.replace("{name}", "absent").replace("{id}", "1");
        let url =
            if route == "/metrics" { format!("{}{path}", server.url) } else { format!("{}/api/v1{path}", server.url) };
        // Signing out would spoil the rest.
        for (who, scopes, key) in
            callers.iter().filter(|(_, _, key)| (method.as_str(), route, key.0) != ("DELETE", "/session", "cookie"))
        {
            let status =
                key.on(server.http.request(method.parse().unwrap(), &url)).send().await.unwrap().status().as_u16();
            let expected = match scopes {
                _ if security == json!([{}]) => None,
                None => Some(401),
                Some(has) => (!any_of.is_empty() && !any_of.iter().any(|scope| has.contains(scope))).then_some(403),
            };
            assert_eq!(Some(status).filter(|status| [401, 403].contains(status)), expected, "{who}: {method} {route}");
        }
    }
    let manual = in_the_manual();
    assert_eq!(manual.len(), SCOPES.len());
    for (scope, routes) in manual {
        routes
            .into_iter()
            .for_each(|route| assert!(needs.contains(&(scope.clone(), route.clone())), "{scope}: {route}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_reaches_no_source_and_no_command_by_any_way() {
    let server = Server::prepare(StoreKind::Sqlite, &["--allow-commands"]).await.started().await;
    let (command, query) = (
        json!({"from": {"source": "shell", "run": ["true"]}}),
        json!({"from": {"source": "warehouse", "query": "select 1"}}),
    );
    server.put("/sources/shell", json!({"kind": "command"})).await;
    server.put("/pipelines/stored", command.clone()).await;
    let operator = Key::of_user(&server, "olive", "operator").await;
    let applied = |tables: Value| json!({"config": tables});
    for (method, path, body, status) in [
        (Method::PUT, "/pipelines/new", command.clone(), 403),
        (Method::PUT, "/pipelines/stored", query.clone(), 403),
        (Method::DELETE, "/pipelines/stored", Value::Null, 403),
        (Method::POST, "/pipelines/new/preview", command.clone(), 403),
        (Method::PUT, "/jobs/j", json!({"pipeline": "stored"}), 403),
        (Method::POST, "/config/apply", applied(json!({"pipelines": {"new": command}})), 403),
        (Method::POST, "/config/apply", applied(json!({"sources": {"db": {"kind": "sqlite", "path": "a.db"}}})), 403),
        (Method::POST, "/config/apply", applied(json!({"settings": {"keep_runs": 1}})), 403),
        (Method::POST, "/config/apply", applied(json!({"pipelines": {"new": query}})), 200),
        (Method::POST, "/pipelines/stored/runs", Value::Null, 202),
    ] {
        assert_eq!(operator.status(&server, method, path, body.clone()).await, status, "{path} {body}");
    }
    server.finish().await;
}

crate::on_both_stores!(whoever_is_revoked_loses_their_connection, the_audit_log_has_each_change_and_action);

async fn whoever_is_revoked_loses_their_connection(store: StoreKind) {
    let server = Server::prepare(store, &[]).await.started().await;
    for (method, path, body) in [
        (Method::DELETE, "/users/vera/sessions", Value::Null),
        (Method::PUT, "/users/vera", json!({"role": "viewer", "password": "another long password"})),
        (Method::DELETE, "/users/VERA", Value::Null),
        (Method::DELETE, "/tokens/feed", Value::Null),
    ] {
        let key = match path.starts_with("/users") {
            true => Key::of_user(&server, "vera", "viewer").await,
            false => Key::of_token(&server, json!({"name": "feed", "scopes": ["read"]})).await,
        };
        let mut request = format!("{}/api/v1/live", server.url.replace("http", "ws")).into_client_request().unwrap();
        request.headers_mut().insert(key.0, key.1.parse().unwrap());
        let (mut socket, _) = tokio_tungstenite::connect_async(request).await.unwrap();
        socket.next().await.unwrap().unwrap();
        assert!(server.call(method, path, body).await.0.is_success());
        crate::support::until("the feed to end", async || {
            socket.next().await.is_none_or(|frame| frame.is_err()).then_some(())
        })
        .await;
        assert_eq!(key.status(&server, Method::GET, "/runs", Value::Null).await, 401, "{path}");
    }

    let mut collector = Collector::prepare(&server.url, "edge", &[]);
    collector.token =
        server.post::<IssuedToken>("/tokens", json!({"name": "fleet", "scopes": ["collect"]})).await.token;
    let mut collector = collector.online(&server).await;
    server.call(Method::DELETE, "/tokens/fleet", Value::Null).await;
    assert_eq!(collector.exit_code().await, Some(2));

    let brief = Key::of_token(&server, json!({"name": "brief", "scopes": ["read"], "expires_after": "1s"})).await;
    let has_expired = async || (brief.status(&server, Method::GET, "/runs", Value::Null).await == 401).then_some(());
    crate::support::until("the token to expire", has_expired).await;
    server.finish().await;
}

async fn the_audit_log_has_each_change_and_action(store: StoreKind) {
    let server = Server::prepare(store, &[]).await.started().await;
    let ada = Key::of_user(&server, "ada", "administrator").await;
    let pipeline = json!({"from": {"source": "warehouse", "query": "select 1 as n", "cursor": "n"}});
    for (method, path, body, status) in [
        (Method::PUT, "/sources/db", json!({"kind": "postgres", "url": "postgres://u:Zq9@127.0.0.1/a"}), 201),
        (
            Method::PUT,
            "/sources/db",
            json!({"kind": "postgres", "url": "postgres://u:********@127.0.0.1/a", "max_threads": 2}),
            200,
        ),
        (Method::PUT, "/sources/db", json!({"kind": "no such"}), 422),
        (Method::PUT, "/pipelines/p", pipeline, 201),
        (Method::PUT, "/pipelines/p/state", json!({"cursor": "5"}), 200),
        (Method::POST, "/pipelines/p/runs", json!({"threads": 2}), 202),
        (Method::PUT, "/users/ada", json!({"role": "viewer"}), 409),
        (Method::PUT, "/users/bob", json!({"role": "administrator", "password": PASSWORD}), 201),
        (Method::PUT, "/users/ada", json!({"role": "viewer"}), 200),
        (Method::DELETE, "/sources/db", Value::Null, 403),
    ] {
        assert_eq!(ada.status(&server, method, path, body).await, status, "{path}");
    }
    let mut log = server.get::<Page<AuditEntry>>("/audit?user=ada").await.items;
    log.reverse();
    let lines = Vec::from_iter(
        log.iter()
            .map(|entry| format!("{}{} {}", if entry.refused { "refused " } else { "" }, entry.action, entry.object)),
    );
    let expected = "sign in users.ada, create sources.db, update sources.db, create pipelines.p, set cursor pipelines.p, \
                    run pipelines.p, create users.bob, update users.ada, refused delete sources.db";
    assert_eq!(lines.join(", "), expected);
    let change = |at: usize, key: &str| [log[at].before[key].clone(), log[at].after[key].clone()];
    assert_eq!([change(2, "max_threads"), change(4, "cursor")], [[Value::Null, json!(2)], [Value::Null, json!("5")]]);
    assert_eq!((&log[5].after["run"], change(7, "role")), (&json!(1), [json!("administrator"), json!("viewer")]));
    let all = server.get::<Value>("/audit").await.to_string();
    assert!(!all.contains("Zq9") && !all.contains(PASSWORD), "{all}");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_a_proxy_guesses_are_counted_by_client_and_by_name() {
    let server = Server::prepare(StoreKind::Sqlite, &["--behind-proxy"]).await.started().await;
    let guess = async |client: u32, user: &str| {
        let login = server.anonymous(Method::POST, "/session").json(&json!({"user": user, "password": "guess"}));
        login.header("x-forwarded-for", format!("192.0.2.250, 192.0.2.{client}")).send().await.unwrap().status()
    };
    for attempt in 0..30 {
        assert_eq!(guess(attempt / 10, "admin").await, 401);
    }
    assert_eq!([guess(2, "other").await, guess(3, "ADMIN").await, guess(3, "other").await], [429, 429, 401]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_pipeline_reaches_the_key_or_the_store() {
    let server = Server::prepare(StoreKind::Postgres, &[]).await.started().await;
    server.put("/sources/here", json!({"kind": "folder", "path": "."})).await;
    server.put("/sources/store", json!({"kind": "postgres", "url": server.arguments.last()})).await;
    for from in [
        json!({"source": "here", "file": "secret.key", "format": "lines"}),
        json!({"source": "store", "table": "users"}),
    ] {
        let (status, refusal) = server.call(Method::POST, "/pipelines/p/preview", json!({"from": from})).await;
        assert!(status == 502 && refusal["detail"].as_str().unwrap().contains("Heddle's own"), "{refusal}");
    }
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_link_in_the_log_is_void_once_there_is_an_administrator() {
    let server = Server::start().await;
    Key::of_user(&server, "first", "administrator").await;
    let token = server.log().split("/setup#").nth(1).unwrap().split_whitespace().next().unwrap().to_owned();
    let setup = server
        .anonymous(Method::POST, "/setup")
        .json(&json!({"token": token, "user": "first", "password": "another long password"}));
    assert_eq!(setup.send().await.unwrap().status(), 403);
}
