//! Runs for days that have passed: one with `--at`, or a range of them.

use std::fs;

use heddle_model::{Backfill, BackfillId, BackfillPlan, Page, PipelineState, Run, RunStatus};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::on_both_stores;
use crate::support::{FarEnd, Finished, Project, Server, StoreKind, heddle, sqlite_value, until};

const BACKFILLS: &str = "/triggers/t/backfills";

impl Server {
    pub async fn backfill_ended(&self, id: BackfillId) -> Backfill {
        let probe =
            async || Some(self.get::<Backfill>(&format!("/backfills/{id}")).await).filter(|one| one.ended_at.is_some());
        until("the backfill to end", probe).await
    }

    fn warehouse(&self, query: &str) -> String {
        sqlite_value(&self.path("data/warehouse.db"), query)
    }
}

/// So many days from the first of January.
fn days(count: u32) -> Value {
    json!({"from": "2026-01-01", "to": format!("2026-01-{count:02}")})
}

fn daily() -> Value {
    json!({"schedule": "0 0 * * *", "timezone": "Asia/Tokyo", "enabled": false})
}

fn appending(query: &str) -> Value {
    json!({"trigger": "t", "from": {"source": "warehouse", "query": query}, "to": {"mode": "append"}})
}

fn asking(far: &FarEnd) -> Value {
    let from = json!({"source": "api", "path": "/{{ scheduled_date }}"});
    json!({
        "sources": {"api": far.source("api", json!({"max_threads": 1}))},
        "triggers": {"t": daily()},
        "pipelines": {"p": {"trigger": "t", "from": from, "to": {"mode": "append"}, "row_retries": 0}},
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_day_stays_failed_until_its_failed_rows_are_delivered() {
    let server = Server::start().await;
    let dividing = |divisor: &str| {
        let mut pipeline = appending("select :scheduled_date as day, 0 as n union all select :scheduled_date, 1");
        (pipeline["steps"], pipeline["on_error"]) =
            (json!([{"set": {"share": format!("2 // {divisor}")}}]), json!("continue"));
        pipeline
    };
    server.apply(json!({"triggers": {"t": daily()}, "pipelines": {"p": dividing("n")}})).await;
    let backfill = async || server.backfill_ended(server.post::<Backfill>(BACKFILLS, days(1)).await.id).await.status;
    assert_eq!(backfill().await, RunStatus::Failed);
    server.put("/pipelines/p", dividing("(n + 1)")).await;
    assert_eq!(backfill().await, RunStatus::Failed);
    server.ended(server.post::<Run>("/runs/1/rerun", json!({"failed_rows": true})).await.id).await;
    assert_eq!(backfill().await, RunStatus::Succeeded);
    assert_eq!(server.warehouse("select group_concat(n) from (select n from p order by n)"), "0,1");
    server.finish().await;
}

on_both_stores!(only_the_failed_days_are_repeated_and_no_element_adds_a_day_twice);

async fn only_the_failed_days_are_repeated_and_no_element_adds_a_day_twice(store: StoreKind) {
    let mut server = Server::prepare(store, &[]).await.started().await;
    let check = |days: &str| {
        let query = format!("select 1 where :scheduled_date in ({days})");
        json!({"trigger": "t", "after": ["days"], "task": {"source": "warehouse", "assert": query}})
    };
    let pipelines =
        json!({"days": appending("select :scheduled_date as day"), "check": check("'2026-01-02', '2026-01-04'")});
    server.apply(json!({"triggers": {"t": daily()}, "pipelines": pipelines})).await;
    server.post::<Backfill>(BACKFILLS, days(5)).await;
    let ended = server.backfill_ended(1).await;
    assert_eq!((ended.status, ended.succeeded, ended.failed), (RunStatus::Failed, 3, 2));
    server.has_troubles(&["triggers.t.backfill_failed"]).await;

    server.put("/pipelines/check", check("''")).await;
    server.restart().await;
    let plan: BackfillPlan = server.post(&format!("{BACKFILLS}/preview"), days(5)).await;
    assert_eq!((plan.runs, plan.continues), (2, Some(1)));
    server.post::<Backfill>("/backfills/1/rerun", Value::Null).await;
    assert_eq!((server.backfill_ended(1).await.status, server.runs().await.len()), (RunStatus::Succeeded, 7));
    server.has_troubles(&[]).await;

    // A wider range, and then one that is forced.
    let each_day = "select group_concat(n, '') from (select count(*) as n from days group by day order by day)";
    server.post::<Backfill>(BACKFILLS, days(6)).await;
    server.backfill_ended(2).await;
    assert_eq!(server.warehouse(each_day), "111111");
    server.post::<Backfill>(BACKFILLS, json!({"from": "2026-01-06", "to": "2026-01-06", "force": true})).await;
    server.backfill_ended(3).await;
    assert_eq!(server.warehouse(each_day), "111112");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_stands_behind_other_work_says_what_is_left_and_goes_on_after_a_cancel() {
    let (server, far) = (Server::start().await, FarEnd::start().await);
    let mut tables = asking(&far);
    tables["pipelines"]["q"] = tables["pipelines"]["p"].clone();
    tables["pipelines"]["q"]["from"]["path"] = json!("/q/{{ scheduled_date }}");
    tables["pipelines"]["urgent"] = json!({"from": {"source": "api", "path": "/urgent"}});
    server.apply(tables).await;
    server.post::<Backfill>(BACKFILLS, days(3)).await;
    assert_eq!(far.holding(1).await, ["/api/2026-01-01"]);
    assert_eq!(server.call(Method::POST, BACKFILLS, days(2)).await.0, StatusCode::CONFLICT);

    // `q` has waited for longer.
    server.start_run("pipelines/urgent").await;
    for path in ["/api/2026-01-01", "/api/urgent", "/api/q/2026-01-01"] {
        assert_eq!(far.holding(1).await, [path]);
        far.release(path);
    }
    far.holding(1).await;
    let backfill: Backfill = server.get("/backfills/1").await;
    assert!(backfill.succeeded == 1 && backfill.seconds_left > Some(0.0), "{backfill:?}");

    server.post::<Backfill>("/backfills/1/cancel", Value::Null).await;
    assert_eq!(server.backfill_ended(1).await.status, RunStatus::Cancelled);
    far.open();
    assert_eq!(server.post::<Backfill>(BACKFILLS, days(3)).await.id, 1);
    assert_eq!(server.backfill_ended(1).await.status, RunStatus::Succeeded);
    assert_eq!(server.warehouse("select group_concat(substr(path, -1), '') from p"), "123");
    assert_eq!(server.warehouse("select group_concat(substr(path, -1), '') from q"), "123");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_due_firing_goes_between_two_days() {
    let (server, far) = (Server::start().await, FarEnd::start().await);
    let mut tables = asking(&far);
    tables["triggers"]["first"] = json!({});
    tables["triggers"]["t"] = json!({"after": ["first"]});
    server.apply(tables).await;
    server.post::<Backfill>(BACKFILLS, days(2)).await;
    far.holding(1).await;
    server.run_to_end("triggers/first").await;
    far.open();
    server.backfill_ended(1).await;
    let runs = server.get::<Page<Run>>("/runs?trigger=t").await.items;
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run.backfill)), [Some(1), None, Some(1)]);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pipelines_own_cursor_stays_where_it_is() {
    let server = Server::start().await;
    let with_cursor = |query| {
        let mut pipeline = appending(query);
        pipeline["from"]["cursor"] = json!("day");
        pipeline
    };
    let pipelines =
        json!({"dated": with_cursor("select :scheduled_date as day"), "plain": with_cursor("select 1 as day")});
    server.apply(json!({"triggers": {"t": daily()}, "pipelines": pipelines})).await;
    assert_eq!(server.run_to_end("triggers/t").await.rows_written, 2);
    let before: PipelineState = server.get("/pipelines/dated/state").await;
    let plan: BackfillPlan = server.post(&format!("{BACKFILLS}/preview"), days(3)).await;
    assert!(matches!(&plan.notes[..], [note] if note.starts_with("`plain` is left out")), "{plan:?}");
    server.post::<Backfill>(BACKFILLS, days(3)).await;
    assert_eq!(server.backfill_ended(1).await.succeeded, 3, "{:?}", server.runs().await[0].error);
    assert_eq!(server.get::<PipelineState>("/pipelines/dated/state").await, before);
    assert_eq!(server.run_to_end("triggers/t").await.error, None);
    assert_eq!(
        server.warehouse("select count(*) || ' ' || count(distinct day) from dated where day < '2026-02'"),
        "3 3"
    );
    assert_eq!(server.warehouse("select (count(*) - count(distinct day)) || '' from dated"), "0");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_range_that_makes_no_sense_is_refused_and_changes_nothing() {
    let server = Server::start().await;
    let replacing = |trigger, query| json!({"trigger": trigger, "from": {"source": "warehouse", "query": query}});
    let triggers = json!({"t": {"every": "1m", "enabled": false}, "same": daily(), "last": daily(), "month": daily()});
    let mut monthly = replacing("month", "select :scheduled_date as day");
    monthly["to"] = json!({"source": "files", "file": "{{ scheduled_date | strftime('%m') }}.csv"});
    server.put("/sources/files", json!({"kind": "folder", "path": "."})).await;
    let pipelines = json!({
        "p": appending("select :scheduled_time as at"),
        "same": replacing("same", "select 1 as n"),
        "last": replacing("last", "select :scheduled_date as day"),
        "check": {"trigger": "last", "after": ["last"], "task": {"source": "warehouse", "assert": "select * from last"}},
        "month": monthly,
    });
    server.apply(json!({"triggers": triggers, "pipelines": pipelines})).await;
    for (trigger, from, to, words) in [
        ("t", "2026-01-02", "2026-01-01", "is backwards"),
        ("t", "2026-01-01", "2026-01-07", "more than 10,000 firings"),
        ("t", "0001-01-01", "2026-01-01", "more than 10,000 firings"),
        ("t", "2026-02-30", "2026-03-01", "a day that exists"),
        ("t", "9000-01-01", "9000-01-01", "has not come yet"),
        ("same", "2026-01-01", "2026-01-02", "no element uses `scheduled_date`"),
        ("last", "2026-01-01", "2026-01-02", "each run of `last` would only replace the one before"),
        ("month", "2026-01-31", "2026-02-02", "several runs of `month` would replace `02.csv`"),
        ("absent", "2026-01-01", "2026-01-02", "absent"),
    ] {
        let refused = server.cli(&["backfill", "--trigger", trigger, "--from", from, "--to", to]);
        assert!(refused.code == 2 && refused.err.contains(words), "{words}: {refused:?}");
    }
    let planned =
        server.cli(&["backfill", "--trigger", "t", "--from", "2026-01-01", "--to", "2026-01-06", "--dry-run"]);
    assert!(planned.out.starts_with("8,640 runs of t"), "{planned:?}");
    assert_eq!((server.runs().await.len(), server.get::<Page<Backfill>>(BACKFILLS).await.total), (0, 0));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn from_a_file_the_same_command_goes_on_after_a_kill() {
    let (folder, far) = (tempfile::tempdir().unwrap(), FarEnd::start().await);
    fs::write(folder.path().join("heddle.toml"), toml::to_string(&asking(&far)).unwrap()).unwrap();
    let mut command = heddle(folder.path());
    command.args("backfill heddle.toml --trigger t --from 2026-01-01 --to 2026-01-03 --data data".split(' '));
    let mut first = command.spawn().unwrap();
    far.release(&far.holding(1).await[0]);
    assert_eq!(far.holding(1).await, ["/api/2026-01-02"]);
    first.kill().and_then(|()| first.wait()).unwrap();
    far.open();
    let second = Finished::of(&mut command);
    assert!(second.code == 0 && second.err.starts_with("2 runs of t, which are left of backfill 1"), "{second:?}");
    let days = "select group_concat(substr(path, -1), '') from p";
    assert_eq!(sqlite_value::<String>(&folder.path().join("data/warehouse.db"), days), "123");
}

#[test]
fn a_backfill_prints_the_warnings_of_its_runs() {
    let from = json!({"source": "files", "file": "{{ scheduled_date }}.csv"});
    let mut project = Project::new(json!({"trigger": "t", "from": from, "to": {"mode": "append"}}));
    project.config["triggers"] = json!({"t": daily()});
    fs::write(project.path("2026-01-01.csv"), "Sales of the day\n\nid,total\n1,2\n3,4\n").unwrap();
    // Writes the file.
    project.command(&[]);
    let arguments = ["backfill", "heddle.toml", "--trigger", "t", "--from", "2026-01-01", "--to", "2026-01-01"];
    let done = Finished::of(heddle(project.folder.path()).args(arguments));
    assert!(done.code == 0 && done.err.contains("warning: p: "), "{done:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn at_sets_the_day_in_the_triggers_zone_and_a_files_name_stays_in_its_folder() {
    let from = json!({"source": "files", "file": "in-{{ scheduled_date | strftime('%Y%m') }}-*.csv"});
    let to = json!({"source": "files", "file": "{{ team }}/{{ scheduled_date | shift('-1mo') }}.csv"});
    let mut project = Project::new(json!({"trigger": "t", "params": {"team": "sales"}, "from": from, "to": to}));
    project.config["triggers"] = json!({"t": daily()});
    fs::write(project.path("in-202603-a.csv"), "id\n1\n").unwrap();
    assert_eq!(project.succeed(&["--at", "2026-03-30T15:00:00Z"]), 1);
    assert!(project.path("sales/2026-02-28.csv").exists());
    for team in ["..", "a/../..", "/tmp"] {
        let error = project.fail(&["--at", "2026-03-31", "--param", &format!("team={team}")]);
        assert!(error.contains("`to.file`"), "{team}: {error}");
    }
    assert!(project.fail(&["--at", "yesterday"]).contains("--at must be a day or a time"));
    for (filter, words) in
        [("shift('1 fortnight')", "one of the units"), ("in_zone('Mars/Olympus')", "is no time zone")]
    {
        project.pipeline()["to"]["file"] = json!(format!("{{{{ scheduled_time | {filter} }}}}.csv"));
        let error = project.fail(&["--at", "2026-03-31"]);
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_day_counts_as_added_only_where_rows_have_gone() {
    let server = Server::start().await;
    let stage = |days: &str| json!({"trigger": "t", "from": {"source": "warehouse", "query": format!("select :scheduled_date as day where day in ({days})")}});
    let mut kept = appending("select * from stage");
    kept["after"] = json!(["stage"]);
    let sql = "create table if not exists by_sql (day); with own as (select * from stage) insert into by_sql select * from own";
    let task = json!({"trigger": "t", "after": ["stage"], "task": {"source": "warehouse", "sql": sql}});
    server.apply(json!({"triggers": {"t": daily()}, "pipelines": {"stage": stage("'2026-01-01'"), "kept": kept, "task": task}})).await;
    let backfill = async || {
        let id = server.post::<Backfill>(BACKFILLS, days(2)).await.id;
        assert_eq!(server.backfill_ended(id).await.status, RunStatus::Succeeded);
    };
    let days_in = |table| server.warehouse(&format!("select group_concat(substr(day, -1), '') from {table}"));
    backfill().await;
    // The second day's row comes late.
    server.put("/pipelines/stage", stage("'2026-01-01', '2026-01-02'")).await;
    backfill().await;
    assert_eq!([days_in("kept"), days_in("by_sql")], ["12", "12"]);
    let refused = server.cli(&["start", "--trigger", "t", "--at", "2026-01-02"]);
    assert!(refused.code == 2 && refused.err.contains("`kept` has already added its rows"), "{refused:?}");

    kept["to"]["table"] = json!("elsewhere");
    server.put("/pipelines/kept", kept).await;
    backfill().await;
    assert_eq!([days_in("elsewhere"), days_in("by_sql")], ["12", "12"]);
    let (status, reply) = server.call(Method::PUT, "/pipelines/wrong", appending("select :scheduled_date - 1")).await;
    assert!(status == StatusCode::UNPROCESSABLE_ENTITY && reply.to_string().contains("'-1 day'"), "{reply}");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_day_is_staged_again_and_stays_forced() {
    let server = Server::start().await;
    let task = |key: &str, sql: &str, after: &[&str]| json!({"trigger": "t", "after": after, "task": {"source": "warehouse", key: sql}});
    let gate = |day: &str| task("assert", &format!("select 1 where :scheduled_date = '{day}'"), &["stage"]);
    let stage = task("sql", "drop table if exists stage; create table stage as select :scheduled_date as day", &[]);
    let mut kept = appending("select day, :scheduled_date as own from stage");
    kept["after"] = json!(["gate"]);
    server
        .apply(json!({"triggers": {"t": daily()}, "pipelines": {"stage": stage, "gate": gate(""), "kept": kept}}))
        .await;
    server.post::<Backfill>(BACKFILLS, days(2)).await;
    server.backfill_ended(1).await;

    server.put("/pipelines/gate", gate("2026-01-01")).await;
    let forced = json!({"from": "2026-01-01", "to": "2026-01-02", "force": true});
    server.post::<Backfill>(BACKFILLS, forced.clone()).await;
    assert_eq!(server.backfill_ended(2).await.failed, 1);
    server.put("/pipelines/gate", gate("")).await;
    assert_eq!(server.post::<Backfill>(BACKFILLS, forced).await.id, 2);
    assert_eq!(server.backfill_ended(2).await.succeeded, 2);
    assert_eq!(server.warehouse("select group_concat(substr(day, -1), '') from kept where day = own"), "1221");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_days_own_run_and_its_backfill_do_not_both_add_it() {
    let (server, far) = (Server::start().await, FarEnd::start().await);
    server.apply(asking(&far)).await;
    let own: Run = server.post("/triggers/t/runs", json!({"at": "2026-01-02"})).await;
    far.holding(1).await;
    let (_, refusal) = server.call(Method::POST, BACKFILLS, days(2)).await;
    assert!(refusal.to_string().contains("2026-01-02, whose own run has not ended"), "{refusal}");
    far.answer("/api/2026-01-02", StatusCode::NOT_FOUND);
    server.ended(own.id).await;
    far.open();
    server.post::<Backfill>(BACKFILLS, days(2)).await;
    server.backfill_ended(1).await;
    let (_, refusal) =
        server.call(Method::POST, &format!("/runs/{}/rerun", own.id), json!({"failed_elements": true})).await;
    assert!(refusal.to_string().contains("would then be there twice"), "{refusal}");
    server.finish().await;
}
