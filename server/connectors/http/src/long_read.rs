//! Reads an origin's pages, and goes on where an earlier read stopped.

use std::sync::Arc;

use heddle_connector::{Context, Environment, ReadRequest, on_thread};
use heddle_formats::Parser;
use heddle_model::Format;
use heddle_model::connectors::http;
use heddle_rows::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::api::{Api, Request};
use crate::outline::note_outline;
use crate::pages::{Page, Pages};
use crate::read::explain;
use crate::saved::{Line, SavedPage, SavedPages};

/// All that goes to a thread for each page.
struct Reading {
    parser: Parser,
    pages: Pages,
    saved: Option<SavedPages>,
    /// The pipeline and a hash of its request. Nothing for a preview.
    owner: Option<(String, u64)>,
    environment: Arc<Environment>,
}

/// The last page that was saved.
struct LastPage {
    /// As they were before it.
    pages: Pages,
    digest: u64,
    offset: u64,
    began_at: i64,
}

pub(crate) async fn read_pages(
    api: &Api,
    keys: &http::Request,
    request: &ReadRequest<'_>,
    parser: Parser,
) -> Result<()> {
    let (context, pages) = (&parser.output.context.clone(), Pages::new(keys, &api.base, api.url(&request.path)));
    let ask = |pages: &Pages| pages.turn().map(|turn| api.page_request(keys, turn, request.body)).transpose();
    let identity = |first: Request| {
        let source = serde_json::json!(api.site.source.connection());
        xxh3_64(
            format!("{source} {} {} {:?} {:?} {:?}", first.method, first.url, first.body, keys.rows, keys.paginate)
                .as_bytes(),
        )
    };
    let owner = request.claim.map(|claim| claim.pipeline.to_owned()).zip(ask(&pages)?.map(identity));
    let load_id = request.claim.map(|claim| claim.load_id.to_owned()).unwrap_or_default();
    let mut reading = Reading { parser, pages, saved: None, owner, environment: api.site.environment.clone() };

    let (own_id, last, mut fresh);
    (own_id, fresh) = (load_id.clone(), None);
    (reading, last) = on_thread(move || reading.last_saved(&own_id).map(|last| (reading, last))).await?;
    if let Some(mut last) = last
        && let Some(again) = ask(&last.pages)?
    {
        let (number, page) = (last.pages.number(), api.fetch_page(&again, request.retries, context).await);
        let checked = page.and_then(|page| Ok((last.pages.open(&page, context)?.digest(&page) == last.digest, page)));
        match checked {
            Ok((true, page)) => {
                let began = jiff::Timestamp::from_millisecond(last.began_at).unwrap_or_default();
                context.info(&format!("going on at page {number} of a read that began at {began:.0}"));
                reading = on_thread(move || reading.replay(last.offset).map(|()| reading)).await?;
                fresh = Some(page);
            }
            // These say nothing of the page.
            Err(error) if error.is_stopped() || error.is_transient() || error.source_fault.is_some() => {
                return Err(error.within(format!("{}, page {number}", again.place())));
            }
            Ok((false, _)) => reading.start_over(&format!("page {number} has changed since it was read"))?,
            Err(error) => reading.start_over(&format!("page {number} is no longer there ({error})"))?,
        }
    }
    while let Some(next) = ask(&reading.pages)? {
        let number = reading.pages.number();
        let place = |error: Error| error.within(format!("{}, page {number}", next.place()));
        let page = match fresh.take() {
            Some(page) => page,
            None => match api.fetch_page(&next, request.retries, context).await {
                Err(error) if reading.pages.ends_on(&error) => break,
                page => page.map_err(place)?,
            },
        };
        reading = on_thread(move || reading.take(page).map(|()| reading)).await.map_err(place)?;
    }
    on_thread(move || {
        reading.saved.iter().try_for_each(|saved| saved.add(&Line::End { load_id: load_id.clone() }))?;
        reading.parser.output.flush_blocking()
    })
    .await
}

/// Its methods block.
impl Reading {
    fn context(&self) -> Context {
        self.parser.output.context.clone()
    }

    /// Returns how many rows it has.
    fn parse(&mut self, page: &Page) -> Result<u64> {
        let (rows_before, context) = (self.parser.output.next_row_number(), self.context());
        if self.owner.is_none() {
            note_outline(page.body.as_bytes(), &page.headers, &page.url, &context);
        }
        let content = self.pages.open(page, &context)?;
        if content.has_rows {
            self.parser.parse(Format::Json, page.body.as_bytes()).map_err(|error| explain(error, page.is_html))?;
        }
        let rows = self.parser.output.next_row_number() - rows_before;
        self.pages.advance(page, &content, rows)?;
        if let Some(sign) = self.pages.is_single().then(|| content.sign_of_more(page)).flatten() {
            context.warn(&format!(
                "the reply's {sign} shows that more is to come; without `paginate`, only these first rows are read"
            ));
        }
        self.parser.output.flush_blocking().map(|()| rows)
    }

    fn take(&mut self, page: Page) -> Result<()> {
        let (is_first, asked) = (self.pages.number() == 1, self.pages.turn().map_or(page.url.clone(), |turn| turn.url));
        let rows = self.parse(&page)?;
        if let Some((pipeline, request)) =
            self.owner.as_ref().filter(|_| is_first && self.saved.is_none() && self.pages.turn().is_some())
        {
            self.saved = SavedPages::begin(&self.environment, pipeline, *request)?;
        }
        self.saved.as_ref().map_or(Ok(()), |saved| saved.add(&Line::Page(SavedPage::new(page, &asked, rows))))
    }

    /// Follows the saved pages without reading their rows, to find the request for the last.
    fn last_saved(&mut self, own_id: &str) -> Result<Option<LastPage>> {
        let Some((pipeline, own_request)) = &self.owner else { return Ok(None) };
        let Some(saved) = SavedPages::open(&self.environment, pipeline) else { return Ok(None) };
        let (context, mut pages, mut lines) = (self.context(), self.pages.clone(), saved.lines()?.peekable());
        let (request, began_at) =
            if let Some((_, Line::Start { request, at })) = lines.next() { (request, at) } else { (0, 0) };
        let (mut last, mut is_of_another) = (None, false);
        while let Some((offset, line)) = lines.next() {
            context.check_stop()?;
            match (line, pages.turn()) {
                (Line::End { load_id }, _) => is_of_another = load_id != own_id,
                (Line::Page(one), Some(turn)) if request == *own_request => {
                    let before = (!matches!(lines.peek(), Some((_, Line::Page(_))))).then(|| pages.clone());
                    let (rows, page) = (one.rows, one.into_page(turn.url));
                    let Ok(content) = pages.open(&page, &context) else { break };
                    last = before.map(|pages| LastPage { pages, digest: content.digest(&page), offset, began_at });
                    if pages.advance(&page, &content, rows).is_err() {
                        break;
                    }
                }
                _ => {}
            }
        }
        let has_changed = request != *own_request;
        self.saved = Some(saved);
        match last.filter(|_| !is_of_another) {
            None if has_changed && !is_of_another => self.start_over("the request has changed").map(|()| None),
            None => self.saved.take().map_or(Ok(()), SavedPages::remove).map(|()| None),
            last => Ok(last),
        }
    }

    fn start_over(&mut self, why: &str) -> Result<()> {
        self.context()
            .warn(&format!("an earlier read had stopped short, but {why}, so this one starts at the first page"));
        self.saved.take().map_or(Ok(()), SavedPages::remove)
    }

    /// Reads the saved pages before an offset, and forgets the rest.
    fn replay(&mut self, end: u64) -> Result<()> {
        let Some(saved) = &self.saved else { return Ok(()) };
        saved.cut_at(end)?;
        for (_, line) in saved.lines()? {
            if let (Line::Page(one), Some(turn)) = (line, self.pages.turn()) {
                self.context().check_stop().and_then(|()| self.parse(&one.into_page(turn.url)))?;
            }
        }
        Ok(())
    }
}
