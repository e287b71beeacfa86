//! Gateways and jobs whose destination is down or read-only, and a server that runs out of disk or open files.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};

use axum::response::IntoResponse;
use heddle_model::GatewayState::{Running, Stopped};
use reqwest::StatusCode;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::collectors::{lines, tailing};
use crate::gateways::{serving, storing};
use crate::support::{Collector, Inbox, Postgres, Server, StoreKind, events, free_port, until};

/// An API that answers with a status while that is not 0, and counts how often it has.
pub struct Flaky {
    pub inbox: Inbox,
    pub status: Arc<AtomicU16>,
    refusals: Arc<AtomicUsize>,
}

impl Flaky {
    pub async fn start(status: u16) -> Self {
        let (status, refusals) = (Arc::new(AtomicU16::new(status)), Arc::<AtomicUsize>::default());
        let (answer, count) = (status.clone(), refusals.clone());
        let refuse = move |_: &_| {
            let status = StatusCode::from_u16(answer.load(SeqCst)).ok()?;
            count.fetch_add(1, SeqCst);
            Some(status.into_response())
        };
        Self { inbox: Inbox::start(refuse).await, status, refusals }
    }

    pub async fn refuses_more(&self, requests: usize) {
        let enough = self.refusals.load(SeqCst) + requests;
        until("refused requests", async || (self.refusals.load(SeqCst) >= enough).then_some(())).await;
    }
}

pub fn numbers(inbox: &Inbox) -> Vec<u64> {
    inbox.accepted().iter().map(|delivery| delivery.row["n"].as_u64().unwrap()).collect()
}

/// Its pipeline has no retries to speak of, so that an outage soon outlasts them.
fn forwarding(url: &str) -> Value {
    let mut tables = storing();
    tables["sources"]["api"] = json!({"kind": "http", "url": url});
    tables["pipelines"]["p"] = json!({"row_retries": 1, "retry_delay": "1ms", "to": {"source": "api"}});
    tables
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_waits_for_its_api_and_goes_on_in_order_without_holding_the_pool() {
    let api = Flaky::start(503).await;
    let mut tables = forwarding(&api.inbox.url);
    tables["settings"]["gateway_threads"] = json!(1);
    (tables["pipelines"]["q"], tables["gateways"]["other"]) = (json!({}), json!({"kind": "http", "pipeline": "q"}));
    let server = serving(StoreKind::Sqlite, tables).await;
    server.offer("g", events(1..=60)).await;
    let waiting = server.gateway("g", |status| status.error.is_some() || status.failed > 0).await;
    assert!(waiting.state == Running && waiting.error.is_some_and(|error| error.contains("503")));
    for status in [429, 502, 504] {
        api.status.store(status, SeqCst);
        api.refuses_more(2).await;
    }
    server.offer("other", events(1..=5)).await;
    server.drained("other", 5, 0).await;
    server.tell("g", "stop").await;
    assert_eq!(server.gateway_in("g", Stopped).await.queued, 60);
    server.tell("g", "start").await;
    api.refuses_more(4).await;

    api.status.store(0, SeqCst);
    server.drained("g", 60, 0).await;
    assert_eq!((numbers(&api.inbox), server.gateway("g", |_| true).await.error), (Vec::from_iter(1..=60), None));
    assert!(server.log().contains("The gateway g waits: ") && server.log().contains("The gateway g goes on"));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn events_that_wait_take_a_mended_url_and_repeat_no_step_meanwhile() {
    let (audit, api) = (Inbox::start(|_| None).await, Inbox::start(|_| None).await);
    let mut tables = forwarding(&format!("http://127.0.0.1:{}", free_port()));
    tables["sources"]["audit"] = json!({"kind": "http", "url": audit.url});
    tables["pipelines"]["p"]["steps"] = json!([{"write": {"source": "audit"}}]);
    tables["pipelines"]["p"]["ordered"] = json!(true);
    let server = serving(StoreKind::Sqlite, tables).await;
    server.offer("g", events(1..=20)).await;
    let waiting = server.gateway("g", |status| status.error.is_some() || status.failed > 0).await;
    assert!(waiting.error.is_some_and(|error| error.contains("cannot connect")));
    assert_eq!(numbers(&audit), [1]);
    server.put("/sources/api", json!({"kind": "http", "url": api.url})).await;
    server.drained("g", 20, 0).await;
    assert_eq!(numbers(&api), Vec::from_iter(1..=20));
    assert_eq!(audit.accepted()[0].key, audit.accepted()[1].key);
    server.finish().await;
}

/// Feeds the table `p` of a database that takes no writes, from a gateway and from a job.
async fn waits_until_writable(source: Value, make_writable: impl AsyncFnOnce()) {
    let mut tables = tailing(json!({}));
    (tables["sources"]["db"], tables["pipelines"]["p"]["to"]) = (source, json!({"source": "db"}));
    tables["pipelines"]["q"] = json!({"row_retries": 0, "to": {"source": "db", "table": "p"}});
    tables["gateways"]["g"] = json!({"kind": "http", "pipeline": "q"});
    let server = serving(StoreKind::Sqlite, tables).await;
    let collector = Collector::start(&server, "a").await;
    collector.append("app.log", &lines(1..=30));
    server.order("j", "start").await;
    server.offer("g", events(31..=60)).await;
    let waiting = server.gateway("g", |status| status.error.is_some() || status.failed > 0).await;
    for why in [waiting.error, server.job("j", "active red on a").await.warning] {
        assert!(why.as_ref().is_some_and(|why| why.to_lowercase().replace('-', " ").contains("read only")), "{why:?}");
    }
    make_writable().await;
    server.drained("g", 30, 0).await;
    let run = server.job("j", "active green on a").await.instances[0].run;
    until("the job's rows", async || (server.run(run).await.rows_written == 30).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_only_postgres_is_waited_for() {
    let mut database = Postgres::new().await;
    let name = database.url.rsplit('/').next().unwrap().to_owned();
    database
        .run(&format!("create table p (n bigint); alter database {name} set default_transaction_read_only = on"))
        .await;
    let source = json!({"kind": "postgres", "url": database.url});
    waits_until_writable(source, async || database.run(&format!("alter database {name} reset all")).await).await;
    assert_eq!(database.numbers("select n from p order by n").await, Vec::from_iter(1..=60));
}

/// `read_only` is for a whole server, which other tests use too. A trigger gives the same error for one table.
#[tokio::test(flavor = "multi_thread")]
async fn a_read_only_mysql_is_waited_for() {
    let (server, name) = (std::env::var("HEDDLE_TEST_MYSQL").unwrap(), format!("test_{:x}", fastrand::u64(..)));
    let mut connection = MySqlConnection::connect(&server).await.unwrap();
    let refuse = "signal sqlstate 'HY000' set mysql_errno = 1290, message_text = 'running with the --read-only option'";
    let prepare = format!(
        "create database {name}; use {name}; create table p (n bigint); \
         create trigger refuses before insert on p for each row {refuse}"
    );
    sqlx::raw_sql(AssertSqlSafe(prepare)).execute(&mut connection).await.unwrap();
    let mut url = reqwest::Url::parse(&server).unwrap();
    url.set_path(&name);
    let make_writable = async || _ = sqlx::raw_sql("drop trigger refuses").execute(&mut connection).await.unwrap();
    waits_until_writable(json!({"kind": "mysql", "url": url.as_str()}), make_writable).await;
    let numbers: Vec<i64> = sqlx::query_scalar("select n from p order by n").fetch_all(&mut connection).await.unwrap();
    assert_eq!(numbers, Vec::from_iter(1..=60));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_line_that_gets_a_500_fails_alone_and_its_job_goes_on() {
    let api =
        Inbox::start(|sent| (sent.row["n"] == 2).then(|| StatusCode::INTERNAL_SERVER_ERROR.into_response())).await;
    let mut tables = tailing(json!({}));
    tables["sources"]["api"] = json!({"kind": "http", "url": api.url});
    (tables["pipelines"]["p"]["to"], tables["pipelines"]["p"]["retry_delay"]) =
        (json!({"source": "api"}), json!("1ms"));
    let server = serving(StoreKind::Sqlite, tables).await;
    server.write("data/app.log", &lines(1..=3));
    let run = server.start_run("pipelines/p").await;
    until("the other lines", async || (numbers(&api) == [1, 3]).then_some(())).await;
    until("the failed one", async || (server.run(run).await.rows_failed == 1).then_some(())).await;
}

/// Starts the server at the end of a shell script.
async fn started_after(shell: &[&str], script: &str) -> Server {
    let (mut server, mut command) = (Server::prepare(StoreKind::Sqlite, &[]).await, Command::new(shell[0]));
    command.args(&shell[1..]).args(["-c", &format!("{script} && exec \"$@\""), "-", env!("CARGO_BIN_EXE_heddle")]);
    command.args(&server.arguments).envs(server.environment.clone()).current_dir(&server.folder);
    server.launch(command);
    server.until_active().await;
    server
}

#[tokio::test(flavor = "multi_thread")]
async fn more_tcp_senders_than_the_limit_on_open_files_are_all_heard() {
    let own = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: own.maximum, ..own },
    )
    .unwrap();
    for (limit, senders, can_be_raised) in [("-Sn 1024", 1_100, true), ("-n 400", 300, false)] {
        let (server, mut tables) = (started_after(&["sh"], &format!("ulimit {limit}")).await, storing());
        tables["gateways"]["g"] = json!({"kind": "tcp", "pipeline": "p", "from": {"listen": "127.0.0.1:0"}});
        server.apply(tables).await;
        let (address, mut streams) = (server.gateway_in("g", Running).await.address.unwrap(), Vec::new());
        for n in 1..=senders {
            streams.push(TcpStream::connect(&address).await.unwrap());
            streams.last_mut().unwrap().write_all(lines(n..=n).as_bytes()).await.unwrap();
        }
        if !can_be_raised {
            let crowded = server.gateway("g", |status| status.error.is_some() && status.processed == 200).await;
            assert!(crowded.state == Running && crowded.error.unwrap().contains("limit on open files"));
            streams.clear();
        }
        server.drained("g", senders, 0).await;
        assert_eq!(server.numbers_in("p"), [senders as i64; 2]);
        server.gateway("g", |status| status.error.is_none()).await;
        server.finish().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_under_posts_alone_shows_in_the_health_check_until_there_is_room() {
    let server = started_after(&["unshare", "-rm", "sh"], "mkdir data && mount -t tmpfs -o size=32m small data").await;
    server.apply(storing()).await;
    server.gateway_in("g", Running).await;
    let mut filler = std::fs::File::create(format!("/proc/{}/cwd/data/filler", server.pid())).unwrap();
    std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
    let large = json!({"n": 1, "text": "x".repeat(500_000)});
    assert_eq!((server.offer("g", large.clone()).await.as_u16(), server.health().await.as_u16()), (503, 503));

    filler.set_len(0).unwrap();
    until("the server to be well", async || (server.health().await == 200).then_some(())).await;
    assert_eq!(server.offer("g", large).await, 202);
    server.drained("g", 1, 0).await;
    server.finish().await;
}
