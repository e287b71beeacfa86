//! Each parameter of a URL is honoured, or refused by its name.

use serde_json::json;

use crate::databases::Bench;

#[tokio::test]
async fn the_schema_in_a_url_is_the_one_that_is_written() {
    let mut bench = Bench::with_postgres().await;
    bench.postgres(r#"create schema staging; create schema "My Stage"; create table t as select 0 as n"#).await;
    for (n, parameters, table) in [
        (1, "currentSchema=staging", "staging.t"),
        (2, "search_path=staging,public&options=-c%20work_mem%3D5MB", "staging.t"),
        (3, "schema=My%20Stage", r#""My Stage".t"#),
    ] {
        bench.with_parameters("pg", parameters);
        bench.run(json!({"from": bench.csv(format!("n\n{n}\n")), "to": {"source": "other"}})).await;
        assert_eq!(bench.postgres(&format!("table {table}")).await, [n.to_string()]);
        assert_eq!(bench.postgres("table public.t").await, ["0"]);
    }
}

#[tokio::test]
async fn no_parameter_is_ignored() {
    let mut bench = Bench::with_postgres().await.and_mysql().await;
    let read_only = "options=-c%20default_transaction_read_only%3Don";
    for (source, parameters, refusal) in [
        ("pg", "target_session_attrs=read-write&channel_binding=prefer&connect_timeout=60", None),
        ("pg", "target_session_attrs=primary&application_name=report", None),
        ("pg", &format!("target_session_attrs=read-only&{read_only}"), None),
        ("pg", &format!("target_session_attrs=read-write&{read_only}"), Some("`target_session_attrs`")),
        ("pg", "target_session_attrs=standby", Some("`target_session_attrs`")),
        ("pg", "channel_binding=require", Some("`channel_binding`")),
        ("pg", "connect_timeout=soon", Some("`connect_timeout`")),
        ("pg", "pasword=Zq9secret", Some("`pasword`")),
        ("my", "charset=utf8mb4&timezone=+00:00", None),
        ("my", "schema=staging", Some("`schema`")),
        ("my", "timezone=Europe/Berlin", Some("`timezone`")),
    ] {
        bench.with_parameters(source, parameters);
        match (bench.runner.connectors().test(&bench.config.sources["other"], Default::default()).await, refusal) {
            (Ok(_), None) => {}
            (Err(error), Some(name)) if error.to_string().contains(name) && !error.to_string().contains("Zq9") => {}
            (answer, _) => panic!("{parameters}: {answer:?}"),
        }
    }
}
