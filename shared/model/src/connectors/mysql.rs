use super::Connector;
use super::groups::sql;
pub use super::groups::sql::{Destination, Lookup, Origin};
use crate::keys::{Keys, keys};

pub static CONNECTOR: Connector = Connector {
    name: "mysql",
    label: "MySQL or MariaDB",
    about: "A query runs in the server's own `sql_mode`. An origin's `table` may be `database.table`, and includes its \
        `INVISIBLE` columns. See also [values in a query](connectors.md#values-in-a-query) and \
        [write modes](connectors.md#write-modes).",
    source: Source::declared,
    is_remote: true,
    ..sql::CONNECTOR
};

keys! {
    pub struct Source {
        /// `mysql://user:password@host/database`, or `mariadb://`, with any parameters.
        url: String = key("URL").url(&["mysql://", "mariadb://"])
            .placeholder("mysql://user:password@host/database").hint(sql::URL_HINT),
    }
}
