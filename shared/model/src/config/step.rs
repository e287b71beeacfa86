use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Destination, is_default};
use crate::Each;
use crate::keys::{Part, keys};

/// What is done to each row on its way. Exactly one key is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// Columns and their expressions, all over the row as it was before this step.
    #[serde(skip_serializing_if = "is_default")]
    pub set: Option<BTreeMap<String, String>>,
    /// An expression that a row must make true in order to go on.
    #[serde(skip_serializing_if = "is_default")]
    pub filter: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub lookup: Option<Lookup>,
    /// One more destination: a table or an API.
    #[serde(skip_serializing_if = "is_default")]
    pub write: Option<Destination>,
    #[serde(skip_serializing_if = "is_default")]
    pub each: Option<Each>,
    /// A column that holds a list. Each item gets a row, with the item in that column.
    #[serde(skip_serializing_if = "is_default")]
    pub explode: Option<String>,
    /// A column that holds an object. Its members become columns, such as `line_sku`, in its place.
    #[serde(skip_serializing_if = "is_default")]
    pub flatten: Option<String>,
}

impl Step {
    /// The source that it sends requests to.
    pub fn source(&self) -> Option<&str> {
        self.read_source().map(String::as_str).or(self.write.as_ref().map(Destination::source))
    }

    pub fn read_source(&self) -> Option<&String> {
        self.lookup.as_ref().map(|lookup| &lookup.source).or(self.each.as_ref().map(|each| &each.source))
    }

    /// The keys that it has, of which there should be one.
    pub fn kinds(&self) -> impl Iterator<Item = &'static str> {
        let Self { set, filter, lookup, write, each, explode, flatten } = self;
        let kinds = [
            ("set", set.is_some()),
            ("filter", filter.is_some()),
            ("lookup", lookup.is_some()),
            ("write", write.is_some()),
            ("each", each.is_some()),
            ("explode", explode.is_some()),
            ("flatten", flatten.is_some()),
        ];
        kinds.into_iter().filter_map(|(kind, is_set)| is_set.then_some(kind))
    }

    /// Whether it can make several rows of one.
    pub fn fans_out(&self) -> bool {
        self.each.is_some() || self.explode.is_some()
    }
}

keys! {
    /// Fetches one row for each row, from a database or an API.
    pub struct Lookup {
        /// A data source, or `warehouse`.
        source: String = key(""),
        /// The column that gets what was found, as an object, or NULL if nothing was.
        into: String = key("Into Column").code().required(": the column that gets what is found").adapt(|at, form| {
            let into = Some(at.read::<Lookup>().into).filter(|into| !into.is_empty()).unwrap_or("found".into());
            form.hint = format!("Gets what is found, or NULL. Later steps read its parts as in `{into}.name`.");
        }),
        /// Asks only once in a run for the same values.
        cache: bool = key("Cache").hint("Asks only once in a run for the same values."),
        ..connector_keys = Part::Lookup
    }
}

/// The keys that are read whatever the connector. A connector reads its own with [`Lookup::keys`].
impl Lookup {
    pub fn query(&self) -> Option<&str> {
        self.text("query")
    }

    /// A template.
    pub fn path(&self) -> Option<&str> {
        self.text("path")
    }
}
