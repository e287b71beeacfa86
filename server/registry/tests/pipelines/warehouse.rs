//! Tables, rows, charts and downloads.

use futures_util::TryStreamExt;
use heddle_model::{ColumnType, RowFilter};
use heddle_warehouse::DownloadFormat;
use serde_json::json;

use crate::databases::{Bench, on_all};

on_all!(
    rows_are_searched_sorted_and_paged,
    a_search_finds_what_is_shown,
    sorting_goes_by_what_is_shown,
    downloads_are_exact_and_harmless,
    charts_are_bounded,
    charts_sum_by_period
);

async fn rows_are_searched_sorted_and_paged(bench: Bench) {
    let warehouse = bench.warehouse();
    assert!(warehouse.tables().await.unwrap().is_empty());
    bench.run(json!({"from": bench.csv("name,n\nÉcole,10\n50% [a*],9.00000000000000000001\nécu,\nother,-2\n")})).await;
    bench.sql("create table private (secret text)").await;
    for hidden in ["private", "_heddle_tables", "\0"] {
        assert!(warehouse.rows(hidden, &RowFilter::default(), 0, 10).await.unwrap_err().is_not_found());
    }
    let names = async |filter, offset| {
        let rows = warehouse.rows("t", &serde_json::from_value(filter).unwrap(), offset, 2).await?;
        assert_eq!(rows.columns[1].kind, ColumnType::Decimal);
        let names: Vec<String> = rows.page.items.into_iter().map(|row| row[0].clone().unwrap()).collect();
        Ok::<_, heddle_runner::Error>(names.join(" "))
    };
    assert_eq!(names(json!({"search": "éC"}), 0).await.unwrap(), "École écu");
    assert_eq!(names(json!({"search": "% [A*]"}), 0).await.unwrap(), "50% [a*]");
    assert_eq!(names(json!({"sort": "n", "descending": true}), 0).await.unwrap(), "École 50% [a*]");
    assert_eq!(names(json!({"sort": "n"}), 2).await.unwrap(), "École écu");
    assert_eq!(names(json!({}), u64::MAX).await.unwrap(), "");
    assert!(names(json!({"sort": "n; drop"}), 0).await.unwrap_err().is_invalid());
    assert!(warehouse.chart("t").await.unwrap_err().is_invalid());

    bench.sql("drop table t").await;
    assert!(warehouse.tables().await.unwrap().is_empty());
}

async fn shown(bench: &Bench, filter: serde_json::Value) -> Vec<Vec<String>> {
    let rows = bench.warehouse().rows("t", &serde_json::from_value(filter).unwrap(), 0, 100).await.unwrap();
    rows.page.items.into_iter().map(|row| row.into_iter().map(Option::unwrap_or_default).collect()).collect()
}

async fn a_search_finds_what_is_shown(bench: Bench) {
    let mut from = bench.csv(
        "name,ok,small,float,at,local\n\
         one,true,0.00001,0.00002,1999-03-04T07:08:09Z,1998-03-04 07:08:09\n\
         two,false,7.5,8.5,1997-04-03T09:08:07.5Z,1996-04-03 09:08:07.5\n",
    );
    from["types"] = json!({"ok": "boolean", "float": "float", "at": "timestamptz", "local": "timestamp"});
    bench.run(json!({"element": "report", "from": from})).await;
    let all = shown(&bench, json!({"sort": "name"})).await;
    let own = |row: &[String]| Vec::from_iter(row.iter().skip_while(|cell| cell.len() != 3).take(6).cloned());
    assert_eq!(own(&all[0])[..4], ["one", "true", "0.00001", "0.00002"]);
    // Only the snapshot's time has this year in it.
    let year = jiff::Timestamp::now().to_string()[..4].to_owned();
    for search in all.iter().flat_map(|row| own(row)).chain([year, "000".to_owned(), "e-".to_owned(), "5".to_owned()]) {
        let expected = all.iter().filter(|row| own(row).iter().any(|cell| cell.contains(&search)));
        let found = shown(&bench, json!({"search": search, "sort": "name"})).await;
        assert_eq!(found, Vec::from_iter(expected.cloned()), "{search}");
    }
}

async fn sorting_goes_by_what_is_shown(bench: Bench) {
    let rows = "name,n\ncherry,9.00000000000000000002\nBanana,9.00000000000000000001\nDate,10\napple,9\n";
    bench.run(json!({"from": bench.csv(rows)})).await;
    for column in ["name", "n"] {
        let names = Vec::from_iter(shown(&bench, json!({"sort": column})).await.into_iter().map(|row| row[0].clone()));
        assert_eq!(names, ["apple", "Banana", "cherry", "Date"], "{column}");
    }
}

async fn downloads_are_exact_and_harmless(bench: Bench) {
    let rows = "{\"=a\":\"=1+1\",\"n\":-9007199254740993,\"ok\":true,\"j\":[1]}\n{\"=a\":\"\",\"n\":null,\"ok\":false,\"j\":null}\n";
    bench.run(json!({"from": bench.file("in.jsonl", rows)})).await;
    let csv = "'=a,n,ok,j\r\n'=1+1,-9007199254740993,true,[1]\r\n\"\",,false,\r\n";
    for (format, expected) in [(DownloadFormat::Jsonl, rows), (DownloadFormat::Csv, csv)] {
        let stream = bench.warehouse().download("t", &RowFilter::default(), format).await.unwrap();
        assert_eq!(String::from_utf8(stream.try_concat().await.unwrap()).unwrap(), expected);
    }
}

async fn charts_are_bounded(bench: Bench) {
    let long = (0..2_000).map(|second| format!("{},4,long\n", 1_700_000_000 + second));
    let rows: String = long.chain((0..20).map(|host| format!("1700000000,1,z{host}\n"))).collect();
    bench.run(json!({"element": "metric", "from": bench.csv(format!("time,value,dimension\n{rows}"))})).await;
    let chart = bench.warehouse().chart("t").await.unwrap();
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
    assert_eq!(bench.warehouse().chart("t").await.unwrap().series[0].points.len(), 4);
    bench.run(calendar).await;
    let chart = bench.warehouse().chart("t").await.unwrap();
    let points: Vec<_> = chart.series[0].points.iter().map(|point| (point.period.as_deref(), point.value)).collect();
    assert_eq!(points, [(Some("Jan"), 3.0), (Some("Feb"), 4.0)]);
    assert!(chart.note.unwrap().contains("leaves out 1 measurement "));
}
