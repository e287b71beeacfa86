//! Finds the URL of each page from the one before it. It does no I/O.

use std::collections::HashSet;

use heddle_model::{Paginate, PaginateKind};
use reqwest::header::{HeaderMap, LINK};
use serde_json::value::RawValue;
use url::{Url, form_urlencoded};
use xxhash_rust::xxh3::xxh3_64;

use super::joined;
use crate::error::{Error, Result, excerpt};
use crate::expand::percent_encoded;
use crate::pointer;

const MAX_PAGES: usize = 1_000_000;

pub(super) struct Page {
    /// After any redirects.
    pub url: Url,
    pub headers: HeaderMap,
    pub is_html: bool,
    pub body: Vec<u8>,
}

impl Page {
    fn at(&self, place: &str) -> Option<&RawValue> {
        pointer::find(
            serde_json::from_slice(self.body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&self.body)).ok()?,
            place,
        )
    }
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

    /// Whether a page has nothing where its rows would be. On the first page, a missing key is a mistake in `rows`.
    pub fn is_blank(&self, page: &Page) -> bool {
        match page.at(&self.rows_pointer) {
            Some(rows) => rows.get() == "null",
            None => page.body.trim_ascii().is_empty() || self.number() > 1 && page.at("").is_some(),
        }
    }

    pub fn turn(&mut self, page: &Page, rows: u64) -> Result<()> {
        let link = |link: &str| {
            joined(&page.url, link).ok_or_else(|| Error::new("the link to the next page is not an HTTP URL"))
        };
        self.next = match self.paginate.kind {
            PaginateKind::Link => next_link(&page.headers).as_deref().map(link).transpose()?,
            PaginateKind::NextUrl => self.next_value(page)?.as_deref().map(link).transpose()?,
            PaginateKind::Token => self.next_value(page)?.map(|token| self.with_param(&token)),
            PaginateKind::Page | PaginateKind::Offset if rows == 0 => None,
            PaginateKind::Page | PaginateKind::Offset => {
                self.check_rows_differ(page)?;
                self.counter += if self.paginate.kind == PaginateKind::Page { 1 } else { rows };
                Some(self.with_param(&self.counter.to_string()))
            }
        };
        let Some(next) = &self.next else { return Ok(()) };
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

    fn next_value(&self, page: &Page) -> Result<Option<String>> {
        let place = self.paginate.next.as_deref().unwrap_or_default();
        match page.at(place).map_or("null", RawValue::get) {
            "null" | "false" | "\"\"" => Ok(None),
            json if json.starts_with(['{', '[', 't']) => {
                Err(Error::new(format!("`next` is {place}, which leads to {} and not to text", excerpt(json))))
            }
            json => Ok(Some(serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()))),
        }
    }

    fn check_rows_differ(&mut self, page: &Page) -> Result<()> {
        let rows = xxh3_64(page.at(&self.rows_pointer).map_or(&page.body[..], |rows| rows.get().as_bytes()));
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
