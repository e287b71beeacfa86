//! Lists what a table has that its copy will not.

use heddle_model::{ColumnType, Deletes, WriteMode};
use heddle_rows::ColumnDefault;
use heddle_sql::default::is_portable;

use super::{Chosen, Planner};

/// Whether what a copy will lack is rows, such as those that a policy hides. The catalogs' words for that begin alike.
pub(in crate::replica) fn is_about_rows(omitted: &str) -> bool {
    omitted.starts_with("the rows")
}

impl Planner<'_> {
    pub(super) fn list_omitted(&self, one: &mut Chosen<'_>) {
        let Chosen { table, definition, copy, .. } = one;

        let has_constraints = self.to.constraints && self.survey.destination.is_some();
        copy.omitted.extend(table.extras.iter().filter(|extra| has_constraints || is_about_rows(extra)).cloned());
        let Some(dialect) = self.survey.destination.as_ref().map(|side| side.dialect()) else { return };

        for column in &definition.columns {
            let (name, native) = (&column.name, &column.native_type);
            let is_text = column.sql_type.kind == Some(ColumnType::Text);
            let exact = column.sql_type.exact_in(dialect.name);
            if is_text && !column.is_plain_text() && exact.is_none() {
                copy.omitted.push(format!("the type {native} of `{name}`, whose values are kept as text"));
            } else if has_constraints && exact.is_some_and(|exact| exact != native) {
                copy.omitted.push(format!("the type {native} of `{name}`, which gets the type behind it"));
            }
            let can_count =
                !column.is_nullable && (!dialect.ddl.counts_only_keys || definition.primary_key() == [name.clone()]);
            match &column.default {
                _ if !has_constraints => {}
                _ if column.is_generated => {
                    copy.omitted.push(format!("how `{name}` is computed; its values are copied"))
                }
                Some(ColumnDefault::Counter) if !can_count || !is_portable(column) => {
                    copy.omitted.push(format!("the numbering of `{name}`"));
                }
                _ if !is_portable(column) => copy.omitted.push(format!("the default of `{name}`")),
                _ => {}
            }
        }
        for index in &definition.indexes {
            let is_key = index.is_primary || index.columns == copy.key;
            let why = match (index.is_plain, index.is_unique) {
                (_, true) if copy.mode == Some(WriteMode::Append) => "as a unique one, since rows are appended",
                _ if !has_constraints => continue,
                (false, _) => "which has a condition, an expression or a method of its own",
                (_, true) if copy.deletes != Some(Deletes::Delete) && !is_key => {
                    "as a unique one, since deleted rows stay"
                }
                _ => continue,
            };
            let name =
                if index.is_primary { "the primary key".to_owned() } else { format!("the index `{}`", index.name) };
            copy.omitted.extend((has_constraints || index.is_primary).then(|| format!("{name}, {why}")));
        }
    }
}
