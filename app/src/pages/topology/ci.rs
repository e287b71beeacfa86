//! One CI: its attributes and its neighbors.

use heddle_model::{Attribute, Ci, Kind};
use leptos::prelude::*;

use super::graph::Neighborhood;
use super::mending::{CiActions, Merging};
use super::{graph_changed, label, value};
use crate::api;
use crate::components::*;
use crate::live::Live;
use crate::navigation::EXPLORER;

pub fn ci_page(id: String) -> impl IntoView {
    let changed = graph_changed();
    let fetched = fetch(move || {
        changed.track();
        api::ci(id.clone())
    });
    let ci = Memo::new(move |last: Option<&Option<Ci>>| fetched.with(Ci::clone).or_else(|| last?.clone()));
    let is_missing = move || fetched.problem().is_some_and(|problem| problem.status == 404);
    // The page's own, since the buttons are drawn anew when the CI changes, which may be before the reply.
    let task = Task::new();
    let content = move || {
        view! { {move || ci.get().map(|ci| heading(ci, task))}<Merging ci task/><Neighborhood ci/>{move || ci.get().map(attributes)} }.into_any()
    };
    view! {
        <div class="page">
            <Show when=move || !is_missing() fallback=|| view! { <Missing what="CI" back=EXPLORER/> }>
                {fetched.once_loaded(content)}
            </Show>
        </div>
    }
}

fn heading(ci: Ci, task: Task) -> impl IntoView {
    view! {
        <Header title=label(&ci, Live::get())>
            <span class="soft">{link(Kind::CiTypes, &ci.kind)}", ID "<code>{ci.id.clone()}</code></span>
            <CiActions id=ci.id task/>
        </Header>
    }
}

fn attributes(ci: Ci) -> impl IntoView {
    let rules = Live::get().config(|config| config.ci_types.get(&ci.kind).cloned()).unwrap_or_default();
    let line = |(name, attribute): (&String, &Attribute)| {
        let mark = rules.identifies_by(name).then(|| view! { " "<span class="pill info">"identifies"</span> });
        view! { <tr><td>{name.clone()}{mark}</td><td class="prose all">{value(attribute)}</td></tr> }
    };
    let lines = ci.attributes.iter().map(line).collect_view();
    view! {
        <Card title="Attributes">
            <Scroll label="Attributes">{headings(&["Name", "Value"])}<tbody>{lines}</tbody></Scroll>
        </Card>
    }
}
