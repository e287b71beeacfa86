//! Rows for the warehouse or the topology on their way from a collector to the server.
//!
//! A parcel is [`MAGIC`], its version, the length of its [`Label`], that as JSON, the batches as a spool holds them, and
//! a checksum. The rows are as a local load would get them, so the server's load is the same in every way.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use heddle_model::{CursorAnswer, ElementType, OnError, WAREHOUSE, WriteMode};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use crate::collect::{Collected, Incoming, Settled};
use crate::connector::postgres;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::flow::Journal;
use crate::host::Host;
use crate::rows::{Batch, MAX_COLUMNS, MAX_ROW_BYTES, Spool};
use crate::table::PositionChange;
use crate::thread::on_thread;
use crate::{Job, Runner};

const MAGIC: &[u8] = b"heddle-parcel\n";
const VERSION: u32 = 1;
/// A cursor takes up to 6 MiB of it.
const MAX_LABEL_BYTES: usize = 12 << 20;
/// Of the text, or any other part, of one batch.
const MAX_PART_BYTES: usize = MAX_ROW_BYTES + (1 << 20);
const MAX_LOAD_ID_BYTES: usize = 500;

#[derive(Serialize, Deserialize)]
struct Label {
    load_id: String,
    /// The ID of the `write` step that it is for. Nothing for the destination.
    step: Option<usize>,
    /// It has all of the origin's rows, and may therefore take the place of a table's.
    is_whole: bool,
    /// By these a row that the table refuses is kept as the origin gave it.
    origin: Vec<Settled>,
    columns: Vec<Incoming>,
    from_json: bool,
    rows: u64,
    /// The cursor that follows the rows.
    #[serde(default)]
    position: Option<PositionChange>,
}

fn replaces(job: &Job) -> bool {
    match job.pipeline.element {
        ElementType::Dataset => job.pipeline.mode() == WriteMode::Replace,
        ElementType::Calendar | ElementType::Report => true,
        ElementType::Metric => false,
    }
}

impl Runner {
    /// Returns how many rows are on their way.
    pub(crate) async fn forward(
        &self,
        job: &Job,
        step: Option<usize>,
        rows: Collected,
        position: Option<PositionChange>,
        context: &Context,
    ) -> Result<u64> {
        let Collected { columns, spool, from_json } = rows;
        let (origin, count) = (context.origin().get().cloned().unwrap_or_default(), spool.rows());
        let label = Label {
            load_id: job.load_id.clone(),
            step,
            is_whole: replaces(job),
            origin,
            columns,
            from_json,
            rows: count,
            position,
        };
        let (folder, packer) = (self.spool_folder(), context.clone());
        let parcel = on_thread(move || pack(&label, &spool, &folder, &packer)).await;
        context.forward(parcel.map_err(|error| error.within("cannot pack rows for the server"))?).await?;
        Ok(count)
    }

    /// Returns how many rows the table refused.
    pub(crate) async fn unload(
        &self,
        mut job: Job,
        parcel: File,
        host: Arc<dyn Host>,
        context: &Context,
    ) -> Result<u64> {
        let (folder, unpacker) = (self.spool_folder(), context.clone());
        let unpacked = on_thread(move || unpack(parcel, folder, &unpacker)).await;
        let (label, spool) = unpacked.map_err(|error| error.within("a parcel of rows cannot be read"))?;

        job.settle_mode();
        // The collector has moved on past these rows, so to halt would lose those that the table takes.
        let goes_on = label.step.is_some() || job.pipeline.is_endless() || job.pipeline.from.cursor.is_some();
        if let Some(step) = label.step {
            let write = job.write_step(step);
            job = job.for_step(write.ok_or_else(|| Error::new("a parcel is for a step that writes no table"))?);
        }
        if job.pipeline.destination_source() != WAREHOUSE && !job.pipeline.to.is_topology() {
            return Err(Error::new("a parcel has rows for the warehouse, where the pipeline does not write them"));
        }
        if replaces(&job) && !label.is_whole {
            return Err(Error::new("a parcel has only some of the origin's rows, and so must not replace the table's"));
        }
        let position = label.position.filter(|_| job.pipeline.from.cursor.is_some());
        let may_replace = job.answer == Some(CursorAnswer::Replace);
        if position.as_ref().is_some_and(|position| {
            (&position.to.pipeline, &position.to.slot) != (&job.name, &job.slot) || position.replaces && !may_replace
        }) {
            return Err(Error::new("a parcel has a cursor that is not of its run"));
        }
        job.pipeline.from.types.clear();
        job.pipeline.on_error = if goes_on { Some(OnError::Continue) } else { job.pipeline.on_error };
        let job = Job { load_id: label.load_id, resume: None, ..job };

        let journal = Arc::new(Journal::new(&job, host, self.spool_folder()));
        let context = context.keeping(journal.clone());
        context.origin().get_or_init(|| label.origin);
        let rows = Collected { columns: label.columns, spool, from_json: label.from_json };
        let landed = match job.pipeline.to.is_topology() {
            // Its expressions may name the collector.
            true => self.enrich(&job, rows, &context).await,
            false => self.land_at(Job { collector: None, ..job }, None, rows, position, &context).await,
        };
        let written = journal.save().await.and(landed)?;
        context.count(|progress| (progress.rows_read, progress.rows_written) = (label.rows, written));
        Ok(context.progress().rows_failed)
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
        return Err(Error::new(format!(
            "the columns' names are longer than the limit of {} MiB",
            MAX_LABEL_BYTES >> 20
        )));
    }
    std::fs::create_dir_all(folder)?;
    let mut out = Summed { inner: BufWriter::new(tempfile::tempfile_in(folder)?), sum: Xxh3Default::new() };
    out.write_all(&[MAGIC, &VERSION.to_le_bytes(), &(json.len() as u32).to_le_bytes(), &json].concat())?;
    for batch in spool.batches() {
        context.check_stop().and(batch)?.write_to(&mut out)?;
    }
    out.inner.write_all(&out.sum.digest().to_le_bytes())?;
    let mut file = out.inner.into_inner().map_err(|error| error.into_error())?;
    file.rewind()?;
    Ok(file)
}

fn unpack(mut parcel: File, folder: PathBuf, context: &Context) -> Result<(Label, Spool)> {
    let damaged = || Error::new("it is damaged");
    parcel.rewind()?;
    let mut input = Summed { inner: BufReader::new(parcel), sum: Xxh3Default::new() };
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
    let mut types = label.columns.iter().filter_map(|column| column.field.postgres_type.as_deref());
    let is_sound = (1..=MAX_LOAD_ID_BYTES).contains(&label.load_id.len())
        && !label.load_id.contains('\0')
        && label.origin.len().max(label.columns.len()) <= 2 * MAX_COLUMNS
        && types.all(postgres::is_portable);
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
