//! The rules for pipelines.

use std::collections::BTreeMap;

use super::{MAX_NAME_CHARS, Problem, Report};
use crate::{ElementType, Format, Kind, Origin, Params, Pipeline, SourceKind, WriteMode};

const MAX_RETRIES: u32 = 100;
const BUILT_IN_PARAMS: [&str; 2] = ["scheduled_time", "last_measurement_time"];

pub(super) fn check(report: &mut Report<'_>) {
    let config = report.config;
    let mut writers: BTreeMap<(&str, String), (&str, &Pipeline)> = BTreeMap::new();
    for (name, pipeline) in &config.pipelines {
        let object = Kind::Pipelines.key(name);
        if let Some(trigger) = &pipeline.trigger {
            report.reference(&object, "trigger", Kind::Triggers, trigger);
        }
        if pipeline.retries > MAX_RETRIES {
            report.error(&object, "retries", format!("must be at most {MAX_RETRIES}"));
        }
        report.problems.extend(params(&format!("{object}.params"), &pipeline.params));
        element(report, &object, pipeline);
        origin(report, &format!("{object}.from"), &pipeline.from);
        destination(report, &format!("{object}.to"), name, pipeline);

        for (source, needed) in config.threads_needed(pipeline) {
            if let Some(max) = config.max_threads(source).filter(|max| needed > *max) {
                let message = format!(
                    "could never start: it reads and writes {source}, which takes {needed} threads, \
                     and that source's Max Threads is {max}"
                );
                report.error(&object, "from.source", message);
            }
        }

        let table = (config.resolve(pipeline.destination_source()), pipeline.table(name).to_lowercase());
        if let Some((other, earlier)) = writers.insert(table, (name, pipeline))
            && (earlier.runs_alone() || pipeline.runs_alone())
        {
            report.warning(&object, "to.table", format!("is also written by `{other}`, so one may undo the other"));
        }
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
        } else if value.is_array() || value.is_object() {
            "must be text, a number, true or false"
        } else {
            return None;
        };
        Some(Problem::error(format!("{key}.{name}"), message))
    };
    params.iter().filter_map(problem).collect()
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

fn origin(report: &mut Report<'_>, object: &str, from: &Origin) {
    report.reference(object, "source", Kind::Sources, &from.source);
    let Some(kind) = report.config.source_kind(&from.source) else { return };
    report.only_keys(object, from, &[&["source"], kind.origin_keys()], &format!("a {} source", kind.name()));
    let is_blank = |text: &Option<String>| text.as_deref().is_none_or(|text| text.trim().is_empty());
    match kind {
        SourceKind::Postgres | SourceKind::Sqlite => {
            if from.query.is_some() && from.table.is_some() {
                report.error(object, "table", "cannot stand beside `query`; keep one of the two");
            } else if is_blank(&from.query) && is_blank(&from.table) {
                report.error(object, "query", "is required, unless `table` is set");
            }
        }
        SourceKind::Http if from.path.as_deref().is_some_and(|path| path.split('?').any(is_whole_url)) => {
            report.error(object, "path", "must be a path below the source's URL, such as /accounts");
        }
        SourceKind::Folder => file(report, object, from),
        SourceKind::Command if from.run.first().is_none_or(String::is_empty) => {
            report.error(object, "run", "is required: a program and its arguments, as a list");
        }
        SourceKind::Http | SourceKind::Command => {}
    }
    if from.rows.as_deref().is_some_and(|rows| !rows.is_empty() && !rows.starts_with('/')) {
        report.error(object, "rows", "must be a JSON pointer, which starts with a slash: /data/items");
    }
    if from.delimiter.is_some_and(|mark| !mark.is_ascii() || matches!(mark, '"' | '\r' | '\n')) {
        report.error(object, "delimiter", "must be an ASCII character other than a quote or a line break");
    }
    if from.decimal.is_some_and(|mark| !matches!(mark, '.' | ',')) {
        report.error(object, "decimal", "must be \".\" or \",\"");
    }
}

fn is_whole_url(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

fn file(report: &mut Report<'_>, object: &str, from: &Origin) {
    let file = from.file.as_deref().unwrap_or_default();
    if file.is_empty() {
        report.error(object, "file", "is required");
    } else if file.starts_with(['/', '\\']) || file.split(['/', '\\']).any(|part| part == "..") {
        report.error(object, "file", "must stay inside the source's folder");
    } else if from.format.or(Format::of_file(file)).is_none() {
        report.error(
            object,
            "format",
            "is required, since the file's name does not end in .csv, .tsv, .json or .jsonl",
        );
    }
}

fn destination(report: &mut Report<'_>, object: &str, name: &str, pipeline: &Pipeline) {
    let source = pipeline.destination_source();
    report.reference(object, "source", Kind::Sources, source);
    if report.config.source_kind(source).is_some_and(|kind| !kind.is_sql()) {
        report.error(object, "source", "must name a SQL source");
    }
    let table = pipeline.table(name).to_ascii_lowercase();
    if pipeline.to.table.is_some() && (table.is_empty() || table.len() > MAX_NAME_CHARS || table.contains('\0')) {
        report.error(object, "table", format!("must be a name of 1 to {MAX_NAME_CHARS} bytes"));
    } else if table.starts_with("_heddle") || table.starts_with("sqlite_") {
        report.error(object, "table", "must be a name that does not start with `_heddle` or `sqlite_`");
    }
    if pipeline.element != ElementType::Dataset {
        report.only_keys(object, &pipeline.to, &[&["source", "table"]], &format!("a {}", pipeline.element.name()));
    } else if pipeline.mode() == WriteMode::Upsert && pipeline.to.key.is_empty() {
        report.error(object, "key", "is required for an upsert: the columns that identify a row");
    } else if pipeline.mode() != WriteMode::Upsert && !pipeline.to.key.is_empty() {
        report.warning(object, "key", "has no effect unless `mode` is \"upsert\"");
    }
}
