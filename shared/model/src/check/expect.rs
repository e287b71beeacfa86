//! The rules for `expect` and `fresh_within`.

use super::Report;
use crate::{Expect, Pipeline};

pub(super) fn check(report: &mut Report<'_>, object: &str, pipeline: &Pipeline) {
    let expect = &pipeline.expect;
    if pipeline.is_streaming() {
        let keys = [("expect", *expect != Expect::default()), ("fresh_within", pipeline.fresh_within.is_some())];
        for (key, _) in keys.into_iter().filter(|(_, is_set)| *is_set) {
            report.error(object, key, "does not apply to a streaming origin or a gateway, whose run never ends");
        }
        return;
    }
    match expect.max_shrink {
        Some(most) if !(0.0..=100.0).contains(&most) => {
            report.error(object, "expect.max_shrink", "must be a per cent from 0 to 100");
        }
        Some(_) if !report.config.replaces(pipeline) => {
            report.error(object, "expect.max_shrink", "applies only where a table or a file is replaced");
        }
        _ => {}
    }
    // An API's rows are checked as the origin gives them.
    let written = Some(&pipeline.to.columns).filter(|columns| !columns.is_empty() && !report.config.sends(pipeline));
    for (key, columns) in [("expect.not_null", &expect.not_null), ("expect.unique", &expect.unique)] {
        let is_written =
            |column: &&String| written.is_none_or(|all| all.iter().any(|own| own.eq_ignore_ascii_case(column)));
        if let Some(column) = columns.iter().find(|column| !is_written(column)) {
            report.error(object, key, format!("names `{column}`, which is not among `to.columns`"));
        }
    }
}
