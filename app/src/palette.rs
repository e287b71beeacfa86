//! The command palette: any page or object, by a part of its name.

use heddle_model::{Config, Kind};
use leptos::ev::{self, KeyboardEvent};
use leptos::html::Dialog;
use leptos::prelude::*;

use crate::format::capitalised;
use crate::live::Live;
use crate::navigation::{LeaveGuard, MENU, NEW, Navigator, is_offered, object_href, run_href};
use crate::session::{self, Access};

const SHOWN: usize = 10;

#[derive(Clone, PartialEq)]
struct Suggestion {
    name: String,
    what: String,
    href: String,
}

/// Names that start with the text come before those that only hold it.
fn places(config: &Config, text: &str) -> Vec<Suggestion> {
    let text = text.trim().to_lowercase();
    let place =
        |name: &str, what: &str, href: String| Suggestion { name: name.to_owned(), what: capitalised(what), href };
    let kinds = || Kind::ALL.into_iter().filter(|kind| *kind != Kind::Settings);
    let pages = MENU
        .iter()
        .flat_map(|(_, pages)| *pages)
        .filter(|(href, _)| is_offered(href))
        .map(|(href, name)| place(name, "page", href.to_string()));
    let objects = kinds().flat_map(|kind| {
        let names = config.names(kind).into_iter().filter(|name| name.to_lowercase().contains(&text));
        names.map(move |name| place(name, kind.noun(), object_href(kind, name))).collect::<Vec<_>>()
    });
    let fresh = kinds().map(|kind| place(&format!("New {}", kind.noun()), "action", object_href(kind, NEW)));
    let run = text.trim_start_matches('#').parse().ok().map(|id| place(&format!("#{id}"), "run", run_href(id)));
    let mut found: Vec<Suggestion> = pages.chain(objects).chain(fresh).chain(run).collect();
    found.retain(|place| place.name.to_lowercase().contains(&text));
    found.sort_by_cached_key(|place| !place.name.to_lowercase().starts_with(&text));
    found.truncate(SHOWN);
    found
}

#[component]
pub fn Palette() -> impl IntoView {
    let is_open = RwSignal::new(false);
    let listener = window_event_listener(ev::keydown, move |event| {
        if (event.ctrl_key() || event.meta_key()) && event.key() == "k" && untrack(session::access) != Access::Expired {
            event.prevent_default();
            is_open.set(true);
        }
    });
    on_cleanup(move || listener.remove());
    view! {
        <button class="go-to" aria-keyshortcuts="Control+K" on:click=move |_| is_open.set(true)>
            "Go to…"<small aria-hidden="true">"Ctrl K"</small>
        </button>
        <Show when=move || is_open.get()><Finder is_open/></Show>
    }
}

#[component]
fn Finder(is_open: RwSignal<bool>) -> impl IntoView {
    let (live, navigator, guard) = (Live::get(), Navigator::get(), expect_context::<LeaveGuard>());
    let (dialog, text, chosen) = (NodeRef::<Dialog>::new(), RwSignal::new(String::new()), RwSignal::new(0_usize));
    Effect::new(move || drop(dialog.get().map(|dialog| dialog.show_modal())));
    let found = Memo::new(move |_| live.config(|config| places(config, &text.read())));
    let go = move |at: usize| {
        let Some(place) = found.read_untracked().get(at).cloned() else { return };
        dialog.get_untracked().inspect(|dialog| dialog.close());
        if place.href != untrack(|| navigator.path()) && guard.release() {
            navigator.go(&place.href);
        }
    };
    let on_key = move |event: KeyboardEvent| {
        let count = found.read_untracked().len().max(1);
        match event.key().as_str() {
            "ArrowDown" => chosen.update(|at| *at = (*at + 1) % count),
            "ArrowUp" => chosen.update(|at| *at = (*at + count - 1) % count),
            "Enter" => go(chosen.get_untracked()),
            _ => return,
        }
        event.prevent_default();
    };
    let on_input = move |event| {
        text.set(event_target_value(&event));
        chosen.set(0);
    };
    let option = move |(at, place): (usize, Suggestion)| {
        view! {
            <li
                role="option" id=format!("place-{at}") aria-selected=move || (chosen.get() == at).to_string()
                on:click=move |_| go(at)
            >{place.name}" "<small>{place.what}</small></li>
        }
    };
    let has_any = move || !found.read().is_empty();
    view! {
        <dialog class="palette" node_ref=dialog aria-label="Go to" on:close=move |_| is_open.set(false)>
            <input
                role="combobox" aria-label="Page, name or run number" placeholder="Page, name or run number"
                aria-controls="places" aria-expanded=move || has_any().to_string() autocomplete="off"
                aria-activedescendant=move || has_any().then(|| format!("place-{}", chosen.get()))
                on:input=on_input on:keydown=on_key
            />
            <ul id="places" role="listbox" aria-label="Places" hidden=move || !has_any()>
                {move || found.get().into_iter().enumerate().map(option).collect_view()}
            </ul>
            <Show when=move || !has_any()><p class="empty" role="status">"Nothing has that name."</p></Show>
        </dialog>
    }
}
