//! How a connector declares its keys. Parsing, validation, the JSON Schema, the app's forms and the manual's tables
//! all read those declarations, which are in [`crate::connectors`].

mod context;
mod declaration;
mod entry;
mod form;
mod macros;
mod packed;
pub(crate) mod rules;
#[cfg(feature = "openapi")]
pub(crate) mod schema;
pub(crate) mod serial;
mod types;

pub use context::{Context, Part, Usage};
pub(crate) use declaration::Condition;
pub use declaration::Key;
pub use entry::Entry;
pub use form::{Control, Form, Syntax, Widget};
pub(crate) use macros::{choices, group, key, keys, tag, with_schema};
pub use packed::PackedTable;
pub use types::{KeyType, Type};

/// A table of the file, as JSON.
pub type Table = serde_json::Map<String, serde_json::Value>;

/// A struct whose fields are keys. The macro `keys!` implements it.
pub trait Keys: Default {
    /// If it is one of the tables for which connectors declare keys.
    const PART: Option<Part> = None;

    /// In the order of the form.
    fn declared() -> &'static [Key];

    /// The keys that its table may have besides, because some connector takes them.
    fn of_connectors() -> &'static [Key] {
        Self::PART.map_or(&[], Part::keys)
    }

    /// Keys of other types are ignored, and one that cannot be read is blank.
    fn read(table: &Table) -> Self;

    /// Sets its keys in a table, and removes those that are blank.
    fn write(&self, table: &mut Table);

    fn to_table(&self) -> Table {
        let mut table = Table::new();
        self.write(&mut table);
        table
    }
}
