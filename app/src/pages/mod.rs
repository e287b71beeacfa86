//! One module for each entry of the menu.

pub mod admin;
pub mod collectors;
pub mod door;
pub mod gateways;
pub mod jobs;
pub mod notifiers;
pub mod overview;
pub mod pipelines;
pub mod runs;
pub mod settings;
pub mod sources;
pub mod topology;
pub mod triggers;
pub mod tuning;
pub mod warehouse;
