//! The part of a table's plan that follows another table's definition. It does no I/O.

use heddle_connector::{Load, Replica};
use heddle_model::{ColumnType, OnChange};
use heddle_rows::{ColumnDefault, ColumnSchema, Error, Result, excerpt, noun};
use xxhash_rust::xxh3::xxh3_64;

use crate::plan::WAY_OUT;
use crate::{Dialect, TableColumn, TablePlan, default};

/// The error for a change of shape, if the load may make none.
pub(crate) fn allow_change(load: &Load, column: &str, change: &str) -> Result<()> {
    match load.on_change {
        Some(OnChange::Fail) => {
            Err(Error::new(format!("the column {} {change}, and `on_change` is `fail`", excerpt(column))))
        }
        Some(OnChange::Follow) | None => Ok(()),
    }
}

fn declare(column: &ColumnSchema, replica: &Replica, dialect: &Dialect) -> TableColumn {
    let mut declared = (dialect.types.copied_column)(column, replica.table.key_width(&column.name));
    declared.is_required = !column.is_nullable;
    declared.default = default::spelled(column, &declared, dialect);
    declared.is_counter = column.default == Some(ColumnDefault::Counter) && declared.is_required;
    declared
}

impl TablePlan {
    /// Before the columns of a copy are placed.
    pub(crate) fn begin_copy(&mut self, replica: &Replica, dialect: &Dialect) -> Result<()> {
        if self.state.own_columns.is_none() && !replica.uses_existing {
            return Err(Error::new("Heddle did not make it; to write it all the same, set `existing` to `use`"));
        }
        self.primary_key = replica.table.primary_key().to_vec();
        self.foreign_keys = replica.table.foreign_keys.iter().map(|key| dialect.foreign_key(key)).collect();
        let keys = (!self.foreign_keys.is_empty()).then(|| xxh3_64(self.foreign_keys.concat().as_bytes()));
        self.has_new_keys = keys.is_some() && keys != self.state.foreign_keys;
        self.state.foreign_keys = keys.or(self.state.foreign_keys);
        self.state.original = Some(replica.original.clone());
        self.state.shape = replica.shape.or(self.state.shape);
        Ok(())
    }

    /// The copy of a column that the table lacks. Old rows have no value in it, unless it has a default.
    pub(crate) fn copy_column(&mut self, original: &ColumnSchema, replica: &Replica, dialect: &Dialect) -> TableColumn {
        let mut column = ColumnSchema { is_nullable: original.is_nullable || !self.creates, ..original.clone() };
        column.default.take_if(|_| self.state.own_columns.is_none());
        let declared = declare(&column, replica, dialect);
        self.state.columns.extend(self.state.own_columns.is_some().then_some(column));
        declared
    }

    /// Widens the copy of a column until it takes what the original now holds. It is never narrowed.
    pub(crate) fn follow(
        &mut self,
        index: usize,
        original: &ColumnSchema,
        load: &Load,
        may_retype: bool,
        dialect: &Dialect,
    ) -> Result<()> {
        let name = self.columns[index].name.clone();
        let Some(was) = self.state.columns.iter().find(|column| column.name == name) else { return Ok(()) };
        let Some(sql_type) = was.sql_type.widened(&original.sql_type) else {
            let [now, was] = [original, was].map(|column| noun(column.sql_type.kind.unwrap_or(ColumnType::Text)));
            return Err(Error::new(format!("the column {} is now {now}, but was {was}; {WAY_OUT}", excerpt(&name))));
        };
        if sql_type != was.sql_type && was.sql_type.kind.is_some() {
            allow_change(load, &name, "has another type")?;
        }
        // A column that had to become text cannot take a default of the original's type.
        let default = match sql_type.kind == original.sql_type.kind {
            true => original.default.clone().or(was.default.clone()),
            false => was.default.clone().filter(|_| sql_type.kind == was.sql_type.kind),
        };
        let now =
            ColumnSchema { sql_type, default, is_nullable: was.is_nullable || original.is_nullable, ..was.clone() };
        self.redeclare(index, now, load, may_retype, dialect);
        Ok(())
    }

    /// A column that the original has lost stays, and new rows have no value in it.
    pub(crate) fn leave(&mut self, index: usize, load: &Load, dialect: &Dialect) {
        if let Some(was) = self.state.columns.iter().find(|column| column.name == self.columns[index].name) {
            self.redeclare(
                index,
                ColumnSchema { is_nullable: true, default: None, ..was.clone() },
                load,
                true,
                dialect,
            );
        }
    }

    fn redeclare(&mut self, index: usize, mut now: ColumnSchema, load: &Load, may_retype: bool, dialect: &Dialect) {
        let (Some(replica), Some(was)) =
            (&load.replica, self.state.columns.iter_mut().find(|one| one.name == now.name))
        else {
            return;
        };
        if !may_retype && now.sql_type != was.sql_type {
            self.warnings.push(format!("the column `{}` is not widened, since a view depends on the table", now.name));
            now.sql_type = was.sql_type.clone();
        }
        let (before, after) = (declare(was, replica, dialect), declare(&now, replica, dialect));
        let column = &mut self.columns[index];
        if before.type_sql() != after.type_sql() {
            self.widened.push(index);
            *column = after;
        } else {
            let TableColumn { full_type, is_required, default, is_counter, .. } = after;
            *column = TableColumn { full_type, is_required, default, is_counter, ..column.clone() };
        }
        let clauses = |column: &TableColumn| (column.definition(), column.is_counter);
        let is_changed = self.widened.contains(&index) || clauses(&before) != clauses(&declare(&now, replica, dialect));
        self.retyped.extend(is_changed.then_some(index));
        *was = now;
    }
}
