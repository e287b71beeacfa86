//! Gathers the rows that have been through the steps, for the load of a table or a file.

use std::collections::HashMap;
use std::path::PathBuf;

use heddle_connector::SpeculativeSchema;
use heddle_model::ColumnType;
use heddle_rows::{
    Cell, Error, Field, InputColumn, Notation, Profile, ResolvedColumn, Result, RowSet, Settled, Spooler, Typing,
};

use super::{Record, Scope, Slot};

const MAX_MEMBERS: usize = 2_000;

pub(crate) struct OutputSpool {
    rows: Spooler,
    /// In it, the columns of `flatten` follow the values that the steps make.
    columns: Scope,
    /// As the steps leave them.
    given: Scope,
    /// The places of the columns of `flatten` among themselves.
    members: HashMap<String, usize>,
    /// One for each value that the steps make.
    profiles: Vec<Profile>,
    pub speculation: SpeculativeSchema,
    from_json: bool,
}

impl OutputSpool {
    pub fn new(folder: PathBuf, given: Scope, from_json: bool) -> Self {
        let ((profiles, speculation), mut columns, mut members) = (Default::default(), given.clone(), HashMap::new());
        for (name, slot) in columns.columns.iter_mut().filter(|(_, slot)| matches!(slot, Slot::Member(_))) {
            *slot = Slot::Made(given.made + members.len());
            members.insert(name.to_string(), members.len());
        }
        let from_json = from_json || !given.spreads.is_empty();
        Self { rows: Spooler::new(folder), columns, given, members, profiles, speculation, from_json }
    }

    pub fn add(&mut self, record: Record<'_>) -> Result<()> {
        let (Record { row, made }, members) = (record, self.member_cells(record)?);
        self.profiles.resize_with(made.len() + members.len(), Profile::default);
        for (profile, cell) in self.profiles.iter_mut().zip(made.iter().chain(&members)) {
            profile.observe(cell.value(), Typing::Inferred, Notation::default());
        }
        let announce =
            |spool: &_| self.speculation.note(spool, self.from_json, || output_columns(&self.columns, &self.profiles));
        let batch = self.rows.batch_for(row.provenance().file, announce)?;
        batch.add_extended(row, self.columns.origin_width, made.iter().chain(&members).map(Cell::value))
    }

    fn member_cells(&mut self, record: Record<'_>) -> Result<Vec<Cell>> {
        if self.members.is_empty() && self.given.spreads.is_empty() {
            return Ok(Vec::new());
        }
        let named = self.given.columns.iter().filter_map(|(name, slot)| match slot {
            Slot::Member(member) => Some((name.to_string(), member.cell(record))),
            _ => None,
        });
        let mut cells = vec![Cell::NULL; self.members.len()];
        for (name, cell) in named.chain(self.given.spread_cells(record)) {
            match self.members.get(&name) {
                Some(place) => cells[*place] = cell,
                None if cells.len() >= MAX_MEMBERS => {
                    return Err(Error::new(format!("`flatten` makes more columns than the limit of {MAX_MEMBERS}")));
                }
                None => {
                    self.columns.columns.push((name.as_str().into(), Slot::Made(self.given.made + cells.len())));
                    self.members.insert(name, cells.len());
                    cells.push(cell);
                }
            }
        }
        Ok(cells)
    }

    pub fn finish(self) -> Result<RowSet> {
        let columns = output_columns(&self.columns, &self.profiles);
        Ok(RowSet { columns, spool: self.rows.finish()?, from_json: self.from_json })
    }
}

/// The origin's columns are read as if there were no steps, and the others take their types from their values.
pub(crate) fn output_columns(scope: &Scope, profiles: &[Profile]) -> Vec<InputColumn> {
    let column = |name: &str, slot: &Slot| match slot {
        Slot::Origin(reader) => {
            let mut column = reader.column.clone();
            name.clone_into(&mut column.field.name);
            column
        }
        Slot::Member(_) => InputColumn::constant(name, ColumnType::Text, None),
        Slot::Made(index) => {
            let (profile, is_member) = (profiles.get(*index).cloned().unwrap_or_default(), *index >= scope.made);
            let Settled { kind, notation, .. } =
                profile.settle(Typing::Inferred, Notation::default(), Default::default(), is_member);
            let (field, from_json) = (Field::new(name, Typing::Inferred), is_member || kind == Some(ColumnType::Json));
            InputColumn::at(scope.origin_width + index, ResolvedColumn { field, kind, notation, from_json })
        }
    };
    scope.columns.iter().map(|(name, slot)| column(name, slot)).collect()
}
