//! Finds the totals and the notes below a table. A row that may be one is held back until another row follows it.

use std::collections::VecDeque;

use heddle_rows::excerpt;

use super::class::Class;
use super::record::Record;

/// A footer that is found has at most so many rows, of so many bytes.
const MAX_ROWS: usize = 50;
const MAX_ROW_BYTES: usize = 64 << 10;
const LABELS: [&str; 16] = [
    "total",
    "totals",
    "grand total",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "insgesamt",
    "totaal",
    "totale",
    "totalt",
    "somme",
    "suma",
    "合计",
    "合計",
    "итого",
];
const NOTE_STARTS: [&str; 9] = ["*", "#", "©", "source:", "sources:", "note:", "notes:", "quelle:", "generated "];

pub(crate) struct Footer {
    /// As `footer_rows` says.
    fixed: Option<usize>,
    width: usize,
    has_typed_key: bool,
    /// For each column of numbers: its sums if the point is the decimal mark, and if the comma is, and how many
    /// rows have added to them.
    sums: Vec<(usize, [f64; 2], u64)>,
    rows: u64,
    /// Each with whether an empty line, the first of the table, lies somewhere between it and the rows.
    held: VecDeque<(Record, bool)>,
    last_line: u64,
    /// What some row that was kept has had, and so proves nothing.
    had_gap: bool,
    had_blank_key: bool,
    had_label: bool,
    had_lone_cell: bool,
}

pub(crate) enum Verdict {
    Row,
    /// With what it is.
    LeftOut(&'static str),
    /// With what is odd about it.
    Doubt(String),
}

/// Its value under either decimal mark. All else but a sign is passed over.
#[inline]
fn values(text: &str) -> [f64; 2] {
    let (mut digits, mut scales, mut sign) = (0.0, [0.0; 2], 1.0);
    for byte in text.bytes() {
        match byte {
            b'0'..=b'9' => {
                (digits, scales) = (digits * 10.0 + f64::from(byte - b'0'), scales.map(|scale| scale * 10.0))
            }
            b'.' => scales[0] = 1.0,
            b',' => scales[1] = 1.0,
            // The last is a byte of `−`.
            b'-' | b'(' | 0x88 => sign = -1.0,
            _ => {}
        }
    }
    scales.map(|scale| if scale == 0.0 { sign * digits } else { sign * digits / scale })
}

/// Whether a cell starts like the name of a total: true if it is nothing else.
fn label(text: &str) -> Option<bool> {
    if !text
        .trim_start()
        .starts_with(|c: char| matches!(c, 't' | 'T' | 'g' | 'G' | 's' | 'S' | 'i' | 'I') || !c.is_ascii())
    {
        return None;
    }
    let text = String::from_iter(text.trim().chars().take(30).flat_map(char::to_lowercase));
    let rests = LABELS.iter().filter_map(|label| text.strip_prefix(label));
    rests.filter(|rest| !rest.starts_with(char::is_alphanumeric)).map(|rest| matches!(rest, "" | ":")).max()
}

impl Footer {
    pub fn new(fixed: Option<u32>, classes: &[Class], header_line: u64) -> Self {
        let numbers = classes.iter().enumerate().filter(|(_, class)| **class == Class::Number);
        Self {
            fixed: fixed.map(|rows| rows as usize).or((classes.len() < 2).then_some(0)),
            width: classes.len(),
            has_typed_key: classes.first().is_some_and(|class| class.is_typed()),
            sums: numbers.map(|(column, _)| (column, [0.0; 2], 0)).collect(),
            rows: 0,
            held: VecDeque::new(),
            last_line: header_line,
            had_gap: false,
            had_blank_key: false,
            had_label: false,
            had_lone_cell: false,
        }
    }

    /// Whether it has held a record back. If not, that comes after all that [`Self::release`] now gives.
    pub fn holds(&mut self, record: &Record) -> bool {
        let has_gap = record.line > std::mem::replace(&mut self.last_line, record.last_line) + 1 && self.rows > 0;
        let holds = self.fixed.map_or_else(|| record.bytes() < MAX_ROW_BYTES && self.is_odd(record), |rows| rows > 0);
        if holds {
            let is_apart = has_gap || self.held.back().is_some_and(|(_, is_apart)| *is_apart);
            self.held.push_back((record.clone(), is_apart && !self.had_gap));
        } else {
            self.had_gap |= has_gap;
        }
        holds
    }

    /// The next record that has turned out to be a row: since there are too many, or since a plain row has come.
    pub fn release(&mut self, all: bool) -> Option<Record> {
        let most = if all { 0 } else { self.fixed.unwrap_or(MAX_ROWS) };
        let (record, is_apart) = if self.held.len() > most { self.held.pop_front()? } else { return None };
        self.had_gap |= is_apart;
        self.keep(&record);
        Some(record)
    }

    fn keep(&mut self, record: &Record) {
        self.had_blank_key |= record.cell(0).is_blank();
        self.had_label |= self.label(record) == Some(true);
        self.had_lone_cell |= record.filled_len() == 1;
        self.count(record);
    }

    /// For each row that is kept.
    #[inline]
    pub fn count(&mut self, record: &Record) {
        self.rows += 1;
        for (column, sums, terms) in
            self.sums.iter_mut().filter(|(column, ..)| *column < record.len() && self.fixed.is_none())
        {
            let values = values(record.cell(*column).text);
            (*sums, *terms) = ([sums[0] + values[0], sums[1] + values[1]], *terms + u64::from(values[0] != 0.0));
        }
    }

    fn label(&self, record: &Record) -> Option<bool> {
        label(record.cells().find(|cell| !cell.is_blank())?.text)
    }

    fn has_word_for_key(&self, record: &Record) -> bool {
        let key = record.cell(0).text;
        self.has_typed_key && !key.starts_with(|c: char| c.is_ascii_digit()) && Class::of(key) == Class::Text
    }

    fn is_odd(&self, record: &Record) -> bool {
        record.len() < self.width
            || record.filled_len() == 1
            || record.cell(0).is_blank() && !self.had_blank_key
            || self.has_word_for_key(record)
            || self.label(record).is_some()
            || !self.held.is_empty() && record.cells().any(|cell| cell.is_blank())
    }

    /// Nothing unless it has numbers, and a label or a blank key.
    fn as_total(&self, record: &Record) -> Option<Verdict> {
        let label = self.label(record).filter(|_| !self.had_label);
        if label.is_none() && (self.had_blank_key || !record.cell(0).is_blank()) {
            return None;
        }
        let matches = |(column, sums, _): &(usize, [f64; 2], u64)| {
            let text = record.cell(*column).text;
            let is_near = |(value, sum): (f64, &f64)| value != 0.0 && (value - sum).abs() <= 0.0051 + sum.abs() * 1e-9;
            values(text).into_iter().zip(sums).any(is_near)
        };
        let is_figure = |(column, ..): &&(usize, _, _)| {
            Class::at(record, *column) == Class::Number && values(record.cell(*column).text)[0] != 0.0
        };
        let figures = Vec::from_iter(self.sums.iter().filter(is_figure));
        let matching = figures.iter().filter(|figure| matches(figure)).count();
        let words = record.cells().filter(|cell| matches!(Class::of(cell.text), Class::Text | Class::Date)).count();
        let shown = excerpt(record.cells().find(|cell| !cell.is_blank())?.text.trim());
        Some(match label {
            _ if figures.is_empty() => return None,
            Some(true) if matching > 0 => Verdict::LeftOut("totals"),
            Some(true) => Verdict::Doubt(format!("starts with {shown}, but does not have the sums of the rows above")),
            // A row of data may happen to have a sum, above all that of a single term.
            _ if words > usize::from(label.is_some())
                || !figures.iter().any(|figure| figure.2 > 1 && matches(figure)) =>
            {
                return None;
            }
            None if matching == figures.len() => Verdict::LeftOut("totals"),
            _ => Verdict::Doubt("has a sum of the rows above, but may be data".to_owned()),
        })
    }

    fn as_note(&self, record: &Record, is_apart: bool, follows_footer: bool) -> Verdict {
        let (text, is_lone) = (record.cell(0).text.trim(), record.filled_len() == 1);
        let (words, has_word_for_key) = (text.split_whitespace().count(), self.has_word_for_key(record));
        let is_marked = words > 1 && NOTE_STARTS.iter().any(|start| text.to_lowercase().starts_with(start));
        let is_short = record.len() < self.width;
        match () {
            _ if Class::of(text) != Class::Text || !(is_lone || has_word_for_key || is_short && is_marked) => {
                Verdict::Row
            }
            _ if follows_footer => Verdict::LeftOut("a note"),
            _ if is_apart
                && (is_marked || words > 1 && is_short || has_word_for_key && record.filled_len() < self.width) =>
            {
                Verdict::LeftOut("a note")
            }
            _ if is_lone && has_word_for_key && (is_marked || words > 2 && is_short) => Verdict::LeftOut("a note"),
            _ if is_lone
                && !self.had_lone_cell
                && (is_marked || words > 2 && (is_apart || has_word_for_key || text.ends_with('.'))) =>
            {
                Verdict::Doubt(format!("has only {}, like a note", excerpt(text)))
            }
            _ => Verdict::Row,
        }
    }

    /// At the end of the table: each record that is still held, and what it is.
    pub fn judge(mut self) -> Vec<(Record, Verdict)> {
        let mut judged: Vec<(Record, Verdict)> = Vec::new();
        for (record, is_apart) in std::mem::take(&mut self.held) {
            let follows_footer = matches!(judged.last(), Some((_, Verdict::LeftOut(_))));
            let verdict = match self.fixed {
                Some(_) => Verdict::LeftOut(""),
                None => self.as_total(&record).unwrap_or_else(|| self.as_note(&record, is_apart, follows_footer)),
            };
            if matches!(verdict, Verdict::Row) {
                // Only what is at the very end is a footer.
                for (earlier, verdict) in judged.iter_mut().filter(|(_, verdict)| !matches!(verdict, Verdict::Row)) {
                    *verdict = Verdict::Row;
                    self.keep(earlier);
                }
                self.keep(&record);
            }
            judged.push((record, verdict));
        }
        judged
    }
}
