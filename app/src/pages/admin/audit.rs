//! The audit log: who changed or did what.

use heddle_model::AuditEntry;
use leptos::prelude::*;
use serde_json::{Value, json};

use crate::api;
use crate::components::*;
use crate::form::changes;
use crate::format::{self, capitalised};
use crate::live::Live;
use crate::navigation::Query;

#[component]
pub fn AuditPage() -> impl IntoView {
    let (live, query) = (Live::get(), Query::url());
    let page = fetch(move || {
        live.stored.track();
        api::audit([vec![("search", query.get("search"))], query.paging(PAGE_ROWS)].concat())
    });
    let table = page.view(|page| match page.items.is_empty() {
        true => empty("Nothing matches the search."),
        false => {
            let (head, lines) =
                (headings(&["When", "Who", "Action", "Object", "Change"]), page.items.iter().map(line).collect_view());
            view! { <Scroll label="Audit log">{head}<tbody>{lines}</tbody></Scroll> }.into_any()
        }
    });
    let total = page.total();
    view! {
        <div class="page">
            <Header title="Audit Log"/>
            <Card>
                <div class="toolbar"><Search query label="Search users, actions and objects"/></div>
                {table}
                <Pager query total page_rows=PAGE_ROWS/>
            </Card>
        </div>
    }
}

fn line(entry: &AuditEntry) -> AnyView {
    let [before, after] =
        [&entry.before, &entry.after].map(|state| if state.is_null() { json!({}) } else { state.clone() });
    let shown =
        |value: &Value| (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    let changed = changes(&before, &after);
    let lines = changed.iter().filter(|change| !(change.value_in(&before).is_null() && change.value_in(&after).is_null())).map(|change| {
        let [old, new] = [&before, &after].map(|state| shown(change.value_in(state)));
        view! { <p><code>{change.key()}</code>" "{old.map(|old| view! { <del>{old}</del>" " })}{new.map(|new| view! { <ins>{new}</ins> })}</p> }
    });
    let is_hidden = changed.is_empty()
        && entry.action == "update"
        && !entry.refused
        && after.to_string().contains(heddle_model::secrets::MARKER);
    view! {
        <tr>
            <td>{format::instant(entry.time)}</td>
            <td class="datum">{entry.user.clone()}</td>
            <td>{capitalised(&entry.action)}" "{entry.refused.then(|| pill("bad", "✕", "Refused"))}</td>
            <td class="datum">{entry.object.clone()}</td>
            <td class="prose">{lines.collect_view()}{is_hidden.then(|| soft("A secret"))}</td>
        </tr>
    }
    .into_any()
}
