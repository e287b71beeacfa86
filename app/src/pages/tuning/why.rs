//! Which limit cost a finished run the most time.

use heddle_model::{Advice, Change, Kind, Run, RunStatus, WAREHOUSE};
use leptos::prelude::*;

use crate::api;
use crate::components::{fetch, sentence};
use crate::navigation::object_href;

#[component]
pub fn Why(run: Memo<Run>) -> impl IntoView {
    let finished = Memo::new(move |_| {
        run.with(|run| {
            (run.job.is_none() && matches!(run.status, RunStatus::Succeeded | RunStatus::Failed)).then_some(run.id)
        })
    });
    let advice = fetch(move || {
        let request = finished.get().map(api::advice);
        async { if let Some(request) = request { request.await.map(Some) } else { Ok(None) } }
    });
    move || {
        let (Advice { limit, source, suggestion, message, .. }, trigger) =
            (advice.with(Clone::clone)??, run.read_untracked().trigger.clone());
        // A pipeline that nothing held up has nothing to be told.
        limit.map(drop).or(trigger.as_ref().map(drop))?;
        let changes = suggestion.map(|suggestion| suggestion.changes).unwrap_or_default();
        let is_of_source = matches!(changes[..], [] | [Change::ThreadsPerTrigger { .. } | Change::MaxThreads { .. }]);
        let place = match source.filter(|source| is_of_source && source != WAREHOUSE) {
            Some(source) => Some((Kind::Sources, source)),
            None => trigger.filter(|_| !changes.is_empty()).map(|trigger| (Kind::Triggers, trigger)),
        };
        let place = place.map(|(kind, name)| view! { " "<a href=object_href(kind, &name)>"Change it"</a> });
        let class = if limit.is_some() { "note warn" } else { "note plain" };
        Some(view! { <p class=class role="note" aria-label="Why it took this long">{sentence(&message)}{place}</p> })
    }
}
