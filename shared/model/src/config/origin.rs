use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Positive, is_default};
use crate::Span;

/// The built-in origin that measures the machine on which a pipeline runs.
pub const SYSTEM: &str = "system";

/// Where rows come from. [`SourceKind::origin_keys`](super::SourceKind::origin_keys) says which keys apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Origin {
    /// Blank with `listen`, and in a pipeline that a gateway feeds.
    #[serde(skip_serializing_if = "is_default")]
    pub source: String,
    /// SQL, which may bind `:scheduled_time`, `:last_measurement_time` and the pipeline's `params`.
    #[serde(skip_serializing_if = "is_default")]
    pub query: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub table: Option<String>,
    /// For the topology: only the CIs, or the relationships, of this type.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: Option<String>,
    /// A column that only grows. Each run reads the rows from its last saved value on.
    #[serde(skip_serializing_if = "is_default")]
    pub cursor: Option<String>,
    /// Reads this far behind a time cursor too, for transactions that commit late.
    #[serde(skip_serializing_if = "is_default")]
    pub look_back: Option<Span>,
    /// Added to the URL of an `http` source: a template over the `params`, `scheduled_time` and `cursor`.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// A JSON pointer to the rows. Blank: the whole document.
    #[serde(skip_serializing_if = "is_default")]
    pub rows: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub paginate: Option<Paginate>,
    /// A file or a glob inside a `folder` source.
    #[serde(skip_serializing_if = "is_default")]
    pub file: Option<String>,
    /// A file or a glob inside a `folder` source, whose lines are read as they are written.
    #[serde(skip_serializing_if = "is_default")]
    pub tail: Option<String>,
    /// A glob inside a `folder` source. Each file that it matches, now or later, is read once when it is complete.
    #[serde(skip_serializing_if = "is_default")]
    pub directory: Option<String>,
    /// How long a file of a `directory` must have stayed the same to count as complete. Blank: 2 s.
    #[serde(skip_serializing_if = "is_default")]
    pub settle: Option<Span>,
    /// For the built-in source `system`: the time between two readings.
    #[serde(skip_serializing_if = "is_default")]
    pub every: Option<Span>,
    /// An address for TCP lines, such as `0.0.0.0:5140`. With `http://` before it, it takes events by `POST`.
    #[serde(skip_serializing_if = "is_default")]
    pub listen: Option<String>,
    /// The bearer token that senders to an HTTP `listen` need, as a reference to the environment: `${NAME}`.
    #[serde(skip_serializing_if = "is_default")]
    pub token: Option<String>,
    /// A topic filter of an `mqtt` source, such as `plant/+/alarms`.
    #[serde(skip_serializing_if = "is_default")]
    pub topic: Option<String>,
    /// A JetStream stream of a `nats` source.
    #[serde(skip_serializing_if = "is_default")]
    pub stream: Option<String>,
    /// Only these of the stream's subjects, such as `orders.>`.
    #[serde(skip_serializing_if = "is_default")]
    pub subject: Option<String>,
    /// The name under which a broker remembers what it has delivered: an MQTT client ID or a durable NATS consumer.
    #[serde(skip_serializing_if = "is_default")]
    pub consumer: Option<String>,
    /// An empty `file` means no rows. Otherwise it is an error.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_empty: bool,
    /// A workbook's sheet. Blank: the only one that has rows.
    #[serde(skip_serializing_if = "is_default")]
    pub sheet: Option<String>,
    /// A program and its arguments.
    #[serde(skip_serializing_if = "is_default")]
    pub run: Vec<String>,
    /// Blank: by the file's extension; for a command, `jsonl`.
    #[serde(skip_serializing_if = "is_default")]
    pub format: Option<Format>,
    /// Blank: comma, semicolon, tab or bar, whichever the file uses.
    #[serde(skip_serializing_if = "is_default")]
    pub delimiter: Option<char>,
    /// A WHATWG label such as `windows-1252`. Blank: UTF-8, or what a byte order mark says.
    #[serde(skip_serializing_if = "is_default")]
    pub encoding: Option<String>,
    /// The decimal mark: `.` or `,`.
    #[serde(skip_serializing_if = "is_default")]
    pub decimal: Option<char>,
    /// How to read `03/04/2026`. Blank: as the column's other dates show.
    #[serde(skip_serializing_if = "is_default")]
    pub date_order: Option<DateOrder>,
    /// The text that stands for NULL.
    #[serde(skip_serializing_if = "is_default")]
    pub null: Option<String>,
    /// The line that holds the column names, counted from 1.
    #[serde(skip_serializing_if = "is_default")]
    pub header_row: Option<Positive>,
    #[serde(skip_serializing_if = "is_default")]
    pub types: BTreeMap<String, ColumnType>,
}

impl Origin {
    /// Whether it gives rows until it is stopped.
    pub fn is_endless(&self) -> bool {
        self.tail.is_some() || self.directory.is_some() || self.every.is_some() || self.is_listener()
    }

    /// Whether its rows are events that others send.
    pub fn is_listener(&self) -> bool {
        self.listen.is_some() || self.topic.is_some() || self.stream.is_some()
    }

    /// The host and port of `listen`, and whether it speaks HTTP.
    pub fn listen_address(&self) -> Option<(&str, bool)> {
        let listen = self.listen.as_deref()?.trim_end_matches('/');
        Some(listen.strip_prefix("http://").map_or((listen.trim_start_matches("tcp://"), false), |rest| (rest, true)))
    }

    pub fn settle(&self) -> Span {
        self.settle.unwrap_or(Span(2_000))
    }

    /// The format of a tailed file. A log whose name tells nothing is plain lines.
    pub fn tail_format(&self) -> Format {
        self.format.or(self.tail.as_deref().and_then(Format::of_file)).unwrap_or(Format::Lines)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Csv,
    Tsv,
    Json,
    Jsonl,
    Lines,
    /// An Excel workbook, as an origin only.
    Xlsx,
}

impl Format {
    /// By the extension, which `.gz` may follow.
    pub fn of_file(file: &str) -> Option<Self> {
        match file.to_ascii_lowercase().trim_end_matches(".gz").rsplit_once('.')?.1 {
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "json" => Some(Self::Json),
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "xlsx" | "xlsm" | "xlsb" | "xls" => Some(Self::Xlsx),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Text,
    Integer,
    Decimal,
    Float,
    Boolean,
    Date,
    Time,
    /// Without a time zone.
    Timestamp,
    Timestamptz,
    Json,
    Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    /// Day, month, year.
    Dmy,
    /// Month, day, year.
    Mdy,
}

/// How an API says that it has more rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Paginate {
    pub kind: PaginateKind,
    /// A JSON pointer to the next page's URL or token.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next: Option<String>,
    /// The query parameter that carries the token, the page number or the offset. Blank: `page` or `offset`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub param: Option<String>,
    /// The first page's number or offset. Blank: 1 for a page, 0 for an offset.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum PaginateKind {
    /// The `Link` header's `rel="next"`.
    #[serde(alias = "link_header")]
    Link,
    NextUrl,
    Token,
    /// Counts pages up until one is empty.
    Page,
    /// Counts rows up until a page is empty.
    Offset,
}

impl PaginateKind {
    pub const ALL: [Self; 5] = [Self::Link, Self::NextUrl, Self::Token, Self::Page, Self::Offset];

    /// The keys, beside `kind`, that apply.
    pub fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Link => &[],
            Self::NextUrl => &["next"],
            Self::Token => &["next", "param"],
            Self::Page | Self::Offset => &["param", "start"],
        }
    }
}
