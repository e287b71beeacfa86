//! `/healthz` and `/metrics`.

use std::collections::BTreeMap;
use std::fmt::Write;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use heddle_model::{AlertKind, Color, Config, Frame, GatewayStatus, Kind, Reason, RunStatus, Trouble};

use super::{Api, ApiError, Result, State};
use crate::runtime::Tally;
use crate::trouble::Board;

fn is_store_well(api: &Api) -> bool {
    api.gateways.is_store_well() && api.runtime.live_state.borrow().store_error.is_none()
}

pub async fn health(api: State) -> Result<&'static str> {
    match is_store_well(&api) {
        true => Ok("ok\n"),
        false => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "The store takes no writes; the log says why")),
    }
}

/// In Prometheus's text format. Names hold no character that a label would have to escape.
#[derive(Default)]
struct Metrics(String);

impl Metrics {
    /// Each sample has its labels as they are written between the braces. A name that ends in `_total` is a counter's.
    fn add(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, impl std::fmt::Display)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP heddle_{name} {help}\n# TYPE heddle_{name} {kind}");
        for (labels, value) in samples {
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            _ = writeln!(self.0, "heddle_{name}{labels} {value}");
        }
    }

    fn one(&mut self, name: &str, help: &str, value: impl Into<u64>) {
        self.add(name, help, [(String::new(), value.into())]);
    }

    /// A sample for each object. Its label is the first word of the name.
    fn each<T, V: Into<u64>>(&mut self, name: &str, help: &str, objects: &BTreeMap<String, T>, value: fn(&T) -> V) {
        // Prometheus has a label `job` of its own.
        let label = name.split('_').next().map_or("", |word| if word == "job" { "job_name" } else { word });
        self.add(
            name,
            help,
            objects.iter().map(|(own, status)| (format!("{label}=\"{own}\""), Into::<u64>::into(value(status)))),
        );
    }

    fn threads_and_waits(&mut self, frame: &Frame, config: &Config) {
        let under_way = || frame.runs.iter().filter(|run| !run.status.has_ended());
        self.one("runs_under_way", "Runs that are queued or running", under_way().count() as u64);
        self.one(
            "elements_running",
            "Elements that hold a thread",
            under_way().map(|run| run.elements.running).sum::<u32>(),
        );
        self.one("elements_queued", "Elements that wait", under_way().map(|run| run.elements.queued).sum::<u32>());
        let mut reasons = BTreeMap::from(Reason::ALL.map(|reason| (reason, 0)));
        for queue in under_way().flat_map(|run| &run.waiting) {
            *reasons.entry(queue.waiting.reason).or_default() += u64::from(queue.elements);
        }
        let reasons =
            reasons.into_iter().map(|(reason, count)| (format!("reason={}", serde_json::json!(reason)), count));
        self.add("elements_waiting", "Elements that wait, by what for", reasons);
        self.each("source_threads_in_use", "Threads that work holds of a source", &frame.sources, |one| one.in_use);
        let capped =
            frame.sources.iter().filter_map(|(name, status)| Some((name.clone(), status.max_threads?))).collect();
        self.each("source_max_threads", "A source's Max Threads, if it has one", &capped, |max| *max);
        let limits = frame.sources.iter().filter_map(|(name, status)| Some((name.clone(), status.limit?))).collect();
        self.each(
            "source_thread_limit",
            "The threads that its windows and its health allow a source now",
            &limits,
            |limit| *limit,
        );
        let readings = frame
            .sources
            .iter()
            .filter_map(|(name, status)| Some((format!("source=\"{name}\""), status.health.as_ref()?.value?)));
        self.add("source_health", "A source's last health reading, while it has work", readings);
        self.each("source_elements_waiting", "Elements that wait for a source's limits", &frame.sources, |one| {
            one.waiting
        });
        self.each("trigger_overdue", "1 while a firing is due and has not started", &frame.triggers, |one| {
            one.pending.is_some()
        });
        self.each("collector_online", "1 while a collector reports", &frame.collectors, |one| one.online);
        self.each("collector_running_pipelines", "What a collector runs", &frame.collectors, |one| {
            one.running_pipelines
        });
        let is_red = |name: &String| frame.jobs.get(name).is_some_and(|status| status.color == Color::Red);
        let jobs = config.jobs.keys().map(|name| (name.clone(), is_red(name))).collect();
        self.each("job_red", "1 while a job is red", &jobs, |is_red| *is_red);
    }

    fn gateways(&mut self, frame: &Frame) {
        let mut each = |name, help, value: fn(&GatewayStatus) -> u64| self.each(name, help, &frame.gateways, value);
        each("gateway_threads_in_use", "Threads that a gateway holds", |one| one.active);
        each("gateway_events_queued", "Events that wait", |one| one.queued);
        each("gateway_events_failed", "Events that are kept as failed", |one| one.failed);
        each("gateway_events_accepted_total", "Events that were stored", |one| one.accepted);
        each("gateway_events_processed_total", "Events that reached their destination", |one| one.processed);
        each("gateway_events_filtered_total", "Events that a filter dropped", |one| one.filtered);
        each("gateway_events_rejected_total", "Events that were refused", |one| one.rejected);
        each("gateway_error", "1 while a gateway has failed, cannot listen or waits out an outage", |one| {
            one.error.is_some().into()
        });
        self.one("pool_threads", "Event Gateway Threads", frame.pool.as_ref().map_or(0, |pool| pool.threads));
    }

    /// Each counter is there from 0 on, or Prometheus would not see its first rise.
    fn totals(&mut self, tallies: &BTreeMap<(Kind, String), Tally>, config: &Config) {
        let zero = Tally::default();
        let tally = |kind, name: &str| tallies.get(&(kind, name.to_owned())).unwrap_or(&zero);
        let all = objects(config, &[Kind::Triggers, Kind::Pipelines, Kind::Jobs]);
        let all = Vec::from_iter(all.map(|(kind, name)| (labels(kind, name), tally(kind, name))));
        let labelled = || all.iter().cloned();
        let mut each = |name, help, value: fn(&Tally) -> u64| {
            self.add(name, help, labelled().map(|(labels, tally)| (labels, value(tally))))
        };
        each("rows_read_total", "Rows that runs have read", |one| one.rows_read);
        each("rows_written_total", "Rows that runs have written", |one| one.rows_written);
        each("rows_failed_total", "Rows that have failed", |one| one.rows_failed);
        each("elements_failed_total", "Elements that have failed", |one| one.elements_failed);
        let runs = labelled().flat_map(|(labels, tally)| {
            let ends = [RunStatus::Succeeded, RunStatus::Failed, RunStatus::Aborted, RunStatus::Cancelled]
                .map(RunStatus::name);
            ends.map(|status| (format!("{labels},status=\"{status}\""), tally.runs.get(status).copied().unwrap_or(0)))
        });
        self.add("runs_total", "Runs that have ended", runs);
    }

    fn troubles(&mut self, board: &Board, config: &Config) {
        let all = || board.troubles.values();
        let of_event = |event: AlertKind| {
            let unseen = all().filter(|trouble| trouble.event == event && trouble.acknowledged.is_none());
            (format!("event=\"{}\"", event.name()), unseen.count())
        };
        self.add("troubles", "Troubles that are open and not acknowledged", AlertKind::ALL.map(of_event));
        let named =
            |trouble: &Trouble| format!("event=\"{}\",{}", trouble.event.name(), labels(trouble.kind, &trouble.name));
        self.add("trouble", "1 for each trouble that is open", all().map(|trouble| (named(trouble), 1)));
        let undelivered =
            all().filter(|trouble| trouble.undelivered > 0).map(|trouble| (named(trouble), trouble.undelivered));
        self.add("trouble_undelivered", "The failed rows, failed events or refused items of a trouble", undelivered);
        let success = |(kind, name)| {
            let time = board.record(kind, name).and_then(|record| record.last.as_ref()?.succeeded_at);
            (labels(kind, name), time.map_or(0.0, |time| time.0 as f64 / 1_000.0))
        };
        let successes = objects(config, &[Kind::Triggers, Kind::Pipelines]).map(success);
        self.add("last_success_timestamp_seconds", "When it last succeeded, or 0 if never", successes);
    }
}

fn objects<'a>(config: &'a Config, kinds: &'a [Kind]) -> impl Iterator<Item = (Kind, &'a str)> {
    kinds.iter().flat_map(|kind| config.names(*kind).into_iter().map(|name| (*kind, name)))
}

fn labels(kind: Kind, name: &str) -> String {
    format!("kind=\"{}\",name=\"{name}\"", if kind == Kind::Sources { "source" } else { kind.noun() })
}

pub async fn metrics(api: State) -> impl IntoResponse {
    let is_store_well = is_store_well(&api);
    let (frame, tallies, config) = {
        let live_state = api.runtime.live_state.borrow();
        (live_state.frame(0), live_state.tallies.clone(), live_state.catalog.config.clone())
    };
    let mut metrics = Metrics::default();
    metrics.threads_and_waits(&frame, &config);
    metrics.gateways(&frame);
    metrics.totals(&tallies, &config);
    metrics.troubles(&api.troubles.board(), &config);
    metrics.one("datain_bulks_queued", "Bulks that DataIn has yet to apply", api.topology.queue().borrow().bulks);
    metrics.one("store_error", "1 while the store takes no writes", !is_store_well);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.0)
}
