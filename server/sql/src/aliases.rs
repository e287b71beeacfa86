//! Other names for the columns that a table cannot hold under their own.

use std::collections::HashSet;

use heddle_connector::Load;
use xxhash_rust::xxh3::xxh3_64;

use crate::dialect::Types;

/// With the hash, that makes the 63 bytes that every database keeps.
const KEPT_BYTES: usize = 56;

/// It depends on the name alone, so it is the same whatever other columns there are.
fn alias(name: &str) -> String {
    format!("{}_{:06x}", name[..name.floor_char_boundary(KEPT_BYTES)].trim_end(), xxh3_64(name.as_bytes()) >> 40)
}

/// The load with an alias for each name that is too long, or differs from another only in its letter case. Nothing if
/// there is none. `held` are the table's columns.
pub(crate) fn with_aliases(load: &Load, held: &[&str], types: &Types) -> Option<(Load, Vec<(String, String)>)> {
    let names = Vec::from_iter(load.rows.columns.iter().map(|column| column.name()));
    let held = HashSet::<&str>::from_iter(held.iter().copied());
    // Of two such names, the one that the table has keeps its column.
    let mut taken =
        HashSet::<String>::from_iter(names.iter().filter(|name| held.contains(*name)).map(|name| name.to_lowercase()));
    let (mut seen, mut renamed) = (HashSet::new(), Vec::new());
    for (place, name) in names.iter().enumerate().filter(|(_, name)| !held.contains(*name) && seen.insert(**name)) {
        let alias = alias(name);
        if (types.name_problem)(name).is_some() || held.contains(&*alias) || !taken.insert(name.to_lowercase()) {
            renamed.push((place, alias));
        }
    }
    let mut load = (!renamed.is_empty()).then(|| load.clone())?;
    let rename = |(place, alias): (usize, String)| {
        (std::mem::replace(&mut load.rows.columns[place].field.name, alias.clone()), alias)
    };
    let pairs = renamed.into_iter().map(rename).collect();
    Some((load, pairs))
}
