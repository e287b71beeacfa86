//! The rules for a pipeline with `tables`, and for `deletes` in any other.

use super::{MAX_NAME_CHARS, Report};
use crate::{Deletes, ElementType, Expect, OnError, Pipeline, SourceKind, TableOptions, WAREHOUSE, WriteMode};

pub(super) fn check(report: &mut Report<'_>, object: &str, pipeline: &Pipeline) {
    if !pipeline.has_tables() {
        if !pipeline.tables.is_empty() {
            report.error(object, "tables", "needs `tables` in `from`");
        }
        return deletes(report, object, pipeline);
    }
    let for_one_table = [
        ("steps", !pipeline.steps.is_empty()),
        ("expect", pipeline.expect != Expect::default()),
        ("element", pipeline.element != ElementType::Dataset),
        ("ordered", pipeline.ordered),
        ("partition_by", !pipeline.partition_by.is_empty()),
        ("on_error", pipeline.on_error == Some(OnError::Continue)),
    ];
    for (key, _) in for_one_table.into_iter().filter(|(_, is_set)| *is_set) {
        report.error(
            object,
            key,
            "does not apply with `tables`, each of which is copied as it is, whole or not at all",
        );
    }
    let is_sql = report.config.source_kind(pipeline.to.source()).is_none_or(SourceKind::is_sql);
    if pipeline.to.is_topology() || !is_sql && !pipeline.to.connector_keys.contains_key("file") {
        report.error(object, "to.source", "must name a database or a place for files, since the origin has `tables`");
    }
    if !pipeline.labels.is_empty() && pipeline.to.source() == WAREHOUSE {
        report.error(
            object,
            "labels",
            "cannot send `tables` to the warehouse; name a database that the collector reaches",
        );
    }
    mode(report, &format!("{object}.to"), pipeline.to.mode(), pipeline.deletes());
    for (table, options) in &pipeline.tables {
        one_table(report, &format!("{object}.tables.{table}"), options, is_sql);
    }
}

fn mode(report: &mut Report<'_>, object: &str, mode: Option<WriteMode>, deletes: Option<Deletes>) {
    match (mode, deletes) {
        (Some(WriteMode::Update | WriteMode::InsertMissing | WriteMode::Delete), _) => {
            report.error(object, "mode", "must be `replace`, `upsert` or `append` with `tables`");
        }
        (Some(WriteMode::Replace), Some(Deletes::Mark | Deletes::Keep)) => {
            report.error(object, "deletes", "must be `delete` with the mode `replace`, which keeps no old row");
        }
        (Some(WriteMode::Append), Some(Deletes::Mark | Deletes::Delete)) => {
            report.error(object, "deletes", "must be `keep` with the mode `append`, which changes no old row");
        }
        _ => {}
    }
}

fn one_table(report: &mut Report<'_>, object: &str, options: &TableOptions, is_sql: bool) {
    mode(report, object, options.mode, options.deletes);
    if options.mode == Some(WriteMode::Replace) && options.cursor.as_ref().is_some_and(|cursor| !cursor.is_empty()) {
        report.error(object, "mode", "cannot be `replace` with a cursor, which reads only the new rows");
    }
    if !is_sql && (options.mode == Some(WriteMode::Upsert) || options.deletes.is_some()) {
        let key = if options.deletes.is_some() { "deletes" } else { "mode" };
        report.error(object, key, "does not apply to a file, which is replaced or appended to");
    }
    if options.condition.as_ref().is_some_and(|condition| condition.trim().is_empty()) {
        report.error(object, "where", "must be a condition, such as `total > 0`");
    }
    let is_unfit = |name: &String| {
        let is_reserved = ["_heddle", "sqlite_"].iter().any(|start| name.to_ascii_lowercase().starts_with(start));
        name.is_empty() || name.len() > MAX_NAME_CHARS || name.contains('\0') || is_reserved
    };
    if options.table.as_ref().is_some_and(is_unfit) {
        let message =
            format!("must be a name of 1 to {MAX_NAME_CHARS} bytes that does not start with `_heddle` or `sqlite_`");
        report.error(object, "table", message);
    }
}

/// Keys can be compared only if the origin gives all of them, and they arrive as they were read.
fn deletes(report: &mut Report<'_>, object: &str, pipeline: &Pipeline) {
    let problem = match pipeline.deletes() {
        None | Some(Deletes::Keep) => return,
        Some(Deletes::Delete) if pipeline.mode() == WriteMode::Replace => return,
        _ if pipeline.mode() != WriteMode::Upsert => "needs the mode `upsert`, with a `key`",
        _ if !report.config.source_kind(&pipeline.from.source).is_none_or(SourceKind::is_sql) => {
            "needs a database as the origin"
        }
        _ if !pipeline.steps.is_empty() => "cannot stand beside `steps`, which may change or leave out keys",
        _ if pipeline.names_schedule() => "needs all keys of the origin, and not only those of the scheduled time",
        _ if pipeline.from.query().is_some_and(|query| query.contains(":cursor")) => {
            "needs all keys of the origin; take `:cursor` out of the query, and Heddle narrows it by itself"
        }
        _ if !pipeline.labels.is_empty() && pipeline.to.source() == WAREHOUSE => {
            "cannot compare keys on a collector, which cannot read the warehouse"
        }
        _ => return,
    };
    report.error(object, "to.deletes", problem);
}
