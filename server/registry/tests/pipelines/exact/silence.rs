//! Connections that go silent behind a proxy, which still acknowledges what it is sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::databases::Bench;
use crate::support::until;

/// Passes bytes on until some have a word. That one connection then stays open, and passes nothing more.
struct Proxy {
    has_gone_silent: Arc<AtomicBool>,
}

impl Proxy {
    /// Adds the source `proxied`.
    async fn start(bench: &mut Bench, source: &str, word: &'static str, parameters: &str) -> Self {
        let mut url = url::Url::parse(&bench.url(source)).unwrap();
        let (listener, port) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), url.port().unwrap());
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let proxied =
            json!({"kind": bench.config.sources[source].kind, "url": format!("{url}?sslmode=disable{parameters}")});
        bench.source("proxied", proxied);
        let has_gone_silent = Arc::new(AtomicBool::new(false));
        let flag = has_gone_silent.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                tokio::spawn(Self::pass([client, server], word, flag.clone()));
            }
        });
        Self { has_gone_silent }
    }

    async fn pass([mut client, mut server]: [TcpStream; 2], word: &str, flag: Arc<AtomicBool>) -> Option<()> {
        let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            let (bytes, to) = tokio::select! {
                read = client.read(&mut up) => (&up[..read.ok().filter(|read| *read > 0)?], &mut server),
                read = server.read(&mut down) => (&down[..read.ok().filter(|read| *read > 0)?], &mut client),
            };
            if bytes.windows(word.len()).any(|part| part == word.as_bytes()) && !flag.swap(true, SeqCst) {
                return std::future::pending().await;
            }
            to.write_all(bytes).await.ok()?;
        }
    }
}

/// Each server with its source's name, and a part of the message that commits a load.
async fn servers() -> [(Bench, &'static str, &'static str); 3] {
    let commit = "COMMIT; DO release_all_locks()";
    [
        (Bench::with_postgres().await.storing_in("pg"), "pg", "\x0bCOMMIT\0"),
        (Bench::new().and_mysql().await.storing_in("my"), "my", commit),
        (Bench::new().and_mysql8().await.storing_in("my"), "my", commit),
    ]
}

fn replace(bench: &Bench) -> Value {
    json!({"from": bench.csv("s\nsilent here\n"), "to": {"source": "proxied"}})
}

async fn on_each_server(test: impl AsyncFn(Bench, &'static str, &'static str)) {
    let tests = servers().await.map(async |(bench, source, commit)| {
        bench.sql("create table t (s text); insert into t values ('old')").await;
        test(bench, source, commit).await;
    });
    futures_util::future::join_all(tests).await;
}

#[tokio::test]
async fn silence_in_a_read_is_noticed() {
    on_each_server(async |mut bench, source, _| {
        Proxy::start(&mut bench, source, if source == "pg" { "-- here\0" } else { "-- here" }, "&keepalives_idle=1")
            .await;
        let read = json!({"from": {"source": "proxied", "query": "select 1 as n -- here"}, "to": {"source": "local"}});
        let (_, error) = bench.start(read).fail().await;
        assert!(error.is_transient() && error.to_string().contains("gone silent"), "{error}");
    })
    .await;
}

#[tokio::test]
async fn silence_in_a_load_or_its_commit_is_noticed_and_frees_the_table() {
    on_each_server(async |mut bench, source, commit| {
        let rows = if source == "pg" { "(FORMAT text)\0" } else { "silent here" };
        for (word, said) in [(rows, "gone silent"), (commit, "not known whether")] {
            bench.sql("update t set s = 'old'").await;
            Proxy::start(&mut bench, source, word, "&keepalives_idle=1").await;
            let (_, error) = bench.start(replace(&bench)).fail().await;
            assert!(error.is_transient() && error.to_string().contains(said), "{error}");
            assert_eq!(bench.sql("select s from t").await, ["old"]);
            bench.start(replace(&bench)).succeed().await;
            assert_eq!(bench.sql("select s from t").await, ["silent here"]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_stop_ends_a_commit_that_gets_no_answer() {
    on_each_server(async |mut bench, source, commit| {
        let proxy = Proxy::start(&mut bench, source, commit, "").await;
        let running = bench.start(replace(&bench));
        until(async || proxy.has_gone_silent.load(SeqCst)).await;
        running.stop.cancel();
        let (_, error) = running.fail().await;
        assert!(error.is_transient() && error.to_string().contains("after the stop"), "{error}");
        bench.start(replace(&bench)).succeed().await;
    })
    .await;
}

#[tokio::test]
async fn a_slow_query_is_not_taken_for_silence() {
    on_each_server(async |mut bench, source, _| {
        bench.with_parameters(source, "keepalives_idle=1");
        let sql = if source == "pg" { "select 0 as n from pg_sleep(8)" } else { "select sleep(8) as n" };
        assert_eq!(bench.exported(json!({"source": "other", "query": sql})).await, [r#"{"n":0}"#]);
    })
    .await;
}

#[tokio::test]
async fn connections_have_keep_alives() {
    let bench = Bench::with_postgres().await;
    let ports = bench
        .exported(json!({"source": "pg", "query": "select array[inet_client_port(), inet_server_port()] as p"}))
        .await;
    let ports = ports[0].split(|c: char| !c.is_ascii_digit()).filter_map(|port| port.parse::<u16>().ok());
    let socket = ports.map(|port| format!("0100007F:{port:04X} ")).collect::<String>();
    // The sixth field starts with the kind of the socket's timer, and 2 is that of keep-alives.
    let has_timer = |line: &str| {
        line.contains(&socket) && line.split_whitespace().nth(5).is_some_and(|timer| timer.starts_with("02"))
    };
    until(async || std::fs::read_to_string("/proc/net/tcp").unwrap().lines().any(has_timer)).await;
}
