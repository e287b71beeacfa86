//! An API's first reply beside the rows of a preview. A click on a part of it sets the key that leads there.

use heddle_model::{PaginateKind, ReplyOutline, ReplyPart};
use leptos::prelude::*;
use serde_json::{Value, json};

use crate::form::{Draft, Editor};

/// What a click on a part sets, if anything: a purpose, and a key with its value.
fn choice(draft: Draft, part: &ReplyPart) -> Option<(&'static str, &'static str, Value)> {
    let (rows, at) = (draft.text("from.rows"), part.pointer.as_str());
    let paging = |kind: &str, next: &str, usual: Option<&str>| {
        let old = draft.get("from.paginate");
        let param = usual
            .filter(|_| !draft.text("from.body").contains("page"))
            .map(|usual| old["param"].as_str().unwrap_or(usual));
        let mut keys = json!({"kind": kind, "next": next, "param": param, "more": old["more"]});
        keys.as_object_mut()?.retain(|_, value| !value.is_null());
        Some(("The next page is found by this", "from.paginate", keys))
    };
    match (part.value.as_str(), at.strip_prefix(&format!("{rows}/0")).filter(|rest| rest.starts_with('/'))) {
        (value, None) if value.starts_with('[') && !at.contains("/0/") => {
            Some(("The rows are here", "from.rows", if at.is_empty() { Value::Null } else { at.into() }))
        }
        (value, _) if value.starts_with(['[', '{']) => None,
        ("true" | "false", None) if !draft.get("from.paginate").is_null() => {
            Some(("This says whether more is to come", "from.paginate.more", at.into()))
        }
        ("true" | "false", _) => None,
        (_, Some(in_row)) => paging("last_row", in_row, Some("starting_after")),
        _ if at.contains("/0/") => None,
        (value, None) if value.starts_with("\"http") || value.starts_with("\"/") => paging("next_url", at, None),
        (_, None) => paging("token", at, at.rsplit('/').next()),
    }
}

pub fn reply(editor: Editor, outline: &ReplyOutline, preview: Callback<()>) -> AnyView {
    let draft = editor.draft;
    let line = move |part: &ReplyPart| {
        let key = part.pointer.rsplit('/').next().filter(|key| !key.is_empty()).map(|key| format!("{key}: "));
        let text = key.unwrap_or_default() + &part.value;
        let content = match untrack(|| choice(draft, part)) {
            None => text.into_any(),
            Some((purpose, key, value)) => {
                let choose = move |_| {
                    draft.set(key, value.clone());
                    preview.run(());
                };
                view! { <button type="button" class="link" title=purpose disabled=draft.locked on:click=choose>{text}</button> }.into_any()
            }
        };
        view! { <li style:padding-left=format!("{}ch", 2 * part.pointer.matches('/').count())>{content}</li> }
    };
    let is_blank = |key| untrack(|| draft.get(key)).is_null();
    let rows = outline.rows.clone().filter(|rows| !rows.is_empty() && is_blank("from.rows"));
    let paginate = outline.paginate.clone().filter(|_| is_blank("from.paginate"));
    let way = paginate.as_ref().map(|paginate| match paginate.kind {
        PaginateKind::Link => "pages by the Link header",
        PaginateKind::NextUrl => "pages by a URL",
        PaginateKind::Token => "pages by a token",
        PaginateKind::LastRow => "pages by the last row",
        PaginateKind::Page => "numbered pages",
        PaginateKind::Offset => "pages by offset",
    });
    let found = Vec::from_iter(rows.iter().map(|rows| format!("its rows at {rows}")).chain(way.map(str::to_owned)))
        .join(", and ");
    let accept = move |_| {
        rows.iter().for_each(|rows| draft.set("from.rows", rows.as_str().into()));
        paginate.iter().for_each(|paginate| draft.set("from.paginate", json!(paginate)));
        preview.run(());
    };
    let suggestion = (!found.is_empty()).then(|| {
        view! {
            <p class="note info" data-for="operator">
                "The API seems to have "{found}". "<button type="button" disabled=draft.locked on:click=accept>"Use that"</button>
            </p>
        }
    });
    view! {
        {suggestion}
        <details class="reply" open>
            <summary>"The first reply "<small class="soft">"Click a list for the rows, or a value for the next page."</small></summary>
            <ul aria-label="The first reply" tabindex="0">{outline.parts.iter().map(line).collect_view()}</ul>
        </details>
    }
    .into_any()
}
