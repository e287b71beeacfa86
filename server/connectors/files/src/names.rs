//! The rules for names that hold in a local folder and on a server alike.

use std::path::Path;

use heddle_connector::Context;
use heddle_model::connectors::folder::{IfMissing, Origin};
use heddle_rows::{Cause, Error, Result};
use xxhash_rust::xxh3::xxh3_64;

/// Where a name's last part starts.
fn own_start(name: &str) -> usize {
    name.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1)
}

pub(crate) fn is_hidden(name: &str) -> bool {
    name[own_start(name)..].starts_with('.')
}

/// One of Heddle's own files, beside the one that it is about.
pub fn hidden(name: &str, suffix: &str) -> String {
    let (folder, own) = name.split_at(own_start(name));
    format!("{folder}.{own}.heddle-{suffix}")
}

/// A hidden file could take the place of a journal or a claim.
pub(crate) fn uploadable(name: &str) -> Result<&str> {
    match name.is_empty() || name.ends_with('/') || name.split('/').any(|part| part.starts_with('.')) {
        true => Err(Error::of(Cause::Invalid, "the file needs a name, no part of which starts with a dot")),
        false => Ok(name),
    }
}

pub(crate) fn is_archived(origin: &Origin, name: &str) -> bool {
    origin.archive.as_ref().is_some_and(|own| Path::new(name).starts_with(own.trim_start_matches("./")))
}

/// The names that a file may get in an archive, which may have earlier ones of that name.
pub(crate) fn names_in_archive<'a>(archive: &'a str, name: &'a str) -> impl Iterator<Item = String> + 'a {
    let start = own_start(name);
    let (stem, extensions) = name.split_at(name[start..].find('.').map_or(name.len(), |dot| start + dot));
    let suffixes = [String::new()].into_iter().chain((2u64..).map(|number| format!("-{number}")));
    suffixes.map(move |suffix| format!("{}/{stem}{suffix}{extensions}", archive.trim_end_matches('/')))
}

/// How the names of a pipeline's claims start.
pub(crate) fn claim_prefix(pipeline: &str) -> String {
    format!(".heddle-claim-{:016x}-", xxh3_64(pipeline.as_bytes()))
}

pub(crate) fn report_move(from: &str, to: &str, context: &Context) {
    context.info(&format!("moved {from} to {to}"));
}

pub(crate) fn cannot_move(error: Error, name: &str, archive: &str) -> Error {
    error.within(format!("its rows are committed, but {name} cannot be moved to {archive}"))
}

pub(crate) fn no_file(origin: &Origin, place: impl std::fmt::Display) -> Error {
    let cause = if origin.if_missing == Some(IfMissing::Skip) { Cause::NothingToRead } else { Cause::Other };
    Error::of(cause, format!("there is no file {} in {place}", origin.pattern()))
}

pub(crate) fn doubles_rows(name: &str) -> Error {
    Error::new(format!("{name} is also the file that rows are added to, which would double them"))
}
