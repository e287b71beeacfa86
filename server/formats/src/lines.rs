//! Splits input into numbered lines of bounded length.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

use heddle_rows::{Error, MAX_ROW_BYTES, Result, row_too_large};

pub(crate) const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Lines<R> {
    input: BufReader<R>,
    /// Lines that were looked at but not yet taken.
    ahead: VecDeque<String>,
    current: String,
    taken: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    /// With its line break.
    pub text: &'a str,
    pub number: u64,
}

impl<'a> Line<'a> {
    pub fn content(self) -> &'a str {
        self.text.trim_end_matches(['\r', '\n'])
    }
}

pub(crate) fn not_utf8(line: u64) -> Error {
    Error::new(format!("line {line} is not UTF-8 text; set `encoding` to the right one, such as \"windows-1252\""))
}

impl<R: Read> Lines<R> {
    pub fn new(input: R) -> Self {
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        Self { input, ahead: VecDeque::new(), current: String::new(), taken: 0 }
    }

    pub fn next(&mut self) -> Result<Option<Line<'_>>> {
        let reused = std::mem::take(&mut self.current);
        self.current = self.ahead.pop_front().map_or_else(|| self.read(reused), Ok)?;
        self.taken += 1;
        Ok((!self.current.is_empty()).then_some(Line { text: &self.current, number: self.taken }))
    }

    /// Some of the coming lines, which `next` will still return.
    pub fn peek(&mut self, max_lines: usize) -> Result<Vec<Line<'_>>> {
        while self.ahead.len() < max_lines && self.ahead.iter().map(String::len).sum::<usize>() < MAX_ROW_BYTES {
            match self.read(String::new())? {
                line if line.is_empty() => break,
                line => self.ahead.push_back(line),
            }
        }
        Ok(self.ahead.iter().zip(self.taken + 1..).map(|(text, number)| Line { text, number }).collect())
    }

    /// A line ends in LF, CRLF or CR. It is empty at the end of the input.
    fn read(&mut self, reused: String) -> Result<String> {
        let number = self.taken + self.ahead.len() as u64 + 1;
        let mut line = reused.into_bytes();
        line.clear();
        while !matches!(line.last(), Some(b'\n' | b'\r')) {
            let available = self.input.fill_buf()?;
            if available.is_empty() {
                break;
            }
            let length = memchr::memchr2(b'\n', b'\r', available).map_or(available.len(), |end| end + 1);
            line.extend_from_slice(&available[..length]);
            self.input.consume(length);
            if line.len() > MAX_ROW_BYTES {
                return Err(row_too_large().within(format!("line {number}")));
            }
        }
        if line.last() == Some(&b'\r') && self.input.fill_buf()?.first() == Some(&b'\n') {
            line.push(b'\n');
            self.input.consume(1);
        }
        String::from_utf8(line).map_err(|_| not_utf8(number))
    }
}
