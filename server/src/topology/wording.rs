//! How errors name the items of a bulk.

use heddle_model::{Bulk, BulkId, CiChange, CiTypes, ItemError, ItemFault, ItemOrigin, ci_label};

use super::check::{Checked, End};

const MAX_QUOTED_CHARS: usize = 80;
const MAX_FILE_CHARS: usize = 300;

/// What is wrong with an item.
#[derive(Clone, Debug)]
pub struct Fault {
    pub reason: ItemFault,
    /// The rest of a sentence that begins with the item's name, such as "is not stored".
    pub problem: String,
    /// The IDs of the CIs that make it ambiguous.
    pub matches: Vec<String>,
}

impl Fault {
    pub fn new(reason: ItemFault, problem: impl Into<String>) -> Self {
        Self { reason, problem: problem.into(), matches: Vec::new() }
    }
}

pub fn shortened(text: &str, most_chars: usize) -> String {
    heddle_model::clipped(text, most_chars).replace(char::is_control, " ")
}

pub fn quoted(text: &str) -> String {
    format!("`{}`", shortened(text, MAX_QUOTED_CHARS))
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

/// Where a user finds an item: "scan/b.csv, line 3", or else "row 4".
pub fn whereabouts(row: Option<u64>, origin: &ItemOrigin) -> Option<String> {
    let within = origin.line.map(|line| format!("line {line}")).filter(|_| origin.file.is_some());
    let file = origin.file.as_ref().map(|file| shortened(file, MAX_FILE_CHARS));
    [file, within.or(row.map(|row| format!("row {row}")))].into_iter().flatten().reduce(|a, b| format!("{a}, {b}"))
}

/// Words the errors of one bulk.
pub struct Wording<'a> {
    pub id: BulkId,
    pub bulk: &'a Bulk,
    pub checked: &'a Checked,
    pub types: &'a CiTypes,
    /// False for an enrichment's bulk, whose refs are generated and mean nothing to users.
    pub shows_refs: bool,
}

impl Wording<'_> {
    pub fn ci_error(&self, place: usize, fault: &Fault) -> ItemError {
        let ci = &self.bulk.cis[place];
        let mut origin = ci.origin.clone().unwrap_or_default();
        origin.handle = origin.handle.or_else(|| ci.handle.clone().filter(|_| self.shows_refs));
        self.error(format!("cis[{place}]"), origin, ci.row, &ci_name(ci, self.types), fault)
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
        self.error(format!("relationships[{place}]"), link.origin.clone().unwrap_or_default(), link.row, &name, fault)
    }

    fn error(&self, item: String, origin: ItemOrigin, row: Option<u64>, name: &str, fault: &Fault) -> ItemError {
        let mut places = vec![whereabouts(row, &origin).unwrap_or_else(|| item.clone())];
        let handle = origin.handle.as_deref();
        places.extend(handle.map(|handle| format!("ref {}", quoted(handle))));
        ItemError {
            bulk: self.id,
            item: Some(item),
            handle: handle.map(|handle| shortened(handle, MAX_QUOTED_CHARS)),
            row,
            file: origin.file.as_ref().map(|file| shortened(file, MAX_FILE_CHARS)),
            line: origin.line,
            reason: fault.reason,
            matches: fault.matches.clone(),
            message: format!("The {name} ({}) {}", places.join(", "), fault.problem),
        }
    }
}
