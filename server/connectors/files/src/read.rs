//! Reads a file, or the files of a glob.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use heddle_connector::{Claim, Context, Output, ReadRequest, Reader, on_thread};
use heddle_formats::Parser;
use heddle_model::connectors::folder::Origin;
use heddle_rows::{Result, lock};

use crate::archive::{Archive, Held};
use crate::complete::{Complete, Version, closed_versions};
use crate::folder::Folder;
use crate::names::{is_archived, no_file};
use crate::parse::{end_files, parse_file};

#[derive(Clone)]
pub(crate) struct FileReader {
    pub folder: Folder,
    pub origin: Origin,
    /// On the files that it reads for an archive.
    pub claimed: Arc<Mutex<Option<Held>>>,
}

impl FileReader {
    fn archive(&self, pipeline: &str) -> Result<Option<Archive<'_>>> {
        self.origin.archive.as_ref().map(|name| Archive::open(&self.folder, name, pipeline)).transpose()
    }

    /// Those that are to be read. With a pipeline and a load's ID, it claims them. It blocks.
    fn files(&self, claim: Option<[String; 2]>) -> Result<Vec<(String, PathBuf)>> {
        // An attempt may read twice.
        lock(&self.claimed).take();
        let archive = claim.as_ref().map(|[pipeline, _]| self.archive(pipeline)).transpose()?.flatten();
        let (pattern, taken) =
            (self.origin.pattern(), archive.as_ref().map(Archive::claims).transpose()?.unwrap_or_default().1);
        let mut files = self.folder.find(pattern)?;
        files.retain(|(name, _)| !taken.contains(name) && !is_archived(&self.origin, name));
        if files.is_empty() {
            return Err(no_file(&self.origin, self.folder.root_for(pattern)?.display()));
        }
        if let Some((archive, [_, load_id])) = archive.zip(claim) {
            *lock(&self.claimed) = Some(archive.claim(&load_id, files.iter().map(|(name, _)| name.clone()))?);
        }
        Ok(files)
    }
}

#[async_trait]
impl Reader for FileReader {
    async fn open_claims(&self, pipeline: &str, _: &Context) -> Result<Vec<(String, bool)>> {
        if self.origin.archive.is_none() {
            return Ok(Vec::new());
        }
        let (own, pipeline) = (self.clone(), pipeline.to_owned());
        on_thread(move || {
            let (free, _) = own.archive(&pipeline)?.map(|archive| archive.claims()).transpose()?.unwrap_or_default();
            Ok(free.into_iter().map(|held| (held.note.load_id, held.note.is_committed)).collect())
        })
        .await
    }

    async fn settle(&self, claim: Claim<'_>, is_committed: bool, context: &Context) -> Result<()> {
        if self.origin.archive.is_none() {
            return Ok(());
        }
        let (own, [pipeline, load_id], context) =
            (self.clone(), [claim.pipeline, claim.load_id].map(str::to_owned), context.clone());
        on_thread(move || {
            let Some(archive) = own.archive(&pipeline)? else { return Ok(()) };
            let mut claims = archive.claims()?.0.into_iter().chain(lock(&own.claimed).take());
            claims
                .find(|held| held.note.load_id == load_id)
                .map_or(Ok(()), |held| archive.settle(held, is_committed, &context))
        })
        .await
    }

    async fn read(&self, request: ReadRequest<'_>, output: Output) -> Result<()> {
        let (own, context) = (self.clone(), output.context.clone());
        let claim = request.claim.map(|claim| [claim.pipeline, claim.load_id].map(str::to_owned));
        let (mut parser, mut versions) = (Parser::new(&self.origin.content, output)?, Vec::new());
        let find = move || {
            let files = own.files(claim)?;
            let versions = closed_versions(files.iter().map(|(_, path)| path.as_path()));
            Ok(files.into_iter().zip(versions))
        };
        for ((name, path), closed) in on_thread(find).await? {
            context.request(&self.folder.name).await?;
            let version;
            (parser, version) = on_thread(move || {
                parser.output.start_file(&name)?;
                let version = parse_complete(&mut parser, &name, &path, closed).map_err(|error| error.within(name))?;
                Ok((parser, version))
            })
            .await?;
            versions.push(version);
        }
        if self.origin.archive.is_some() {
            let claimed = self.claimed.clone();
            let note_versions = |held: &mut Held| {
                held.note.files.iter_mut().zip(versions).for_each(|((_, own), version)| *own = Some(version));
                held.save()
            };
            on_thread(move || lock(&claimed).as_mut().map_or(Ok(()), note_versions)).await?;
        }
        end_files(parser).await
    }

    fn is_quick(&self) -> bool {
        true
    }
}

/// Fails on a file that is empty, is being written, or changes meanwhile. It blocks.
fn parse_complete(parser: &mut Parser, name: &str, path: &Path, closed: Option<Version>) -> Result<Version> {
    let file = Complete::open(path, closed, &parser.output.context)?;
    let parsed = parse_file(parser, name, file.content()?, true);
    // A change is the likelier cause of whatever else went wrong.
    file.check_unchanged().and(parsed).map(|()| file.version)
}
