//! Gzip, zstd and zip.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::rc::Rc;

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use heddle_connector::Context;
use heddle_formats::Timeless;
use heddle_model::connectors::groups::Packing;
use heddle_rows::{Error, Result, excerpt};
use zip::ZipArchive;
use zip::write::SimpleFileOptions;

/// Zip and zstd may unpack to so many bytes, or to so many times their size if that is more.
const FREE_BYTES: u64 = 256 << 20;
const MAX_RATIO: u64 = 200;
const MAX_MEMBERS: usize = 10_000;

/// By its first bytes. A workbook is a zip too, so only a name can tell that.
pub(crate) fn packing_of(start: &[u8]) -> Option<Packing> {
    match start {
        [0x1f, 0x8b, ..] => Some(Packing::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Packing::Zstd),
        _ => None,
    }
}

fn check_ratio(packed: u64, unpacked: u64) -> Result<()> {
    match unpacked > FREE_BYTES.max(packed.saturating_mul(MAX_RATIO)) {
        true => Err(Error::new(format!(
            "it unpacks to more than the limit of {} MiB or {MAX_RATIO} times its size",
            FREE_BYTES >> 20
        ))),
        false => Ok(()),
    }
}

/// Counts the bytes that pass.
struct Counted<R>(R, Rc<Cell<u64>>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1.set(self.1.get() + *length as u64))
    }
}

struct Unpacker<R> {
    input: R,
    kind: &'static str,
    /// How many bytes have gone in, if there is a limit, and how many have come out.
    packed: Option<Rc<Cell<u64>>>,
    unpacked: u64,
    context: Context,
}

impl<R: Read> Read for Unpacker<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A small file may unpack to gigabytes without a row.
        self.context.check_stop().map_err(io::Error::other)?;
        let damaged = |error| io::Error::other(format!("the {} data is damaged or cut short: {error}", self.kind));
        let length = self.input.read(buffer).map_err(damaged)?;
        self.unpacked += length as u64;
        self.packed.iter().try_for_each(|packed| check_ratio(packed.get(), self.unpacked)).map_err(io::Error::other)?;
        Ok(length)
    }
}

/// A file's bytes, through gzip or zstd if they start as theirs do.
pub(crate) fn unpacked(file: impl Read + 'static, context: Context) -> Result<Box<dyn Read>> {
    let count = Rc::new(Cell::new(0));
    let mut input = BufReader::new(Counted(file, count.clone()));
    Ok(match packing_of(input.fill_buf()?) {
        Some(Packing::Gzip) => {
            Box::new(Unpacker { input: MultiGzDecoder::new(input), kind: "gzip", packed: None, unpacked: 0, context })
        }
        Some(_) => Box::new(Unpacker {
            input: zstd::Decoder::with_buffer(input)?,
            kind: "zstd",
            packed: Some(count),
            unpacked: 0,
            context,
        }),
        None => Box::new(input),
    })
}

/// A zip whose members have all been found to be within the limits.
pub(crate) struct Zip {
    archive: ZipArchive<BufReader<Timeless>>,
    /// By name, without folders and hidden files.
    pub members: Vec<(String, usize)>,
}

fn damaged(error: zip::result::ZipError) -> Error {
    Error::new(format!("it cannot be read as a zip, and may be damaged, cut short or encrypted: {error}"))
}

impl Zip {
    pub fn open(file: File) -> Result<Self> {
        let (packed, mut unpacked, mut members) = (file.metadata()?.len(), 0u64, Vec::new());
        let mut archive = Timeless::open(file).and_then(ZipArchive::new).map_err(damaged)?;
        if archive.len() > MAX_MEMBERS {
            return Err(Error::new(format!("it has more files than the limit of {MAX_MEMBERS}")));
        }
        for index in 0..archive.len() {
            let member = archive.by_index_raw(index).map_err(damaged)?;
            let name = String::from_utf8_lossy(member.name_raw()).replace('\\', "/");
            if name.starts_with('/') || name.split('/').any(|part| part == "..") {
                return Err(Error::new(format!("it has {}, which is a path outside itself", excerpt(&name))));
            }
            unpacked = unpacked.saturating_add(member.size());
            let is_hidden = name
                .split('/')
                .any(|part| part.is_empty() || part.len() > 1 && part.starts_with('.') || part == "__MACOSX");
            members.extend((!is_hidden).then_some((name, index)));
        }
        members.sort();
        check_ratio(packed, unpacked).map(|()| Self { archive, members })
    }

    pub fn content(&mut self, index: usize, context: Context) -> Result<impl Read + use<'_>> {
        let member = self.archive.by_index(index).map_err(damaged)?;
        // The size that it states may be false.
        let packed = Some(Rc::new(member.compressed_size().into()));
        Ok(Unpacker { input: member, kind: "zip", packed, unpacked: 0, context })
    }
}

/// Gives `write` the way into a file that is packed as its name says. What is added to a gzip or a zstd file becomes
/// another member of it.
pub(crate) fn pack<T>(name: &str, file: &File, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    let (inner, packing) = Packing::split(name);
    let mut out = BufWriter::new(file);
    let written = match packing {
        None => write(&mut out)?,
        Some(Packing::Gzip) => {
            let mut packer = GzEncoder::new(&mut out, flate2::Compression::default());
            write(&mut packer).and_then(|written| Ok(packer.finish().map(|_| written)?))?
        }
        Some(Packing::Zstd) => {
            let mut packer = zstd::Encoder::new(&mut out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
            packer.include_checksum(true)?;
            write(&mut packer).and_then(|written| Ok(packer.finish().map(|_| written)?))?
        }
        Some(Packing::Zip) => {
            let (mut packer, options) = (zip::ZipWriter::new(&mut out), SimpleFileOptions::default().large_file(true));
            packer.start_file(inner.rsplit('/').next().unwrap_or(inner), options).map_err(io::Error::other)?;
            write(&mut packer).and_then(|written| Ok(packer.finish().map(|_| written).map_err(io::Error::other)?))?
        }
    };
    out.flush()?;
    Ok(written)
}
