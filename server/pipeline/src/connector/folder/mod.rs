//! Reads and writes files, and never one outside the source's folder.

mod target;
mod write;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use glob::{MatchOptions, Pattern};
use heddle_model::{Format, Origin};

pub(crate) use self::write::{has_receipt, write};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::format::Parser;
use crate::rows::Output;
use crate::thread::on_thread;

pub(crate) async fn read(folder: PathBuf, source: &str, origin: &Origin, output: Output) -> Result<()> {
    let context = output.context.clone();
    let pattern = origin.file.clone().unwrap_or_default();
    let mut parser = Parser::new(origin, output)?;
    for (name, path) in on_thread(move || find(&folder, &pattern)).await? {
        let format = (origin.format.or(Format::of_file(&name)))
            .ok_or_else(|| Error::new(format!("{name}: its name does not tell its format; set `format`")))?;
        context.request(source).await?;
        parser = on_thread(move || {
            parser.output.start_file(&name)?;
            let parsed = File::open(path).map_err(Error::from).and_then(|file| match format {
                Format::Xlsx => parser.parse_workbook(file),
                _ => parser.parse(format, unpacked(file, parser.output.context.clone())?),
            });
            parsed.map(|()| parser).map_err(|error| error.within(name))
        })
        .await?;
    }
    Ok(())
}

/// A file's bytes, through gzip if they start as its do.
fn unpacked(file: File, context: Context) -> Result<Box<dyn Read>> {
    let mut input = BufReader::new(file);
    Ok(match input.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(Gzip { input: MultiGzDecoder::new(input), context }),
        _ => Box::new(input),
    })
}

struct Gzip {
    input: MultiGzDecoder<BufReader<File>>,
    context: Context,
}

impl Read for Gzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A small file may unpack to gigabytes without a row.
        self.context.check_stop().map_err(io::Error::other)?;
        self.input
            .read(buffer)
            .map_err(|error| io::Error::other(format!("the gzip data is damaged or cut short: {error}")))
    }
}

pub(crate) async fn test(folder: PathBuf) -> Result<String> {
    on_thread(move || {
        let entries = fs::read_dir(&folder).map_err(|error| cannot_open(&folder, error))?.count();
        Ok(format!("The folder can be read, and has {entries} {}", if entries == 1 { "entry" } else { "entries" }))
    })
    .await
}

fn cannot_open(folder: &Path, error: io::Error) -> Error {
    Error::from(error).within(format!("cannot open the folder {}", folder.display()))
}

fn outside(name: &str) -> Error {
    Error::new(format!("{name} is outside the source's folder"))
}

/// The folder with its links resolved, unless the name leaves it.
fn root_of(folder: &Path, name: &str) -> Result<PathBuf> {
    if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside(name));
    }
    folder.canonicalize().map_err(|error| cannot_open(folder, error))
}

/// The files that a name or a glob stands for, in name order: each name, and the path with its links resolved.
fn find(folder: &Path, pattern: &str) -> Result<Vec<(String, PathBuf)>> {
    let root = root_of(folder, pattern)?;
    // A name such as `sales [2026].csv` is also a glob, which would not match it.
    let mut paths = vec![root.join(pattern)];
    if !paths[0].exists() {
        let whole = format!("{}/{pattern}", Pattern::escape(&root.to_string_lossy()));
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let matches = glob::glob_with(&whole, options)
            .map_err(|error| Error::new(format!("{pattern} is not a valid glob: {}", error.msg)))?;
        paths = matches.collect::<Result<_, _>>().map_err(|error| Error::new(error.to_string()))?;
    }
    let mut files = Vec::new();
    for path in paths {
        let name = path.strip_prefix(&root).unwrap_or(&path).to_string_lossy().into_owned();
        let real = path.canonicalize().map_err(|error| Error::from(error).within(&name))?;
        if !real.starts_with(&root) {
            return Err(outside(&name));
        }
        // Not a pipe or a device, a read of which could not be stopped.
        if real.is_file() {
            files.push((name, real));
        }
    }
    if files.is_empty() {
        return Err(Error::new(format!("there is no file {pattern} in {}", root.display())));
    }
    files.sort();
    Ok(files)
}
