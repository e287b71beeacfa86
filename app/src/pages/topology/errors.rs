//! The items that DataIn has refused.

use heddle_model::{ItemError, ItemFault};
use leptos::prelude::*;

use super::ci_link;
use super::mending::merge_href;
use crate::api::{self, ErrorsOf};
use crate::components::{Pager, Scroll, empty, fetch, sentence};
use crate::format::{capitalised, count};
use crate::navigation::{Query, bulk_href};
use crate::timing::follow;

const PAGE_ROWS: u64 = 10;

fn fault(reason: ItemFault) -> &'static str {
    match reason {
        ItemFault::Malformed => "Malformed",
        ItemFault::TooLarge => "Too large",
        ItemFault::CreateWithId => "Create with an ID",
        ItemFault::UnknownType => "Unknown type",
        ItemFault::MissingIdentification => "Not identifiable",
        ItemFault::Ambiguous => "Ambiguous",
        ItemFault::NotFound => "Not found",
        ItemFault::Conflict => "Conflict",
        ItemFault::DanglingEnd => "Dangling end",
        ItemFault::GroupTooLarge => "Group too large",
    }
}

fn place(error: &ItemError) -> String {
    let line = error.line.filter(|_| error.file.is_some()).map(|line| format!("line {}", count(line)));
    let within = line.or_else(|| error.row.map(|row| format!("row {}", count(row))));
    Vec::from_iter(error.file.clone().into_iter().chain(within)).join(", ")
}

/// The place in the bulk means something only to a sender who has not numbered the rows.
fn item(error: &ItemError) -> Option<String> {
    error.handle.clone().or_else(|| error.item.clone().filter(|_| error.row.is_none()))
}

fn matches(ids: &[String]) -> Option<AnyView> {
    let [first, second, ..] = ids else { return None };
    let links = ids.iter().map(|id| ci_link(id)).collect_view();
    let merge = view! { <a class="button" data-for="operator" href=merge_href(first, second)>"Compare and merge"</a> };
    Some(view! { <p class="matches">{links}{merge}</p> }.into_any())
}

/// Asks again whenever `expected`, the number of errors, changes.
#[component]
pub fn ItemErrors(of: ErrorsOf, expected: Memo<u64>) -> impl IntoView {
    let (query, names_bulks) = (Query::default(), matches!(of, ErrorsOf::Run(_)));
    let page = fetch(move || {
        follow(expected);
        api::item_errors(of, query.paging(PAGE_ROWS))
    });
    let line = move |error: &ItemError| {
        let bulk = error.bulk;
        view! {
            <tr>
                {names_bulks.then(|| view! { <td><a href=bulk_href(bulk)>"Bulk #"{bulk}</a></td> })}
                <td class="datum">{place(error)}</td>
                <td><code>{item(error)}</code></td>
                <td>{fault(error.reason)}</td>
                <td class="prose all">{sentence(&capitalised(&error.message))}{matches(&error.matches)}</td>
            </tr>
        }
    };
    let table = page.view(move |page| {
        if page.items.is_empty() {
            return empty("The log no longer has these errors.");
        }
        let lines = page.items.iter().map(line).collect_view();
        view! {
            <Scroll label="Item errors">
                <thead>
                    <tr>
                        {names_bulks.then(|| view! { <th>"In"</th> })}
                        <th>"From"</th><th>"Item"</th><th>"Fault"</th><th>"Message"</th>
                    </tr>
                </thead>
                <tbody>{lines}</tbody>
            </Scroll>
        }
        .into_any()
    });
    let total = page.total();
    view! { {table}<Pager query total page_rows=PAGE_ROWS/> }
}
