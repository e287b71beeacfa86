//! A trouble as every page shows it: what is wrong, since when, why, and what can be done.

use heddle_model::{AlertKind, Kind, RunId, TOPOLOGY, Trouble};
use leptos::prelude::*;

use super::{Prompts, Question, Task, ago, link, pill, sentence, soft};
use crate::api;
use crate::format::counted;
use crate::live::Live;
use crate::navigation::{RECONCILIATION, field_href, object_href, run_href, with_query};

pub const TROUBLES: &str = "troubles";
/// How many an object's own page shows.
const IN_A_BANNER: usize = 3;

pub fn trouble_label(trouble: &Trouble) -> String {
    let label = match trouble.event {
        AlertKind::RunFailed if trouble.kind == Kind::Triggers => "Aborted",
        AlertKind::RunFailed if !trouble.only_undelivered => "Failing",
        AlertKind::RunFailed | AlertKind::RowsFailed => {
            return format!("{} undelivered", counted(trouble.undelivered, "row"));
        }
        AlertKind::EventsFailed => return format!("{} undelivered", counted(trouble.undelivered, "event")),
        AlertKind::ItemsRefused => return format!("{} refused", counted(trouble.undelivered, "item")),
        AlertKind::Stale => "Stale",
        AlertKind::BackfillFailed => "Backfill failed",
        AlertKind::RunSlow => "Slow",
        AlertKind::Stalled => "Stalled",
        AlertKind::TriggerOverdue => "Overdue",
        AlertKind::CollectorOffline => "Offline",
        AlertKind::JobRed => "Job is red",
        AlertKind::GatewayFailed => "Failing",
        AlertKind::HealthCheckFailed => "No health reading",
        AlertKind::NotifierFailed => "Cannot deliver",
    };
    label.to_owned()
}

fn pill_of(troubles: &[Trouble], label: String) -> AnyView {
    let unseen = || troubles.iter().filter(|trouble| trouble.acknowledged.is_none());
    match unseen().map(|trouble| !matches!(trouble.event, AlertKind::RunSlow | AlertKind::TriggerOverdue)).max() {
        Some(true) => pill("bad", "!", label),
        Some(false) => pill("warn", "▲", label),
        None => pill("plain", "✓", format!("{label}, acknowledged")),
    }
}

pub fn trouble_pill(trouble: &Trouble) -> AnyView {
    pill_of(std::slice::from_ref(trouble), trouble_label(trouble))
}

/// Whether an object's status says the same, wherever that object is shown.
fn is_a_status(trouble: &Trouble) -> bool {
    use AlertKind::*;
    matches!(trouble.event, TriggerOverdue | CollectorOffline | JobRed | GatewayFailed | NotifierFailed)
}

/// An object's link, with a pill that leads to its troubles if it has any.
pub fn troubled_link(live: Live, kind: Kind, name: &str) -> AnyView {
    let mut troubles = live.board.troubles_of(kind, name);
    troubles.retain(|trouble| !is_a_status(trouble));
    let label = match troubles.as_slice() {
        [] => return link(kind, name),
        [only] if only.kind == kind => trouble_label(only),
        all => counted(all.len() as u64, "trouble"),
    };
    let href = with_query(TROUBLES, &[("of", kind.key(name))]);
    view! { {link(kind, name)}" "<a class="bare" href=href>{pill_of(&troubles, label)}</a> }.into_any()
}

/// The object that it is about, and the run that shows it.
pub fn trouble_links(Trouble { kind, name, run, .. }: &Trouble) -> AnyView {
    let object = match *kind == Kind::Sources && name == TOPOLOGY {
        true => view! { <a href=RECONCILIATION>"DataIn"</a> }.into_any(),
        false => link(*kind, name),
    };
    let run = run.map(|run| view! { " "<a class="soft" href=log_href(run, (*kind == Kind::Pipelines).then_some(name))>"run #"{run}</a> });
    view! { <span>{object}{run}</span> }.into_any()
}

/// A run's page, with the log narrowed to one element.
pub fn log_href(run: RunId, element: Option<&String>) -> String {
    with_query(&run_href(run), &[("element", element.cloned().unwrap_or_default())])
}

/// Leads to the field that an error names. One past a `source` is in the editor of that source.
pub fn mend_link(live: Live, kind: Kind, name: &str, field: &str) -> Option<AnyView> {
    let name = heddle_model::pipeline_name(name);
    let (kind, name, key) = match field.split_once(".source.") {
        Some((table, key)) => {
            let object = live.config(|config| config.object(kind, name))?;
            let source = object.pointer(&format!("/{}/source", table.replace('.', "/")))?.as_str()?;
            (Kind::Sources, source.to_owned(), key)
        }
        None => (kind, name.to_owned(), field),
    };
    let role = if kind.is_for_administrators() { "administrator" } else { "operator" };
    let label = format!("Mend {name} at {key}");
    Some(
        view! { <a class="button mend" data-for=role href=field_href(kind, &name, key) aria-label=label>"Mend"</a> }
            .into_any(),
    )
}

/// Asks, and then deletes the failed rows of `of`, such as `runs/7`, or of one element there.
pub fn discard_rows(
    task: Task,
    prompts: Prompts,
    of: String,
    element: String,
    then: impl Fn() + Copy + Send + Sync + 'static,
) {
    let on_yes = Callback::new(move |()| {
        task.attempt(api::discard_rows(of.clone(), element.clone()), move |count| {
            prompts.tell(format!("Discarded {}.", counted(count.rows, "row")));
            then();
        });
    });
    let consequence =
        "They are deleted for good, and never reach their destination. A run's page can download them first.";
    prompts.ask(Question {
        title: "Discard the failed rows?".to_owned(),
        consequence,
        yes: "Discard them",
        no: "Keep them",
        on_yes,
    });
}

pub fn trouble_words(trouble: &Trouble) -> AnyView {
    let seen = trouble.acknowledged.as_ref().map(|by| format!(" Acknowledged by {}.", by.user));
    let remedy = soft(trouble.remedy.clone() + &seen.unwrap_or_default());
    view! { <div class="detail"><p class="brief" title=trouble.cause.clone()>{sentence(&trouble.cause)}</p>{remedy}</div> }.into_any()
}

/// The buttons are made once, so that they keep the focus while the trouble changes.
pub fn trouble_actions(id: &str) -> AnyView {
    let (live, task, prompts, id) = (Live::get(), Task::new(), Prompts::get(), StoredValue::new(id.to_owned()));
    let trouble = Memo::new(move |_| live.board.troubles.read().get(&*id.read_value()).cloned());
    let is = move |test: fn(&Trouble) -> bool| trouble.read().as_ref().is_some_and(test);
    let is_seen = move || is(|trouble| trouble.acknowledged.is_some());
    let has_rows =
        move || is(|one| one.undelivered > 0 && matches!(one.event, AlertKind::RunFailed | AlertKind::RowsFailed));
    let mend =
        move || trouble.read().as_ref().and_then(|one| mend_link(live, one.kind, &one.name, one.field.as_ref()?));
    let discard = move |_| {
        let of = trouble.read().as_ref().map(|one| object_href(one.kind, &one.name)).unwrap_or_default();
        discard_rows(task, prompts, of, String::new(), || ());
    };
    let acknowledge = move |_| task.attempt(api::acknowledge(vec![id.get_value()], is_seen()), drop);
    view! {
        <span class="actions">
            {mend}
            <button type="button" data-for="operator" hidden=move || !has_rows() on:click=discard>"Discard rows"</button>
            <button type="button" data-for="operator" on:click=acknowledge>
                {move || if is_seen() { "Unacknowledge" } else { "Acknowledge" }}
            </button>
        </span>
    }
    .into_any()
}

/// The first `most` of these troubles, and a link to all if there are more.
pub fn trouble_lines(ids: Memo<Vec<String>>, most: usize, all: String) -> AnyView {
    let live = Live::get();
    let line = move |id: String| {
        let (actions, id) = (trouble_actions(&id), StoredValue::new(id));
        let trouble = Memo::new(move |_| live.board.troubles.read().get(&*id.read_value()).cloned());
        let show = move |part: fn(&Trouble) -> AnyView| move || trouble.read().as_ref().map(part);
        let since = move || {
            trouble.read().as_ref().map(|trouble| view! { <span>"began "{ago(trouble.since, live.now())}</span> })
        };
        view! { <li>{show(trouble_pill)}{show(trouble_links)}{since}{actions}{show(trouble_words)}</li> }
    };
    let first = move || Vec::from_iter(ids.read().iter().take(most).cloned());
    let more = move || {
        let total = ids.read().len();
        (total > most).then(|| view! { <li><a href=all.clone()>"All "{counted(total as u64, "trouble")}</a></li> })
    };
    view! { <ul class="lines troubles"><For each=first key=String::clone children=line/>{more}</ul> }.into_any()
}

/// What is wrong with an object, on its own page.
pub fn trouble_banner(kind: Kind, name: Memo<String>) -> AnyView {
    let live = Live::get();
    let ids = Memo::new(move |_| {
        let mut troubles = live.board.troubles_of(kind, &name.read());
        troubles.retain(|trouble| !is_a_status(trouble) && trouble.event != AlertKind::HealthCheckFailed);
        troubles.sort_by_key(|trouble| trouble.acknowledged.is_some());
        Vec::from_iter(troubles.iter().map(Trouble::id))
    });
    let lines = move || trouble_lines(ids, IN_A_BANNER, with_query(TROUBLES, &[("of", kind.key(&name.read()))]));
    view! { <Show when=move || !ids.read().is_empty()><section class="card banner" aria-label="Trouble">{lines}</section></Show> }.into_any()
}
