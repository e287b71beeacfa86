//! Commands as origins.

use heddle_runner::{Connectors, Environment, Runner};
use serde_json::{Value, json};

use crate::support::{Bench, until, with};

fn shell(script: &str) -> Value {
    json!({"from": {"source": "shell", "run": ["sh", "-c", script]}})
}

fn is_running(id: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn a_command_gets_the_runs_values_and_no_secrets() {
    let mut bench = Bench::new();
    // Cargo sets this one, and `scripts/with-servers` the other.
    bench.source("api", json!({"kind": "http", "url": "http://127.0.0.1", "headers": {"X-Key": "${CARGO_PKG_NAME}"}}));
    let script = r#"echo "[\"$HEDDLE_SCHEDULED_TIME $HEDDLE_PARAM_DAY <$CARGO_PKG_NAME$HEDDLE_TEST_POSTGRES>\"]""#;
    let mut spec = bench.spec(with(shell(script), json!({"params": {"day": "usual"}})));
    spec.params.insert("day".to_owned(), json!("$(overridden)"));
    bench.run_spec(spec).await.unwrap();
    assert_eq!(bench.sql("select value from t").await, ["2026-03-01T02:00:00Z $(overridden) <>"]);
}

#[tokio::test]
async fn a_failed_command_keeps_the_old_rows_and_says_why() {
    let bench = Bench::new();
    bench.run(shell("echo [1]")).await;
    bench.refuse(shell("echo [2]; seq 100000 >&2; echo disk full >&2; exit 3"), &["status 3", "disk full"]).await;
    bench.refuse(shell("echo oops; sleep 600"), &["output of `sh`", "line 1"]).await;
    bench.refuse(json!({"from": {"source": "shell", "run": ["./missing"]}}), &["cannot start `./missing`"]).await;
    assert_eq!(bench.sql("select value from t").await, ["1"]);
}

#[tokio::test]
async fn a_stop_ends_the_whole_group_even_if_it_ignores_term() {
    let bench = Bench::new();
    let running = bench.start(shell("trap '' TERM; sleep 600 & echo $$ $! > new; mv new ids; wait"));
    until(async || bench.path("ids").exists()).await;
    let ids = std::fs::read_to_string(bench.path("ids")).unwrap();
    assert!(ids.split_whitespace().all(is_running));
    running.stop().await;
    assert!(!ids.split_whitespace().any(is_running));
}

#[tokio::test]
async fn a_command_does_not_outlive_a_runner_that_vanishes() {
    let bench = Bench::new();
    let running = bench.start(shell("sleep 600 & echo $! > new; mv new id; wait"));
    until(async || bench.path("id").exists()).await;
    running.task.abort();
    until(async || !is_running(std::fs::read_to_string(bench.path("id")).unwrap().trim())).await;
}

#[tokio::test]
async fn a_preview_ends_a_command_that_never_ends() {
    let preview = Bench::new().preview(shell("yes '[1]'"), 3).await.unwrap();
    assert_eq!((preview.rows.len(), preview.more), (3, true));
}

#[tokio::test]
async fn commands_must_be_allowed() {
    let mut bench = Bench::new();
    bench.runner = Runner::new(Connectors::new(
        heddle_registry::REGISTRY,
        Environment {
            base_dir: bench.path(""),
            data_dir: bench.path("data"),
            allow_commands: false,
            allowed_paths: None,
        },
    ));
    bench.refuse(shell("touch ran"), &["--allow-commands"]).await;
    assert!(!bench.path("ran").exists());
}
