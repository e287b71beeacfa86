//! The rules for collectors, jobs, and whatever runs on a collector.

use super::{MAX_NAME_CHARS, Report};
use crate::{Instances, Kind, Pipeline, Source, Span, TOPOLOGY, WAREHOUSE, WriteMode};

/// A collector reports each second, and must be able to miss one.
const SHORTEST_TIMEOUT: Span = Span(3_000);
const MAX_LABELS: usize = 64;

pub(super) fn check(report: &mut Report<'_>) {
    let config = report.config;
    if config.settings.collector_timeout() < SHORTEST_TIMEOUT {
        report.error("settings", "collector_timeout", format!("must be at least {SHORTEST_TIMEOUT}"));
    }
    for (name, collector) in &config.collectors {
        labels(report, &Kind::Collectors.key(name), collector.labels.as_deref().unwrap_or_default());
    }
    for (name, pipeline) in config.pipelines.iter().filter(|(_, pipeline)| !pipeline.labels.is_empty()) {
        let object = Kind::Pipelines.key(name);
        labels(report, &object, &pipeline.labels);
        if let Some(source) = reads_from_server(pipeline) {
            report.error(&object, "labels", format!("would run it on a collector, which cannot read the {source}"));
        }
    }
    for (name, job) in &config.jobs {
        let object = Kind::Jobs.key(name);
        labels(report, &object, &job.labels);
        report.reference(&object, "pipeline", Kind::Pipelines, &job.pipeline);
        let Some(pipeline) = config.pipelines.get(&job.pipeline) else { continue };
        if pipeline.task.is_some() {
            report.error(&object, "pipeline", "names a task; give that `labels` to run it on a collector");
        } else if pipeline.has_tables() || pipeline.deletes().is_some_and(|deletes| deletes != crate::Deletes::Keep) {
            report.error(
                &object,
                "pipeline",
                "names a pipeline with `tables` or `deletes`; give that `labels` to run it on a collector",
            );
        } else if let Some(source) = reads_from_server(pipeline) {
            report.error(
                &object,
                "pipeline",
                format!("names a pipeline that reads the {source}, which a collector cannot"),
            );
        }
        if pipeline.trigger.is_some() && config.runs_alone(pipeline) {
            report.warning(&object, "pipeline", "is also a trigger's element, whose runs do not wait for this job");
        }
        let is_shared = config.sources.get(&pipeline.from.source).is_some_and(Source::is_shared);
        if job.instances != Instances::Count(1) && is_shared {
            report.error(&object, "instances", "must be 1, since each would read the same files of a `shared` folder");
        }
        if job.instances != Instances::Count(1) && pipeline.to.mode() == Some(WriteMode::Replace) {
            report.error(
                &object,
                "instances",
                "must be 1, since the pipeline replaces what the other instances would write",
            );
        }
    }
}

/// The built-in source that it reads, if that is one which only the server has.
fn reads_from_server(pipeline: &Pipeline) -> Option<&String> {
    pipeline.read_sources().find(|source| [WAREHOUSE, TOPOLOGY].contains(&source.as_str()))
}

fn labels(report: &mut Report<'_>, object: &str, labels: &[String]) {
    if let Err(message) = check_labels(labels) {
        report.error(object, "labels", message);
    }
}

/// Also for the labels that a collector is started with.
pub fn check_labels(labels: &[String]) -> Result<(), String> {
    let is_label = |label: &String| {
        (1..=MAX_NAME_CHARS).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:=/".contains(c))
    };
    if labels.len() > MAX_LABELS || !labels.iter().all(is_label) {
        return Err(format!(
            "must be up to {MAX_LABELS} words, each of up to {MAX_NAME_CHARS} letters, digits and `_-.:=/`"
        ));
    }
    Ok(())
}
