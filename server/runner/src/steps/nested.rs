//! The steps for what is nested: `each` and `explode` make rows of it, and `flatten` columns.

use std::collections::HashMap;

use heddle_connector::{Context, Lister, Param, Retries};
use heddle_expression::Escape;
use heddle_formats::{json_object, pointer};
use heddle_model::Each;
use heddle_rows::{Batch, Cell, Error, Fault, Kind, Result, Value, excerpt};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::plan::Plan;
use crate::scope::formula::{Formula, Subject, Variables};
use crate::scope::{Item, Record, Scope, Slot};

/// The rows that one row of the origin becomes are in memory together, since they fail together.
const MAX_FAMILY_BYTES: usize = 256 << 20;
const MAX_DEPTH: usize = 16;

/// Gathers the rows that one step makes of one row of the origin.
#[derive(Default)]
pub(crate) struct Children {
    pub rows: Vec<Item>,
    bytes: usize,
    /// How often each fingerprint has come.
    equals: HashMap<(u128, u64), u64>,
}

impl Children {
    /// Its fingerprint does not depend on its place, so it stays the same when it has got a new sibling.
    fn add(&mut self, parent: &Item, cell: Cell) -> Result<()> {
        let identity = (parent.fingerprint, xxh3_64(cell.text.as_bytes()));
        let count = self.equals.entry(identity).and_modify(|count| *count += 1).or_insert(1);
        let bytes = [&identity.0.to_le_bytes()[..], &identity.1.to_le_bytes(), &count.to_le_bytes()].concat();
        let mut child = Item { fingerprint: xxh3_128(&bytes), ..parent.clone() };
        child.made.push(cell);
        self.bytes += child.bytes();
        self.rows.push(child);
        match self.bytes > MAX_FAMILY_BYTES {
            true => Err(Error::new(format!(
                "the row becomes more rows than fit the limit of {} MiB",
                MAX_FAMILY_BYTES >> 20
            ))),
            false => Ok(()),
        }
    }
}

pub(super) struct EachStep {
    lister: Box<dyn Lister>,
    path: Formula,
    body: Option<Formula>,
    retries: Retries,
}

impl EachStep {
    pub fn new(plan: &Plan, each: &Each, variables: Variables<'_>) -> Result<Self> {
        Ok(Self {
            lister: plan.connect(&each.source)?.lister(each)?,
            path: variables.template("path", each.request.path.as_deref().unwrap_or_default(), Escape::Path)?,
            body: each.request.body.as_deref().map(|body| variables.body(body)).transpose()?,
            retries: Retries::of(&plan.spec.pipeline),
        })
    }

    pub async fn list(&self, item: &Item, children: &mut Children, context: &Context) -> Result<(), Fault> {
        let subject = Subject::Row(item.record());
        let path = self.path.render(subject).map_err(|fault| fault.within("`path`"))?;
        let body = self.body.as_ref().map(|body| move |page: &Param| body.render_body(subject, page));
        let request = (path.as_str(), body.as_ref().map(|fill| fill as _));
        Ok(self.lister.list(request, &mut |child| children.add(item, child), &self.retries, context).await?)
    }
}

pub(super) struct Explode {
    column: String,
    slot: Slot,
    /// No other column has the list, so each row need not carry it.
    is_spent: bool,
}

impl Explode {
    pub fn new(column: &str, before: &Scope, after: &mut Scope) -> Result<Self> {
        let slot = before.require(column, "explode")?;
        after.put_made(column);
        let is_same = |other: &Slot| match (other, &slot) {
            (Slot::Made(one), Slot::Made(other)) => one == other,
            (Slot::Origin(one), Slot::Origin(other)) => one.column.place() == other.column.place(),
            _ => false,
        };
        Ok(Self { column: column.to_owned(), is_spent: !after.columns.iter().any(|(_, other)| is_same(other)), slot })
    }

    pub fn apply(&self, item: &Item, children: &mut Children) -> Result<(), Fault> {
        let list = self.slot.cell(item.record())?;
        let no_list = || Fault::new(Some(&self.column), format!("{} is not a list", excerpt(&list.text)));
        let items =
            if list.kind == Kind::Null { Vec::new() } else { pointer::items(&list.text).ok_or_else(no_list)? };
        let mut parent = item.clone();
        match &self.slot {
            Slot::Made(place) if self.is_spent => {
                parent.made.get_mut(*place).into_iter().for_each(|cell| *cell = Cell::NULL)
            }
            Slot::Origin(reader) if self.is_spent => {
                let (row, spent) = (item.record().row, reader.column.place());
                let values = row
                    .values()
                    .enumerate()
                    .map(|(place, value)| if Some(place) == spent { Value::NULL } else { value });
                parent.origin = Batch::of(row.provenance(), values)?;
            }
            _ => {}
        }
        Ok(items.into_iter().try_for_each(|json| children.add(&parent, pointer::to_cell(json)))?)
    }
}

pub(super) struct Flatten {
    column: String,
    slot: Slot,
    /// The columns whose names a member could get.
    neighbours: Scope,
}

impl Flatten {
    pub fn new(column: &str, before: &Scope, after: &mut Scope) -> Result<Self> {
        let (slot, mut neighbours, prefix) =
            (before.require(column, "flatten")?, before.clone(), column.to_lowercase() + "_");
        neighbours.columns.retain(|(name, _)| name.to_lowercase().starts_with(&prefix));
        after.spread(column);
        Ok(Self { column: column.to_owned(), slot, neighbours })
    }

    /// The new columns, as one object.
    pub fn apply(&self, record: Record<'_>) -> Result<Cell, Fault> {
        let (object, mut members) = (self.slot.cell(record)?, Vec::new());
        let fault = |problem: String| Fault::new(Some(&self.column), problem);
        if object.kind != Kind::Null && !add_members(&self.column, &object.text, 0, &mut members) {
            return Err(fault(format!("{} is not an object", excerpt(&object.text))));
        }
        let old = self.neighbours.names().map(str::to_owned).zip(self.neighbours.cells(record)?);
        let old = old.chain(self.neighbours.spread_cells(record)).map(|(name, cell)| (name.to_lowercase(), cell.text));
        let (mut taken, mut names, mut cells) = (HashMap::<_, _>::from_iter(old), Vec::new(), Vec::new());
        for (name, cell) in members {
            match taken.insert(name.to_lowercase(), cell.text.clone()) {
                None => {
                    names.push(name);
                    cells.push(cell);
                }
                // As `customer_id` often is beside `customer`.
                Some(other) if other == cell.text => {}
                Some(_) => {
                    return Err(fault(format!(
                        "two values would be the column `{name}`; first `set` another name for it, and flatten that"
                    )));
                }
            }
        }
        Ok(Cell { kind: Kind::Json, text: json_object(names.iter().map(String::as_str), &cells) })
    }
}

/// False if it is no object. Objects inside it are flattened too, and lists stay as they are.
fn add_members(prefix: &str, json: &str, depth: usize, found: &mut Vec<(String, Cell)>) -> bool {
    let Some(members) = (depth < MAX_DEPTH).then(|| pointer::members(json)).flatten() else { return false };
    for (key, value) in members {
        let name = format!("{prefix}_{key}");
        if !(value.get().starts_with('{') && add_members(&name, value.get(), depth + 1, found)) {
            found.push((name, pointer::to_cell(value)));
        }
    }
    true
}
