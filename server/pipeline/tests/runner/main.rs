//! The runner against real files, commands, HTTP servers and databases. Run it through `scripts/with-servers`.

mod checkpoints;
mod commands;
mod databases;
mod elements;
mod exports;
mod far_end;
mod files;
mod http;
mod mysql;
mod postgres;
mod recorder;
mod refusals;
mod round_trips;
mod sqlite;
mod support;
mod tables;
mod threads;
mod tls;
mod values;
mod warehouse;
mod workbooks;
