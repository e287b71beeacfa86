//! Sends rows to a table with `COPY`.

use std::sync::Arc;

use sqlx::PgConnection;
use sqlx::postgres::PgDatabaseError;
use tokio::sync::mpsc;

use crate::collect::ColumnReader;
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::rows::Batch;
use crate::table::{Load, Plan};
use crate::thread::on_thread;

/// Returns how many rows the table took.
pub(super) async fn copy_in(
    connection: &mut PgConnection,
    identifier: &str,
    load: &Arc<Load>,
    plan: &Plan,
    context: &Context,
) -> Result<u64> {
    let mut copy = connection.copy_in_raw(&format!("COPY {identifier} ({}) FROM STDIN", plan.target_list())).await?;
    let (sender, mut encoded) = mpsc::channel(2);
    let (source, mut readers) = (load.clone(), plan.readers.clone());
    let encode_all = on_thread(move || {
        source.rows.spool.batches().try_for_each(|batch| {
            let batch = batch?;
            let text = encode(&batch, &mut readers)?;
            sender.blocking_send((text, batch.next_number() - 1)).map_err(|_| Error::stopped())
        })
    });
    let sending = &mut copy;
    let send_all = async move {
        while let Some((text, rows)) = encoded.recv().await {
            sending.send(text).await?;
            context.count(|progress| progress.rows_written = rows);
        }
        Ok::<_, Error>(())
    };
    let (encoded, sent) = tokio::join!(encode_all, send_all);
    sent.and(encoded)?;
    match copy.finish().await {
        Ok(rows) => Ok(rows),
        Err(error) => {
            let load = load.clone();
            on_thread(move || Err(locate(error, &load))).await
        }
    }
}

fn encode(batch: &Batch, readers: &mut [ColumnReader]) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(batch.bytes());
    for row in batch.rows() {
        for reader in readers.iter_mut() {
            match reader.read(row)?.non_null().map(str::as_bytes) {
                None => out.extend_from_slice(b"\\N"),
                Some(text) if !text.iter().any(|byte| *byte < b' ' || *byte == b'\\') => out.extend_from_slice(text),
                Some(text) if text.contains(&0) => {
                    return Err(row.error(
                        reader.column.name(),
                        "the text has the character U+0000, which PostgreSQL cannot hold",
                    ));
                }
                Some(text) => escape(text, &mut out),
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
    Ok(out)
}

fn escape(text: &[u8], out: &mut Vec<u8>) {
    for byte in text {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            _ => out.push(*byte),
        }
    }
}

/// Turns the server's `COPY orders, line 7, column total: "x"` into the origin's row and the column.
fn locate(error: sqlx::Error, load: &Load) -> Error {
    let reported = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
    let place = reported.and_then(|reported| {
        let (_, rest) = reported.r#where()?.lines().find(|line| line.starts_with("COPY "))?.split_once(", line ")?;
        let (number, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let row = load.rows.spool.place(number.parse().ok()?)?;
        let column = rest.strip_prefix(", column ").and_then(|rest| rest.split(": ").next()).or(reported.column());
        Some(column.map_or(row.clone(), |column| format!("{row}, column `{column}`")))
    });
    match (Error::from(error), place) {
        (error, Some(place)) if !error.is_transient() => Error { cause: Cause::Row, ..error }.within(place),
        (error, _) => error,
    }
}
