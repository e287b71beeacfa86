//! Parquet both ways, with DuckDB as the other side.

use std::process::Command;

use serde_json::json;

use crate::files::read;
use crate::support::Bench;

/// Each row as a line of CSV.
fn duckdb(bench: &Bench, sql: &str) -> Vec<String> {
    let program = std::env::var("HEDDLE_TEST_DUCKDB").expect("run the tests through scripts/with-servers");
    let sql = format!("set autoinstall_known_extensions = false; {sql}");
    let output = Command::new(program)
        .args(["-list", "-noheader", "-bail", "-c", &sql])
        .current_dir(bench.path("files"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

const THEIRS: &str = "select * from (values
    (true, -9223372036854775808, 4294967295::uinteger, 18446744073709551615::ubigint, -12.50::decimal(4, 2),
        -1234567890123456789012345678.0123456789::decimal(38, 10), 0.1::double, 'Zoë 🧵', '\\x00\\xff'::blob, date '0001-01-01',
        time '23:59:59.999999', timestamp '1969-12-31 23:59:59.000001', timestamptz '2026-01-31 02:00:00+00', '{\"a\": 1, \"b\": [{}]}'::json,
        [1, null, 3], {'x': [[1.50], [], null], 'y': {'z': 'é\"'}}),
    (false, 0, 0, 0, 0, 0, 'inf', '', '', 'infinity', '00:00:00', '9999-12-31', '-infinity', '7', [], {'x': null, 'y': null}),
    (null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null)
) as rows (yes, least, wide, huge, price, exact, ratio, name, bytes, day, clock, stamp, instant, facts, list, nest)";

#[tokio::test]
async fn each_type_goes_there_and_back_exactly() {
    let bench = Bench::new();
    let from = bench.file("in.parquet", "");
    for codec in ["snappy", "zstd", "gzip", "lz4", "uncompressed"] {
        duckdb(&bench, &format!("copy ({THEIRS}) to 'in.parquet' (compression {codec})"));
        let first = "true|-9223372036854775808|4294967295|18446744073709551615|-12.50|-1234567890123456789012345678.0123456789|0.1|Zoë 🧵|\\x00ff|\
            0001-01-01|23:59:59.999999|1969-12-31 23:59:59.000001|2026-01-31 02:00:00+00:00|{\"a\": 1, \"b\": [{}]}|[1,null,3]|\
            {\"x\":[[1.50],[],null],\"y\":{\"z\":\"é\\\"\"}}";
        assert_eq!(read(&bench, from.clone()).await[1], first);
    }
    bench.run(json!({"from": from, "to": {"source": "files", "file": "out.parquet"}})).await;
    let differences = "select count(*) from 'out.parquet'; from 'in.parquet' except all from 'out.parquet'";
    assert_eq!(duckdb(&bench, differences), ["3"]);
    let types = "BOOLEAN BIGINT BIGINT DECIMAL(38,0) DECIMAL(38,2) DECIMAL(38,10) DOUBLE VARCHAR BLOB DATE TIME TIMESTAMP \
        TIMESTAMP WITH TIME ZONE JSON BIGINT[] STRUCT(x DECIMAL(38,2)[][], y STRUCT(z VARCHAR))";
    assert_eq!(duckdb(&bench, "select column_type from (describe 'out.parquet')").join(" "), types);
}

#[tokio::test]
async fn types_that_only_others_write_are_read() {
    let bench = Bench::new();
    let from = bench.file("in.parquet", "");
    let values = "1.1::float, '0b9f6c1e-3c1a-4f5e-9d2b-7a8c9e0f1a2b'::uuid, '2026-01-31 02:00:00.123456789'::timestamp_ns, \
        interval '1 month 2 days 3.5 seconds', map {1: [date '2026-01-31'], 2: null}";
    duckdb(&bench, &format!("copy (select {values}) to 'in.parquet'"));
    let expected = r#"1.1|0b9f6c1e-3c1a-4f5e-9d2b-7a8c9e0f1a2b|2026-01-31 02:00:00.123456789|P1M2DT3.500S|{"1":["2026-01-31"],"2":null}"#;
    assert_eq!(read(&bench, from).await[1], expected);
}

#[tokio::test]
async fn many_rows_with_lists_keep_their_places_and_an_append_keeps_the_old_ones() {
    let bench = Bench::new();
    let from = bench.file("in.parquet", "");
    let rows = "select n, case when n % 7 > 0 then range(n % 5) end as list, repeat('x', 900) || n as filler from range(30000) as all_of (n)";
    duckdb(&bench, &format!("copy ({rows}) to 'in.parquet' (row_group_size 10000)"));
    for _ in 0..2 {
        bench.run(json!({"from": from, "to": {"source": "files", "file": "out.parquet", "mode": "append"}})).await;
    }
    let check = "select count(*) from 'out.parquet'; (from 'in.parquet' union all from 'in.parquet') except all from 'out.parquet'; \
        select num_row_groups > 1 from parquet_file_metadata('out.parquet')";
    assert_eq!(duckdb(&bench, check), ["60000", "true"]);
}

#[tokio::test]
async fn a_file_that_is_cut_short_or_damaged_leaves_the_old_rows() {
    let bench = Bench::new();
    let pipeline = json!({"from": bench.file("in.parquet", "")});
    duckdb(&bench, "copy (select n, [n, n] as list from range(5) as all_of (n)) to 'in.parquet'");
    let whole = std::fs::read(bench.path("files/in.parquet")).unwrap();
    bench.run(pipeline.clone()).await;
    for length in [3, whole.len() / 2, whole.len() - 1] {
        bench.file("in.parquet", &whole[..length]);
        bench.refuse(pipeline.clone(), &["in.parquet", "cut short"]).await;
    }
    assert_eq!(bench.sql("select count(*), max(list) from t").await, ["5|[4,4]"]);
}
