//! Which files of a folder are read, and whether once or without end.

use heddle_model::Format;
use leptos::prelude::*;
use serde_json::{Value, json};

use crate::form::{Draft, Select, Text, choices};

/// The keys of `from`, of which one is set.
const WAYS: [&str; 3] = ["file", "tail", "directory"];

fn way_of(from: Draft) -> Option<&'static str> {
    WAYS.into_iter().find(|way| !from.get(way).is_null())
}

/// What the name of the files says of their format.
pub fn format_of_files(draft: Draft) -> Option<Format> {
    let from = draft.inside("from");
    let way = way_of(from)?;
    Format::of_file(&from.text(way)).or((way == "tail").then_some(Format::Lines))
}

#[component]
pub fn Files(draft: Draft) -> impl IntoView {
    let from = draft.inside("from");
    let choice = Draft::new(json!({ "way": untrack(|| way_of(from)) }));
    let way = Memo::new(move |_| WAYS.into_iter().find(|way| choice.get("way") == *way).unwrap_or("file"));
    // An empty pattern is kept as "", so that the draft still says how the files are read.
    let move_pattern = move |way: &'static str| {
        let pattern = way_of(from).map(|old| from.text(old)).unwrap_or_default();
        WAYS.into_iter().for_each(|old| from.set(old, Value::Null));
        if way != "file" || !pattern.is_empty() {
            from.set(way, pattern.into());
        }
    };
    Effect::watch(move || way.get(), move |way, _, _| untrack(|| move_pattern(way)), false);
    let stored = Memo::new(move |_| way_of(from));
    Effect::new(move || match stored.get() {
        Some(stored) => choice.set("way", stored.into()),
        None if way.get_untracked() != "file" => untrack(|| move_pattern(way.get())),
        None => {}
    });
    let ways = || {
        choices(&[("tail", "Tail: each new line, without end"), ("directory", "Directory: each new file, without end")])
    };
    view! {
        <Select at=choice.at("way", "Read") blank="Once, to the end" default="file" choices=ways/>
        <Show when=move || way.get() == "file">
            <Text
                at=from.at("file", "File") code=true placeholder="people.csv"
                hint="Inside the source's folder. A pattern such as `sales-*.csv` reads several."
            />
        </Show>
        <Show when=move || way.get() == "tail">
            <Text
                at=from.at("tail", "File") code=true placeholder="app.log"
                hint="Inside the source's folder. A pattern such as `*.log` follows several. Rotation is followed too."
            />
        </Show>
        <Show when=move || way.get() == "directory"><Directory from/></Show>
    }
}

#[component]
pub fn Directory(from: Draft) -> impl IntoView {
    view! {
        <div class="fields">
            <Text
                at=from.at("directory", "Files") code=true placeholder="inbox/*.csv"
                hint="Each file that matches is read once."
            />
            <Text
                at=from.at("settle", "Settle") placeholder="2s"
                hint="A file counts as complete once it has stayed the same for so long."
            />
        </div>
    }
}
