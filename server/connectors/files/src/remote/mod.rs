//! Files on a server. Each is copied to a scratch file, and is read or written there as a local one is.

mod archive;
mod inbox;
mod place;
mod read;
mod write;

use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;
use glob::Pattern;
use heddle_connector::{Connection, Context, Retries, RowSource, Sink, SinkOptions, Site, Surroundings, Watching};
use heddle_model::connectors::folder::RemoteOrigin;
use heddle_model::{Destination, Origin, Pipeline, SourceFile};
use heddle_rows::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::place::{Object, Over, Place, Transfer, changed, clean_up};
use crate::folder::{GLOB, invalid_glob, is_there, outside};
use crate::names::{doubles_rows, is_hidden};
use crate::watch::directory::Directory;

const MAX_LISTED: usize = 1_000_000;
const MAX_NOTE_BYTES: u64 = 256 << 20;
/// For a glob with `**`.
const MAX_DEPTH: usize = 32;

/// A connection to the files of a [`Place`].
#[derive(Clone)]
pub struct Remote {
    place: Arc<dyn Place>,
    site: Site,
    /// The file that the pipeline writes, which a glob leaves out.
    output: Option<String>,
}

/// As a server has it. Fails unless it stays inside the source's folder.
fn plain(name: &str) -> Result<String> {
    let parts = Vec::from_iter(name.split('/').filter(|part| !matches!(*part, "" | ".")));
    if name.starts_with('/') || parts.contains(&"..") { Err(outside(name)) } else { Ok(parts.join("/")) }
}

/// The same for the whole source and for each file in it, whatever the login.
fn address(site: &Site) -> Result<String> {
    let endpoint = site.source.keys::<heddle_model::connectors::s3::Source>().endpoint.unwrap_or_default();
    Ok(format!("{endpoint} {}", site.address()?))
}

impl Remote {
    pub fn connect(site: Site, place: impl Place) -> Arc<dyn Connection> {
        Arc::new(Self { place: Arc::new(place), site, output: None })
    }

    /// The same source for an origin, which must not read what its pipeline writes.
    fn without_output(&self, pattern: &str, Surroundings { config, to, replaces }: Surroundings<'_>) -> Result<Self> {
        let own = address(&self.site)? + "/";
        let written = to.file().zip(config.sources.get(to.source())).and_then(|(file, source)| {
            let other = address(&Site { source: source.clone(), ..self.site.clone() }).ok()?;
            format!("{other}/{}", plain(file).ok()?).strip_prefix(&own).map(str::to_owned)
        });
        match !replaces && written == Some(plain(pattern)?) {
            true => Err(doubles_rows(pattern)),
            false => Ok(Self { output: written, ..self.clone() }),
        }
    }

    /// The files that a name or a glob stands for, in name order.
    async fn find(&self, pattern: &str, context: &Context) -> Result<Vec<Object>> {
        let pattern = plain(pattern)?;
        // A name such as `sales [2026].csv` is also a glob, which would not match it.
        if !pattern.contains(['*', '?'])
            && let Some(object) = self.place.stat(&pattern, context).await?
        {
            return Ok(vec![object]);
        }
        let Some(start) = pattern.find(['*', '?', '[']) else { return Ok(Vec::new()) };
        let glob = Pattern::new(&pattern).map_err(|error| invalid_glob(&pattern, &error))?;
        let depth = if pattern.contains("**") { MAX_DEPTH } else { pattern[start..].matches('/').count() };
        let is_wanted = |name: &str| {
            glob.matches_with(name, GLOB)
                && plain(name).is_ok_and(|plain| plain == name)
                && self.output.as_deref() != Some(name)
        };
        self.list(&pattern[..start], depth, is_wanted, context).await
    }

    async fn list(
        &self,
        prefix: &str,
        depth: usize,
        is_wanted: impl Fn(&str) -> bool + Sync,
        context: &Context,
    ) -> Result<Vec<Object>> {
        let mut found = Vec::new();
        let mut keep = |object: Object| {
            found.extend(is_wanted(&object.name).then_some(object));
            match found.len() > MAX_LISTED {
                true => Err(Error::new(format!("there are more files than the limit of {MAX_LISTED}"))),
                false => Ok(()),
            }
        };
        self.place.list(prefix, depth, &mut keep, context).await?;
        found.sort_by(|a, b| a.name.cmp(&b.name));
        found.dedup_by(|a, b| a.name == b.name);
        Ok(found)
    }

    /// A download that breaks goes on where it was. It costs a retry only if nothing has come since the last break.
    async fn download(&self, object: &Object, retries: &Retries, context: &Context) -> Result<File> {
        let copy = Transfer::new(self.site.environment.scratch_file()?);
        let attempt = || async {
            loop {
                let before = copy.length()?;
                match self.place.download(object, &copy, context).await {
                    Err(error) if error.is_transient() && copy.length()? > before => {}
                    done => return Ok(done?),
                }
            }
        };
        if object.size > 0 {
            retries.run(context, attempt).await?;
        }
        if copy.length()? == object.size { copy.into_file() } else { Err(changed()) }
    }

    /// Reads one of Heddle's own hidden files.
    async fn note<T: DeserializeOwned>(&self, name: &str, context: &Context) -> Result<Option<(Object, T)>> {
        let Some(object) = self.place.stat(name, context).await? else { return Ok(None) };
        let damaged = || Error::new(format!("{name} is damaged; delete it"));
        if object.size > MAX_NOTE_BYTES {
            return Err(damaged());
        }
        let file = self.download(&object, &usual_retries(), context).await?;
        serde_json::from_reader(std::io::BufReader::new(file)).map(|note| Some((object, note))).map_err(|_| damaged())
    }

    async fn save_note(&self, name: &str, note: &impl Serialize, over: Over<'_>, context: &Context) -> Result<()> {
        let content = Transfer::new(self.site.environment.scratch_file()?);
        content.append(serde_json::to_vec(note).map_err(std::io::Error::from)?).await?;
        self.place.upload(name, &content, over, context).await
    }
}

fn usual_retries() -> Retries {
    Retries::of(&Pipeline::default())
}

#[async_trait]
impl Connection for Remote {
    async fn test(&self, context: &Context) -> Result<String> {
        self.place.greet(context).await
    }

    async fn browse(&self, folder: &str, context: &Context) -> Result<Vec<SourceFile>> {
        plain(folder)?;
        let found = self.list(folder, 0, |name| name != folder && !is_hidden(name), context).await?;
        Ok(found
            .into_iter()
            .map(|Object { name, size, modified, .. }| SourceFile { name, bytes: size, modified })
            .collect())
    }

    async fn put_file(&self, name: &str, content: File, replaces: bool, context: &Context) -> Result<()> {
        let name = &plain(crate::names::uploadable(name)?)?;
        if !replaces && self.place.stat(name, context).await?.is_some() {
            return Err(is_there(name));
        }
        let over = if replaces { Over::Anything } else { Over::Only(None) };
        self.place.upload(name, &Transfer::new(content), over, context).await
    }

    fn source(self: Arc<Self>, from: &Origin, surroundings: Surroundings<'_>) -> Result<RowSource> {
        let RemoteOrigin { files: origin, poll } = from.keys();
        let remote = self.without_output(origin.pattern(), surroundings)?;
        if !from.is_streaming() {
            return Ok(RowSource::Finite(Box::new(read::RemoteReader { remote, origin })));
        }
        let inbox = Box::new(inbox::RemoteInbox::new(remote, &origin, poll));
        Ok(RowSource::Stream(Box::new(move |start| {
            Ok(Watching::boxed(Directory::new(inbox, &origin, &start)?, None, &start))
        })))
    }

    fn sink(self: Arc<Self>, to: &Destination, _: SinkOptions<'_>) -> Result<Sink> {
        Ok(Sink::Bulk(Arc::new(write::RemoteSink::new(self, to.keys())?)))
    }
}
