//! The `heddle` program.

mod api;
mod catalog;
mod cli;
mod config_file;
mod data_dir;
mod demo;
mod runtime;
mod store;
mod vault;

fn main() -> std::process::ExitCode {
    cli::main()
}

fn now() -> heddle_model::Time {
    jiff::Timestamp::now().into()
}
