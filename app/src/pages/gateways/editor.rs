//! One gateway: what it is doing, and its keys.

use heddle_model::Kind;
use leptos::prelude::*;
use serde_json::json;

use super::activity::Activity;
use super::controls::{StartOrStop, gateway_pill};
use super::keys::{Keys, tidy};
use crate::components::{Missing, Tab, Tabs, Tokens, sentence};
use crate::form::{Editor, EditorFrame, Entry, set_key};
use crate::format::{capitalised, counted};
use crate::live::Live;
use crate::navigation::Query;
use crate::timing::follow;

pub fn gateway_page(name: String) -> impl IntoView {
    let mut fresh = json!({ "kind": "http" });
    set_key(&mut fresh, "pipeline", Entry::Text.read(&Query::url().get("pipeline")));
    let Some(editor) = Editor::open(Kind::Gateways, name, fresh, tidy) else {
        return view! { <div class="page"><Missing what="gateway" back="gateways"/></div> }.into_any();
    };
    let (live, tokens, Editor { draft, name, .. }) = (Live::get(), Tokens::new(Kind::Gateways), editor);
    if editor.is_new {
        return view! { <EditorFrame editor><Keys editor tokens/></EditorFrame> }.into_any();
    }
    let (tabs, status) =
        (Tabs::new(&["activity", "settings"], |_| "settings"), Memo::new(move |_| live.gateway(&name.read())));
    // Only a change of state is announced, not each event.
    let state = Memo::new(move |_| status.with(|status| (status.state, status.error.clone())));
    let pill = move || {
        follow(state);
        gateway_pill(&status.read_untracked())
    };
    let facts = move || {
        let status = status.read();
        let address = status.address.as_ref().map(|address| format!("listens on {address}"));
        let left = status.events_left.map(|left| format!("stops itself after {}", counted(left, "more event")));
        address.into_iter().chain(left).collect::<Vec<_>>().join(", ")
    };
    let headline = move || view! { <span role="status">{pill}</span><span class="soft">{facts}</span> };
    let error = move || {
        state.get().1.map(|error| view! { <p class="note bad" role="alert">{sentence(&capitalised(&error))}</p> })
    };
    view! {
        <EditorFrame editor status=headline actions=move || view! { <StartOrStop name=name.get_untracked() editor/> }>
            <nav class="tabs" aria-label="Gateway">
                <Tab tabs id="activity" label="Activity"/>
                <Tab tabs id="settings" label="Settings" wrong=draft.is_wrong(|_| true)/>
            </nav>
            {error}
            <Show when=move || tabs.is("activity")><Activity editor status/></Show>
            <Show when=move || tabs.is("settings")><Keys editor tokens/></Show>
        </EditorFrame>
    }
    .into_any()
}
