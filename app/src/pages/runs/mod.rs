//! Runs: the history, and one run as it unfolds.

mod actions;
mod detail;
mod elements;
mod failed_rows;
mod followed;
mod history;
mod log;
mod of_pipeline;
mod row_progress;
mod summary;
mod timeline;

pub use actions::StartButton;
pub use detail::{RunView, run_page};
pub use history::{RecentRuns, RunsPage, run_length};
pub use of_pipeline::{PipelineHistory, PipelineRuns};
