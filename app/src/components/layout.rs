//! Headers, cards, tabs and links.

use std::hash::Hash;

use heddle_model::{Kind, Run, SYSTEM};
use leptos::html::Table;
use leptos::prelude::*;

use crate::navigation::{FIELD, NEW, Navigator, Query, object_href, run_href};

/// A view that is built anew when its key changes, and only then.
pub fn keyed<K: Clone + Eq + Hash + Send + Sync + 'static>(
    key: impl Fn() -> K + Send + Sync + 'static,
    build: impl Fn(K) -> AnyView + Clone + Send + 'static,
) -> impl IntoView {
    let key = Memo::new(move |_| key());
    view! { <For each=move || [key.get()] key=K::clone children=move |key| untrack(|| build(key))/> }
}

pub fn set_title(title: &str) {
    document().set_title(&format!("{title} · Heddle"));
}

#[component]
pub fn Logo() -> impl IntoView {
    view! {
        <span class="logo">
            <svg width="20" height="20" aria-hidden="true"><path d="M3 2v10M10 8v10M17 2v10"/></svg>
            "Heddle"
        </span>
    }
}

/// The page's title, and its actions.
#[component]
pub fn Header(#[prop(into)] title: String, #[prop(optional)] children: Option<Children>) -> impl IntoView {
    set_title(&title);
    view! { <header class="header"><h1>{title}</h1>{children.map(|children| children())}</header> }
}

#[component]
pub fn Card(
    #[prop(optional)] title: Option<&'static str>,
    /// Small print beside the title.
    #[prop(optional, into)]
    aside: Signal<String>,
    children: Children,
) -> impl IntoView {
    view! {
        <section class="card" aria-label=title>
            {title.map(|title| view! { <h2>{title}" "<small>{aside}</small></h2> })}
            {children()}
        </section>
    }
}

/// One figure, with a line that explains it.
#[component]
pub fn Stat(
    label: &'static str,
    figure: impl Fn() -> String + Send + 'static,
    detail: impl Fn() -> String + Send + 'static,
) -> impl IntoView {
    view! {
        <div class="card stat" role="group" aria-label=label>
            <small>{label}</small>
            <strong>{figure}</strong>
            <small>{detail}</small>
        </div>
    }
}

/// A table that scrolls sideways where it does not fit, by keyboard too.
#[component]
pub fn Scroll(#[prop(into)] label: String, children: Children) -> impl IntoView {
    // On a phone the style sheet stacks a row's cells, each under its heading, which it gets as `--heading-N`.
    let table = NodeRef::<Table>::new();
    Effect::new(move || {
        let Some(table) = table.get() else { return };
        let first = table.query_selector(":scope > thead th").ok().flatten();
        let variable = |(nth, heading): (usize, web_sys::Element)| {
            let text = heading.text_content().unwrap_or_default();
            format!("--heading-{}: {};", nth + 1, serde_json::Value::from(text.trim_end_matches(['↑', '↓'])))
        };
        let headings = std::iter::successors(first, web_sys::Element::next_element_sibling);
        web_sys::HtmlElement::style(&table).set_css_text(&String::from_iter(headings.enumerate().map(variable)));
    });
    view! {
        <div class="scroll" tabindex="0" role="group" aria-label=label.clone()>
            <table node_ref=table aria-label=label.clone()>{children()}</table>
        </div>
    }
}

pub fn headings(titles: &[&'static str]) -> AnyView {
    view! { <thead><tr>{titles.iter().map(|title| view! { <th>{*title}</th> }).collect_view()}</tr></thead> }.into_any()
}

#[component]
pub fn Missing(what: &'static str, back: &'static str) -> impl IntoView {
    view! {
        <Header title="Not found"/>
        <Card>
            <p class="empty">"There is no such "{what}". It may have been deleted. "<a href=back>"Go back"</a></p>
        </Card>
    }
}

/// The tabs of a page. The chosen one is `?tab=` in the address, or that of the key in `?field=`.
#[derive(Clone, Copy)]
pub struct Tabs {
    chosen: Memo<&'static str>,
    navigator: Navigator,
}

impl Tabs {
    pub fn new(ids: &'static [&'static str], tab_of: fn(&str) -> &'static str) -> Self {
        let query = Query::url();
        let chosen = Memo::new(move |_| {
            let key = query.get(FIELD);
            let asked = if key.is_empty() { query.get("tab") } else { tab_of(&key).to_owned() };
            ids.iter().find(|id| **id == asked).or(ids.first()).copied().unwrap_or_default()
        });
        Self { chosen, navigator: Navigator::get() }
    }

    pub fn is(self, id: &str) -> bool {
        self.chosen.get() == id
    }

    pub fn href(self, id: &str) -> String {
        format!("{}?tab={id}", self.navigator.path())
    }
}

#[component]
pub fn Tab(
    tabs: Tabs,
    id: &'static str,
    #[prop(into)] label: Signal<String>,
    /// Whether a field on this tab is wrong.
    #[prop(optional, into)]
    wrong: Signal<bool>,
) -> impl IntoView {
    view! {
        <a href=move || tabs.href(id) aria-current=move || tabs.is(id).then_some("true") data-noscroll="">
            {label}
            {move || wrong.get().then(|| view! { " "<span class="flag" role="img" aria-label="has errors">"!"</span> })}
        </a>
    }
}

/// Moves an item of a list one place, by `-1` or `1`. At the end of the list it stays in reach and does nothing.
pub fn move_button(
    item: String,
    by: isize,
    is_possible: impl Fn() -> bool + Copy + Send + Sync + 'static,
    act: impl Fn() + 'static,
) -> AnyView {
    let (direction, arrow) = if by < 0 { ("up", "↑") } else { ("down", "↓") };
    view! {
        <button
            type="button" class="quiet edits" data-move=by.to_string() aria-label=format!("Move {item} {direction}")
            aria-disabled=move || (!is_possible()).then_some("true")
            on:click=move |_| if is_possible() { act() }
        >{arrow}</button>
    }
    .into_any()
}

pub fn link(kind: Kind, name: &str) -> AnyView {
    if kind == Kind::Sources && name == SYSTEM {
        return SYSTEM.into_any();
    }
    let text = if kind == Kind::Settings { "Settings" } else { name };
    view! { <a href=object_href(kind, name)>{text.to_owned()}</a> }.into_any()
}

/// The button that leads to the editor of a new object.
pub fn new_link(kind: Kind, label: &'static str) -> AnyView {
    // A collector is of no use without its token.
    let role = if kind.is_for_administrators() || kind == Kind::Collectors { "administrator" } else { "operator" };
    view! { <a class="button primary" data-for=role href=object_href(kind, NEW)>{label}</a> }.into_any()
}

pub fn links<'a>(kind: Kind, names: impl IntoIterator<Item = &'a String>) -> AnyView {
    let listed = |(at, name): (usize, &String)| view! { {(at > 0).then_some(", ")}{link(kind, name)} };
    names.into_iter().enumerate().map(listed).collect_view().into_any()
}

pub fn run_link(run: &Run) -> AnyView {
    view! { <a href=run_href(run.id)>{run.name().to_owned()}" "<span class="soft">"#"{run.id}</span></a> }.into_any()
}

pub fn soft(text: impl Into<String>) -> AnyView {
    view! { <span class="soft">{text.into()}</span> }.into_any()
}

/// A message from the server or the validation, in which backticks mark names.
pub fn sentence(text: &str) -> AnyView {
    let part = |(at, part): (usize, &str)| match at % 2 {
        0 => part.to_owned().into_any(),
        _ => view! { <code>{part.to_owned()}</code> }.into_any(),
    };
    match text.matches('`').count() % 2 {
        0 => text.split('`').enumerate().map(part).collect_view().into_any(),
        _ => text.to_owned().into_any(),
    }
}
