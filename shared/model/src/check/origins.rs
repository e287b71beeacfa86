//! The rules for a pipeline's `from`, and for the keys that steps and destinations share with it.

use super::{Report, gateways};
use crate::{Format, Kind, Origin, Paginate, PaginateKind, SYSTEM, SourceKind, Span};

const SHORTEST_EVERY: Span = Span(200);

pub(super) fn check(report: &mut Report<'_>, object: &str, from: &Origin) {
    if from.listen.is_some() {
        return gateways::listen(report, object, from);
    }
    if from.source == SYSTEM && !report.config.sources.contains_key(SYSTEM) {
        return system(report, object, from);
    }
    report.reference(object, "source", Kind::Sources, &from.source);
    let Some(kind) = report.config.source_kind(&from.source) else { return };
    report.only_keys(object, from, &[&["source"], kind.origin_keys()], &format!("a {} source", kind.name()));
    let is_blank = |text: &Option<String>| text.as_deref().is_none_or(|text| text.trim().is_empty());
    match kind {
        SourceKind::Postgres | SourceKind::Mysql | SourceKind::Sqlite => {
            if from.query.is_some() && from.table.is_some() {
                report.error(object, "table", "cannot stand beside `query`; keep one of the two");
            } else if is_blank(&from.query) && is_blank(&from.table) {
                report.error(object, "query", "is required, unless `table` is set");
            }
        }
        SourceKind::Http => {
            path(report, object, from.path.as_deref());
            from.paginate.iter().for_each(|pages| paginate(report, &format!("{object}.paginate"), pages));
        }
        SourceKind::Folder => folder(report, object, from),
        SourceKind::Command if from.run.first().is_none_or(String::is_empty) => {
            report.error(object, "run", "is required: a program and its arguments, as a list");
        }
        SourceKind::Command => {}
        SourceKind::Mqtt | SourceKind::Nats => gateways::broker(report, object, from, kind),
    }
    if from.cursor.is_some() && is_blank(&from.cursor) {
        report.error(object, "cursor", "must name a column");
    } else if from.look_back.is_some() && from.cursor.is_none() {
        report.error(object, "look_back", "needs a `cursor`");
    }
    pointer(report, object, "rows", from.rows.as_deref());
    delimiter(report, object, from.delimiter);
    if from.decimal.is_some_and(|mark| !matches!(mark, '.' | ',')) {
        report.error(object, "decimal", "must be \".\" or \",\"");
    }
}

fn system(report: &mut Report<'_>, object: &str, from: &Origin) {
    report.only_keys(object, from, &[&["source", "every"]], "the built-in source `system`");
    match from.every {
        None => report.error(object, "every", "is required: the time between two readings, such as \"10s\""),
        Some(every) if every < SHORTEST_EVERY => {
            report.error(object, "every", format!("must be at least {SHORTEST_EVERY}"));
        }
        Some(_) => {}
    }
}

fn folder(report: &mut Report<'_>, object: &str, from: &Origin) {
    if from.settle.is_some() && from.directory.is_none() {
        report.error(object, "settle", "applies to a `directory` only");
    }
    if from.allow_empty && from.is_endless() {
        report.error(object, "allow_empty", "applies to a `file` only");
    }
    let format = match (&from.file, &from.tail, &from.directory) {
        (_, None, None) => file(report, object, from.file.as_deref(), from.format),
        (None, Some(glob), None) => Some(tail(report, object, glob, from)),
        (None, None, Some(glob)) => {
            is_inside(report, object, "directory", glob);
            from.format.or(Format::of_file(glob))
        }
        _ => {
            let key = if from.directory.is_some() { "directory" } else { "tail" };
            return report.error(object, key, "must be the only one of `file`, `tail` and `directory`");
        }
    };
    if from.sheet.is_some() && format.is_some_and(|format| format != Format::Xlsx) {
        report.error(object, "sheet", "applies to a workbook only");
    }
}

fn tail(report: &mut Report<'_>, object: &str, glob: &str, from: &Origin) -> Format {
    if is_inside(report, object, "tail", glob) && glob.to_ascii_lowercase().ends_with(".gz") {
        report.error(object, "tail", "cannot follow a gzipped file; `directory` reads such files whole");
    }
    if matches!(from.tail_format(), Format::Json | Format::Xlsx) {
        report.error(object, "format", "must be jsonl, lines, csv or tsv, since `tail` reads line by line");
    }
    from.tail_format()
}

fn is_inside(report: &mut Report<'_>, object: &str, key: &str, file: &str) -> bool {
    let problem = if file.is_empty() {
        "is required"
    } else if file.starts_with(['/', '\\']) || file.split(['/', '\\']).any(|part| part == "..") {
        "must stay inside the source's folder"
    } else {
        return true;
    };
    report.error(object, key, problem);
    false
}

fn paginate(report: &mut Report<'_>, object: &str, pages: &Paginate) {
    report.only_keys(object, pages, &[&["kind"], pages.kind.keys()], "this kind of paging");
    pointer(report, object, "next", pages.next.as_deref());
    if pages.kind.keys().contains(&"next") && pages.next.is_none() {
        report.error(object, "next", "is required: a JSON pointer to the next page's URL or token, such as /meta/next");
    }
    if pages.kind == PaginateKind::Token && pages.param.is_none() {
        report.error(object, "param", "is required: the query parameter that carries the token");
    }
}

pub(super) fn path(report: &mut Report<'_>, object: &str, path: Option<&str>) {
    if path.is_some_and(|path| path.starts_with("http://") || path.starts_with("https://")) {
        report.error(object, "path", "must be a path below the source's URL, such as /accounts");
    }
    if let Some(name) = path.and_then(foreign_placeholder) {
        report.warning(object, "path", format!("is sent as it is; for the value of `{name}`, write {{{{ {name} }}}}"));
    }
}

/// The name in a part such as `{id}` or `:id`, as the manuals of APIs write them.
fn foreign_placeholder(path: &str) -> Option<&str> {
    let mut names = path
        .split(['/', '?', '&', '='])
        .filter_map(|part| part.strip_prefix(':').or_else(|| part.strip_prefix('{')?.strip_suffix('}')));
    names.find(|name| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_'))
}

pub(super) fn pointer(report: &mut Report<'_>, object: &str, key: &str, pointer: Option<&str>) {
    if pointer.is_some_and(|pointer| !pointer.is_empty() && !pointer.starts_with('/')) {
        report.error(object, key, "must be a JSON pointer, which starts with a slash: /data/items");
    }
}

pub(super) fn delimiter(report: &mut Report<'_>, object: &str, mark: Option<char>) {
    if mark.is_some_and(|mark| !mark.is_ascii() || matches!(mark, '"' | '\r' | '\n')) {
        report.error(object, "delimiter", "must be an ASCII character other than a quote or a line break");
    }
}

/// Returns the file's format.
pub(super) fn file(
    report: &mut Report<'_>,
    object: &str,
    file: Option<&str>,
    format: Option<Format>,
) -> Option<Format> {
    let file = file.unwrap_or_default();
    let format = format.or(Format::of_file(file));
    if is_inside(report, object, "file", file) && format.is_none() {
        report.error(
            object,
            "format",
            "is required, since the file's name does not end in .csv, .tsv, .json, .jsonl or .xlsx",
        );
    }
    format
}
