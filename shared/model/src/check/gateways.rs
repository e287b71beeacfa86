//! The rules for gateways, and for the listeners that they share with jobs.

use super::{Report, origins};
use crate::environment::{Part, split};
use crate::{Format, Gateway, GatewayKind, Kind, Origin, Pipeline, SourceKind};

/// They say how values are read, and so apply to any event.
const VALUE_KEYS: &[&str] = &["decimal", "date_order", "types"];

pub(super) fn check(report: &mut Report<'_>) {
    let config = report.config;
    for (name, gateway) in &config.gateways {
        let object = Kind::Gateways.key(name);
        report.reference(&object, "pipeline", Kind::Pipelines, &gateway.pipeline);
        if config.pipelines.get(&gateway.pipeline).is_some_and(|pipeline| !pipeline.is_fed()) {
            report.error(&object, "pipeline", "must name a pipeline without a `from`, since events are its rows");
        }
        origin(report, &format!("{object}.from"), gateway);
        if let Some(max) = gateway.max_threads.filter(|max| max.get() > config.settings.gateway_threads()) {
            let pool = config.settings.gateway_threads();
            report.warning(&object, "max_threads", format!("is {}, and the whole pool has {pool}", max.get()));
        }
    }
    for (name, job) in &config.jobs {
        if config.pipelines.get(&job.pipeline).is_some_and(Pipeline::is_fed) {
            report.error(&Kind::Jobs.key(name), "pipeline", "must name a pipeline that has a `from`");
        }
    }
}

fn origin(report: &mut Report<'_>, object: &str, Gateway { kind, from, .. }: &Gateway) {
    let source = match kind {
        GatewayKind::Http => return report.only_keys(object, from, &[VALUE_KEYS], "an http gateway"),
        GatewayKind::Tcp => {
            return match from.listen_address() {
                Some((_, false)) => origins::check(report, object, from),
                _ => report.error(object, "listen", "is required: an address such as 0.0.0.0:5140"),
            };
        }
        GatewayKind::Directory if from.directory.is_none() => {
            return report.error(object, "directory", "is required: a glob in a folder source, such as *.csv");
        }
        GatewayKind::Directory => SourceKind::Folder,
        GatewayKind::Mqtt => SourceKind::Mqtt,
        GatewayKind::Nats => SourceKind::Nats,
    };
    if from.source.is_empty() || report.config.source_kind(&from.source).is_some_and(|kind| kind != source) {
        return report.error(object, "source", format!("must name a source of the kind `{}`", source.name()));
    }
    origins::check(report, object, from);
}

/// Whether a pipeline without a source is meant for a gateway, and has not just lost its source.
pub(super) fn is_meant_to_be_fed(pipeline: &Pipeline) -> bool {
    let rest = Origin { decimal: None, date_order: None, types: Default::default(), ..pipeline.from.clone() };
    rest == Origin::default() && pipeline.trigger.is_none()
}

pub(super) fn fed(report: &mut Report<'_>, object: &str, name: &str, pipeline: &Pipeline) {
    if !report.config.gateways.values().any(|gateway| gateway.pipeline == name) {
        report.warning(object, "from", "is blank, so the pipeline has no rows until a gateway names it");
    }
    if pipeline.retries > 0 {
        report.warning(object, "retries", "has no effect on events, which are retried `row_retries` times");
    }
    if !pipeline.labels.is_empty() {
        report.error(object, "labels", "does not apply to a gateway's pipeline, which runs on the server");
    }
}

pub(super) fn listen(report: &mut Report<'_>, object: &str, from: &Origin) {
    let (address, is_http) = from.listen_address().unwrap_or_default();
    let own: &[&str] = if is_http { &["listen", "token"] } else { &["listen", "format"] };
    report.only_keys(object, from, &[own, VALUE_KEYS], "this kind of `listen`");
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@', ' ']);
    if !address.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok()) {
        report.error(object, "listen", "must be a host and a port, such as 0.0.0.0:5140");
    }
    if is_http && !matches!(from.token.as_deref().map(split).and_then(Result::ok).as_deref(), Some([Part::Variable(_)]))
    {
        report.error(object, "token", "must name the environment variable that holds the senders' token: ${NAME}");
    }
    format(report, object, from);
}

pub(super) fn broker(report: &mut Report<'_>, object: &str, from: &Origin, kind: SourceKind) {
    let is_name = |name: &str| {
        (1..=200).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
    };
    if kind == SourceKind::Mqtt && !is_filter(from.topic.as_deref().unwrap_or_default(), '/', '+', '#') {
        report.error(
            object,
            "topic",
            "must be a topic, in which `+` may stand for one level and a last `#` for the rest",
        );
    }
    if kind == SourceKind::Nats && !from.stream.as_deref().is_some_and(is_name) {
        report.error(object, "stream", "must be the name of a stream: letters, digits, `_` and `-`");
    }
    let is_subject = |subject: &str| {
        is_filter(subject, '.', '*', '>') && !subject.contains(' ') && !subject.split('.').any(str::is_empty)
    };
    if from.subject.as_deref().is_some_and(|subject| !is_subject(subject)) {
        report.error(
            object,
            "subject",
            "must be a subject, in which `*` may stand for one word and a last `>` for the rest",
        );
    }
    if from.consumer.as_deref().is_some_and(|name| !is_name(name)) {
        report.error(object, "consumer", "must be a name of letters, digits, `_` and `-`");
    }
    format(report, object, from);
}

fn is_filter(filter: &str, separator: char, one: char, rest: char) -> bool {
    let is_level = |level: &str| level.len() == 1 || !level.contains([one, rest]);
    (1..=1_000).contains(&filter.len())
        && !filter.contains(char::is_control)
        && filter.split(separator).all(is_level)
        && filter.find(rest).is_none_or(|at| at + 1 == filter.len())
}

fn format(report: &mut Report<'_>, object: &str, from: &Origin) {
    if !matches!(from.format, None | Some(Format::Json | Format::Jsonl | Format::Lines)) {
        report.error(object, "format", "must be json, or lines for plain text");
    }
}
