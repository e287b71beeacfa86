//! The `heddle` program as a library. The binary in `bin/` adds the browser app and the connectors, so that neither
//! has to be built before this, and an edit of them does not rebuild it.

mod aborts;
mod advice;
mod alerts;
mod api;
mod backfill;
mod backup;
mod catalog;
mod cli;
mod collector;
mod config_file;
mod data_dir;
mod demo;
mod dial;
mod gateway;
mod keyring;
mod listen;
mod rerun;
mod runtime;
mod sso;
mod store;
mod topology;
mod trouble;
mod vault;

use std::sync::OnceLock;

use heddle_runner::{Connectors, Environment, Registry, lock};

pub use self::api::Asset;

/// What the binary is built with.
pub struct Parts {
    pub assets: &'static [Asset],
    pub connectors: Registry,
}

static PARTS: OnceLock<Parts> = OnceLock::new();

pub fn main(parts: Parts) -> std::process::ExitCode {
    PARTS.get_or_init(|| parts);
    cli::main()
}

fn parts() -> &'static Parts {
    PARTS.get().expect("`main` sets them before anything runs")
}

fn connectors(environment: Environment) -> Connectors {
    Connectors::new(parts().connectors, environment)
}

fn now() -> heddle_model::Time {
    jiff::Timestamp::now().into()
}
