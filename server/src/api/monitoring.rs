//! `/healthz` and `/metrics`.

use std::fmt::Write;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use super::{ApiError, Result, State};

/// Each with its labels.
type Samples = Vec<(String, u32)>;

pub async fn health(api: State) -> Result<&'static str> {
    match api.runtime.board.borrow().store_error {
        Some(_) => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "The store takes no writes; the log says why")),
        None => Ok("ok\n"),
    }
}

/// In Prometheus's text format. Names hold no character that a label would have to escape.
pub async fn metrics(api: State) -> impl IntoResponse {
    let frame = api.runtime.board.borrow().frame(0);
    let under_way = || frame.runs.iter().filter(|run| !run.status.has_ended());
    let by_source = |value: fn(&heddle_model::SourceStatus) -> u32| {
        frame.sources.iter().map(|(name, status)| (format!("{{source=\"{name}\"}}"), value(status))).collect()
    };
    let overdue = frame
        .triggers
        .iter()
        .map(|(name, status)| (format!("{{trigger=\"{name}\"}}"), status.pending.is_some().into()));
    let online =
        frame.collectors.iter().map(|(name, status)| (format!("{{collector=\"{name}\"}}"), status.online.into()));
    let red = frame.jobs.iter().map(|(name, status)| (format!("{{job=\"{name}\"}}"), status.warning.is_some().into()));
    let by_gateway = |value: fn(&heddle_model::GatewayStatus) -> u64| {
        let sample = |(name, status)| (format!("{{gateway=\"{name}\"}}"), value(status).try_into().unwrap_or(u32::MAX));
        frame.gateways.iter().map(sample).collect()
    };
    let gauges: [(&str, &str, Samples); _] = [
        ("runs_under_way", "Runs that are queued or running", vec![(String::new(), under_way().count() as u32)]),
        (
            "elements_queued",
            "Elements that wait",
            vec![(String::new(), under_way().map(|run| run.elements.queued).sum())],
        ),
        ("source_threads_in_use", "Threads that work holds of a source", by_source(|status| status.in_use)),
        ("source_elements_waiting", "Elements that wait for a source's limits", by_source(|status| status.waiting)),
        ("trigger_overdue", "1 while a firing is due and has not started", overdue.collect()),
        ("collector_online", "1 while a collector reports", online.collect()),
        ("job_red", "1 while a job has a warning", red.collect()),
        ("gateway_events_queued", "Events that wait", by_gateway(|status| status.queued)),
        ("gateway_events_failed", "Events that are kept as failed", by_gateway(|status| status.failed)),
        ("gateway_threads_in_use", "Threads that a gateway holds", by_gateway(|status| status.active)),
        (
            "gateway_error",
            "1 while a gateway has failed or cannot listen",
            by_gateway(|status| status.error.is_some().into()),
        ),
        (
            "datain_bulks_queued",
            "Bulks that DataIn has yet to apply",
            vec![(String::new(), api.topology.queue().borrow().bulks as u32)],
        ),
    ];
    let mut text = String::new();
    for (name, help, samples) in gauges {
        _ = writeln!(text, "# HELP heddle_{name} {help}\n# TYPE heddle_{name} gauge");
        samples.iter().for_each(|(labels, value)| _ = writeln!(text, "heddle_{name}{labels} {value}"));
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}
