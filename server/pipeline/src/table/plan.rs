//! Compares the rows' columns with the table's, and decides what to create, add or refuse. It does no I/O.

use heddle_model::{ColumnType, ElementType};

use super::{Action, Load, Record, RowChange, SNAPSHOT_TIME, State, Write};
use crate::collect::{ColumnReader, Incoming};
use crate::connector::{mysql, postgres, sqlite};
use crate::context::Context;
use crate::error::{Error, Result, excerpt, listed};
use crate::rows::{MAX_COLUMNS, Typing, position};
use crate::sql::{Dialect, joined, quoted, quoted_list};
use crate::values::{Capacity, noun};

/// The only column of a table whose origin has not yet shown any. It lets later queries count zero rows.
const PLACEHOLDER: &str = "_heddle_no_columns_yet";
const POSTGRES_NAME_BYTES: usize = 63;
const MYSQL_NAME_CHARS: usize = 64;
const WAY_OUT: &str = "to accept the change, drop the table or write to another";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TableColumn {
    pub name: String,
    /// Its type in the database's words.
    pub declaration: String,
    /// Nothing for a column that takes each value as it is.
    pub kind: Option<ColumnType>,
    pub capacity: Capacity,
    /// It cannot hold NULL, and the database may store something else in its place instead of refusing it.
    pub replaces_null: bool,
    /// Where only the server can tell: a condition on the text `value` that holds if the column would round or cut it.
    pub loss_check: Option<String>,
}

impl TableColumn {
    fn for_incoming(column: &Incoming, kind: ColumnType, dialect: Dialect) -> Self {
        match dialect {
            Dialect::Sqlite => sqlite::new_column(column.name(), kind),
            Dialect::Mysql => mysql::new_column(column.name(), kind),
            Dialect::Postgres => postgres::new_column(column.name(), kind, column.field.postgres_type.as_deref()),
        }
    }

    pub fn definition(&self) -> String {
        format!("{} {}", quoted(&self.name), self.declaration)
    }

    /// What follows the name in `CREATE TABLE`.
    pub fn definitions(columns: &[Self]) -> String {
        format!("({})", joined(columns.iter().map(Self::definition), ", "))
    }
}

pub(crate) struct Existing {
    pub columns: Vec<TableColumn>,
    pub record: Option<Record>,
    /// False if changing a column's type would harm something that a user added.
    pub may_retype: bool,
    pub hooks: Hooks,
}

impl Existing {
    pub fn new(columns: Vec<TableColumn>, record: Option<Record>) -> Self {
        Self { columns, record, may_retype: true, hooks: Hooks::default() }
    }
}

/// The statements on a PostgreSQL table in which a trigger, a rule or a policy may skip rows without an error.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hooks {
    pub on_insert: bool,
    pub on_update: bool,
    pub on_delete: bool,
    /// `COPY` cannot write it: it is a view, or has row-level security.
    pub bars_copy: bool,
}

pub(crate) struct Plan {
    /// The table is to be dropped if it is there, and created.
    pub creates: bool,
    /// The table's columns after the load.
    pub columns: Vec<TableColumn>,
    /// Positions in `columns`.
    pub added: Vec<usize>,
    pub retyped: Vec<usize>,
    /// For each of the rows' columns: its position in `columns`, and how its values become that column's.
    pub targets: Vec<usize>,
    pub readers: Vec<ColumnReader>,
    pub state: State,
    pub warnings: Vec<String>,
    pub hooks: Hooks,
    rows_before: Option<u64>,
}

impl Plan {
    pub fn new(load: &Load, existing: Option<&Existing>, dialect: Dialect) -> Result<Self> {
        check_names(&load.rows.columns, dialect)?;
        check_findable(load, existing)?;
        let existing = existing.filter(|table| table.columns.iter().any(|column| column.name != PLACEHOLDER));
        let record = existing.and_then(|table| table.record.as_ref());
        let mut plan = Self {
            creates: existing.is_none(),
            columns: existing.map(|table| table.columns.clone()).unwrap_or_default(),
            added: Vec::new(),
            retyped: Vec::new(),
            targets: Vec::new(),
            readers: Vec::new(),
            state: record.map(|record| record.state.clone()).unwrap_or_default(),
            warnings: Vec::new(),
            hooks: existing.map(|table| table.hooks).unwrap_or_default(),
            rows_before: if existing.is_none() { Some(0) } else { record.map(|record| record.row_count) },
        };
        if plan.creates {
            plan.state.own_columns = Some(Vec::new());
        }
        for incoming in &load.rows.columns {
            plan.place(incoming, load, existing.is_some_and(|table| table.may_retype), dialect)?;
        }
        plan.check_missing(load)?;
        if plan.columns.is_empty() {
            let placeholder = Incoming::constant(PLACEHOLDER, ColumnType::Text, None);
            plan.columns.push(TableColumn::for_incoming(&placeholder, ColumnType::Text, dialect));
        }
        if plan.targets.is_empty() && load.rows.spool.rows() > 0 {
            plan.warnings.push("the rows have no columns, so none was written".to_owned());
        }
        let is_empty = load.rows.spool.rows() == 0 && !load.is_passed;
        if load.write == Write::Replace && is_empty && plan.rows_before.is_some_and(|rows| rows > 0) {
            plan.warnings.push("the origin gave no rows, so the table is emptied".to_owned());
        }
        plan.note_snapshot(&load.write);
        Ok(plan)
    }

    /// Finds or makes the table's column for one of the rows'.
    fn place(&mut self, incoming: &Incoming, load: &Load, may_retype: bool, dialect: Dialect) -> Result<()> {
        let names = self.columns.iter().map(|column| column.name.as_str());
        let index = match (position(names.clone(), incoming.name()), &mut self.state.own_columns) {
            (Some(index), _) => {
                self.check_type(index, incoming, load, may_retype, dialect)?;
                index
            }
            (None, Some(_)) if self.columns.len() >= MAX_COLUMNS => {
                let message =
                    format!("it has the limit of {MAX_COLUMNS} columns, so {} is not added", excerpt(incoming.name()));
                return Err(Error::of_column(incoming.name(), message));
            }
            (None, Some(own)) => {
                own.push(incoming.name().to_owned());
                self.state.untyped_columns.extend(incoming.kind.is_none().then(|| incoming.name().to_owned()));
                self.added.extend((!self.creates).then_some(self.columns.len()));
                self.columns.push(TableColumn::for_incoming(incoming, incoming.describe().kind, dialect));
                self.columns.len() - 1
            }
            (None, None) => {
                return Err(Error::of_column(
                    incoming.name(),
                    format!(
                        "there is no column {}, and Heddle adds columns only to tables that it created; this one has {}",
                        excerpt(incoming.name()),
                        listed(names)
                    ),
                ));
            }
        };
        let column = &self.columns[index];
        // MySQL's boolean is a `tinyint(1)`, which holds other numbers too.
        let is_tinyint = dialect == Dialect::Mysql && column.kind == Some(ColumnType::Boolean);
        let takes_integers =
            is_tinyint && incoming.kind == Some(ColumnType::Integer) && self.state.own_columns.is_none();
        let mut reader = incoming.reader(if takes_integers { incoming.kind } else { column.kind });
        reader.column.required |= column.replaces_null;
        reader.converter.capacity = column.capacity;
        reader.converter.keeps_spelling = dialect == Dialect::Sqlite && !reader.converter.requested;
        if reader.converter.to == ColumnType::Text {
            self.warnings.extend(incoming.warning());
        }
        self.targets.push(index);
        self.readers.push(reader);
        Ok(())
    }

    /// A type that the origin states must not change under one of Heddle's own columns. One that is only inferred
    /// from this run's values is no promise: it may widen the column, and otherwise each value has to fit.
    fn check_type(
        &mut self,
        index: usize,
        incoming: &Incoming,
        load: &Load,
        may_retype: bool,
        dialect: Dialect,
    ) -> Result<()> {
        let column = &self.columns[index];
        let is_own = self.state.own_columns.as_ref().is_some_and(|own| own.contains(&column.name));
        let (true, Some(was), Some(now)) = (is_own, column.kind, incoming.kind) else { return Ok(()) };
        let was_untyped = self.state.untyped_columns.extract_if(.., |name| *name == column.name).count() > 0;
        let is_stated = incoming.field.typing.stated() == Some(now);
        let wider = match (was, now) {
            _ if was == now => None,
            _ if was_untyped => Some(now),
            // By chance this run's values fit a hint that earlier ones did not.
            (ColumnType::Integer | ColumnType::Text, _) if incoming.field.typing == Typing::Hinted(now) => None,
            // Or earlier ones fitted it by chance: a `tinyint(1)` had only 0 and 1, or a `time` was within a day.
            (ColumnType::Boolean, ColumnType::Integer) | (ColumnType::Time, ColumnType::Text)
                if incoming.field.typing == Typing::Hinted(was) =>
            {
                Some(now)
            }
            // An endless job cannot start over with a new table, and text holds whatever was there.
            (_, ColumnType::Text) if is_stated && load.is_round && was != ColumnType::Bytes => Some(now),
            _ if is_stated && !load.is_round => {
                let (name, now, was) = (excerpt(&column.name), noun(now), noun(was));
                return Err(Error::new(format!("the column {name} is now {now}, but was {was}; {WAY_OUT}")));
            }
            (ColumnType::Integer, ColumnType::Decimal | ColumnType::Float) => Some(ColumnType::Decimal),
            _ => None,
        };
        if let Some(kind) = wider.filter(|_| may_retype) {
            let name = column.name.clone();
            self.columns[index] = TableColumn { name, ..TableColumn::for_incoming(incoming, kind, dialect) };
            self.retyped.push(index);
        }
        Ok(())
    }

    fn check_missing(&self, load: &Load) -> Result<()> {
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
        let unfilled = self.columns.iter().enumerate().filter(|(index, _)| !self.targets.contains(index));
        match unfilled.map(|(_, column)| &column.name).find(|name| own.contains(name)) {
            Some(name) => {
                let advice = if load.rows.from_json { "; if the key is optional, name it in `types`" } else { "" };
                Err(Error::new(format!("the origin no longer gives the column {}{advice}; {WAY_OUT}", excerpt(name))))
            }
            None => Ok(()),
        }
    }

    fn note_snapshot(&mut self, write: &Write) {
        let snapshots = &mut self.state.snapshots;
        let Write::Snapshot { time, keep } = write else { return snapshots.clear() };
        snapshots.push(time.clone());
        snapshots.sort_by(|a, b| b.cmp(a));
        snapshots.dedup();
        snapshots.truncate(*keep);
    }

    /// To be called once, before the first row is written.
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

    /// The same as SQL for an index.
    pub fn lookup_columns(&self, write: &Write) -> Option<String> {
        Some(quoted_list(self.lookup(write).iter().map(|column| column.name.as_str()))).filter(|list| !list.is_empty())
    }

    /// The first of the rows' columns that a database's message names, in the way that `spell` gives.
    pub fn column_in(&self, message: &str, spell: impl Fn(&str) -> String) -> Option<String> {
        let mut columns = self.target_columns().zip(&self.readers);
        let (_, reader) = columns.find(|(column, _)| message.contains(&spell(&column.name)))?;
        Some(reader.column.name().to_owned())
    }

    /// Whether the load is noted in the bookkeeping. A user's own table elsewhere needs none.
    pub fn is_recorded(&self, load: &Load) -> bool {
        self.state.own_columns.is_some() || load.to_warehouse || load.element == ElementType::Report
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
    match keys.find(|name| position(names.clone(), name).is_none()) {
        Some(name) => Err(Error::new(format!(
            "there is no column {}, which `key` names; there are {}",
            excerpt(name),
            listed(names)
        ))),
        None => Ok(()),
    }
}

fn check_names(columns: &[Incoming], dialect: Dialect) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for name in columns.iter().map(Incoming::name) {
        let problem = if name.is_empty() || name.contains('\0') {
            "has a name that a table cannot hold"
        } else if dialect == Dialect::Postgres && name.len() > POSTGRES_NAME_BYTES {
            "has a longer name than the 63 bytes that PostgreSQL keeps"
        } else if dialect == Dialect::Mysql && name.chars().count() > MYSQL_NAME_CHARS {
            "has a longer name than the 64 characters that MySQL allows"
        } else if !seen.insert(name.to_lowercase()) {
            "comes twice, perhaps in another letter case; give each column its own name"
        } else {
            continue;
        };
        return Err(Error::of_column(name, format!("the column {} {problem}", excerpt(name))));
    }
    Ok(())
}
