//! Finds the URL of each page from the one before it, and tells the last page from one that has failed. It does no I/O.

use std::collections::HashSet;

use heddle_model::{Paginate, PaginateKind};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, LINK};
use serde_json::value::RawValue;
use url::{Url, form_urlencoded};
use xxhash_rust::xxh3::xxh3_64;

use super::envelope::Envelope;
use super::{has_rows, joined, reply};
use crate::context::Context;
use crate::error::{Error, Result, excerpt};
use crate::expand::percent_encoded;
use crate::pointer;

const MAX_PAGES: usize = 1_000_000;

pub(super) struct Page {
    /// After any redirects.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub is_html: bool,
    pub body: String,
}

/// What a page has.
pub(super) struct Content<'a> {
    /// Nothing unless it is one JSON value.
    json: Option<&'a RawValue>,
    rows: Option<&'a RawValue>,
    envelope: Envelope<'a>,
    /// Whether it has anything where its rows would be.
    pub has_rows: bool,
}

pub(super) struct Pages {
    paginate: Paginate,
    rows_pointer: String,
    first: Url,
    next: Option<Url>,
    /// The page number or the offset of `next`.
    counter: u64,
    /// A hash of each URL that was asked for.
    asked: HashSet<u64>,
    /// A hash of the last page's rows.
    last_rows: Option<u64>,
    /// Whether the last page with rows had them as a list.
    had_list: bool,
    /// The [remarks](Envelope::remarks) of that page, which therefore tell of no trouble.
    usual_remarks: Vec<String>,
}

impl Pages {
    pub fn new(paginate: &Paginate, rows_pointer: &str, first: Url) -> Self {
        let mut pages = Self {
            paginate: paginate.clone(),
            rows_pointer: rows_pointer.to_owned(),
            next: Some(first.clone()),
            first,
            counter: paginate.start.map_or((paginate.kind == PaginateKind::Page).into(), u64::from),
            asked: HashSet::new(),
            last_rows: None,
            had_list: false,
            usual_remarks: Vec::new(),
        };
        if matches!(paginate.kind, PaginateKind::Page | PaginateKind::Offset) {
            pages.next = Some(pages.with_param(&pages.counter.to_string()));
        }
        pages.asked.extend(pages.next.as_ref().map(|url| xxh3_64(url.as_str().as_bytes())));
        pages
    }

    pub fn url(&self) -> Option<Url> {
        self.next.clone()
    }

    /// Of the page at [`Self::url`], counted from 1.
    pub fn number(&self) -> usize {
        self.asked.len()
    }

    /// Fails on a page that has an error in the place of its rows, which must not be taken for the end of them.
    pub fn open<'a>(&mut self, page: &'a Page, context: &Context) -> Result<Content<'a>> {
        let (place, body) = (self.rows_pointer.as_str(), page.body.as_bytes());
        if page.status != StatusCode::NO_CONTENT && page.body.trim().is_empty() {
            return Err(reply::no_body(page.status));
        }
        let json = serde_json::from_str::<&RawValue>(&page.body).ok();
        let mut rows = json.and_then(|json| pointer::find(json, place));
        // Where the pages are bare lists, an object is no row.
        let is_stray = rows.take_if(|rows| place.is_empty() && self.had_list && rows.get().starts_with('{')).is_some();
        let envelope = Envelope::of(json.map_or("", RawValue::get), place);
        let has_failed = match rows {
            Some(_) if place.is_empty() => envelope.is_only_failure(),
            _ => envelope.failure(rows.is_some_and(has_rows)).is_some(),
        };
        if has_failed {
            return Err(reply::failure(body, context));
        }
        let is_blank = match (json, rows) {
            (None, _) => page.status == StatusCode::NO_CONTENT,
            (_, Some(rows)) => rows.get() == "null",
            // On the first page, a missing key is a mistake in `rows`, which the parser explains.
            (_, None) => self.number() > 1,
        };
        if !is_blank {
            self.had_list = rows.is_some_and(|rows| rows.get().starts_with('['));
            self.usual_remarks = envelope.remarks().map(str::to_owned).collect();
        } else if let Some(json) = json.filter(|_| !envelope.says_end()) {
            let next = self.paginate.next.as_deref();
            let is_known =
                |remark: &str| Some(remark) == next || self.usual_remarks.iter().any(|usual| usual == remark);
            let has_excuse = self.number() > 1 && !envelope.remarks().all(is_known);
            let is_counted = matches!(self.paginate.kind, PaginateKind::Page | PaginateKind::Offset);
            let is_odd = rows.is_none() && !json.get().starts_with(['{', '[']) || is_stray && !envelope.is_empty();
            if has_excuse || is_odd || is_counted && envelope.more_flag().is_some() {
                let said = reply::quoted(body, context);
                return Err(Error::new(format!("the reply has no rows, and does not read as the end of them: {said}")));
            }
        }
        Ok(Content { json, rows, envelope, has_rows: !is_blank })
    }

    pub fn turn(&mut self, page: &Page, content: &Content<'_>, rows: u64) -> Result<()> {
        let link = |link: &str| {
            joined(&page.url, link).ok_or_else(|| Error::new("the link to the next page is not an HTTP URL"))
        };
        self.next = match self.paginate.kind {
            PaginateKind::Link => next_link(&page.headers).as_deref().map(link).transpose()?,
            PaginateKind::NextUrl => self.next_value(page, content)?.as_deref().map(link).transpose()?,
            PaginateKind::Token => self.next_value(page, content)?.map(|token| self.with_param(&token)),
            PaginateKind::Page | PaginateKind::Offset if rows == 0 => None,
            PaginateKind::Page | PaginateKind::Offset => {
                self.check_rows_differ(page, content)?;
                self.counter += if self.paginate.kind == PaginateKind::Page { 1 } else { rows };
                Some(self.with_param(&self.counter.to_string()))
            }
        };
        let Some(next) = &self.next else { return self.check_is_last(page, content) };
        if !self.asked.insert(xxh3_64(next.as_str().as_bytes())) {
            let what = if self.paginate.kind == PaginateKind::Token { "token" } else { "URL" };
            return Err(Error::new(format!(
                "the API repeats the {what} of an earlier page, so paging would never end"
            )));
        }
        if self.asked.len() > MAX_PAGES {
            return Err(Error::new(format!("there are more pages than the limit of {MAX_PAGES}")));
        }
        Ok(())
    }

    /// Adds what the source's own URL has in its query, such as a key, to a link that stays on that server.
    pub fn keep_query(&mut self, base: &Url) {
        let Some(next) = self.next.as_mut().filter(|next| next.origin() == base.origin()) else { return };
        for (name, value) in base.query_pairs() {
            if next.query_pairs().all(|(own, _)| own != name) {
                next.query_pairs_mut().append_pair(&name, &value);
            }
        }
    }

    fn param(&self) -> &str {
        let usual = if self.paginate.kind == PaginateKind::Offset { "offset" } else { "page" };
        self.paginate.param.as_deref().unwrap_or(usual)
    }

    fn with_param(&self, value: &str) -> Url {
        let is_other = |pair: &&str| form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| name != self.param());
        let own = format!("{}={}", percent_encoded(self.param()), percent_encoded(value));
        let others = self.first.query().unwrap_or_default().split('&').filter(is_other);
        let mut url = self.first.clone();
        url.set_query(Some(&others.chain([own.as_str()]).collect::<Vec<_>>().join("&")));
        url
    }

    /// Fails where the first page is also the last only because the way to the next is looked for in the wrong place.
    fn check_is_last(&self, page: &Page, Content { json, envelope, .. }: &Content<'_>) -> Result<()> {
        let place = self.paginate.next.as_deref().unwrap_or_default();
        let (problem, is_there) = match self.paginate.kind {
            _ if self.number() > 1 => return Ok(()),
            PaginateKind::Page | PaginateKind::Offset => return Ok(()),
            PaginateKind::Link => {
                ("the reply has no `Link` header to a next page".to_owned(), page.headers.contains_key(LINK))
            }
            PaginateKind::NextUrl | PaginateKind::Token => (
                format!("`next` is {place}, where the reply has nothing"),
                json.and_then(|json| pointer::find(json, place)).is_some(),
            ),
        };
        let link = envelope.link(&page.url);
        let signs = match envelope.more_flag() {
            None if is_there || link.is_none() => return Ok(()),
            flag => flag.into_iter().chain(link),
        };
        // Without the link's value, which may hold a secret that would not be recognised once it is cut short.
        let signs: Vec<String> = signs
            .map(|sign| format!("{} is {}", sign.pointer, if sign.json == "true" { "true" } else { "filled" }))
            .collect();
        Err(Error::new(format!("{problem}, but more rows are to come: {}; mend `paginate`", signs.join(", and "))))
    }

    fn next_value(&self, page: &Page, content: &Content<'_>) -> Result<Option<String>> {
        let place = self.paginate.next.as_deref().unwrap_or_default();
        if content.json.is_none() && page.status != StatusCode::NO_CONTENT {
            return Err(Error::new(format!("`next` is {place}, but the reply is not one JSON value")));
        }
        match content.json.and_then(|json| pointer::find(json, place)).map_or("null", RawValue::get) {
            "null" | "false" | "\"\"" => Ok(None),
            json if json.starts_with(['{', '[', 't']) => {
                Err(Error::new(format!("`next` is {place}, which leads to {} and not to text", excerpt(json))))
            }
            json => Ok(Some(serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()))),
        }
    }

    fn check_rows_differ(&mut self, page: &Page, content: &Content<'_>) -> Result<()> {
        let rows = xxh3_64(content.rows.map_or(page.body.as_str(), RawValue::get).as_bytes());
        if self.last_rows.replace(rows) == Some(rows) {
            return Err(Error::new(format!(
                "the API repeats the rows of the page before, so it seems to ignore `{}`; set `paginate.param`",
                self.param()
            )));
        }
        Ok(())
    }
}

/// A URL may hold commas and semicolons, so links are told apart by their angle brackets.
fn next_link(headers: &HeaderMap) -> Option<String> {
    let is_next = |attribute: &str| {
        attribute.split_once('=').is_some_and(|(name, relations)| {
            name.trim().eq_ignore_ascii_case("rel")
                && relations.split(['"', ' ', ',']).any(|relation| relation.eq_ignore_ascii_case("next"))
        })
    };
    headers.get_all(LINK).iter().find_map(|header| {
        let header = String::from_utf8_lossy(header.as_bytes());
        let mut links = header.split('<').filter_map(|link| link.split_once('>'));
        links.find(|(_, attributes)| attributes.split(';').any(is_next)).map(|(url, _)| url.trim().to_owned())
    })
}
