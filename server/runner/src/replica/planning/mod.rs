//! Decides which tables are copied, where to, how, and in which order. It does no I/O.

mod links;
mod method;
pub(super) mod omitted;

use std::collections::{BTreeMap, BTreeSet};

use heddle_model::check::{MAX_NAME_CHARS, did_you_mean};
use heddle_model::connectors::groups::{Existing, sql};
use heddle_model::{Kind, TableCopy, TableOptions, TablesPlan};
use heddle_rows::{Error, Result, TableSchema};
use heddle_sql::{CatalogTable, TableRecord};

pub(super) use self::links::parents_first;
use super::patterns::Pattern;
use super::survey::Survey;
use crate::RunSpec;

/// Tells a table from all others of its database.
type Identity = (String, String);

/// One of the origin's tables while its copy is planned.
struct Chosen<'a> {
    table: &'a CatalogTable,
    /// Without the columns that are left out.
    definition: TableSchema,
    /// The table that the destination has under the copy's name.
    existing: Option<&'a CatalogTable>,
    record: Option<&'a TableRecord>,
    copy: TableCopy,
}

struct Planner<'a> {
    spec: &'a RunSpec,
    survey: &'a Survey,
    to: sql::Destination,
    patterns: Vec<Pattern<'a>>,
    /// The destination's tables and Heddle's records of them.
    existing: BTreeMap<Identity, &'a CatalogTable>,
    records: BTreeMap<Identity, &'a TableRecord>,
}

pub(super) fn plan(spec: &RunSpec, survey: &Survey) -> Result<TablesPlan> {
    let (written, origin) = (spec.pipeline.from.keys::<sql::Origin>().tables, &survey.origin);
    let patterns = written.iter().map(|one| Pattern::new(one, origin.dialect(), &origin.schemas.own)).collect();
    let (mut existing, mut records) = (BTreeMap::new(), BTreeMap::new());
    if let Some(side) = &survey.destination {
        existing.extend(side.tables.iter().map(|table| (side.identity(&table.name), table)));
        records.extend(survey.records.iter().map(|record| (side.identity(&record.name), record)));
        records.retain(|identity, _| existing.contains_key(identity));
    }
    Planner { spec, survey, to: spec.pipeline.to.keys(), patterns, existing, records }.plan()
}

impl<'a> Planner<'a> {
    fn plan(&self) -> Result<TablesPlan> {
        let (tables, views) = self.choose();
        let vanished = self.vanished();
        if tables.is_empty() {
            let problem = self.unmatched(&[]).into_iter().find_map(|copy| copy.problem);
            let problem = problem.unwrap_or_else(|| "`tables` leaves out every table that it matches".to_owned());
            return Err(Error::new(format!("{problem}. Nothing was copied or deleted")));
        }
        let mut options = self.options(&vanished)?;
        let mut chosen = Vec::from_iter(tables.into_iter().map(|table| {
            let options = options.remove(&table.name).unwrap_or_default();
            self.place(table, options)
        }));
        self.refuse_twins(&mut chosen);
        let has_links = self.note_links(&mut chosen);
        chosen.iter_mut().filter(|one| one.copy.problem.is_none()).for_each(|one| self.choose_method(one));
        self.carry_foreign_keys(&mut chosen);
        chosen.iter_mut().filter(|one| one.copy.problem.is_none()).for_each(|one| self.list_omitted(one));

        let adds_links = self.to.constraints && chosen.iter().any(|one| !one.copy.foreign_keys.is_empty());
        Ok(TablesPlan {
            tables: chosen.into_iter().map(|one| one.copy).chain(self.unmatched(&vanished)).collect(),
            has_foreign_keys: (has_links || adds_links) && !self.spec.verifies,
            vanished: vanished.into_iter().map(|(_, record)| record.name.clone()).collect(),
            views,
        })
    }

    fn is_wanted(&self, schema: &str, table: &str) -> bool {
        let any =
            |excludes| self.patterns.iter().any(|one| one.excludes == excludes && one.matches_name(schema, table));
        any(false) && !any(true)
    }

    /// The tables to copy, and the names of the views that are not.
    fn choose(&self) -> (Vec<&'a CatalogTable>, Vec<String>) {
        let all = &self.survey.origin.tables;
        let is_own_copy = |table: &CatalogTable| {
            let record =
                self.records.get(&self.survey.origin.identity(&table.name)).filter(|_| self.survey.is_one_database);
            record.is_some_and(|record| record.pipeline == self.spec.id())
        };
        let wanted = all.iter().filter(|table| self.is_wanted(&table.schema, &table.bare_name) && !is_own_copy(table));
        let is_named = |table: &CatalogTable| self.patterns.iter().any(|pattern| pattern.names(table));
        let (mut tables, views): (Vec<_>, Vec<_>) = wanted.partition(|table| !table.is_view || is_named(table));

        // A partition's rows come with those of its parent, and go with them if that is left out by name.
        let parents =
            BTreeMap::from_iter(all.iter().filter_map(|table| Some((&table.name, table.partition_of.as_ref()?))));
        let is_matched = |name: &&String| {
            let (schema, table) = self.survey.origin.identity(name);
            self.patterns.iter().any(|pattern| pattern.matches_name(&schema, &table))
        };
        tables.retain(|table| {
            let mut ancestors = std::iter::successors(table.partition_of.as_ref(), |name| parents.get(name).copied());
            let is_copied = |name: &String| {
                let (schema, table) = self.survey.origin.identity(name);
                self.is_wanted(&schema, &table)
            };
            !ancestors.any(|name| is_copied(name) || is_matched(&name) && !is_named(table))
        });
        (tables, views.into_iter().map(|view| view.name.clone()).collect())
    }

    /// This pipeline's copies of tables that it would still choose if they were there.
    fn vanished(&self) -> Vec<(Identity, &'a TableRecord)> {
        let origin = &self.survey.origin;
        let present = BTreeSet::from_iter(origin.tables.iter().map(|table| &table.name));
        let own = self.records.values().filter(|record| record.pipeline == self.spec.id());
        let gone = own.filter_map(|record| {
            let table = &record.state.original.as_ref()?.table;
            let (schema, name) = origin.dialect().split(table);
            let identity = (schema.unwrap_or(&origin.schemas.own).to_owned(), name.to_owned());
            (!present.contains(table) && self.is_wanted(&identity.0, &identity.1)).then_some((identity, *record))
        });
        gone.collect()
    }

    /// An element that fails for each pattern that matches nothing, and never has.
    fn unmatched(&self, vanished: &[(Identity, &TableRecord)]) -> Vec<TableCopy> {
        let all = &self.survey.origin.tables;
        let is_unmatched = |pattern: &&Pattern<'_>| {
            !pattern.excludes
                && !all.iter().any(|table| pattern.matches(table) && (!table.is_view || pattern.names(table)))
                && !vanished.iter().any(|((schema, table), _)| pattern.matches_name(schema, table))
        };
        let unmatched = BTreeSet::from_iter(self.patterns.iter().filter(is_unmatched).map(|pattern| pattern.written));
        let failure = |written: &str| {
            let problem =
                format!("`{written}` in `tables` matches no table that this login can see{}", self.suggestion(written));
            TableCopy { table: written.to_owned(), problem: Some(problem), ..TableCopy::default() }
        };
        unmatched.into_iter().map(failure).collect()
    }

    fn suggestion(&self, written: &str) -> String {
        let name = |table: &'a CatalogTable| if written.contains('.') { &*table.name } else { &*table.bare_name };
        did_you_mean(written, &Vec::from_iter(self.survey.origin.tables.iter().map(name)))
    }

    /// By each table's name. Under a misspelt one, a `where` or an `exclude` would let rows through that are to stay.
    fn options(&self, vanished: &[(Identity, &TableRecord)]) -> Result<BTreeMap<String, TableOptions>> {
        let (origin, mut found) = (&self.survey.origin, BTreeMap::new());
        for (written, options) in &self.spec.pipeline.tables {
            let name = Pattern::new(written, origin.dialect(), &origin.schemas.own);
            let has_vanished = vanished.iter().any(|((schema, table), _)| name.matches_name(schema, table));
            match origin.tables.iter().find(|table| name.names(table)) {
                Some(table) if found.insert(table.name.clone(), options.clone()).is_some() => {
                    return Err(Error::new(format!(
                        "`{}` has its keys twice, with and without its schema",
                        table.name
                    )));
                }
                None if !has_vanished => {
                    let hint = self.suggestion(written);
                    return Err(Error::new(format!("`tables.{written}` names none of the origin's `tables`{hint}")));
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// Names a table's copy, and sees whether that may be written.
    fn place(&self, table: &'a CatalogTable, options: TableOptions) -> Chosen<'a> {
        let (mut target, side) =
            (options.table.clone().unwrap_or_else(|| table.bare_name.clone()), self.survey.destination.as_ref());
        if let Some(side) = side.filter(|side| side.dialect().syntax.has_schemas) {
            let own = target.contains('.').then_some(&side.schemas.own);
            let has_schema = options.table.as_ref().is_some_and(|name| name.contains('.'));
            if let Some(schema) = self.to.schema.as_ref().or(own).filter(|_| !has_schema) {
                target = format!("{schema}.{target}");
            }
        }
        let identity = side.map(|side| side.identity(&target));
        let existing = identity.as_ref().and_then(|identity| self.existing.get(identity)).copied();
        let record = identity.as_ref().and_then(|identity| self.records.get(identity)).copied();
        let copy = TableCopy {
            table: table.name.clone(),
            target,
            is_new: side.is_some() && existing.is_none(),
            bytes: table.bytes.filter(|_| table.has_exact_size),
            rows: table.rows.filter(|_| options.condition.is_none()),
            row_bytes: table.bytes.zip(table.rows).and_then(|(bytes, rows)| bytes.checked_div(rows)),
            options,
            version: table.version.clone(),
            ..TableCopy::default()
        };
        let definition = table.definition.clone().without(&copy.options.exclude);
        let mut chosen = Chosen { table, definition, existing, record, copy };
        chosen.copy.problem = table.obstacle.clone().or_else(|| self.obstacle_at_destination(&chosen, identity?));
        chosen
    }

    fn obstacle_at_destination(&self, one: &Chosen<'_>, identity: Identity) -> Option<String> {
        let target = &one.copy.target;
        if self.survey.is_one_database && identity == self.survey.origin.identity(&one.table.name) {
            return Some("it would be copied onto itself; choose another database, or set `schema`".to_owned());
        } else if identity.1.len() > MAX_NAME_CHARS && self.survey.destination.as_ref()?.dialect().syntax.has_schemas {
            return Some(format!("its name has more than {MAX_NAME_CHARS} bytes; set a shorter one as its `table`"));
        } else if one.existing.is_none()
            || self.spec.verifies
            || self.to.existing == Some(Existing::Use)
            || self.owns(one)
        {
            return None;
        }
        let (spec, way_out) =
            (self.spec, "to write it all the same, set `existing` to `use`, or give `heddle copy` --replace");
        Some(match one.record.filter(|record| record.state.own_columns.is_some() && record.pipeline != spec.id()) {
            Some(record) => {
                format!("`{target}` was made by the pipeline `{}`; {way_out}", spec.name_of(&record.pipeline))
            }
            None => format!("`{target}` is there already, and Heddle did not make it as this table's copy; {way_out}"),
        })
    }

    /// Whether the existing table is this pipeline's copy of this very table, or a deleted pipeline's.
    fn owns(&self, one: &Chosen<'_>) -> bool {
        let Some((record, existing)) = one.record.zip(one.existing) else { return false };
        let (config, original) = (&self.spec.config, record.state.original.as_ref());
        // A record outlasts its table, so a user may have made another of that name.
        let is_made_by_heddle = record.state.own_columns.is_some() && existing.is_copy;
        let name = self.spec.name_of(&record.pipeline);
        let is_deleted = !config.pipelines.contains_key(name) || config.id(Kind::Pipelines, name) != record.pipeline;
        let is_of_this_table = original.is_some_and(|original| original.table == one.table.name);
        let is_of_this_origin = original.is_some_and(|original| original.address == self.survey.address);
        is_made_by_heddle && is_of_this_table && (record.pipeline == self.spec.id() || is_deleted && is_of_this_origin)
    }

    /// Of tables that would get one name, only that goes on which has it already.
    fn refuse_twins(&self, chosen: &mut [Chosen<'_>]) {
        let mut by_name = BTreeMap::<_, Vec<String>>::new();
        let name = |one: &Chosen<'_>| match &self.survey.destination {
            Some(side) => side.identity(&one.copy.target),
            None => (String::new(), one.copy.target.to_lowercase()),
        };
        chosen.iter().for_each(|one| by_name.entry(name(one)).or_default().push(one.copy.table.clone()));
        for one in chosen.iter_mut().filter(|one| !self.owns(one)) {
            if let Some(twin) = by_name[&name(one)].iter().find(|twin| **twin != one.copy.table) {
                let target = &one.copy.target;
                one.copy.problem = Some(format!(
                    "it and `{twin}` would both be copied to `{target}`; give one of them another `table`"
                ));
            }
        }
    }
}
