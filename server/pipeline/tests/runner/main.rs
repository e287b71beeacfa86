//! The runner against real files, commands, HTTP servers and databases. Run it through `scripts/with-servers`.

mod commands;
mod elements;
mod files;
mod http;
mod postgres;
mod sqlite;
mod support;
mod tables;
mod values;
mod warehouse;
