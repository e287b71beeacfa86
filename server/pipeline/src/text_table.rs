//! Writes rows that are held as text in a download's format.

use heddle_model::TextRow;

use crate::DownloadFormat;
use crate::format::write::{csv_row, json_row};
use crate::rows::{Kind, Value};

pub struct TextTable {
    format: DownloadFormat,
    columns: Vec<String>,
}

fn value(text: Option<&str>) -> Value<'_> {
    text.map_or(Value::new(Kind::Null, ""), |text| Value::new(Kind::Text, text))
}

impl TextTable {
    pub fn new<'a>(format: DownloadFormat, columns: impl Iterator<Item = &'a str>) -> Self {
        Self { format, columns: columns.map(str::to_owned).collect() }
    }

    pub fn header(&self) -> Vec<u8> {
        let names = self.columns.iter().cloned().map(Some).collect();
        self.rows((self.format == DownloadFormat::Csv).then_some(names).into_iter())
    }

    pub fn rows(&self, rows: impl Iterator<Item = TextRow>) -> Vec<u8> {
        let mut out = String::new();
        for row in rows {
            let values = row.iter().map(|text| value(text.as_deref()));
            match self.format {
                DownloadFormat::Csv => csv_row(values, &mut out),
                DownloadFormat::Jsonl => json_row(self.columns.iter().map(String::as_str).zip(values), &mut out),
            }
        }
        out.into_bytes()
    }
}
