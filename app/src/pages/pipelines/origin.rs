//! Where a pipeline's rows come from. Which fields show depends on the kind of its source.

use heddle_model::{Format, Kind, SourceKind, WAREHOUSE};
use leptos::prelude::*;

use crate::components::Card;
use crate::form::{Draft, Editor, Entry, NameField, Pairs, Select, Text, choices};
use crate::format;
use crate::live::Live;
use crate::navigation::{NEW, object_href};

const FORMATS: &[(&str, &str)] =
    &[("csv", "CSV"), ("tsv", "TSV"), ("json", "JSON"), ("jsonl", "JSON Lines"), ("lines", "Lines of text")];
const COLUMN_TYPES: &[(&str, &str)] = &[
    ("text", "Text"),
    ("integer", "Integer"),
    ("decimal", "Decimal"),
    ("float", "Float"),
    ("boolean", "Boolean"),
    ("date", "Date"),
    ("time", "Time"),
    ("timestamp", "Timestamp"),
    ("timestamptz", "Timestamp with time zone"),
    ("json", "JSON"),
    ("bytes", "Bytes"),
];

#[component]
pub fn Origin(editor: Editor) -> impl IntoView {
    let (live, draft) = (Live::get(), editor.draft);
    let kind = Memo::new(move |_| live.config(|config| config.source_kind(&draft.text("from.source"))));
    let takes = move |key: &'static str| move || kind.get().is_some_and(|kind| kind.origin_keys().contains(&key));
    let sources = move || {
        let stored = live.stored.read();
        let own = stored
            .config
            .sources
            .iter()
            .map(|(name, source)| (name.clone(), format!("{name} ({})", format::source_kind(source.kind))));
        own.chain([(WAREHOUSE.to_owned(), format!("{WAREHOUSE} (built in)"))]).collect()
    };
    view! {
        <Card>
            <NameField editor hint="Letters, digits, `_` and `-`. The warehouse table gets the same name."/>
            <Select at=draft.at("from.source", "Data Source") blank="Choose…" choices=sources/>
            <Show when=move || live.config(|config| config.sources.is_empty())>
                <p class="note info">
                    "There is no data source yet. "<a href=object_href(Kind::Sources, NEW)>"Connect one"</a>
                </p>
            </Show>
            <Show when=takes("query")>
                <Text
                    at=draft.at("from.query", "Query") entry=Entry::Verbatim lines=8 code=true
                    placeholder="select * from orders"
                    hint="It may bind `:scheduled_time`, `:last_measurement_time` and the parameters below."
                />
                <Text at=draft.at("from.table", "Table") code=true hint="Instead of a query: all rows of this table."/>
            </Show>
            <Show when=takes("path")>
                <Text
                    at=draft.at("from.path", "Path") code=true placeholder="/accounts" hint="Added to the source's URL."
                />
            </Show>
            <Show when=takes("file")>
                <Text
                    at=draft.at("from.file", "File") code=true placeholder="people.csv"
                    hint="Inside the source's folder. A pattern such as `sales-*.csv` reads several."
                />
            </Show>
            <Show when=takes("run")>
                <Text
                    at=draft.at("from.run", "Command") entry=Entry::Lines lines=4 code=true
                    hint="The program on the first line, then one argument on each line. No shell is involved."
                />
            </Show>
            <Show when=takes("types")><Reading draft kind/></Show>
            <Show when=move || takes("query")() || !draft.get("params").is_null()>
                <Pairs
                    at=draft.at("params", "Parameters") noun="parameter" entry=Entry::Scalar
                    hint="The query binds each as `:name`, and a run may override it. \
                          Put a number in quotes to make it text."
                />
            </Show>
        </Card>
    }
}

/// How text becomes rows.
#[component]
fn Reading(draft: Draft, kind: Memo<Option<SourceKind>>) -> impl IntoView {
    let format = Memo::new(move |_| {
        let chosen = serde_json::from_value(draft.get("from.format")).ok();
        match kind.get() {
            Some(SourceKind::Folder) => chosen.or(Format::of_file(&draft.text("from.file"))),
            Some(SourceKind::Command) => chosen.or(Some(Format::Jsonl)),
            _ => Some(Format::Json),
        }
    });
    let is_text = move || kind.get() != Some(SourceKind::Http);
    // A key that is set stays in sight whatever the format, so that it can be cleared.
    let any_set = move |keys: &[&str]| keys.iter().any(|key| !draft.value.read_untracked()["from"][key].is_null());
    let is_json = move || matches!(format.get(), Some(Format::Json | Format::Jsonl)) || any_set(&["rows"]);
    let is_table = move || {
        matches!(format.get(), Some(Format::Csv | Format::Tsv)) || any_set(&["delimiter", "null", "header_row"])
    };
    let format_hint = Signal::derive(move || match kind.get() {
        Some(SourceKind::Command) => "Automatic means JSON Lines.".to_owned(),
        _ => String::new(),
    });
    view! {
        <Show when=is_text>
            <div class="fields">
                <Select
                    at=draft.at("from.format", "Format") blank="Automatic" choices=|| choices(FORMATS) hint=format_hint
                />
                <Text
                    at=draft.at("from.encoding", "Encoding") placeholder="utf-8"
                    suggestions=["utf-8", "windows-1252", "utf-16le"].map(String::from).to_vec()
                />
            </div>
        </Show>
        <Show when=is_json>
            <Text
                at=draft.at("from.rows", "Rows At") code=true placeholder="/data"
                hint="A JSON pointer to the rows. Blank means the whole document."
            />
        </Show>
        <Show when=move || is_text() && is_table()>
            <div class="fields">
                <Text
                    at=draft.at("from.delimiter", "Delimiter") entry=Entry::Symbol placeholder="Detected"
                    hint="`\\t` is a tab."
                />
                <Text
                    at=draft.at("from.null", "Text for NULL") entry=Entry::Symbol
                    hint="Such as `NA`; `\"\"` is empty text."
                />
                <Text at=draft.at("from.header_row", "Header Row") entry=Entry::Number placeholder="Detected"/>
            </div>
        </Show>
        <div class="fields">
            <Select
                at=draft.at("from.decimal", "Decimal Mark") blank="Automatic"
                choices=|| choices(&[(".", "Point"), (",", "Comma")])
            />
            <Select
                at=draft.at("from.date_order", "Date Order") blank="Automatic"
                choices=|| choices(&[("dmy", "Day first"), ("mdy", "Month first")])
            />
        </div>
        <Pairs
            at=draft.at("from.types", "Column Types") noun="column" values=COLUMN_TYPES
            hint="Only for columns whose type is guessed wrongly."
        />
    }
}
