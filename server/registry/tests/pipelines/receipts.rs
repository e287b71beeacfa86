//! Appends by a login that may not create Heddle's tables, and so leaves no receipt.

use heddle_model::CursorAnswer;
use heddle_runner::RunSpec;
use serde_json::{Value, json};

use crate::databases::Bench;
use crate::recorder::Saved;
use crate::support::Recorder;

/// With the table `t`, and the source `limited` for it.
async fn limited() -> Bench {
    let mut bench = Bench::with_postgres().await;
    let user = bench.add_user("pg").await;
    let setup = "revoke create on schema public from public; create table t (id int check (id > 0))";
    bench.postgres(&format!("{setup}; grant select, insert on t to {user}")).await;
    bench.sqlite("local.db", "create table origin (id integer primary key); insert into origin values (1), (2)");
    bench
}

fn append(cursor: Option<&str>) -> Value {
    json!({"from": {"source": "local", "table": "origin", "cursor": cursor}, "to": {"source": "limited", "mode": "append"}})
}

/// What was durable while the load was under way.
fn during_load(host: &Recorder) -> Saved {
    let history = host.history.lock().unwrap();
    history
        .iter()
        .rfind(|saved| format!("{saved:?}").replace('\\', "").contains("\"has_no_receipt\":true"))
        .unwrap()
        .clone()
}

#[tokio::test]
async fn one_that_was_cut_off_is_not_repeated_unasked() {
    let bench = limited().await;
    let spec = bench.spec(append(None));
    let host = bench.run_spec(spec.clone()).await.unwrap();
    let (_, error) = bench.start_job(spec, Recorder::after(during_load(&host))).fail().await;
    assert!(error.to_string().contains("no receipt says whether the table has its rows"), "{error}");
    assert_eq!(bench.postgres("select count(*) from t").await, ["2"]);
}

#[tokio::test]
async fn with_a_cursor_the_next_run_asks_too() {
    let bench = limited().await;
    let host = bench.run(append(Some("id"))).await;
    bench.sqlite("local.db", "insert into origin values (3)");
    let next = RunSpec { cursor: during_load(&host).cursor, ..bench.spec(append(Some("id"))) };
    let error = bench.run_spec(next.clone()).await.unwrap_err().to_string();
    assert_eq!(CursorAnswer::offered_in(&error), [CursorAnswer::Keep, CursorAnswer::Replace], "{error}");
    bench.run_spec(RunSpec { answer: Some(CursorAnswer::Keep), ..next }).await.unwrap();
    assert_eq!(bench.postgres("select id from t order by id").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn one_that_is_known_to_have_failed_is_simply_tried_again() {
    for cursor in [None, Some("id")] {
        let bench = limited().await;
        bench.sqlite("local.db", "insert into origin values (-1)");
        let spec = bench.spec(append(cursor));
        let (host, _) = bench.start_job(spec.clone(), Default::default()).fail().await;
        bench.sqlite("local.db", "delete from origin where id < 0");
        bench.start_job(spec, host).succeed().await;
        assert_eq!(bench.postgres("select id from t order by id").await, ["1", "2"]);
    }
}
