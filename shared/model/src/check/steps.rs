//! The rules for steps. Expressions are parsed on the server, since their parser is too large for the browser.

use super::{Problem, Report, destinations, origins};
use crate::{Kind, Lookup, Pipeline, SourceKind};

const MAX_STEPS: usize = 200;

pub(super) fn check(report: &mut Report<'_>, object: &str, name: &str, pipeline: &Pipeline) {
    if pipeline.steps.len() > MAX_STEPS {
        return report.error(object, "steps", format!("may have at most {MAX_STEPS} steps"));
    }
    for (index, step) in pipeline.steps.iter().enumerate() {
        let object = format!("{object}.steps.{index}");
        let keys = [step.set.is_some(), step.filter.is_some(), step.lookup.is_some(), step.write.is_some()];
        if keys.iter().filter(|is_set| **is_set).count() != 1 {
            report
                .problems
                .push(Problem::error(&object, "must have exactly one of `set`, `filter`, `lookup` and `write`"));
        }
        for (column, expression) in step.set.iter().flatten() {
            if column.trim().is_empty() {
                report.error(&object, "set", "has a column without a name");
            } else if expression.trim().is_empty() {
                report.error(&object, &format!("set.{column}"), "needs an expression");
            }
        }
        if step.filter.as_deref().is_some_and(|filter| filter.trim().is_empty()) {
            report.error(&object, "filter", "needs an expression");
        }
        step.lookup.iter().for_each(|own| lookup(report, &format!("{object}.lookup"), own));
        step.write.iter().for_each(|write| destinations::check_step(report, &format!("{object}.write"), name, write));
    }
}

fn lookup(report: &mut Report<'_>, object: &str, lookup: &Lookup) {
    report.reference(object, "source", Kind::Sources, &lookup.source);
    if lookup.into.trim().is_empty() {
        report.error(object, "into", "is required: the column that gets what is found");
    }
    let (keys, required, text): (&[&str], _, _) = match report.config.source_kind(&lookup.source) {
        None => return,
        Some(SourceKind::Http) => (&["path", "rows"], "path", &lookup.path),
        Some(kind) if kind.is_sql() => (&["query"], "query", &lookup.query),
        Some(_) => return report.error(object, "source", "must name a SQL or HTTP source"),
    };
    report.only_keys(object, lookup, &[&["source", "into", "cache"], keys], "a lookup in this kind of source");
    if text.as_deref().is_none_or(|text| text.trim().is_empty()) {
        report.error(object, required, "is required");
    }
    origins::path(report, object, lookup.path.as_deref());
    origins::pointer(report, object, "rows", lookup.rows.as_deref());
}
