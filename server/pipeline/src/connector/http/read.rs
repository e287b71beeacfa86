//! An API as an origin.

use std::io::{self, Read};

use futures_util::{StreamExt, TryStreamExt};
use heddle_model::{Format, Origin, PaginateKind};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Response, StatusCode};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::pages::{Page, Pages};
use super::{Api, Request, reply};
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::format::Parser;
use crate::retry::Retries;
use crate::rows::Output;
use crate::thread::on_thread;

const MAX_PAGE_BYTES: usize = 32 << 20;
/// So much of a single reply is read before its rows are, so that it can be asked for again if it breaks off.
const HELD_BYTES: usize = 4 << 20;

impl Api {
    pub async fn read(&self, origin: &Origin, path: &str, retries: &Retries, output: Output) -> Result<()> {
        let context = output.context.clone();
        let mut parser = Parser::new(origin, output)?;
        parser.output.shape_mut().from_json = true;
        let Some(paginate) = &origin.paginate else {
            let request = Request::get(self.url(path));
            let read = self.read_one(&request, parser, retries, &context).await;
            return read.map_err(|error| error.within(request.place()));
        };
        let mut pages = Pages::new(paginate, origin.rows.as_deref().unwrap_or_default(), self.url(path));
        while let Some(url) = pages.url() {
            let (request, number) = (Request::get(url), pages.number());
            let place = |error: Error| error.within(format!("{}, page {number}", request.place()));
            let page = match self.fetch_page(&request, retries, &context).await {
                // Some APIs have no empty page after the last.
                Err(error) if error.cause == Cause::Http(404) && paginate.kind == PaginateKind::Page && number > 1 => {
                    break;
                }
                page => page.map_err(place)?,
            };
            let read = on_thread(move || {
                let rows_before = parser.output.next_row_number();
                if !pages.is_blank(&page) {
                    parser.parse(Format::Json, &page.body[..]).map_err(|error| explain(error, page.is_html))?;
                }
                pages.turn(&page, parser.output.next_row_number() - rows_before)?;
                Ok((parser, pages))
            });
            (parser, pages) = read.await.map_err(place)?;
            pages.keep_query(&self.base);
        }
        parser.output.flush().await
    }

    async fn fetch_page(&self, request: &Request, retries: &Retries, context: &Context) -> Result<Page> {
        let attempt = || async {
            let response = self.accepted(self.send(request, context).await?, context).await?;
            let (url, headers, is_html) = (response.url().clone(), response.headers().clone(), is_html(&response));
            Ok(Page { url, headers, is_html, body: reply::whole(response, MAX_PAGE_BYTES).await? })
        };
        context.until_stopped(retries.run(context, attempt)).await
    }

    /// A reply that is not a page may have any size.
    async fn read_one(
        &self,
        request: &Request,
        mut parser: Parser,
        retries: &Retries,
        context: &Context,
    ) -> Result<()> {
        let is_sample = parser.output.max_batch_rows() < usize::MAX;
        let attempt = || async {
            let mut response = self.accepted(self.send(request, context).await?, context).await?;
            let (start, _) = reply::start(&mut response, if is_sample { 0 } else { HELD_BYTES }).await?;
            Ok((response, start))
        };
        let (response, start) = context.until_stopped(retries.run(context, attempt)).await?;
        let format = if response.status() == StatusCode::NO_CONTENT { Format::Jsonl } else { Format::Json };
        let is_html = is_html(&response);
        let rest = response.bytes_stream().map_err(|error| io::Error::other(Error::from(error)));
        let rest =
            SyncIoBridge::new(StreamReader::new(Box::pin(rest.take_until(context.stop.clone().cancelled_owned()))));
        let parsed = on_thread(move || parser.parse(format, io::Cursor::new(start).chain(rest))).await;
        // A stop looks like the end of the input to the parser.
        context.check_stop().and(parsed).map_err(|error| explain(error, is_html))
    }
}

fn is_html(response: &Response) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
}

fn explain(error: Error, is_html: bool) -> Error {
    if is_html { error.within("the reply is a web page") } else { error }
}
