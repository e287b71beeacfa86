//! Pipelines.

mod destination;
mod editor;
mod list;
mod origin;
mod preview;
mod run;

pub use editor::pipeline_page;
use heddle_model::{Config, Pipeline, WAREHOUSE};
pub use list::PipelinesPage;

/// The table that a pipeline writes, if that is in the warehouse.
pub fn warehouse_table<'a>(config: &Config, name: &'a str, pipeline: &'a Pipeline) -> Option<&'a str> {
    (config.resolve(pipeline.destination_source()) == config.resolve(WAREHOUSE)).then(|| pipeline.table(name))
}
