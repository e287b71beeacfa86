//! Which limit cost a finished run the most time.

use heddle_model::{Advice, Kind, Run, RunStatus, WAREHOUSE};
use leptos::prelude::*;

use super::AdviceNote;
use crate::api;
use crate::components::fetch;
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
        let (advice, trigger): (Advice, _) = (advice.with(Clone::clone)??, run.read_untracked().trigger.clone());
        // A pipeline that nothing held up has nothing to be told.
        advice.limit.map(drop).or(trigger.as_ref().map(drop))?;
        let place = match (&advice.suggestion, advice.source.clone()) {
            (Some(_), _) => trigger.clone().map(|trigger| (Kind::Triggers, trigger)),
            (None, source) => source.filter(|source| source != WAREHOUSE).map(|source| (Kind::Sources, source)),
        };
        let place = place.map(|(kind, name)| view! { <a href=object_href(kind, &name)>"Change it"</a> });
        Some(view! { <AdviceNote advice trigger label="Why it took this long">{place}</AdviceNote> })
    }
}
