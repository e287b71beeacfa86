//! What a JSON reply says around its rows: that the request has failed, or that more rows are to come.
//!
//! No standard says how, so this goes by the keys that APIs commonly use.

use std::collections::BTreeMap;

use heddle_formats::pointer;
use serde_json::value::RawValue;
use url::Url;

const MAX_DEPTH: usize = 4;

/// Keys are listed as [`plain`] spells them.
const SUCCESS_FLAGS: [&str; 3] = ["ok", "success", "succeeded"];
const ERROR_KEYS: [&str; 7] = ["error", "errors", "errormessage", "errormessages", "errorcode", "exception", "fault"];
const STATUS_KEYS: [&str; 5] = ["status", "statuscode", "code", "stat", "result"];
const MESSAGE_KEYS: [&str; 6] = ["message", "msg", "detail", "title", "errordescription", "reason"];
const MORE_FLAGS: [&str; 8] =
    ["hasmore", "more", "hasnext", "hasnextpage", "hasmoreresults", "hasmorepages", "moreresults", "istruncated"];
const END_FLAGS: [&str; 6] = ["islast", "islastpage", "last", "lastpage", "done", "endofstream"];
const LINK_KEYS: [&str; 6] = ["after", "cursor", "endcursor", "continuation", "continuationtoken", "odatanextlink"];
/// What follows `next` or `nextpage` in the key of a link.
const LINK_ENDINGS: [&str; 11] =
    ["", "url", "uri", "link", "href", "cursor", "token", "offset", "marker", "recordsurl", "continuationtoken"];

/// `has_more`, `hasMore` and `has-more` are one key.
fn plain(key: &str) -> String {
    key.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

fn is_filled(json: &str) -> bool {
    let inside = json.strip_prefix(['[', '{', '"']).and_then(|rest| rest.strip_suffix([']', '}', '"'])).unwrap_or(json);
    !matches!(inside.trim(), "" | "null" | "false" | "0" | "-1")
}

fn text(json: &str) -> String {
    serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())
}

/// A value of the reply, as JSON.
pub(crate) struct Member<'a> {
    pub pointer: String,
    key: String,
    pub json: &'a str,
}

impl Member<'_> {
    fn is_top(&self) -> bool {
        self.pointer.rfind('/') == Some(0)
    }

    fn is_any(&self, keys: &[&str]) -> bool {
        keys.contains(&self.key.as_str())
    }

    /// Whether it leaves no doubt that something has failed, whatever else the reply has.
    fn is_error(&self) -> bool {
        let is_count = self.json.starts_with(|c: char| c.is_ascii_digit());
        // Some APIs always send an `error`, and fill it with zeros or blanks.
        let says_something = || match serde_json::from_str::<BTreeMap<String, &RawValue>>(self.json) {
            Ok(inner) => inner.values().any(|value| is_filled(value.get()) && !is_praise(value.get())),
            Err(_) => is_filled(self.json) && !is_praise(self.json),
        };
        self.is_any(&SUCCESS_FLAGS) && self.json == "false" || self.is_any(&ERROR_KEYS) && !is_count && says_something()
    }

    /// Whether it is a status of failure. Beside rows it may describe their owner, so it counts only without them.
    fn is_bad_status(&self) -> bool {
        let status = text(self.json).to_ascii_lowercase();
        let is_bad = ["error", "fail", "failed", "failure"].contains(&status.as_str())
            || status.parse().is_ok_and(|code: u16| (400..600).contains(&code));
        self.is_any(&STATUS_KEYS) && is_bad
            || self.is_any(&ERROR_KEYS) && status.parse().is_ok_and(|code: u64| code > 0)
    }

    fn is_link(&self) -> bool {
        let is_next = |key: &str| {
            let ending = key.strip_prefix("nextpage").or(key.strip_prefix("next"));
            ending.is_some_and(|ending| LINK_ENDINGS.contains(&ending))
        };
        // As in `next: {href: ...}`.
        let in_next = self.pointer.rsplit('/').nth(1).is_some_and(|parent| is_next(&plain(parent)));
        self.is_any(&LINK_KEYS) || is_next(&self.key) || in_next
    }
}

fn is_praise(json: &str) -> bool {
    ["ok", "success", "succeeded", "none"].contains(&text(json).to_ascii_lowercase().as_str())
}

/// The members of a reply's objects, without its rows.
#[derive(Default)]
pub(crate) struct Envelope<'a> {
    members: Vec<Member<'a>>,
}

impl<'a> Envelope<'a> {
    /// `rows` is the pointer to what is left out. A reply that is no object has nothing.
    pub fn of(reply: &'a str, rows: &str) -> Self {
        let mut envelope = Self::default();
        envelope.add(reply.trim_start(), "", rows, 1);
        envelope
    }

    fn add(&mut self, json: &'a str, at: &str, rows: &str, depth: usize) {
        if depth > MAX_DEPTH || !json.starts_with('{') {
            return;
        }
        for (key, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(json).unwrap_or_default() {
            let pointer = format!("{at}{}", pointer::step(&key));
            if pointer == rows {
                continue;
            }
            self.add(value.get(), &pointer, rows, depth + 1);
            if !rows.strip_prefix(&pointer).is_some_and(|rest| rest.starts_with('/')) {
                self.members.push(Member { pointer, key: plain(&key), json: value.get() });
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// What says that the request has failed.
    pub fn failure(&self, has_rows: bool) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.is_top() && (member.is_error() || !has_rows && member.is_bad_status()))
    }

    /// Whether the reply tells of a failure and of nothing else, and so is no row.
    pub fn is_only_failure(&self) -> bool {
        let known = [&SUCCESS_FLAGS[..], &ERROR_KEYS, &STATUS_KEYS, &MESSAGE_KEYS].concat();
        self.failure(false).is_some() && self.members.iter().all(|member| !member.is_top() || member.is_any(&known))
    }

    /// The pointers of its outermost members that have text, such as an error message.
    pub fn remarks(&self) -> impl Iterator<Item = &str> {
        let is_remark =
            |member: &&Member<'_>| member.json.starts_with('"') && is_filled(member.json) && !is_praise(member.json);
        self.members.iter().filter(|member| member.is_top()).filter(is_remark).map(|member| member.pointer.as_str())
    }

    pub fn says_end(&self) -> bool {
        let has = |flags, json| self.members.iter().any(|member| member.is_any(flags) && member.json == json);
        has(&MORE_FLAGS, "false") || has(&END_FLAGS, "true")
    }

    /// One that is true on all pages but the last.
    pub fn any_more_flag(&self) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.is_any(&MORE_FLAGS) && matches!(member.json, "true" | "false"))
    }

    /// A flag that says that more rows are to come.
    pub fn more_flag(&self) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.is_any(&MORE_FLAGS) && member.json == "true")
    }

    /// What looks like the way to a next page, unless a flag says that there is none or it only echoes the request.
    pub fn link(&self, request: &Url) -> Option<&Member<'a>> {
        let is_echo = |member: &Member<'_>| {
            let value = text(member.json);
            request.query_pairs().any(|(_, asked)| asked == value) || request.join(&value).as_ref() == Ok(request)
        };
        let is_value = |member: &Member<'_>| !member.json.starts_with(['{', '[']) && is_filled(member.json);
        self.members.iter().find(|one| one.is_link() && is_value(one) && !is_echo(one)).filter(|_| !self.says_end())
    }
}

/// Whether a reply has an API's error where its rows should be. Beside rows, such keys may well be data.
pub(crate) fn is_failure_for_rows(reply: &RawValue, rows: &str) -> bool {
    let envelope = Envelope::of(reply.get(), rows);
    match rows {
        "" => envelope.is_only_failure(),
        _ => envelope.failure(false).is_some() && !pointer::find(reply, rows).is_some_and(has_rows),
    }
}

pub(crate) fn has_rows(rows: &RawValue) -> bool {
    let items = rows.get().strip_prefix('[').unwrap_or(rows.get());
    rows.get() != "null" && !items.trim_start().starts_with(']')
}

/// GraphQL has no status for too many requests, so Shopify and GitHub say it among the `errors` of a 200.
pub(crate) fn is_throttled(reply: &str) -> bool {
    const MAX_BYTES: usize = 16 << 10;
    let Some(Ok(reply)) = (reply.len() < MAX_BYTES).then(|| serde_json::from_str::<serde_json::Value>(reply)) else {
        return false;
    };
    let says_so = |error: &serde_json::Value| {
        error["extensions"]["code"] == "THROTTLED" || error["message"] == "Throttled" || error["type"] == "RATE_LIMITED"
    };
    reply["errors"].as_array().is_some_and(|errors| !errors.is_empty() && errors.iter().all(says_so))
}
