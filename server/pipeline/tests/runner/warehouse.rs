//! Tables, rows, charts and downloads.

use futures_util::TryStreamExt;
use heddle_model::{ColumnType, RowFilter};
use heddle_pipeline::DownloadFormat;
use serde_json::json;

use crate::databases::{Bench, on_all};

on_all!(rows_are_searched_sorted_and_paged, downloads_are_exact_and_harmless, charts_are_bounded, charts_sum_by_period);

async fn rows_are_searched_sorted_and_paged(bench: Bench) {
    let (runner, config) = (&bench.runner, &bench.config);
    assert!(runner.tables(config).await.unwrap().is_empty());
    bench.run(json!({"from": bench.csv("name,n\nÉcole,10\n50% [a*],9.00000000000000000001\nécu,\nother,-2\n")})).await;
    bench.sql("create table private (secret text)").await;
    for hidden in ["private", "_heddle_tables", "\0"] {
        assert!(runner.rows(config, hidden, &RowFilter::default(), 0, 10).await.unwrap_err().is_not_found());
    }
    let names = async |filter, offset| {
        let rows = runner.rows(config, "t", &serde_json::from_value(filter).unwrap(), offset, 2).await?;
        assert_eq!(rows.columns[1].kind, ColumnType::Decimal);
        let names: Vec<String> = rows.page.items.into_iter().map(|row| row[0].clone().unwrap()).collect();
        Ok::<_, heddle_pipeline::Error>(names.join(" "))
    };
    assert_eq!(names(json!({"search": "éC"}), 0).await.unwrap(), "École écu");
    assert_eq!(names(json!({"search": "% [A*]"}), 0).await.unwrap(), "50% [a*]");
    assert_eq!(names(json!({"sort": "n", "descending": true}), 0).await.unwrap(), "École 50% [a*]");
    assert_eq!(names(json!({"sort": "n"}), 2).await.unwrap(), "École écu");
    assert_eq!(names(json!({}), u64::MAX).await.unwrap(), "");
    assert!(names(json!({"sort": "n; drop"}), 0).await.unwrap_err().is_invalid());
    assert!(runner.chart(config, "t").await.unwrap_err().is_invalid());

    bench.sql("drop table t").await;
    assert!(runner.tables(config).await.unwrap().is_empty());
}

async fn downloads_are_exact_and_harmless(bench: Bench) {
    let rows = "{\"=a\":\"=1+1\",\"n\":-9007199254740993,\"ok\":true,\"j\":[1]}\n{\"=a\":\"\",\"n\":null,\"ok\":false,\"j\":null}\n";
    bench.run(json!({"from": bench.file("in.jsonl", rows)})).await;
    let csv = "'=a,n,ok,j\r\n'=1+1,-9007199254740993,true,[1]\r\n\"\",,false,\r\n";
    for (format, expected) in [(DownloadFormat::Jsonl, rows), (DownloadFormat::Csv, csv)] {
        let stream = bench.runner.download(&bench.config, "t", &RowFilter::default(), format).await.unwrap();
        assert_eq!(String::from_utf8(stream.try_concat().await.unwrap()).unwrap(), expected);
    }
}

async fn charts_are_bounded(bench: Bench) {
    let long = (0..2_000).map(|second| format!("{},4,long\n", 1_700_000_000 + second));
    let rows: String = long.chain((0..20).map(|host| format!("1700000000,1,z{host}\n"))).collect();
    bench.run(json!({"element": "metric", "from": bench.csv(format!("time,value,dimension\n{rows}"))})).await;
    let chart = bench.runner.chart(&bench.config, "t").await.unwrap();
    assert_eq!((chart.series.len(), chart.series[0].points.len()), (12, 500));
    assert!(chart.series[0].points.iter().all(|point| point.value == 4.0) && chart.note.is_some());
}

async fn charts_sum_by_period(mut bench: Bench) {
    let periods = bench.file("months.csv", "name,start,end\nJan,2026-01-01,2026-02-01\nFeb,2026-02-01,2026-03-01\n");
    let calendar = json!({"element": "calendar", "from": periods, "to": {"table": "months"}});
    let values = bench.csv("time,value\n2026-01-01,1\n2026-01-31,2\n2026-02-01,4\n2026-03-01,8\n");
    let metric = json!({"element": "metric", "calendar": "months", "from": values});
    bench.config.pipelines = serde_json::from_value(json!({"months": calendar, "t": metric})).unwrap();
    bench.run(metric).await;
    assert_eq!(bench.runner.chart(&bench.config, "t").await.unwrap().series[0].points.len(), 4);
    bench.run(calendar).await;
    let chart = bench.runner.chart(&bench.config, "t").await.unwrap();
    let points: Vec<_> = chart.series[0].points.iter().map(|point| (point.period.as_deref(), point.value)).collect();
    assert_eq!(points, [(Some("Jan"), 3.0), (Some("Feb"), 4.0)]);
}
