//! What counts as wrong.

use heddle_model::{Alert, AlertKind, Color, Element, Frame, GatewayState, Kind, Run, RunStatus};

use crate::now;

pub(super) enum Verdict {
    Wrong(Alert),
    /// With the key of the alert that it would end.
    Right(String),
}

pub(super) fn key(alert: &Alert) -> String {
    format!("{} {}", alert.event.name(), alert.kind.key(&alert.name))
}

pub(super) fn title(Alert { event, kind, name, .. }: &Alert) -> String {
    let trouble = match event {
        AlertKind::RunFailed => return format!("A run of {name} has failed"),
        AlertKind::TriggerOverdue => "is overdue",
        AlertKind::CollectorOffline => "is offline",
        AlertKind::JobRed => "is red",
        AlertKind::GatewayFailed => "has failed",
    };
    format!("The {} {name} {trouble}", kind.noun())
}

fn alert(event: AlertKind, kind: Kind, name: &str, message: String) -> Alert {
    let page = format!("{}/{name}", kind.table());
    Alert { event, kind, name: name.to_owned(), since: now(), message, elements: Vec::new(), page, told: Vec::new() }
}

/// A run that a user has stopped says nothing either way. A job's instance makes its job red instead.
pub(super) fn of_run(run: &Run, failed: &[Element]) -> Option<Verdict> {
    let (kind, name) = Some(run.owner()).filter(|(kind, _)| *kind != Kind::Jobs)?;
    let alert = Alert {
        page: format!("runs/{}", run.id),
        since: run.ended_at?,
        elements: failed.iter().map(|element| element.name.clone()).collect(),
        ..alert(
            AlertKind::RunFailed,
            kind,
            name,
            format!("Run {}: {}", run.id, run.error.as_deref().unwrap_or_default()),
        )
    };
    match run.status {
        RunStatus::Succeeded => Some(Verdict::Right(key(&alert))),
        RunStatus::Failed => Some(Verdict::Wrong(alert)),
        RunStatus::Aborted if run.error.is_some() => Some(Verdict::Wrong(alert)),
        _ => None,
    }
}

/// Names the first of these elements with its error, and counts the others.
pub(super) fn of_elements(run: &Run, failed: &[&Element]) -> Option<String> {
    let (first, others) = failed.split_first()?;
    let more = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
    Some(format!("Run {}: {}: {}{more}", run.id, first.name, first.error.as_deref().unwrap_or_default()))
}

pub(super) fn of_states(frame: &Frame) -> Vec<Alert> {
    let overdue = frame.triggers.iter().filter_map(|(name, status)| {
        Some(alert(AlertKind::TriggerOverdue, Kind::Triggers, name, status.pending.as_ref()?.waiting.message.clone()))
    });
    let offline = frame.collectors.iter().filter(|(_, status)| !status.online).map(|(name, status)| {
        let last = status.heard_at.map(|time| format!("It last reported at {:.0}.", time.timestamp()));
        alert(
            AlertKind::CollectorOffline,
            Kind::Collectors,
            name,
            last.unwrap_or_else(|| "It does not report.".to_owned()),
        )
    });
    let red = frame.jobs.iter().filter(|(_, status)| status.color == Color::Red);
    let red = red
        .map(|(name, status)| alert(AlertKind::JobRed, Kind::Jobs, name, status.warning.clone().unwrap_or_default()));
    let failed =
        frame.gateways.iter().filter(|(_, status)| status.state == GatewayState::Failed || status.error.is_some());
    let failed = failed.map(|(name, status)| {
        alert(AlertKind::GatewayFailed, Kind::Gateways, name, status.error.clone().unwrap_or_default())
    });
    overdue.chain(offline).chain(red).chain(failed).collect()
}
