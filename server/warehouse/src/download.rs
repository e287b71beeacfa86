//! A table's rows as a file. They are spooled first, so a slow client holds no query open.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use heddle_connector::on_thread;
use heddle_formats::{csv_row, json_row};
use heddle_model::{RowFilter, TextRow};
use heddle_rows::{Batch, InputColumn, Kind, Result, RowSet, SpoolPosition, Value};

use crate::browser::{Browser, as_shown};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DownloadFormat {
    /// For spreadsheets: text that one would take for a formula gets a leading `'`.
    Csv,
    Jsonl,
}

/// Writes rows of text in a download's format.
pub struct TextTable {
    format: DownloadFormat,
    columns: Vec<String>,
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
            let values = row.iter().map(|text| text.as_ref().map_or(Value::NULL, |text| Value::new(Kind::Text, text)));
            self.write_row(values, &mut out);
        }
        out.into_bytes()
    }

    fn write_row<'a>(&'a self, values: impl IntoIterator<Item = Value<'a>>, out: &mut String) {
        match self.format {
            DownloadFormat::Csv => csv_row(values, out),
            DownloadFormat::Jsonl => json_row(self.columns.iter().map(String::as_str).zip(values), out),
        }
    }
}

impl Browser {
    pub async fn download(
        &self,
        table: &str,
        filter: &RowFilter,
        format: DownloadFormat,
    ) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        let rows = Arc::new(self.client().collect(self.select(table, filter).await?.query(), None).await?);
        let table = Arc::new(TextTable::new(format, rows.columns.iter().map(InputColumn::name)));
        let header = table.header();
        let body = stream::try_unfold(SpoolPosition::default(), move |mut position| {
            let (rows, table) = (rows.clone(), table.clone());
            on_thread(move || {
                let Some(batch) = rows.spool.next(&mut position).transpose()? else { return Ok(None) };
                Ok(Some((encode(&rows, &batch, &table)?, position)))
            })
        });
        Ok(stream::iter((!header.is_empty()).then_some(Ok(header))).chain(body).boxed())
    }
}

fn encode(rows: &RowSet, batch: &Batch, table: &TextTable) -> Result<Vec<u8>> {
    let mut readers: Vec<_> = rows.columns.iter().map(InputColumn::shown).collect();
    let kinds = Vec::from_iter(rows.columns.iter().map(|column| column.describe().kind));
    let mut out = String::with_capacity(batch.bytes());
    for row in batch.rows() {
        let values = readers.iter_mut().map(|reader| reader.read(row)).collect::<Result<Vec<_>>>()?;
        let texts = Vec::from_iter(kinds.iter().zip(&values).map(|(kind, value)| as_shown(*kind, value.text)));
        table.write_row(values.iter().zip(&texts).map(|(value, text)| Value::new(value.kind, text)), &mut out);
    }
    Ok(out.into_bytes())
}
