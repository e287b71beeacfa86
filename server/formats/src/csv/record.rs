//! Splits lines into the cells of a CSV record.
//!
//! The `csv` crate cannot tell `""` from nothing, which is empty text from NULL, and it reads everything after a quote
//! that is never closed as one cell, without complaint.

use heddle_rows::{Cause, Error, Kind, MAX_ROW_BYTES, Result, row_too_large};

use crate::lines::Line;

#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub text: &'a str,
    pub quoted: bool,
}

impl Cell<'_> {
    pub fn is_blank(self) -> bool {
        // Old Windows programs end a file with Control-Z.
        self.text.chars().all(|c| c.is_whitespace() || c == '\u{1a}')
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Syntax {
    pub delimiter: u8,
    pub escape: Option<char>,
}

impl Syntax {
    pub fn of(delimiter: u8) -> Self {
        Self { delimiter, escape: None }
    }

    pub fn record(self) -> Record {
        let (text, cells, kinds) = Default::default();
        Record { line: 0, last_line: 0, delimiter: self.delimiter, escape: self.escape, text, cells, open: None, kinds }
    }
}

#[derive(Clone)]
pub(crate) struct Record {
    /// The lines on which it starts and ends.
    pub line: u64,
    pub last_line: u64,
    delimiter: u8,
    escape: Option<char>,
    text: String,
    /// Where each cell starts and ends, and whether it was quoted.
    cells: Vec<(usize, usize, bool)>,
    /// Where the quoted cell starts that the last line left open.
    open: Option<usize>,
    /// The cells whose kind a workbook tells, in order.
    pub kinds: Vec<(usize, Kind)>,
}

impl Record {
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn is_like(&self, other: &Self) -> bool {
        let filled = self.filled_len();
        self.cells().take(filled).map(|cell| cell.text).eq(other.cells().take(filled).map(|cell| cell.text))
            && filled == other.filled_len()
    }

    /// Fills the record up with empty cells.
    pub fn widen(&mut self, width: usize) {
        self.cells.resize(width.max(self.len()), (0, 0, false));
    }

    /// Adds a cell that needs no splitting.
    pub fn push(&mut self, text: &str) -> Result<()> {
        if self.text.len() + text.len() > MAX_ROW_BYTES {
            return Err(self.error(&row_too_large().message));
        }
        self.cells.push((self.text.len(), self.text.len() + text.len(), false));
        self.text.push_str(text);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    #[inline]
    pub fn cell(&self, index: usize) -> Cell<'_> {
        let (start, end, quoted) = self.cells[index];
        Cell { text: &self.text[start..end], quoted }
    }

    pub fn cells(&self) -> impl DoubleEndedIterator<Item = Cell<'_>> + ExactSizeIterator {
        (0..self.len()).map(|index| self.cell(index))
    }

    /// The number of cells up to the last that holds something.
    pub fn filled_len(&self) -> usize {
        self.cells().rposition(|cell| !cell.is_blank()).map_or(0, |last| last + 1)
    }

    pub fn error(&self, problem: &str) -> Error {
        Error::of(Cause::Row, format!("line {}: {problem}", self.line))
    }

    /// To be called at the end of the input.
    pub fn check_closed(&self) -> Result<()> {
        self.open.map_or(Ok(()), |_| Err(self.quote_error("a quote is opened and never closed")))
    }

    fn quote_error(&self, problem: &str) -> Error {
        let may_escape = self.escape.is_none() && (self.text.ends_with('\\') || self.text.contains("\\\""));
        self.error(&format!(
            "{problem}{}",
            if may_escape { "; if it is written `\\\"`, set `escape` to a backslash" } else { "" }
        ))
    }

    /// Starts a record, or goes on with one whose quoted cell spans lines. Returns whether the record is complete.
    pub fn feed(&mut self, line: Line<'_>) -> Result<bool> {
        self.last_line = line.number;
        if self.open.is_none() {
            self.line = line.number;
            self.text.clear();
            self.cells.clear();
            if memchr::memchr2(b'"', self.escape.unwrap_or('"') as u8, line.text.as_bytes()).is_none() {
                self.split_plain(line.content());
                return Ok(true);
            }
        } else if self.text.len() + line.text.len() > MAX_ROW_BYTES {
            return Err(self.error(&format!("{}; is a quote never closed?", row_too_large())));
        }
        match self.split_quoted(line) {
            // Many programs write tab-separated text with no quoting, so that a quote is only a character.
            Err(_) if self.delimiter == b'\t' && self.line == line.number && !self.text.ends_with('\\') => {
                self.text.clear();
                self.cells.clear();
                self.split_plain(line.content());
                Ok(true)
            }
            result => result,
        }
    }

    fn split_plain(&mut self, content: &str) {
        self.text.push_str(content);
        let mut start = 0;
        for (index, byte) in content.bytes().enumerate() {
            if byte == self.delimiter {
                self.cells.push((start, index, false));
                start = index + 1;
            }
        }
        self.cells.push((start, content.len(), false));
    }

    fn split_quoted(&mut self, line: Line<'_>) -> Result<bool> {
        let delimiter = char::from(self.delimiter);
        let is_padding = |c: char| c == ' ' && c != delimiter;
        let mut rest = line.content();
        loop {
            let start = self.open.unwrap_or(self.text.len());
            let inside = match self.open.take() {
                Some(_) => Some(rest),
                None => rest.trim_start_matches(is_padding).strip_prefix('"'),
            };
            if let Some(inside) = inside {
                let Some(after) = self.take_quoted(inside) else {
                    self.text.push_str(&line.text[line.content().len()..]);
                    self.open = Some(start);
                    return Ok(false);
                };
                rest = after.trim_start_matches(is_padding);
            } else {
                rest = self.take_until(rest, delimiter);
            }
            self.cells.push((start, self.text.len(), inside.is_some()));
            match rest.strip_prefix(delimiter) {
                Some(after) => rest = after,
                None if rest.is_empty() => return Ok(true),
                None => {
                    return Err(
                        self.quote_error("text follows a closing quote; a quote inside quotes is written twice")
                    );
                }
            }
        }
    }

    /// Copies up to the first such character that is not escaped, and returns the rest from there. An escape before an
    /// ordinary character stays, as in `\N`.
    fn take_until<'a>(&mut self, mut text: &'a str, end: char) -> &'a str {
        let Some(escape) = self.escape else {
            let (taken, rest) = text.split_at(text.find(end).unwrap_or(text.len()));
            self.text.push_str(taken);
            return rest;
        };
        loop {
            let (taken, rest) = text.split_at(text.find([end, escape]).unwrap_or(text.len()));
            self.text.push_str(taken);
            let Some(after) = rest.strip_prefix(escape).filter(|_| escape != end) else { return rest };
            let (escaped, after) = after.split_at(usize::from(after.starts_with(['"', escape, self.delimiter.into()])));
            self.text.push(escaped.chars().next().unwrap_or(escape));
            text = after;
        }
    }

    /// Copies up to the closing quote and returns what follows it, or nothing if the line ends first.
    fn take_quoted<'a>(&mut self, mut inside: &'a str) -> Option<&'a str> {
        while let Some(after) = self.take_until(inside, '"').strip_prefix('"') {
            let Some(after) = after.strip_prefix('"') else { return Some(after) };
            self.text.push('"');
            inside = after;
        }
        None
    }
}
