//! One run: on a page of its own, or inside the editor of its trigger or pipeline.

use heddle_model::{CursorAnswer, Kind, RunId, RunStatus};
use leptos::prelude::*;

use super::actions::{CursorAnswers, RunActions};
use super::elements::{ElementList, WaitingList};
use super::failed_rows::FailedRows;
use super::followed::Followed;
use super::history::{cause, run_length};
use super::log::Log;
use super::row_progress::RowProgress;
use super::summary::Summary;
use super::timeline::Timeline;
use crate::components::*;
use crate::form::{Editor, focus_soon};
use crate::format;
use crate::navigation::{Query, object_href, run_href};
use crate::pages::topology::SentChanges;
use crate::pages::tuning::Why;

pub fn run_page(id: String) -> impl IntoView {
    match id.parse() {
        Ok(id) => view! { <div class="page"><RunView id is_page=true/></div> }.into_any(),
        Err(_) => view! { <div class="page"><Missing what="run" back="runs"/></div> }.into_any(),
    }
}

#[component]
pub fn RunView(
    id: RunId,
    #[prop(optional)] is_page: bool,
    /// The pipeline editor that it stands in, which has room for its rows only.
    #[prop(optional)]
    editor: Option<Editor>,
) -> impl IntoView {
    let followed = Followed::new(id);
    let is_missing = move || is_page && followed.fetched.problem().is_some_and(|problem| problem.status == 404);
    view! {
        <Show when=move || !is_missing() fallback=|| view! { <Missing what="run" back="runs"/> }>
            {followed.fetched.once_loaded(move || view! { <Loaded followed is_page editor/> }.into_any())}
        </Show>
    }
}

#[component]
fn Loaded(followed: Followed, is_page: bool, editor: Option<Editor>) -> impl IntoView {
    let Followed { id, run, live, .. } = followed;
    let title = run.with_untracked(|run| {
        if !is_page {
            return view! { <h2>{run_link(run)}</h2> }.into_any();
        }
        set_title(&format!("{} #{id}", run.name()));
        let href = object_href(if run.trigger.is_some() { Kind::Triggers } else { Kind::Pipelines }, run.name());
        view! { <h1><a href=href>{run.name().to_owned()}</a>" "<span class="soft">"#"{id}</span></h1> }.into_any()
    });
    let timing = move || {
        let run = run.read();
        let rest = match (&*followed.forecast.read(), run.status.has_ended()) {
            (_, true) => format!("took {}", run_length(&run, live)),
            (Some((_, forecast)), _) => format!("about {} left", format::rough_length(forecast.length)),
            (None, _) => format!("{} so far", run_length(&run, live)),
        };
        format!("started {} by {}, {rest}", format::instant(run.created_at), cause(&run))
    };
    let notes = move || {
        let run = run.read();
        let note = |tone: &str, text: &str| view! { <p class=format!("note {tone}")>{sentence(text)}</p> };
        let params: Vec<String> = run.params.iter().map(|(name, value)| format!("`{name}` = {value}")).collect();
        let params = (!params.is_empty()).then(|| note("info", &format!("Run with {}", params.join(", "))));
        let warnings = run.warnings.iter().take(5).map(|warning| note("warn", warning));
        let stall = run.stalled.iter().map(|why| note("warn", why));
        stall.chain(warnings).chain(params).collect_view()
    };
    let error = move || {
        let error = run.read().error.clone()?;
        let mend = followed.elements(|all| {
            let (name, _) = error.split_once(": ")?;
            mend_link(live, Kind::Pipelines, name, all.get(name)?.field.as_ref()?)
        });
        Some(view! { <p class="note bad">{sentence(CursorAnswer::without_choices(&error))}" "{mend}</p> })
    };
    let repeated = run.read_untracked().repeats.map(|repeats| {
        let what = if repeats.failed_rows { "Repeats the failed rows of " } else { "Repeats " };
        view! { <p class="note info">{what}<a href=run_href(repeats.run)>"run #"{repeats.run}</a>"."</p> }
    });
    let backdated = run.with_untracked(|run| {
        let zone = live.config(|config| match &run.trigger {
            Some(trigger) => config.triggers.get(trigger)?.timezone.clone(),
            None => config.timezone_of(config.pipelines.get(run.name())?).map(str::to_owned),
        });
        let zone = zone.as_deref().unwrap_or("UTC");
        let time = format!("{} ({zone})", format::in_zone(run.scheduled_time, zone));
        let backfill = run.backfill.map(|id| {
            let href = format!("{}?tab=backfills", object_href(Kind::Triggers, run.name()));
            view! { ", as a part of "<a href=href>"backfill "{id}</a> }
        });
        run.backdated.then(|| view! { <p class="note info">"It runs for "{time}{backfill}"."</p> })
    });
    let job = run.read_untracked().job.clone().map(|job| {
        view! {
            <p class="note info">
                "Instance "{job.instance}" of the job "{link(Kind::Jobs, &job.name)}", on the collector "
                {link(Kind::Collectors, &job.collector)}". The job starts and stops it."
            </p>
        }
    });
    let has_tables = Memo::new(move |_| run.with(|run| run.pipeline.is_some() && run.elements.total > 1));
    let figures = move || match (has_tables.get(), run.read_untracked().pipeline.clone()) {
        (false, Some(element)) => view! { <RowProgress followed element/> }.into_any(),
        _ => view! { <Summary followed/> }.into_any(),
    };
    let verdict = move || {
        let is_equal = run.with(|run| run.verifies() && run.status == RunStatus::Succeeded);
        is_equal.then(|| view! { <p class="note info">"The destination has the same values as the origin."</p> })
    };
    let has_failed_rows = move || run.read().rows_failed != 0;
    view! {
        <header class="header">
            {title}
            <span role="status">{move || run_pill(&run.read())}</span>
            <span class="soft">{timing}</span>
            {job.is_none().then(|| view! { <RunActions followed editor/> })}
        </header>
        {error}
        {verdict}
        {notes}
        <CursorAnswers followed editor/>
        <Why run/>
        {repeated}
        {backdated}
        {job}
        {figures}
        <SentChanges run=id/>
        <Show when=has_failed_rows><FailedRows followed editor/></Show>
        <Show when=move || editor.is_none() || has_tables.get()><Course followed/></Show>
    }
}

/// What each element did, and when.
#[component]
fn Course(followed: Followed) -> impl IntoView {
    let run = followed.run;
    let (log_query, element) = (Query::default(), untrack(|| Query::url().get("element")));
    log_query.filter("element", &element);
    // The log is below the elements, so it has its place only once they have come.
    let has_elements = Memo::new(move |_| followed.has_elements());
    if location().hash().is_ok_and(|hash| hash == "#log") {
        Effect::new(move || {
            if has_elements.get() {
                focus_soon("#log select".to_owned());
            }
        });
    }
    view! {
        <Show when=move || followed.has_elements() fallback=|| view! { <Loading/> }>
            <Card title="Timeline"><Timeline followed/></Card>
            <Show when=move || run.read().elements.queued != 0>
                <Card title="Waiting"><WaitingList followed/></Card>
            </Show>
            <Card title="Elements"><ElementList followed log_query/></Card>
        </Show>
        <Card title="Log"><Log followed query=log_query/></Card>
    }
}
