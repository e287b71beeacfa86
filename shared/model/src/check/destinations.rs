//! The rules for a pipeline's `to`, and for its `write` steps.

use super::{MAX_NAME_CHARS, Report, enrichments, origins};
use crate::{Destination, ElementType, Format, Kind, Pipeline, Results, SourceKind, WriteMode};

pub(super) fn check(report: &mut Report<'_>, object: &str, name: &str, pipeline: &Pipeline) {
    let to = &pipeline.to;
    if to.is_topology() {
        return enrichments::destination(report, object, pipeline);
    }
    let Some(kind) = source(report, object, to, &["source"]) else { return };
    if pipeline.element != ElementType::Dataset {
        let element = format!("a {}", pipeline.element.name());
        if !kind.is_sql() {
            return report.error(object, "source", format!("must name a SQL source, since {element} is a table"));
        }
        report.only_keys(object, to, &[&["source", "table", "columns"]], &element);
        if pipeline.from.cursor.is_some() {
            report.error(object.trim_end_matches(".to"), "from.cursor", format!("does not apply to {element}"));
        }
    }
    if pipeline.from.cursor.is_some() && to.mode == Some(WriteMode::Replace) {
        report.error(
            object,
            "mode",
            "cannot be `replace` with a cursor, which reads only the new rows: the old ones would be lost",
        );
    }
    if pipeline.is_endless() && to.mode == Some(WriteMode::Replace) {
        report.error(
            object,
            "mode",
            "cannot be `replace` with an endless origin or a gateway, which never has all rows",
        );
    }
    let is_array = to.format.or(to.file.as_deref().and_then(Format::of_file)) == Some(Format::Json);
    if pipeline.is_endless() && is_array {
        let message = "cannot be a JSON array with an endless origin, since each new row would rewrite it; use jsonl";
        report.error(object, "file", message);
    }
    keys(report, object, name, to, kind, pipeline.mode());
}

pub(super) fn check_step(report: &mut Report<'_>, object: &str, name: &str, write: &Destination) {
    let Some(kind) = source(report, object, write, &["source", "into"]) else { return };
    if !kind.is_sql() && kind != SourceKind::Http {
        return report.error(object, "source", "must name a SQL or HTTP source");
    }
    if write.mode == Some(WriteMode::Replace) {
        report.error(object, "mode", "cannot be `replace` in a step, which writes row by row");
    }
    if write.batch_size.is_some() {
        report.error(object, "batch_size", "does not apply to a step, which writes row by row");
    }
    if write.results.is_some() {
        report.error(object, "results", "does not apply to a step; `into` gets its reply");
    }
    if kind.is_sql() && write.table.is_none() {
        report.error(object, "table", "is required");
    }
    keys(report, object, name, write, kind, write.incremental_mode());
}

/// Returns the kind of a source that can be written.
fn source(report: &mut Report<'_>, object: &str, to: &Destination, common_keys: &[&str]) -> Option<SourceKind> {
    report.reference(object, "source", Kind::Sources, to.source());
    let kind = report.config.source_kind(to.source())?;
    if kind.destination_keys().is_empty() {
        report.error(object, "source", format!("names a source of the kind `{}`, which can only be read", kind.name()));
        return None;
    }
    report.only_keys(object, to, &[common_keys, kind.destination_keys()], &format!("a {} destination", kind.name()));
    Some(kind)
}

fn keys(report: &mut Report<'_>, object: &str, name: &str, to: &Destination, kind: SourceKind, mode: WriteMode) {
    match kind {
        SourceKind::Http => {
            origins::path(report, object, to.path.as_deref());
            to.results.iter().for_each(|own| results(report, &format!("{object}.results"), own));
        }
        SourceKind::Folder => {
            if origins::file(report, object, to.file.as_deref(), to.format) == Some(Format::Xlsx) {
                report.error(
                    object,
                    "file",
                    "cannot be a workbook, which Heddle only reads; spreadsheets open .csv too",
                );
            }
            if mode.needs_key() {
                report.error(object, "mode", "must be `replace` or `append` for a file");
            }
            origins::delimiter(report, object, to.delimiter);
        }
        _ if kind.is_sql() => table(report, object, name, to, mode),
        _ => {}
    }
}

fn results(report: &mut Report<'_>, object: &str, results: &Results) {
    origins::pointer(report, object, "rows", results.rows.as_deref());
    for (key, text) in [("match", &results.matched_by), ("failed", &results.failed), ("error", &results.error)] {
        if text.as_deref().is_some_and(|text| text.trim().is_empty()) {
            report.error(object, key, "must not be empty");
        }
    }
    if results.error.is_some() && results.failed.is_none() {
        report.error(object, "failed", "is required with `error`: an expression such as status == 'error'");
    }
}

fn table(report: &mut Report<'_>, object: &str, name: &str, to: &Destination, mode: WriteMode) {
    let table = to.table.as_deref().unwrap_or(name).to_ascii_lowercase();
    if to.table.is_some() && (table.is_empty() || table.len() > MAX_NAME_CHARS || table.contains('\0')) {
        report.error(object, "table", format!("must be a name of 1 to {MAX_NAME_CHARS} bytes"));
    } else if table.starts_with("_heddle") || table.starts_with("sqlite_") {
        report.error(object, "table", "must be a name that does not start with `_heddle` or `sqlite_`");
    }
    let is_written =
        |column: &&String| to.columns.is_empty() || to.columns.iter().any(|own| own.eq_ignore_ascii_case(column));
    if mode.needs_key() && to.key.is_empty() {
        report.error(object, "key", "is required in this mode: the columns that identify a row");
    } else if !mode.needs_key() && !to.key.is_empty() {
        report.warning(object, "key", "has no effect when the mode is `replace` or `append`");
    } else if let Some(missing) = to.key.iter().find(|column| !is_written(column)) {
        report.error(object, "columns", format!("must have `{missing}`, which is part of the key"));
    }
}
