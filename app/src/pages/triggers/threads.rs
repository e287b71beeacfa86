//! Total against Max, worked out by the engine as the user types.

use heddle_engine::{plan, retune};
use heddle_model::{Kind, SourcePlan, ThreadPlan};
use leptos::prelude::*;

use crate::api;
use crate::components::*;
use crate::form::Editor;
use crate::format::{count, counted};
use crate::live::Live;

/// A longer sum is not spelt out.
const MAX_TERMS: usize = 6;

#[component]
pub fn Threads(editor: Editor, tabs: Tabs) -> impl IntoView {
    let (live, fixed) = (Live::get(), Memo::new(move |_| plan(&editor.outcome.read(), &editor.name.read())));
    let has_auto = Memo::new(move |_| fixed.read().sources.iter().any(|source| source.auto));
    let tunings = fetch(move || {
        let request = has_auto.get().then(|| (live.tuned.track(), api::tunings(Kind::Sources, String::new())));
        async { if let Some((_, request)) = request { Ok(request.await?.items) } else { Ok(Vec::new()) } }
    });
    let plan = Memo::new(move |_| {
        let (mut plan, all) = (fixed.get(), tunings.with(Vec::clone).unwrap_or_default());
        let own = all.into_iter().filter(|tuning| tuning.of.within == *editor.name.read());
        retune(&mut plan, &own.filter_map(|tuning| Some((tuning.of.name.clone(), tuning.remembered()?))).collect());
        plan
    });
    let is_max_wrong =
        move || editor.draft.found.read().iter().any(|problem| problem.is_within("max_concurrent_threads"));
    let content = move || {
        let plan = plan.read();
        if editor.is_new {
            return empty("Save the trigger, then add pipelines to it as elements.");
        } else if plan.sources.is_empty() {
            return view! {
                <p class="empty">"This trigger has no elements. "<a href=tabs.href("elements")>"Add some"</a></p>
            }
            .into_any();
        }
        let rows = plan.sources.iter().map(row).collect_view();
        let verdict = if is_max_wrong() {
            "Mend Max Concurrent Threads to see how many threads run.".into_any()
        } else {
            verdict(&plan)
        };
        view! {
            <Scroll label="Threads by data source">
                {headings(&["Data source", "Elements", "Threads per Trigger execution"])}
                <tbody>{rows}</tbody>
            </Scroll>
            <p class="note info" role="status">{verdict}</p>
        }
        .into_any()
    };
    view! { <Card title="Threads in a run">{content}</Card> }
}

fn row(source: &SourcePlan) -> AnyView {
    let blank = source.threads_per_trigger.is_none().then_some(" (blank)").or(source.auto.then_some(" (auto)"));
    let cap = source
        .max_threads
        .filter(|cap| *cap < source.threads())
        .map(|cap| format!(" (but its Max Threads is {})", count(cap)));
    view! {
        <tr>
            <td>{link(Kind::Sources, &source.source)}</td>
            <td>{count(source.elements)}</td>
            <td>{count(source.threads())}<small>{blank}{cap}</small></td>
        </tr>
    }
    .into_any()
}

fn verdict(plan: &ThreadPlan) -> AnyView {
    let terms: Vec<String> = plan.sources.iter().map(|source| count(source.threads())).collect();
    let sum = if (2..=MAX_TERMS).contains(&terms.len()) { format!("{} = ", terms.join(" + ")) } else { String::new() };
    let total = format!("Total {sum}{}", count(plan.total));
    let (comparison, rest) = match plan.max.map(u64::from) {
        None => (format!("{total} and Max is blank, which means unlimited"), ".".to_owned()),
        Some(max) if max < plan.total => (
            format!("{total} is above Max {}", count(max)),
            format!(" and {} {} by.", count(plan.standby), if plan.standby == 1 { "stands" } else { "stand" }),
        ),
        Some(max) if max == plan.total => (format!("{total} equals Max"), ".".to_owned()),
        Some(max) => {
            let limit = match plan.sources.as_slice() {
                [only] => format!(
                    ". The source {} is the limit: raise its Threads per Trigger execution to use more.",
                    only.source
                ),
                _ => ". The sources are the limit: raise their Threads per Trigger execution to use more.".to_owned(),
            };
            (format!("{total} is below Max {}", count(max)), limit)
        }
    };
    let running = format!("{} {}", counted(plan.threads, "thread"), if plan.threads == 1 { "runs" } else { "run" });
    let usable: u64 = plan
        .sources
        .iter()
        .map(|source| u64::from(source.threads().min(source.elements).min(source.max_threads.unwrap_or(u32::MAX))))
        .sum();
    let spare = (usable < plan.threads).then(|| format!(" These elements can keep at most {} busy.", count(usable)));
    view! { {comparison}", so "<strong>{running}</strong>{rest}{spare} }.into_any()
}
