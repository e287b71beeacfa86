//! Rows from each kind of source, through a trigger, into the warehouse.

use heddle_model::{Chart, ElementStatus, Preview, Rows, RunStatus};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{FarEnd, Postgres, Server, StoreKind, sqlite_value};

const SALES: &str = "create table sales (sold timestamptz, amount numeric(12, 2));
    insert into sales values ('2026-01-05 10:00Z', 10.25), ('2026-01-06 10:00Z', 5), ('2026-01-13 10:00Z', 1);";

fn company(database: &Postgres, far_end: &FarEnd) -> Value {
    let element = |element: &str, from: Value| json!({"trigger": "t", "element": element, "from": from});
    let new_sales = "select sold as time, amount as value from sales where sold > :last_measurement_time";
    let mut tables = json!({
        "sources": {
            "db": {"kind": "postgres", "url": database.url},
            "files": {"kind": "folder", "path": "files"},
            "api": far_end.source("api", json!({})),
            "shell": {"kind": "command"},
        },
        "triggers": {"t": {}},
        "pipelines": {
            "sales": element("dataset", json!({"source": "db", "table": "sales"})),
            "shops": element("dataset", json!({"source": "files", "file": "shops.json"})),
            "accounts": element("dataset", json!({"source": "api", "path": "/accounts"})),
            "disk": element("dataset", json!({"source": "shell", "run": ["echo", "{\"free\": 7}"]})),
            "weeks": element("calendar", json!({"source": "files", "file": "weeks.csv"})),
            "revenue": element("metric", json!({"source": "db", "query": new_sales})),
            "summary": element("report", json!({"source": "warehouse", "query": "select count(*) as sales from sales"})),
        },
    });
    tables["pipelines"]["revenue"]["calendar"] = json!("weeks");
    tables["pipelines"]["summary"]["keep"] = json!(2);
    tables
}

async fn collects_all_four_types(warehouse: Option<&Postgres>) -> Server {
    let server = Server::prepare(StoreKind::Sqlite, &["--allow-commands"]).await.started().await;
    let (mut database, far_end) = (Postgres::new().await, FarEnd::start().await);
    far_end.open();
    database.run(SALES).await;
    server.write("data/files/shops.json", r#"[{"city": "Kiel"}, {"city": "=1+1"}]"#);
    server.write("data/files/weeks.csv", "name,start,end\nW2,2026-01-05,2026-01-12\nW3,2026-01-12,2026-01-19\n");
    let mut tables = company(&database, &far_end);
    if let Some(warehouse) = warehouse {
        tables["sources"]["reporting"] = json!({"kind": "postgres", "url": warehouse.url});
        tables["settings"] = json!({"warehouse": "reporting"});
    }
    server.apply(tables).await;

    let mut measurements_read = Vec::new();
    for round in 0..3 {
        if round == 2 {
            database.run("insert into sales values ('2026-01-14 10:00Z', 2)").await;
        }
        let run = server.ended(server.start_run("triggers/t").await).await;
        assert_eq!((run.status, run.error), (RunStatus::Succeeded, None));
        let elements = server.elements(run.id).await;
        measurements_read
            .extend(elements.iter().find(|element| element.name == "revenue").map(|metric| metric.rows_read));
    }
    assert_eq!(measurements_read, [3, 0, 1]);

    let report: Rows = server.get("/warehouse/tables/summary/rows").await;
    assert!(report.snapshots.len() == 2 && report.page.items[0].contains(&Some("4".to_owned())), "{report:?}");
    let chart: Chart = server.get("/warehouse/tables/revenue/chart").await;
    let points: Vec<_> =
        chart.series[0].points.iter().map(|point| (point.period.as_deref().unwrap(), point.value)).collect();
    assert_eq!(points, [("W2", 15.25), ("W3", 3.0)]);
    let download = server.request(Method::GET, "/warehouse/tables/shops/download").send().await.unwrap();
    assert!(download.text().await.unwrap().contains("'=1+1"));
    assert_eq!(server.call(Method::GET, "/warehouse/tables/nothing/rows", Value::Null).await.0, 404);
    server
}

#[tokio::test(flavor = "multi_thread")]
async fn into_the_embedded_warehouse() {
    let server = collects_all_four_types(None).await;
    assert_eq!(sqlite_value::<i64>(&server.path("data/warehouse.db"), "select free from disk"), 7);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn into_a_postgres_warehouse() {
    let mut warehouse = Postgres::new().await;
    let server = collects_all_four_types(Some(&warehouse)).await;
    assert_eq!(warehouse.count("select count(*) from sales").await, 4);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_query_or_a_lost_source_fails_its_element_and_keeps_the_old_rows() {
    let (server, mut database) = (Server::start().await, Postgres::new().await);
    database.run(SALES).await;
    server.write("data/a.csv", "id\n1\n");
    let element = |from: Value| json!({"trigger": "t", "from": from});
    let mut pipelines = json!({
        "file": element(json!({"source": "files", "file": "a.csv"})),
        "fine": element(json!({"source": "db", "query": "select 1 as one"})),
        "sales": element(json!({"source": "db", "query": "select amount from sales"})),
        "then": element(json!({"source": "warehouse", "table": "sales"})),
    });
    pipelines["then"]["after"] = json!(["sales"]);
    let sources = json!({"db": {"kind": "postgres", "url": database.url}, "files": {"kind": "folder", "path": "."}});
    server.apply(json!({"sources": sources, "triggers": {"t": {}}, "pipelines": pipelines})).await;
    assert_eq!(server.ended(server.start_run("triggers/t").await).await.status, RunStatus::Succeeded);

    database.run("alter table sales rename column amount to total").await;
    std::fs::remove_file(server.path("data/a.csv")).unwrap();
    assert_eq!(server.cli(&["start", "--trigger", "t", "--wait"]).code, 1);
    let elements = server.elements(2).await;
    use ElementStatus::{Failed, Skipped, Succeeded};
    assert_eq!(elements.iter().map(|element| element.status).collect::<Vec<_>>(), [Failed, Succeeded, Failed, Skipped]);
    assert!(elements[0].error.as_ref().unwrap().contains("a.csv"));
    assert!(elements[2].error.as_ref().unwrap().contains("\"amount\" does not exist"));
    let rows = "select (select count(*) from sales) + (select count(*) from file)";
    assert_eq!(sqlite_value::<i64>(&server.path("data/warehouse.db"), rows), 4);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_preview_writes_nothing_and_a_run_may_override_params() {
    let server = Server::start().await;
    let pipeline =
        json!({"params": {"word": "usual"}, "from": {"source": "warehouse", "query": "select :word as word"}});
    let preview: Preview = server.post("/pipelines/p/preview", pipeline.clone()).await;
    assert_eq!(preview.rows, [[Some("usual".to_owned())]]);
    assert_eq!(server.get::<Value>("/warehouse/tables").await["total"], 0);

    server.put("/pipelines/p", pipeline).await;
    assert_eq!(server.cli(&["start", "--pipeline", "p", "--param", "word=it's'); --", "--wait"]).code, 0);
    assert_eq!(sqlite_value::<String>(&server.path("data/warehouse.db"), "select word from p"), "it's'); --");
    server.finish().await;
}
