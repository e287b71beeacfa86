//! The keys that a destination and a `write` step share: those of a table, a file or an API.

use heddle_model::{ElementType, SourceKind, WAREHOUSE};
use leptos::prelude::*;

use super::origin::FORMATS;
use super::source_kind;
use super::tidy::takes_key;
use crate::form::{Draft, Entry, Insertable, Select, Syntax, Text, choices};

const MODES: &[(&str, &str)] = &[
    ("append", "Append: add the rows"),
    ("upsert", "Upsert: add or update by key"),
    ("update", "Update: change by key, add none"),
    ("insert_missing", "Insert missing: add by key, change none"),
    ("delete", "Delete: remove by key"),
];
const METHODS: &[(&str, &str)] = &[("PUT", "PUT"), ("PATCH", "PATCH"), ("DELETE", "DELETE")];

#[derive(Clone, Copy)]
pub enum Usage {
    Destination { name: Memo<String>, is_incremental: Signal<bool>, element: Memo<ElementType> },
    Step,
}

impl Usage {
    /// Whether only a part of the origin is written at a time, which rules out `replace`.
    fn is_incremental(self) -> bool {
        match self {
            Self::Destination { is_incremental, .. } => is_incremental.get(),
            Self::Step => true,
        }
    }

    fn has_modes(self) -> bool {
        match self {
            Self::Destination { element, .. } => element.get() == ElementType::Dataset,
            Self::Step => true,
        }
    }
}

#[component]
pub fn Target(to: Draft, usage: Usage, columns: Memo<Vec<String>>) -> impl IntoView {
    let kind = source_kind(to, WAREHOUSE);
    view! {
        <Show when=move || kind.get().is_some_and(SourceKind::is_sql)><Table to usage columns/></Show>
        <Show when=move || kind.get() == Some(SourceKind::Folder)><File to usage/></Show>
        <Show when=move || kind.get() == Some(SourceKind::Http)><Request to usage columns/></Show>
    }
}

#[component]
fn Table(to: Draft, usage: Usage, columns: Memo<Vec<String>>) -> impl IntoView {
    let (placeholder, hint): (Signal<String>, _) = match usage {
        Usage::Destination { name, .. } => (name.into(), "Created if need be. Blank means the pipeline's name."),
        Usage::Step => (Signal::default(), "Created if need be. Each row is committed by itself."),
    };
    view! {
        <Text at=to.at("table", "Table") code=true placeholder hint/>
        <Show when=move || usage.has_modes()>
            <Mode to usage automatic="Automatic: upsert with a key, else append" modes=MODES/>
            <Show when=move || takes_key(&to.get("mode"), usage.is_incremental())>
                <Insertable columns syntax=Syntax::List>
                    <Text
                        at=to.at("key", "Key") entry=Entry::Words code=true
                        hint="The columns that identify a row, with commas between them."
                    />
                </Insertable>
            </Show>
        </Show>
    }
}

#[component]
fn Mode(
    to: Draft,
    usage: Usage,
    /// What a blank mode is called where it cannot be `replace`.
    automatic: &'static str,
    modes: &'static [(&'static str, &'static str)],
) -> impl IntoView {
    let (at, modes) = (to.at("mode", "Mode"), move || choices(modes));
    view! {
        <Show when=move || usage.is_incremental()><Select at blank=automatic choices=modes/></Show>
        <Show when=move || !usage.is_incremental()>
            <Select at blank="Replace: swap all rows at once" default="replace" choices=modes/>
        </Show>
    }
}

#[component]
fn File(to: Draft, usage: Usage) -> impl IntoView {
    let formats = || choices(FORMATS).into_iter().filter(|(format, _)| format != "xlsx").collect();
    view! {
        <Text
            at=to.at("file", "File") code=true placeholder="orders.csv"
            hint="Inside the source's folder. A name that ends in `.gz` is gzipped."
        />
        <Mode to usage automatic="Automatic: append, since rows come in parts" modes=&MODES[..1]/>
        <Select at=to.at("format", "Format") blank="By the file's name" choices=formats/>
        <div class="fields">
            <Text at=to.at("delimiter", "Delimiter") entry=Entry::Symbol placeholder="," hint="For CSV. `\\t` is a tab."/>
            <Text at=to.at("null", "Text for NULL") entry=Entry::Symbol hint="For CSV. Blank means nothing."/>
        </div>
    }
}

#[component]
fn Request(to: Draft, usage: Usage, columns: Memo<Vec<String>>) -> impl IntoView {
    let is_batched = Memo::new(move |_| !to.get("batch_size").is_null());
    let columns = Signal::derive(move || if is_batched.get() { vec!["rows".to_owned()] } else { columns.get() });
    let body_hint = Signal::derive(move || {
        let blank = if is_batched.get() { "the batch as an array" } else { "the row as an object" };
        format!("A template whose values are written as JSON. Blank sends {blank}, and `\"\"` nothing.")
    });
    let batch_size = move || {
        view! {
            <Text
                at=to.at("batch_size", "Batch Size") entry=Entry::Number placeholder="One row"
                hint="Rows to a request."
            />
        }
    };
    view! {
        <div class="fields">
            <Select at=to.at("method", "Method") blank="POST" default="POST" choices=|| choices(METHODS)/>
            {matches!(usage, Usage::Destination { .. }).then(batch_size)}
        </div>
        <Insertable columns syntax=Syntax::Template>
            <Text
                at=to.at("path", "Path") code=true placeholder="/contacts/{{ id }}"
                hint="Added to the source's URL. Values are percent-encoded."
            />
        </Insertable>
        <Insertable columns syntax=Syntax::Template>
            <Text at=to.at("body", "Body") entry=Entry::Symbol lines=3 code=true hint=body_hint/>
        </Insertable>
        {matches!(usage, Usage::Destination { .. }).then(|| view! { <Results to/> })}
    }
}

#[component]
fn Results(to: Draft) -> impl IntoView {
    view! {
        <div class="fields">
            <Text
                at=to.at("results.rows", "Results At") code=true placeholder="/results"
                hint="If the reply has an item for each row: a JSON pointer to them. A row with no item has failed."
            />
            <Text
                at=to.at("results.match", "Match By") code=true placeholder="By position"
                hint="A column whose value the row's item has too."
            />
        </div>
        <div class="fields">
            <Text
                at=to.at("results.failed", "Failed If") code=true placeholder="status == 'error'"
                hint="An expression over the item."
            />
            <Text
                at=to.at("results.error", "Cause") code=true placeholder="message"
                hint="An expression over the item. Blank shows all of it."
            />
        </div>
    }
}
