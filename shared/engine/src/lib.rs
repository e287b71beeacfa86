//! Heddle's thread manager, as a pure state machine.
//!
//! Events and the time go in; actions, changes and the next deadline come out. There is no clock, I/O or unseeded
//! randomness here, so the server, the browser's predictions and the simulation tests run the same code.

mod dispatch;
mod edge;
mod engine;
mod errands;
mod explain;
mod forecast;
mod ledger;
mod messages;
mod plan;
mod pool;
mod rate;
mod recall;
mod run;
mod timetable;
pub mod topology;

pub use edge::{Assignment, Epoch, JobOrder, JobState, RESERVED_AFTER, Report};
pub use engine::Engine;
pub use forecast::{Bar, Forecast, forecast, forecast_rest};
pub use messages::*;
pub use plan::plan;
pub use pool::CpuLoad;
pub use timetable::Firings;
