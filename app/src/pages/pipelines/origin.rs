//! Where a pipeline's rows come from. Which fields show depends on the kind of its source.

use heddle_model::{Format, Kind, PaginateKind, SYSTEM, SourceKind, TOPOLOGY, WAREHOUSE};
use leptos::prelude::*;

use super::enrichment::TopologyOrigin;
use super::files::{Files, format_of_files};
use super::listeners::{Broker, Port, VALUE_KEYS};
use super::preview::Previewer;
use super::source_kind;
use crate::components::Card;
use crate::form::{Checkbox, Choices, Draft, Editor, Entry, NameField, Pairs, Select, Text, choices};
use crate::live::Live;
use crate::navigation::{NEW, object_href};
use crate::pages::sources::source_choices;

pub(super) const FORMATS: &[(&str, &str)] = &[
    ("csv", "CSV"),
    ("tsv", "TSV"),
    ("json", "JSON"),
    ("jsonl", "JSON Lines"),
    ("lines", "Lines of text"),
    ("xlsx", "Excel workbook"),
];
const PAGING: &[(&str, &str)] = &[
    ("link", "By the Link header"),
    ("next_url", "By a URL in the reply"),
    ("token", "By a token in the reply"),
    ("page", "By page number"),
    ("offset", "By offset"),
];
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

pub(super) fn built_in_warehouse() -> Choices {
    vec![(WAREHOUSE.to_owned(), format!("{WAREHOUSE} (built in)"))]
}

#[component]
pub fn Origin(editor: Editor, previewer: Previewer) -> impl IntoView {
    let (live, draft) = (Live::get(), editor.draft);
    let kind = source_kind(draft.inside("from"), "");
    let takes = move |key: &'static str| move || kind.get().is_some_and(|kind| kind.origin_keys().contains(&key));
    let sources = move || {
        let is_hidden = live.config(|config| config.sources.contains_key(SYSTEM));
        let system = if is_hidden { Vec::new() } else { choices(&[(SYSTEM, "system (CPU, memory and disk)")]) };
        [source_choices(live, |_| true), built_in_warehouse(), choices(&[(TOPOLOGY, "topology (built in)")]), system]
            .concat()
    };
    // A gateway has these keys itself, so its pipeline shows them only where they are set.
    let takes_events = move || {
        let is_set = |key: &str| !draft.inside("from").get(key).is_null();
        takes("consumer")() || (!is_set("source") && (is_set("listen") || VALUE_KEYS.into_iter().any(is_set)))
    };
    let has_params = move || takes("query")() || takes("path")() || !draft.get("steps").is_null();
    view! {
        <Card>
            <NameField editor hint="Letters, digits, `_` and `-`. The warehouse table gets the same name."/>
            <Select at=draft.at("from.source", "Data Source") blank="Choose, or leave blank for events" choices=sources/>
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
                    at=draft.at("from.path", "Path") code=true placeholder="/accounts"
                    hint="Added to the source's URL. It may hold `{{ cursor }}`, `{{ scheduled_time }}` and parameters."
                />
                <Paging draft/>
            </Show>
            <Show when=takes("file")><Files draft/></Show>
            <Show when=move || kind.get().is_none() && draft.text("from.source") == SYSTEM>
                <Text
                    at=draft.at("from.every", "Every") placeholder="10s"
                    hint="Gives a row with the readings of the machine that runs the pipeline, until it is stopped."
                />
            </Show>
            <Show when=move || draft.text("from.source") == TOPOLOGY><TopologyOrigin from=draft.inside("from")/></Show>
            <Show when=takes("run")>
                <Text
                    at=draft.at("from.run", "Command") entry=Entry::Lines lines=4 code=true
                    hint="The program on the first line, then one argument on each line. No shell is involved."
                />
            </Show>
            <Show when=takes("cursor")>
                <div class="fields">
                    <Text
                        at=draft.at("from.cursor", "Cursor") code=true placeholder="None: all rows"
                        suggestions=previewer.columns_before(0)
                        hint="A column that only grows. Each run then reads only the new rows."
                    />
                    <Show when=move || !draft.get("from.cursor").is_null()>
                        <Text
                            at=draft.at("from.look_back", "Look Back") placeholder="None"
                            hint="Such as `5s`, behind a time cursor, for rows that commit late."
                        />
                    </Show>
                </div>
            </Show>
            <Show when=move || draft.get("from.source").is_null()><Port from=draft.inside("from")/></Show>
            <Broker from=draft.inside("from") kind/>
            <Show when=takes_events><Values draft/></Show>
            <Show when=move || takes("types")() && !takes_events()><Reading draft kind/></Show>
            <Show when=move || has_params() || !draft.get("params").is_null()>
                <Pairs
                    at=draft.at("params", "Parameters") noun="parameter" entry=Entry::Scalar
                    hint="A query binds each as `:name`, and expressions know it by name. A run may override it. \
                          Put a number in quotes to make it text."
                />
            </Show>
        </Card>
    }
}

/// How an API's further pages are found.
#[component]
fn Paging(draft: Draft) -> impl IntoView {
    let draft = draft.inside("from.paginate");
    let kind = Memo::new(move |_| serde_json::from_value::<PaginateKind>(draft.get("kind")).ok());
    let takes = move |key: &'static str| move || kind.get().is_some_and(|kind| kind.keys().contains(&key));
    let by_kind = move |page: &'static str, offset: &'static str| {
        Signal::derive(move || match kind.get() {
            Some(PaginateKind::Page) => page.to_owned(),
            Some(PaginateKind::Offset) => offset.to_owned(),
            _ => String::new(),
        })
    };
    view! {
        <Select at=draft.at("kind", "Pages") blank="None: one reply" choices=|| choices(PAGING)/>
        <div class="fields">
            <Show when=takes("next")>
                <Text
                    at=draft.at("next", "Next Page At") code=true placeholder="/meta/next"
                    hint="A JSON pointer into the reply."
                />
            </Show>
            <Show when=takes("param")>
                <Text
                    at=draft.at("param", "Page Parameter") code=true placeholder=by_kind("page", "offset")
                    hint="Added to the query string."
                />
            </Show>
            <Show when=takes("start")>
                <Text at=draft.at("start", "Start At") entry=Entry::Number placeholder=by_kind("1", "0")/>
            </Show>
        </div>
    }
}

/// How text becomes rows.
#[component]
pub fn Reading(draft: Draft, kind: Memo<Option<SourceKind>>) -> impl IntoView {
    let format = Memo::new(move |_| {
        let chosen = serde_json::from_value(draft.get("from.format")).ok();
        match kind.get() {
            Some(SourceKind::Folder) => chosen.or(format_of_files(draft)),
            Some(SourceKind::Command) => chosen.or(Some(Format::Jsonl)),
            _ => Some(Format::Json),
        }
    });
    let is_text = move || kind.get() != Some(SourceKind::Http);
    // A key that is set stays in sight whatever the format, so that it can be cleared.
    let any_set = move |keys: &[&str]| keys.iter().any(|key| !draft.value.read_untracked()["from"][key].is_null());
    let is_json = move || matches!(format.get(), Some(Format::Json | Format::Jsonl)) || any_set(&["rows"]);
    let is_table = move || {
        matches!(format.get(), Some(Format::Csv | Format::Tsv | Format::Xlsx))
            || any_set(&["delimiter", "null", "header_row"])
    };
    let is_workbook = move || format.get() == Some(Format::Xlsx);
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
        <Show when=move || kind.get() == Some(SourceKind::Folder) && (is_workbook() || any_set(&["sheet"]))>
            <Text at=draft.at("from.sheet", "Sheet") entry=Entry::Verbatim hint="Blank means the only one that has rows."/>
        </Show>
        <Show when=move || kind.get() == Some(SourceKind::Folder) && (!draft.get("from.file").is_null() || any_set(&["allow_empty"]))>
            <Checkbox
                at=draft.at("from.allow_empty", "Allow Empty") hint="An empty file means no rows. Otherwise it fails the run."
            />
        </Show>
        <Show when=is_json>
            <Text
                at=draft.at("from.rows", "Rows At") code=true placeholder="/data"
                hint="A JSON pointer to the rows. Blank means the whole document."
            />
        </Show>
        <Show when=move || is_text() && is_table()>
            <div class="fields">
                <Show when=move || !is_workbook() || any_set(&["delimiter"])>
                    <Text
                        at=draft.at("from.delimiter", "Delimiter") entry=Entry::Symbol placeholder="Detected"
                        hint="`\\t` is a tab."
                    />
                </Show>
                <Text
                    at=draft.at("from.null", "Text for NULL") entry=Entry::Symbol
                    hint="Such as `NA`; `\"\"` is empty text."
                />
                <Text at=draft.at("from.header_row", "Header Row") entry=Entry::Number placeholder="Detected"/>
            </div>
        </Show>
        <Values draft/>
    }
}

/// How text becomes values.
#[component]
pub fn Values(draft: Draft) -> impl IntoView {
    view! {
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
