//! Triggers.

mod backfills;
mod dependencies;
mod editor;
mod elements;
mod grid;
mod list;
mod prediction;
mod settings;
mod threads;

pub use editor::trigger_page;
pub use list::TriggersPage;
