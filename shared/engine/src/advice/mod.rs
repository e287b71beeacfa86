//! Advice from history: how sources slow down, how long a run would take, and which limit cost a run the most.

mod calibrate;
mod explore;
mod fit;
mod learn;
mod order;
mod queueing;
mod replay;
mod service;
mod suggest;
mod waits;
mod what_if;
mod why;

pub(crate) use calibrate::ratio_at;
pub use learn::{Observed, learn, median};
pub(crate) use order::{Order, Pace, Piece, usual};
pub use replay::Prediction;
pub(crate) use service::Service;
pub use suggest::{CLOSE_ENOUGH, threads_for_all};
pub(crate) use waits::Waits;
pub use what_if::{Limits, WhatIf};
pub use why::{Timings, why};
