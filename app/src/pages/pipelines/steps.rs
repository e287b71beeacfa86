//! A pipeline's steps, each beside the rows that it leaves.

use heddle_model::{SourceKind, WAREHOUSE};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::origin::built_in_warehouse;
use super::preview::{PreviewCard, Previewer, Stage};
use super::source_kind;
use super::target::{Target, Usage};
use crate::components::{Card, move_button};
use crate::form::{Checkbox, Draft, Entry, Insertable, Pairs, Select, Syntax, Text, focus_soon};
use crate::format::capitalised;
use crate::live::Live;
use crate::pages::sources::source_choices;

/// The key that makes each kind of step, and what that kind does.
const KINDS: [(&str, &str); 4] = [
    ("set", "Adds or changes columns"),
    ("filter", "Drops the rows that do not match"),
    ("lookup", "Asks a database or an API for more"),
    ("write", "Writes to one more table or API"),
];

pub fn steps_of(pipeline: &Value) -> &[Value] {
    pipeline["steps"].as_array().map_or(&[], Vec::as_slice)
}

fn takes_rows(kind: SourceKind) -> bool {
    kind.is_sql() || kind == SourceKind::Http
}

#[component]
pub fn Steps(draft: Draft, previewer: Previewer) -> impl IntoView {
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
            let blank = if kind == "filter" { json!("") } else { json!({}) };
            draft.rearrange("steps", |steps| steps.push(json!({ kind: blank })));
        };
        view! { <button type="button" on:click=add>{capitalised(kind)}" "<small>{purpose}</small></button> }
    };
    view! {
        <div class="stack">
            <PreviewCard previewer stage=Stage::Origin/>
            <For each=move || kinds.get() key=|step| *step children=step/>
            <Card title="Add a step"><div class="step-kinds">{KINDS.map(adder)}</div></Card>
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
        _ => view! { <Write to=step.inside("write") columns/> }.into_any(),
    };
    view! {
        <section class="card" id=format!("step-{index}") aria-label=format!("Step {number}")>
            <div class="toolbar step-title">
                <h2>{number}". "{capitalised(kind)}</h2>
                <div class="actions">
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
    let (live, kind) = (Live::get(), source_kind(lookup, ""));
    let sources = move || [source_choices(live, takes_rows), built_in_warehouse()].concat();
    let into_hint = Signal::derive(move || {
        let into = Some(lookup.text("into")).filter(|into| !into.is_empty()).unwrap_or_else(|| "found".to_owned());
        format!("Gets what is found, or NULL. Later steps read its parts as in `{into}.name`.")
    });
    view! {
        <Select at=lookup.at("source", "Look In") blank="Choose…" choices=sources/>
        <Show when=move || kind.get().is_some_and(SourceKind::is_sql)>
            <Insertable columns syntax=Syntax::Sql>
                <Text
                    at=lookup.at("query", "Query") entry=Entry::Verbatim lines=2 code=true
                    placeholder="select tier from accounts where id = :account_id"
                />
            </Insertable>
        </Show>
        <Show when=move || kind.get() == Some(SourceKind::Http)>
            <Insertable columns syntax=Syntax::Template>
                <Text at=lookup.at("path", "Path") code=true placeholder="/accounts/{{ account_id }}"/>
            </Insertable>
            <Text
                at=lookup.at("rows", "Found At") code=true
                hint="A JSON pointer into the reply, such as `/data`. Blank means all of it."
            />
        </Show>
        <Text
            at=lookup.at("into", "Into Column") code=true
            hint=into_hint
        />
        <Checkbox at=lookup.at("cache", "Cache") hint="Asks only once in a run for the same values."/>
    }
}

#[component]
fn Write(to: Draft, columns: Memo<Vec<String>>) -> impl IntoView {
    let live = Live::get();
    view! {
        <Select
            at=to.at("source", "Write To") blank="The warehouse" default=WAREHOUSE
            choices=move || source_choices(live, takes_rows)
        />
        <Target to usage=Usage::Step columns/>
        <Insertable columns syntax=Syntax::List>
            <Text at=to.at("columns", "Columns") entry=Entry::Words code=true placeholder="All"/>
        </Insertable>
        <Text at=to.at("into", "Into Column") code=true hint="Optional. Gets the reply, for later steps."/>
    }
}
