//! Elements that run SQL, an assertion or a command.

use heddle_model::{FailedRow, LogLine, Page, RunId, RunStatus};
use rustix::process::{Pid, test_kill_process};
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

use crate::support::{Collector, Postgres, Project, Server, StoreKind, sqlite_value, until};

const PASSWORD: &str = "correct-horse-battery";

impl Server {
    async fn with_command(script: &str, mut pipeline: Value) -> Self {
        let mut server = Self::prepare(StoreKind::Sqlite, &["--allow-commands"]).await;
        server.environment.push(("REPORTING_URL", format!("postgres://me:{PASSWORD}@db/x")));
        server.restart().await;
        let env = json!({"URL": "${REPORTING_URL}", "API_TOKEN": "written-out-token"});
        pipeline["task"] = json!({"source": "shell", "run": ["sh", "-c", script], "env": env});
        server
            .apply(json!({"sources": {"shell": {"kind": "command", "path": ".."}}, "pipelines": {"p": pipeline}}))
            .await;
        server
    }

    async fn said(&self, run: RunId) -> Vec<String> {
        self.all::<LogLine>(&format!("/runs/{run}/logs")).await.into_iter().map(|line| line.message).collect()
    }
}

/// A new database of each kind as the source `db`, with the table `t`.
async fn projects() -> Vec<Project> {
    sqlx::any::install_default_drivers();
    let mut sources =
        vec![json!({"kind": "sqlite", "path": "db.db"}), json!({"kind": "postgres", "url": Postgres::new().await.url})];
    for variable in ["HEDDLE_TEST_MYSQL", "HEDDLE_TEST_MYSQL8"] {
        let (server, name) = (std::env::var(variable).unwrap(), format!("test_{:x}", fastrand::u64(..)));
        let mut connection = AnyConnection::connect(&server).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(format!("create database {name}"))).execute(&mut connection).await.unwrap();
        sources.push(json!({"kind": "mysql", "url": format!("{}/{name}", server.rsplit_once('/').unwrap().0)}));
    }
    let project = |source| {
        let mut project =
            Project::new(json!({"task": {"source": "db", "sql": "create table t (id int primary key, day date)"}}));
        project.config["sources"]["db"] = source;
        project.succeed(&[]);
        project
    };
    sources.into_iter().map(project).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn statements_are_one_transaction_and_an_assertion_names_what_it_finds() {
    for mut project in projects().await {
        let sql = "insert into t values (:n, :scheduled_date); -- and ;\ninsert into t values (2, null);";
        *project.pipeline() = json!({"params": {"n": 1}, "task": {"source": "db", "sql": sql}});
        assert_eq!(project.succeed(&["--at", "2026-01-31"]), 2);
        let error = project.fail(&["--param", "n=3"]);
        assert!(error.contains("statement 2 (`insert into t values (2, null)`)"), "{error}");

        *project.pipeline() = json!({"task": {"source": "db", "assert": "select * from t order by id"}});
        assert_eq!(project.fail(&[]), "p: the assertion found 2 rows; the first has id = `1`, day = `2026-01-31`");
        project.pipeline()["task"]["assert"] = json!("select * from t where id > 2");
        project.succeed(&[]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_an_origin_nor_an_assertion_can_change_its_database() {
    for mut project in projects().await {
        project.pipeline()["task"]["sql"] = json!("insert into t values (1, null)");
        project.succeed(&[]);
        let (delete, source) = ("delete from t returning id", "db");
        for pipeline in [
            json!({"from": {"source": source, "query": delete}}),
            json!({"task": {"source": source, "assert": delete}}),
        ] {
            *project.pipeline() = pipeline;
            let error = project.fail(&[]);
            // MySQL 8 has no `returning`.
            assert!(error.contains("in a task") || error.contains("SQL syntax"), "{error}");
        }
        *project.pipeline() = json!({"from": {"source": source, "table": "t"}});
        assert_eq!(project.succeed(&[]), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_outlives_the_server_is_not_repeated_and_a_timeout_ends_the_statement() {
    let (mut server, mut database) = (Server::start().await, Postgres::new().await);
    database
        .run(
            "create table t (n int); select pg_advisory_lock(7);
             create function gate() returns trigger language plpgsql as $$
             begin set local client_connection_check_interval = 0; perform pg_advisory_xact_lock(7); return null; end $$;
             create constraint trigger gate after insert on t initially deferred for each row execute function gate()",
        )
        .await;
    let task = |sql| json!({"source": "db", "sql": sql});
    let pipelines = json!({
        "once": {"task": task("insert into t values (1)")},
        "slow": {"task": task("select pg_sleep(600)"), "timeout": "500ms", "retries": 1, "retry_delay": "1ms"},
        "vacuum": {"task": task("vacuum t")},
    });
    server.apply(json!({"sources": {"db": {"kind": "postgres", "url": database.url}}, "pipelines": pipelines})).await;
    let run = server.start_run("pipelines/once").await;
    let waiting =
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'advisory'";
    until("the commit to wait", async || (database.count(waiting).await == 1).then_some(())).await;
    server.kill();
    database.run("select pg_advisory_unlock(7)").await;
    until("the commit", async || (database.count("select count(*) from t").await == 1).then_some(())).await;
    server.restart().await;
    assert_eq!(server.ended(run).await.status, RunStatus::Succeeded);
    assert_eq!(database.count("select count(*) from t").await, 1);

    let slow = server.run_to_end("pipelines/slow").await;
    assert_eq!((slow.status, server.elements(slow.id).await[0].attempts.len()), (RunStatus::Failed, 2));
    let sleeping =
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    until("the statement to end", async || (database.count(sleeping).await == 0).then_some(())).await;
    assert_eq!(server.run_to_end("pipelines/vacuum").await.error, None);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_assertion_keeps_the_first_thousand_rows_of_its_last_attempt() {
    let server = Server::start().await;
    let endless = "with recursive all_of (n) as (select 1 union all select n + 1 from all_of) select n from all_of";
    server
        .put(
            "/pipelines/p",
            json!({"task": {"source": "warehouse", "assert": endless}, "retries": 1, "retry_delay": "1ms"}),
        )
        .await;
    let run = server.run_to_end("pipelines/p").await;
    assert!(run.error.as_ref().unwrap().contains("more than 1,000 rows"), "{run:?}");
    let kept: Page<FailedRow> = server.get(&format!("/runs/{}/failed_rows", run.id)).await;
    assert_eq!((kept.total, run.rows_failed, kept.items[1].values[0].as_deref()), (1_000, 1_000, Some("2")));
    server.put("/pipelines/p", json!({"task": {"source": "warehouse", "assert": "select 1 where false"}})).await;
    server.run_to_end("pipelines/p").await;
    server.has_troubles(&[]).await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn output_is_logged_as_it_comes_without_secrets_and_its_end_is_the_error() {
    let script = r#"echo "to $URL"; until [ -e go ]; do sleep 0.01; done
        p=${URL#*me:}; printf '\033[31mbad login\033[0m %s %s [%s]\n' "${p%@*}" "$API_TOKEN" "$REPORTING_URL" >&2; exit 3"#;
    let server = Server::with_command(script, json!({})).await;
    let id = server.start_run("pipelines/p").await;
    until("the first line", async || server.said(id).await.contains(&"to ********".to_owned()).then_some(())).await;
    server.write("go", "");
    assert_eq!(
        server.ended(id).await.error.unwrap(),
        "p: `sh` ended with status 3: to ********\nbad login ******** ******** []"
    );
    let stored: String = sqlite_value(&server.path("data/heddle.db"), "select group_concat(body) from objects");
    let shown =
        [stored, server.get::<Value>("/config").await.to_string(), server.said(id).await.concat(), server.log()]
            .concat();
    assert!(!shown.contains(PASSWORD) && !shown.contains("written-out-token"), "{shown}");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn endless_output_fills_nothing_and_a_cancel_ends_the_programs_children() {
    let script =
        "sleep 600 & echo $! >child; yes | head -n 200000; head -c 300000000 /dev/zero; echo; touch printed; yes again";
    let server = Server::with_command(script, json!({})).await;
    let (before, id) = (server.peak_memory(), server.start_run("pipelines/p").await);
    until("the output", async || server.path("printed").exists().then_some(())).await;
    server.stop_run(id, "cancel").await;
    assert_eq!(server.ended(id).await.status, RunStatus::Cancelled);
    let said = server.said(id).await;
    assert!(
        (5_000..5_040).contains(&said.len()) && said.iter().any(|line| line.ends_with("lines left out)")),
        "{}",
        said.len()
    );
    assert!(server.peak_memory() < before + 100.0);
    let child = Pid::from_raw(std::fs::read_to_string(server.path("child")).unwrap().trim().parse().unwrap()).unwrap();
    let is_zombie = || {
        std::fs::read_to_string(format!("/proc/{}/stat", child.as_raw_nonzero())).is_ok_and(|stat| stat.contains(") Z"))
    };
    until("the child to end", async || (test_kill_process(child).is_err() || is_zombie()).then_some(())).await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_with_labels_runs_on_a_collector_for_its_triggers_day() {
    let server = Server::prepare(StoreKind::Sqlite, &["--allow-commands"]).await.started().await;
    let task = json!({"source": "shell", "run": ["sh", "-c", "seq 3000; echo $HEDDLE_SCHEDULED_DATE | tee day"]});
    server
        .apply(json!({
            "sources": {"shell": {"kind": "command"}},
            "collectors": {"edge": {"labels": ["far"]}},
            "triggers": {"t": {"timezone": "Asia/Tokyo"}},
            "pipelines": {"p": {"trigger": "t", "labels": ["far"], "task": task}},
        }))
        .await;
    let collector = Collector::prepare(&server.url, "edge", &["--allow-commands"]).online(&server).await;
    let run: heddle_model::Run = server.post("/triggers/t/runs", json!({"at": "2026-01-31T16:00:00Z"})).await;
    assert_eq!(server.ended(run.id).await.error, None);
    assert_eq!(std::fs::read_to_string(collector.path("day")).unwrap(), "2026-02-01\n");
    let said = server.said(run.id).await;
    assert!(said.len() > 3_000 && said.contains(&"2026-02-01".to_owned()), "{}", said.len());
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pattern_that_matches_nothing_is_an_error() {
    let mut project =
        Project::new(json!({"trigger": "t", "after": ["raw_*"], "task": {"source": "db", "sql": "select 1"}}));
    project.config["triggers"] = json!({"t": {}});
    assert!(project.fail(&[]).contains("has `raw_*`, which matches no other element of its trigger"));
}
