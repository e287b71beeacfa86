//! Opens a workbook, once its size is known to be within the limits.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};

use calamine::{Reader, Sheets, Xls, Xlsb, Xlsx};
use heddle_connector::Context;
use heddle_rows::{Error, MAX_ROW_BYTES, Result, row_too_large};
use memchr::memmem;

use crate::Timeless;

/// Of what is held in memory: shared text and styles, or all of an `.xls` file.
const MAX_HELD_BYTES: u64 = 128 << 20;
pub(crate) const MAX_UNPACKED_BYTES: u64 = 4 << 30;

pub(super) type Workbook = Sheets<BufReader<Timeless>>;

#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    is_binary: bool,
    pub has_formulas: bool,
    /// It asks to be calculated when it is opened, as those do that a program has written.
    pub is_uncalculated: bool,
}

/// Whether a file starts as a workbook does.
pub(crate) fn is_workbook(start: &[u8]) -> bool {
    matches!(start, [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, ..])
}

pub(super) fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::new(format!("the workbook cannot be read: {problem}"))
}

fn too_large(what: &str, limit: u64) -> Error {
    Error::new(format!("{what} larger than the limit of {} MiB; save the sheet as CSV", limit >> 20))
}

pub(super) fn open(mut file: &File, context: &Context) -> Result<(Workbook, Facts)> {
    file.rewind()?;
    let mut input = Timeless::unchanged(file.try_clone()?);
    match input.fill_buf()? {
        [b'P', b'K', ..] => {
            let mut input = Timeless::open(file.try_clone()?).map_err(damaged)?;
            let facts = check_sizes(&mut input, context)?;
            input.rewind()?;
            match facts.is_binary {
                true => Ok((Sheets::Xlsb(Xlsb::new(input).map_err(damaged)?), facts)),
                false => Ok((Sheets::Xlsx(Xlsx::new(input).map_err(damaged)?), facts)),
            }
        }
        [0xd0, 0xcf, ..] if file.metadata()?.len() > MAX_HELD_BYTES => Err(too_large("the file is", MAX_HELD_BYTES)),
        [0xd0, 0xcf, ..] => Xls::new(input)
            .map(|old| (Sheets::Xls(old), Facts::default()))
            .map_err(|error| damaged(format!("{error}; has it a password?"))),
        _ => Err(Error::new("it is not an Excel workbook; if it is text, set `format`")),
    }
}

/// Unpacks every part once, since the sizes that an archive states may be false.
fn check_sizes(input: impl Read + Seek, context: &Context) -> Result<Facts> {
    let mut archive = zip::ZipArchive::new(input).map_err(damaged)?;
    let (mut held, mut all, mut facts, mut buffer) = (0, 0, Facts::default(), vec![0; 64 << 10]);
    for index in 0..archive.len() {
        let mut part = archive.by_index(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(part.name_raw()).to_ascii_lowercase();
        facts.is_binary |= name.ends_with("workbook.bin");
        let is_held = ["sharedstrings", "styles", "workbook", ".rels"].iter().any(|word| name.contains(word));
        let mut since_tag = 0;
        while let length @ 1.. = part.read(&mut buffer).map_err(damaged)? {
            context.check_stop()?;
            let has = |text: &str| memmem::find(&buffer[..length], text.as_bytes()).is_some();
            facts.has_formulas |= !is_held && ["<f>", "</f>", ":f>"].into_iter().any(has);
            facts.is_uncalculated |= is_held && has("fullCalcOnLoad=\"1\"");
            since_tag = memchr::memrchr(b'<', &buffer[..length]).map_or(since_tag + length, |tag| length - tag);
            (held, all) = (held + if is_held { length as u64 } else { 0 }, all + length as u64);
            if held > MAX_HELD_BYTES {
                return Err(too_large("its shared text and styles are", MAX_HELD_BYTES));
            } else if all > MAX_UNPACKED_BYTES {
                return Err(too_large("unpacked, it is", MAX_UNPACKED_BYTES));
            } else if since_tag > MAX_ROW_BYTES && name.ends_with(".xml") {
                return Err(row_too_large());
            }
        }
    }
    Ok(facts)
}
