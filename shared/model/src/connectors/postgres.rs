use super::Connector;
use super::groups::sql;
pub use super::groups::sql::{Destination, Lookup, Origin};
use crate::keys::{Keys, keys};

pub static CONNECTOR: Connector = Connector {
    name: "postgres",
    label: "PostgreSQL",
    about: "An origin's `table` may be `schema.table`, and its letter case counts. See also [values in a query](connectors.md#values-in-a-query) and \
        [write modes](connectors.md#write-modes).",
    source: Source::declared,
    is_remote: true,
    ..sql::CONNECTOR
};

keys! {
    pub struct Source {
        /// `postgres://user:password@host/database`, or `postgresql://`, with any parameters.
        url: String = key("URL").url(&["postgres://", "postgresql://"])
            .placeholder("postgres://user:password@host/database").hint(sql::URL_HINT),
    }
}
