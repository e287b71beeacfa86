//! All that can be told of a bulk without the store: how each item names its CI, and what is wrong with it.

use std::collections::HashMap;

use heddle_model::check::{check_relationship_type, nearest};
use heddle_model::{Attributes, Bulk, ChangeAction, CiChange, CiType, CiTypes, ItemFault, RelationshipChange};

use super::keys::{Key, keys};
use super::wording::{Fault, quoted};
use crate::store::topology::{CiNumber, ci_number};

/// The limit for the attributes of one CI or relationship, names included.
pub const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;
const MAX_REF_BYTES: usize = 500;
/// How many `within` relationships of an item are considered. One is normal; more are repeats, or an error.
const MAX_WAYS_WITHIN: usize = 32;

/// How an item says which CI it is about.
pub enum Naming {
    /// By ID. `None` if the text is not a valid ID.
    Id(Option<CiNumber>),
    /// Only by the `ref` of another item.
    SameAs(usize),
    Keys {
        keys: Vec<Key>,
        /// How deeply its type is nested within other types.
        depth: usize,
        /// The relationships that may lead to the CI within which it is identified.
        within: Vec<usize>,
    },
    Bad(Fault),
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Item(usize),
    Id(CiNumber),
    Unknown,
}

pub struct Ends {
    pub from: End,
    pub to: End,
    pub fault: Option<Fault>,
}

pub struct Checked {
    pub cis: Vec<Naming>,
    /// For each CI item, the index of the item that defines its `ref`: itself, unless the `ref` is repeated.
    pub definers: Vec<usize>,
    pub relationships: Vec<Ends>,
}

/// The items that could not be read, by index: CIs, then relationships.
pub type Unreadable = [HashMap<usize, Fault>; 2];

pub fn attribute_bytes(attributes: &Attributes) -> usize {
    attributes.iter().map(|(name, value)| name.len() + value.json().len() + 4).sum()
}

pub fn too_large() -> Fault {
    Fault::new(ItemFault::TooLarge, format!("would have more than {} KB of attributes", MAX_ATTRIBUTE_BYTES >> 10))
}

pub fn check(bulk: &Bulk, types: &CiTypes, [mut bad_cis, mut bad_links]: Unreadable) -> Checked {
    // A ref is defined by its first create, or else by its first item that has a type or an ID.
    let rank = |ci: &CiChange| (ci.kind.is_none() && ci.id.is_none(), ci.action != ChangeAction::Create);
    let mut refs: HashMap<&str, usize> = HashMap::with_capacity(bulk.cis.len());
    for (place, ci) in bulk.cis.iter().enumerate() {
        let Some(handle) = &ci.handle else { continue };
        let definer = refs.entry(handle).or_insert(place);
        if rank(ci) < rank(&bulk.cis[*definer]) {
            *definer = place;
        }
    }
    let definer = |(place, ci): (usize, &CiChange)| {
        ci.handle.as_deref().and_then(|handle| refs.get(handle)).map_or(place, |at| *at)
    };
    let definers: Vec<usize> = bulk.cis.iter().enumerate().map(definer).collect();

    let end = |text: &str| {
        refs.get(text).map(|at| End::Item(*at)).or_else(|| ci_number(text).map(End::Id)).unwrap_or(End::Unknown)
    };
    let mut leaving = vec![Vec::new(); bulk.cis.len()];
    let mut relationships = Vec::with_capacity(bulk.relationships.len());
    for (place, link) in bulk.relationships.iter().enumerate() {
        let (from, to) = (end(&link.from), end(&link.to));
        let fault = bad_links.remove(&place).or_else(|| check_link(link, [from, to]).err());
        if let (End::Item(from), None) = (from, &fault) {
            leaving[from].push(place);
        }
        relationships.push(Ends { from, to, fault });
    }

    let context = Context { bulk, types, refs: &refs, relationships: &relationships };
    let name = |(place, definer): (usize, &usize)| {
        let naming = bad_cis.remove(&place).map_or_else(|| context.name(place, *definer, &leaving[*definer]), Err);
        naming.unwrap_or_else(Naming::Bad)
    };
    let cis = definers.iter().enumerate().map(name).collect();
    Checked { cis, definers, relationships }
}

fn check_link(link: &RelationshipChange, ends: [End; 2]) -> Result<(), Fault> {
    check_relationship_type(&link.kind)
        .map_err(|rule| Fault::new(ItemFault::Malformed, format!("is wrong: its `type` {rule}")))?;
    let mut sides = [("from", &link.from), ("to", &link.to)].into_iter().zip(ends);
    if let Some(((side, text), _)) = sides.find(|(_, end)| *end == End::Unknown) {
        let problem = match text.as_str() {
            "" => format!("has a dangling end: it has no `{side}`"),
            _ => format!("has a dangling end: its `{side}`, {}, is neither a ref in this bulk nor an ID", quoted(text)),
        };
        return Err(Fault::new(ItemFault::DanglingEnd, problem));
    }
    if attribute_bytes(&link.attributes) > MAX_ATTRIBUTE_BYTES { Err(too_large()) } else { Ok(()) }
}

struct Context<'a> {
    bulk: &'a Bulk,
    types: &'a CiTypes,
    refs: &'a HashMap<&'a str, usize>,
    relationships: &'a [Ends],
}

impl Context<'_> {
    fn name(&self, place: usize, definer: usize, leaving: &[usize]) -> Result<Naming, Fault> {
        let ci = &self.bulk.cis[place];
        let is_create = ci.action == ChangeAction::Create;
        if ci.handle.as_ref().is_some_and(|handle| handle.len() > MAX_REF_BYTES) {
            return Err(Fault::new(ItemFault::TooLarge, format!("has a `ref` of more than {MAX_REF_BYTES} bytes")));
        }
        if attribute_bytes(&ci.attributes) > MAX_ATTRIBUTE_BYTES {
            return Err(too_large());
        }
        if let Some(id) = &ci.id {
            if is_create {
                let problem = "is a create, and so cannot carry an ID: name it with `ref`, or use the action `update`";
                return Err(Fault::new(ItemFault::CreateWithId, problem));
            }
            // An `id` may name another item's ref, but not in an enrichment: there every item has a ref, and IDs come
            // from the rows.
            let local = self.refs.get(id.as_str()).filter(|_| ci.handle.is_none() && ci_number(id).is_none());
            return Ok(local.map_or(Naming::Id(ci_number(id)), |other| Naming::SameAs(*other)));
        }

        let Some(kind) = &ci.kind else {
            return match is_create {
                false if definer != place => Ok(Naming::SameAs(definer)),
                false => Err(Fault::new(
                    ItemFault::MissingIdentification,
                    "needs an `id`, or a `type` and attributes that identify it",
                )),
                true => Err(Fault::new(ItemFault::UnknownType, "has no `type`")),
            };
        };
        let rules = self.types.get(kind).ok_or_else(|| self.unknown_type(kind))?;
        if definer != place && self.bulk.cis[definer].kind.as_ref().is_some_and(|other| other != kind) {
            return Err(ref_conflict(definer));
        }
        let keys = keys(kind, rules, &ci.attributes);
        if keys.is_empty() {
            let is_repeat = definer != place && !is_create;
            return if is_repeat {
                Ok(Naming::SameAs(definer))
            } else {
                Err(missing_attributes(rules, &ci.attributes))
            };
        }
        let within = self.within(ci, rules, leaving);
        if rules.within.is_some() && within.is_empty() {
            return Err(missing_related(rules));
        }
        Ok(Naming::Keys { keys, depth: rules.ancestors(self.types).count(), within })
    }

    fn within(&self, ci: &CiChange, rules: &CiType, leaving: &[usize]) -> Vec<usize> {
        let Some(within) = &rules.within else { return Vec::new() };
        let may_lead_there = |place: &usize| {
            let link = &self.bulk.relationships[*place];
            let is_other_type = matches!(self.relationships[*place].to,
                End::Item(end) if self.bulk.cis[end].kind.as_ref().is_some_and(|kind| *kind != within.kind));
            // A new CI could never be found again unless the relationship is stored with it.
            let is_stored = ci.action != ChangeAction::Create || link.action == ChangeAction::Create;
            link.kind == within.relationship && !is_other_type && is_stored
        };
        leaving.iter().copied().filter(may_lead_there).take(MAX_WAYS_WITHIN).collect()
    }

    fn unknown_type(&self, kind: &str) -> Fault {
        // Capped, since each suggestion compares against every name.
        let known: Vec<&str> = self.types.keys().take(200).map(String::as_str).collect();
        let hint = nearest(kind, &known)
            .map_or("declare it under `ci_types`".to_owned(), |near| format!("did you mean `{near}`?"));
        Fault::new(ItemFault::UnknownType, format!("has the unknown type {}; {hint}", quoted(kind)))
    }
}

pub fn ref_conflict(definer: usize) -> Fault {
    Fault::new(ItemFault::Conflict, format!("has the same `ref` as cis[{definer}], but is not the same CI"))
}

fn missing_attributes(rules: &CiType, attributes: &Attributes) -> Fault {
    let lacking = |set: &Vec<String>| {
        let blank = set.iter().filter(|name| attributes.get(*name).and_then(|value| value.text()).is_none());
        blank.map(|name| quoted(name)).collect::<Vec<_>>().join(" and ")
    };
    let sets = rules.identify_by.iter().map(lacking).collect::<Vec<_>>().join(", or for ");
    Fault::new(ItemFault::MissingIdentification, format!("is missing identification data: it needs a value for {sets}"))
}

pub fn missing_related(rules: &CiType) -> Fault {
    let within = rules.within.clone().unwrap_or_default();
    let problem = format!(
        "is missing identification data: it needs a `{}` relationship to its {}, and that {1}, in the same bulk",
        within.relationship, within.kind
    );
    Fault::new(ItemFault::MissingIdentification, problem)
}
