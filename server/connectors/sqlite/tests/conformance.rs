//! The checks that every connector passes.

use heddle_conformance::Rig;
use serde_json::json;

fn rig() -> Rig {
    Rig::new(&*heddle_sqlite::connector(), json!({"kind": "sqlite", "path": "own.db"}))
}

#[tokio::test]
async fn it_loads_exactly_once_or_not_at_all() {
    rig()
        .loads_exactly_once_or_not_at_all(json!({"table": "t"}), json!({"query": "select * from t order by id"}))
        .await;
    rig().keeps_positions_with_their_rows(json!({"table": "t"})).await;
}

#[tokio::test]
async fn it_discovers_a_table_looks_up_rows_and_stops_a_query() {
    let rig = rig();
    let sql = "create table known (id bigint primary key, amount numeric(10,2) not null, note varchar(20)); \
               insert into known values (1, 1, '007'), (2, 2, '7')";
    let connection = rusqlite::Connection::open(rig.path("own.db")).unwrap();
    connection.execute_batch(sql).unwrap();
    rig.discovers("known", false).await;
    rig.looks_up_within_its_limit(json!({"query": "select note as code from known where note = :code"})).await;

    let streaming =
        "with recursive n (i) as (select id from known union all select i + 1 from n) select count(*) from n";
    connection.busy_timeout(std::time::Duration::ZERO).unwrap();
    let is_being_read = async || connection.execute_batch("begin exclusive; rollback").is_err();
    rig.stops_reading(json!({"query": streaming}), is_being_read).await;
    connection.execute_batch("begin exclusive; rollback").unwrap();
}
