//! Heddle's thread manager.

mod plan;

pub use plan::plan;
