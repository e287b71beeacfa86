//! Collectors and jobs.
//!
//! Work on a collector is a run like any other, so it has the same ledger, log and recovery. A job places each instance
//! as a run of its pipeline that is tied to one collector; an element with `labels` gets one as it starts.

mod fleet;
mod homes;
mod jobs;
mod placement;
mod shares;
mod status;

pub(crate) use fleet::Fleet;
pub use fleet::{Assignment, Epoch, Report};
pub(crate) use jobs::Jobs;
pub use jobs::{JobOrder, JobState};
pub(crate) use placement::Candidates;
pub use shares::RESERVED_AFTER;
