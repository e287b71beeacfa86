//! From a file's bytes to rows, through whatever it is packed in.

use std::fs::File;
use std::io::{Read, Take};
use std::os::unix::fs::FileExt;

use heddle_connector::on_thread;
use heddle_formats::Parser;
use heddle_model::Format;
use heddle_model::connectors::groups::Packing;
use heddle_rows::{Error, Result, listed};

use crate::complete::unless_blank;
use crate::packing::{Zip, packing_of, unpacked};

fn format_of(parser: &Parser, name: &str) -> Result<Format> {
    let format = parser.keys.format.or(Format::of_file(name));
    format.ok_or_else(|| Error::new("its name does not tell its format; set `format`"))
}

/// It blocks.
pub(crate) fn parse_file(parser: &mut Parser, name: &str, content: Take<File>, checks_blank: bool) -> Result<()> {
    let (file, mut start) = (content.get_ref().try_clone()?, [0; 4]);
    let has_bytes = file.read_at(&mut start, 0)? > 0;
    if has_bytes && Packing::split(name).1 == Some(Packing::Zip) {
        return parse_zip(parser, name, Zip::open(file)?, checks_blank);
    }
    match format_of(parser, name)? {
        format @ (Format::Xlsx | Format::Parquet) if has_bytes && packing_of(&start).is_none() => {
            parser.parse_file(format, file)
        }
        format => parse(parser, format, unpacked(content, parser.output.context.clone())?, checks_blank),
    }
}

fn parse(parser: &mut Parser, format: Format, input: impl Read, checks_blank: bool) -> Result<()> {
    if !checks_blank {
        return parser.parse(format, input);
    }
    match unless_blank(input, format == Format::Lines)? {
        None if parser.keys.allow_empty => Ok(()),
        None => Err(Error::new(
            "it is empty, as a failed export would leave it; if that means no rows, set `allow_empty = true`",
        )),
        Some(input) => parser.parse(format, input),
    }
}

/// Reads its only file, or else all that are of one format, as the files of a glob are read.
fn parse_zip(parser: &mut Parser, name: &str, mut zip: Zip, checks_blank: bool) -> Result<()> {
    let (context, members) = (parser.output.context.clone(), std::mem::take(&mut zip.members));
    let names = || listed(members.iter().map(|(name, _)| name.as_str()));
    let mut own = members.iter().filter_map(|(name, _)| Format::of_file(name));
    let format = match parser.keys.format.or(Format::of_file(name)) {
        _ if members.is_empty() => return Err(Error::new("it has no files")),
        Some(format) => format,
        None => own.next().filter(|first| own.all(|other| other == *first)).ok_or_else(|| {
            Error::new(format!("the names of its files do not tell one format; set `format`. They are {}", names()))
        })?,
    };
    let (mut chosen, others): (Vec<_>, Vec<_>) =
        members.iter().partition(|(name, _)| Format::of_file(name) == Some(format));
    if chosen.is_empty() {
        chosen = others;
    } else if !others.is_empty() {
        context.warn(&format!(
            "{} in it was left out, as of another format",
            listed(others.iter().map(|(name, _)| name.as_str()))
        ));
    }
    for (member, index) in &chosen {
        if chosen.len() > 1 {
            parser.output.start_file(&format!("{name}/{member}"))?;
        }
        parse(parser, format, zip.content(*index, context.clone())?, checks_blank)
            .map_err(|error| error.within(member))?;
    }
    Ok(())
}

/// After the last file of a run.
pub(crate) async fn end_files(mut parser: Parser) -> Result<()> {
    if parser.keys.allow_empty && parser.output.fields().is_empty() {
        // As with a JSON array without items, that a column is missing says nothing.
        parser.output.shape_mut().from_json = true;
        return on_thread(move || parser.output.flush_blocking()).await;
    }
    Ok(())
}
