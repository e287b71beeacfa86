//! Files that were made for people: without a header, with totals, units and notes, and with formatted numbers.

use fastrand::Rng;
use heddle_model::ColumnType;
use serde_json::{Value, json};

use crate::files::read;
use crate::support::{Bench, with};

const CLEAN: &str = "id,name,amount\n1,Ann,5.25\n2,Bo,10\n3,Cy,-2\n";
const ROWS: [&str; 4] = ["id|name|amount", "1|Ann|5.25", "2|Bo|10", "3|Cy|-2"];

async fn in_postgres() -> Bench {
    let mut bench = Bench::with_postgres().await;
    bench.config.settings.warehouse = Some("pg".to_owned());
    bench
}

async fn warnings(bench: &Bench, from: Value) -> String {
    bench.preview(json!({"from": from}), 100).await.unwrap().warnings.join("\n")
}

#[tokio::test]
async fn a_line_of_data_is_never_taken_for_the_header() {
    let bench = Bench::new();
    for content in [
        "2026-01-05,Bakery,-4.20\n2026-01-06,Rent,-800.00\n",
        "1,Ann\n2,Bo\n",
        "Ann,1990\nBo,1985\n",
        "Ann,a@b.example\nBo,b@b.example\n",
    ] {
        let from = bench.csv(content);
        bench.refuse(json!({"from": from}), &["line 1", "`header_row`"]).await;
        let rows = read(&bench, with(from, json!({"header_row": 0}))).await;
        assert_eq!((rows.len(), &rows[0][..17]), (3, "column_1|column_2"));
    }
    let named = with(bench.csv("1,Ann\n"), json!({"header_row": 0, "names": ["id", "name"]}));
    assert_eq!(read(&bench, named.clone()).await, ["id|name", "1|Ann"]);
    bench.refuse(json!({"from": with(named, json!({"names": ["id"]}))}), &["`names` has 1", "2 values"]).await;
    for header in ["country,2024,2025", "country,2024-01-31,2024-02-29"] {
        assert_eq!(read(&bench, bench.csv(format!("{header}\nDE,1.5,2\nFR,3,4\n"))).await[0], header.replace(',', "|"));
    }
}

#[tokio::test]
async fn each_column_gets_a_name_of_its_own() {
    let bench = Bench::new();
    assert_eq!(read(&bench, bench.csv("Cur.,cur.,Cur._2\na,b,c\n")).await, ["Cur.|cur._3|Cur._2", "a|b|c"]);
    let blank = read(&bench, bench.csv("Region,Code,,\nNorth,N1,Alpha,x\nSouth,S1,Beta,y\n")).await;
    assert_eq!((&*blank[0], blank.len()), ("Region|Code|column_3|column_4", 3));
    bench.run(json!({"from": bench.csv(format!("day,rain,\n{}2,2.5,guess\n", "1,1.5,\n".repeat(20_000)))})).await;
    assert_eq!(bench.sql("select count(*), count(column_3) from t").await, ["20001|1"]);
}

#[tokio::test]
async fn names_that_a_table_cannot_hold_get_the_same_alias_in_each_run() {
    let (bench, long) = (in_postgres().await, "é".repeat(40));
    let lines = [
        format!(r#"{{"{long}1": 1, "{long}2": 2, "aB": 3, "ab": 4}}"#),
        format!(r#"{{"ab": 4, "{long}2": 2}}"#),
        r#"{"ab": 4, "aB": 3}"#.to_owned(),
    ];
    for line in lines {
        let host = bench.run(json!({"from": bench.file("in.jsonl", line), "to": {"mode": "append"}})).await;
        assert!(host.warnings.lock().unwrap().join("").contains("cannot hold the name `ab`"));
    }
    assert_eq!(bench.sql("select * from t").await, ["1|2|3|4", "NULL|2|NULL|4", "NULL|NULL|3|4"]);
}

#[tokio::test]
async fn totals_units_and_notes_are_left_out_where_the_file_proves_what_they_are() {
    let bench = Bench::new();
    for (content, note) in [
        (format!("{CLEAN}Total,,13.25\n"), "line 5 was left out as totals"),
        (format!("{CLEAN},,13.25\n"), "line 5 was left out as totals"),
        (format!("{CLEAN}\n,Grand Total:,$13.25\nMade by the office,,\n"), "line 7 was left out as a note"),
        (format!("{CLEAN}\nSource: the office\n"), "line 6 was left out as a note"),
        (format!("{CLEAN}(3 rows affected)\n"), "line 5 was left out as a note"),
        (CLEAN.replace("amount\n", "amount\n,,[kg]\n"), "line 2 was left out, since it has the units"),
    ] {
        assert_eq!(read(&bench, bench.csv(&content)).await, ROWS, "{content}");
        assert!(warnings(&bench, bench.csv(&content)).await.contains(note), "{content}");
    }
    for content in [
        "n,x\n5,5\n5,5\n10,10\n",
        "n,x\na,5\nb,5\nTotal Energies,7\n",
        "n,x\na,5\nb,5\n,7\n",
        "n,x\na,5\nb,5\n\nMary Ann,\n",
        "n,x\nTotal,5\nb,5\nTotal,10\n",
    ] {
        assert_eq!(read(&bench, bench.csv(content)).await.len(), 4, "{content}");
    }
}

#[tokio::test]
async fn ordinary_files_that_only_resemble_reports_are_read_whole_and_unchanged() {
    let bench = Bench::new();
    for content in [
        "id,choices,lat\n1,\"1,3\",52.520\n2,\"2,4\",48.137\n",
        "id,ids,price\n1,\"101,102\",5.5\n2,\"103,104,105\",6.25\n",
        "ip\thost\n192.168.100.200\ta\n192.168.100.201\tb\n",
        "email,name,admin\na@x,Ann,1\nb@x,Bo,2\n,Di,3\n",
        "email,admin\na@x,1\nb@x,0\n,1\n",
        "company,land,rank\nShell,UK,1\nBP,UK,2\nTotal Energies,FR,3\n",
        "sku,size\nAB/12,M\nCD/13,38\nEF/14,40\n",
        "grade,least\nK,\n1,6\n2,7\n",
        "title,year\nJaws,1975\nThe Lord of the Rings Part Two,\n",
        "tag,count\n#foo,3\n#bar,\n",
        ",0,1\n0,0.5,0.2\n1,0.3,0.9\n",
    ] {
        let plain = |line: &str| line.replace("NULL", "").replace(['"', ',', '\t', '|'], "");
        let rows = read(&bench, bench.csv(content)).await;
        assert_eq!(
            Vec::from_iter(rows[1..].iter().map(|row| plain(row))),
            Vec::from_iter(content.lines().skip(1).map(plain))
        );
        assert!(rows[1..].iter().all(|row| row.contains(',') == content.contains('"')), "{rows:?}");
    }
    let kept = with(bench.csv("a,b\nkg,cm\n1,2\n"), json!({"header_row": 1, "types": {"a": "text"}}));
    assert_eq!(read(&bench, kept).await, ["a|b", "kg|cm", "1|2"]);
}

#[tokio::test]
async fn what_the_file_does_not_prove_is_asked_about() {
    let bench = Bench::new();
    let from = bench.csv(format!("{CLEAN}Total,,99\n"));
    bench.refuse(json!({"from": from}), &["line 5", "`Total`", "`footer_rows` to 1"]).await;
    assert_eq!(read(&bench, with(from.clone(), json!({"footer_rows": 1}))).await, ROWS);
    assert_eq!(read(&bench, with(from, json!({"footer_rows": 0}))).await.len(), 5);
    bench.refuse(json!({"from": bench.csv("n,x\na,1\nb,2\n* provisional,\n")}), &["line 4", "`footer_rows`"]).await;
    bench.refuse(json!({"from": bench.csv("a,b\nknots,furlongs\n1,2\n3,4\n")}), &["line 2", "`header_row`"]).await;
    bench.refuse(json!({"from": bench.csv(format!("{CLEAN}\n4,Di"))}), &["line 6", "2 values"]).await;
}

#[tokio::test]
async fn a_column_is_typed_where_all_of_its_values_agree() {
    use ColumnType::{Boolean, Date, Decimal, Integer, Text};
    let bench = Bench::new();
    for (values, keys, kind, expected, note) in [
        (["$1,200.50", "($7.75)"], json!({}), Decimal, "1200.50 -7.75", "without the unit"),
        (["1.200,50 €", "0"], json!({}), Decimal, "1200.50 0", "without the unit"),
        (["12%", "0.5%"], json!({}), Decimal, "0.12 0.005", "as fractions"),
        (["(7.75)", "3"], json!({}), Decimal, "-7.75 3", "in brackets"),
        (["$5", "€5"], json!({}), Text, "$5 €5", "different units"),
        (["12%", "0.5"], json!({}), Text, "12% 0.5", "that others lack"),
        (["(1)", "(2)"], json!({}), Text, "(1) (2)", ""),
        (["-2,56", "750,00"], json!({}), Decimal, "-2.56 750.00", ""),
        (["101,102,103", "7"], json!({}), Text, "101,102,103 7", "`decimal`"),
        (["1.250", "750"], json!({}), Text, "1.250 750", "`decimal`"),
        (["1.250", "750"], json!({"decimal": ","}), Integer, "1250 750", ""),
        (["true", "FALSE"], json!({}), Boolean, "true false", ""),
        (["2024-0001-0017", "2024-0002-0003"], json!({}), Text, "2024-0001-0017 2024-0002-0003", ""),
        (["1/2/26", "13/2/69"], json!({}), Text, "1/2/26 13/2/69", "two digits"),
        (["1/2/26", "13/2/69"], json!({"types": {"x": "date"}}), Date, "2026-02-01 1969-02-13", "two digits"),
    ] {
        let from = with(bench.csv(format!("n,x\na,\"{}\"\nb,\"{}\"\n", values[0], values[1])), keys.clone());
        let preview = bench.preview(json!({"from": from}), 10).await.unwrap();
        let found = Vec::from_iter(preview.rows.iter().filter_map(|row| row[1].clone())).join(" ");
        assert_eq!((preview.columns[1].kind, &*found), (kind, expected), "{values:?}");
        let note = if keys["types"].is_null() { note } else { "" };
        assert_eq!(
            preview.warnings.iter().map(|warning| warning.contains(note)).collect::<Vec<_>>(),
            [true].repeat(note.len().min(1)),
            "{values:?}"
        );
    }
    let two_currencies = with(bench.csv("n,x\na,$5\nb,€5\n"), json!({"types": {"x": "decimal"}}));
    bench.refuse(json!({"from": two_currencies}), &["`$5`", "one unit"]).await;
    let by_the_file = bench.file("in.tsv", "Menge\tPreis\tam\tbis\n1.250\t3,50\t03.04.2026\t25.04.2026\n");
    assert_eq!(read(&bench, by_the_file).await[1], "1250|3.50|2026-04-03|2026-04-25");
}

#[tokio::test]
async fn a_new_table_gets_types_and_a_text_column_keeps_the_spelling() {
    let bench = in_postgres().await;
    let json = bench.file("in.jsonl", r#"{"at": "2026-01-31T02:00:00+01:00", "paid": "TRUE"}"#);
    bench.run(json!({"from": json})).await;
    assert_eq!(bench.sql("select pg_typeof(at)::text, paid from t").await, ["timestamp with time zone|TRUE"]);
    bench.sql("create table kept (at text, paid text)").await;
    for from in [json, bench.csv("at,paid\n$5.00,TRUE\n")] {
        bench.run(json!({"from": from, "to": {"table": "kept", "mode": "append"}})).await;
    }
    assert_eq!(bench.sql("select * from kept").await, ["2026-01-31T02:00:00+01:00|TRUE", "$5.00|TRUE"]);
}

#[tokio::test]
async fn an_escape_stands_before_quotes_and_delimiters() {
    let bench = Bench::new();
    let from = bench.csv(concat!(r#"id|note|n"#, "\n", r#"1|"the \"big\" one\\"|a\|b"#, "\n", r"2|C:\x|\N", "\n"));
    let rows = read(&bench, with(from, json!({"escape": "\\", "null": "\\N"}))).await;
    assert_eq!(rows[1..], [r#"1|the "big" one\|a|b"#, r"2|C:\x|NULL"]);
}

/// Cents in one of the ways in which people write numbers.
fn spelled(cents: i64, (group, mark): (&str, char), has_places: bool) -> String {
    let digits = (cents.abs() / 100).to_string();
    let groups =
        Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(|group| str::from_utf8(group).unwrap())).join(group);
    let places = if has_places { format!("{mark}{:02}", cents.abs() % 100) } else { String::new() };
    format!("{}{groups}{places}", if cents < 0 { "-" } else { "" })
}

#[tokio::test]
async fn however_a_table_is_saved_it_gives_the_clean_rows_or_says_why_not() {
    let (bench, mut settled) = (Bench::new(), 0);
    for seed in 0..400 {
        let mut random = Rng::with_seed(seed);
        let (delimiter, style) = (
            random.choice([',', ';', '\t', '|']).unwrap(),
            random
                .choice([("", '.'), (",", '.'), (".", ','), ("", ','), ("'", '.'), ("\u{a0}", ','), (" ", ',')])
                .unwrap(),
        );
        let (quotes_all, padding, has_price) = (random.bool(), " ".repeat(random.usize(..3)), random.bool());
        let (mut lines, mut expected) =
            (vec![["name", "count", "price"].map(str::to_owned)], vec!["name|count|price".to_owned()]);
        for _ in 0..random.usize(1..8) {
            let name = random.choice(["Ann", "Bo, Jr.", "a;b", "say \"hi\"", "two\nlines", "Zoë"]).unwrap();
            let (count, price) = (
                100 * random.i64(1..10_i64.pow(random.clone().u32(1..8))),
                if has_price { random.i64(-500_000..500_000) } else { 100 },
            );
            let number = |cents, has_places| format!("{padding}{}", spelled(cents, style, has_places));
            lines.push([name.to_owned(), number(count, false), number(price, has_price)]);
            expected.push(format!("{name}|{}|{}", count / 100, spelled(price, ("", '.'), has_price)));
        }
        let cell = |text: &String| match quotes_all || text.contains([delimiter, '"', '\n']) {
            true => format!("\"{}\"", text.replace('"', "\"\"")),
            false => text.clone(),
        };
        let end = random.choice(["\n", "\r\n", "\n\n"]).unwrap();
        let content =
            String::from_iter(lines.iter().map(|cells| cells.each_ref().map(cell).join(&delimiter.to_string()) + end));
        let (rows, said) = (read(&bench, bench.csv(&content)).await, warnings(&bench, bench.csv(&content)).await);
        // Between commas, a column in which each number has three places is taken as programs write it.
        let is_as_programs_write =
            delimiter == ',' && !has_price && lines[1..].iter().all(|cells| cells[1].matches('.').count() == 1);
        assert!(
            rows == expected || is_as_programs_write || said.contains("`count` is kept as text"),
            "seed {seed}: {rows:?} from\n{content}"
        );
        settled += u32::from(rows == expected);
    }
    assert!(settled > 300, "only {settled} were read");
}
