//! PostgreSQL as an origin and a destination.

mod array;
mod backend;
mod binary;
mod catalog;
mod clear;
mod copy_table;
mod dialect;
mod error;
mod health;
mod lock;
mod money;
mod passthrough;
mod read;
mod row_rules;
mod schema;
mod sequences;
mod session;
mod skips;
mod stage;
mod swap;
mod text;
mod types;
mod url;
mod write;

use heddle_connector::Connector;
use heddle_sqlx::Servers;

use crate::backend::Postgres;

pub fn connector() -> Box<dyn Connector> {
    Box::<Servers<Postgres>>::default()
}
