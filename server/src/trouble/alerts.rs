//! Alerts: the troubles as notifiers tell of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use heddle_model::{Alert, AlertKind, Kind, Trouble, counted};

use super::board::Board;
use crate::store::alert_key;

/// An alert is one trouble, or all that have arisen in the runs of one trigger, so that an outage sends one notice.
pub(super) struct Group<'a> {
    pub alert: Alert,
    /// Those of the latest run first.
    pub troubles: Vec<&'a Trouble>,
}

impl Board {
    pub fn alerts(&self) -> Vec<Alert> {
        groups(self).into_values().map(|group| group.alert).collect()
    }
}

/// The alerts that are open, by key.
pub(super) fn groups(board: &Board) -> BTreeMap<String, Group<'_>> {
    let mut by_owner = BTreeMap::<_, Vec<&Trouble>>::new();
    for trouble in board.troubles.values() {
        let own = trouble.alone.then_some((trouble.kind, &trouble.name));
        for (kind, name) in own.into_iter().chain(trouble.trigger.as_ref().map(|trigger| (Kind::Triggers, trigger))) {
            by_owner.entry((trouble.event, kind, name)).or_default().push(trouble);
        }
    }
    let group = |((event, kind, name), mut troubles): ((AlertKind, Kind, &String), Vec<_>)| {
        troubles.sort_by_key(|trouble: &&Trouble| (Reverse(trouble.run), trouble.since));
        let (first, starts) = (troubles[0], troubles.iter().map(|trouble| trouble.since));
        let mut elements = Vec::from_iter(troubles.iter().filter(|one| one.kind != kind).map(|one| one.name.clone()));
        elements.sort();
        let mut alert = Alert {
            event,
            kind,
            name: name.clone(),
            since: starts.clone().min().unwrap_or(first.since),
            latest: starts.max(),
            message: message(first),
            elements,
            page: page(first),
            told: Vec::new(),
            acknowledged: troubles.iter().all(|trouble| trouble.acknowledged.is_some()),
        };
        let key = alert_key(&alert);
        if let Some(announced) = board.announced.get(&key) {
            (alert.since, alert.told) = (announced.since, announced.told.clone());
        }
        (key, Group { alert, troubles })
    };
    by_owner.into_iter().map(group).collect()
}

pub(super) fn message(Trouble { event, kind, name, cause, run, undelivered, .. }: &Trouble) -> String {
    let run = run.map(|run| format!("Run {run}: ")).unwrap_or_default();
    match event {
        AlertKind::RunFailed if *kind == Kind::Pipelines => format!("{run}{name}: {cause}"),
        AlertKind::RowsFailed => format!("{run}{} so far, such as {cause}", counted(*undelivered, "failed row")),
        AlertKind::ItemsRefused => format!("{run}{} so far. {cause}", counted(*undelivered, "refused item")),
        _ => format!("{run}{cause}"),
    }
}

pub(super) fn page(trouble: &Trouble) -> String {
    match trouble.run {
        Some(run) => format!("runs/{run}"),
        None if trouble.event == AlertKind::ItemsRefused || trouble.event == AlertKind::Stalled => {
            "reconciliation".to_owned()
        }
        None => format!("{}/{}", trouble.kind.table(), trouble.name),
    }
}
