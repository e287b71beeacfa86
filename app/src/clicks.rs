//! A double click on a button counts once.

use leptos::prelude::*;
use wasm_bindgen::JsCast;
use wasm_bindgen::closure::Closure;
use web_sys::{Element, MouseEvent};

/// Buttons that people press several times in a row on purpose.
const REPEATABLE: &str = "[data-move], .pager button, .sort";

/// By the second click the first has done its work, so it would press Stop where Start was, or add one more item.
pub fn ignore_second_clicks() {
    let listener = Closure::<dyn Fn(MouseEvent)>::new(|click: MouseEvent| {
        let button = click.target().and_then(|target| target.dyn_into::<Element>().ok()?.closest("button").ok()?);
        if click.detail() > 1 && button.is_some_and(|button| button.matches(REPEATABLE) == Ok(false)) {
            click.prevent_default();
            click.stop_propagation();
        }
    });
    _ = window().add_event_listener_with_callback_and_bool("click", listener.into_js_value().unchecked_ref(), true);
}
