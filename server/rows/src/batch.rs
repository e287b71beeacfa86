//! Many rows in a few allocations, which go to disk and back as they are.

use std::io::{self, Write};

use crate::{Cause, Error, Kind, Result, Value};

pub const MAX_ROW_BYTES: usize = 16 << 20;
/// The most that PostgreSQL allows in a table.
pub const MAX_COLUMNS: usize = 1_600;
const KIND_BITS: u32 = 4;
const FULL_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// How many rows the origin gave before these.
    rows_before: u64,
    /// The file that the rows are from, or nothing.
    file: String,
    text: String,
    /// For each value: where its text ends, and its kind in the low bits.
    cells: Vec<u32>,
    /// For each row: where its cells end, and its line or 0.
    rows: Vec<[u32; 2]>,
    /// For each row: its number and its occurrence. Empty while the rows are as the origin gave them.
    identities: Vec<[u64; 2]>,
}

/// Which of the origin's rows a row is, or has been made from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Provenance<'a> {
    pub number: u64,
    /// How many equal rows the origin has up to and with this one, or 0 if they have not been counted.
    pub occurrence: u64,
    pub file: &'a str,
    /// 0 if it has none.
    pub line: u32,
}

impl Batch {
    /// A batch of one row.
    pub fn of<'a>(place: Provenance<'_>, values: impl IntoIterator<Item = Value<'a>>) -> Result<Self> {
        let mut batch = Self { file: place.file.to_owned(), ..Self::default() };
        batch.add(place, values).map(|()| batch)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.cells[..]) + size_of_val(&self.rows[..]) + size_of_val(&self.identities[..])
    }

    pub fn is_full(&self) -> bool {
        self.bytes() >= FULL_BYTES
    }

    pub fn file(&self) -> &str {
        &self.file
    }

    pub fn set_file(&mut self, file: &str) {
        file.clone_into(&mut self.file);
    }

    /// Takes the rows, and leaves an empty batch for those that follow.
    pub fn take(&mut self) -> Self {
        let (text, cells) = if self.is_full() { (FULL_BYTES, self.cells.len()) } else { (0, 0) };
        let next = Self {
            rows_before: self.next_number() - 1,
            file: self.file.clone(),
            text: String::with_capacity(text),
            cells: Vec::with_capacity(cells),
            ..Self::default()
        };
        std::mem::replace(self, next)
    }

    /// Adds a value to the row that is being built.
    #[inline]
    pub fn push(&mut self, value: Value<'_>) -> Result<()> {
        // The limit also keeps each offset within its bits.
        if self.text.len() + value.text.len() > FULL_BYTES + MAX_ROW_BYTES {
            return Err(row_too_large().within(format!("row {}", self.next_number())));
        }
        self.text.push_str(value.text);
        self.cells.push((self.text.len() as u32) << KIND_BITS | value.kind as u32);
        Ok(())
    }

    pub fn end_row(&mut self, line: Option<u64>) {
        self.rows.push([self.cells.len() as u32, line.and_then(|line| line.try_into().ok()).unwrap_or(0)]);
    }

    /// Adds a whole row that keeps its number. A batch is built either so, or by [`Self::push`].
    pub fn add<'a>(&mut self, place: Provenance<'_>, values: impl IntoIterator<Item = Value<'a>>) -> Result<()> {
        values.into_iter().try_for_each(|value| self.push(value))?;
        self.end_row(Some(place.line.into()));
        self.identities.push([place.number, place.occurrence]);
        Ok(())
    }

    /// Adds a row's first `width` values and then some more, under that row's number.
    pub fn add_extended<'a>(
        &mut self,
        row: Row<'_>,
        width: usize,
        more: impl Iterator<Item = Value<'a>>,
    ) -> Result<()> {
        let (span, kept) = (row.span(width), width.min(row.width));
        let shift = (self.text.len() as u32).wrapping_sub(span.start as u32) << KIND_BITS;
        self.text.push_str(&row.batch.text[span]);
        self.cells.extend(row.batch.cells[row.first_cell..][..kept].iter().map(|cell| cell.wrapping_add(shift)));
        self.add(row.provenance(), std::iter::repeat_n(Value::NULL, width - kept).chain(more))
    }

    /// Gives the row that has just ended an occurrence of the origin's own. Each row of the batch must get one.
    pub fn identify_last(&mut self, occurrence: u64) {
        self.identities.push([self.rows_before + self.len() as u64, occurrence]);
    }

    /// Uses up so many numbers for rows that are left out. The batch must be empty.
    pub fn skip_numbers(&mut self, count: u64) {
        self.rows_before += count;
    }

    /// Forgets the values of the row that is being built.
    pub fn abandon_row(&mut self) {
        self.cells.truncate(self.rows.last().map_or(0, |[end, _]| *end as usize));
        self.text.truncate(self.cells.last().map_or(0, |cell| (cell >> KIND_BITS) as usize));
    }

    pub fn next_number(&self) -> u64 {
        self.identities.last().map_or(self.rows_before + self.len() as u64, |[number, _]| *number) + 1
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        (0..self.len()).map(|index| self.row(index))
    }

    #[inline]
    pub fn row(&self, index: usize) -> Row<'_> {
        let first_cell = index.checked_sub(1).map_or(0, |before| self.rows[before][0] as usize);
        Row { batch: self, index, first_cell, width: self.rows[index][0] as usize - first_cell }
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        let lengths = [self.file.len(), self.text.len(), self.cells.len(), self.rows.len(), self.identities.len()]
            .map(|len| len as u64);
        let header = [self.rows_before].into_iter().chain(lengths).flat_map(u64::to_le_bytes);
        out.write_all(&header.chain(self.file.bytes()).collect::<Vec<u8>>())?;
        out.write_all(self.text.as_bytes())?;
        let words: Vec<[u8; 4]> = self.cells.iter().chain(self.rows.as_flattened()).map(|n| n.to_le_bytes()).collect();
        out.write_all(words.as_flattened())?;
        out.write_all(&self.identities.as_flattened().iter().flat_map(|n| n.to_le_bytes()).collect::<Vec<u8>>())
    }

    /// The reverse of [`Self::write_to`], from a function that gives the next so many bytes.
    pub fn read_from(mut read: impl FnMut(usize) -> io::Result<Vec<u8>>) -> io::Result<Self> {
        let header = read(6 * size_of::<u64>())?;
        let [rows_before, file, text, cells, rows, identities] =
            std::array::from_fn(|index| u64::from_le_bytes(header.as_chunks().0[index]));
        let string = |bytes| String::from_utf8(bytes).map_err(io::Error::other);
        let words = |bytes: Vec<u8>| bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
        let mut read =
            |count: u64, size: usize| read(usize::try_from(count).unwrap_or(usize::MAX).saturating_mul(size));
        let (file, text) = (string(read(file, 1)?)?, string(read(text, 1)?)?);
        let (cells, rows): (Vec<u32>, Vec<u32>) = (words(read(cells, 4)?), words(read(rows, 8)?));
        let identities: Vec<u64> =
            read(identities, 16)?.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        let (rows, identities) = (rows.as_chunks().0.to_vec(), identities.as_chunks().0.to_vec());
        Ok(Self { rows_before, file, text, cells, rows, identities })
    }

    /// Whether its parts fit together, which must be asked of one from another machine before a row is read.
    pub fn is_sound(&self) -> bool {
        const MAX_NUMBER: u64 = 1 << 62;
        let ends = || self.cells.iter().map(|cell| (cell >> KIND_BITS) as usize);
        let row_ends = || self.rows.iter().map(|[end, _]| *end as usize);
        ends().is_sorted()
            && ends().all(|end| self.text.is_char_boundary(end))
            && self.cells.iter().all(|cell| *cell as usize % (1 << KIND_BITS) < Kind::ALL.len())
            && row_ends().is_sorted()
            && row_ends().all(|end| end <= self.cells.len())
            && (self.identities.is_empty() || self.identities.len() == self.len())
            && self.identities.iter().map(|[number, _]| number).chain([&self.rows_before]).all(|n| *n < MAX_NUMBER)
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    batch: &'a Batch,
    index: usize,
    first_cell: usize,
    width: usize,
}

impl<'a> Row<'a> {
    /// NULL for a column that the origin only came to after this row.
    #[inline]
    pub fn get(self, column: usize) -> Value<'a> {
        if column >= self.width {
            return Value::NULL;
        }
        let (cells, at) = (&self.batch.cells, self.first_cell + column);
        let start = at.checked_sub(1).map_or(0, |before| cells[before] >> KIND_BITS);
        let text = &self.batch.text[start as usize..(cells[at] >> KIND_BITS) as usize];
        Value::new(Kind::ALL[cells[at] as usize % (1 << KIND_BITS)], text)
    }

    /// Where the text of its first so many values is.
    fn span(self, width: usize) -> std::ops::Range<usize> {
        let start =
            |cell: usize| cell.checked_sub(1).map_or(0, |before| self.batch.cells[before] >> KIND_BITS) as usize;
        start(self.first_cell)..start(self.first_cell + width.min(self.width))
    }

    /// The length of all of its values' text.
    pub fn text_bytes(self) -> usize {
        self.span(self.width).len()
    }

    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        (0..self.width).map(move |column| self.get(column))
    }

    /// Counted from 1 over the whole origin.
    pub fn number(self) -> u64 {
        self.provenance().number
    }

    pub fn provenance(self) -> Provenance<'a> {
        let Self { batch, index, .. } = self;
        let [number, occurrence] =
            batch.identities.get(index).copied().unwrap_or([batch.rows_before + index as u64 + 1, 0]);
        Provenance { number, occurrence, file: &batch.file, line: batch.rows[index][1] }
    }

    /// Where a user finds the row.
    pub fn place(self) -> String {
        let Provenance { number, file, line, .. } = self.provenance();
        match (file, line) {
            ("", 0) => format!("row {number}"),
            ("", line) => format!("row {number} (line {line})"),
            (file, 0) => format!("row {number} ({file})"),
            (file, line) => format!("row {number} ({file}, line {line})"),
        }
    }

    pub fn error(self, column: &str, problem: &str) -> Error {
        Error::of(Cause::Row, format!("{}, column `{column}`: {problem}", self.place()))
    }
}

pub fn row_too_large() -> Error {
    Error::of(Cause::Row, format!("the row is larger than the limit of {} MiB", MAX_ROW_BYTES >> 20))
}
