//! Finds the rows in which two sets differ. They may come in any order, and their number does not bound the memory
//! beyond three bits for each. All of it blocks.

use std::path::PathBuf;

use heddle_model::ColumnType;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::sorted::{self, Sorter};
use crate::{Cell, Result, RowSet, Spool, Spooler, write_canonical};

/// In the last word of a record, beside the row's number.
const OF_COPY: u64 = 1 << 63;

/// The columns that are compared, each with the type that its values are taken for. Those of the key come first.
#[derive(Clone)]
pub struct Compared {
    pub columns: Vec<(String, ColumnType)>,
    pub key_length: usize,
}

/// What is remembered of one of the two sets: each row's key, and a hash of its values.
pub struct Digest {
    hashes: Sorter,
    keys: Spooler,
    rows: u64,
    side: u64,
}

impl Digest {
    pub fn new(folder: PathBuf, is_copy: bool) -> Self {
        let side = if is_copy { OF_COPY } else { 0 };
        Self { hashes: Sorter::new(folder.clone()), keys: Spooler::new(folder), rows: 0, side }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn add(&mut self, rows: &RowSet, compared: &Compared) -> Result<()> {
        if rows.spool.rows() == 0 {
            return Ok(());
        }
        let (mut readers, mut bytes) = (Vec::new(), Vec::new());
        for (name, kind) in &compared.columns {
            let column = match rows.position(name) {
                Some(place) => rows.columns[place].clone(),
                None if rows.from_json => crate::InputColumn::absent(name),
                None => return Err(crate::Error::of_column(name, format!("it has no column `{name}`"))),
            };
            readers.push((column.reader(Some(*kind)), *kind));
        }
        for batch in rows.spool.batches() {
            for row in batch?.rows() {
                let mut key = 0;
                bytes.clear();
                for (count, (reader, kind)) in (1..).zip(&mut readers) {
                    write_canonical(reader, *kind, row, &mut bytes);
                    // Or `ab`, `c` would be `a`, `bc`.
                    bytes.extend((bytes.len() as u32).to_le_bytes());
                    key = if count == compared.key_length { xxh3_64(&bytes) } else { key };
                }
                self.hashes.add([key, xxh3_64_with_seed(&bytes, 1), self.side | self.rows])?;
                let values = readers[..compared.key_length].iter().map(|(reader, _)| reader.column.value(row));
                self.keys.add(Default::default(), values)?;
                self.rows += 1;
            }
        }
        Ok(())
    }
}

/// The keys of some of a set's rows.
pub struct KeySet {
    all: Spool,
    /// A bit for each row.
    chosen: Vec<u64>,
    pub count: u64,
}

impl KeySet {
    fn new(all: Spool) -> Self {
        Self { chosen: vec![0; all.rows().div_ceil(64) as usize], all, count: 0 }
    }

    fn choose(&mut self, row: u64) {
        self.chosen[(row / 64) as usize] |= 1 << (row % 64);
        self.count += 1;
    }

    /// As their set gave them.
    pub fn keys(&self) -> impl Iterator<Item = Result<Vec<Cell>>> + Send {
        let (mut number, batches) = (0, self.all.batches().filter(|_| self.count > 0));
        let keys = batches.flat_map(move |batch| match batch {
            Err(error) => vec![Err(error)],
            Ok(batch) => {
                let first = number;
                number = first + batch.len();
                let chosen = (first..number).filter(|row| self.chosen[row / 64] >> (row % 64) & 1 == 1);
                chosen.map(|row| Ok(batch.row(row - first).values().map(Cell::from).collect())).collect()
            }
        });
        keys.take(self.count as usize)
    }
}

pub struct Differences {
    /// The original has them, and the copy does not.
    pub missing: KeySet,
    pub surplus: KeySet,
    /// Both have them, with other values.
    pub changed: KeySet,
}

impl Differences {
    pub fn between(original: Digest, copy: Digest, check_stop: impl Fn() -> Result<()>) -> Result<Self> {
        let keys = original.keys.finish()?;
        let (missing, changed) = (KeySet::new(keys.clone()), KeySet::new(keys));
        let mut found = Self { missing, changed, surplus: KeySet::new(copy.keys.finish()?) };
        // Of the rows with the present key: the original's that have the present values, and those without a match.
        let (mut last, mut open, mut unmatched) = ([0; 2], Vec::new(), [Vec::new(), Vec::new()]);
        sorted::merge(&mut [original.hashes, copy.hashes], |[key, values, row]| {
            if last != [key, values] {
                unmatched[0].append(&mut open);
                if std::mem::replace(&mut last, [key, values])[0] != key {
                    found.settle(&mut unmatched);
                }
            }
            match row & OF_COPY {
                0 => open.push(row),
                _ => unmatched[1].extend(open.pop().is_none().then_some(row ^ OF_COPY)),
            }
            if row % (1 << 16) == 0 { check_stop() } else { Ok(()) }
        })?;
        unmatched[0].append(&mut open);
        found.settle(&mut unmatched);
        Ok(found)
    }

    #[inline]
    fn settle(&mut self, [of_original, of_copy]: &mut [Vec<u64>; 2]) {
        while let Some(row) = of_original.pop() {
            if of_copy.pop().is_some() { self.changed.choose(row) } else { self.missing.choose(row) }
        }
        of_copy.drain(..).for_each(|row| self.surplus.choose(row));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Field, Kind, Typing, Value};

    fn digest(rows: &[(u64, u64)], is_copy: bool, compared: &Compared) -> Digest {
        let mut spooler = Spooler::new(std::env::temp_dir());
        for (key, value) in rows {
            let texts = [key.to_string(), value.to_string()];
            spooler.add(Default::default(), texts.iter().map(|text| Value::new(Kind::Integer, text))).unwrap();
        }
        let fields = ["key", "value"].map(|name| Field::new(name, Typing::Fixed(ColumnType::Integer)));
        let mut digest = Digest::new(std::env::temp_dir(), is_copy);
        digest.add(&RowSet::of_fields(fields.into(), spooler.finish().unwrap()), compared).unwrap();
        digest
    }

    #[test]
    fn each_missing_surplus_doubled_and_changed_row_is_found_in_any_order() {
        let columns = ["key", "value"].map(|name| (name.to_owned(), ColumnType::Integer)).into();
        let compared = Compared { columns, key_length: 1 };
        let original = Vec::from_iter((0..1_000).map(|key| (key, key % 7)));
        let mut copy = Vec::from_iter(original.iter().copied().filter(|(key, _)| key % 100 != 3).rev());
        copy.iter_mut().filter(|(key, _)| key % 250 == 0).for_each(|(_, value)| *value += 1);
        copy.extend([(5_000, 0), (17, 3)]);

        let [original, copy] =
            [(original, false), (copy, true)].map(|(rows, is_copy)| digest(&rows, is_copy, &compared));
        let found = Differences::between(original, copy, || Ok(())).unwrap();
        let keys = |set: &KeySet| {
            let mut keys = Vec::from_iter(set.keys().map(|key| key.unwrap()[0].text.parse::<u64>().unwrap()));
            keys.sort_unstable();
            keys
        };
        assert_eq!(keys(&found.missing), Vec::from_iter((3..1_000).step_by(100)));
        assert_eq!(keys(&found.changed), [0, 250, 500, 750]);
        assert_eq!(keys(&found.surplus), [17, 5_000]);
    }
}
