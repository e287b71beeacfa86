//! A pipeline's steps, each beside the rows that it leaves.

use heddle_model::keys::{Keys, Part, Usage};
use heddle_model::{SourceKind, WAREHOUSE};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::connector;
use super::mapping::write_new_columns;
use super::origin::built_in_warehouse;
use super::preview::{PreviewCard, Previewer, Stage};
use crate::components::{Card, move_button};
use crate::form::{
    ConnectorFields, Draft, Editor, Entry, Fields, Insertable, Pairs, Scene, Select, Syntax, Text, focus_soon,
};
use crate::format::capitalised;
use crate::live::Live;
use crate::pages::sources::source_choices;

/// The key that makes each kind of step, and what that kind does.
const KINDS: [(&str, &str); 7] = [
    ("set", "Adds or changes columns"),
    ("filter", "Drops the rows that do not match"),
    ("lookup", "Asks a database or an API for more"),
    ("write", "Writes to one more table or API"),
    ("each", "Asks an API for children, a row for each"),
    ("explode", "Makes a row of each item of a list"),
    ("flatten", "Makes columns of an object"),
];

pub fn steps_of(pipeline: &Value) -> &[Value] {
    pipeline["steps"].as_array().map_or(&[], Vec::as_slice)
}

#[component]
pub fn Steps(editor: Editor, previewer: Previewer) -> impl IntoView {
    let draft = editor.draft;
    write_new_columns(editor, previewer);
    let kinds = Memo::new(move |_| {
        let kind = |step: &Value| KINDS.into_iter().map(|(kind, _)| kind).find(|kind| step.get(kind).is_some());
        steps_of(&draft.value.read()).iter().map(kind).enumerate().collect::<Vec<_>>()
    });
    let count = Signal::derive(move || kinds.read().len());
    let step = move |(index, kind): (usize, Option<&'static str>)| {
        view! {
            <div class="columns form-first">
                <Step draft index kind=kind.unwrap_or_default() count columns=previewer.columns_before(index)/>
                <PreviewCard previewer stage=Stage::AfterStep(index)/>
            </div>
        }
    };
    let adder = move |(kind, purpose): (&'static str, &'static str)| {
        let add = move |_| {
            focus_soon(format!("#step-{} :is(input, select, textarea)", count.get_untracked()));
            let blank = if matches!(kind, "filter" | "explode" | "flatten") { json!("") } else { json!({}) };
            draft.rearrange("steps", |steps| steps.push(json!({ kind: blank })));
        };
        view! { <button type="button" on:click=add>{capitalised(kind)}" "<small>{purpose}</small></button> }
    };
    view! {
        <div class="stack">
            <PreviewCard previewer stage=Stage::Origin/>
            <For each=move || kinds.get() key=|step| *step children=step/>
            <div class="edits"><Card title="Add a step"><div class="step-kinds">{KINDS.map(adder)}</div></Card></div>
        </div>
    }
}

#[component]
fn Step(
    draft: Draft,
    index: usize,
    kind: &'static str,
    count: Signal<usize>,
    /// The columns of the rows that reach it.
    columns: Memo<Vec<String>>,
) -> impl IntoView {
    let (step, number) = (draft.in_item("steps", index), index + 1);
    let mover = move |by: isize| {
        let place = move || index.checked_add_signed(by).filter(|place| *place < count.get());
        let swap = move || {
            let Some(place) = place() else { return };
            draft.rearrange("steps", |steps| steps.swap(index, place));
            focus_soon(format!("#step-{place} [data-move='{by}']"));
        };
        move_button(format!("step {number}"), by, move || place().is_some(), swap)
    };
    let remove = move |_| {
        draft.rearrange("steps", |steps| drop(steps.drain(index..steps.len().min(number))));
        focus_soon(format!("#step-{index} [data-move], .step-kinds button"));
    };
    let fields = match kind {
        "set" => view! { <Set step columns/> }.into_any(),
        "filter" => view! { <Filter step columns/> }.into_any(),
        "lookup" => view! { <Lookup lookup=step.inside("lookup") columns/> }.into_any(),
        "each" => view! { <Each each=step.inside("each") columns/> }.into_any(),
        "explode" | "flatten" => view! { <Nested step kind columns/> }.into_any(),
        _ => view! { <Write to=step.inside("write") columns/> }.into_any(),
    };
    view! {
        <section class="card" id=format!("step-{index}") aria-label=format!("Step {number}")>
            <div class="toolbar step-title">
                <h2>{number}". "{capitalised(kind)}</h2>
                <div class="actions edits">
                    {mover(-1)}{mover(1)}
                    <button type="button" class="quiet" aria-label=format!("Remove step {number}") on:click=remove>
                        "✕"
                    </button>
                </div>
            </div>
            {fields}
        </section>
    }
}

#[component]
fn Set(step: Draft, columns: Memo<Vec<String>>) -> impl IntoView {
    view! {
        <Insertable columns syntax=Syntax::Expression>
            <Pairs
                at=step.at("set", "Columns") noun="column" expressions=true
                hint="Such as `first ~ ' ' ~ last` or `price * 100`. Each sees the row as it was before this step."
            />
        </Insertable>
    }
}

#[component]
fn Filter(step: Draft, columns: Memo<Vec<String>>) -> impl IntoView {
    view! {
        <Insertable columns syntax=Syntax::Expression>
            <Text
                at=step.at("filter", "Condition") entry=Entry::Verbatim lines=2 code=true
                hint="Such as `email is not none and total > 0`. A row goes on only if this is true."
            />
        </Insertable>
    }
}

#[component]
fn Lookup(lookup: Draft, columns: Memo<Vec<String>>) -> impl IntoView {
    let (live, scene) = (Live::get(), Scene::new(connector(lookup, Part::Lookup), Usage::Lookup).with_columns(columns));
    let sources =
        move || [source_choices(live, |kind| kind.connector().has(Part::Lookup)), built_in_warehouse()].concat();
    view! {
        <Select at=lookup.at("source", "Look In") blank="Choose…" choices=sources/>
        <ConnectorFields draft=lookup scene/>
        <Fields draft=lookup scene keys=Part::Lookup.general_keys()/>
    }
}

#[component]
fn Write(to: Draft, columns: Memo<Vec<String>>) -> impl IntoView {
    let (live, scene) = (Live::get(), Scene::new(connector(to, Part::Destination), Usage::Step).with_columns(columns));
    view! {
        <Select
            at=to.at("source", "Write To") blank="The warehouse" default=WAREHOUSE
            choices=move || source_choices(live, |kind| kind.connector().takes_rows)
        />
        <ConnectorFields draft=to scene/>
        <Fields draft=to scene keys=Part::Destination.general_keys()/>
    }
}

#[component]
fn Each(each: Draft, columns: Memo<Vec<String>>) -> impl IntoView {
    let (live, scene) = (Live::get(), Scene::new(connector(each, Part::Lookup), Usage::Lookup).with_columns(columns));
    view! {
        <Select at=each.at("source", "Ask") blank="Choose…" choices=move || source_choices(live, |kind| kind == SourceKind::Http)/>
        <Fields draft=each scene keys=heddle_model::Each::declared()/>
    }
}

#[component]
fn Nested(step: Draft, kind: &'static str, columns: Memo<Vec<String>>) -> impl IntoView {
    let hint = match kind {
        "explode" => "It holds a list, and gets one item in each row. A row with an empty list is dropped.",
        _ => "It holds an object. `line` becomes `line_sku`, `line_quantity` and so on.",
    };
    view! {
        <Insertable columns syntax=Syntax::List><Text at=step.at(kind, "Column") entry=Entry::Verbatim code=true hint/></Insertable>
    }
}
