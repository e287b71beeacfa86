//! Deleting a CI, and merging another into it.

use std::collections::BTreeSet;

use heddle_model::{BulkReport, Ci};
use leptos::prelude::*;

use super::{ci_link, graph_changed, in_one_line, label, value};
use crate::api;
use crate::components::*;
use crate::live::Live;
use crate::navigation::{EXPLORER, Navigator, Query, ci_href, with_query};

/// In a CI's address: the ID of the CI to merge into it, or [`CHOOSING`].
const MERGE: &str = "merge";
const CHOOSING: &str = "choose";
const MAX_CHOICES: u64 = 10;

pub fn merge_href(into: &str, from: &str) -> String {
    with_query(&ci_href(into), &[(MERGE, from.to_owned())])
}

fn outcome(bulk: &BulkReport, done: String) -> String {
    if bulk.status.has_ended() { done } else { format!("It waits in DataIn's queue, as bulk #{}.", bulk.id) }
}

#[component]
pub fn CiActions(id: String, task: Task) -> impl IntoView {
    let (prompts, navigator, choose) = (Prompts::get(), Navigator::get(), merge_href(&id, CHOOSING));
    let title = format!("Delete the CI {id}?");
    let on_yes = Callback::new(move |()| {
        let done = format!("Deleted {id}.");
        task.attempt(api::delete_ci(id.clone()), move |bulk| {
            prompts.tell(outcome(&bulk, done));
            navigator.replace(EXPLORER);
        });
    });
    let ask = move |_| {
        let consequence = "Its relationships go with it, and the CIs at their other ends stay. \
                           A feed that still has it makes it anew.";
        prompts.ask(Question { title: title.clone(), consequence, yes: "Delete CI", no: "Keep it", on_yes });
    };
    view! {
        <div class="actions" data-for="operator">
            <a class="button" href=choose>"Merge…"</a>
            <button type="button" aria-disabled=move || task.aria_busy() on:click=ask>"Delete"</button>
        </div>
    }
}

#[component]
pub fn Merging(ci: Memo<Option<Ci>>, task: Task) -> impl IntoView {
    let query = Query::url();
    keyed(
        move || query.get(MERGE),
        move |from| match (from.as_str(), ci.get()) {
            ("", _) | (_, None) => ().into_any(),
            (CHOOSING, Some(own)) => view! { <Card title="Merge"><Choices own/></Card> }.into_any(),
            (_, Some(_)) => view! { <Card title="Merge"><Comparison ci from task/></Card> }.into_any(),
        },
    )
}

/// The other CIs of its type, at first those of its name.
#[component]
fn Choices(own: Ci) -> impl IntoView {
    let (live, query) = (Live::get(), Query::default());
    query.set(&[("search", &label(&own, live))]);
    let Ci { id, kind, .. } = own;
    let found = fetch(move || {
        api::cis([vec![("type", kind.clone()), ("search", query.get("search"))], query.paging(MAX_CHOICES)].concat())
    });
    let total = found.total();
    let choices = found.view(move |page| {
        let line = |other: &Ci| {
            let href = merge_href(&id, &other.id);
            view! { <li><a href=href>{label(other, live)}" "{soft(&other.id)}</a>{soft(in_one_line(&other.attributes))}</li> }
        };
        match Vec::from_iter(page.items.iter().filter(|other| other.id != id).map(line)) {
            lines if lines.is_empty() => empty("No other CI of this type matches."),
            lines => view! { <ul class="lines">{lines}</ul> }.into_any(),
        }
    });
    view! {
        <div class="toolbar"><Search query label="Search for the other CI"/></div>
        {choices}
        <Pager query total page_rows=MAX_CHOICES/>
    }
}

#[component]
fn Comparison(ci: Memo<Option<Ci>>, from: String, task: Task) -> impl IntoView {
    let (prompts, navigator, changed) = (Prompts::get(), Navigator::get(), graph_changed());
    let into = ci.get_untracked().map(|ci| ci.id).unwrap_or_default();
    let (back, swap, title) = (ci_href(&into), merge_href(&from, &into), format!("Merge {from} into {into}?"));
    let from = StoredValue::new(from);
    let other = fetch(move || {
        changed.track();
        api::ci(from.get_value())
    });
    let on_yes = Callback::new(move |()| {
        let (done, back) = (format!("Merged {}.", from.get_value()), ci_href(&into));
        task.attempt(api::merge_ci(into.clone(), from.get_value()), move |bulk| {
            prompts.tell(outcome(&bulk, done));
            navigator.replace(&back);
        });
    });
    let ask = move |_| {
        let consequence = "This CI gets the other's relationships, and the attributes that it lacks. \
                           The other is deleted for good.";
        prompts.ask(Question { title: title.clone(), consequence, yes: "Merge CIs", no: "Keep both", on_yes });
    };
    view! {
        {other.view(move |other| ci.get().map(|own| side_by_side(&own, other)))}
        <div class="actions beneath">
            <a class="button quiet" href=back>"Close"</a>
            <a class="button" href=swap>"Keep the other instead"</a>
            <button type="button" class="primary" data-for="operator" aria-disabled=move || task.aria_busy() on:click=ask>"Merge"</button>
        </div>
    }
}

fn side_by_side(own: &Ci, other: &Ci) -> AnyView {
    let line = |name: &String| {
        let [kept, given] = [own, other].map(|ci| ci.attributes.get(name).map(value));
        let is_lost = kept.is_some() && kept != given;
        let given = given.map(|text| if is_lost { view! { <del>{text}</del> }.into_any() } else { text.into_any() });
        view! { <tr><td>{name.clone()}</td><td class="prose">{kept}</td><td class="prose">{given}</td></tr> }
    };
    let lines = BTreeSet::from_iter(own.attributes.keys().chain(other.attributes.keys())).into_iter().map(line);
    let (lines, link) = (lines.collect_view(), ci_link(&other.id));
    view! {
        <Scroll label="The two CIs">
            <thead><tr><th>"Attribute"</th><th>"This CI, which stays"</th><th>{link}", which goes"</th></tr></thead>
            <tbody>{lines}</tbody>
        </Scroll>
    }
    .into_any()
}
