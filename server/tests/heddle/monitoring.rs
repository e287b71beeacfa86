//! Metrics, JSON logs and HTTPS.

use std::fs;
use std::path::PathBuf;

use reqwest::Certificate;
use serde_json::{Value, json};

use crate::support::{FarEnd, Finished, Server, StoreKind, TOKEN, heddle};
use crate::threads::tables;

async fn has_metrics(server: &Server, lines: &[&str]) {
    let reply = server.http.get(format!("{}/metrics", server.url)).bearer_auth(TOKEN).send().await.unwrap();
    let text = reply.text().await.unwrap();
    lines.iter().for_each(|line| {
        assert!(text.lines().any(|own| own.strip_prefix("heddle_") == Some(line)), "no {line} in {text}")
    });
    let manual = include_str!("../../../docs/operations.md");
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE heddle_")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_count_threads_waits_rows_and_failures_and_each_log_line_is_json() {
    let (server, far_end) =
        (Server::prepare(StoreKind::Sqlite, &["--log-format", "json"]).await.started().await, FarEnd::start().await);
    server.apply(tables(&far_end, json!({}), &[("a", json!({}), 3)])).await;
    let id = server.start_run("triggers/t").await;
    far_end.holding(1).await;
    has_metrics(
        &server,
        &[r#"source_threads_in_use{source="a"} 1"#, r#"elements_waiting{reason="threads_per_trigger"} 2"#],
    )
    .await;
    far_end.answer("/a/0", reqwest::StatusCode::NOT_FOUND);
    far_end.open();
    server.ended(id).await;
    let totals = [
        r#"rows_written_total{kind="trigger",name="t"} 2"#,
        r#"elements_failed_total{kind="trigger",name="t"} 1"#,
        r#"runs_total{kind="trigger",name="t",status="failed"} 1"#,
    ];
    has_metrics(&server, &totals).await;
    let log = Vec::from_iter(server.log().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(
        log.iter().any(|line| line["level"] == "WARN" && line["run"] == id && line["element"] == "a_0000"),
        "{log:?}"
    );
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn https_is_served_and_a_renewed_certificate_is_taken_up() {
    let authority = PathBuf::from(std::env::var("HEDDLE_TEST_CA").unwrap());
    let mut server = Server::prepare(StoreKind::Sqlite, &["--tls-cert", "own.pem", "--tls-key", "own.key"]).await;
    let install = |server: &Server, name: &str| {
        for extension in ["pem", "key"] {
            fs::copy(authority.with_file_name(format!("{name}.{extension}")), server.path(&format!("own.{extension}")))
                .unwrap();
        }
    };
    let missing = Finished::of(&mut server.command());
    assert!(missing.code == 2 && missing.err.contains("own.pem"), "{missing:?}");
    install(&server, "other-ca");
    server.restart().await;
    let trusted = Certificate::from_pem(&fs::read(&authority).unwrap()).unwrap();
    server.http = reqwest::Client::builder().no_proxy().tls_certs_only([trusted]).build().unwrap();
    assert!(server.http.get(&server.url).send().await.is_err());

    install(&server, "server");
    let _silent = std::net::TcpStream::connect(server.url.strip_prefix("https://").unwrap()).unwrap();
    let page = server.http.get(&server.url).send().await.unwrap();
    assert!(page.headers()["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
    let mut status = heddle(server.folder.path());
    status.args(["status", "--server", &server.url]).env("HEDDLE_TOKEN", TOKEN).env("SSL_CERT_FILE", &authority);
    assert_eq!(Finished::of(&mut status).code, 0);
    server.finish().await;
}
