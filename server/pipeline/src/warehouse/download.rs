//! A table's rows as a file. They are spooled first, so a slow client holds no query open.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use heddle_model::RowFilter;

use super::Reader;
use crate::collect::{Collected, Incoming};
use crate::error::Result;
use crate::format::write::{csv_row, json_row};
use crate::rows::{Batch, Kind, Position, Value};
use crate::thread::on_thread;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DownloadFormat {
    /// For spreadsheets: text that one would take for a formula gets a leading `'`.
    Csv,
    Jsonl,
}

impl Reader {
    pub async fn download(
        &self,
        table: &str,
        filter: &RowFilter,
        format: DownloadFormat,
    ) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        let rows = Arc::new(self.collect(self.select(table, filter).await?.query(), None).await?);
        let mut header = String::new();
        if format == DownloadFormat::Csv {
            csv_row(rows.columns.iter().map(|column| Value::new(Kind::Text, column.name())), &mut header);
        }
        let body = stream::try_unfold(Position::default(), move |mut position| {
            let rows = rows.clone();
            on_thread(move || {
                let Some(batch) = rows.spool.next(&mut position).transpose()? else { return Ok(None) };
                Ok(Some((encode(&rows, &batch, format)?, position)))
            })
        });
        Ok(stream::iter((!header.is_empty()).then(|| Ok(header.into_bytes()))).chain(body).boxed())
    }
}

fn encode(rows: &Collected, batch: &Batch, format: DownloadFormat) -> Result<Vec<u8>> {
    let mut readers: Vec<_> = rows.columns.iter().map(Incoming::shown).collect();
    let mut out = String::with_capacity(batch.bytes());
    for row in batch.rows() {
        let values = readers.iter_mut().map(|reader| reader.read(row)).collect::<Result<Vec<_>>>()?;
        match format {
            DownloadFormat::Csv => csv_row(values, &mut out),
            DownloadFormat::Jsonl => json_row(rows.columns.iter().map(Incoming::name).zip(values), &mut out),
        }
    }
    Ok(out.into_bytes())
}
