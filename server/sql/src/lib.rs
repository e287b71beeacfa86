//! What all SQL databases share: one plan of a table, one way to load it, and the connector's traits on top of those.
//!
//! A database's own crate supplies a [`Dialect`], a [`Session`] and a [`Driver`]. This one names no driver.

mod aliases;
pub mod bisect;
mod catalog;
mod client;
mod connection;
mod database;
pub mod default;
mod dialect;
mod driver;
mod feed;
mod follow;
mod health;
mod load;
mod lookup;
pub mod merge;
mod metadata;
mod outline;
pub mod placeholders;
mod plan;
mod reader;
mod script;
mod selection;
mod session;
mod sink;
mod stage;
mod task;

pub use catalog::{COPY_MARK, CatalogTable, Schemas, TableRecord};
pub use client::Client;
pub use database::Database;
pub use dialect::{
    BrowseSql, Catalog, Ddl, Dialect, MetadataSql, Syntax, TableColumn, Types, joined, quoted, quoted_list,
};
pub use driver::{Driver, Query, Snapshot};
pub use feed::Feed;
pub use load::{drop_table, load, prepare};
pub use metadata::{LOADS, Metadata, POSITIONS, Receipt, Record, TABLES, TableState, positions_sql, records_sql};
pub use plan::{Existing, Hooks, TablePlan};
pub use selection::{Key, Selection, orphans};
pub use session::{OLD_ROWS_STAY, ROUTED, Session, would_cascade};
pub use stage::stage_of;
pub use task::{Script, run_statements, run_task};
