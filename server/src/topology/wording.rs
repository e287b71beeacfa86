//! How errors name the items of a bulk.

use heddle_model::{Bulk, BulkId, CiChange, CiTypes, ItemError, ItemFault, ci_label};

use super::check::{Checked, End};

const MAX_QUOTED_CHARS: usize = 80;

/// What is wrong with an item.
#[derive(Clone, Debug)]
pub struct Fault {
    pub reason: ItemFault,
    /// Reads on from the item's name.
    pub problem: String,
}

impl Fault {
    pub fn new(reason: ItemFault, problem: impl Into<String>) -> Self {
        Self { reason, problem: problem.into() }
    }
}

pub fn shortened(text: &str, most_chars: usize) -> String {
    let mut short: String = text.chars().take(most_chars).map(|c| if c.is_control() { ' ' } else { c }).collect();
    short.extend(text.chars().nth(most_chars).map(|_| '…'));
    short
}

pub fn quoted(text: &str) -> String {
    format!("`{}`", shortened(text, MAX_QUOTED_CHARS))
}

/// With thousands separated, as limits are written.
pub fn figure(number: impl ToString) -> String {
    let digits: Vec<char> = number.to_string().chars().collect();
    digits.rchunks(3).rev().map(String::from_iter).collect::<Vec<_>>().join(",")
}

/// Such as "host `db1`".
pub fn ci_name(ci: &CiChange, types: &CiTypes) -> String {
    let rules = ci.kind.as_ref().and_then(|kind| types.get(kind));
    let noun = ci.kind.as_deref().filter(|_| rules.is_some()).unwrap_or("CI");
    match ci.id.as_deref().map(Into::into).or_else(|| ci_label(&ci.attributes, rules)) {
        Some(label) => format!("{noun} {}", quoted(&label)),
        None => noun.to_owned(),
    }
}

/// Words the errors of one bulk.
pub struct Wording<'a> {
    pub id: BulkId,
    pub bulk: &'a Bulk,
    pub checked: &'a Checked,
    pub types: &'a CiTypes,
    /// An enrichment's refs are made up, and mean nothing to anyone.
    pub shows_refs: bool,
}

impl Wording<'_> {
    pub fn ci_error(&self, place: usize, fault: &Fault) -> ItemError {
        let ci = &self.bulk.cis[place];
        let handle = ci.handle.as_deref().filter(|_| self.shows_refs);
        self.error(format!("cis[{place}]"), handle, ci.row, &ci_name(ci, self.types), fault)
    }

    pub fn relationship_error(&self, place: usize, fault: &Fault) -> ItemError {
        let (link, ends) = (&self.bulk.relationships[place], &self.checked.relationships[place]);
        let end = |word: &str, end: End, text: &str| match end {
            End::Item(ci) => format!(" {word} the {}", ci_name(&self.bulk.cis[ci], self.types)),
            _ if text.is_empty() => String::new(),
            _ => format!(" {word} {}", quoted(text)),
        };
        let kind = if link.kind.is_empty() { String::new() } else { format!(" {}", quoted(&link.kind)) };
        let name = format!("relationship{kind}{}{}", end("from", ends.from, &link.from), end("to", ends.to, &link.to));
        self.error(format!("relationships[{place}]"), None, link.row, &name, fault)
    }

    fn error(&self, item: String, handle: Option<&str>, row: Option<u64>, name: &str, fault: &Fault) -> ItemError {
        let mut places = vec![row.map_or(item.clone(), |row| format!("row {row}"))];
        places.extend(handle.map(|handle| format!("ref {}", quoted(handle))));
        ItemError {
            bulk: self.id,
            item: Some(item),
            handle: handle.map(|handle| shortened(handle, MAX_QUOTED_CHARS)),
            row,
            reason: fault.reason,
            message: format!("The {name} ({}) {}", places.join(", "), fault.problem),
        }
    }
}
