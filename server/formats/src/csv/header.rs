//! Names a table's columns, and puts each record's cells into them.

use heddle_connector::Output;
use heddle_model::{ColumnType, FileFormat, counted};
use heddle_rows::{Error, Field, Kind, MAX_COLUMNS, Result, Typing, Value, excerpt, position};

use super::class::Class;
use super::layout::Layout;
use super::record::{Cell, Record};

pub(crate) struct Header {
    /// Without a header, the first row.
    record: Record,
    has_header: bool,
    units_line: Option<u64>,
    null: Option<String>,
    /// Of each cell. Empty for one that has had neither a name nor a value.
    names: Vec<String>,
    /// For each of the output's columns, which cell fills it.
    cells: Vec<Option<usize>>,
    /// How many cells a row must have.
    width: usize,
    has_unnamed: bool,
    /// The header has a space after each delimiter, so such a space in a row is no part of its value.
    is_spaced: bool,
    /// The header has a name without quotes, so quotes in a row mean text, even around the word for NULL.
    quotes_sparingly: bool,
}

impl Header {
    pub fn new(record: &Record, layout: &Layout, keys: &FileFormat, output: &mut Output) -> Result<Self> {
        let (line, has_header) = (layout.first_line, layout.has_header);
        let own = |cell: Cell<'_>| cell.text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').to_owned();
        let mut names = Vec::from_iter(record.cells().map(|cell| if has_header { own(cell) } else { String::new() }));
        if names.iter().any(|name| name.contains('\0')) {
            return Err(record.error("the header is not text; if this is UTF-16, set `encoding` to \"utf-16le\""));
        } else if let Some(problem) = &layout.problem {
            return Err(Error::new(problem));
        } else if !keys.names.is_empty() {
            if !(record.filled_len()..=record.len()).contains(&keys.names.len()) {
                let (given, found) = (keys.names.len(), counted(record.len() as u64, "value"));
                return Err(Error::new(format!("`names` has {given}, but line {line} has {found}")));
            }
            names[..keys.names.len()].clone_from_slice(&keys.names);
        }
        if layout.skips_title {
            output.context.warn(&format!(
                "line {line} was taken as the header, and the text above it as a title; set `header_row` to confirm or change that"
            ));
        }
        let wants_text = keys.hints.types.iter().any(|(name, kind)| {
            let class = position(names.iter().map(String::as_str), name).and_then(|place| layout.classes.get(place));
            *kind == ColumnType::Text && class.is_some_and(|class| class.is_typed()) && keys.header_row.is_some()
        });
        let mut header = Self {
            record: record.clone(),
            has_header,
            units_line: layout.units_line.filter(|_| !output.is_own_file && !wants_text),
            null: keys.null.clone(),
            names,
            cells: vec![None; output.fields().len()],
            width: 0,
            has_unnamed: false,
            is_spaced: record.len() > 1
                && record.cells().skip(1).all(|cell| !cell.quoted && cell.text.starts_with(' ')),
            quotes_sparingly: record.cells().any(|cell| !cell.quoted),
        };
        let mut seen = std::collections::HashSet::new();
        for index in 0..record.len() {
            let is_filled = layout.classes.get(index).is_some_and(|class| *class != Class::Blank)
                || !has_header && keys.names.is_empty();
            let name = header.names[index].clone();
            if name.is_empty() && !is_filled {
                header.has_unnamed = true;
                continue;
            } else if !name.is_empty() && !seen.insert(name.to_lowercase()) {
                header.names[index] = header.unused(&name);
                let (name, own) = (excerpt(&name), excerpt(&header.names[index]));
                output.context.warn(&format!(
                    "the header has the column {name} again, which is named {own}; set `names` to change that"
                ));
            }
            header.add_column(index, output)?;
            header.width = index + 1;
        }
        Ok(header)
    }

    /// The name, with a number if some cell has it already.
    fn unused(&self, name: &str) -> String {
        let mut names = [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}_{number}")));
        names.find(|name| position(self.names.iter().map(String::as_str), name).is_none()).unwrap_or_default()
    }

    fn add_column(&mut self, index: usize, output: &mut Output) -> Result<()> {
        if self.names[index].is_empty() {
            self.names[index] = self.unused(&format!("column_{}", index + 1));
        }
        let name = &self.names[index];
        let column = match position(output.fields().iter().map(|field| field.name.as_str()), name) {
            Some(column) => column,
            None => output.add_field(Field::new(name, Typing::Inferred))?,
        };
        self.cells.resize(output.fields().len(), None);
        self.cells[column] = Some(index);
        Ok(())
    }

    /// Not so an empty line, the units, or the header once more, as when files are joined or a report has pages.
    pub fn is_row(&self, record: &Record, output: &Output) -> bool {
        if output.is_own_file {
            return true;
        } else if record.cells().all(Cell::is_blank) {
            // In a single column, `""` is the only way to write empty text.
            return self.width == 1 && record.cell(0).quoted;
        } else if self.units_line == Some(record.line) {
            output.context.warn(&format!("line {} was left out, since it has the units of the columns; to keep it, set `header_row`, and name such a column in `types` as text", record.line));
        } else if self.has_header && self.width > 1 && record.is_like(&self.record) {
            output.context.warn("the header is repeated among the rows, and the repeats were left out");
        } else {
            return true;
        }
        false
    }

    pub fn write(&mut self, record: &Record, output: &mut Output) -> Result<()> {
        if let Err(error) = self.check_width(record) {
            let names: Vec<String> = (0..record.len().min(MAX_COLUMNS)).map(|index| self.name(index)).collect();
            let shown = names.iter().map(String::as_str).zip(record.cells().map(|cell| cell.text));
            return output.reject_blocking(shown, Some(record.line), &error.into());
        }
        for index in 0..if self.has_unnamed { record.len().min(self.names.len()) } else { 0 } {
            if self.names[index].is_empty() && !record.cell(index).is_blank() {
                self.add_column(index, output)?;
            }
        }
        for cell in &self.cells {
            output.push(
                cell.filter(|index| *index < record.len()).map_or(Value::NULL, |index| self.value(record, index)),
            )?;
        }
        output.end_row_blocking(Some(record.line))
    }

    fn name(&self, index: usize) -> String {
        self.names
            .get(index)
            .filter(|name| !name.is_empty())
            .cloned()
            .unwrap_or_else(|| format!("column_{}", index + 1))
    }

    fn check_width(&self, record: &Record) -> Result<()> {
        if record.len() < self.width || record.len() > self.width && record.filled_len() > self.record.len() {
            let (cells, columns, line) = (record.len(), self.width, self.record.line);
            let advice = if cells > columns { "; a value that holds the delimiter needs quotes" } else { "" };
            let (noun, what) =
                (if cells == 1 { "value" } else { "values" }, if self.has_header { "header" } else { "row" });
            return Err(record.error(&format!("{cells} {noun}, but the {what} on line {line} has {columns}{advice}")));
        }
        Ok(())
    }

    #[inline]
    fn value<'a>(&self, record: &'a Record, index: usize) -> Value<'a> {
        let mut cell = record.cell(index);
        if self.is_spaced && index > 0 && !cell.quoted {
            cell.text = cell.text.strip_prefix(' ').unwrap_or(cell.text);
        }
        let is_null = match self.null.as_deref() {
            None | Some("") => cell.text.is_empty() && !cell.quoted,
            Some(null) => cell.text.trim_ascii() == null && !(cell.quoted && self.quotes_sparingly),
        };
        match cell {
            _ if is_null => Value::NULL,
            // Where every cell has quotes, they say nothing about its type.
            Cell { text: "", quoted: true } if !record.cells().all(|cell| cell.quoted) => Value::new(Kind::Empty, ""),
            _ if let Ok(at) = record.kinds.binary_search_by_key(&index, |(cell, _)| *cell) => {
                Value::new(record.kinds[at].1, cell.text)
            }
            _ => Value::new(Kind::Untyped, cell.text),
        }
    }
}
