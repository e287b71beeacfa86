//! Reads a file on a server, or those of a glob.

use std::io::Read;

use async_trait::async_trait;
use heddle_connector::{Claim, Context, Output, ReadRequest, Reader, on_thread};
use heddle_formats::Parser;
use heddle_model::connectors::folder::Origin;
use heddle_rows::{Error, Result};

use super::archive::{Archive, Note};
use super::{Object, Remote, usual_retries};
use crate::names::{is_archived, no_file};
use crate::parse::{end_files, parse_file};

/// A file that is older is complete, however wrong a clock or its time zone is.
const SURELY_SETTLED_MILLIS: i64 = 86_400_000;

pub(super) struct RemoteReader {
    pub remote: Remote,
    pub origin: Origin,
}

impl RemoteReader {
    fn archive<'a>(&'a self, pipeline: &str, context: &'a Context) -> Result<Option<Archive<'a>>> {
        self.origin.archive.as_ref().map(|folder| Archive::new(&self.remote, folder, pipeline, context)).transpose()
    }

    async fn files(&self, context: &Context) -> Result<Vec<Object>> {
        let mut files = self.remote.find(self.origin.pattern(), context).await?;
        files.retain(|file| !is_archived(&self.origin, &file.name));
        if files.is_empty() {
            // A wrong path must not pass for a day without a file.
            self.remote.place.greet(context).await?;
            return Err(no_file(&self.origin, format!("the source `{}`", self.remote.site.name)));
        }
        Ok(files)
    }

    /// Gives an upload that is under way the time to show, since a download fails on a file that has changed.
    async fn let_settle(&self, files: &[Object], context: &Context) -> Result<()> {
        let long_ago = jiff::Timestamp::now().as_millisecond() - SURELY_SETTLED_MILLIS;
        if self.remote.place.shows_parts() && files.iter().any(|file| file.modified.is_none_or(|at| at.0 > long_ago)) {
            context.stop.run_until_cancelled(tokio::time::sleep(self.origin.settle().duration())).await;
        }
        context.check_stop()
    }
}

#[async_trait]
impl Reader for RemoteReader {
    async fn open_claims(&self, pipeline: &str, context: &Context) -> Result<Vec<(String, bool)>> {
        let Some(archive) = self.archive(pipeline, context)? else { return Ok(Vec::new()) };
        let note = usual_retries().run(context, || async { Ok(archive.open_claim().await?) }).await?;
        Ok(note.map(|note| (note.load_id, note.targets.is_some())).into_iter().collect())
    }

    async fn settle(&self, claim: Claim<'_>, is_committed: bool, context: &Context) -> Result<()> {
        let Some(archive) = self.archive(claim.pipeline, context)? else { return Ok(()) };
        let attempt = || async {
            match archive.open_claim().await?.filter(|note| note.load_id == claim.load_id) {
                Some(note) if is_committed => archive.finish(note).await?,
                Some(_) => archive.release().await?,
                None => {}
            }
            Ok(())
        };
        usual_retries().run(context, attempt).await
    }

    async fn read(&self, request: ReadRequest<'_>, output: Output) -> Result<()> {
        let (context, retries) = (&output.context.clone(), request.retries);
        let files = retries.run(context, || async { Ok(self.files(context).await?) }).await?;
        if let Some(Claim { pipeline, load_id }) = request.claim {
            self.let_settle(&files, context).await?;
            if let Some(archive) = self.archive(pipeline, context)? {
                let note = Note { load_id: load_id.to_owned(), files: files.clone(), targets: None };
                retries.run(context, || async { Ok(archive.save(&note).await?) }).await?;
            }
        }
        let mut parser = Parser::new(&self.origin.content, output)?;
        for file in files {
            let name = file.name.clone();
            let read = async {
                let copy = self.remote.download(&file, retries, context).await?;
                on_thread(move || {
                    parser.output.start_file(&name)?;
                    parse_file(&mut parser, &name, copy.take(u64::MAX), true).map(|()| parser)
                })
                .await
            };
            parser = read.await.map_err(|error: Error| error.within(&file.name))?;
        }
        end_files(parser).await
    }
}
