//! What a preview shows of a reply, and the keys that it suggests.

use heddle_connector::Context;
use heddle_formats::pointer;
use heddle_model::{Paginate, PaginateKind, ReplyOutline, ReplyPart};
use reqwest::header::HeaderMap;
use serde_json::value::RawValue;
use url::Url;

use crate::envelope::Envelope;
use crate::pages::next_link;

const MAX_PARTS: usize = 200;
/// Of one object, so that a wide row does not crowd out what follows it.
const MAX_MEMBERS: usize = 40;
const MAX_DEPTH: usize = 8;
const MAX_CHARS: usize = 80;

/// For the first reply only, and if that is JSON.
pub(crate) fn note_outline(body: &[u8], headers: &HeaderMap, url: &Url, context: &Context) {
    let Some(Ok(json)) = context.reply().get().is_none().then(|| serde_json::from_slice::<&RawValue>(body)) else {
        return;
    };
    let mut walk = Walk { parts: Vec::new(), rows: None, context };
    walk.add(json, String::new(), 0, false);
    let rows = walk.rows.map(|(pointer, _)| pointer);
    let paginate = paging(json, rows.as_deref().unwrap_or_default(), headers, url);
    _ = context.reply().set(ReplyOutline { parts: walk.parts, rows, paginate });
}

struct Walk<'a> {
    parts: Vec<ReplyPart>,
    /// The longest list of objects that is in no other list.
    rows: Option<(String, usize)>,
    context: &'a Context,
}

impl Walk<'_> {
    fn add(&mut self, json: &RawValue, at: String, depth: usize, is_in_list: bool) {
        if self.parts.len() == MAX_PARTS || depth > MAX_DEPTH {
            return;
        }
        let mut show = |value: String| self.parts.push(ReplyPart { pointer: self.context.scrub(&at), value });
        if let Some(members) = pointer::members(json.get()) {
            show(format!("{{{}}}", members.len()));
            for (key, value) in members.into_iter().take(MAX_MEMBERS) {
                self.add(value, format!("{at}{}", pointer::step(&key)), depth + 1, is_in_list);
            }
        } else if let Some(items) = pointer::items(json.get()) {
            show(format!("[{}]", items.len()));
            let Some(first) = items.first() else { return };
            if !is_in_list
                && first.get().starts_with('{')
                && self.rows.as_ref().is_none_or(|(_, most)| items.len() > *most)
            {
                self.rows = Some((at.clone(), items.len()));
            }
            self.add(first, format!("{at}/0"), depth + 1, true);
        } else {
            let text = self.context.scrub(json.get());
            show(heddle_model::clipped(&text, MAX_CHARS));
        }
    }
}

fn paging(json: &RawValue, rows: &str, headers: &HeaderMap, url: &Url) -> Option<Paginate> {
    let envelope = Envelope::of(json.get(), rows);
    let of_kind = |kind| Paginate {
        kind,
        more: envelope.any_more_flag().map(|flag| flag.pointer.clone()),
        ..Paginate::default()
    };
    let names = |name: &str| {
        pointer::find(json, &format!("/{name}")).is_some() || url.query_pairs().any(|(own, _)| own == name)
    };
    Some(match envelope.link(url) {
        _ if next_link(headers).is_some() => of_kind(PaginateKind::Link),
        Some(link)
            if link.json.starts_with("\"http") || link.json.starts_with("\"/") || link.json.starts_with("\"\\/") =>
        {
            Paginate { next: Some(link.pointer.clone()), ..of_kind(PaginateKind::NextUrl) }
        }
        Some(link) => {
            // As in `next_cursor` and `nextPageToken`.
            let key = link.pointer.rsplit('/').next().unwrap_or_default();
            let rest =
                key.strip_prefix("next").map(|rest| rest.trim_start_matches('_')).filter(|rest| !rest.is_empty());
            let param = rest.map_or(key.to_owned(), |rest| {
                rest.chars().enumerate().map(|(place, c)| if place == 0 { c.to_ascii_lowercase() } else { c }).collect()
            });
            Paginate { next: Some(link.pointer.clone()), param: Some(param), ..of_kind(PaginateKind::Token) }
        }
        None if names("offset") => of_kind(PaginateKind::Offset),
        None if names("page") => of_kind(PaginateKind::Page),
        None if envelope.more_flag().is_some() && pointer::find(json, &format!("{rows}/0/id")).is_some() => Paginate {
            next: Some("/id".into()),
            param: Some("starting_after".into()),
            ..of_kind(PaginateKind::LastRow)
        },
        None => return None,
    })
}
