//! The troubles that are states, such as a collector being offline, and not the outcome of a run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use heddle_engine::median;
use heddle_model::{
    AlertKind, Color, Config, Frame, GatewayState, Kind, NotifierStatus, Pipeline, Run, Span, TOPOLOGY, Trouble,
    counted,
};

use super::board::Board;

/// A state must last this long to begin or end a trouble, since many are only transient.
const STEADY: Duration = Duration::from_secs(2);
/// A run is slow once it has taken this many times its usual length, and [`SLOW_MARGIN`] more than its longest.
const SLOW_FACTOR: f64 = 3.0;
const SLOW_MARGIN: f64 = 60.0;
/// With fewer successes, no length is usual.
const LEAST_LENGTHS: usize = 3;

/// All that there is to see at one moment.
pub(super) struct Scene<'a> {
    pub frame: &'a Frame,
    pub notifiers: &'a BTreeMap<String, NotifierStatus>,
    pub config: &'a Config,
}

#[derive(Default)]
pub(super) struct States {
    /// Since when each state has disagreed with the board.
    wavering: BTreeMap<String, Instant>,
    /// When each collector that has not reported yet was first missed.
    unheard: BTreeMap<String, Instant>,
}

impl States {
    /// Whether time alone may change something.
    pub fn is_waiting(&self) -> bool {
        !self.wavering.is_empty() || !self.unheard.is_empty()
    }

    pub fn judge(&mut self, board: &mut Board, scene: &Scene<'_>) {
        let unheard = scene.frame.collectors.iter().filter(|(_, status)| status.heard_at.is_none() && !status.online);
        self.unheard = with_times(unheard.map(|(name, _)| name.clone()), &self.unheard);
        // After a start, collectors get their usual time to report, and what depends on them waits as long.
        let timeout = scene.config.settings.collector_timeout().duration();
        let awaited =
            Vec::from_iter(self.unheard.iter().filter(|(_, since)| since.elapsed() < timeout).map(|(name, _)| name));

        let wrong = BTreeMap::from_iter(scene.troubles(board).into_iter().map(|trouble| (trouble.id(), trouble)));
        let open = board.troubles.clone();
        let begun = wrong.iter().filter(|(id, _)| !open.contains_key(*id));
        let over = open.iter().filter(|(id, _)| !wrong.contains_key(*id)).map(|(id, trouble)| (id, &**trouble));
        let differing = begun.chain(over).filter(|(_, trouble)| scene.knows(trouble, &awaited));
        self.wavering = with_times(differing.map(|(id, _)| id.clone()), &self.wavering);

        for (id, _) in self.wavering.iter().filter(|(_, since)| since.elapsed() >= STEADY) {
            match wrong.get(id) {
                Some(trouble) => board.raise(trouble.clone()),
                None => board.end(&open[id]),
            }
        }
        for (id, latest) in wrong {
            if let Some(open) = open.get(&id) {
                board.raise(Trouble { since: open.since, acknowledged: open.acknowledged.clone(), ..latest });
            }
        }
    }
}

/// Each key with the time that it had before, or else with the present.
fn with_times(keys: impl Iterator<Item = String>, before: &BTreeMap<String, Instant>) -> BTreeMap<String, Instant> {
    keys.map(|key| (before.get(&key).copied().unwrap_or_else(Instant::now), key))
        .map(|(time, key)| (key, time))
        .collect()
}

impl Scene<'_> {
    /// Whether the scene says anything of a trouble, either way.
    fn knows(&self, Trouble { event, name, .. }: &Trouble, awaited: &[&String]) -> bool {
        let gateway = || self.frame.gateways.get(name);
        match event {
            AlertKind::RunFailed
            | AlertKind::RowsFailed
            | AlertKind::ItemsRefused
            | AlertKind::Stale
            | AlertKind::BackfillFailed => false,
            AlertKind::TriggerOverdue | AlertKind::RunSlow | AlertKind::Stalled => true,
            AlertKind::CollectorOffline => !awaited.contains(&name),
            AlertKind::JobRed => awaited.is_empty(),
            // A source is asked only while it has work, and between two runs nothing has been mended.
            AlertKind::HealthCheckFailed => {
                self.frame.sources.get(name).is_some_and(|status| status.health.is_some())
                    || self.config.sources.get(name).is_none_or(|source| source.health.is_none())
            }
            AlertKind::GatewayFailed => {
                gateway().is_some_and(|one| one.state != GatewayState::Starting || one.error.is_some())
            }
            AlertKind::EventsFailed => gateway().is_some(),
            AlertKind::NotifierFailed => {
                self.notifiers.get(name).is_some_and(|status| status.error.is_some() || status.delivered_at.is_some())
            }
        }
    }

    fn troubles(&self, board: &Board) -> Vec<Trouble> {
        let (frame, mut all) = (self.frame, Vec::new());
        let new = |event, kind, name: &str, cause: &str| Trouble::new(event, kind, name, frame.now, cause.to_owned());
        for (name, pending) in frame.triggers.iter().filter_map(|(name, status)| Some((name, status.pending.as_ref()?)))
        {
            let overdue = new(AlertKind::TriggerOverdue, Kind::Triggers, name, &pending.waiting.message);
            all.push(Trouble { since: pending.since, ..overdue });
        }
        for (name, status) in frame.collectors.iter().filter(|(_, status)| !status.online) {
            let last = status.heard_at.map(|time| format!("It last reported at {:.0}.", time.timestamp()));
            all.push(new(
                AlertKind::CollectorOffline,
                Kind::Collectors,
                name,
                last.as_deref().unwrap_or("It does not report."),
            ));
        }
        for (name, status) in frame.jobs.iter().filter(|(_, status)| status.color == Color::Red) {
            all.push(new(AlertKind::JobRed, Kind::Jobs, name, status.warning.as_deref().unwrap_or_default()));
        }
        for (name, status) in &frame.gateways {
            if status.state == GatewayState::Failed || status.error.is_some() {
                all.push(new(
                    AlertKind::GatewayFailed,
                    Kind::Gateways,
                    name,
                    status.error.as_deref().unwrap_or_default(),
                ));
            }
            if status.failed > 0 {
                let cause = format!("It keeps {}.", counted(status.failed, "failed event"));
                let failed = new(AlertKind::EventsFailed, Kind::Gateways, name, &cause);
                all.push(Trouble { undelivered: status.failed, only_undelivered: true, ..failed });
            }
        }
        for (name, error) in
            frame.sources.iter().filter_map(|(name, status)| Some((name, status.health.as_ref()?.error.as_ref()?)))
        {
            all.push(Trouble {
                field: Some("health".to_owned()),
                ..new(AlertKind::HealthCheckFailed, Kind::Sources, name, error)
            });
        }
        for (name, error) in self.notifiers.iter().filter_map(|(name, status)| Some((name, status.error.as_ref()?))) {
            all.push(Trouble {
                field: Some("url".to_owned()),
                ..new(AlertKind::NotifierFailed, Kind::Notifiers, name, error)
            });
        }
        if let Some(error) = frame.datain.as_ref().and_then(|queue| queue.error.as_ref()) {
            all.push(new(AlertKind::Stalled, Kind::Sources, TOPOLOGY, error));
        }
        for run in frame.runs.iter().filter(|run| !run.status.has_ended() && run.job.is_none() && !run.verifies()) {
            let (kind, name) = run.owner();
            let causes = [(AlertKind::Stalled, run.stalled.clone()), (AlertKind::RunSlow, self.slowness(run, board))];
            let causes = causes.into_iter().filter_map(|(event, cause)| Some((event, cause?)));
            all.extend(causes.map(|(event, cause)| Trouble { run: Some(run.id), ..new(event, kind, name, &cause) }));
        }
        all
    }

    fn slowness(&self, run: &Run, board: &Board) -> Option<String> {
        let (kind, name) = run.owner();
        let is_stream =
            run.pipeline.as_ref().and_then(|name| self.config.pipelines.get(name)).is_some_and(Pipeline::is_streaming);
        let lengths =
            &board.record(kind, name).filter(|record| record.lengths.len() >= LEAST_LENGTHS && !is_stream)?.lengths;
        let (usual, longest) = (median(lengths.clone()), lengths.iter().copied().fold(0.0, f64::max));
        let limit = (SLOW_FACTOR * usual).max(longest + SLOW_MARGIN);
        let [usual, limit] = [usual, limit].map(|seconds| Span::from_seconds(seconds.ceil()));
        let wait = run
            .waiting
            .first()
            .filter(|_| run.elements.running == 0)
            .map(|queue| format!(" {}", queue.waiting.message));
        (self.frame.now - run.created_at > limit)
            .then(|| format!("It has taken more than {limit}, and usually takes {usual}.{}", wait.unwrap_or_default()))
    }
}
