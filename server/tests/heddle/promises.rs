//! What was written against a release, or stored with it, keeps working.
//!
//! `tests/releases` has a folder for each release, which is never edited. `HEDDLE_PIN=1` writes that of this version.

mod folders;
mod step_identity;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use heddle_model::{IssuedToken, RunStatus};
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::support::{Finished, Server, StoreKind, heddle, until};

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/releases");
const PASSWORD: &str = "a long enough password";
const ASKED: [&str; 14] = [
    "/config",
    "/runs",
    "/runs/1/elements",
    "/runs/1/logs",
    "/runs/1/failed_rows",
    "/pipelines/changes/state",
    "/warehouse/tables/changes/rows",
    "/gateways/intake/failed",
    "/topology/cis",
    "/topology/bulks",
    "/users",
    "/tokens",
    "/audit",
    "/alerts",
];

/// This version's folder, if it is to be written.
fn pinning() -> Option<PathBuf> {
    let folder = Path::new(RELEASES).join(env!("CARGO_PKG_VERSION"));
    std::env::var_os("HEDDLE_PIN").map(|_| fs::create_dir_all(&folder).map(|()| folder).unwrap())
}

fn releases() -> Vec<PathBuf> {
    let folders = Vec::from_iter(fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!folders.is_empty());
    folders
}

fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The first part of `old` that `new` lacks. It may have more keys and more items.
fn lost(old: &Value, new: &Value) -> Option<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().find_map(|(key, old)| {
            new.get(key).map_or(Some(String::new()), |new| lost(old, new)).map(|inner| format!("/{key}{inner}"))
        }),
        (Value::Array(old), Value::Array(new)) => {
            old.iter().find(|old| new.iter().all(|new| lost(old, new).is_some())).map(|item| format!(": {item}"))
        }
        _ => (old != new).then(|| format!(": {old} has become {new}")),
    }
}

/// What an OpenAPI document says of requests and replies: without prose, and without the names of types and handlers.
fn wire_format(document: &Value) -> Value {
    let mut routes = document.clone();
    routes["components"].as_object_mut().unwrap().remove("schemas");
    let mut routes = unnamed(&routes, document, &[]);
    let operations = routes["paths"].as_object_mut().unwrap().values_mut().filter_map(Value::as_object_mut);
    operations
        .flat_map(Map::values_mut)
        .filter_map(|operation| operation.get_mut("requestBody"))
        .for_each(fix_required);
    routes
}

/// A list may grow, but not that of the fields which a request must have. So this makes it one value.
fn fix_required(schema: &mut Value) {
    match schema {
        Value::Object(keys) => {
            keys.values_mut().for_each(fix_required);
            if keys.contains_key("properties") {
                let required = keys.get("required").and_then(Value::as_array).into_iter().flatten();
                keys.insert(
                    "required".into(),
                    format!("{:?}", BTreeSet::from_iter(required.map(Value::as_str))).into(),
                );
            }
        }
        Value::Array(items) => items.iter_mut().for_each(fix_required),
        _ => {}
    }
}

/// Puts each schema in the place of the references to it. `open` are those that this part is already inside.
fn unnamed(part: &Value, document: &Value, open: &[&str]) -> Value {
    if let Some(reference) = part["$ref"].as_str() {
        return match open.iter().rev().position(|outer| *outer == reference) {
            Some(levels) => json!({"recurs": levels}),
            None => {
                let mut schema =
                    unnamed(document.pointer(&reference[1..]).unwrap(), document, &[open, &[reference]].concat());
                part.get("default").into_iter().for_each(|default| schema["default"] = default.clone());
                schema
            }
        };
    }
    let is_incidental = |key: &str, value: &Value| match key {
        "description" | "summary" | "version" | "operationId" => value.is_string(),
        "tags" => value.is_array(),
        // It says no more than that the key may be left out.
        "default" => value.is_null(),
        _ => false,
    };
    match part {
        Value::Object(keys) => {
            let keys = keys.iter().filter(|(key, value)| !is_incidental(key, value));
            with_one_null(keys.map(|(key, value)| (key.clone(), unnamed(value, document, open))).collect())
        }
        Value::Array(items) => items.iter().map(|item| unnamed(item, document, open)).collect(),
        plain => plain.clone(),
    }
}

/// A number that may be null has two spellings, which mean the same.
fn with_one_null(schema: Value) -> Value {
    match schema["oneOf"].as_array().map(Vec::as_slice) {
        Some([number, null]) if number["type"] == "integer" && *null == json!({"type": "null"}) => {
            let mut number = number.clone();
            number["type"] = json!(["integer", "null"]);
            number
        }
        _ => schema,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_route_and_key_of_each_release_is_still_there() {
    let served: Value = Server::start().await.get("/openapi.json").await;
    pinning().into_iter().for_each(|folder| fs::write(folder.join("openapi.json"), served.to_string()).unwrap());
    for release in releases() {
        let pinned = read_json(release.join("openapi.json"));
        assert_eq!(lost(&wire_format(&pinned), &wire_format(&served)), None, "{release:?}");
    }
}

#[test]
fn a_release_pins_the_fields_of_its_types_and_not_their_names() {
    let pinned = read_json(Path::new(RELEASES).join("0.1.0/openapi.json"));
    let lost_in = |later: &Value| lost(&wire_format(&pinned), &wire_format(later));
    let renamed =
        pinned.to_string().replace("Preview\"", "Sample\"").replace("Column\"", "Field\"").replace("list_runs", "runs");
    assert_eq!(lost_in(&serde_json::from_str(&renamed).unwrap()), None);

    for (field, changed) in [
        ("/Login/required", json!(["user", "password", "code"])),
        ("/Column/properties/name", json!({"type": "integer"})),
        ("/Color/enum", json!(["green"])),
    ] {
        let mut later = pinned.clone();
        *later["components"]["schemas"].pointer_mut(field).unwrap() = changed;
        assert!(lost_in(&later).is_some(), "{field}");
    }
    let mut later = pinned.clone();
    later["components"]["schemas"]["Paginate"]["properties"].as_object_mut().unwrap().remove("next").unwrap();
    assert!(lost_in(&later).is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn every_command_and_flag_of_each_release_is_still_there() {
    let help = |command: &str| Finished::of(heddle(Path::new(".")).arg("help").args(command.split_whitespace())).out;
    let flags = |help: &str| {
        let words = help.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
        BTreeSet::from_iter(
            words.filter(|word| word.starts_with("--") || word.starts_with("HEDDLE_")).map(str::to_owned),
        )
    };
    if let Some(folder) = pinning() {
        let listed = help("");
        let listed =
            listed.split("Commands:\n").nth(1).unwrap().lines().map_while(|line| line.split_whitespace().next());
        let pages =
            listed.filter(|command| *command != "help").map(|command| format!("$ {command}\n{}\n", help(command)));
        fs::write(folder.join("help.txt"), String::from_iter(pages)).unwrap();
    }
    for release in releases() {
        let pinned = format!("\n{}", fs::read_to_string(release.join("help.txt")).unwrap());
        for (command, old) in pinned.split("\n$ ").skip(1).map(|page| page.split_once('\n').unwrap()) {
            assert_eq!(
                Vec::from_iter(flags(old).difference(&flags(&help(command)))),
                [""; 0],
                "{command} of {release:?}"
            );
        }
    }
}

/// Something of each thing that is stored.
async fn furnish(server: &Server) -> IssuedToken {
    let query = |query: &str| json!({"source": "warehouse", "query": query});
    let tables = json!({
        "settings": {"keep_days": 100_000},
        "sources": {"crm": {"kind": "http", "url": "http://127.0.0.1:9", "headers": {"X-Key": "a secret"}, "rate_limit": "9/s"}},
        "triggers": {"nightly": {"schedule": "0 2 * * *", "timezone": "Europe/Berlin", "enabled": false}},
        "pipelines": {
            "changes": {"trigger": "nightly", "from": {"source": "warehouse", "query": "select 1 as id, 'Zoë' as name", "cursor": "id"}},
            "halves": {"trigger": "nightly", "on_error": "continue", "from": query("select 1 as n union select 0"), "steps": [{"set": {"part": "1 // n"}}]},
            "broken": {"trigger": "nightly", "from": query("select * from absent")},
            "events": {"steps": [{"set": {"part": "1 // n"}}]},
            "readings": {"from": {"source": "system", "every": "10s"}},
        },
        "collectors": {"plant": {"max_cpu_load": 80}},
        "jobs": {"watch": {"pipeline": "readings", "labels": ["west"]}},
        "gateways": {"intake": {"kind": "http", "pipeline": "events"}},
        "ci_types": {"host": {"identify_by": [["name"]]}},
        "notifiers": {"chat": {"kind": "webhook", "url": "http://127.0.0.1:9/secret", "on": ["job_red"]}},
    });
    server.apply(tables).await;
    server.ended(server.start_run("triggers/nightly").await).await;
    server.gateway_in("intake", heddle_model::GatewayState::Running).await;
    server.offer("intake", json!([{"n": 1}, {"n": 0}])).await;
    server.drained("intake", 1, 1).await;
    server.post::<Value>("/topology/bulks", json!({"cis": [{"type": "host", "attributes": {"name": "db1"}}]})).await;
    server.get::<Value>("/topology/bulks/1?wait=true").await;
    server.put("/users/reader", json!({"role": "viewer", "password": PASSWORD})).await;
    until("the alert", async || (server.get::<Value>("/alerts").await["total"] == 1).then_some(())).await;
    server.post("/tokens", json!({"name": "feed", "scopes": ["read"]})).await
}

async fn answers(server: &Server) -> Value {
    let mut answers = Map::new();
    for path in ASKED {
        let mut answer: Value = server.get(path).await;
        // A later release may have more to say.
        answer.as_object_mut().unwrap().remove("total");
        answers.insert(path.to_owned(), answer);
    }
    answers.into()
}

crate::on_both_stores!(what_each_release_stored_opens_whole);

async fn what_each_release_stored_opens_whole(store: StoreKind) {
    let name = if matches!(store, StoreKind::Sqlite) { "sqlite" } else { "postgres" };
    if let Some(folder) = pinning().map(|folder| folder.join(name)) {
        let server = Server::prepare(store, &[]).await.started().await;
        let IssuedToken { token } = furnish(&server).await;
        assert_eq!(server.cli(&[&["backup", folder.to_str().unwrap()], &server.home()[..]].concat()).code, 0);
        fs::write(
            folder.with_extension("json"),
            format!("{:#}\n", json!({"token": token, "answers": answers(&server).await})),
        )
        .unwrap();
    }
    for folder in releases().into_iter().map(|release| release.join(name)) {
        let (server, pinned) = (Server::prepare(store, &[]).await, read_json(folder.with_extension("json")));
        let restored = server.cli(&[&["restore", folder.to_str().unwrap()], &server.home()[..]].concat());
        assert_eq!(restored.code, 0, "{restored:?}");
        let server = server.started().await;
        assert_eq!(lost(&pinned["answers"], &answers(&server).await), None, "{folder:?}");

        let login = server.anonymous(Method::POST, "/session").json(&json!({"user": "reader", "password": PASSWORD}));
        let with_token = server.anonymous(Method::GET, "/runs").bearer_auth(pinned["token"].as_str().unwrap());
        assert_eq!([login.send().await.unwrap().status(), with_token.send().await.unwrap().status()], [200; 2]);
        let again = server.ended(server.start_run("pipelines/changes").await).await;
        assert_eq!((again.id, again.status, again.rows_written), (2, RunStatus::Succeeded, 0));
        server.finish().await;
    }
}
