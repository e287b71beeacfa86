//! The rules for a pipeline's `to`, and for its `write` steps.

use super::{Report, keys, wrong_kind};
use crate::keys::{Context, Keys, Part, Usage};
use crate::{Destination, ElementType, Kind, Pipeline, SourceKind, WriteMode};

pub(super) fn check(report: &mut Report<'_>, object: &str, name: &str, pipeline: &Pipeline) {
    let (to, connector) = (&pipeline.to, report.config.connector(Part::Destination, pipeline.to.source()));
    if !to.is_topology() {
        report.reference(object, "source", Kind::Sources, to.source());
    }
    let Some(connector) = connector else { return };
    if !connector.has(Part::Destination) {
        let message = format!("names a source of the kind `{}`, which can only be read", connector.name);
        return report.error(object, "source", message);
    }
    let is_dataset = pipeline.element == ElementType::Dataset;
    let (has_cursor, is_streaming) = (pipeline.from.cursor().is_some(), pipeline.is_streaming());
    let element = pipeline.element.name();
    if !is_dataset && !connector.is_sql {
        return report.error(object, "source", format!("must name a SQL source, since a {element} is a table"));
    }
    if !is_dataset && has_cursor {
        report.error(object.trim_end_matches(".to"), "from.cursor", format!("does not apply to a {element}"));
    }
    if has_cursor && to.mode() == Some(WriteMode::Replace) {
        let message = "cannot be `replace` with a cursor, which reads only the new rows: the old ones would be lost";
        report.error(object, "mode", message);
    }
    if is_streaming && to.mode() == Some(WriteMode::Replace) {
        let message = "cannot be `replace` with a streaming origin or a gateway, which never has all rows";
        report.error(object, "mode", message);
    }
    let (usage, table) =
        (Usage::Destination { is_dataset, has_cursor, is_streaming, has_tables: pipeline.has_tables() }, to.to_table());
    keys::check(report, object, Context { name, ..Context::new(report.config, Some(connector), usage, &table) });
}

pub(super) fn check_step(report: &mut Report<'_>, object: &str, write: &Destination) {
    report.reference(object, "source", Kind::Sources, write.source());
    let Some(connector) = report.config.source_kind(write.source()).map(SourceKind::connector) else { return };
    if !connector.takes_rows {
        return report.error(object, "source", wrong_kind(|connector| connector.takes_rows));
    }
    if write.mode() == Some(WriteMode::Replace) {
        report.error(object, "mode", "cannot be `replace` in a step, which writes row by row");
    }
    keys::check(report, object, Context::new(report.config, Some(connector), Usage::Step, &write.to_table()));
}
