//! `/healthz` and `/metrics`.

use std::collections::BTreeMap;
use std::fmt::Write;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use heddle_model::{Color, Frame, GatewayStatus, Kind};

use super::{Api, ApiError, Result, State};
use crate::runtime::Tally;

fn is_store_well(api: &Api) -> bool {
    api.gateways.is_store_well() && api.runtime.board.borrow().store_error.is_none()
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
    fn add(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, u64)>) {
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
        let label = name.split('_').next().unwrap_or_default();
        self.add(name, help, objects.iter().map(|(own, status)| (format!("{label}=\"{own}\""), value(status).into())));
    }

    fn threads_and_waits(&mut self, frame: &Frame) {
        let under_way = || frame.runs.iter().filter(|run| !run.status.has_ended());
        self.one("runs_under_way", "Runs that are queued or running", under_way().count() as u64);
        self.one(
            "elements_running",
            "Elements that hold a thread",
            under_way().map(|run| run.elements.running).sum::<u32>(),
        );
        self.one("elements_queued", "Elements that wait", under_way().map(|run| run.elements.queued).sum::<u32>());
        let mut reasons = BTreeMap::new();
        for queue in under_way().flat_map(|run| &run.waiting) {
            *reasons.entry(format!("reason={}", serde_json::json!(queue.waiting.reason))).or_default() +=
                u64::from(queue.elements);
        }
        self.add("elements_waiting", "Elements that wait, by what for", reasons);
        self.each("source_threads_in_use", "Threads that work holds of a source", &frame.sources, |one| one.in_use);
        let capped =
            frame.sources.iter().filter_map(|(name, status)| Some((name.clone(), status.max_threads?))).collect();
        self.each("source_max_threads", "A source's Max Threads, if it has one", &capped, |max| *max);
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
        self.each("job_red", "1 while a job is red", &frame.jobs, |one| one.color == Color::Red);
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

    fn totals(&mut self, tallies: &BTreeMap<(Kind, String), Tally>) {
        let labelled =
            || tallies.iter().map(|((kind, name), tally)| (format!("kind=\"{}\",name=\"{name}\"", kind.noun()), tally));
        let mut each = |name, help, value: fn(&Tally) -> u64| {
            self.add(name, help, labelled().map(|(labels, tally)| (labels, value(tally))))
        };
        each("rows_read_total", "Rows that runs have read", |one| one.rows_read);
        each("rows_written_total", "Rows that runs have written", |one| one.rows_written);
        each("rows_failed_total", "Rows that have failed", |one| one.rows_failed);
        each("elements_failed_total", "Elements that have failed", |one| one.elements_failed);
        let runs = labelled().flat_map(|(labels, tally)| {
            tally.runs.iter().map(move |(status, count)| (format!("{labels},status=\"{status}\""), *count))
        });
        self.add("runs_total", "Runs that have ended", runs);
    }
}

pub async fn metrics(api: State) -> impl IntoResponse {
    let is_store_well = is_store_well(&api);
    let (board, mut metrics) = (api.runtime.board.borrow(), Metrics::default());
    let frame = board.frame(0);
    metrics.threads_and_waits(&frame);
    metrics.gateways(&frame);
    metrics.totals(&board.tallies);
    metrics.one("datain_bulks_queued", "Bulks that DataIn has yet to apply", api.topology.queue().borrow().bulks);
    metrics.one("store_error", "1 while the store takes no writes", !is_store_well);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.0)
}
