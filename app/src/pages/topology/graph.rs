//! A CI between its neighbors. Every relationship leads from left to right, so nothing crosses or overlaps.

use heddle_model::{Ci, Kind, Neighbor};
use leptos::prelude::*;

use super::{counts, graph_changed, in_one_line, label};
use crate::api;
use crate::components::{Card, Narrow, Pager, colour, empty, fetch};
use crate::form::named_choices;
use crate::format::count;
use crate::live::Live;
use crate::navigation::{Query, ci_href};

const PAGE_ROWS: u64 = 12;
/// Names that differ only at their ends would look alike if they were cut short, so longer ones get taller rows.
const ONE_LINE_CHARS: usize = 18;

#[component]
pub fn Neighborhood(ci: Memo<Option<Ci>>) -> impl IntoView {
    let (live, query, counts, changed) = (Live::get(), Query::url(), counts(), graph_changed());
    let id = ci.get_untracked().map(|ci| ci.id).unwrap_or_default();
    let page = fetch(move || {
        changed.track();
        api::neighbors(id.clone(), [vec![("type", query.get("type"))], query.paging(PAGE_ROWS)].concat())
    });
    let types = move || counts.with(|counts| named_choices(counts.relationships.keys().cloned())).unwrap_or_default();
    let drawing = page.view(move |page| match &*ci.read() {
        Some(ci) if !page.items.is_empty() => graph(ci, &page.items, live),
        _ if query.get("type").is_empty() => empty("It has no relationships."),
        _ => empty("It has no relationship of this type."),
    });
    let total = page.total();
    view! {
        <Card title="Neighbors" aside=Signal::derive(move || count(total.get()))>
            <Show when=move || { types().len() > 1 }>
                <div class="toolbar">
                    <Narrow query key="type" label="Relationship" all="Any relationship" choices=types/>
                </div>
            </Show>
            {drawing}
            <Pager query total page_rows=PAGE_ROWS/>
        </Card>
    }
}

fn graph(centre: &Ci, neighbors: &[Neighbor], live: Live) -> AnyView {
    let (outgoing, incoming): (Vec<_>, Vec<_>) = neighbors.iter().partition(|one| one.relationship.from == centre.id);
    let rows = incoming.len().max(outgoing.len());
    let types = live.names(Kind::CiTypes);
    let class =
        |ci: &Ci| format!("node {}", colour(types.iter().position(|kind| *kind == ci.kind).unwrap_or_default()));
    let caption = |ci: &Ci| view! { <strong>{label(ci, live)}</strong>" "<small>{ci.kind.clone()}</small> };
    let side = |neighbors: &[&Neighbor], is_incoming: bool| {
        let line = |&Neighbor { relationship, ci }: &&Neighbor| {
            let node = view! { <a class=class(ci) title=label(ci, live) href=ci_href(&ci.id)>{caption(ci)}</a> };
            let attributes = Some(in_one_line(&relationship.attributes)).filter(|text| !text.is_empty());
            let edge = view! {
                <span class="edge" title=attributes.clone()>
                    <span>{relationship.kind.clone()}</span><span>{attributes.clone()}</span>
                </span>
            };
            if is_incoming {
                view! { <li>{node}{edge}</li> }.into_any()
            } else {
                view! { <li>{edge}{node}</li> }.into_any()
            }
        };
        let (class, label) = if is_incoming { ("incoming", "Lead to it") } else { ("outgoing", "It leads to") };
        view! { <ul class=class aria-label=label>{neighbors.iter().map(line).collect_view()}</ul> }
    };
    // From the middle of each row of a side to the middle of the drawing. The far end is at x = 0 or at 1.
    let fan = |nodes: usize, far: u8| {
        let (near, middle) = (1 - far, rows as f64 / 2.0);
        let curve = |nth: usize| {
            let y = middle + nth as f64 + 0.5 - nodes as f64 / 2.0;
            format!("M{far} {y}C.5 {y} .5 {middle} {near} {middle}")
        };
        view! {
            <svg viewBox=format!("0 0 1 {rows}") preserveAspectRatio="none" aria-hidden="true">
                <path d={(0..nodes).map(curve).collect::<String>()}/>
            </svg>
        }
    };
    let texts =
        neighbors.iter().flat_map(|one| [label(&one.ci, live), one.ci.kind.clone(), one.relationship.kind.clone()]);
    let has_long_names = texts.chain([label(centre, live)]).any(|text| text.chars().count() > ONE_LINE_CHARS);
    view! {
        <div class="graph" class:tall=has_long_names>
            {side(&incoming, true)}
            <div class="fan">{fan(incoming.len(), 0)}</div>
            <p class=format!("centre {}", class(centre))>{caption(centre)}</p>
            <div class="fan">{fan(outgoing.len(), 1)}</div>
            {side(&outgoing, false)}
        </div>
    }
    .into_any()
}
