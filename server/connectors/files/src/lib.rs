//! Files as an origin, finite or watched, and as a destination: in a folder on this machine, or at any [`Place`].

mod archive;
mod complete;
mod draft;
mod folder;
mod names;
mod packing;
mod parse;
mod read;
mod remote;
mod target;
mod watch;
mod write;

use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{
    Connection, Connector, Context, RowSource, Sink, SinkOptions, Site, Surroundings, Watching, on_thread,
};
use heddle_model::connectors::folder as folder_keys;
use heddle_model::{Destination, Origin, SourceFile};
use heddle_rows::Result;

use crate::folder::{Folder, cannot_open, is_there};
pub use crate::names::hidden;
use crate::read::FileReader;
pub use crate::remote::{Object, Over, Place, Remote, Transfer, changed, clean_up};
use crate::target::Target;
use crate::watch::directory::Directory;
use crate::watch::listing::Glob;
use crate::watch::tail::Tail;
use crate::write::FileSink;

pub fn connector() -> Box<dyn Connector> {
    Box::new(|site: Site| -> Result<Arc<dyn Connection>> { Ok(Arc::new(Folder::new(site)?)) })
}

#[async_trait]
impl Connection for Folder {
    async fn test(&self, _: &Context) -> Result<String> {
        let folder = self.path.clone();
        on_thread(move || {
            let entries = std::fs::read_dir(&folder).map_err(|error| cannot_open(&folder, error))?.count();
            Ok(format!("The folder can be read, and has {entries} {}", if entries == 1 { "entry" } else { "entries" }))
        })
        .await
    }

    async fn browse(&self, folder: &str, context: &Context) -> Result<Vec<SourceFile>> {
        context.request(&self.name).await?;
        let (own, folder) = (self.clone(), folder.to_owned());
        on_thread(move || own.entries(&folder)).await
    }

    async fn put_file(&self, name: &str, content: File, replaces: bool, context: &Context) -> Result<()> {
        context.request(&self.name).await?;
        let (own, name, context) = (self.clone(), names::uploadable(name)?.to_owned(), context.clone());
        on_thread(move || {
            let mut target = Target::lock(&own, &name, &context)?;
            if !replaces && target.existing()?.is_some() {
                return Err(is_there(&name));
            }
            std::io::copy(&mut complete::from_start(&content)?, &mut target.draft)?;
            target.replace(None)
        })
        .await
    }

    fn source(self: Arc<Self>, from: &Origin, surroundings: Surroundings<'_>) -> Result<RowSource> {
        let origin: folder_keys::Origin = from.keys();
        let folder = self.without_output(origin.pattern(), surroundings)?;
        if !from.is_streaming() {
            return Ok(RowSource::Finite(Box::new(FileReader { folder, origin, claimed: Default::default() })));
        }
        Ok(RowSource::Stream(Box::new(move |start| {
            let (name, spool_folder) = (Some(folder.name.clone()), folder.environment.spool_folder());
            let glob = Glob::new(folder, origin.pattern())?;
            Ok(match origin.tail {
                Some(_) => Watching::boxed(Tail::new(glob, &origin, &start, spool_folder)?, name, &start),
                None => Watching::boxed(Directory::new(Box::new(glob), &origin, &start)?, name, &start),
            })
        })))
    }

    fn sink(self: Arc<Self>, to: &Destination, _: SinkOptions<'_>) -> Result<Sink> {
        Ok(Sink::Bulk(Arc::new(FileSink { folder: self, to: to.keys() })))
    }
}
