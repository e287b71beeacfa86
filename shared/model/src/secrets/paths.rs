//! Secrets in the path of an HTTP source's URL, and in a pipeline's `path`.
//!
//! Nothing marks them as secrets, so there are two degrees. What is surely one reads back for nobody. What may be one
//! reads back only for those who could set it, and never shows in a log.

use std::ops::Range;

use super::{Credentials, MARKER, user_info};
use crate::Pipeline;
use crate::connectors::http;
use crate::keys::PackedTable;

/// Shorter text is not worth keeping secret.
const SHORTEST_BYTES: usize = 6;
const COMMON_SEGMENTS: [&str; 6] = ["services", "service", "webhook", "webhooks", "graphql", "public"];
const SECRET_ENDINGS: [&str; 12] =
    ["key", "token", "secret", "password", "passwd", "pwd", "pass", "sig", "signature", "auth", "credential", "appid"];
const HARMLESS_STARTS: [&str; 5] = ["sort", "order", "page", "project", "partition"];

/// How much is hidden.
#[derive(Clone, Copy, PartialEq)]
pub enum Hiding {
    Sure,
    /// Also what may be a secret.
    Possible,
}

/// Whether text reads as a token, and not as words, a version, a number or a date.
fn looks_generated(text: &str) -> bool {
    let is_plain = |run: &str| {
        let word = run.trim_end_matches(|c: char| c.is_ascii_digit());
        let (digits, capitals) = (run.len() - word.len(), word.bytes().filter(u8::is_ascii_uppercase).count());
        let is_version = run.len() <= 9 && run.starts_with('v') && run[1..].starts_with(|c: char| c.is_ascii_digit());
        let is_word = match capitals {
            0 => word.len() <= 15,
            all if all == word.len() => all <= 8,
            some => 4 * some <= word.len() + 2 && word.len() <= 32,
        };
        is_version
            || word.is_empty() && digits <= 10
            || is_word && digits <= 2 && !word.contains(|c: char| c.is_ascii_digit())
    };
    let is_date = text.as_bytes().get(..8).is_some_and(|start| start[4] == b'-' && start[7] == b'-');
    let runs = || text.split("%20").flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric()));
    text.len() >= SHORTEST_BYTES && !is_date && (!runs().all(is_plain) || text.to_ascii_lowercase().contains("secret"))
}

/// The place of each part between separators.
fn parts(text: &str, within: Range<usize>, separator: char) -> impl Iterator<Item = Range<usize>> {
    let mut at = within.start;
    text[within].split(separator).map(move |part| {
        let start = at;
        at += part.len() + 1;
        start..start + part.len()
    })
}

fn in_url(url: &str, hiding: Hiding) -> Vec<Range<usize>> {
    let host = user_info(url).map(|user| user.end).or(url.find("://").map(|at| at + 3)).unwrap_or(0);
    let end = url[host..].find(['?', '#']).map_or(url.len(), |at| host + at);
    let is_secret = |text: &str| {
        let may_be = hiding == Hiding::Possible && text.len() >= SHORTEST_BYTES && !COMMON_SEGMENTS.contains(&text);
        !text.contains("${") && (text == MARKER || may_be || looks_generated(text))
    };
    let mut found: Vec<_> = parts(url, host..end, '/').skip(1).filter(|place| is_secret(&url[place.clone()])).collect();
    if hiding == Hiding::Possible {
        let values = in_query(url, end).into_iter().map(|(_, value)| value);
        found.extend(values.filter(|value| !url[value.clone()].contains("${") && looks_generated(&url[value.clone()])));
    }
    found
}

/// The names and the places of the values in a query whose `?` is at `mark`.
fn in_query(text: &str, mark: usize) -> Vec<(&str, Range<usize>)> {
    let pair = |place: Range<usize>| {
        let (name, _) = text[place.clone()].split_once('=')?;
        Some((name, place.start + name.len() + 1..place.end))
    };
    parts(text, (mark + 1).min(text.len())..text.len(), '&').filter_map(pair).collect()
}

/// Of a template, with each byte of its tags turned into a brace, so that only what is sent as it is can be found.
fn without_tags(template: &str) -> String {
    let (mut plain, mut rest) = (String::new(), template);
    while let Some((start, close)) =
        [("{{", "}}"), ("{%", "%}")].iter().filter_map(|(open, close)| Some((rest.find(open)?, *close))).min()
    {
        let end = rest[start + 2..].find(close).map_or(rest.len(), |at| start + at + 4);
        plain.extend([&rest[..start], &"{".repeat(end - start)]);
        rest = &rest[end..];
    }
    plain + rest
}

fn in_template(template: &str, hiding: Hiding) -> Vec<Range<usize>> {
    let text = without_tags(template);
    let mark = text.find('?').unwrap_or(text.len());
    let segments = parts(&text, 0..mark, '/').map(|place| ("", place));
    let secret = |(name, place): (&str, Range<usize>)| {
        let (name, value) = (name.trim_matches('{').to_ascii_lowercase(), text[place.clone()].split('{').next()?);
        let is_named =
            SECRET_ENDINGS.iter().any(|ending| name.trim_end_matches('s').ends_with(ending.trim_end_matches('s')))
                && !HARMLESS_STARTS.iter().any(|start| name.starts_with(start));
        let is_secret =
            is_named && !value.is_empty() || value == MARKER || hiding == Hiding::Possible && looks_generated(value);
        is_secret.then(|| place.start..place.start + value.len())
    };
    segments.chain(in_query(&text, mark)).filter_map(secret).collect()
}

type Finder = fn(&str, Hiding) -> Vec<Range<usize>>;

fn hidden(text: &str, find: Finder, hiding: Hiding) -> String {
    let mut shown = text.to_owned();
    find(text, hiding).into_iter().rev().for_each(|place| shown.replace_range(place, MARKER));
    shown
}

/// Text with the secrets of `stored` in the place of its markers, if there are as many of each.
fn restored(text: &str, stored: &str, find: Finder) -> Option<String> {
    let markers: Vec<_> = find(text, Hiding::Sure).into_iter().filter(|place| text[place.clone()] == *MARKER).collect();
    let secrets = [Hiding::Sure, Hiding::Possible].map(|hiding| find(stored, hiding));
    let secrets = secrets.into_iter().find(|secrets| secrets.len() == markers.len())?;
    let mut whole = text.to_owned();
    for (marker, secret) in markers.into_iter().zip(secrets).rev() {
        whole.replace_range(marker, &stored[secret]);
    }
    Some(whole)
}

impl Credentials {
    fn http_url(&self) -> Option<&str> {
        self.url.as_deref().filter(|_| self.is_http)
    }

    pub(super) fn path_secrets(&self, hiding: Hiding) -> Vec<&str> {
        self.http_url()
            .map(|url| in_url(url, hiding).into_iter().map(|place| &url[place]).collect())
            .unwrap_or_default()
    }

    pub(super) fn hide_path(&mut self, hiding: Hiding) {
        if let Some(url) = self.http_url() {
            self.url = Some(hidden(url, in_url, hiding));
        }
    }

    /// Returns whether its path has no marker left.
    pub(super) fn restore_path(&mut self, stored: Option<&Self>) -> bool {
        let Some(url) = self.http_url().filter(|_| self.path_secrets(Hiding::Sure).contains(&MARKER)) else {
            return true;
        };
        let whole = stored.and_then(|stored| restored(url, stored.http_url()?, in_url));
        whole.map(|whole| self.url = Some(whole)).is_some()
    }
}

/// A `path` of a pipeline.
struct PathSlot<'a> {
    key: String,
    /// What it is for, and the source that it goes to.
    role: (&'static str, String),
    /// Tells two writes with the same path apart.
    body: Option<String>,
    path: &'a mut String,
}

impl Pipeline {
    fn path_slots(&mut self) -> Vec<PathSlot<'_>> {
        fn slot<'a>(
            key: String,
            role: (&'static str, String),
            body: Option<String>,
            keys: &'a mut PackedTable,
        ) -> Option<PathSlot<'a>> {
            let serde_json::Value::String(path) = keys.get_mut("path")? else { return None };
            Some(PathSlot { key, role, body, path })
        }
        let Self { from, steps, to, .. } = self;
        let mut slots =
            vec![slot("from.path".to_owned(), ("from", from.source.clone()), None, &mut from.connector_keys)];
        for (index, step) in steps.iter_mut().enumerate() {
            if let Some(lookup) = &mut step.lookup {
                let (role, into) = (("lookup", lookup.source.clone()), Some(lookup.into.clone()));
                slots.push(slot(format!("steps.{index}.lookup.path"), role, into, &mut lookup.connector_keys));
            }
            if let Some(each) = &mut step.each {
                let (key, role) = (format!("steps.{index}.each.path"), ("each", each.source.clone()));
                slots.push(each.request.path.as_mut().map(|path| PathSlot {
                    key,
                    role,
                    body: Some(each.into.clone()),
                    path,
                }));
            }
            if let Some(write) = &mut step.write {
                let (role, body) = (("write", write.source().to_owned()), write.keys::<http::Destination>().body);
                slots.push(slot(format!("steps.{index}.write.path"), role, body, &mut write.connector_keys));
            }
        }
        slots.push(slot("to.path".to_owned(), ("to", to.source().to_owned()), None, &mut to.connector_keys));
        slots.into_iter().flatten().collect()
    }

    /// All that may be a secret in its paths and its task.
    pub fn secrets(&self) -> Vec<&str> {
        let lookups = self.steps.iter().flat_map(|step| &step.lookup).map(|lookup| lookup.path());
        let writes = self.steps.iter().flat_map(|step| &step.write).map(|write| write.path());
        let lists = self.steps.iter().flat_map(|step| &step.each).map(|each| each.request.path.as_deref());
        let paths = [self.from.path(), self.to.path()].into_iter().chain(lookups).chain(lists).chain(writes).flatten();
        let in_paths = paths.flat_map(|path| in_template(path, Hiding::Possible).into_iter().map(|place| &path[place]));
        in_paths.chain(self.task.iter().flat_map(crate::Task::secrets)).collect()
    }

    /// A copy with [`MARKER`] in the place of each secret.
    pub fn redacted(&self, hiding: Hiding) -> Self {
        let mut copy = self.clone();
        copy.path_slots().into_iter().for_each(|slot| *slot.path = hidden(slot.path, in_template, hiding));
        copy.task.iter_mut().for_each(crate::Task::hide_secrets);
        copy
    }

    /// Puts the stored secrets in the place of each [`MARKER`], and returns the keys for which there is none.
    /// A secret follows its step through a reordering, and never goes to another source.
    pub fn restore_secrets(&mut self, stored: Option<&Self>) -> Vec<String> {
        if let Some(task) = &mut self.task {
            return task.restore_secrets(stored.and_then(|stored| stored.task.as_ref()));
        }
        let mut slots = self.path_slots();
        slots.retain(|slot| slot.path.contains(MARKER));
        let mut stored = stored.filter(|_| !slots.is_empty()).cloned().unwrap_or_default();
        let mut free = stored.path_slots();
        let is_same = |new: &PathSlot<'_>, old: &PathSlot<'_>| {
            [Hiding::Sure, Hiding::Possible].iter().any(|hiding| hidden(old.path, in_template, *hiding) == *new.path)
        };
        // First the paths that have not changed. An edited one takes what is left, if that leaves no doubt.
        for (needs_body, needs_path) in [(true, true), (false, true), (false, false)] {
            slots.retain_mut(|new| {
                let is_alike = |old: &PathSlot<'_>| {
                    old.role == new.role && (!needs_body || old.body == new.body) && (!needs_path || is_same(new, old))
                };
                let alike = free.iter().enumerate().filter(|(_, old)| is_alike(old));
                let mut found =
                    alike.filter_map(|(index, old)| Some((index, restored(new.path, old.path, in_template)?)));
                let Some((index, whole)) = found.next() else { return true };
                if !needs_body && found.any(|(_, other)| other != whole) {
                    return true;
                }
                free.remove(index);
                *new.path = whole;
                false
            });
        }
        slots.into_iter().map(|slot| slot.key).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_in_a_url_is_hidden_from_all_and_a_word_from_those_who_could_not_set_it() {
        for (url, sure, possible) in [
            (
                "https://api/rest/v1beta1/2026-01-31",
                "https://api/rest/v1beta1/2026-01-31",
                "https://api/rest/********/********",
            ),
            ("https://u:p@hooks/services/T01/aB3dE9xQ", "https://u:********@hooks/services/T01/********", ""),
            ("https://api/bot123:AAF-x_9/send", "https://api/********/send", ""),
            (
                "https://api/opensesame?code=9f8e7d6c",
                "https://api/opensesame?code=9f8e7d6c",
                "https://api/********?code=********",
            ),
            ("https://api/bot${TOKEN}", "https://api/bot${TOKEN}", ""),
        ] {
            let stored = Credentials { is_http: true, url: Some(url.into()), ..Credentials::default() };
            for (hiding, shown) in
                [(Hiding::Sure, sure), (Hiding::Possible, if possible.is_empty() { sure } else { possible })]
            {
                let mut saved = stored.redacted(hiding);
                assert_eq!(saved.url.as_deref(), Some(shown));
                assert!(saved.restore_secrets(Some(&stored)).is_empty() && saved == stored, "{url}");
            }
        }
    }

    #[test]
    fn only_what_a_template_sends_as_it_is_can_be_a_secret() {
        let path = "/a/9f8e7d6c/{{ a['x?key=1'] }}?author=ann&sort_key=id&since=2026-01-31T02:00:00Z&token={{ t }}&apiKey=k{% if c %}&pass=é{% endif %}";
        let found = |hiding| Vec::from_iter(in_template(path, hiding).into_iter().map(|place| &path[place]));
        assert_eq!((found(Hiding::Sure), found(Hiding::Possible)), (vec!["k", "é"], vec!["9f8e7d6c", "k", "é"]));
    }

    #[test]
    fn a_secret_follows_its_step_and_stays_with_its_source() {
        let pipeline = |writes: &[(&str, &str)]| -> Pipeline {
            let steps =
                Vec::from_iter(writes.iter().map(|(source, path)| json!({"write": {"source": source, "path": path}})));
            serde_json::from_value(json!({"steps": steps})).unwrap()
        };
        let stored = pipeline(&[("a", "/x?key=1"), ("a", "/y?key=2")]);
        let mut saved = pipeline(&[("a", "/z?n=1&key=********"), ("a", "/x?key=********")]);
        assert!(saved.restore_secrets(Some(&stored)).is_empty());
        assert_eq!(saved, pipeline(&[("a", "/z?n=1&key=2"), ("a", "/x?key=1")]));
        for unknown in [("b", "/x?key=********"), ("a", "/z?key=********")] {
            assert_eq!(pipeline(&[unknown]).restore_secrets(Some(&stored)), ["steps.0.write.path"]);
        }
    }
}
