use super::TypeHints;
use crate::check::Check;

use crate::keys::{Context, Entry, choices, keys};

keys! {
    /// How bytes become rows.
    pub struct FileFormat {
        /// Blank: by the file's extension, which `.gz`, `.zst` or `.zip` may follow; for a command, `jsonl`.
        format: Option<Format> = key("Format").blank("Automatic"),
        /// A WHATWG label such as `windows-1252`. Blank: UTF-8, or UTF-16 with a byte order mark.
        encoding: Option<String> = key("Encoding").beside().placeholder("utf-8")
            .suggest(&["utf-8", "windows-1252", "utf-16le"]),
        /// Blank: the only visible sheet that has rows.
        sheet: Option<String> = key("Sheet").entry(Entry::Verbatim).hint("Blank means the only one that has rows.")
            .only_if(|at| format(at).is_none_or(|format| format == Format::Xlsx), "applies to a workbook only")
            .shown_if(|at| format(at).is_some()),
        /// An empty file means no rows. Otherwise it is an error.
        allow_empty: bool = key("Allow Empty").hint("An empty file means no rows. Otherwise it fails the run.")
            .only_if(|at| !at.is_streaming(), "applies to a `file` only")
            .shown_if(|at| at.table.contains_key("file")),
        /// For JSON: a pointer to the rows, such as `/data/items`. Blank: the whole document.
        rows: Option<String> = key("Rows At").pointer().placeholder("/data")
            .hint("A JSON pointer to the rows. Blank means the whole document.")
            .shown_if(|at| matches!(format(at), Some(Format::Json | Format::Jsonl))),
        /// Blank: comma, semicolon, tab or bar, whichever fits the first 100 lines.
        delimiter: Option<char> = key("Delimiter").delimiter().placeholder("Detected").hint("`\\t` is a tab.")
            .shown_if(|at| matches!(format(at), Some(Format::Csv | Format::Tsv))),
        /// The text that stands for NULL, such as `NA`. In quotes it stays text, unless the whole header has quotes
        /// too. Blank: an empty cell is NULL, and `""` is empty text.
        null: Option<String> = key("Text for NULL").beside().entry(Entry::Symbol)
            .hint("Such as `NA`; `\"\"` is empty text.").shown_if(has_header),
        /// For CSV: what stands before a quote or a delimiter inside a value, such as `\`. Blank: a quote is written twice.
        escape: Option<char> = key("Escape").beside().entry(Entry::Symbol).placeholder("None").hint("Before a quote in a value, such as `\\`.")
            .valid(|mark| mark.is_ascii() && !mark.contains(['"', '\r', '\n']), "must be an ASCII character other than a quote or a line break")
            .shown_if(|at| matches!(format(at), Some(Format::Csv | Format::Tsv))),
        /// The line that holds the column names, counted from 1, or 0 if there is none. Blank: the first line that is as
        /// wide as the table; a title above it is skipped with a warning.
        header_row: Option<u32> = key("Header Row").placeholder("Detected").hint("0 if there is none.").shown_if(has_header),
        /// How many rows at the end are left out, not counting empty ones. Blank: totals and notes, where the file shows
        /// that they are.
        footer_rows: Option<u32> = key("Footer Rows").beside().placeholder("Detected").hint("Totals and notes at the end.")
            .only_if(|at| !at.table.contains_key("tail"), "does not apply to a file that grows")
            .shown_if(has_header).rule(footer_rows),
        /// The names of the columns, in the place of the header's. Blank: with `header_row = 0`, `column_1` and so on.
        names: Vec<String> = key("Column Names").code().hint("In the place of the header's, with commas between them.")
            .shown_if(has_header),
        hints: TypeHints = group(),
    }
}

fn footer_rows(check: &mut Check<'_, '_>) {
    check.error_if(check.at.read::<FileFormat>().footer_rows > Some(1_000), "must be at most 1,000");
}

fn format(at: &Context<'_>) -> Option<Format> {
    at.read::<FileFormat>().format.or_else(|| (at.connector.implied_format)(at.table))
}

fn has_header(at: &Context<'_>) -> bool {
    matches!(format(at), Some(Format::Csv | Format::Tsv | Format::Xlsx))
}

choices! {
    pub enum Format {
        Csv = "csv": "CSV",
        Tsv = "tsv": "TSV",
        Json = "json": "JSON",
        Jsonl = "jsonl": "JSON Lines",
        Lines = "lines": "Lines of text",
        Xlsx = "xlsx": "Excel workbook",
        Parquet = "parquet": "Parquet",
    }
}

impl Format {
    /// By the extension, which that of a [`Packing`] may follow.
    pub fn of_file(file: &str) -> Option<Self> {
        match Packing::split(file).0.to_ascii_lowercase().rsplit_once('.')?.1 {
            "parquet" | "pq" => Some(Self::Parquet),
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "json" => Some(Self::Json),
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "xlsx" | "xlsm" | "xlsb" | "xls" => Some(Self::Xlsx),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    Gzip,
    Zstd,
    Zip,
}

impl Packing {
    /// The name of what a file has inside, and how its extension says that it is packed.
    pub fn split(file: &str) -> (&str, Option<Self>) {
        let Some((inner, extension)) = file.rsplit_once('.') else { return (file, None) };
        match extension.to_ascii_lowercase().as_str() {
            "gz" => (inner, Some(Self::Gzip)),
            "zst" => (inner, Some(Self::Zstd)),
            "zip" => (inner, Some(Self::Zip)),
            _ => (file, None),
        }
    }
}
