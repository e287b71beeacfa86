//! Heddle's browser app.

mod api;
mod clicks;
mod components;
mod form;
mod format;
mod live;
mod navigation;
mod pages;
mod palette;
mod session;
mod shell;
mod timing;

use wasm_bindgen::prelude::wasm_bindgen;

#[wasm_bindgen(start)]
pub fn start() {
    std::panic::set_hook(Box::new(|panic| leptos::logging::error!("{panic}")));
    clicks::ignore_second_clicks();
    leptos::mount::mount_to_body(shell::App);
}
