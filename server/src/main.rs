//! The `heddle` program.

mod aborts;
mod advice;
mod alerts;
mod api;
mod backup;
mod catalog;
mod cli;
mod collector;
mod config_file;
mod data_dir;
mod demo;
mod dial;
mod gateway;
mod listen;
mod rerun;
mod runtime;
mod sso;
mod store;
mod topology;
mod vault;

fn main() -> std::process::ExitCode {
    cli::main()
}

fn now() -> heddle_model::Time {
    jiff::Timestamp::now().into()
}

/// What is under these locks stays usable if a holder has panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
