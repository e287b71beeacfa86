//! The topology in a pipeline: reading its CIs, and the CIs and relationships that each row gives.

use heddle_model::Kind;
use leptos::prelude::*;
use serde_json::{Value, json};

use crate::components::Card;
use crate::form::{Checkbox, Draft, Insertable, Pairs, Select, Syntax, Text, choices, focus_soon, named_choices};
use crate::live::Live;
use crate::navigation::{NEW, object_href};
use crate::pages::topology::rules_in_words;

const CIS: &str = "to.cis";
const RELATIONSHIPS: &str = "to.relationships";
const ACTIONS: &[(&str, &str)] =
    &[("update", "Update"), ("delete", "Delete"), ("reference", "Reference: only identify")];

#[component]
pub fn TopologyOrigin(from: Draft) -> impl IntoView {
    let (live, at) = (Live::get(), from.at("type", "Of Type"));
    let reads_links = move || from.get("table") == "relationships";
    view! {
        <Select
            at=from.at("table", "Read") blank="CIs" default="cis" choices=|| choices(&[("relationships", "Relationships")])
        />
        <Show when=move || !reads_links()>
            <Select at blank="Any" choices=move || named_choices(live.names(Kind::CiTypes))/>
        </Show>
        <Show when=reads_links><Text at code=true placeholder="Any"/></Show>
    }
}

fn items(draft: Draft, list: &str) -> Vec<Value> {
    draft.get(list).as_array().cloned().unwrap_or_default()
}

fn refs(draft: Draft) -> Vec<String> {
    items(draft, CIS).iter().filter_map(|ci| ci["ref"].as_str().map(str::to_owned)).collect()
}

#[component]
pub fn Enrichment(draft: Draft, columns: Memo<Vec<String>>) -> impl IntoView {
    let live = Live::get();
    let places = move |list: &'static str| Memo::new(move |_| items(draft, list).len());
    let (cis, relationships) = (places(CIS), places(RELATIONSHIPS));
    let add = move |list: &'static str, item: Value| {
        focus_soon(format!("#{} :is(input, select)", item_id(list, items(draft, list).len())));
        draft.rearrange(list, |items| items.push(item));
    };
    let add_ci = move |_| {
        let taken = refs(draft);
        add(CIS, json!({ "ref": (1..=taken.len() + 1).map(|n| format!("ci{n}")).find(|free| !taken.contains(free)) }));
    };
    let add_relationship = move |_| {
        let refs = refs(draft);
        let [from, to] = [refs.last(), refs.first()].map(|end| end.cloned().unwrap_or_default());
        add(RELATIONSHIPS, json!({ "from": from, "to": to }));
    };
    view! {
        <For each=move || 0..cis.get() key=|index| *index let:index>
            <Item draft list=CIS noun="CI" index><CiKeys ci=draft.in_item(CIS, index) columns/></Item>
        </For>
        <For each=move || 0..relationships.get() key=|index| *index let:index>
            <Item draft list=RELATIONSHIPS noun="Relationship" index><RelationshipKeys draft index columns/></Item>
        </For>
        <Card title="What each row gives">
            <Show when=move || live.config(|config| config.ci_types.is_empty())>
                <p class="note info">
                    "There is no CI type yet. "<a href=object_href(Kind::CiTypes, NEW)>"Describe one"</a>
                </p>
            </Show>
            <div class="buttons field" id="enrichment">
                <button type="button" on:click=add_ci>"Add CI"</button>
                <Show when=move || cis.get() != 0>
                    <button type="button" on:click=add_relationship>"Add relationship"</button>
                </Show>
            </div>
            <Checkbox
                at=draft.at("to.strict", "Strict") hint="One bad item fails its whole bulk. Otherwise it is logged and skipped."
            />
        </Card>
    }
}

fn item_id(list: &str, index: usize) -> String {
    format!("{}-{index}", list.replace('.', "-"))
}

#[component]
fn Item(draft: Draft, list: &'static str, noun: &'static str, index: usize, children: Children) -> impl IntoView {
    let title = format!("{noun} {}", index + 1);
    let remove = move |_| {
        draft.rearrange(list, |items| drop(items.drain(index..items.len().min(index + 1))));
        focus_soon("#enrichment button".to_owned());
    };
    view! {
        <section class="card" id=item_id(list, index) aria-label=title.clone()>
            <div class="toolbar step-title">
                <h2>{title.clone()}</h2>
                <div class="actions">
                    <button type="button" class="quiet" aria-label=format!("Remove {title}") on:click=remove>"✕"</button>
                </div>
            </div>
            {children()}
        </section>
    }
}

#[component]
fn CiKeys(ci: Draft, columns: Memo<Vec<String>>) -> impl IntoView {
    let live = Live::get();
    let hint = Signal::derive(move || {
        let rules = live.config(|config| config.ci_types.get(&ci.text("type")).map(rules_in_words));
        rules.map(|rules| format!("It is identified by {rules}.")).unwrap_or_default()
    });
    view! {
        <div class="fields">
            <Select at=ci.at("type", "Type") blank="Choose…" choices=move || named_choices(live.names(Kind::CiTypes))/>
            <Select at=ci.at("action", "Action") blank="Create or merge" default="create" choices=|| choices(ACTIONS)/>
        </div>
        <Insertable columns syntax=Syntax::Expression>
            <Pairs at=ci.at("attributes", "Attributes") noun="attribute" expressions=true hint/>
        </Insertable>
        <div class="fields">
            <Text at=ci.at("ref", "Ref") code=true hint="What relationships call it."/>
            <Text at=ci.at("when", "Only When") code=true placeholder="Always" hint="An expression."/>
            <Show when=move || !["", "create"].contains(&ci.text("action").as_str())>
                <Text at=ci.at("id", "ID") code=true hint="An expression. With it, nothing else need identify the CI."/>
            </Show>
        </div>
    }
}

#[component]
fn RelationshipKeys(draft: Draft, index: usize, columns: Memo<Vec<String>>) -> impl IntoView {
    let (live, link) = (Live::get(), draft.in_item(RELATIONSHIPS, index));
    let ends = move || {
        let end = |ci: &Value| {
            let handle = ci["ref"].as_str()?;
            Some((
                handle.to_owned(),
                ci["type"].as_str().map_or(handle.to_owned(), |kind| format!("{handle} ({kind})")),
            ))
        };
        items(draft, CIS).iter().filter_map(end).collect()
    };
    let suggestions = Signal::derive(move || {
        let stored = live.stored.read();
        let within = stored.config.ci_types.values().flat_map(|rules| &rules.within);
        let mut types: Vec<String> = within.map(|within| within.relationship.clone()).collect();
        types.sort();
        types.dedup();
        types
    });
    view! {
        <div class="fields">
            <Text at=link.at("type", "Type") code=true placeholder="runs_on" suggestions/>
            <Select at=link.at("action", "Action") blank="Create or merge" default="create" choices=|| choices(ACTIONS)/>
            <Select at=link.at("from", "From") blank="Choose…" choices=ends/>
            <Select at=link.at("to", "To") blank="Choose…" choices=ends/>
        </div>
        <Insertable columns syntax=Syntax::Expression>
            <Pairs at=link.at("attributes", "Attributes") noun="attribute" expressions=true/>
        </Insertable>
        <Text at=link.at("when", "Only When") code=true placeholder="Always" hint="An expression."/>
    }
}
