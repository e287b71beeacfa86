//! Heddle's thread manager, as a pure state machine.
//!
//! Events and the time go in; actions, changes and the next deadline come out. There is no clock, I/O or unseeded
//! randomness here, so the server, the browser's predictions and the simulation tests run the same code.

mod advice;
mod auto;
mod backfill;
mod dispatch;
mod edge;
mod engine;
mod explain;
mod forecast;
mod governor;
mod ledger;
mod messages;
mod permits;
mod plan;
mod pool;
mod preempt;
mod rate;
mod rename;
mod run;
mod timetable;
pub mod topology;

pub use advice::{CLOSE_ENOUGH, Limits, Observed, Prediction, Timings, WhatIf, learn, median, threads_for_all, why};
pub use auto::Tuner;
pub use backfill::{BackfillState, FiringState};
pub use edge::{Assignment, Epoch, JobOrder, JobState, RESERVED_AFTER, Report};
pub use engine::Engine;
pub use forecast::{Bar, Forecast, forecast, forecast_rest};
pub use messages::*;
pub use plan::{plan, retune};
pub use pool::{CpuLoad, SATURATED_PERCENT};
pub use rate::Budget;
pub use timetable::Firings;
