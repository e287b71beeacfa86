//! The search for CIs.

use heddle_model::{Ci, Kind};
use leptos::prelude::*;

use super::{counts, graph_changed, in_one_line, label};
use crate::api;
use crate::components::*;
use crate::format::{count, counted};
use crate::live::Live;
use crate::navigation::{Query, ci_href};

#[component]
pub fn ExplorerPage() -> impl IntoView {
    let (live, query, counts, changed) = (Live::get(), Query::url(), counts(), graph_changed());
    let filter = Memo::new(move |_| ["search", "type"].map(|key| (key, query.get(key).trim().to_owned())).to_vec());
    let page = fetch(move || {
        changed.track();
        api::cis([filter.get(), query.paging(PAGE_ROWS)].concat())
    });
    let tally = move || {
        counts.with(|counts| {
            let (cis, links) = (counts.cis.values().sum::<u64>(), counts.relationships.values().sum::<u64>());
            format!("{}, {}", counted(cis, "CI"), counted(links, "relationship"))
        })
    };
    let types = move || {
        let choice = |(kind, cis): (&String, &u64)| (kind.clone(), format!("{kind} ({})", count(*cis)));
        counts.with(|counts| counts.cis.iter().map(choice).collect()).unwrap_or_default()
    };
    let line = move |ci: &Ci| {
        view! {
            <tr>
                <td class="datum"><a href=ci_href(&ci.id)>{label(ci, live)}</a></td>
                <td>{ci.kind.clone()}</td>
                {datum("datum wide soft", Some(&in_one_line(&ci.attributes)))}
                <td class="soft"><code>{ci.id.clone()}</code></td>
            </tr>
        }
    };
    let table = page.view(move |page| match page.items.as_slice() {
        [] if filter.read().iter().any(|(_, value)| !value.is_empty()) => empty("No CI matches."),
        [] => view! {
            <p class="empty">
                "There is no CI yet. Describe a "<a href=Kind::CiTypes.table()>"CI type"</a>
                ", then write to the topology from a "<a href=Kind::Pipelines.table()>"pipeline"</a>"."
            </p>
        }
        .into_any(),
        cis => {
            let lines = cis.iter().map(line).collect_view();
            view! { <Scroll label="CIs">{headings(&["CI", "Type", "Attributes", "ID"])}<tbody>{lines}</tbody></Scroll> }
                .into_any()
        }
    });
    let total = page.total();
    view! {
        <div class="page">
            <Header title="Explorer"><span class="soft">{tally}</span></Header>
            <Card>
                <div class="toolbar">
                    <Search query label="Search by any value, or an ID"/>
                    <Narrow query key="type" label="Type" all="Any type" choices=types/>
                </div>
                {table}
                <Pager query total page_rows=PAGE_ROWS/>
            </Card>
        </div>
    }
}
