//! An API as an origin.

use std::io::{self, Read};

use futures_util::StreamExt;
use heddle_model::{Format, Origin, PaginateKind};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Response, StatusCode};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::body::{self, Body};
use super::envelope::Envelope;
use super::pages::{Page, Pages};
use super::{Api, Request, is_failure_for_rows, reply};
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::format::Parser;
use crate::retry::Retries;
use crate::rows::Output;
use crate::thread::on_thread;

const MAX_PAGE_BYTES: usize = 32 << 20;
/// So much of a single reply is read before its rows are, so that it can be asked for again if it breaks off.
const HELD_BYTES: usize = 4 << 20;
const SAMPLE_BYTES: usize = 64 << 10;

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
                let content = pages.open(&page, &parser.output.context)?;
                if content.has_rows {
                    parser.parse(Format::Json, page.body.as_bytes()).map_err(|error| explain(error, page.is_html))?;
                }
                pages.turn(&page, &content, parser.output.next_row_number() - rows_before)?;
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
            let status = response.status();
            reply::check_answers(status, true)?;
            let body = String::from_utf8(Body::of(response).whole(MAX_PAGE_BYTES).await?).map_err(|error| {
                let at = error.utf8_error().valid_up_to();
                Error::new(format!(
                    "the reply is not UTF-8 at byte {at}, and its `Content-Type` names no other charset"
                ))
            })?;
            Ok(Page { url, status, headers, is_html, body })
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
            let response = self.accepted(self.send(request, context).await?, context).await?;
            let (status, is_html) = (response.status(), is_html(&response));
            reply::check_answers(status, false)?;
            let mut body = Body::of(response);
            let (start, is_whole) = body.start(if is_sample { 0 } else { HELD_BYTES }).await?;
            Ok((status, is_html, body, start, is_whole))
        };
        let (status, is_html, body, start, is_whole) = context.until_stopped(retries.run(context, attempt)).await?;
        if status == StatusCode::NO_CONTENT {
            return on_thread(move || parser.parse(Format::Jsonl, io::empty())).await;
        }
        if start.is_empty() {
            return Err(reply::no_body(status));
        }
        let headers = body.headers().clone();
        let rest = body.rest().take(if is_whole { 0 } else { usize::MAX });
        let rest =
            SyncIoBridge::new(StreamReader::new(Box::pin(rest.take_until(context.stop.clone().cancelled_owned()))));
        let parsed = on_thread(move || {
            let (mut input, mut start) = (body::unpacked(&headers, io::Cursor::new(start).chain(rest))?, Vec::new());
            if is_sample {
                // A preview waits for no more than has come.
                start.resize(SAMPLE_BYTES, 0);
                let length = input.read(&mut start)?;
                start.truncate(length);
            } else {
                input.by_ref().take(HELD_BYTES as u64).read_to_end(&mut start)?;
            }
            let charset = body::charset(&headers, &start);
            if let Ok(text) = body::as_utf8(&headers, start.clone()) {
                check_envelope(&text, &parser)?;
            }
            parser.origin.encoding = charset.map(|charset| charset.name().to_owned());
            Parser::new(&parser.origin, parser.output)?.parse(Format::Json, io::Cursor::new(start).chain(input))
        })
        .await;
        // A stop looks like the end of the input to the parser.
        context.check_stop().and(parsed).map_err(|error| explain(error, is_html))
    }
}

/// Looks at what a reply says around its rows, if this is all of it.
fn check_envelope(start: &[u8], parser: &Parser) -> Result<()> {
    let (rows, context) = (parser.origin.rows.as_deref().unwrap_or_default(), &parser.output.context);
    let object = Some(start).filter(|start| start.trim_ascii_start().starts_with(b"{"));
    let Some(reply) = object.and_then(|start| serde_json::from_slice(start).ok()) else { return Ok(()) };
    if is_failure_for_rows(reply, rows) {
        return Err(reply::failure(start, context));
    }
    if let Some(flag) = Envelope::of(reply.get(), rows).more_flag() {
        context
            .warn(&format!("the reply's {} is true; without `paginate`, only these first rows are read", flag.pointer));
    }
    Ok(())
}

fn is_html(response: &Response) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
}

fn explain(error: Error, is_html: bool) -> Error {
    if is_html { error.within("the reply is a web page") } else { error }
}
