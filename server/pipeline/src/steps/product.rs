//! Gathers the rows that have been through the steps, for the load of a table or a file.

use std::path::PathBuf;

use heddle_model::ColumnType;

use super::{Record, Scope, Slot};
use crate::collect::{Collected, Incoming, Settled};
use crate::error::Result;
use crate::herald::Herald;
use crate::rows::{Cell, Field, Spooler, Typing};
use crate::values::{Notation, Profile};

pub(crate) struct Product {
    rows: Spooler,
    columns: Scope,
    /// One for each value that the steps make.
    profiles: Vec<Profile>,
    herald: Herald,
    from_json: bool,
}

impl Product {
    pub fn new(folder: PathBuf, columns: Scope, from_json: bool) -> Self {
        Self { rows: Spooler::new(folder), columns, profiles: Vec::new(), herald: Herald::default(), from_json }
    }

    pub fn announced_by(self, herald: Herald) -> Self {
        Self { herald, ..self }
    }

    pub fn add(&mut self, Record { row, made }: Record<'_>) -> Result<()> {
        self.profiles.resize_with(made.len(), Profile::default);
        for (profile, cell) in self.profiles.iter_mut().zip(made) {
            profile.observe(cell.value(), Typing::Inferred, Notation::default());
        }
        let announce = |spool: &_| self.herald.note(spool, self.from_json, || columns(&self.columns, &self.profiles));
        let batch = self.rows.batch_for(row.whence().file, announce)?;
        batch.add_extended(row, self.columns.origin_width, made.iter().map(Cell::value))
    }

    pub fn finish(self) -> Result<Collected> {
        let columns = columns(&self.columns, &self.profiles);
        Ok(Collected { columns, spool: self.rows.finish()?, from_json: self.from_json })
    }
}

/// The origin's columns are read as if there were no steps, and the others take their types from their values.
pub(crate) fn columns(scope: &Scope, profiles: &[Profile]) -> Vec<Incoming> {
    let column = |name: &str, slot: &Slot| match slot {
        Slot::Origin(reader) => {
            let mut column = reader.column.clone();
            name.clone_into(&mut column.field.name);
            column
        }
        Slot::Made(index) => {
            let profile = profiles.get(*index).cloned().unwrap_or_default();
            let (field, kind) = (Field::new(name, Typing::Inferred), profile.column_type(Typing::Inferred));
            let (notation, from_json) = (profile.notation(Notation::default()), kind == Some(ColumnType::Json));
            Incoming::at(scope.origin_width + index, Settled { field, kind, notation, from_json })
        }
    };
    scope.columns.iter().map(|(name, slot)| column(name, slot)).collect()
}
