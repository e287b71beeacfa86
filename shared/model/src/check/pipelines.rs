//! The rules for pipelines.

use std::collections::BTreeMap;

use super::{Problem, Report, destinations, expect, gateways, keys, steps, tables, tasks, threads};
use crate::keys::{Context, Keys, Part, Usage};
use crate::{ElementType, Kind, Params, Pipeline, SourceKind, WriteMode};

const MAX_RETRIES: u32 = 100;
const BUILT_IN_PARAMS: [&str; 3] = ["scheduled_time", "last_measurement_time", "cursor"];

pub(super) fn check(report: &mut Report<'_>) {
    let config = report.config;
    let mut writers: BTreeMap<(&str, String), (&str, &Pipeline)> = BTreeMap::new();
    for (name, pipeline) in &config.pipelines {
        let object = Kind::Pipelines.key(name);
        if let Some(trigger) = &pipeline.trigger {
            report.reference(&object, "trigger", Kind::Triggers, trigger);
        }
        for (key, retries) in [("retries", pipeline.retries), ("row_retries", pipeline.row_retries())] {
            if retries > MAX_RETRIES {
                report.error(&object, key, format!("must be at most {MAX_RETRIES}"));
            }
        }
        report.problems.extend(params(&format!("{object}.params"), &pipeline.params));
        if let Some(task) = &pipeline.task {
            tasks::check(report, &object, pipeline, task);
            continue;
        }
        element(report, &object, pipeline);
        expect::check(report, &object, pipeline);
        let is_fed = gateways::is_meant_to_be_fed(pipeline);
        if pipeline.from.is_streaming() || is_fed {
            streaming(report, &object, pipeline);
        }
        match is_fed {
            true => gateways::fed(report, &object, name, pipeline),
            false => origin(report, &format!("{object}.from"), pipeline),
        }
        steps::check(report, &object, pipeline);
        tables::check(report, &object, pipeline);
        destinations::check(report, &format!("{object}.to"), name, pipeline);
        threads::check(report, &object, name, pipeline);

        for (source, needed) in config.threads_needed(pipeline) {
            if let Some(max) = config.max_threads(source).filter(|max| (1..needed).contains(max)) {
                let message = format!(
                    "could never start: it reads {source} and also looks up or writes there, which takes {needed} threads, \
                     and that source's Max Threads is {max}"
                );
                report.error(&object, "from.source", message);
            }
        }

        if config.source_kind(pipeline.to.source()).is_some_and(SourceKind::is_sql) && !pipeline.has_tables() {
            let table = (config.resolve(pipeline.to.source()), pipeline.table(name).to_lowercase());
            let replaces =
                |writer: &Pipeline| writer.element != ElementType::Dataset || writer.mode() == WriteMode::Replace;
            if let Some((other, earlier)) = writers.insert(table, (name, pipeline))
                && (replaces(earlier) || replaces(pipeline))
            {
                report.warning(&object, "to.table", format!("is also written by `{other}`, so one may undo the other"));
            }
        }
    }
}

fn origin(report: &mut Report<'_>, object: &str, pipeline: &Pipeline) {
    let (config, from) = (report.config, &pipeline.from);
    match config.connector(Part::Origin, &from.source).filter(|_| !pipeline.is_fed()) {
        None => report.reference(object, "source", Kind::Sources, &from.source),
        connector => keys::check(report, object, Context::new(config, connector, Usage::Origin, &from.to_table())),
    }
}

/// What is wrong with a pipeline's or a run's `params`.
pub fn params(key: &str, params: &Params) -> Vec<Problem> {
    let problem = |(name, value): (&String, &serde_json::Value)| {
        let is_word = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let message = if !is_word {
            "needs a name of letters, digits and `_` that does not start with a digit"
        } else if BUILT_IN_PARAMS.contains(&name.as_str()) {
            "has the name of a value that Heddle binds itself"
        } else if value.is_array() || value.is_object() || value.is_null() {
            "must be text, a number, true or false"
        } else {
            return None;
        };
        Some(Problem::error(format!("{key}.{name}"), message))
    };
    params.iter().filter_map(problem).collect()
}

/// No streaming kind of source takes a `cursor`, so the origin's own rules refuse that.
fn streaming(report: &mut Report<'_>, object: &str, pipeline: &Pipeline) {
    if pipeline.trigger.is_some() {
        report.error(object, "trigger", "cannot collect a streaming origin, whose run would never end; use a job");
    }
    if pipeline.element != ElementType::Dataset {
        report.error(object, "element", "must be `dataset` with a streaming origin or a gateway");
    }
}

fn element(report: &mut Report<'_>, object: &str, pipeline: &Pipeline) {
    if pipeline.keep.is_some() && pipeline.element != ElementType::Report {
        report.error(object, "keep", "applies to a report only");
    }
    let Some(calendar) = &pipeline.calendar else { return };
    if pipeline.element != ElementType::Metric {
        return report.error(object, "calendar", "applies to a metric only");
    }
    report.reference(object, "calendar", Kind::Pipelines, calendar);
    if let Some(named) = report.config.pipelines.get(calendar).filter(|named| named.element != ElementType::Calendar) {
        report.error(object, "calendar", format!("names `{calendar}`, which is a {}", named.element.name()));
    }
}
