//! Connections to a database server through sqlx: their URL, TLS, pool, keep-alives and transactions.
//!
//! A connector implements [`Backend`], and is then a [`Servers`]. Dropping a connection does not stop its query, so a
//! stop is sent from another.

mod backend;
mod connect;
mod control;
mod endpoint;
mod keepalive;
mod pool;
mod server;
mod snapshot;
mod tls;
mod tunnel;

pub use backend::{Address, Backend, CopyTable, Options, Purpose, SessionId, client_error, pair};
pub use endpoint::{Endpoint, Parameter, UrlRules, unknown_parameter};
pub use keepalive::Finding;
pub use server::{Server, Servers, Transaction, Watch};
pub use tunnel::{Stream, relay};
