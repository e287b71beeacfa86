//! Finds the request for each page from the one before it, and tells the last page from one that has failed. It does no I/O.

use std::collections::HashSet;

use heddle_connector::{Context, Param};
use heddle_formats::pointer;
use heddle_model::connectors::http::{PAGE, Request};
use heddle_model::{Paginate, PaginateKind};
use heddle_rows::{Error, Result, excerpt, percent_encoded};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, LINK};
use serde_json::value::RawValue;
use url::{Url, form_urlencoded};
use xxhash_rust::xxh3::xxh3_64;

use crate::api::joined;
use crate::envelope::{Envelope, has_rows};
use crate::reply;

const MAX_PAGES: usize = 1_000_000;

pub(crate) struct Page {
    /// After any redirects.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub is_html: bool,
    pub body: String,
}

/// What a page has.
pub(crate) struct Content<'a> {
    /// Nothing unless it is one JSON value.
    json: Option<&'a RawValue>,
    rows: Option<&'a RawValue>,
    envelope: Envelope<'a>,
    /// Whether it has anything where its rows would be.
    pub has_rows: bool,
}

/// What tells the request for one page from that for another.
#[derive(Clone, Debug)]
pub(crate) struct Turn {
    pub url: Url,
    /// Its token, number or offset.
    pub page: Param,
}

impl Turn {
    fn hash(&self) -> u64 {
        xxh3_64(format!("{} {:?}", self.url, self.page.text()).as_bytes())
    }
}

#[derive(Clone)]
pub(crate) struct Pages {
    paginate: Paginate,
    /// There is no `paginate`.
    is_single: bool,
    /// The request's body says which page is wanted, and its query does not.
    is_in_body: bool,
    /// The source's own URL.
    base: Url,
    rows_pointer: String,
    first: Url,
    next: Option<Turn>,
    /// The page number or the offset of `next`.
    counter: u64,
    /// A hash of each page that was asked for.
    asked: HashSet<u64>,
    /// A hash of the last page's rows.
    last_rows: Option<u64>,
    /// Whether the last page with rows had them as a list.
    had_list: bool,
    /// The [remarks](Envelope::remarks) of that page. On a page without rows, these are no sign of an error.
    usual_remarks: Vec<String>,
    /// The `more` of the page before was true.
    was_promised: bool,
}

impl Pages {
    pub fn new(request: &Request, base: &Url, first: Url) -> Self {
        let paginate = request.paginate.clone().unwrap_or_default();
        let mut pages = Self {
            paginate: paginate.clone(),
            is_single: request.paginate.is_none(),
            is_in_body: paginate.param.is_none() && request.body_has(PAGE),
            base: base.clone(),
            rows_pointer: request.rows.clone().unwrap_or_default(),
            next: Some(Turn { url: first.clone(), page: Param::Null }),
            first,
            counter: paginate.start.map_or((paginate.kind == PaginateKind::Page).into(), u64::from),
            asked: HashSet::new(),
            last_rows: None,
            had_list: false,
            usual_remarks: Vec::new(),
            was_promised: false,
        };
        if matches!(paginate.kind, PaginateKind::Page | PaginateKind::Offset) {
            pages.next = Some(pages.counted());
        }
        pages.asked.extend(pages.next.as_ref().map(Turn::hash));
        pages
    }

    pub fn turn(&self) -> Option<Turn> {
        self.next.clone()
    }

    pub fn is_single(&self) -> bool {
        self.is_single
    }

    /// Some APIs have no empty page after the last.
    pub fn ends_on(&self, error: &Error) -> bool {
        error.has_code(404) && self.paginate.kind == PaginateKind::Page && self.number() > 1
    }

    /// Of the page at [`Self::turn`], counted from 1.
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
            // GraphQL answers null for what it can no longer find.
            let is_promised = self.was_promised
                && self.paginate.more.as_ref().is_some_and(|flag| pointer::find(json, flag).is_none());
            let is_cut = rows.is_none() && (is_promised || self.is_in_body && place.starts_with("/data/"));
            if has_excuse || is_odd || is_cut || is_counted && envelope.more_flag().is_some() {
                let said = reply::quoted(body, context);
                return Err(Error::new(format!("the reply has no rows, and does not read as the end of them: {said}")));
            }
        }
        Ok(Content { json, rows, envelope, has_rows: !is_blank })
    }

    pub fn advance(&mut self, page: &Page, content: &Content<'_>, rows: u64) -> Result<()> {
        let more = self.more(content)?;
        self.was_promised = more == Some(true);
        let link = |link: &str| self.linked(page, link);
        self.next = match self.paginate.kind {
            _ if self.is_single || more == Some(false) => {
                self.next = None;
                return Ok(());
            }
            PaginateKind::Link => next_link(&page.headers).as_deref().map(link).transpose()?,
            PaginateKind::NextUrl => {
                self.next_value(page, content)?.and_then(|url| url.text()).as_deref().map(link).transpose()?
            }
            PaginateKind::Token => self.next_value(page, content)?.map(|token| self.turn_to(token)),
            PaginateKind::LastRow | PaginateKind::Page | PaginateKind::Offset if rows == 0 => None,
            PaginateKind::LastRow => Some(self.turn_to(self.of_last_row(content)?)),
            PaginateKind::Page | PaginateKind::Offset => {
                self.check_rows_differ(page, content)?;
                self.counter += if self.paginate.kind == PaginateKind::Page { 1 } else { rows };
                Some(self.counted())
            }
        };
        let Some(next) = &self.next else {
            return match self.paginate.more.as_ref().filter(|_| more.is_some()) {
                Some(flag) => {
                    Err(Error::new(format!("{flag} is true, but nothing leads to a next page; mend `paginate`")))
                }
                None => self.check_is_last(page, content),
            };
        };
        if !self.asked.insert(next.hash()) {
            let what = if self.paginate.kind.has_token() { "token" } else { "URL" };
            let message = format!("the API repeats the {what} of an earlier page, so paging would never end");
            return Err(Error::new(message));
        }
        if self.asked.len() > MAX_PAGES {
            return Err(Error::new(format!("there are more pages than the limit of {MAX_PAGES}")));
        }
        Ok(())
    }

    /// A link that stays on the source's server gets what the source's URL has in its query, such as a key.
    fn linked(&self, page: &Page, link: &str) -> Result<Turn> {
        let mut url =
            joined(&page.url, link).ok_or_else(|| Error::new("the link to the next page is not an HTTP URL"))?;
        for (name, value) in self.base.query_pairs() {
            if url.origin() == self.base.origin() && url.query_pairs().all(|(own, _)| own != name) {
                url.query_pairs_mut().append_pair(&name, &value);
            }
        }
        Ok(Turn { url, page: Param::Null })
    }

    /// Nothing if the page does not say, as some APIs leave out a flag that is false.
    fn more(&self, content: &Content<'_>) -> Result<Option<bool>> {
        let Some((place, json)) = self.paginate.more.as_deref().zip(content.json) else { return Ok(None) };
        match pointer::find(json, place).map_or("null", RawValue::get) {
            "null" => Ok(None),
            "true" | "\"true\"" | "1" => Ok(Some(true)),
            "false" | "\"false\"" | "0" => Ok(Some(false)),
            json => {
                Err(Error::new(format!("`more` is {place}, which leads to {} and not to true or false", excerpt(json))))
            }
        }
    }

    fn of_last_row(&self, content: &Content<'_>) -> Result<Param> {
        let place = self.paginate.next.as_deref().unwrap_or_default();
        let token = content.items().last().map(|row| token_at(row, place)).transpose()?.flatten();
        token.ok_or_else(|| Error::new(format!("`next` is {place}, where the last row has nothing")))
    }

    fn counted(&self) -> Turn {
        self.turn_to(Param::Integer(self.counter.cast_signed()))
    }

    fn turn_to(&self, page: Param) -> Turn {
        let url = if self.is_in_body { self.first.clone() } else { self.with_param(&page.text().unwrap_or_default()) };
        Turn { url, page }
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
            PaginateKind::Page | PaginateKind::Offset | PaginateKind::LastRow => return Ok(()),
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

    fn next_value(&self, page: &Page, content: &Content<'_>) -> Result<Option<Param>> {
        let place = self.paginate.next.as_deref().unwrap_or_default();
        if content.json.is_none() && page.status != StatusCode::NO_CONTENT {
            return Err(Error::new(format!("`next` is {place}, but the reply is not one JSON value")));
        }
        Ok(content.json.map(|json| token_at(json, place)).transpose()?.flatten())
    }

    fn check_rows_differ(&mut self, page: &Page, content: &Content<'_>) -> Result<()> {
        let rows = content.digest(page);
        if self.last_rows.replace(rows) == Some(rows) {
            return Err(Error::new(format!(
                "the API repeats the rows of the page before, so it seems to ignore `{}`; set `paginate.param`",
                self.param()
            )));
        }
        Ok(())
    }
}

impl<'a> Content<'a> {
    /// An object in the place of the list is one row.
    pub fn items(&self) -> Vec<&'a RawValue> {
        self.rows.filter(|_| self.has_rows).map_or(Vec::new(), |rows| pointer::items(rows.get()).unwrap_or(vec![rows]))
    }

    /// Whether `rows` leads nowhere, although the page should have some.
    pub fn is_misread(&self) -> bool {
        self.has_rows && self.rows.is_none()
    }

    /// Of its rows alone, since the rest may have a time or a new token.
    pub fn digest(&self, page: &Page) -> u64 {
        xxh3_64(self.rows.map_or(page.body.as_str(), RawValue::get).as_bytes())
    }

    /// What shows that it is not the last page.
    pub fn sign_of_more(&self, page: &Page) -> Option<String> {
        let in_body =
            self.envelope.more_flag().or_else(|| self.envelope.link(&page.url)).map(|sign| sign.pointer.clone());
        in_body.or(next_link(&page.headers).map(|_| "`Link` header".to_owned()))
    }
}

fn token_at(json: &RawValue, place: &str) -> Result<Option<Param>> {
    match pointer::find(json, place).map_or("null", RawValue::get) {
        "null" | "false" | "\"\"" => Ok(None),
        json if json.starts_with(['{', '[', 't']) => {
            Err(Error::new(format!("`next` is {place}, which leads to {} and not to text", excerpt(json))))
        }
        json => Ok(Some(serde_json::from_str(json).map_or_else(|_| Param::Decimal(json.to_owned()), Param::Text))),
    }
}

/// A URL may hold commas and semicolons, so links are told apart by their angle brackets.
pub(crate) fn next_link(headers: &HeaderMap) -> Option<String> {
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
