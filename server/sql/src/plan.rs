//! Compares the rows' columns with the table's, and decides what to create, add or refuse. It does no I/O.

use std::sync::Arc;

use heddle_connector::{Action, Context, Load, RowChange, SNAPSHOT_TIME, Write};
use heddle_model::{ColumnType, ElementType, OnChange};
use heddle_rows::{
    ColumnReader, Error, Field, InputColumn, MAX_COLUMNS, Result, SqlType, Typing, excerpt, listed, noun, position,
};

use crate::Dialect;
use crate::dialect::{TableColumn, Types, quoted, quoted_list};
use crate::follow::allow_change;
use crate::metadata::{Record, TableState};

/// The only column of a table whose origin has not yet shown any. It lets later queries count zero rows.
const PLACEHOLDER: &str = "_heddle_no_columns_yet";
pub(crate) const WAY_OUT: &str = "to accept the change, drop the table or write to another";

pub struct Existing {
    pub columns: Vec<TableColumn>,
    pub record: Option<Record>,
    pub hooks: Hooks,
}

impl Existing {
    pub fn new(columns: Vec<TableColumn>) -> Self {
        Self { columns, record: None, hooks: Hooks::default() }
    }
}

/// The statements on a table in which a trigger, a rule or a policy may skip rows without an error.
#[derive(Clone, Copy, Default)]
pub struct Hooks {
    pub on_insert: bool,
    pub on_update: bool,
    pub on_delete: bool,
    /// A bulk loader cannot write it, since it is a view or has row-level security.
    pub bars_copy: bool,
}

#[derive(Default)]
pub struct TablePlan {
    /// The table as the load has found it.
    pub existing: Option<Existing>,
    /// What is written in the load's place, if the table generates some of its columns, or has them under other names.
    pub narrowed: Option<Arc<Load>>,
    pub generates: bool,
    /// Each with the column's own name first.
    pub aliases: Vec<(String, String)>,
    /// The table is to be dropped if it is there, and created.
    pub creates: bool,
    /// It is the copy of another.
    pub is_copy: bool,
    /// The table's columns after the load.
    pub columns: Vec<TableColumn>,
    /// Positions in `columns`.
    pub added: Vec<usize>,
    /// Those that are declared anew, and those of them whose type is another.
    pub retyped: Vec<usize>,
    pub widened: Vec<usize>,
    /// For the copy of another table: its keys, with each foreign key as SQL.
    pub primary_key: Vec<String>,
    pub foreign_keys: Vec<String>,
    pub has_new_keys: bool,
    /// For each of the rows' columns: its position in `columns`, and how its values become that column's.
    pub targets: Vec<usize>,
    pub readers: Vec<ColumnReader>,
    pub state: TableState,
    pub warnings: Vec<String>,
    pub hooks: Hooks,
    rows_before: Option<u64>,
}

impl TablePlan {
    pub(crate) fn new(load: &Load, existing: Option<&Existing>, may_retype: bool, dialect: &Dialect) -> Result<Self> {
        let types = &dialect.types;
        check_names(&load.rows.columns, types)?;
        check_findable(load, existing)?;
        let existing = existing.filter(|table| table.columns.iter().any(|column| column.name != PLACEHOLDER));
        let record = existing.and_then(|table| table.record.as_ref());
        let mut plan = Self {
            creates: existing.is_none(),
            is_copy: load.replica.is_some(),
            columns: existing.map(|table| table.columns.clone()).unwrap_or_default(),
            state: record.map(|record| record.state.clone()).unwrap_or_default(),
            hooks: existing.map(|table| table.hooks).unwrap_or_default(),
            rows_before: if existing.is_none() { Some(0) } else { record.map(|record| record.row_count) },
            ..Self::default()
        };
        if plan.creates {
            plan.state.own_columns = Some(Vec::new());
        }
        plan.state.cursor_start = None;
        if let Some(replica) = &load.replica {
            plan.begin_copy(replica, dialect)?;
        }
        plan.check_element(load)?;
        for incoming in &load.rows.columns {
            plan.place(incoming, load, may_retype, dialect)?;
        }
        plan.check_missing(load, dialect)?;
        if plan.columns.is_empty() {
            plan.columns.push((types.new_column)(&Field::new(PLACEHOLDER, Typing::Inferred), ColumnType::Text));
        }
        if plan.targets.is_empty() && load.rows.spool.rows() > 0 {
            plan.warnings.push("the rows have no columns, so none was written".to_owned());
        }
        let is_empty = load.rows.spool.rows() == 0 && !load.is_passthrough && load.staging.is_none();
        if load.write == Write::Replace && is_empty && plan.rows_before.is_some_and(|rows| rows > 0) {
            plan.warnings.push("the origin gave no rows, so the table is emptied".to_owned());
        }
        plan.note_snapshot(&load.write);
        Ok(plan)
    }

    /// A report shows only the rows of its snapshots, so the two cannot share a table.
    fn check_element(&self, load: &Load) -> Result<()> {
        let has_time = |columns: &[InputColumn]| columns.iter().any(|column| column.name() == SNAPSHOT_TIME);
        let was_report = position(self.columns.iter().map(|column| column.name.as_str()), SNAPSHOT_TIME).is_some();
        let why = match load.write {
            Write::Snapshot { .. } if !was_report && self.rows_before.is_some_and(|rows| rows > 0) => {
                "the element is now a report, which would hide the rows that are there"
            }
            _ if !self.state.snapshots.is_empty() && !has_time(&load.rows.columns) => {
                "it holds the snapshots of a report, and the element is no report any more"
            }
            _ => return Ok(()),
        };
        Err(Error::new(format!("{why}; {WAY_OUT}")))
    }

    /// Finds or makes the table's column for one of the rows'.
    fn place(&mut self, incoming: &InputColumn, load: &Load, may_retype: bool, dialect: &Dialect) -> Result<()> {
        let (types, name) = (&dialect.types, incoming.name());
        let names = self.columns.iter().map(|column| column.name.as_str());
        let original = load.replica.as_ref().and_then(|replica| Some((replica.table.column(name)?, replica)));
        let may_add = self.state.own_columns.is_some() || load.on_change == Some(OnChange::Follow);
        let index = match position(names.clone(), name) {
            Some(index) if let Some((original, _)) = original.filter(|_| !self.state.columns.is_empty()) => {
                self.follow(index, original, load, may_retype, dialect)?;
                index
            }
            Some(index) => {
                if let Some(kind) = self.wider_type(index, incoming, load)?.filter(|_| may_retype) {
                    self.columns[index] = self.own_column(&self.columns[index].name.clone(), incoming, kind, types);
                    self.retyped.push(index);
                    self.widened.push(index);
                }
                index
            }
            None if may_add && self.columns.len() >= MAX_COLUMNS => {
                let message = format!("it has the limit of {MAX_COLUMNS} columns, so {} is not added", excerpt(name));
                return Err(Error::of_column(name, message));
            }
            None if may_add => {
                if !self.creates {
                    allow_change(load, name, "is new")?;
                    self.added.push(self.columns.len());
                }
                self.state.own_columns.iter_mut().for_each(|own| own.push(name.to_owned()));
                let column = match original {
                    Some((original, replica)) => self.copy_column(original, replica, dialect),
                    None => {
                        self.state.untyped_columns.extend(incoming.kind.is_none().then(|| name.to_owned()));
                        self.own_column(name, incoming, incoming.describe().kind, types)
                    }
                };
                self.columns.push(column);
                self.columns.len() - 1
            }
            None => {
                let message = format!(
                    "there is no column {}, and Heddle adds columns only to tables that it created; this one has {}",
                    excerpt(name),
                    listed(names)
                );
                return Err(Error::of_column(name, message));
            }
        };
        let column = &self.columns[index];
        let is_numeric = types.has_numeric_booleans && column.kind == Some(ColumnType::Boolean);
        let takes_integers =
            is_numeric && incoming.kind == Some(ColumnType::Integer) && self.state.own_columns.is_none();
        let mut reader = incoming.reader(if takes_integers { incoming.kind } else { column.kind });
        reader.column.required |= column.replaces_null;
        reader.converter.capacity = column.capacity;
        reader.converter.keeps_spelling = types.keeps_spelling && !reader.converter.requested;
        if reader.converter.to == ColumnType::Text {
            self.warnings.extend(incoming.warning());
        }
        self.targets.push(index);
        self.readers.push(reader);
        Ok(())
    }

    /// Declares a column of Heddle's, and notes whether it may have to be widened for larger integers.
    fn own_column(&mut self, name: &str, incoming: &InputColumn, kind: ColumnType, types: &Types) -> TableColumn {
        let [column, plain] =
            [&incoming.field, &Field::new(name, Typing::Inferred)].map(|field| (types.new_column)(field, kind));
        self.state.narrow_columns.retain(|narrow| narrow != name);
        if kind == ColumnType::Integer && column.declaration != plain.declaration {
            self.state.narrow_columns.push(name.to_owned());
        }
        TableColumn { name: name.to_owned(), ..column }
    }

    /// The type to which a column should be widened, if any. A type that the origin states must not change under one of
    /// Heddle's own columns. One that is only inferred may widen the column, and otherwise each value has to fit.
    fn wider_type(&mut self, index: usize, incoming: &InputColumn, load: &Load) -> Result<Option<ColumnType>> {
        let column = &self.columns[index];
        let is_own = self.state.own_columns.as_ref().is_some_and(|own| own.contains(&column.name));
        if self.state.narrow_columns.contains(&column.name) && incoming.kind == Some(ColumnType::Integer) {
            return Ok(incoming.kind.filter(|_| !incoming.field.is_int32()));
        }
        let (true, Some(was), Some(now)) = (is_own, column.kind, incoming.kind) else { return Ok(None) };
        let was_untyped = self.state.untyped_columns.extract_if(.., |name| *name == column.name).count() > 0;
        let is_stated = incoming.field.typing.stated() == Some(now);
        Ok(match (was, now) {
            _ if was == now => None,
            _ if was_untyped => Some(now),
            _ if load.on_change == Some(OnChange::Follow)
                && let Some(wider) = SqlType::of(was).widened(&SqlType::of(now)) =>
            {
                wider.kind.filter(|wider| *wider != was)
            }
            // By chance this run's values fit a hint that earlier ones did not.
            (ColumnType::Integer | ColumnType::Text, _) if incoming.field.typing == Typing::Hinted(now) => None,
            // Or earlier ones fitted it by chance: a `tinyint(1)` had only 0 and 1, or a `time` was within a day.
            (ColumnType::Boolean, ColumnType::Integer) | (ColumnType::Time, ColumnType::Text)
                if incoming.field.typing == Typing::Hinted(was) =>
            {
                Some(now)
            }
            // A streaming job cannot start over with a new table, and text holds whatever was there.
            (_, ColumnType::Text) if is_stated && load.is_micro_batch && was != ColumnType::Bytes => Some(now),
            _ if is_stated && !load.is_micro_batch => {
                let (name, now, was) = (excerpt(&column.name), noun(now), noun(was));
                return Err(Error::new(format!("the column {name} is now {now}, but was {was}; {WAY_OUT}")));
            }
            (ColumnType::Integer, ColumnType::Decimal | ColumnType::Float) => Some(ColumnType::Decimal),
            _ => None,
        })
    }

    fn check_missing(&mut self, load: &Load, dialect: &Dialect) -> Result<()> {
        // Some JSON rows may all leave out a key. Only all of the origin's rows show that it is gone.
        let is_partial = match load.write {
            Write::Keyed { action, .. } if !action.inserts() => true,
            Write::Append | Write::Keyed { .. } => load.rows.from_json,
            Write::Replace | Write::Snapshot { .. } => false,
        };
        if load.rows.is_shapeless() || is_partial {
            return Ok(());
        }
        let own = self.state.own_columns.as_deref().unwrap_or_default();
        let is_lost = |index: &usize| {
            let column = &self.columns[*index];
            !self.targets.contains(index) && !column.is_generated && own.contains(&column.name)
        };
        let lost = Vec::from_iter((0..self.columns.len()).filter(is_lost));
        if load.on_change == Some(OnChange::Follow) {
            lost.into_iter().for_each(|index| self.leave(index, load, dialect));
            return Ok(());
        }
        let Some(name) = lost.first().map(|index| &self.columns[*index].name) else { return Ok(()) };
        allow_change(load, name, "is gone from the origin")?;
        let advice = if load.rows.from_json { "; if the key is optional, name it in `types`" } else { "" };
        Err(Error::new(format!("the origin no longer gives the column {}{advice}; {WAY_OUT}", excerpt(name))))
    }

    fn note_snapshot(&mut self, write: &Write) {
        let snapshots = &mut self.state.snapshots;
        let Write::Snapshot { time, keep } = write else { return snapshots.clear() };
        snapshots.push(time.clone());
        snapshots.sort_by(|a, b| b.cmp(a));
        snapshots.dedup();
        snapshots.truncate(*keep);
    }

    /// What follows the name in `CREATE TABLE`, where the keys are a part of that.
    pub fn definition(&self) -> String {
        let primary = (!self.primary_key.is_empty()).then(|| self.primary_key_sql());
        let columns = self.columns.iter().map(TableColumn::definition);
        format!("({})", crate::joined(columns.chain(primary).chain(self.foreign_keys.clone()), ", "))
    }

    pub fn primary_key_sql(&self) -> String {
        format!("PRIMARY KEY ({})", quoted_list(self.primary_key.iter().map(String::as_str)))
    }

    /// Logs the plan's warnings. To be called once, before the first row is written.
    pub fn announce(&self, context: &Context) {
        self.warnings.iter().for_each(|warning| context.warn(warning));
        let mut texts = self.readers.iter().filter(|reader| reader.column.kind == Some(ColumnType::Text));
        if texts.all(|reader| reader.converter.to == ColumnType::Text) {
            context.keep_text();
        }
    }

    /// The quoted name of the table's column for one of the rows'.
    pub fn target(&self, incoming: usize) -> String {
        quoted(&self.columns[self.targets[incoming]].name)
    }

    pub fn target_list(&self) -> String {
        quoted_list(self.targets.iter().map(|index| self.columns[*index].name.as_str()))
    }

    /// The table's column for each of the rows'.
    pub fn target_columns(&self) -> impl Iterator<Item = &TableColumn> {
        self.targets.iter().map(|index| &self.columns[*index])
    }

    /// The columns by which a load finds rows.
    pub fn lookup(&self, write: &Write) -> Vec<&TableColumn> {
        match write {
            Write::Keyed { key, .. } => key.iter().map(|index| &self.columns[self.targets[*index]]).collect(),
            Write::Snapshot { .. } => self.columns.iter().filter(|column| column.name == SNAPSHOT_TIME).collect(),
            Write::Replace | Write::Append => Vec::new(),
        }
    }

    /// [`Self::lookup`] as the column list of an index.
    pub fn lookup_columns(&self, write: &Write) -> Option<String> {
        Some(quoted_list(self.lookup(write).iter().map(|column| column.name.as_str()))).filter(|list| !list.is_empty())
    }

    /// The first of the rows' columns that a database's message names, in the way that `spell` gives.
    pub fn column_in(&self, message: &str, spell: impl Fn(&str) -> String) -> Option<String> {
        let mut columns = self.target_columns().zip(&self.readers);
        let (_, reader) = columns.find(|(column, _)| message.contains(&spell(&column.name)))?;
        Some(reader.column.name().to_owned())
    }

    /// Whether the load is noted in the metadata tables. A user's own table elsewhere needs none.
    pub fn is_recorded(&self, load: &Load) -> bool {
        self.state.own_columns.is_some()
            || load.replica.is_some()
            || load.to_warehouse
            || load.element == ElementType::Report
    }

    /// Nothing if the rows have to be counted.
    pub fn rows_after(&self, write: &Write, change: RowChange) -> Option<u64> {
        let before = if *write == Write::Replace { 0 } else { self.rows_before? };
        (before + change.inserted).checked_sub(change.deleted)
    }
}

/// An update or a delete creates neither its table nor its key's columns, in which it could find nothing.
fn check_findable(load: &Load, existing: Option<&Existing>) -> Result<()> {
    let Write::Keyed { key, action: Action::Update | Action::Delete } = &load.write else { return Ok(()) };
    let table = existing.ok_or_else(|| Error::new("there is no such table, and an update or a delete creates none"))?;
    let names = table.columns.iter().map(|column| column.name.as_str());
    let mut keys = key.iter().map(|index| load.rows.columns[*index].name());
    let Some(name) = keys.find(|name| position(names.clone(), name).is_none()) else { return Ok(()) };
    Err(Error::new(format!("there is no column {}, which `key` names; there are {}", excerpt(name), listed(names))))
}

fn check_names(columns: &[InputColumn], types: &Types) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for name in columns.iter().map(InputColumn::name) {
        let problem = if name.is_empty() || name.contains('\0') {
            "has a name that a table cannot hold"
        } else if let Some(problem) = (types.name_problem)(name) {
            problem
        } else if !seen.insert(name.to_lowercase()) {
            "comes twice, perhaps in another letter case; give each column its own name"
        } else {
            continue;
        };
        return Err(Error::of_column(name, format!("the column {} {problem}", excerpt(name))));
    }
    Ok(())
}
