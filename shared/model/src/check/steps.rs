//! The rules for steps. Expressions are parsed on the server, since their parser is too large for the browser.

use super::{Problem, Report, destinations, keys, wrong_kind};
use crate::connectors::http;
use crate::keys::{Context, Keys, Part, Usage};
use crate::{Each, Kind, Lookup, Pipeline};

const MAX_STEPS: usize = 200;

pub(super) fn check(report: &mut Report<'_>, object: &str, pipeline: &Pipeline) {
    if pipeline.steps.len() > MAX_STEPS {
        return report.error(object, "steps", format!("may have at most {MAX_STEPS} steps"));
    }
    for (index, step) in pipeline.steps.iter().enumerate() {
        let object = format!("{object}.steps.{index}");
        if step.kinds().count() != 1 {
            let message =
                "must have exactly one of `set`, `filter`, `lookup`, `write`, `each`, `explode` and `flatten`";
            report.problems.push(Problem::error(&object, message));
        }
        for (key, column) in [("explode", &step.explode), ("flatten", &step.flatten)] {
            if column.as_deref().is_some_and(|column| column.trim().is_empty()) {
                report.error(&object, key, "needs a column");
            }
        }
        step.each.iter().for_each(|own| each(report, &format!("{object}.each"), own));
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
        step.write.iter().for_each(|write| destinations::check_step(report, &format!("{object}.write"), write));
    }
}

fn lookup(report: &mut Report<'_>, object: &str, lookup: &Lookup) {
    report.reference(object, "source", Kind::Sources, &lookup.source);
    let connector = report.config.connector(Part::Lookup, &lookup.source);
    if connector.is_some_and(|connector| !connector.has(Part::Lookup)) {
        return report.error(object, "source", wrong_kind(|connector| connector.has(Part::Lookup)));
    }
    keys::check(report, object, Context::new(report.config, connector, Usage::Lookup, &lookup.to_table()));
}

fn each(report: &mut Report<'_>, object: &str, each: &Each) {
    report.reference(object, "source", Kind::Sources, &each.source);
    let connector = report.config.connector(Part::Lookup, &each.source);
    if connector.is_some_and(|connector| *connector != http::CONNECTOR) {
        return report.error(object, "source", wrong_kind(|connector| *connector == http::CONNECTOR));
    }
    keys::each(
        report,
        object,
        Context::new(report.config, connector, Usage::Lookup, &each.to_table()),
        Each::declared(),
    );
}
