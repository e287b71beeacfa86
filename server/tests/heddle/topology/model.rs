//! The six phases the plain way: one item at a time, looking through every CI.

use std::collections::{BTreeMap, BTreeSet};

use heddle_model::ChangeAction::{self, Create, Delete, Reference, Update};
use heddle_model::{Attributes, Bulk, Ci, CiChange, CiType, CiTypes, Relationship};

use crate::support::Server;
use crate::support::topology::ci_types;

/// From the outermost in.
pub const TYPES: [&str; 3] = ["host", "process", "database"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// By ID.
    pub cis: BTreeMap<String, (String, Attributes)>,
    /// By from, type and to.
    pub relationships: BTreeMap<[String; 3], Attributes>,
}

#[derive(Clone, PartialEq)]
enum Found {
    Ci(String),
    Gone,
    Bad,
}

impl Graph {
    pub async fn stored(server: &Server) -> Self {
        let (cis, links): (Vec<Ci>, Vec<Relationship>) =
            (server.all("/topology/cis").await, server.all("/topology/relationships").await);
        Self {
            cis: cis.into_iter().map(|ci| (ci.id, (ci.kind, ci.attributes))).collect(),
            relationships: links.into_iter().map(|link| ([link.from, link.kind, link.to], link.attributes)).collect(),
        }
    }

    /// Returns the items that fail. A new CI gets the ID that `ids` has for its ref, or else that ref.
    pub fn apply(&mut self, bulk: &Bulk, ids: &BTreeMap<String, String>) -> BTreeSet<String> {
        let types = serde_json::from_value(ci_types()).unwrap();
        let found = vec![Found::Bad; bulk.cis.len()];
        let (graph, born_in, given) = (self.clone(), Vec::new(), Vec::new());
        let mut turn = Turn { before: self, graph, bulk, types: &types, ids, found, born_in, given };
        turn.create_and_identify();
        turn.update_and_delete();
        let mut failed = turn.change_relationships();
        failed.extend((0..bulk.cis.len()).filter(|at| turn.found[*at] == Found::Bad).map(|at| format!("cis[{at}]")));
        if failed.is_empty() || !bulk.strict {
            *self = turn.graph;
        }
        failed
    }
}

struct Turn<'a> {
    before: &'a Graph,
    graph: Graph,
    bulk: &'a Bulk,
    types: &'a CiTypes,
    ids: &'a BTreeMap<String, String>,
    found: Vec<Found>,
    /// New CIs, each with its related CI, to which it has no relationship yet.
    born_in: Vec<(String, String)>,
    /// The creates of one type that have found their CIs.
    given: Vec<(usize, String)>,
}

fn values(attributes: &Attributes, set: &[String]) -> Option<Vec<String>> {
    let value = |name| Some(attributes.get(name)?.json()).filter(|json| !["null", "\"\""].contains(json));
    set.iter().map(|name| value(name).map(|json| json.trim_matches('"').to_owned())).collect()
}

fn merge(into: &mut Attributes, given: &Attributes, action: ChangeAction, rules: Option<&CiType>) {
    for (name, value) in given {
        let identifies_nothing = value.json() == "\"\"" && rules.is_some_and(|rules| rules.identifies_by(name));
        match (action, value.is_null()) {
            (Create, is_null) if is_null || identifies_nothing => {}
            (_, true) => drop(into.remove(name)),
            (_, false) => drop(into.insert(name.clone(), value.clone())),
        }
    }
}

fn missing(ci: &CiChange) -> Found {
    if ci.action == Delete { Found::Gone } else { Found::Bad }
}

fn has_only_a_ref(ci: &CiChange) -> bool {
    ci.kind.is_none() && ci.id.is_none()
}

impl Turn<'_> {
    fn item(&self, handle: &str) -> Option<usize> {
        self.bulk.cis.iter().position(|ci| ci.handle.as_deref() == Some(handle) && !has_only_a_ref(ci))
    }

    /// Nothing for what is neither a ref nor an ID.
    fn end(&self, text: &str) -> Option<Found> {
        match self.item(text) {
            Some(item) => Some(self.found[item].clone()),
            None if self.before.cis.contains_key(text) => Some(Found::Ci(text.to_owned())),
            None => text.starts_with("ci_").then_some(Found::Gone),
        }
    }

    fn create_and_identify(&mut self) {
        let items = || self.bulk.cis.iter().enumerate();
        for (at, ci) in items().filter(|(_, ci)| ci.action != Create) {
            let Some(id) = &ci.id else { continue };
            self.found[at] = if self.before.cis.contains_key(id) { Found::Ci(id.clone()) } else { missing(ci) };
        }
        for kind in TYPES {
            let of_type = items().filter(|(_, ci)| ci.id.is_none() && ci.kind.as_deref() == Some(kind));
            let (mut creates, others): (Vec<_>, Vec<_>) = of_type.partition(|(_, ci)| ci.action == Create);
            creates.sort_by_key(|(_, ci)| self.rank(ci));
            let mut earlier = None;
            loop {
                let mut identify = |at| self.identify(at, kind).unwrap_or_else(|settled| settled);
                let pass = Vec::from_iter(creates.iter().map(|(at, _)| (*at, identify(*at))));
                self.given.clear();
                pass.iter()
                    .filter(|(_, found)| *found != Found::Bad)
                    .for_each(|(at, found)| self.found[*at] = found.clone());
                if earlier.replace(pass.clone()) == Some(pass) {
                    break;
                }
            }
            for (at, _) in others {
                self.found[at] = self.identify(at, kind).unwrap_or_else(|settled| settled);
            }
        }
        for (at, ci) in items().filter(|(_, ci)| has_only_a_ref(ci)) {
            self.found[at] = match self.end(ci.handle.as_ref().unwrap()).unwrap() {
                Found::Gone => missing(ci),
                found => found,
            };
        }
    }

    fn related(&self, ci: &CiChange, rules: &CiType) -> Result<Option<String>, Found> {
        let Some(within) = &rules.within else { return Ok(None) };
        let (mut related, mut otherwise) = (BTreeSet::new(), Found::Bad);
        for link in &self.bulk.relationships {
            let stated_type = self.item(&link.to).and_then(|item| self.bulk.cis[item].kind.as_ref());
            if Some(&link.from) != ci.handle.as_ref()
                || link.kind != within.relationship
                || (ci.action == Create && link.action != Create)
                || stated_type.is_some_and(|kind| *kind != within.kind)
            {
                continue;
            }
            match self.end(&link.to) {
                Some(Found::Ci(id)) if self.graph.cis[&id].0 == within.kind => drop(related.insert(id)),
                Some(Found::Gone) => otherwise = missing(ci),
                Some(Found::Bad) => otherwise = Found::Bad,
                _ => {}
            }
        }
        match related.len() {
            0 => Err(otherwise),
            1 => Ok(related.pop_first()),
            _ => Err(Found::Bad),
        }
    }

    fn rank(&self, ci: &CiChange) -> Option<usize> {
        self.types[ci.kind.as_ref()?].identify_by.iter().position(|set| values(&ci.attributes, set).is_some())
    }

    fn creates_of(&self, id: &str) -> impl Iterator<Item = (usize, &CiChange)> {
        self.given.iter().filter(move |(_, own)| own == id).map(|(at, _)| (*at, &self.bulk.cis[*at]))
    }

    fn identify(&mut self, at: usize, kind: &str) -> Result<Found, Found> {
        let (ci, rules) = (&self.bulk.cis[at], &self.types[kind]);
        let (sets, own_rank) = (&rules.identify_by, self.rank(ci).ok_or(Found::Bad)?);
        let related = self.related(ci, rules)?;
        let is_in_scope = |id: &String| {
            related.as_ref().zip(rules.within.as_ref()).is_none_or(|(related, within)| {
                self.graph.relationships.contains_key(&[id.clone(), within.relationship.clone(), related.clone()])
                    || self.born_in.contains(&(id.clone(), related.clone()))
            })
        };
        let matching = |rank: usize| {
            let matches = |(id, (own_kind, stored)): &(&String, &(String, Attributes))| {
                let agree = |set: &Vec<String>| Some(values(&ci.attributes, set)? == values(stored, set)?);
                let is_vetoed = sets[..rank].iter().any(|set| agree(set) == Some(false));
                let has_key = |(_, other): (_, &CiChange)| {
                    values(&other.attributes, &sets[rank]) == values(&ci.attributes, &sets[rank])
                };
                let was_given = rank == own_rank && self.creates_of(id).any(has_key);
                own_kind == kind && is_in_scope(id) && (agree(&sets[rank]) == Some(true) && !is_vetoed || was_given)
            };
            Vec::from_iter(self.graph.cis.iter().filter(matches).map(|(id, _)| id.clone()))
        };
        let id = match (0..sets.len()).map(matching).find(|ids| !ids.is_empty()).as_deref() {
            Some([only]) => only.clone(),
            Some(_) => return Err(Found::Bad),
            None if ci.action != Create => return Err(missing(ci)),
            None => {
                let handle = ci.handle.as_ref().unwrap();
                let id = self.ids.get(handle).unwrap_or(handle).clone();
                let taken = self.graph.cis.insert(id.clone(), (kind.to_owned(), Attributes::new()));
                assert_eq!(taken, None, "{ci:?} is new, but was merged into {id}");
                self.born_in.extend(related.map(|related| (id.clone(), related)));
                id
            }
        };
        if ci.action == Create {
            let mut attributes = ci.attributes.clone();
            for (other_at, other) in self.creates_of(&id) {
                let mut said = Attributes::new();
                merge(&mut said, &other.attributes, Create, Some(rules));
                let is_more_trusted = self.rank(other) < Some(own_rank);
                let wins = |name: &String| other_at > at || is_more_trusted && rules.identifies_by(name);
                attributes.retain(|name, _| !said.contains_key(name) || !wins(name));
            }
            merge(&mut self.graph.cis.get_mut(&id).unwrap().1, &attributes, Create, Some(rules));
            self.given.push((at, id.clone()));
        }
        Ok(Found::Ci(id))
    }

    fn update_and_delete(&mut self) {
        for action in [Update, Delete] {
            for (ci, found) in self.bulk.cis.iter().zip(&self.found).filter(|(ci, _)| ci.action == action) {
                let Found::Ci(id) = found else { continue };
                if action == Update {
                    merge(&mut self.graph.cis.get_mut(id).unwrap().1, &ci.attributes, Update, None);
                } else {
                    self.graph.cis.remove(id);
                    self.graph.relationships.retain(|[from, _, to], _| from != id && to != id);
                }
            }
        }
    }

    /// Whether it only says which CI a delete is after.
    fn serves_a_delete(&self, from: &str, kind: &str) -> bool {
        let within =
            self.item(from).and_then(|item| self.types.get(self.bulk.cis[item].kind.as_ref()?)?.within.as_ref());
        within.is_some_and(|within| within.relationship == kind)
            && self.bulk.cis.iter().any(|ci| ci.action == Delete && ci.handle.as_deref() == Some(from))
    }

    fn change_relationships(&mut self) -> BTreeSet<String> {
        let mut failed = BTreeSet::new();
        for action in [Reference, Create, Update, Delete] {
            for (at, link) in self.bulk.relationships.iter().enumerate().filter(|(_, link)| link.action == action) {
                let is_there = |id: &String| self.graph.cis.contains_key(id);
                let succeeds = match (self.end(&link.from), self.end(&link.to)) {
                    (None, _) | (_, None) => false,
                    _ if action == Reference || self.serves_a_delete(&link.from, &link.kind) => true,
                    (Some(Found::Bad), _) | (_, Some(Found::Bad)) => false,
                    (Some(Found::Ci(from)), Some(Found::Ci(to))) if is_there(&from) && is_there(&to) => {
                        let (key, stored) = ([from, link.kind.clone(), to], &mut self.graph.relationships);
                        let can_be_done = action != Update || stored.contains_key(&key);
                        match action {
                            Delete => drop(stored.remove(&key)),
                            _ if can_be_done => merge(stored.entry(key).or_default(), &link.attributes, action, None),
                            _ => {}
                        }
                        can_be_done
                    }
                    _ => action == Delete,
                };
                failed.extend((!succeeds).then(|| format!("relationships[{at}]")));
            }
        }
        failed
    }
}
