//! The `heddle` binary: the server's library, with the connectors and the browser app.

use heddle_server::{Asset, Parts};

fn main() -> std::process::ExitCode {
    let assets = include!(concat!(env!("OUT_DIR"), "/assets.rs"));
    heddle_server::main(Parts { assets, connectors: heddle_registry::REGISTRY })
}
