//! A job's status and colour, and why it is red.

use heddle_model::{CollectorReason, Color, InstanceState, JobPhase, JobStatus, Kind};
use leptos::prelude::*;

use crate::components::{Card, link, sentence};
use crate::format::{self, count};
use crate::live::Live;

const QUEUED_SHOWN: usize = 20;
const REASONS_SHOWN: usize = 20;

pub fn job_pill(status: &JobStatus) -> AnyView {
    let (tone, mark, colour) = match (status.color, status.status) {
        (Color::Red, _) => ("bad", "▲", "Red "),
        (Color::Green, JobPhase::Inactive) => ("plain", "○", ""),
        (Color::Green, JobPhase::Active) => ("ok", "●", "Green "),
        (Color::Green, _) => ("ok", "◐", "Green "),
    };
    let phase = match status.status {
        JobPhase::Inactive => "Inactive",
        JobPhase::Activating => "Activating",
        JobPhase::Active => "Active",
        JobPhase::Deactivating => "Deactivating",
    };
    view! {
        <span class=format!("pill {tone}")>
            <span aria-hidden="true">{mark}</span><span class="unseen">{colour}</span>{phase}
        </span>
    }
    .into_any()
}

/// The warning, and each collector's own reason.
pub fn warning(status: &JobStatus) -> Option<AnyView> {
    let reason = |CollectorReason { collector, message }: &CollectorReason| {
        view! { <li>{link(Kind::Collectors, collector)}": "{message.clone()}</li> }
    };
    let more = status.reasons.len().checked_sub(REASONS_SHOWN).filter(|more| *more != 0);
    let reasons = (!status.reasons.is_empty()).then(|| {
        view! {
            <ul>
                {status.reasons.iter().take(REASONS_SHOWN).map(reason).collect_view()}
                {more.map(|more| view! { <li>"and "{count(more as u64)}" more"</li> })}
            </ul>
        }
    });
    let warning = sentence(status.warning.as_ref()?);
    let has_failed = status.instances.iter().any(|instance| instance.state == InstanceState::Failed);
    let remedy = (has_failed && status.status == JobPhase::Active)
        .then(|| view! { <p>"Synchronize starts failed instances again."</p> });
    Some(view! { <div class="note bad"><p>{warning}</p>{reasons}{remedy}</div> }.into_any())
}

/// The jobs that wait for a collector, longest first.
#[component]
pub fn QueuedJobs() -> impl IntoView {
    let live = Live::get();
    let queued = Memo::new(move |_| {
        let (stored, statuses) = (live.stored.read(), live.jobs.read());
        let since = |name: &String| {
            Some((statuses.get(name).filter(|status| status.color == Color::Red)?.queued_since?, name.clone()))
        };
        let mut queued: Vec<_> = stored.config.jobs.keys().filter_map(since).collect();
        queued.sort();
        queued
    });
    let line = move |(since, name): (_, String)| {
        let (title, name) = (link(Kind::Jobs, &name), StoredValue::new(name));
        let status = Memo::new(move |_| live.job(&name.read_value()));
        let needs = move || {
            let labels = live.config(|config| Some(config.jobs.get(&*name.read_value())?.labels.clone()));
            match labels.unwrap_or_default().as_slice() {
                [] => String::new(),
                [label] => format!("needs label {label}, "),
                labels => format!("needs labels {}, ", labels.join(", ")),
            }
        };
        view! {
            <li>
                <strong>{title}</strong>{move || job_pill(&status.read())}
                <span class="soft">{needs}"waiting for "{move || format::rough_length(live.now() - since)}</span>
                <div class="detail">{move || warning(&status.read())}</div>
            </li>
        }
    };
    let shown = move || queued.read().iter().take(QUEUED_SHOWN).cloned().collect::<Vec<_>>();
    view! {
        <Show when=move || !queued.read().is_empty()>
            <Card title="Queued jobs" aside=Signal::derive(move || count(queued.read().len() as u64))>
                <ul class="lines">
                    <For each=shown key=Clone::clone children=line/>
                    <Show when=move || { queued.read().len() > QUEUED_SHOWN }>
                        <li><a href=Kind::Jobs.table()>"All jobs"</a></li>
                    </Show>
                </ul>
            </Card>
        </Show>
    }
}
