//! CI types, and the rules that identify a CI.

use heddle_model::{CiType, Config, Kind};
use leptos::prelude::*;
use serde_json::{Value, json};

use super::counts;
use crate::components::*;
use crate::form::{Editor, EditorFrame, Entry, NameField, Select, Text, named_choices, set_key};
use crate::format::count;
use crate::live::Live;
use crate::navigation::{EXPLORER, Query, with_query};

fn explorer_href(kind: &str) -> String {
    with_query(EXPLORER, &[("type", kind.to_owned())])
}

#[component]
pub fn CiTypesPage() -> impl IntoView {
    let (live, counts) = (Live::get(), counts());
    let rules =
        move |name: &str| live.config(|config| config.ci_types.get(name).map(CiType::in_words)).unwrap_or_default();
    let cis = move |name: &str| counts.with(|counts| counts.cis.get(name).copied().unwrap_or_default());
    let columns = vec![
        Column::new("Name", |name| link(Kind::CiTypes, name)).by_name(),
        Column::new("Identified by", move |name| sentence(&rules(name))).by_text(rules).class("prose"),
        Column::new("CIs", move |name| {
            cis(name).map(|cis| view! { <a href=explorer_href(name)>{count(cis)}</a> }).into_any()
        })
        .by_number(move |name| cis(name).unwrap_or_default() as i64)
        .class("number"),
    ];
    view! {
        <div class="page">
            <Header title="CI Types">
                <div class="actions">{new_link(Kind::CiTypes, "New CI type")}</div>
            </Header>
            <Card>
                <List
                    label="CI types" rows=move || live.names(Kind::CiTypes) columns query=Query::url()
                    none="There is no CI type yet. A type says which attributes make two CIs the same one."
                />
            </Card>
        </div>
    }
}

fn tidy(_: &Config, rules: &mut Value) {
    if rules["within"]["type"].is_null() {
        set_key(rules, "within", Value::Null);
    }
}

pub fn ci_type_page(name: String) -> impl IntoView {
    let Some(editor) = Editor::open(Kind::CiTypes, name, json!({}), tidy) else {
        return view! { <div class="page"><Missing what="CI type" back="ci_types"/></div> }.into_any();
    };
    let (live, Editor { draft, name, is_new, .. }) = (Live::get(), editor);
    let others = move || named_choices(live.names(Kind::CiTypes).into_iter().filter(|other| *other != *name.read()));
    let status = move || (!is_new).then(|| view! { <a href=explorer_href(&name.get_untracked())>"Browse its CIs"</a> });
    view! {
        <EditorFrame editor status>
            <div class="columns halves">
                <Card title="Identification">
                    <NameField editor/>
                    <Text
                        at=draft.at("identify_by", "Identify By") entry=Entry::WordsByLine lines=4 code=true
                        placeholder="serial\nname, domain"
                        hint="One set of attributes on each line, with commas between them, the most trusted set first."
                    />
                    <Select
                        at=draft.at("within.type", "Unique Within") blank="All CIs of this type" choices=others
                        hint="A process, say, is known by its name only on one host."
                    />
                    <Show when=move || !draft.get("within.type").is_null()>
                        <Text
                            at=draft.at("within.relationship", "By the Relationship") code=true placeholder="runs_on"
                            hint="It leads from this CI to the related one, and both must be in the same bulk."
                        />
                    </Show>
                </Card>
                <Card title="What this means">{move || meaning(editor.outcome.read().ci_types.get(&*name.read()))}</Card>
            </div>
        </EditorFrame>
    }
    .into_any()
}

fn meaning(rules: Option<&CiType>) -> AnyView {
    let Some(rules) = rules.filter(|rules| !rules.identify_by.is_empty()) else {
        return soft("Name the attributes that tell one CI of this type from another.");
    };
    let veto = (rules.identify_by.len() > 1).then(|| {
        let [higher, lower] = [0, 1].map(|nth| rules.identify_by[nth].join("` and `"));
        format!("A higher set vetoes a lower one: the same `{lower}` with another `{higher}` is another CI.")
    });
    let lines = [
        Some(format!("A CI is identified by {}.", rules.in_words())),
        veto,
        Some("NULL and empty text never match.".to_owned()),
        Some("A create that matches one stored CI merges into it. One that matches several is an error.".to_owned()),
    ];
    let line = |text: String| view! { <li><span>{sentence(&text)}</span></li> };
    view! { <ul class="lines">{lines.into_iter().flatten().map(line).collect_view()}</ul> }.into_any()
}
