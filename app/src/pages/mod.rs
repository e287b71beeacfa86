//! One module for each entry of the menu.

pub mod admin;
pub mod auth;
pub mod collectors;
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
pub mod troubles;
pub mod tuning;
pub mod warehouse;
