//! MySQL and MariaDB as an origin and a destination. Values cross in the binary protocol, since its text rounds floats.

mod backend;
mod catalog;
mod clear;
mod decode;
mod describe;
mod dialect;
mod error;
mod health;
mod merge;
mod read;
mod relay;
mod schema;
mod session;
mod text;
mod types;
mod write;

use heddle_connector::Connector;
use heddle_sqlx::Servers;

use crate::backend::Mysql;

pub fn connector() -> Box<dyn Connector> {
    Box::<Servers<Mysql>>::default()
}
