use super::groups::{FileFormat, Format, Packing, TypeHints, WriteMode, mode_field};
use super::{BLANK, Connector};
use crate::Span;
use crate::check::Check;
use crate::keys::{Context, Entry, Keys, Usage, choices, keys};

pub static CONNECTOR: Connector = Connector {
    name: "folder",
    label: "Folder",
    about: "Reads [files](files.md), once or [without end](connectors.md#streaming-origins), in any \
        [format](files.md#formats), and [writes them](files.md#files-as-destinations). Nothing outside the \
        folder is touched, not through a link either.",
    source: Source::declared,
    origin: Origin::declared,
    is_remote: false,
    ..REMOTE
};

/// What the connectors of files on a server have in common.
pub(super) const REMOTE: Connector = Connector {
    origin: RemoteOrigin::declared,
    destination: Destination::declared,
    implied_format: |table| Origin::read(table).format(),
    has_files: true,
    is_remote: true,
    ..BLANK
};

keys! {
    pub struct Source {
        /// The folder, on the machine that runs the pipeline.
        path: String = key("Folder").required("").expands().placeholder("data")
            .hint("On the machine that runs the pipeline: the server, or a collector. \
                Pipelines read and write only files inside it."),
        /// It is the same folder on every collector, so that a job's offsets can move between them.
        shared: bool = key("Shared")
            .hint("It is the same folder on every collector, such as a network drive, so a job's offsets move with it."),
    }

    pub struct Origin {
        /// A file, or a glob whose files are read in name order, with columns matched by name. It is a template. One of
        /// `file`, `tail` and `directory` is required.
        file: Option<String> = key("File").alternative("Once, to the end").code().placeholder("people.csv")
            .hint("Inside the source's folder. A pattern such as `sales-*.csv` reads several, and `{{ scheduled_date }}` stands for the day.")
            .only_if(is_pipelines, "does not apply to a gateway").rule(files),
        /// A file or a glob, whose lines are read as they are written. A name that tells no format means `lines`.
        tail: Option<String> = key("File").alternative("Tail: each new line, without end").streaming().code()
            .placeholder("app.log")
            .hint("Inside the source's folder. A pattern such as `*.log` follows several. Rotation is followed too.")
            .only_if(is_pipelines, "does not apply to a gateway").rule(tail),
        /// A glob. Each file that it matches, now or later, is read once when it is complete.
        directory: Option<String> = key("Files").alternative("Directory: each new file, without end").streaming().code()
            .placeholder("inbox/*.csv").hint("Each file that matches is read once.").rule(directory),
        /// How long a file must have stayed the same to count as complete. Blank: 2 s.
        settle: Option<Span> = key("Settle").beside().placeholder("2s")
            .hint("A file counts as complete once it has stayed the same for so long.")
            .only_if(
                |at| is_watched(at) || at.connector.name == "sftp",
                "applies to a `directory` only, and to a `file` on SFTP"
            )
            .shown_if(|at| at.connector.name != "s3"),
        /// A subfolder to which each file is moved once its rows are committed. Blank: files stay.
        archive: Option<String> = key("Archive").code().placeholder("None: files stay")
            .hint("A subfolder, such as `done/`, to which each file is moved once its rows are committed.")
            .only_if(|at| is_finite(at) || is_watched(at), "does not apply to a `tail`").rule(archive),
        /// With `skip`, a run that finds no file succeeds, and leaves the destination as it is. Blank: `fail`.
        if_missing: Option<IfMissing> = key("If There Is No File").beside().default("fail", "Fail the run")
            .only_if(is_finite, "applies to a `file` only"),
        content: FileFormat = group(),
    }

    pub struct RemoteOrigin {
        files: Origin = group().without(&["tail"]),
        /// How often the files are listed, which is a request. Blank: 10 s.
        poll: Option<Span> = key("Look Every").placeholder("10s").hint("Each look is a request.")
            .only_if(is_watched, "applies to a `directory` only"),
    }

    pub struct Destination {
        /// A file inside the folder, as a template. A name that ends in `.gz`, `.zst` or `.zip` is packed.
        file: String = key("File").required("").code().placeholder("orders.csv")
            .hint("Inside the source's folder. `{{ scheduled_date }}` stands for the day. A name that ends in `.gz`, `.zst` or `.zip` is packed.").rule(written_file),
        /// Blank: `replace`; but with a cursor, a streaming origin or several instances, `append`.
        mode: Option<WriteMode> = key("Mode").without(&["upsert", "update", "insert_missing", "delete"])
            .adapt(|at, form| mode_field(at, form, "Automatic: append, since rows come in parts"))
            .valid(|mode| matches!(mode, "replace" | "append"), "must be `replace` or `append` for a file"),
        /// Blank: by the file's extension.
        format: Option<Format> = key("Format").blank("By the file's name"),
        /// For CSV. Blank: a comma.
        delimiter: Option<char> = key("Delimiter").delimiter().placeholder(",").hint("For CSV. `\\t` is a tab."),
        /// The text that stands for NULL. Blank: nothing, while empty text is `""`.
        null: Option<String> = key("Text for NULL").beside().entry(Entry::Symbol).hint("For CSV. Blank means nothing."),
    }
}

choices! {
    pub enum IfMissing {
        Fail = "fail": "Fail the run",
        Skip = "skip": "Succeed, and write nothing",
    }
}

impl Origin {
    /// Its `file`, `tail` or `directory`.
    pub fn pattern(&self) -> &str {
        self.file.as_deref().or(self.tail.as_deref()).or(self.directory.as_deref()).unwrap_or_default()
    }

    /// As it is set, or as the pattern tells. A tailed log whose name tells nothing is plain lines.
    pub fn format(&self) -> Option<Format> {
        self.content.format.or(Format::of_file(self.pattern())).or(self.tail.as_ref().map(|_| Format::Lines))
    }

    pub fn settle(&self) -> Span {
        self.settle.unwrap_or(Span(2_000))
    }
}

impl Destination {
    pub fn format(&self) -> Option<Format> {
        self.format.or(Format::of_file(&self.file))
    }

    /// The keys by which the file is read back.
    pub fn as_origin(&self) -> Origin {
        let (format, null) = (self.format(), self.null.clone());
        let delimiter = self.delimiter.or((format == Some(Format::Csv)).then_some(','));
        let content = FileFormat {
            format,
            delimiter,
            null,
            header_row: Some(1),
            hints: TypeHints { decimal: Some('.'), ..TypeHints::default() },
            allow_empty: true,
            ..FileFormat::default()
        };
        let literal = |c: char| if "*?[".contains(c) { format!("[{c}]") } else { c.to_string() };
        Origin { file: Some(self.file.chars().map(literal).collect()), content, ..Origin::default() }
    }
}

/// Whether a file's name has values in it.
pub fn is_template(file: &str) -> bool {
    file.contains("{{") || file.contains("{%")
}

fn is_pipelines(at: &Context<'_>) -> bool {
    at.usage == Usage::Origin
}

fn is_watched(at: &Context<'_>) -> bool {
    !is_pipelines(at) || at.read::<Origin>().directory.is_some()
}

fn is_finite(at: &Context<'_>) -> bool {
    is_pipelines(at) && !at.is_streaming()
}

fn archive(check: &mut Check<'_, '_>) {
    let Some(folder) = check.text().filter(|folder| is_inside(check, folder)) else { return };
    check.error_if(folder.split('/').all(|part| matches!(part, "" | ".")), "must be a subfolder, such as `done/`");
    check.error_if(is_template(folder), "cannot be a template");
}

fn files(check: &mut Check<'_, '_>) {
    let from: Origin = check.at.read();
    match (&from.file, &from.tail, &from.directory) {
        (_, None, None) if Packing::split(from.pattern()).1 == Some(Packing::Zip) => {
            is_inside(check, from.pattern());
        }
        (_, None, None) => file(check, from.pattern(), from.format()),
        (None, Some(_), None) | (None, None, Some(_)) => {}
        (.., directory) => {
            let key = if directory.is_some() { "directory" } else { "tail" };
            check.error_at(key, "must be the only one of `file`, `tail` and `directory`");
        }
    }
}

fn tail(check: &mut Check<'_, '_>) {
    let Some(glob) = check.text() else { return };
    if is_inside(check, glob) && Packing::split(glob).1.is_some() {
        check.error("cannot follow a gzipped or otherwise packed file; `directory` reads such files whole");
    }
    if matches!(check.at.read::<Origin>().format(), Some(Format::Json | Format::Xlsx | Format::Parquet)) {
        check.error_at("format", "must be jsonl, lines, csv or tsv, since `tail` reads line by line");
    }
}

fn directory(check: &mut Check<'_, '_>) {
    match check.text() {
        Some(glob) => drop(is_inside(check, glob)),
        None => check.error_if(!is_pipelines(&check.at), "is required: a glob in a folder source, such as *.csv"),
    }
}

fn written_file(check: &mut Check<'_, '_>) {
    let to: Destination = check.at.read();
    file(check, &to.file, to.format());
    let names_table = to.file.split("{{").skip(1).any(|tag| tag.trim_start().starts_with("table"));
    check.error_if(
        check.at.usage.has_tables() && !names_table,
        "must have `{{ table }}` in it, since each table gets a file",
    );
    let is_streaming = matches!(check.at.usage, Usage::Destination { is_streaming: true, .. });
    let is_dated = is_template(&to.file) && to.file.contains("scheduled_");
    check.error_if(
        is_streaming && is_dated,
        "cannot be named for the scheduled time with a streaming origin, whose run never ends",
    );
    match to.format() {
        Some(Format::Xlsx)
            if [".xls", ".xlsb", ".xlsm"].iter().any(|end| to.file.to_ascii_lowercase().ends_with(end)) =>
        {
            check.error("must end in .xlsx, the only kind of workbook that Heddle writes");
        }
        format
            if is_streaming
                && (matches!(format, Some(Format::Xlsx | Format::Parquet))
                    || Packing::split(&to.file).1 == Some(Packing::Zip)) =>
        {
            check.error(
                "cannot be written row by row, as a streaming origin needs; use csv or jsonl, perhaps with .gz or .zst",
            );
        }
        Some(Format::Json) if is_streaming => {
            check.error(
                "cannot be a JSON array with a streaming origin, since each new row would rewrite it; use jsonl",
            );
        }
        _ if is_streaming && check.at.connector.is_remote => {
            check.error(
                "cannot be on a server with a streaming origin, since each new row would upload all of it again",
            );
        }
        _ => {}
    }
}

fn file(check: &mut Check<'_, '_>, name: &str, format: Option<Format>) {
    if is_inside(check, name) && format.is_none() {
        let message = "is required, since the file's name does not end in .csv, .tsv, .json, .jsonl, .parquet or .xlsx";
        check.error_at("format", message);
    }
}

fn is_inside(check: &mut Check<'_, '_>, name: &str) -> bool {
    let leaves = name.starts_with(['/', '\\']) || name.split(['/', '\\']).any(|part| part == "..");
    check.error_if(name.is_empty(), "is required");
    check.error_if(leaves, "must stay inside the source's folder");
    !name.is_empty() && !leaves
}
