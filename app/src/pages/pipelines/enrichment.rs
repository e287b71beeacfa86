//! The CIs and relationships that an enrichment makes of each row.

use heddle_model::keys::Keys;
use heddle_model::{CiTemplate, Kind, RelationshipTemplate};
use leptos::prelude::*;
use serde_json::{Value, json};

use crate::components::Card;
use crate::form::{ConnectorFields, Draft, Fields, Scene, focus_soon};
use crate::live::Live;
use crate::navigation::{NEW, object_href};

const CIS: &str = "to.cis";
const RELATIONSHIPS: &str = "to.relationships";

fn items(draft: Draft, list: &str) -> Vec<Value> {
    draft.get(list).as_array().cloned().unwrap_or_default()
}

fn refs(draft: Draft) -> Vec<String> {
    items(draft, CIS).iter().filter_map(|ci| ci["ref"].as_str().map(str::to_owned)).collect()
}

#[component]
pub fn Enrichment(draft: Draft, scene: Scene) -> impl IntoView {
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
            <Item draft list=CIS noun="CI" index>
                <Fields draft=draft.in_item(CIS, index) scene keys=CiTemplate::declared()/>
            </Item>
        </For>
        <For each=move || 0..relationships.get() key=|index| *index let:index>
            <Item draft list=RELATIONSHIPS noun="Relationship" index>
                <Fields draft=draft.in_item(RELATIONSHIPS, index) scene keys=RelationshipTemplate::declared()/>
            </Item>
        </For>
        <Card title="What each row gives">
            <Show when=move || live.config(|config| config.ci_types.is_empty())>
                <p class="note info">
                    "There is no CI type yet. "<a href=object_href(Kind::CiTypes, NEW)>"Describe one"</a>
                </p>
            </Show>
            <div class="buttons field edits" id="enrichment">
                <button type="button" on:click=add_ci>"Add CI"</button>
                <Show when=move || cis.get() != 0>
                    <button type="button" on:click=add_relationship>"Add relationship"</button>
                </Show>
            </div>
            <ConnectorFields draft=draft.inside("to") scene/>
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
                <div class="actions edits">
                    <button type="button" class="quiet" aria-label=format!("Remove {title}") on:click=remove>"✕"</button>
                </div>
            </div>
            {children()}
        </section>
    }
}
