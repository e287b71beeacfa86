//! Jobs: pipelines that run on collectors.

mod editor;
mod instances;
mod list;
mod offsets;
mod orders;
mod status;

pub use editor::job_page;
pub use list::JobsPage;
pub use status::{QueuedJobs, job_pill};
