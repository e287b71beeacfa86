//! What has been collected.

mod chart;
mod list;
mod table;

pub use list::WarehousePage;
pub use table::table_page;

use heddle_model::Table;
use leptos::prelude::*;

use crate::api;
use crate::components::{Remote, fetch};
use crate::live::Live;
use crate::timing::{follow, throttled};

/// The warehouse's tables, asked for again after an element has succeeded.
fn tables() -> Remote<Vec<Table>> {
    let live = Live::get();
    let successes =
        Memo::new(move |_| live.runs.read().values().map(|run| (run.id, run.elements.succeeded)).collect::<Vec<_>>());
    let written = throttled(1_500, move || follow(successes));
    fetch(move || {
        written.track();
        api::tables()
    })
}
