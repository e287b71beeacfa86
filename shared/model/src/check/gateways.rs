//! The rules for gateways, and for the pipelines that they feed.

use super::{Report, keys};
use crate::connectors::groups::TypeHints;
use crate::keys::{Context, Keys, Usage};
use crate::{Gateway, Kind, Pipeline};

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
    let config = report.config;
    match kind.source_kind() {
        Some(wanted)
            if from.source.is_empty() || config.source_kind(&from.source).is_some_and(|own| !kind.takes(own)) =>
        {
            report.error(object, "source", format!("must name a source of the kind `{}`", wanted.name()));
        }
        Some(_) => report.reference(object, "source", Kind::Sources, &from.source),
        None => {}
    }
    let connector = kind.connector(config.source_kind(&from.source));
    keys::check(report, object, Context::new(config, Some(connector), Usage::Gateway(*kind), &from.to_table()));
}

/// Whether a pipeline without a source is meant for a gateway, and has not just lost its source.
pub(super) fn is_meant_to_be_fed(pipeline: &Pipeline) -> bool {
    let mut rest = pipeline.from.to_table();
    TypeHints::default().write(&mut rest);
    rest.is_empty() && pipeline.trigger.is_none()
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
