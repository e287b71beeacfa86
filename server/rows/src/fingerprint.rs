//! Recognises a row when an origin gives it again.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::Row;

/// Holds a seed for each column, made from its name.
#[derive(Clone)]
pub struct Fingerprints(Vec<Option<u64>>);

impl Fingerprints {
    pub fn new<'a>(columns: impl IntoIterator<Item = &'a str>) -> Self {
        Self(columns.into_iter().map(|name| Some(xxh3_64(name.as_bytes()))).collect())
    }

    /// The hashes by which a saved cursor names these columns.
    pub fn seeds(&self) -> Vec<u64> {
        self.0.iter().flatten().copied().collect()
    }

    /// As if the rows had no other columns than those.
    pub fn within(&self, seeds: &[u64]) -> Self {
        Self(self.0.iter().map(|seed| seed.filter(|seed| seeds.contains(seed))).collect())
    }

    /// Neither the order of the columns nor a column that is NULL changes it, since in JSON both depend on other rows.
    /// Saved cursors and idempotency keys rest on it, so it must stay as it is.
    pub fn of(&self, row: Row<'_>) -> u128 {
        let values = self.0.iter().zip(row.values());
        let hashes =
            values.filter_map(|(seed, value)| Some(xxh3_128_with_seed(value.non_null()?.as_bytes(), (*seed)?)));
        hashes.fold(0, u128::wrapping_add)
    }
}
