//! Remembers which rows near a cursor have been copied, in bounded space.
//!
//! A few are listed. Of more, a sketch is kept: an invertible Bloom table, from which the next run subtracts the rows
//! that it reads, and whose remainder gives exactly the rows that came late, unless they are thousands.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, Engine};
use heddle_model::Span;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::key::Class;
use crate::host::Cursor;

pub(super) const MAX_LISTED: usize = 20_000;
const HASHES: usize = 3;
const CELLS_PER_HASH: usize = 4_096;

/// A row's fingerprint, cut so that the sum of a few cannot overflow.
pub(super) type Print = i64;

pub(super) fn print(fingerprint: u128) -> Print {
    (fingerprint >> 72) as i64
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Memo {
    Copied(Copied),
    /// The cursor is `after` if the load of this ID was committed, and otherwise `before`.
    Landing {
        load_id: String,
        before: Option<Cursor>,
        after: Cursor,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Copied {
    pub class: Class,
    /// How far behind the cursor it reaches. All rows before that count as copied.
    pub reach_millis: u64,
    /// Those that the prints cover. A column that is added later must not make the rows look new.
    pub columns: Vec<u64>,
    is_sketch: bool,
    words: String,
}

impl Memo {
    pub fn of(cursor: &Cursor) -> Option<Self> {
        serde_json::from_str(cursor.memo.as_deref()?).ok()
    }

    pub fn json(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }
}

pub(super) enum Rows {
    Listed(Vec<Print>),
    Sketched(Sketch),
}

impl Rows {
    pub fn add(&mut self, print: Print) {
        match self {
            Self::Listed(prints) if prints.len() < MAX_LISTED => prints.push(print),
            Self::Listed(prints) => {
                let mut sketch = Sketch(vec![[0; 3]; HASHES * CELLS_PER_HASH]);
                prints.iter().chain([&print]).for_each(|print| sketch.add(*print, 1));
                *self = Self::Sketched(sketch);
            }
            Self::Sketched(sketch) => sketch.add(print, 1),
        }
    }

    pub fn memo(&self, class: Class, reach: Span, columns: Vec<u64>) -> Memo {
        let (is_sketch, words) = match self {
            Self::Listed(prints) => (false, &prints[..]),
            Self::Sketched(sketch) => (true, sketch.0.as_flattened()),
        };
        let words = BASE64.encode(words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>());
        Memo::Copied(Copied { class, reach_millis: reach.0, columns, is_sketch, words })
    }
}

impl Copied {
    pub fn rows(&self) -> Rows {
        let bytes = BASE64.decode(&self.words).unwrap_or_default();
        let words: Vec<i64> = bytes.as_chunks().0.iter().map(|word| i64::from_le_bytes(*word)).collect();
        match words.as_chunks().0 {
            cells if self.is_sketch && cells.len() == HASHES * CELLS_PER_HASH => Rows::Sketched(Sketch(cells.to_vec())),
            _ => Rows::Listed(words),
        }
    }
}

/// Each cell has a count, a sum of prints, and a sum of their checksums.
pub(super) struct Sketch(Vec<[i64; 3]>);

fn hash(print: Print, seed: usize) -> u64 {
    xxh3_64_with_seed(&print.to_le_bytes(), seed as u64)
}

fn cells(print: Print) -> [usize; HASHES] {
    std::array::from_fn(|part| part * CELLS_PER_HASH + hash(print, part) as usize % CELLS_PER_HASH)
}

impl Sketch {
    pub fn add(&mut self, print: Print, times: i64) {
        for index in cells(print) {
            for (sum, term) in self.0[index].iter_mut().zip([1, print, hash(print, HASHES) as i64]) {
                *sum = sum.wrapping_add(term.wrapping_mul(times));
            }
        }
    }

    /// Each row that was subtracted more often than added, and how much more. Nothing if too much differs.
    pub fn surplus(mut self) -> Option<HashMap<Print, u64>> {
        let (mut surplus, mut unseen) = (HashMap::new(), (0..self.0.len()).collect::<Vec<_>>());
        while let Some(index) = unseen.pop() {
            let [count, sum, checksum] = self.0[index];
            let is_alone = |print: &Print| (hash(*print, HASHES) as i64).wrapping_mul(count) == checksum;
            if let Some(print) = sum.checked_div(count).filter(is_alone) {
                self.add(print, count.wrapping_neg());
                unseen.extend(cells(print));
                surplus.extend((count < 0).then_some((print, count.unsigned_abs())));
            }
        }
        self.0.iter().all(|cell| *cell == [0; 3]).then_some(surplus)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn late_rows(copied: usize, gone: usize, late: usize) -> Option<u64> {
        let mut random = fastrand::Rng::with_seed(1);
        let prints: Vec<Print> = (0..copied + late).map(|_| print(random.u128(..))).collect();
        let mut rows = Rows::Listed(Vec::new());
        prints[..copied].iter().for_each(|print| rows.add(*print));
        let Rows::Sketched(mut sketch) = rows else { panic!("so many rows are not listed") };
        prints[gone..].iter().chain([&prints[gone]; 2]).for_each(|print| sketch.add(*print, -1));
        sketch.surplus().map(|surplus| surplus.values().sum())
    }

    #[test]
    fn a_sketch_gives_the_late_rows_or_says_that_it_cannot() {
        assert_eq!(late_rows(50_000, 0, 0), Some(2));
        assert_eq!(late_rows(50_000, 4_000, 5_000), Some(5_002));
        assert_eq!(late_rows(50_000, 0, 20_000), None);
    }
}
