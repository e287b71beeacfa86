//! The pages that a long read has got so far, in a file for each pipeline. All of it blocks.
//!
//! Nothing is synced: what a power cut loses is asked for again.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use heddle_connector::Environment;
use heddle_rows::{Error, Result};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, LINK};
use serde::{Deserialize, Serialize};
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use crate::pages::Page;

/// A read that has not moved for so long starts over.
const KEPT_FOR: Duration = Duration::from_secs(14 * 86_400);

#[derive(Serialize, Deserialize)]
pub(crate) enum Line {
    /// With a hash of the request, which may have a secret in it.
    Start {
        request: u64,
        at: i64,
    },
    Page(SavedPage),
    /// Only this load may use the pages again. For any other, the rows are read anew.
    End {
        load_id: String,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedPage {
    status: u16,
    links: Vec<String>,
    redirected_to: Option<String>,
    pub rows: u64,
    body: String,
}

impl SavedPage {
    pub fn new(page: Page, asked: &Url, rows: u64) -> Self {
        let links = page.headers.get_all(LINK).iter().map(|link| String::from_utf8_lossy(link.as_bytes()).into_owned());
        let redirected_to = (page.url != *asked).then(|| page.url.to_string());
        Self { status: page.status.as_u16(), links: links.collect(), redirected_to, rows, body: page.body }
    }

    pub fn into_page(self, asked: Url) -> Page {
        Page {
            url: self.redirected_to.and_then(|url| url.parse().ok()).unwrap_or(asked),
            status: StatusCode::from_u16(self.status).unwrap_or_default(),
            headers: HeaderMap::from_iter(self.links.iter().filter_map(|link| Some((LINK, link.parse().ok()?)))),
            is_html: false,
            body: self.body,
        }
    }
}

/// Another run of the pipeline at the same time saves nothing.
pub(crate) struct SavedPages {
    path: PathBuf,
    file: File,
}

fn path_of(environment: &Environment, pipeline: &str) -> PathBuf {
    environment.data_dir.join(format!(".pages/{:016x}", xxh3_64(pipeline.as_bytes())))
}

fn remove_if_old(path: &Path) {
    if path.metadata().and_then(|file| file.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age > KEPT_FOR)) {
        _ = fs::remove_file(path);
    }
}

impl SavedPages {
    fn lock(path: PathBuf, creates: bool) -> Option<Self> {
        let file = File::options().read(true).append(true).create(creates).mode(0o600).open(&path).ok()?;
        file.try_lock().ok().map(|()| Self { path, file })
    }

    pub fn open(environment: &Environment, pipeline: &str) -> Option<Self> {
        let path = path_of(environment, pipeline);
        remove_if_old(&path);
        Self::lock(path, false)
    }

    pub fn begin(environment: &Environment, pipeline: &str, request: u64) -> Result<Option<Self>> {
        let path = path_of(environment, pipeline);
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        // Such as those of pipelines that have been deleted.
        folder.read_dir()?.flatten().for_each(|other| remove_if_old(&other.path()));
        let Some(saved) = Self::lock(path, true) else { return Ok(None) };
        saved.cut_at(0)?;
        saved.add(&Line::Start { request, at: jiff::Timestamp::now().as_millisecond() }).map(|()| Some(saved))
    }

    /// Each with where it starts, as far as they are whole.
    pub fn lines(&self) -> Result<impl Iterator<Item = (u64, Line)> + use<>> {
        let (mut input, mut offset) = (BufReader::new(self.file.try_clone()?), 0);
        input.seek(SeekFrom::Start(0))?;
        Ok(std::iter::from_fn(move || {
            let (mut text, start) = (String::new(), offset);
            offset += input.read_line(&mut text).ok()? as u64;
            Some((start, serde_json::from_str(text.strip_suffix('\n')?).ok()?))
        }))
    }

    pub fn add(&self, line: &Line) -> Result<()> {
        let mut bytes = serde_json::to_vec(line).map_err(std::io::Error::from)?;
        bytes.push(b'\n');
        (&self.file)
            .write_all(&bytes)
            .map_err(|error| Error::from(error).within(format!("cannot keep pages in {}", self.path.display())))
    }

    pub fn cut_at(&self, offset: u64) -> Result<()> {
        Ok(self.file.set_len(offset)?)
    }

    pub fn remove(self) -> Result<()> {
        Ok(fs::remove_file(&self.path)?)
    }
}
