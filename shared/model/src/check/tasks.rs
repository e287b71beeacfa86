//! The rules for a pipeline that is a task.

use super::{Report, keys, wrong_kind};
use crate::keys::{Context, Keys, Part, Usage};
use crate::{Expect, Kind, Pipeline, Task};

pub(super) fn check(report: &mut Report<'_>, object: &str, pipeline: &Pipeline, task: &Task) {
    let for_rows = [
        ("from", pipeline.from != Default::default()),
        ("steps", !pipeline.steps.is_empty()),
        ("to", pipeline.to != Default::default()),
        ("tables", !pipeline.tables.is_empty()),
        ("expect", pipeline.expect != Expect::default()),
        ("keep", pipeline.keep.is_some()),
        ("calendar", pipeline.calendar.is_some()),
        ("threads", pipeline.threads.is_some()),
        ("ordered", pipeline.ordered),
        ("partition_by", !pipeline.partition_by.is_empty()),
        ("on_error", pipeline.on_error.is_some()),
        ("row_retries", pipeline.row_retries.is_some()),
    ];
    for (key, _) in for_rows.into_iter().filter(|(_, is_set)| *is_set) {
        report.error(object, key, "does not apply to a task, which moves no rows");
    }
    let object = &format!("{object}.task");
    report.reference(object, "source", Kind::Sources, &task.source);
    let connector = report.config.source_kind(&task.source).map(|kind| kind.connector());
    if connector.is_some_and(|connector| !connector.has(Part::Task)) {
        return report.error(object, "source", wrong_kind(|connector| connector.has(Part::Task)));
    }
    keys::check(report, object, Context::new(report.config, connector, Usage::Task, &task.to_table()));
}
