//! Takes the records of a whole file or sheet, and passes on those that are rows.

use heddle_connector::Output;
use heddle_model::FileFormat;
use heddle_rows::{Error, Result};

use super::footer::{Footer, Verdict};
use super::header::Header;
use super::layout::Layout;
use super::record::Record;

pub(crate) struct Table<'a> {
    layout: &'a Layout,
    keys: &'a FileFormat,
    output: &'a mut Output,
    /// Once the first record has come.
    parts: Option<(Header, Footer)>,
}

impl<'a> Table<'a> {
    pub fn new(layout: &'a Layout, keys: &'a FileFormat, output: &'a mut Output) -> Self {
        Self { layout, keys, output, parts: None }
    }

    /// From the layout's first line on.
    pub fn take(&mut self, record: &Record) -> Result<()> {
        let Self { layout, keys, output, parts } = self;
        let Some((header, footer)) = parts else {
            let fixed = keys.footer_rows.or(output.is_own_file.then_some(0));
            *parts = Some((
                Header::new(record, layout, keys, output)?,
                Footer::new(fixed, &layout.classes, record.last_line),
            ));
            return if layout.has_header { Ok(()) } else { self.take(record) };
        };
        if !header.is_row(record, output) {
            return Ok(());
        }
        let is_held = footer.holds(record);
        while let Some(row) = footer.release(!is_held) {
            header.write(&row, output)?;
        }
        if is_held {
            return Ok(());
        }
        footer.count(record);
        header.write(record, output)
    }

    pub fn finish(self) -> Result<()> {
        let Some((mut header, footer)) = self.parts else { return Ok(()) };
        let judged = footer.judge();
        for (rest, (record, verdict)) in (1..=judged.len()).rev().zip(judged) {
            let line = record.line;
            match verdict {
                Verdict::Row => header.write(&record, self.output)?,
                Verdict::LeftOut("") => {}
                Verdict::LeftOut(what) => {
                    self.output.context.warn(&format!(
                        "line {line} was left out as {what}; set `footer_rows` to confirm or change that"
                    ));
                }
                Verdict::Doubt(why) => {
                    return Err(Error::new(format!(
                        "line {line} {why}; set `footer_rows` to {rest} to leave the end out from there on, or to 0 if it is data"
                    )));
                }
            }
        }
        Ok(())
    }
}
