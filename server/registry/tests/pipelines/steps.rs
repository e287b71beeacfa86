//! Steps, the requests that a destination makes, and previews of both.

mod absent_columns;

use axum::http::StatusCode;
use heddle_model::ColumnType;
use heddle_runner::RunSpec;
use serde_json::json;

use crate::databases::{Bench, on_all};
use crate::far_end::{FarEnd, sorted};
use crate::support::{many_rows, with};

on_all!(a_row_is_filtered_changed_looked_up_and_written);

const PEOPLE: &str = "id,first,last,email,account_id,Home Town\n\
    1,Ann,Lee,ann@example.com,7,Oslo\n2,Bob,,,7,Rome\n3,Cy,,cy@example.com,8,\n4,Di,Wu,di@example.com,7,Bern\n";

async fn a_row_is_filtered_changed_looked_up_and_written(bench: Bench) {
    bench.run(json!({"from": bench.csv("id,tier,fee\n7,gold,0.1\n"), "to": {"table": "accounts"}})).await;
    let query = "select tier, fee from accounts where id = :account_id";
    let pipeline = json!({
        "from": bench.csv(PEOPLE), "params": {"rate": 3},
        "steps": [
            {"filter": "email is not none"},
            {"set": {"name": "(first ~ ' ' ~ last) | trim", "town": "row['Home Town']", "at": "scheduled_time[:10]"}},
            {"lookup": {"source": "warehouse", "query": query, "into": "account", "cache": true}},
            {"set": {"tier": "account.tier | default('none')", "fee": "account.fee | decimal * rate"}},
            {"write": {"table": "seen", "columns": ["id", "tier"], "key": ["id"], "into": "reply"}},
        ],
        "to": {"columns": ["id", "name", "town", "tier", "fee", "at"]},
    });
    let host = bench.run_spec(RunSpec { threads: 3, ..bench.spec(pipeline) }).await.unwrap();
    assert_eq!(
        bench.sql("select id, name, town, tier, round(fee, 1), at from t order by id").await,
        ["1|Ann Lee|Oslo|gold|0.3|2026-03-01", "3|Cy|NULL|none|NULL|2026-03-01", "4|Di Wu|Bern|gold|0.3|2026-03-01"]
    );
    assert_eq!(bench.sql("select * from seen order by id").await, ["1|gold", "3|none", "4|gold"]);
    assert_eq!(host.counts(), [4, 3, 0, 1]);
    // The file, two accounts, three rows of the step, and the load.
    assert_eq!(host.requests.lock().unwrap().len(), 7);
}

#[tokio::test]
async fn local_steps_keep_the_types_and_the_order_of_many_rows() {
    let bench = Bench::new();
    let steps = json!([{"filter": "id % 3 == 0"}, {"set": {"id": "id * 2", "old": "id"}}]);
    let to = json!({"source": "files", "file": "out.jsonl", "columns": ["old", "id"]});
    let host = bench.run(json!({"from": bench.csv(many_rows(60_000)), "steps": steps, "to": to})).await;
    let expected: String = (1..=20_000).map(|n| format!("{{\"old\":{},\"id\":{}}}\n", n * 3, n * 6)).collect();
    assert!(bench.text("out.jsonl") == expected);
    assert_eq!(host.counts(), [60_000, 20_000, 0, 40_000]);

    let from = with(bench.csv("a,b\n007,x\n"), json!({"types": {"a": "integer"}}));
    bench.run(json!({"from": from, "to": {"columns": ["a"]}})).await;
    assert_eq!(bench.sql("select * from t").await, ["7"]);
    bench
        .refuse(json!({"from": from, "to": {"columns": ["c"]}}), &["`columns` names the column `c`", "`a`, `b`"])
        .await;
    bench
        .refuse(json!({"from": from, "steps": [{"filter": "c"}]}), &["row 1", "step 1 (filter)", "`c` is not known"])
        .await;

    // An API that has nothing new says nothing of its columns.
    let none = bench.file("none.json", "[]");
    bench.run(json!({"from": none, "steps": [{"filter": "a"}], "to": {"columns": ["a"], "mode": "append"}})).await;
    assert_eq!(bench.sql("select * from t").await, ["7"]);
}

#[tokio::test]
async fn values_reach_an_api_exactly_and_stay_values() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let row = r#"{"id":"a/b?c","long":12345678901234567890.123456789012345678,"big":9007199254740993,"fee":0.10,"empty":"","nothing":null,"text":"\"}\u0000","nested":{"z":[1.0],"a":true}}"#;
    let from = bench.file("in.jsonl", row);
    let send = async |to| {
        bench.run(json!({"from": from, "to": with(json!({"source": "api"}), to)})).await;
        api.accepted().pop().unwrap()
    };
    let plain = send(json!({"method": "PUT", "path": "/contacts/{{ id }}?n={{ long }}"})).await;
    assert_eq!((plain.method.as_str(), plain.body.as_str()), ("PUT", row));
    assert_eq!(plain.uri, "/contacts/a%2Fb%3Fc?n=12345678901234567890.123456789012345678");
    assert_eq!(plain.header("content-type"), "application/json");
    assert_eq!(send(json!({"body": r#"{"data": {{ row }}}"#})).await.body, format!(r#"{{"data": {row}}}"#));
    assert_eq!(send(json!({"batch_size": 5})).await.body, format!("[{row}]"));
    assert_eq!(
        send(json!({"batch_size": 5, "body": "{{ {'all': rows} }}"})).await.body,
        format!(r#"{{"all":[{row}]}}"#)
    );
    assert_eq!(send(json!({"path": "/{{ id }}", "columns": ["big"]})).await.body, r#"{"big":9007199254740993}"#);
    assert_eq!(send(json!({"method": "DELETE", "body": ""})).await.header("content-type"), "");

    let to = |more| json!({"from": from, "to": with(json!({"source": "api"}), more)});
    bench.refuse(to(json!({"path": "/contacts/{{ empty }}"})), &["row 1", "NULL or empty"]).await;
    bench.refuse(to(json!({"body": "{id: {{ id }} }"})), &["`body` does not give JSON"]).await;
    assert!(api.accepted().is_empty());
}

#[tokio::test]
async fn later_steps_use_what_an_api_answers() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|seen| match seen.uri.as_str() {
        "/accounts/7" => (StatusCode::OK, r#"{"data": [{"fee": 0.10000000000000000001}]}"#.to_owned()),
        "/people" => (StatusCode::CREATED, format!(r#"{{"new_id": "p{}"}}"#, seen.id())),
        _ => (StatusCode::NOT_FOUND, String::new()),
    });
    let lookup =
        json!({"source": "api", "path": "/accounts/{{ account_id }}", "rows": "/data", "into": "a", "cache": true});
    let steps = json!([
        {"lookup": lookup},
        {"write": {"source": "api", "path": "/people", "into": "reply"}},
        {"set": {"new_id": "reply.new_id", "fee": "a.fee"}},
    ]);
    bench
        .run_spec(RunSpec { threads: 4, ..bench.spec(json!({"from": bench.csv(PEOPLE), "steps": steps})) })
        .await
        .unwrap();
    assert_eq!(bench.sql("select new_id, fee from t where id > 2").await, ["p3|NULL", "p4|0.10000000000000000001"]);
    let lookups = api.arrived().into_iter().filter(|seen| seen.method == "GET").map(|seen| seen.uri);
    assert_eq!(sorted(lookups), ["/accounts/7", "/accounts/8"]);

    api.answer(|_| vec![b' '; 17 << 20]);
    let large = json!({"from": bench.csv(PEOPLE), "steps": [{"lookup": lookup}]});
    bench.refuse(large, &["step 1 (lookup)", "larger than the limit of 16 MiB"]).await;
}

#[tokio::test]
async fn a_lookup_does_not_pick_among_rows_that_differ() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|_| r#"[{"tier": "gold"}, {"tier": "free"}]"#);
    bench.sqlite("local.db", "create table tiers (tier); insert into tiers values ('free'), ('gold'), ('gold')");
    let pipeline = |lookup| {
        let steps = json!([{"lookup": with(lookup, json!({"into": "found"}))}, {"set": {"tier": "found.tier"}}]);
        json!({"from": bench.csv("id\n1\n"), "steps": steps})
    };
    let sql = |rest: &str| json!({"source": "local", "query": format!("select tier from tiers {rest}")});
    bench.refuse(pipeline(sql("")), &["several rows", "order by"]).await;
    bench.refuse(pipeline(json!({"source": "api", "path": "/a"})), &["several rows", "\"/0\""]).await;
    for lookup in
        [sql("ORDER BY 1 desc"), sql("where tier > 'g'"), json!({"source": "api", "path": "/a", "rows": "/0"})]
    {
        bench.run(pipeline(lookup)).await;
        assert_eq!(bench.sql("select tier from t").await, ["gold"]);
    }
}

#[tokio::test]
async fn a_preview_shows_each_step_and_writes_nothing() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|_| r#"{"n": 1}"#);
    let steps = json!([
        {"filter": "id > 1"},
        {"set": {"share": "6 / (id - 2)"}},
        {"lookup": {"source": "api", "path": "/{{ id }}", "into": "found"}},
        {"write": {"source": "api", "into": "reply"}},
    ]);
    let preview = bench.preview(json!({"from": bench.csv(many_rows(9)), "steps": steps}), 3).await.unwrap();
    assert_eq!(preview.steps.iter().map(|step| step.rows.len()).collect::<Vec<_>>(), [2, 1, 1, 1]);
    assert_eq!(preview.steps[1].warnings, ["row 2 (in.csv, line 3), column `share`: step 2 (set): it divides by zero"]);
    let last = &preview.steps[3];
    assert_eq!(last.rows[0][2..], [Some("6".to_owned()), Some(r#"{"n":1}"#.to_owned()), None]);
    assert_eq!((last.columns[3].kind, last.more), (ColumnType::Json, true));
    assert_eq!(api.arrived().iter().map(|seen| seen.uri.as_str()).collect::<Vec<_>>(), ["/3"]);
}

#[test]
fn mistakes_are_reported_at_their_keys() {
    let pipeline = json!({
        "from": {"source": "api", "path": "/{{ day"},
        "steps": [{"filter": "a =="}, {"set": {"good": "a", "bad": "a | uper"}}, {"write": {"body": "{% if %}"}}],
        "to": {"path": "/{{ }}", "body": r#"{"a": {"b": 1}}"#},
    });
    let mut config = heddle_model::Config::default();
    config.pipelines.insert("p".to_owned(), serde_json::from_value(pipeline).unwrap());
    let keys: Vec<String> = heddle_runner::check(&config).into_iter().map(|problem| problem.key).collect();
    let expected = ["from.path", "steps.0.filter", "steps.1.set.bad", "steps.2.write.body", "to.path"];
    assert_eq!(keys, expected.map(|key| format!("pipelines.p.{key}")));
}

#[tokio::test]
async fn a_preview_shows_the_first_requests_to_an_api_or_what_is_wrong_with_them() {
    let mut bench = Bench::new();
    bench.source("api", json!({"kind": "http", "url": "http://127.0.0.1:1"}));
    let requests = async |mut to: serde_json::Value| {
        to["source"] = json!("api");
        let preview = bench.preview(json!({"from": bench.csv("id\n1\n2\n"), "to": to}), 10).await.unwrap();
        let sent = preview.requests.unwrap();
        let rows = sent.rows.into_iter().map(|row| Vec::from_iter(row.into_iter().flatten()).join(" "));
        Vec::from_iter(rows.chain(sent.warnings))
    };
    let each = requests(json!({"method": "PUT", "path": "/a/{{ id }}"})).await;
    assert_eq!(each, [r#"PUT /a/1 {"id":1}"#, r#"PUT /a/2 {"id":2}"#]);
    assert_eq!(requests(json!({"path": "/a", "batch_size": 5})).await, [r#"POST /a [{"id":1},{"id":2}]"#]);
    let misspelt = requests(json!({"path": "/a/{{ idd }}"})).await;
    assert!(matches!(&misspelt[..], [only] if only.contains("`idd`")), "{misspelt:?}");
}
