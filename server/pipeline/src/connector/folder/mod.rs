//! Reads and writes files, and never one outside the source's folder.

mod complete;
mod target;
mod write;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use glob::{MatchOptions, Pattern};
use heddle_model::{Format, Origin};

pub(crate) use self::complete::being_written;
use self::complete::{Complete, Version, closed_versions, unless_blank};
use self::write::{has_content, has_receipt, write};
use super::{Connector, Reading, Site, Work};
use crate::Job;
use crate::context::Context;
use crate::destination::DestinationState;
use crate::error::{Error, Result};
use crate::format::Parser;
use crate::paths::{State, in_state};
use crate::rows::Output;
use crate::table::Load;
use crate::thread::on_thread;

/// A folder source on this machine.
#[derive(Clone)]
pub(crate) struct Folder {
    pub path: PathBuf,
    /// It may lie inside the folder, and is no part of it.
    pub state: State,
}

pub(crate) async fn read(folder: Folder, source: &str, origin: &Origin, output: Output) -> Result<()> {
    let context = output.context.clone();
    let pattern = origin.file.clone().unwrap_or_default();
    let mut parser = Parser::new(origin, output)?;
    let find = move || {
        let files = folder.find(&pattern)?;
        let versions = closed_versions(files.iter().map(|(_, path)| path.as_path()));
        Ok(files.into_iter().zip(versions))
    };
    for ((name, path), closed) in on_thread(find).await? {
        context.request(source).await?;
        parser = on_thread(move || {
            parser.output.start_file(&name)?;
            parse_complete(&mut parser, &name, &path, closed).map(|()| parser).map_err(|error| error.within(name))
        })
        .await?;
    }
    if parser.origin.allow_empty && parser.output.fields().is_empty() {
        // As with a JSON array without items, that a column is missing says nothing.
        parser.output.shape_mut().from_json = true;
        return on_thread(move || parser.output.flush_blocking()).await;
    }
    Ok(())
}

fn format_of(parser: &Parser, name: &str) -> Result<Format> {
    let format = parser.origin.format.or(Format::of_file(name));
    format.ok_or_else(|| Error::new("its name does not tell its format; set `format`"))
}

/// Fails on a file that is empty, is being written, or changes meanwhile. It blocks.
fn parse_complete(parser: &mut Parser, name: &str, path: &Path, closed: Option<Version>) -> Result<()> {
    let (format, context) = (format_of(parser, name)?, parser.output.context.clone());
    let file = Complete::open(path, closed, &context)?;
    let parsed = match unless_blank(unpacked(file.content()?, context)?, format == Format::Lines)? {
        None if parser.origin.allow_empty => Ok(()),
        None => Err(Error::new(
            "it is empty, as a failed export would leave it; if that means no rows, set `allow_empty = true`",
        )),
        Some(_) if format == Format::Xlsx => {
            let mut workbook = file.content()?.into_inner();
            workbook.rewind()?;
            parser.parse_workbook(workbook)
        }
        Some(input) => parser.parse(format, input),
    };
    // A change is the likelier cause of whatever else went wrong.
    file.check_unchanged().and(parsed)
}

/// It blocks.
pub(crate) fn parse_file(parser: &mut Parser, name: &str, path: &Path) -> Result<()> {
    match format_of(parser, name)? {
        Format::Xlsx => parser.parse_workbook(File::open(path)?),
        format => parser.parse(format, unpacked(File::open(path)?, parser.output.context.clone())?),
    }
}

/// A file's bytes, through gzip if they start as its do.
fn unpacked(file: impl Read + 'static, context: Context) -> Result<Box<dyn Read>> {
    let mut input = BufReader::new(file);
    Ok(match input.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(Gzip { input: MultiGzDecoder::new(input), context }),
        _ => Box::new(input),
    })
}

struct Gzip<R> {
    input: MultiGzDecoder<BufReader<R>>,
    context: Context,
}

impl<R: Read> Read for Gzip<R> {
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

pub(crate) const GLOB: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

impl Folder {
    /// The folder with its links resolved, unless the name leaves it.
    pub fn root_for(&self, name: &str) -> Result<PathBuf> {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside(name));
        }
        self.path.canonicalize().map_err(|error| cannot_open(&self.path, error))
    }

    /// Fails unless a path, whose links are resolved, is one of the source's.
    fn admit(&self, root: &Path, name: &str, real: &Path) -> Result<()> {
        match real.starts_with(root) {
            false => Err(outside(name)),
            true if self.state.holds(real) => Err(in_state(name)),
            true => Ok(()),
        }
    }

    /// The plain files that a name or a glob stands for: each name, and the path with its links resolved. A file that
    /// cannot be reached is an error among them.
    pub fn matches(&self, pattern: &str) -> Result<Vec<Result<(String, PathBuf)>>> {
        let root = self.root_for(pattern)?;
        // A name such as `sales [2026].csv` is also a glob, which would not match it.
        let (mut paths, is_glob) = (vec![Ok(root.join(pattern))], !root.join(pattern).exists());
        if is_glob {
            let whole = format!("{}/{pattern}", Pattern::escape(&root.to_string_lossy()));
            let matches = glob::glob_with(&whole, GLOB)
                .map_err(|error| Error::new(format!("{pattern} is not a valid glob: {}", error.msg)))?;
            paths = matches.filter(|path| !path.as_ref().is_ok_and(|path| self.state.holds(path))).collect();
        }
        let file = |path: glob::GlobResult| {
            let path = path.map_err(|error| Error::new(error.to_string()))?;
            let name = path.strip_prefix(&root).unwrap_or(&path).to_string_lossy().into_owned();
            let real = path.canonicalize().map_err(|error| Error::from(error).within(&name))?;
            self.admit(&root, &name, &real)?;
            if is_glob && self.state.is_output(&real) {
                return Ok(None);
            }
            // Not a pipe or a device, a read of which could not be stopped.
            Ok(real.is_file().then_some((name, real)))
        };
        Ok(paths.into_iter().filter_map(|path| file(path).transpose()).collect())
    }

    /// The same in name order, where there must be one at least.
    fn find(&self, pattern: &str) -> Result<Vec<(String, PathBuf)>> {
        let mut files = self.matches(pattern)?.into_iter().collect::<Result<Vec<_>>>()?;
        if files.is_empty() {
            return Err(Error::new(format!("there is no file {pattern} in {}", self.root_for(pattern)?.display())));
        }
        files.sort();
        Ok(files)
    }
}

pub(super) struct Folders;

impl Connector for Folders {
    fn test<'a>(&self, site: Site<'a>, _: &'a Context) -> Work<'a, String> {
        Box::pin(async move { test(site.runner.environment.source_path(site.source)?).await })
    }

    fn read<'a>(&self, site: Site<'a>, Reading { job, .. }: Reading<'a>, output: Output) -> Work<'a, ()> {
        Box::pin(async move {
            read(site.runner.environment.origin_folder(site.source, job)?, site.name, &job.pipeline.from, output).await
        })
    }

    fn load<'a>(&self, site: Site<'a>, job: &'a Job, load: Load, context: &'a Context) -> Work<'a, u64> {
        Box::pin(async move {
            let (folder, to, context) =
                (site.runner.environment.folder(site.source)?, job.pipeline.to.clone(), context.clone());
            context.request(site.name).await?;
            on_thread(move || write(&folder, &to, &load, &context)).await
        })
    }

    fn state<'a>(&self, site: Site<'a>, job: &'a Job, context: &'a Context) -> Work<'a, DestinationState> {
        Box::pin(async move {
            let (folder, context) = (site.runner.environment.folder(site.source)?, context.clone());
            let name = job.pipeline.to.file.clone().unwrap_or_default();
            on_thread(move || Ok(DestinationState::of_file(&name, has_content(&folder, &name, &context)?))).await
        })
    }

    fn has_receipt<'a>(&self, site: Site<'a>, job: &'a Job, load_id: &'a str, context: &'a Context) -> Work<'a, bool> {
        Box::pin(async move {
            let (folder, file) = (site.runner.environment.folder(site.source)?, job.pipeline.to.file.clone());
            let (load_id, context) = (load_id.to_owned(), context.clone());
            context.request(site.name).await?;
            on_thread(move || has_receipt(&folder, &file.unwrap_or_default(), &load_id, &context)).await
        })
    }
}
