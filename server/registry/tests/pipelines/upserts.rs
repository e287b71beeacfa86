//! Large upserts and appends into PostgreSQL.

use serde_json::{Value, json};

use crate::recorder::Recorder;
use crate::support::Bench;

async fn with_origin() -> Bench {
    let bench = Bench::with_postgres().await;
    let columns =
        "id, 1.0 as exact, 0::float8 as float, '{\"a\": 1}'::json as document, 'a' as word, repeat('x', 80) as padding";
    bench.postgres(&format!("create table origin as select {columns} from generate_series(1, 12000) id")).await;
    bench
}

fn origins() -> [Value; 2] {
    [json!({"source": "pg", "table": "origin"}), json!({"source": "pg", "query": "table origin"})]
}

#[tokio::test]
async fn only_rows_that_differ_are_rewritten_and_the_last_of_a_key_wins() {
    for from in origins() {
        let bench = with_origin().await;
        let upsert =
            json!({"from": from, "to": {"source": "pg", "key": ["id"], "mode": "upsert"}, "on_error": "continue"});
        bench.run(upsert.clone()).await;
        let after = async |change: &str| {
            bench
                .postgres(&format!(
                    "{change}; drop table if exists old; create table old as select id, xmin::text as version from t"
                ))
                .await;
            bench.run(upsert.clone()).await;
            let last = "select distinct on (id) origin::text from origin order by id, ctid desc";
            assert!(
                bench.postgres("select t::text from t order by id").await == bench.postgres(last).await,
                "{change}"
            );
            bench
                .postgres("select count(*) from t left join old using (id) where version is distinct from t.xmin::text")
                .await
                .concat()
        };
        assert_eq!(after("select").await, "0");
        for change in ["exact = 1.00", "float = '-0'", "document = '{\"a\":1}'", "word = null", "word = 'A'", "id = 0"]
        {
            let keeps_row = if change == "id = 0" { "; delete from t where id = 5" } else { "" };
            assert_eq!(after(&format!("update origin set {change} where id = 5{keeps_row}")).await, "1", "{change}");
        }
        let twice = "insert into origin select id, 2, float, document, word, padding from origin where id = 9;
            create temp table again as select * from origin where id = 9 and exact = 1; insert into origin table again";
        assert_eq!(
            after(&format!(
                "create table sorted as table origin; drop table origin; alter table sorted rename to origin; {twice}"
            ))
            .await,
            "0"
        );
        assert_eq!(after("update origin set word = 'b'").await, "12000");

        bench.postgres("update origin set id = null where id = 6").await;
        assert_eq!(bench.start(upsert).end().await.0.failed()[0].column.as_deref(), Some("id"));
    }
}

#[tokio::test]
async fn an_append_that_began_before_its_last_row_is_not_repeated_after_a_crash() {
    let steps = json!([{"filter": "id > 100"}]);
    for (from, steps, rows) in [(0, json!([]), 12_000), (1, json!([]), 12_000), (1, steps, 11_900)] {
        let bench = with_origin().await;
        let spec =
            bench.spec(json!({"from": origins()[from], "steps": steps, "to": {"source": "pg", "mode": "append"}}));
        let before_commit = bench.run_spec(spec.clone()).await.unwrap().saved();
        // With the checkpoint, and without it.
        for host in [Recorder::after(before_commit), Default::default()] {
            assert_eq!(bench.start_job(spec.clone(), host).succeed().await.counts(), [12_000, rows, 0, 12_000 - rows]);
            assert_eq!(bench.postgres("select count(*) from t").await, [rows.to_string()]);
        }
    }
}
