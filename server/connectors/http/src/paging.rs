//! Asks for the pages of a list, for an origin or for `each`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use heddle_connector::{AttemptError, BodyOfPage, Context, Lister, Retries};
use heddle_formats::pointer;
use heddle_model::connectors::http::{self, ReadMethod};
use heddle_rows::{Cell, Error, Result};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, Response};

use crate::api::{Api, Request};
use crate::body::Body;
use crate::envelope::is_throttled;
use crate::error::of_status;
use crate::pages::{Page, Pages, Turn};
use crate::reply;

const MAX_PAGE_BYTES: usize = 32 << 20;
/// Such a reply does not say how long to wait.
const THROTTLED_PAUSE: Duration = Duration::from_secs(1);
/// A list of children that only has empty pages would otherwise hold its thread for days.
const MAX_CHILD_PAGES: usize = 10_000;

pub(crate) fn is_html(response: &Response) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
}

impl Api {
    pub fn page_request(&self, keys: &http::Request, turn: Turn, body: BodyOfPage<'_>) -> Result<Request> {
        let body = body.map(|fill| fill(&turn.page)).transpose()?.filter(|body| !body.is_empty());
        if let Some(body) = body.as_ref().filter(|_| self.takes_json()) {
            serde_json::from_str::<&serde_json::value::RawValue>(body)
                .map_err(|error| Error::new(format!("`body` does not give JSON: {error}")))?;
        }
        let method = match keys.method {
            None if keys.body.is_some() => Method::POST,
            None | Some(ReadMethod::Get) => Method::GET,
            Some(ReadMethod::Post) => Method::POST,
            Some(ReadMethod::Put) => Method::PUT,
            Some(ReadMethod::Patch) => Method::PATCH,
            Some(ReadMethod::Delete) => Method::DELETE,
        };
        Ok(Request { method, body: body.map(Into::into), ..Request::get(turn.url) })
    }

    pub async fn fetch_page(&self, request: &Request, retries: &Retries, context: &Context) -> Result<Page> {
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
            if is_throttled(&body) {
                context.wait_for_quota(&self.site.name, THROTTLED_PAUSE);
                let error =
                    of_status(429, format!("the API throttles it: {}", reply::quoted(body.as_bytes(), context)));
                return Err(AttemptError { error, pause: Some(THROTTLED_PAUSE) });
            }
            Ok(Page { url, status, headers, is_html, body })
        };
        context.until_stopped(retries.run(context, attempt)).await
    }
}

pub(crate) struct ApiLister {
    pub api: Arc<Api>,
    pub keys: http::Request,
}

#[async_trait]
impl Lister for ApiLister {
    async fn list(
        &self,
        (path, body): (&str, BodyOfPage<'_>),
        found: &mut (dyn FnMut(Cell) -> Result<()> + Send),
        retries: &Retries,
        context: &Context,
    ) -> Result<()> {
        let Self { api, keys } = self;
        let mut pages = Pages::new(keys, &api.base, api.url(path));
        while let Some(turn) = pages.turn() {
            let (request, number) = (api.page_request(keys, turn, body)?, pages.number());
            let fetched = api.fetch_page(&request, retries, context).await;
            if fetched.as_ref().is_err_and(|error| pages.ends_on(error)) {
                break;
            }
            let read = fetched.and_then(|page| {
                let content = pages.open(&page, context)?;
                if content.is_misread() {
                    let said = reply::quoted(page.body.as_bytes(), context);
                    return Err(Error::new(format!("`rows` leads to nothing in the reply: {said}")));
                } else if let Some(sign) = keys.paginate.is_none().then(|| content.sign_of_more(&page)).flatten() {
                    return Err(Error::new(format!("the reply's {sign} shows that more is to come; set `paginate`")));
                } else if number > MAX_CHILD_PAGES {
                    return Err(Error::new(format!("the row has more pages than the limit of {MAX_CHILD_PAGES}")));
                }
                let items = content.items();
                items.iter().try_for_each(|item| found(pointer::to_cell(item)))?;
                pages.advance(&page, &content, items.len() as u64)
            });
            read.map_err(|error| error.within(format!("{}, page {number}", request.place())))?;
        }
        Ok(())
    }
}
