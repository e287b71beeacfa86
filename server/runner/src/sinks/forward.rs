//! Rows for the warehouse or the topology on their way from a collector to the server.
//!
//! A forwarded batch is [`MAGIC`], its version, the length of its [`Label`], the label as JSON, the spool's batches
//! and a checksum. The rows are as a local load would get them, so the server's load is the same in every way.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{BulkSink, Context, Load, PositionChange, on_thread};
use heddle_rows::{Batch, Error, InputColumn, MAX_COLUMNS, MAX_ROW_BYTES, ResolvedColumn, Result, RowSet, Spool};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use crate::Host;
use crate::plan::Plan;

const MAGIC: &[u8] = b"heddle-parcel\n";
const VERSION: u32 = 1;
/// A cursor takes up to 6 MiB of it.
const MAX_LABEL_BYTES: usize = 12 << 20;
/// Of the text, or any other part, of one batch.
const MAX_PART_BYTES: usize = MAX_ROW_BYTES + (1 << 20);
const MAX_LOAD_ID_BYTES: usize = 500;

#[derive(Serialize, Deserialize)]
pub(crate) struct Label {
    pub load_id: String,
    /// The ID of the `write` step that it is for. Nothing for the destination.
    pub step: Option<usize>,
    /// It has all of the origin's rows, and may therefore take the place of a table's.
    pub is_whole: bool,
    /// The origin's columns, so that a row that the table refuses can be kept as the origin gave it.
    pub origin: Vec<ResolvedColumn>,
    pub columns: Vec<InputColumn>,
    pub from_json: bool,
    pub rows: u64,
    /// The cursor that follows the rows.
    #[serde(default)]
    pub position: Option<PositionChange>,
}

/// The server as a collector's destination. It heeds receipts and positions when the rows come.
pub(crate) struct Forwarder {
    pub plan: Arc<Plan>,
    pub host: Arc<dyn Host>,
    pub step: Option<usize>,
}

#[async_trait]
impl BulkSink for Forwarder {
    /// Returns how many rows are on their way.
    async fn load(&self, load: Load, context: &Context) -> Result<u64> {
        let Load { id, write, position, rows: RowSet { columns, spool, from_json }, .. } = load;
        let (origin, rows) = (context.origin().get().cloned().unwrap_or_default(), spool.rows());
        let is_whole = write == heddle_connector::Write::Replace;
        let label = Label { load_id: id, step: self.step, is_whole, origin, columns, from_json, rows, position };
        let (folder, packer) = (self.plan.spool_folder(), context.clone());
        let packed = on_thread(move || pack(&label, &spool, &folder, &packer)).await;
        let file = packed.map_err(|error| error.within("cannot pack rows for the server"))?;
        let failed = |problem| Error::new(format!("cannot pass rows on to the server: {problem}"));
        context.until_stopped(async { self.host.forward(file).await.map_err(failed) }).await.map(|()| rows)
    }

    async fn latest(&self, _: &str, _: &Context) -> Result<Option<String>> {
        Ok(self.plan.spec.last_measurement_time.clone())
    }
}

/// Hashes the bytes that pass through it.
struct Summed<T> {
    inner: T,
    sum: Xxh3Default,
}

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|length| self.sum.update(&bytes[..*length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<R: Read> Summed<R> {
    /// Memory is taken only for the bytes that are really there.
    fn bytes(&mut self, length: usize, limit: usize) -> io::Result<Vec<u8>> {
        if length > limit {
            return Err(io::Error::other(format!("a part of it is larger than the limit of {} MiB", limit >> 20)));
        }
        let mut bytes = Vec::new();
        if self.inner.by_ref().take(length as u64).read_to_end(&mut bytes)? < length {
            return Err(io::Error::other("it is cut short"));
        }
        self.sum.update(&bytes);
        Ok(bytes)
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.bytes(N, N).map(|bytes| std::array::from_fn(|index| bytes[index]))
    }
}

fn pack(label: &Label, spool: &Spool, folder: &Path, context: &Context) -> Result<File> {
    let json = serde_json::to_vec(label).map_err(io::Error::from)?;
    if json.len() > MAX_LABEL_BYTES {
        let limit = MAX_LABEL_BYTES >> 20;
        return Err(Error::new(format!("the columns' names are longer than the limit of {limit} MiB")));
    }
    let mut out = Summed { inner: BufWriter::new(heddle_rows::unnamed_file(folder)?), sum: Xxh3Default::new() };
    out.write_all(&[MAGIC, &VERSION.to_le_bytes(), &(json.len() as u32).to_le_bytes(), &json].concat())?;
    for batch in spool.batches() {
        context.check_stop().and(batch)?.write_to(&mut out)?;
    }
    out.inner.write_all(&out.sum.digest().to_le_bytes())?;
    let mut file = out.inner.into_inner().map_err(|error| error.into_error())?;
    file.rewind()?;
    Ok(file)
}

/// It blocks.
pub(crate) fn unpack(mut batch: File, folder: PathBuf, context: &Context) -> Result<(Label, Spool)> {
    let damaged = || Error::new("it is damaged");
    batch.rewind()?;
    let mut input = Summed { inner: BufReader::new(batch), sum: Xxh3Default::new() };
    if input.bytes(MAGIC.len(), MAGIC.len())? != MAGIC {
        return Err(Error::new("it does not start as one does"));
    }
    let version = u32::from_le_bytes(input.array()?);
    if version != VERSION {
        return Err(Error::new(format!(
            "it has version {version}, and this server reads version {VERSION}; run the same Heddle on both machines"
        )));
    }
    let length = u32::from_le_bytes(input.array()?) as usize;
    let label: Label = serde_json::from_slice(&input.bytes(length, MAX_LABEL_BYTES)?).map_err(|_| damaged())?;
    let is_sound = (1..=MAX_LOAD_ID_BYTES).contains(&label.load_id.len())
        && !label.load_id.contains('\0')
        && label.origin.len().max(label.columns.len()) <= 2 * MAX_COLUMNS;
    if !is_sound {
        return Err(damaged());
    }
    let mut spool = Spool::new(folder);
    while spool.rows() < label.rows {
        context.check_stop()?;
        let batch = Batch::read_from(|length| input.bytes(length, MAX_PART_BYTES))?;
        spool.push(Some(batch).filter(Batch::is_sound).ok_or_else(damaged)?)?;
    }
    let sum = input.sum.digest();
    if spool.rows() != label.rows || u64::from_le_bytes(input.array()?) != sum || input.inner.read(&mut [0])? > 0 {
        return Err(damaged());
    }
    Ok((label, spool))
}
