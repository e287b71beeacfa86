//! The log on standard error, as text or as a JSON object on each line.

use std::io::Write;
use std::sync::OnceLock;

use clap::ValueEnum;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

pub fn start(format: Format) {
    let lines =
        || tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let json = || lines().json().flatten_event(true).with_current_span(false).with_span_list(false);
    let is_json = *FORMAT.get_or_init(|| format) == Format::Json;
    // The NATS client logs each connection, and errors that its gateway shows anyway.
    let levels = Targets::new().with_default(LevelFilter::INFO).with_target("async_nats", LevelFilter::OFF);
    // sqlx would log the value of a URL parameter that it does not know, which may be a secret.
    let levels = levels.with_target("sqlx_postgres::options", LevelFilter::OFF);
    let levels = levels.with_target("sqlx::postgres::notice", LevelFilter::WARN);
    let layer = if is_json { json().boxed() } else { lines().boxed() };
    tracing_subscriber::registry().with(layer).with(levels).init();
}

/// Writes to standard error, unless there is nothing to say.
pub fn note(text: impl AsRef<str>) {
    match text.as_ref() {
        "" => {}
        text if FORMAT.get() == Some(&Format::Json) => tracing::info!("{}", text.trim_end()),
        text => _ = writeln!(std::io::stderr(), "{}", text.trim_end()),
    }
}

/// Reports the error with which the program exits.
pub fn last_words(text: &str) {
    if FORMAT.get() == Some(&Format::Json) { tracing::error!("{text}") } else { note(format!("heddle: {text}")) }
}
