//! Excel workbooks.

use std::io::{Cursor, Write};

use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

use crate::databases::Bench;
use crate::files::read;
use crate::support::with;

/// A cell is a number, a boolean, text, or `[style, number]`, where style 1 shows a date, 2 a time of day, 3 five digits and 4 a
/// unit. Text that starts with `=` is a formula without a result.
fn sheet(rows: &Value) -> String {
    let cell = |row: usize, (column, value): (u8, &Value)| {
        let at = format!("{}{row}", char::from(column));
        match value {
            Value::Null => String::new(),
            Value::String(text) if text.starts_with('=') => format!(r#"<c r="{at}"><f>{}</f><v></v></c>"#, &text[1..]),
            Value::String(text) => format!(r#"<c r="{at}" t="inlineStr"><is><t>{text}</t></is></c>"#),
            Value::Bool(truth) => format!(r#"<c r="{at}" t="b"><v>{}</v></c>"#, u8::from(*truth)),
            Value::Array(styled) => format!(r#"<c r="{at}" s="{}"><v>{}</v></c>"#, styled[0], styled[1]),
            number => format!(r#"<c r="{at}"><v>{number}</v></c>"#),
        }
    };
    let rows = rows.as_array().unwrap().iter().zip(1..).map(|(cells, row)| {
        let cells: String = (b'A'..).zip(cells.as_array().unwrap()).map(|placed| cell(row, placed)).collect();
        format!(r#"<row r="{row}">{cells}</row>"#)
    });
    format!("<worksheet><sheetData>{}</sheetData></worksheet>", rows.collect::<String>())
}

fn workbook(sheets: &[(&str, Value)]) -> Vec<u8> {
    const KINDS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let each = |spell: &dyn Fn(usize, &str) -> String| -> String {
        sheets.iter().enumerate().map(|(id, (name, _))| spell(id, name)).collect()
    };
    let link = |id: usize, kind: &str, target: &str| {
        format!(r#"<Relationship Id="r{id}" Type="{KINDS}/{kind}" Target="{target}"/>"#)
    };
    let listed = each(&|id, name| format!(r#"<sheet name="{name}" sheetId="{id}" r:id="r{id}"/>"#));
    let links = each(&|id, _| link(id, "worksheet", &format!("worksheets/sheet{id}.xml")));
    let styles = r#"<styleSheet>
        <numFmts><numFmt numFmtId="164" formatCode="00000"/><numFmt numFmtId="165" formatCode="0.00 kg"/></numFmts>
        <cellXfs><xf numFmtId="0"/><xf numFmtId="22"/><xf numFmtId="21"/><xf numFmtId="164"/><xf numFmtId="165"/></cellXfs>
        </styleSheet>"#;
    let fixed = [
        ("_rels/.rels", format!("<Relationships>{}</Relationships>", link(0, "officeDocument", "xl/workbook.xml"))),
        ("xl/workbook.xml", format!(r#"<workbook xmlns:r="{KINDS}"><sheets>{listed}</sheets></workbook>"#)),
        ("xl/_rels/workbook.xml.rels", format!("<Relationships>{links}</Relationships>")),
        ("xl/styles.xml", styles.to_owned()),
    ];
    let contents =
        sheets.iter().enumerate().map(|(id, (_, rows))| (format!("xl/worksheets/sheet{id}.xml"), sheet(rows)));
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in fixed.into_iter().map(|(name, content)| (name.to_owned(), content)).chain(contents) {
        archive
            .start_file(name, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored))
            .unwrap();
        archive.write_all(content.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[tokio::test]
async fn a_sheet_reads_as_its_user_sees_it() {
    let bench = Bench::new();
    let rows = json!([
        [null, "Orders of January"],
        [],
        [null, "zip", "total", "day", "at", "opens"],
        [null, "00501", 0.1 + 0.2, [1, 46053], [1, 46053.5], [2, 0.375]],
        [],
        [null, "a\nb", 1e15, null, [1, 46054]],
    ]);
    let from = bench.file("in.xlsx", workbook(&[("Empty", json!([])), ("Orders", rows)]));
    let host = bench.run(json!({"from": from, "to": {"source": "files", "file": "out.csv"}})).await;
    assert!(host.warnings.lock().unwrap()[0].contains("line 3 was taken as the header"));
    let expected = "zip,total,day,at,opens\n00501,0.3,2026-01-31,2026-01-31 12:00:00,09:00:00\n\"a\nb\",1000000000000000,,2026-02-01,\n";
    assert_eq!(bench.text("out.csv"), expected);
    bench
        .refuse(json!({"from": with(from, json!({"types": {"zip": "integer"}}))}), &["in.xlsx, line 6", "`zip`"])
        .await;
}

#[tokio::test]
async fn one_of_several_sheets_must_be_named() {
    let bench = Bench::new();
    let from = bench.file("in.xlsx", workbook(&[("One", json!([["n"], [1]])), ("Two", json!([["n"], [false]]))]));
    bench.refuse(json!({"from": from}), &["`sheet`", "`One`, `Two`"]).await;
    bench.refuse(json!({"from": with(from.clone(), json!({"sheet": "Three"}))}), &["no sheet `Three`"]).await;
    bench.run(json!({"from": with(from, json!({"sheet": "two"}))})).await;
    assert_eq!(bench.sql("select n from t").await, ["0"]);
}

#[tokio::test]
async fn what_is_no_sound_workbook_is_refused() {
    let bench = Bench::new();
    let sound = workbook(&[("One", json!([["n"], [1]]))]);
    for (content, cause) in [
        (b"<html><table>".to_vec(), "a web page"),
        (workbook(&[("One", json!([["n"], [1], ["=A2+1"]]))]), "line 3, column 1: its formula has no saved result"),
        (sound[..sound.len() / 2].to_vec(), "cannot be read"),
        (workbook(&[("One", json!([["n"], ["a".repeat(17 << 20)]]))]), "larger than the limit"),
    ] {
        bench.refuse(json!({"from": bench.file("in.xlsx", content)}), &["in.xlsx", cause]).await;
    }
}

#[tokio::test]
async fn only_padding_changes_a_number_and_notes_and_totals_are_left_out() {
    let bench = Bench::new();
    let rows = json!([
        ["zip", "weight", "typed"],
        [[3, 501], [4, 1234.567], "3,50"],
        [[3, 10115], [4, 1.125], "4,25"],
        ["Total", 1235.692]
    ]);
    let from = bench
        .file("in.xlsx", workbook(&[("About this", json!([["Weights are as they were shipped."]])), ("Data", rows)]));
    assert_eq!(read(&bench, from).await, ["zip|weight|typed", "00501|1234.567|3.50", "10115|1.125|4.25"]);
    let mut two_times = workbook(&[("One", json!([["n"], [1]]))]);
    two_times[10] ^= 1;
    assert_eq!(read(&bench, bench.file("in.xlsx", two_times)).await, ["n", "1"]);
    assert_eq!(read(&bench, bench.file("in.xls", "a\tb\nx\t1\n")).await, ["a|b", "x|1"]);
}

#[tokio::test]
async fn a_written_workbook_keeps_text_as_text_and_every_digit() {
    let bench = Bench::new();
    let content = "code,formula,long,price,paid,day,at\n00501,=1+1,1234567890123456789,1.5,true,1899-12-31,2026-01-31 02:00:00.25\n\
        7,,42,0.1234567890123456789,false,2026-01-31,2026-01-31 02:00:00.000001\n";
    let to = json!({"source": "files", "file": "out.xlsx"});
    bench.run(json!({"from": bench.csv(content), "to": to})).await;
    assert_eq!(read(&bench, to.clone()).await, read(&bench, bench.csv(content)).await);
    let mut archive = zip::ZipArchive::new(std::fs::File::open(bench.path("files/out.xlsx")).unwrap()).unwrap();
    let sheet = std::io::read_to_string(archive.by_name("xl/worksheets/sheet1.xml").unwrap()).unwrap();
    for cell in ["<t>7</t>", "<t>=1+1</t>", "<t>1234567890123456789</t>", "<v>42</v>", "<v>1.5</v>", "<v>46053</v>"] {
        assert!(sheet.contains(cell), "no {cell} in {sheet}");
    }
    bench
        .refuse(json!({"from": bench.csv(format!("n\n{}", "1\n".repeat(1 << 20))), "to": to}), &["holds 1048575"])
        .await;
    bench
        .refuse(
            json!({"from": bench.csv(content), "to": with(to.clone(), json!({"mode": "append"}))}),
            &["cannot be added"],
        )
        .await;
    assert_eq!(read(&bench, to).await.len(), 3);
}
