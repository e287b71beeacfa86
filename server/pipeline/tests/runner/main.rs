//! The runner against real files, commands, HTTP servers and databases. Run it through `scripts/with-servers`.

mod commands;
mod databases;
mod elements;
mod exports;
mod files;
mod http;
mod mysql;
mod postgres;
mod round_trips;
mod sqlite;
mod support;
mod tables;
mod tls;
mod values;
mod warehouse;
mod workbooks;
