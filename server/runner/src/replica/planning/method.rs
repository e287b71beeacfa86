//! How one table is read and written.

use heddle_model::{DELETED_AT, Deletes, TableCopy, WriteMode};
use heddle_rows::listed;

use super::omitted::is_about_rows;
use super::{Chosen, Planner};

impl Planner<'_> {
    pub(super) fn choose_method(&self, one: &mut Chosen<'_>) {
        match self.method(one) {
            Ok(copy) => one.copy = copy,
            Err(problem) => one.copy.problem = Some(problem),
        }
    }

    fn method(&self, one: &Chosen<'_>) -> Result<TableCopy, String> {
        let (Chosen { table, definition, .. }, options) = (one, &one.copy.options);
        // SQLite does not list the columns of a view.
        let own_name = |name: &String, key: &str, among: &heddle_rows::TableSchema| match among.column(name) {
            Some(column) => Ok(column.name.clone()),
            None if table.definition.columns.is_empty() => Ok(name.clone()),
            None => Err(format!("its `{key}` names `{name}`, but its columns are {}", listed(among.names()))),
        };
        options.exclude.iter().try_for_each(|name| own_name(name, "exclude", &table.definition).map(drop))?;
        let key = match options.key.as_slice() {
            [] => definition.key().to_vec(),
            names => names.iter().map(|name| own_name(name, "key", definition)).collect::<Result<_, _>>()?,
        };
        let common = self.spec.pipeline.from.cursor();
        let column = match options.cursor.as_ref() {
            Some(name) if name.is_empty() => None,
            Some(name) => Some(own_name(name, "cursor", definition)?),
            None => common.and_then(|name| Some(definition.column(name)?.name.clone())),
        };
        let (asked, is_file) = (options.mode.or(self.spec.pipeline.to.mode()), self.survey.destination.is_none());
        let appends = asked == Some(WriteMode::Append);
        let needs_key =
            options.mode == Some(WriteMode::Upsert) || options.deletes.is_some_and(|one| one != Deletes::Delete);
        if key.is_empty() && needs_key && !appends {
            return Err("it has no key by which its rows could be found again; set its `key`".to_owned());
        }
        let cursor = column.clone().filter(|_| asked != Some(WriteMode::Replace) && (appends || !key.is_empty()));
        // A row that a policy hides has not been deleted.
        let is_partial = options.condition.is_some() || table.extras.iter().any(|extra| is_about_rows(extra));
        let usual = if is_partial { Deletes::Keep } else { Deletes::Delete };
        let deletes = match asked {
            _ if appends || is_file && cursor.is_some() => Deletes::Keep,
            Some(WriteMode::Replace) => Deletes::Delete,
            _ if key.is_empty() || is_file => Deletes::Delete,
            _ => options.deletes.or(self.to.deletes).unwrap_or(usual),
        };
        if deletes == Deletes::Mark && definition.column(DELETED_AT).is_some() {
            return Err(format!("it has a column `{DELETED_AT}` of its own; `exclude` that, or set its `deletes`"));
        }
        let whole = match (&column, common) {
            _ if asked == Some(WriteMode::Replace) || options.cursor.as_deref() == Some("") => "Read whole".to_owned(),
            (Some(_), _) => "Read whole, since it has no key".to_owned(),
            (None, Some(name)) => format!("Read whole, since it has no column `{name}`"),
            (None, None) => "Read whole".to_owned(),
        };
        let read = cursor.as_ref().map_or(whole, |name| format!("Read from its cursor `{name}`"));

        let is_left = |name: &str| definition.column(name).is_none() && name != DELETED_AT;
        let left = one.record.and_then(|record| record.state.columns.iter().find(|column| is_left(&column.name)));
        let reason_to_upsert = match () {
            _ if cursor.is_some() || asked == Some(WriteMode::Upsert) || deletes != Deletes::Delete => {
                Some(String::new())
            }
            _ if one.copy.is_referenced => Some(", since a foreign key refers to it".to_owned()),
            _ => left
                .filter(|_| asked.is_none())
                .map(|column| format!(", so that the old values of `{}` stay", column.name)),
        };
        let (mode, written) = match reason_to_upsert {
            _ if appends || is_file && cursor.is_some() => (WriteMode::Append, "appended".to_owned()),
            Some(reason) if !key.is_empty() && !is_file => {
                let gone = match deletes {
                    Deletes::Delete => "go",
                    Deletes::Mark => "are marked",
                    Deletes::Keep => "stay",
                };
                (WriteMode::Upsert, format!("upserted by `{}`{reason}. Deleted rows {gone}", key.join("`, `")))
            }
            _ if self.to.deletes.is_some_and(|asked| asked != deletes) && key.is_empty() => {
                (WriteMode::Replace, "replaced: without a key, deleted rows cannot be kept or marked".to_owned())
            }
            _ => (WriteMode::Replace, "replaced".to_owned()),
        };
        let why = format!("{read}, and {written}.");
        Ok(TableCopy { mode: Some(mode), cursor, key, deletes: Some(deletes), why, ..one.copy.clone() })
    }
}
