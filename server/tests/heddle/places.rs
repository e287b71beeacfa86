//! Files on S3 and SFTP, with broken connections and with SIGKILL.

use std::fmt::Write;
use std::process::Stdio;

use heddle_conformance::FileServerKind::{self, Minio, OpenSsh};
use heddle_conformance::{Fault, FileServer, SECRET};
use heddle_model::{Page, SourceFile};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Finished, Project, Server, serve, sqlite_value, until};

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod s3 { $(#[tokio::test(flavor = "multi_thread")] async fn $test() { super::$test(super::Minio).await })* }
        mod sftp { $(#[tokio::test(flavor = "multi_thread")] async fn $test() { super::$test(super::OpenSsh).await })* }
    };
}

on_both!(
    a_download_that_breaks_goes_on_where_it_was,
    a_kill_during_an_upload_leaves_the_old_file_and_the_next_upload_tidies_up,
    kills_during_a_drop_lose_and_double_nothing,
    kills_during_an_append_lose_and_double_nothing,
    a_watched_directory_gives_each_row_once_and_is_browsed_and_uploaded_to,
);

/// More than one part of an upload to S3.
const LARGE: usize = 9_000;

fn wide_rows(count: usize) -> String {
    let mut csv = "id,text\n".to_owned();
    (1..=count).for_each(|id| writeln!(csv, "{id},{}", "x".repeat(1_000)).unwrap());
    csv
}

fn project(far: &FileServer, pipeline: Value) -> Project {
    let mut project = Project::new(pipeline);
    project.config["sources"]["far"] = far.source();
    project
}

/// Returns whether the run came so far. If so, it has been killed there.
async fn kill_after(project: &Project, far: &FileServer, bytes: u64) -> bool {
    far.relay.strike_after(Fault::Hang, bytes);
    let mut run = project.command(&[]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    until("the chosen byte", async || (far.relay.has_struck() || run.try_wait().unwrap().is_some()).then_some(()))
        .await;
    run.kill().unwrap();
    let (status, has_struck) = (run.wait().unwrap(), far.relay.has_struck());
    far.relay.strike_after(Fault::Hang, u64::MAX);
    assert!(has_struck || status.success());
    !status.success()
}

async fn a_download_that_breaks_goes_on_where_it_was(kind: FileServerKind) {
    let (far, csv) = (FileServer::start(kind).await, wide_rows(LARGE));
    far.put("a.csv", csv.clone()).await;
    let mut project = project(&far, json!({"from": {"source": "far", "file": "a.csv"}, "row_retries": 0}));
    if kind == OpenSsh {
        project.pipeline()["from"]["settle"] = json!("1ms");
    }
    far.relay.strike_after(Fault::Cut, csv.len() as u64 * 3 / 4);
    project.succeed(&[]);
    assert_eq!(project.counts("p"), (LARGE as i64, LARGE as i64));
    assert!(far.relay.has_struck() && far.relay.bytes() < csv.len() as u64 * 3 / 2, "{}", far.relay.bytes());

    // A wrong address is no day without a file.
    project.pipeline()["from"]["if_missing"] = json!("skip");
    project.config["sources"]["far"]["url"] =
        json!(far.source()["url"].as_str().unwrap().replace("lake", "pond") + "x");
    let error = project.fail(&[]);
    assert!(error.contains("NoSuchBucket") || error.contains("has no folder"), "{error}");
    assert_eq!(project.counts("p").0, LARGE as i64);
}

async fn a_kill_during_an_upload_leaves_the_old_file_and_the_next_upload_tidies_up(kind: FileServerKind) {
    let (far, csv) = (FileServer::start(kind).await, wide_rows(LARGE));
    far.put("out/a.csv", "old").await;
    let pipeline = json!({"from": {"source": "files", "file": "a.csv"}, "to": {"source": "far", "file": "out/a.csv"}});
    let project = project(&far, pipeline);
    std::fs::write(project.path("a.csv"), &csv).unwrap();
    assert!(kill_after(&project, &far, csv.len() as u64 - 100_000).await);
    assert_eq!((far.get("out/a.csv").await.unwrap().as_str(), far.names().await.len()), ("old", 2));

    far.relay.strike_after(Fault::Cut, csv.len() as u64 / 2);
    project.succeed(&[]);
    assert!(far.relay.has_struck() && far.get("out/a.csv").await == Some(csv));
    assert_eq!(far.names().await, ["out/a.csv"]);
}

/// So many points of a run are tried, evenly spread over its bytes.
const KILLS: u64 = 16;

async fn kills_during_a_drop_lose_and_double_nothing(kind: FileServerKind) {
    let far = FileServer::start(kind).await;
    let from = json!({"source": "far", "file": "*.csv", "archive": "done/", "if_missing": "skip"});
    let mut project = project(&far, json!({"from": from, "to": {"mode": "append"}}));
    if kind == OpenSsh {
        project.pipeline()["from"]["settle"] = json!("1ms");
    }
    let mut files = 0;
    let mut bring = async || {
        files += 1;
        far.put(&format!("{files:03}.csv"), format!("id\n{files}\n")).await;
    };
    bring().await;
    bring().await;
    project.succeed(&[]);
    let (whole, mut between_commit_and_move) = (far.relay.bytes(), 0);
    for kill in 0..KILLS {
        bring().await;
        bring().await;
        kill_after(&project, &far, whole / 3 + whole * 2 / 3 * kill / KILLS).await;
        let archived = far.names().await.iter().filter(|name| name.starts_with("done/0")).count();
        between_commit_and_move += usize::from(project.counts("p").0 > archived as i64);
        // The next run must not take this one for a part of the last.
        bring().await;
        project.succeed(&[]);
        project.succeed(&[]);
    }
    assert!(between_commit_and_move > 0);
    assert_eq!(project.counts("p"), (files, files));
    assert_eq!(far.names().await, Vec::from_iter((1..=files).map(|number| format!("done/{number:03}.csv"))));
}

async fn kills_during_an_append_lose_and_double_nothing(kind: FileServerKind) {
    let far = FileServer::start(kind).await;
    let from = json!({"source": "db", "table": "t", "cursor": "id"});
    let project = project(&far, json!({"from": from, "to": {"source": "far", "file": "a.csv"}}));
    let add =
        || project.sql("db.db", "create table if not exists t (id integer primary key); insert into t default values");
    for _ in 0..2 {
        add();
        far.relay.strike_after(Fault::Cut, u64::MAX);
        project.succeed(&[]);
    }
    let whole = far.relay.bytes();
    for kill in 0..KILLS {
        add();
        kill_after(&project, &far, whole - whole / 3 * kill / KILLS).await;
        add();
        project.succeed(&[]);
    }
    let expected = String::from_iter((1..=2 + 2 * KILLS).map(|id| format!("{id}\n")));
    assert_eq!(far.get("a.csv").await.unwrap(), format!("id\n{expected}"));
}

async fn a_watched_directory_gives_each_row_once_and_is_browsed_and_uploaded_to(kind: FileServerKind) {
    let (far, mut server) = (FileServer::start(kind).await, Server::start().await);
    let from = json!({"source": "far", "directory": "*.csv", "archive": "done", "poll": "20ms", "settle": "1ms"});
    let gateway = json!({"kind": "directory", "pipeline": "p", "from": from});
    server.apply(json!({"sources": {"far": far.source()}, "pipelines": {"p": {}}, "gateways": {"g": gateway}})).await;
    let upload = async |server: &Server, query: &str, body: &'static str| {
        server.request(Method::PUT, &format!("/sources/far/files?{query}")).body(body).send().await.unwrap().status()
    };
    assert_eq!(upload(&server, "file=a.csv", "n\n1\n2\n").await, 204);
    until("the first move", async || (far.names().await == ["done/a.csv"]).then_some(())).await;
    far.put("a.csv", "n\n3\n").await;
    server.restart().await;
    until("the second", async || (far.names().await == ["done/a-2.csv", "done/a.csv"]).then_some(())).await;
    server.gateway("g", |status| status.processed >= 3 && status.queued + status.active == 0).await;
    assert_eq!(server.numbers_in("p"), [3, 3]);

    for (query, status) in [("file=done/a.csv", 412), ("file=../a.csv", 400), ("file=done/a.csv&replace=true", 204)] {
        assert_eq!(upload(&server, query, "new").await, status, "{query}");
    }
    let listed = async |folder: &str| {
        let page: Page<SourceFile> = server.get(&format!("/sources/far/files?folder={folder}")).await;
        Vec::from_iter(page.items.into_iter().map(|file| format!("{} {}", file.name, file.bytes)))
    };
    assert_eq!([listed("").await, listed("done").await].concat(), ["done/ 0", "done/a-2.csv 4", "done/a.csv 3"]);
    assert!(!server.get::<Value>("/sources/far").await.to_string().contains(SECRET));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listing_of_several_pages_is_read_whole_with_the_keys_of_the_machines_role() {
    let far = FileServer::start(Minio).await;
    for id in 0..1_010 {
        far.put(&format!("{id:04}.{}", if id % 500 == 7 { "csv" } else { "txt" }), format!("id\n{id}\n")).await;
    }
    let keys = json!({"AccessKeyId": "heddle", "SecretAccessKey": SECRET, "Expiration": "2999-01-01T00:00:00Z"});
    let guarded = |answer: String| {
        axum::routing::get(async move |headers: axum::http::HeaderMap| {
            if headers.get("x-aws-ec2-metadata-token").is_some_and(|token| token == "t") {
                answer
            } else {
                String::new()
            }
        })
    };
    let service = axum::Router::new()
        .route("/latest/api/token", axum::routing::put(async || "t"))
        .route("/latest/meta-data/iam/security-credentials/", guarded("loader".to_owned()))
        .route("/latest/meta-data/iam/security-credentials/loader", guarded(keys.to_string()));
    let mut project = project(&far, json!({"from": {"source": "far", "file": "*.csv"}}));
    project.config["sources"]["far"]["auth"] = json!({"kind": "instance"});
    let mut command = project.command(&[]);
    command.env_remove("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").env_remove("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    let done = Finished::of(command.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", serve(service).await));
    assert_eq!(done.code, 0, "{done:?}");
    assert_eq!(
        sqlite_value::<String>(&project.path("data/warehouse.db"), "select group_concat(id) from p"),
        "7,507,1007"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_is_found_in_known_hosts_and_a_file_that_still_grows_is_not_read() {
    let far = FileServer::start(OpenSsh).await;
    far.put("a.csv", "id\n1\n").await;
    let from = json!({"source": "far", "file": "a.csv"});
    let mut project = project(&far, json!({"from": from, "row_retries": 0}));
    project.config["sources"]["far"].as_object_mut().unwrap().remove("host_key");
    let key = std::fs::read_to_string(far.path("second_host.pub")).unwrap();
    std::fs::create_dir(project.path(".ssh")).unwrap();
    std::fs::write(project.path(".ssh/known_hosts"), format!("[127.0.0.1]:{} {key}", far.relay.port)).unwrap();
    let start = || {
        project
            .command(&[])
            .env("HOME", project.path(""))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut run = start();
    let grow = async || {
        let mut file = std::fs::File::options().append(true).open(far.path("in box/a.csv")).unwrap();
        std::io::Write::write_all(&mut file, b"2\n").unwrap();
        run.try_wait().unwrap()
    };
    until("the run to end", grow).await;
    let done = Finished::from(run.wait_with_output().unwrap());
    assert!(done.code != 0 && done.out.contains("changed it meanwhile"), "{done:?}");
    assert!(tokio::task::block_in_place(|| start().wait_with_output().unwrap()).status.success());
}
