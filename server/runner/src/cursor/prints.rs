//! Remembers a set of rows in bounded space.
//!
//! Up to a limit they are listed. Of more, a sketch is kept: an invertible Bloom table, from which the next run
//! subtracts the rows that it reads, and whose remainder gives exactly the new ones, unless they are very many.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, Engine};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) const MAX_LISTED: usize = 250_000;
const HASHES: usize = 3;
const CELLS_PER_HASH: usize = 32_768;

/// A row's fingerprint, cut so that the sum of a few cannot overflow.
pub(crate) type Print = i64;

pub(super) fn print(fingerprint: u128) -> Print {
    (fingerprint >> 72) as i64
}

pub(crate) fn encode(words: &[i64]) -> String {
    BASE64.encode(words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>())
}

pub(crate) fn decode(text: &str) -> Vec<i64> {
    BASE64.decode(text).unwrap_or_default().as_chunks().0.iter().map(|word| i64::from_le_bytes(*word)).collect()
}

/// How often each print comes.
pub(super) fn counted(prints: Vec<Print>) -> HashMap<Print, u64> {
    let mut counts = HashMap::with_capacity(prints.len());
    prints.into_iter().for_each(|print| *counts.entry(print).or_default() += 1);
    counts
}

#[derive(Clone)]
pub(super) enum Prints {
    Listed(Vec<Print>),
    Sketched(Sketch),
}

impl Default for Prints {
    fn default() -> Self {
        Self::Listed(Vec::new())
    }
}

impl Prints {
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

    /// Whether it is a sketch, and its content in base64.
    pub fn encode(&self) -> (bool, String) {
        match self {
            Self::Listed(prints) => (false, encode(prints)),
            Self::Sketched(sketch) => (true, encode(sketch.0.as_flattened())),
        }
    }

    pub fn decode(is_sketch: bool, words: &str) -> Self {
        let words = decode(words);
        match words.as_chunks().0 {
            cells if is_sketch && cells.len() >= HASHES => Self::Sketched(Sketch(cells.to_vec())),
            _ => Self::Listed(words),
        }
    }
}

/// Each cell has a count, a sum of prints, and a sum of their checksums.
#[derive(Clone)]
pub(super) struct Sketch(Vec<[i64; 3]>);

fn hash(print: Print, seed: usize) -> u64 {
    xxh3_64_with_seed(&print.to_le_bytes(), seed as u64)
}

impl Sketch {
    fn cells(&self, print: Print) -> [usize; HASHES] {
        let width = self.0.len() / HASHES;
        std::array::from_fn(|part| part * width + hash(print, part) as usize % width)
    }

    pub fn add(&mut self, print: Print, times: i64) {
        for index in self.cells(print) {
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
                unseen.extend(self.cells(print));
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
        let mut rows = Prints::default();
        prints[..copied].iter().for_each(|print| rows.add(*print));
        let Prints::Sketched(mut sketch) = rows else { panic!("so many rows are not listed") };
        prints[gone..].iter().chain([&prints[gone]; 2]).for_each(|print| sketch.add(*print, -1));
        sketch.surplus().map(|surplus| surplus.values().sum())
    }

    #[test]
    fn a_sketch_gives_the_late_rows_or_says_that_it_cannot() {
        assert_eq!(late_rows(300_000, 0, 0), Some(2));
        assert_eq!(late_rows(300_000, 30_000, 40_000), Some(40_002));
        assert_eq!(late_rows(300_000, 0, 150_000), None);
    }
}
