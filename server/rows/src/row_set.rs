//! An origin's rows in a spool, with the settled type of each column.

use std::collections::BTreeMap;

use heddle_model::{Column, ColumnType, TypeHints};
use serde::{Deserialize, Serialize};

use crate::{
    Cell, Converter, Error, Evidence, Fault, Field, Kind, Notation, Profile, Result, Row, Settled, Shape, Spool,
    Typing, Value, listed, position,
};

#[derive(Clone)]
pub struct RowSet {
    pub columns: Vec<InputColumn>,
    pub spool: Spool,
    /// The rows are JSON objects, which may leave out keys.
    pub from_json: bool,
}

/// A column of the collected rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputColumn {
    pub field: Field,
    /// Nothing while no value has shown it.
    pub kind: Option<ColumnType>,
    /// Whether a NULL is a row error.
    pub required: bool,
    /// See [`Settled::note`].
    advice: Option<String>,
    content: Content,
    notation: Notation,
    from_json: bool,
}

/// What a run has found out about a column, by which its values can be read again later.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolvedColumn {
    pub field: Field,
    pub kind: Option<ColumnType>,
    pub notation: Notation,
    pub from_json: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Content {
    Cell(usize),
    Constant(Kind, String),
}

impl InputColumn {
    /// Which of a row's values it is.
    pub fn place(&self) -> Option<usize> {
        if let Content::Cell(place) = self.content { Some(place) } else { None }
    }

    /// A column that the origin does not give, with the same value in each row.
    pub fn constant(name: &str, kind: ColumnType, text: Option<String>) -> Self {
        let content =
            Content::Constant(if text.is_some() { kind.into() } else { Kind::Null }, text.unwrap_or_default());
        Self { field: Field::new(name, Typing::Requested(kind)), kind: Some(kind), content, ..Self::absent(name) }
    }

    /// A column that none of these rows has, so that nothing is known of its type.
    pub fn absent(name: &str) -> Self {
        let (field, content) = (Field::new(name, Typing::Inferred), Content::Constant(Kind::Null, String::new()));
        let notation = Notation::default();
        Self { field, kind: None, required: false, advice: None, content, notation, from_json: false }
    }

    /// The column whose values are at `index` in each row.
    pub fn at(index: usize, ResolvedColumn { field, kind, notation, from_json }: ResolvedColumn) -> Self {
        let content = Content::Cell(index);
        Self { field, kind, required: false, advice: None, content, notation, from_json }
    }

    pub fn resolved(&self) -> ResolvedColumn {
        let Self { kind, notation, from_json, .. } = *self;
        ResolvedColumn { field: self.field.clone(), kind, notation, from_json }
    }

    pub fn name(&self) -> &str {
        &self.field.name
    }

    /// As the origin or a step gave it.
    #[inline]
    pub fn value<'a>(&'a self, row: Row<'a>) -> Value<'a> {
        match &self.content {
            Content::Cell(index) => row.get(*index),
            Content::Constant(kind, text) => Value::new(*kind, text),
        }
    }

    /// Whether they differ at most in how a column of text would be read as numbers or dates.
    pub fn is_same_as_text(&self, other: &Self) -> bool {
        self.kind == Some(ColumnType::Text) && *other == Self { notation: other.notation, ..self.clone() }
    }

    pub fn request(&mut self, kind: ColumnType) {
        self.field = Field::new(&self.field.name, Typing::Requested(kind));
        (self.kind, self.advice) = (Some(kind), None);
    }

    pub fn warning(&self) -> Option<String> {
        self.advice.as_ref().map(|advice| format!("the column `{}` {advice}", self.name()))
    }

    pub fn describe(&self) -> Column {
        Column { name: self.field.name.clone(), kind: self.kind.unwrap_or(ColumnType::Text) }
    }

    /// Reads this column's values as the given type, or else as its own.
    pub fn reader(&self, to: Option<ColumnType>) -> ColumnReader {
        let to = to.or(self.kind).unwrap_or(ColumnType::Text);
        let requested = matches!(self.field.typing, Typing::Requested(_));
        let converter = |to| Converter { notation: self.notation, from_json: self.from_json, ..Converter::new(to) };
        // A requested type applies even where the table's column has another, such as text.
        let first = self.kind.filter(|kind| requested && *kind != to);
        ColumnReader {
            column: self.clone(),
            first: first.map(|kind| Converter { requested, ..converter(kind) }),
            converter: Converter { requested, ..converter(to) },
            buffers: Default::default(),
        }
    }

    /// Reads the values as they are shown: dates and times that the user gave no type stay as they are written.
    pub fn shown(&self) -> ColumnReader {
        let mut reader = self.reader(None);
        reader.converter.keeps_spelling = !reader.converter.requested;
        reader
    }
}

/// Takes one column's value from each row, converted.
#[derive(Clone)]
pub struct ColumnReader {
    pub column: InputColumn,
    pub converter: Converter,
    first: Option<Converter>,
    buffers: [String; 2],
}

impl ColumnReader {
    #[inline]
    pub fn read<'a>(&'a mut self, row: Row<'a>) -> Result<Value<'a>> {
        self.convert(row).map_err(|(column, problem)| row.error(column, &problem))
    }

    /// The error is the column's name and what is wrong.
    #[inline(always)]
    pub fn convert<'a>(&'a mut self, row: Row<'a>) -> Result<Value<'a>, (&'a str, String)> {
        let Self { column, converter, first, buffers: [buffer, first_buffer] } = self;
        let column = &*column;
        let fail = |problem: String| (column.name(), problem);
        let mut value = column.value(row);
        if let Some(first) = first {
            value = first.convert(value, first_buffer).map_err(fail)?;
        }
        match converter.convert(value, buffer).map_err(fail)? {
            value if value.is_null() && column.required => Err(fail("a value is required".to_owned())),
            value => Ok(value),
        }
    }

    pub fn cell(&self, row: Row<'_>) -> Result<Cell, Fault> {
        self.for_steps(row, &mut String::new()).map(Cell::from)
    }

    /// For steps and APIs, which need no single type in a column: a value that came with a kind keeps it.
    pub fn for_steps<'a>(&'a self, row: Row<'a>, buffer: &'a mut String) -> Result<Value<'a>, Fault> {
        let value = self.column.value(row);
        if self.column.field.typing == Typing::Inferred && !matches!(value.kind, Kind::Untyped | Kind::Empty) {
            return Ok(value);
        }
        self.converter.convert(value, buffer).map_err(|problem| Fault::new(Some(self.column.name()), problem))
    }
}

impl RowSet {
    pub fn position(&self, name: &str) -> Option<usize> {
        position(self.columns.iter().map(InputColumn::name), name)
    }

    /// With no rows, and fields whose types the origin has fixed.
    pub fn of_fields(fields: Vec<Field>, spool: Spool) -> Self {
        let profiles = vec![Profile::default(); fields.len()];
        let columns = columns_so_far(&Shape { fields, ..Shape::default() }, &profiles);
        Self { columns, spool, from_json: false }
    }

    /// Whether a column's absence says nothing: there is no row that could have had the key.
    pub fn is_shapeless(&self) -> bool {
        self.from_json && self.spool.rows() == 0
    }

    pub fn lacks(&self, name: &str, needed_by: &str) -> Error {
        let names = listed(self.columns.iter().map(InputColumn::name));
        Error::new(format!("{needed_by} the column `{name}`, which the origin does not give; its columns are {names}"))
    }

    /// For events, which are read without their origin at hand.
    pub fn settle_notation(&mut self, hints: &TypeHints) {
        self.columns.iter_mut().for_each(|column| column.notation.apply(hints));
    }

    /// Applies the origin's `types`.
    pub fn request_types(&mut self, types: &BTreeMap<String, ColumnType>) -> Result<()> {
        for (name, kind) in types {
            match self.position(name) {
                Some(index) => self.columns[index].request(*kind),
                None if self.from_json => self.columns.push(InputColumn::constant(name, *kind, None)),
                None => return Err(self.lacks(name, "`types` names")),
            }
        }
        Ok(())
    }

    /// Gives a column the name and the type that an element needs, and returns its position.
    pub fn expect(&mut self, name: &str, kind: ColumnType, needed_by: Option<&str>) -> Result<usize> {
        let index = match (self.position(name), needed_by) {
            (Some(index), _) => index,
            (None, Some(element)) if !self.is_shapeless() => return Err(self.lacks(name, &format!("{element} needs"))),
            (None, _) => {
                self.columns.push(InputColumn::constant(name, kind, None));
                self.columns.len() - 1
            }
        };
        name.clone_into(&mut self.columns[index].field.name);
        self.columns[index].request(kind);
        Ok(index)
    }

    /// Up to `limit` rows as text.
    pub fn text_rows(&self, limit: usize) -> Result<Vec<Vec<Option<String>>>> {
        let mut readers: Vec<ColumnReader> = self.columns.iter().map(InputColumn::shown).collect();
        let mut rows = Vec::new();
        for batch in self.spool.batches() {
            for row in batch?.rows().take(limit - rows.len()) {
                let texts = readers.iter_mut().map(|reader| Ok(reader.read(row)?.non_null().map(str::to_owned)));
                rows.push(texts.collect::<Result<_>>()?);
            }
        }
        Ok(rows)
    }
}

pub fn columns_so_far(shape: &Shape, profiles: &[Profile]) -> Vec<InputColumn> {
    let file = profiles
        .iter()
        .map(|own| own.evidence(shape.notation.doubts_point))
        .fold(Evidence::default(), |all, own| all | own);
    let columns = shape.fields.iter().zip(profiles).enumerate().map(|(index, (field, profile))| {
        let Settled { kind, notation, note } = profile.settle(field.typing, shape.notation, file, shape.from_json);
        let (content, from_json) = (Content::Cell(index), shape.from_json);
        InputColumn { field: field.clone(), kind, required: false, advice: note, content, notation, from_json }
    });
    columns.collect()
}
