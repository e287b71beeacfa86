//! A bucket of S3, or of a store like it, as a place for files.

mod bucket;
mod keys;
mod multipart;
mod replies;

use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{Connection, Connector, Context, Site};
use heddle_files::{Object, Over, Place, Remote, Transfer, changed};
use heddle_http::Classify;
use heddle_model::Time;
use heddle_rows::{Error, Result};
use reqwest::StatusCode;
use rusty_s3::Method;

use crate::bucket::{Bucket, Request, Shared};
use crate::multipart::{MAX_COPY_BYTES, PART_BYTES, Parts};
use crate::replies::{Listing, header, read_xml};

/// A download is written in pieces of this size.
const WRITE_BYTES: usize = 1 << 20;

pub fn connector() -> Box<dyn Connector> {
    let shared = Arc::<Shared>::default();
    Box::new(move |site: Site| -> Result<Arc<dyn Connection>> {
        Bucket::new(&site, shared.clone()).map(|bucket| Remote::connect(site, bucket))
    })
}

impl Bucket {
    fn listing(&self, prefix: &str) -> Request {
        // XML cannot hold every character that a key can.
        let request = self.about_bucket(Method::Get).query("list-type", "2").query("encoding-type", "url");
        request.query("prefix", self.key(prefix))
    }
}

#[async_trait]
impl Place for Bucket {
    async fn greet(&self, context: &Context) -> Result<String> {
        let listing: Listing = self.ask(self.listing("").query("max-keys", "1"), context).await?;
        let content = if listing.contents.is_empty() { "no objects" } else { "objects" };
        Ok(format!("The bucket can be read, and has {content}{}", if self.key("").is_empty() { "" } else { " there" }))
    }

    fn shows_parts(&self) -> bool {
        false
    }

    async fn list(
        &self,
        prefix: &str,
        depth: usize,
        found: &mut (dyn FnMut(Object) -> Result<()> + Send),
        context: &Context,
    ) -> Result<()> {
        let first = self.listing(prefix).query_if("delimiter", (depth == 0).then_some("/"));
        let mut token = None;
        loop {
            let listing: Listing =
                self.ask(first.clone().query_if("continuation-token", token.clone()), context).await?;
            listing.objects(&self.key("")).try_for_each(&mut *found)?;
            match listing.next_continuation_token {
                _ if !listing.is_truncated => return Ok(()),
                next if next.is_some() && next != token => token = next,
                _ => return Err(Error::new("the store cuts its listing short, and does not say how to go on")),
            }
        }
    }

    async fn stat(&self, name: &str, context: &Context) -> Result<Option<Object>> {
        let mut response = context.until_stopped(self.send(&self.about(Method::Head, name), context)).await?;
        // Only a body says why, and so tells a missing object from a missing bucket.
        if !response.status().is_success() {
            response = match context.until_stopped(self.call(self.about(Method::Get, name), context)).await {
                Err(error) if error.has_code("NoSuchKey") => return Ok(None),
                response => response?,
            };
        }
        let modified = httpdate::parse_http_date(header(&response, "last-modified")).ok();
        Ok(Some(Object {
            name: name.to_owned(),
            size: header(&response, "content-length").parse().map_err(|_| Error::new("the store gives no size"))?,
            modified: modified.and_then(|at| jiff::Timestamp::try_from(at).ok()).map(|at| Time(at.as_millisecond())),
            version: header(&response, "etag").trim_matches('"').to_owned(),
        }))
    }

    async fn download(&self, object: &Object, copy: &Transfer, context: &Context) -> Result<()> {
        let download = async {
            let (mut request, offset) = (self.about(Method::Get, &object.name), copy.length()?);
            if offset > 0 {
                request = request.header("range", format!("bytes={offset}-"));
            }
            let mut response =
                self.call(request.header("if-match", format!("\"{}\"", object.version)), context).await?;
            if header(&response, "etag").trim_matches('"') != object.version {
                return Err(changed());
            } else if offset > 0 && response.status() != StatusCode::PARTIAL_CONTENT {
                return Err(Error::new("the download broke off, and the store cannot go on with it"));
            }
            let mut piece = Vec::new();
            loop {
                match response.chunk().await.classify() {
                    Ok(Some(chunk)) => piece.extend_from_slice(&chunk),
                    ended => return copy.append(piece).await.and(ended.map(drop)),
                }
                if piece.len() >= WRITE_BYTES {
                    copy.append(std::mem::take(&mut piece)).await?;
                }
            }
        };
        context
            .until_stopped(download)
            .await
            .map_err(|error| if error.has_code("NoSuchKey") { changed() } else { error })
    }

    async fn upload(&self, name: &str, content: &Transfer, over: Over<'_>, context: &Context) -> Result<()> {
        if content.length()? > PART_BYTES {
            return self.upload_in_parts(name, Parts::Of(content), over, context).await;
        }
        let request = self.about(Method::Put, name).body(content.read(0, PART_BYTES).await?);
        self.commit(request, over, context).await.map(drop)
    }

    async fn rename(&self, object: &Object, to: &str, context: &Context) -> Result<()> {
        if object.size > MAX_COPY_BYTES {
            self.upload_in_parts(to, Parts::CopyOf(object), Over::Anything, context).await?;
        } else {
            read_xml::<replies::Done>(self.call(self.copy(object, to), context).await?).await?;
        }
        // A copy takes time, in which a new file may have come.
        if self.stat(&object.name, context).await?.is_some_and(|now| now.version == object.version) {
            self.delete(&object.name, context).await?;
        }
        Ok(())
    }

    async fn delete(&self, name: &str, context: &Context) -> Result<()> {
        self.call(self.about(Method::Delete, name), context).await.map(drop)
    }
}
