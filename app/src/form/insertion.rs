//! Columns offered under a field, to be put in at the caret.

use heddle_model::keys::Syntax;
use js_sys::{Function, Reflect};
use leptos::ev::FocusEvent;
use leptos::html::Div;
use leptos::prelude::*;
use serde_json::Value;
use wasm_bindgen::JsCast;
use web_sys::HtmlElement;

/// Words that mean something else in an expression.
const RESERVED: [&str; 14] =
    ["and", "or", "not", "in", "is", "if", "else", "none", "true", "false", "row", "params", "self", "loop"];

/// `None` for a name that this syntax cannot spell.
fn spell(syntax: Syntax, column: &str) -> Option<String> {
    match syntax {
        Syntax::Expression => Some(expression_for(column)),
        Syntax::Template => Some(format!("{{{{ {} }}}}", expression_for(column))),
        Syntax::Sql => is_word(column).then(|| format!(":{column}")),
        Syntax::List => (!column.contains(',')).then(|| column.to_owned()),
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// `email`, or `row["Home Town"]`
pub fn expression_for(column: &str) -> String {
    match is_word(column) && !RESERVED.contains(&column.to_ascii_lowercase().as_str()) {
        true => column.to_owned(),
        false => format!("row[{}]", Value::from(column)),
    }
}

/// The browser's own insertion, which Undo takes back and which the field sees as typing.
fn type_text(text: &str) -> Option<()> {
    let command: Function = Reflect::get(&document(), &"execCommand".into()).ok()?.dyn_into().ok()?;
    command.call3(&document(), &"insertText".into(), &false.into(), &text.into()).ok().map(drop)
}

/// A field, and a button for each column. Of several boxes, the one that last had the focus gets it.
#[component]
pub fn Insertable(#[prop(into)] columns: Signal<Vec<String>>, syntax: Syntax, children: Children) -> impl IntoView {
    let (wrapper, focused) = (NodeRef::<Div>::new(), StoredValue::new_local(None::<HtmlElement>));
    let remember = move |event: FocusEvent| {
        let element = event_target::<HtmlElement>(&event);
        if element.matches(".code").unwrap_or_default() {
            focused.set_value(Some(element));
        } else if let Some(pair) = element.closest(".pair").ok().flatten() {
            focused.set_value(pair.query_selector(".code").ok().flatten().and_then(|own| own.dyn_into().ok()));
        }
    };
    let insert = move |text: &str| {
        let first = || wrapper.get_untracked()?.query_selector(".code").ok()??.dyn_into::<HtmlElement>().ok();
        let target = focused.get_value().filter(|element| element.is_connected()).or_else(first)?;
        target.focus().ok()?;
        let typed = Reflect::get(&target, &"value".into()).ok()?.as_string()?;
        let needs_comma = syntax == Syntax::List && typed.trim_end().ends_with(|last| last != ',');
        type_text(&format!("{}{text}", if needs_comma { ", " } else { "" }))
    };
    let offer = move |column: String| {
        let (text, label) = (spell(syntax, &column)?, format!("Insert {column}"));
        Some(view! { <button type="button" aria-label=label on:click=move |_| _ = insert(&text)>{column}</button> })
    };
    let offers = move || {
        let buttons: Vec<_> = columns.get().into_iter().filter_map(offer).collect();
        (!buttons.is_empty()).then(|| view! { <div class="offers edits"><small>"Insert"</small>{buttons}</div> })
    };
    view! { <div class="insertable" node_ref=wrapper on:focusin=remember>{children()}{offers}</div> }
}
