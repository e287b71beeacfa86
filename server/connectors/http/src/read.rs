//! An API as an origin.

use std::io::{self, Read};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use heddle_connector::{Claim, Context, Description, Output, ReadRequest, Reader, Retries, on_thread};
use heddle_formats::Parser;
use heddle_model::connectors::http::{self, Origin, ReadMethod};
use heddle_model::{FileFormat, Format};
use heddle_rows::{Error, Result};
use reqwest::StatusCode;
use serde_json::value::RawValue;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::api::{Api, Request};
use crate::body::{self, Body};
use crate::envelope::{Envelope, is_failure_for_rows};
use crate::long_read::read_pages;
use crate::outline::note_outline;
use crate::paging::is_html;
use crate::reply;
use crate::saved::{Line, SavedPages};

/// So much of a single reply is read before its rows are, so that it can be asked for again if it breaks off.
const HELD_BYTES: usize = 4 << 20;
const SAMPLE_BYTES: usize = 64 << 10;
const OUTLINE_WAIT: std::time::Duration = std::time::Duration::from_secs(1);

pub(crate) struct ApiReader {
    pub api: Arc<Api>,
    pub origin: Origin,
}

#[async_trait]
impl Reader for ApiReader {
    async fn read(&self, request: ReadRequest<'_>, output: Output) -> Result<()> {
        let Self { api, origin } = self;
        let keys =
            FileFormat { rows: origin.request.rows.clone(), hints: origin.hints.clone(), ..FileFormat::default() };
        let mut parser = Parser::new(&keys, output)?;
        parser.output.shape_mut().from_json = true;
        let http::Request { paginate: None, method: None | Some(ReadMethod::Get), body: None, .. } = origin.request
        else {
            return Box::pin(read_pages(api, &origin.request, &request, parser)).await;
        };
        let get = Request::get(api.url(&request.path));
        api.read_one(&get, parser, request.retries).await.map_err(|error| error.within(get.place()))
    }

    async fn settle(&self, claim: Claim<'_>, is_committed: bool, _: &Context) -> Result<()> {
        if !is_committed || !self.is_paged() {
            return Ok(());
        }
        let (environment, pipeline) = (self.api.site.environment.clone(), claim.pipeline.to_owned());
        on_thread(move || SavedPages::open(&environment, &pipeline).map_or(Ok(()), SavedPages::remove)).await
    }

    async fn unfinished_since(&self, pipeline: &str) -> Option<i64> {
        let (environment, pipeline) = (self.api.site.environment.clone(), pipeline.to_owned());
        let first_line =
            move || Ok(SavedPages::open(&environment, &pipeline).and_then(|saved| saved.lines().ok()?.next()));
        if let Ok(Some((_, Line::Start { at, .. }))) = on_thread(first_line).await { Some(at) } else { None }
    }

    fn is_paged(&self) -> bool {
        self.origin.request.paginate.is_some()
    }

    async fn describe(&self, _: &Context) -> Result<Description> {
        let path = self.origin.request.path.as_deref().unwrap_or_default();
        Ok(Description {
            address: self.api.site.address()?,
            tables: path.split(['?', '{']).next().into(),
            filter: self.origin.request.body.as_ref().map_or(path.into(), |body| format!("{path} {body}").into()),
            is_limited: !self.is_paged(),
            ..Description::default()
        })
    }
}

impl Api {
    /// A reply that is not a page may have any size.
    async fn read_one(&self, request: &Request, mut parser: Parser, retries: &Retries) -> Result<()> {
        let context = &parser.output.context.clone();
        let is_sample = parser.output.max_batch_rows() < usize::MAX;
        let attempt = || async {
            let response = self.accepted(self.send(request, context).await?, context).await?;
            let (status, is_html) = (response.status(), is_html(&response));
            reply::check_answers(status, false)?;
            let mut body = Body::of(response);
            let (mut start, mut is_whole) = body.start(if is_sample { 0 } else { HELD_BYTES }).await?;
            // A preview also shows the reply itself, if all of it comes soon.
            let deadline = tokio::time::Instant::now() + OUTLINE_WAIT;
            while is_sample
                && !is_whole
                && start.len() < HELD_BYTES
                && let Ok(more) = tokio::time::timeout_at(deadline, body.start(0)).await
            {
                let more = more?;
                start.extend(more.0);
                is_whole = more.1;
            }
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
        if is_sample && is_whole {
            let mut text = Vec::new();
            _ = body::unpacked(&headers, io::Cursor::new(start.clone()))?
                .take(HELD_BYTES as u64)
                .read_to_end(&mut text);
            note_outline(&text, &headers, &request.url, context);
        }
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
            parser.keys.encoding = charset.map(|charset| charset.name().to_owned());
            Parser::new(&parser.keys, parser.output)?.parse(Format::Json, io::Cursor::new(start).chain(input))
        })
        .await;
        // A stop looks like the end of the input to the parser.
        context.check_stop().and(parsed).map_err(|error| explain(error, is_html))
    }
}

/// Looks at what a reply says around its rows, if this is all of it.
fn check_envelope(start: &[u8], parser: &Parser) -> Result<()> {
    let (rows, context) = (parser.keys.rows.as_deref().unwrap_or_default(), &parser.output.context);
    let object = Some(start).filter(|start| start.trim_ascii_start().starts_with(b"{"));
    let Some(reply) = object.and_then(|start| serde_json::from_slice(start).ok()) else { return Ok(()) };
    // GraphQL gives what it can beside its `errors`.
    let is_partial = rows.starts_with("/data/")
        && Envelope::of(RawValue::get(reply), rows).failure(true).is_some_and(|sign| sign.pointer == "/errors");
    if is_partial || is_failure_for_rows(reply, rows) {
        return Err(reply::failure(start, context));
    }
    if let Some(flag) = Envelope::of(reply.get(), rows).more_flag() {
        context
            .warn(&format!("the reply's {} is true; without `paginate`, only these first rows are read", flag.pointer));
    }
    Ok(())
}

pub(crate) fn explain(error: Error, is_html: bool) -> Error {
    if is_html { error.within("the reply is a web page") } else { error }
}
