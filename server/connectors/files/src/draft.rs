//! Makes the bytes that replace a file, or are added to it. All of it blocks.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use heddle_connector::{Context, Environment, Load, Output, Spooling, Write, on_thread};
use heddle_formats::{FileWriter, OldFile, Parser};
use heddle_model::FileFormat;
use heddle_model::connectors::folder::Destination;
use heddle_model::connectors::groups::Packing;
use heddle_rows::{Error, Result, RowSet};

use crate::complete::from_start;
use crate::packing::{pack, packing_of, unpacked};
use crate::parse::parse_file;

/// So many of a file's appends are remembered.
pub(crate) const MAX_RECEIPTS: usize = 1_000;

pub(crate) struct Draft<'a> {
    pub to: &'a Destination,
    /// The file as it is, unless it is missing or empty.
    pub old: Option<File>,
    /// Its end is known to be that of a row.
    pub was_appended_to: bool,
    pub environment: &'a Environment,
    pub context: &'a Context,
}

pub(crate) struct Written {
    pub rows: u64,
    /// The bytes go after the old ones, and not in their place.
    pub is_addition: bool,
}

pub(crate) fn counts_old_rows(load: &Load) -> bool {
    load.expect.max_shrink.is_some() && load.write == Write::Replace
}

impl Draft<'_> {
    /// Nothing if there is nothing to add. Otherwise the load has passed its checks, and may be committed.
    pub fn write(&self, load: &Load, out: &File) -> Result<Option<Written>> {
        let (Self { to, context, .. }, is_append) = (self, load.write != Write::Replace);
        match (load.rows.spool.rows(), is_append, self.old.is_some()) {
            (0, true, true) => return Ok(None),
            (0, false, true) => context.warn("the origin gave no rows, so the file is emptied"),
            _ => {}
        }
        let old_rows = self.old.as_ref().filter(|_| counts_old_rows(load)).map(|old| self.rows_of(from_start(old)?));
        let old_rows = old_rows.transpose().map_err(|error| error.within("cannot count its rows for `max_shrink`"))?;
        let old_rows = old_rows.map(|rows| rows.spool.rows());
        let (writer, old) = (FileWriter::new(to)?, (is_append && self.old.is_some()).then_some(self as &dyn OldFile));
        let is_addition = old.is_some() && !writer.rewrites();
        let rows = pack(&to.file, out, |out| writer.write(load, old, out, context))?;
        load.check_size(rows, old_rows)?;
        context.save_rejected_blocking()?;
        context.check_stop().map(|()| Some(Written { rows, is_addition }))
    }

    /// Reads back what has been written.
    fn rows_of(&self, file: File) -> Result<RowSet> {
        // A file that is there may have another delimiter than the usual one.
        let keys = FileFormat { delimiter: self.to.delimiter, ..self.to.as_origin().content };
        let (name, context) = (self.to.file.clone(), self.context.aside());
        let read = |mut output: Output| {
            output.is_own_file = true;
            on_thread(move || parse_file(&mut Parser::new(&keys, output)?, &name, file.take(u64::MAX), false))
        };
        tokio::runtime::Handle::current()
            .block_on(Spooling::new(self.environment.spool_folder()).collect(&context, read))
    }

    fn file(&self) -> Result<File> {
        let file = from_start(self.old.as_ref().ok_or_else(|| Error::new("there is no such file"))?)?;
        let mut start = [0; 4];
        file.read_at(&mut start, 0)?;
        let problem = match (packing_of(&start), Packing::split(&self.to.file).1) {
            (_, Some(Packing::Zip)) => "rows cannot be added to a zip; let its name end in .gz or .zst",
            _ if matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => "it is UTF-16 text, and Heddle writes UTF-8",
            (found, named) if found == named => return Ok(file),
            (Some(Packing::Gzip), _) => "it is gzipped, but its name does not end in .gz",
            (_, Some(Packing::Gzip)) => "its name ends in .gz, but it is not gzipped",
            (None, _) => "its name ends in .zst, but it is not packed with zstd",
            _ => "it is packed with zstd, but its name does not end in .zst",
        };
        Err(Error::new(problem))
    }
}

impl OldFile for Draft<'_> {
    fn content(&self) -> Result<Box<dyn Read>> {
        unpacked(self.file()?, self.context.clone())
    }

    fn rows(&self) -> Result<RowSet> {
        self.rows_of(self.file()?)
    }

    fn ends_in_mid_line(&self) -> Result<bool> {
        let mut last = [b'\n'];
        if Packing::split(&self.to.file).1.is_none() {
            let file = self.file()?;
            file.read_exact_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
        } else if !self.was_appended_to {
            let (mut content, mut buffer) = (self.content()?, vec![0; 64 << 10]);
            while let length @ 1.. = content.read(&mut buffer)? {
                last = [buffer[length - 1]];
            }
        }
        Ok(!matches!(last, [b'\n' | b'\r']))
    }
}
