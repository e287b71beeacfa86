//! Calendars, metrics and reports.

use heddle_model::{RowFilter, Time};
use serde_json::json;

use crate::databases::{Bench, on_all};

on_all!(
    a_calendar_refuses_overlaps,
    a_metric_goes_on_from_its_last_time,
    a_metric_loses_no_row_to_another_of_its_time,
    a_report_keeps_its_last_snapshots
);

async fn a_calendar_refuses_overlaps(bench: Bench) {
    let calendar = |rows: &str| json!({"element": "calendar", "from": bench.csv(format!("Name,Start,End\n{rows}"))});
    bench.run(calendar("Feb,2026-02-01,2026-03-01\nJan,2026-01-01,2026-02-01\n")).await;
    let overlap = "Jan,2026-01-01,2026-02-01T00:00:00.5Z\nFeb,2026-02-01,9999-12-31\n";
    bench.refuse(calendar(overlap), &["`Jan` and `Feb` overlap"]).await;
    bench.refuse(calendar("Jan,2026-02-01,2026-01-01\n"), &["row 1", "does not end after it starts"]).await;
    bench.refuse(json!({"element": "calendar", "from": bench.csv("name\nx\n")}), &["needs the column `start`"]).await;
    assert_eq!(bench.sql("select name from t order by start").await, ["Jan", "Feb"]);
}

async fn a_metric_goes_on_from_its_last_time(bench: Bench) {
    let query = "select at as time, n as value, host as dimension from samples where at > :last_measurement_time";
    let metric = json!({"element": "metric", "from": {"source": "local", "query": query}});
    bench.sqlite("local.db", "create table samples (at, n, host)");
    for (samples, read) in [
        ("('2026-01-01 10:00:00', 1, null), ('2026-01-01 10:00:00', 2, 'a')", 2),
        ("('2026-01-01 10:00:00.000001', 3.5, null)", 1),
        ("('2025-01-01 00:00:00', 9, null)", 0),
    ] {
        bench.sqlite("local.db", &format!("insert into samples values {samples}"));
        assert_eq!(bench.run(metric.clone()).await.progress.lock().unwrap().rows_read, read);
    }
    bench.run(json!({"element": "metric", "from": bench.csv("time,value\n2026-01-01T11:00:00+01:00,7\n")})).await;
    assert_eq!(bench.sql("select value, dimension from t order by time, value").await, ["2|a", "7|NULL", "3.5|NULL"]);
}

async fn a_metric_loses_no_row_to_another_of_its_time(bench: Bench) {
    let metric = |csv: &str| json!({"element": "metric", "from": bench.csv(csv)});
    bench.run(metric("time,value\n2026-01-01,1\n2026-01-01,1\n2026-01-02,1\n")).await;
    let hosts = "time,value,host\n2026-01-03T00:00:00Z,1,a\n2026-01-03T01:00:00+01:00,1,b\n";
    bench.refuse(metric(hosts), &["row 2", "2026-01-03 00:00:00", "`dimension`", "`host`"]).await;
    let disks = "time,value,dimension,disk\n2026-01-03,1,a,sda\n2026-01-03,2,a,sdb\n";
    bench.refuse(metric(disks), &["row 2", "and the dimension", "`disk`"]).await;
    assert_eq!(bench.sql("select count(*) from t").await, ["2"]);
    bench.run(metric(&hosts.replace("host", "dimension"))).await;
    assert_eq!(bench.sql("select count(*) from t").await, ["4"]);
}

async fn a_report_keeps_its_last_snapshots(bench: Bench) {
    let report = async |day: i64, rows: &str| {
        let mut spec = bench.spec(json!({"element": "report", "keep": 2, "from": bench.csv(format!("n\n{rows}"))}));
        spec.scheduled_time = Time(day * 86_400_000);
        bench.run_spec(spec).await.unwrap();
    };
    for (day, rows) in [(0, "1"), (1, "2"), (2, "0"), (2, "3")] {
        report(day, rows).await;
    }
    assert_eq!(bench.sql("select n from t order by snapshot_time").await, ["2", "3"]);

    report(3, "").await;
    let latest = bench.warehouse().rows("t", &RowFilter::default(), 0, 10).await.unwrap();
    assert_eq!(latest.snapshots, ["1970-01-04 00:00:00+00:00", "1970-01-03 00:00:00+00:00"]);
    assert_eq!(latest.page.total, 0);
    let filter = RowFilter { snapshot: latest.snapshots.last().cloned(), ..RowFilter::default() };
    assert_eq!(bench.warehouse().rows("t", &filter, 0, 10).await.unwrap().page.total, 1);
}
