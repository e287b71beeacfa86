//! The first phase: creating CIs, and finding which CI each item is about.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use heddle_model::{ChangeAction, CiType, ItemFault};

use super::phases::{merge, without_blanks};
use super::{EVERYWHERE, Found, Identity, Node, Reconciler, keys_of};
use crate::store::topology::{CiNumber, GraphWriter, Probe, ci_id};
use crate::topology::check::{End, Naming, missing_related, ref_conflict};
use crate::topology::keys::Key;
use crate::topology::wording::{Fault, ci_name, quoted};

/// A key with more CIs than this is ambiguous unless the bulk renames most of them, so they are not read ahead.
const MAX_READ_AHEAD_PER_KEY: usize = 8;
const CIS_NAMED: usize = 3;
/// The most passes over a bulk's creates. Two passes nearly always agree.
const MAX_PASSES: usize = 8;

/// An item that is identified by its attributes.
#[derive(Clone, Copy)]
pub(super) struct Asker<'a> {
    pub place: usize,
    pub scope: CiNumber,
    pub keys: &'a [Key],
    pub rules: &'a CiType,
}

impl Asker<'_> {
    /// The position of the item's most trusted complete set. Lower is more trusted.
    pub fn rank(&self) -> usize {
        self.keys.first().map_or(0, |key| key.set)
    }
}

impl<'a> Reconciler<'a> {
    /// Types go from the outermost in, since a related CI must be known first. At each depth the creates come first,
    /// so every other item is identified among the CIs as this phase leaves them.
    pub(super) async fn create_and_identify(&mut self, writer: &mut GraphWriter) -> Result<()> {
        let checked = self.checked;
        let items = checked.cis.iter().filter_map(|naming| if let Naming::Id(id) = naming { *id } else { None });
        let ends = checked.relationships.iter().flat_map(|ends| [ends.from, ends.to]);
        let ids = items.chain(ends.filter_map(|end| if let End::Id(id) = end { Some(id) } else { None })).collect();
        self.load(writer, ids).await?;

        let mut depths: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (place, naming) in checked.cis.iter().enumerate() {
            match naming {
                Naming::Id(id) => self.found[place] = self.by_id(place, *id),
                Naming::Bad(fault) => self.found[place] = Found::Bad(fault.clone()),
                Naming::Keys { depth, .. } => depths.entry(*depth).or_default().push(place),
                Naming::SameAs(_) => {}
            }
        }
        let last_stored = writer.last_ci;
        for places in depths.into_values() {
            let askers: Vec<Asker<'a>> =
                places.into_iter().filter_map(|place| self.asker(place, last_stored)).collect();
            self.load_matches(writer, &askers).await?;
            let (creates, others): (Vec<_>, Vec<_>) =
                askers.into_iter().partition(|asker| self.bulk.cis[asker.place].action == ChangeAction::Create);
            self.create_all(writer, creates).await?;
            for asker in &others {
                self.found[asker.place] = self.answer(writer, asker).await?;
            }
        }
        (0..checked.cis.len()).for_each(|place| self.settle(place));
        Ok(())
    }

    fn not_found(&self, place: usize, problem: &str) -> Found {
        match self.bulk.cis[place].action {
            ChangeAction::Delete => Found::Gone,
            _ => Found::Bad(Fault::new(ItemFault::NotFound, problem)),
        }
    }

    fn by_id(&self, place: usize, id: Option<CiNumber>) -> Found {
        let Some((id, node)) = id.and_then(|id| self.nodes.get_key_value(&id)) else {
            return self.not_found(place, "is not stored: no CI has that ID");
        };
        match &self.bulk.cis[place].kind {
            Some(kind) if *kind != node.kind => Found::Bad(Fault::new(
                ItemFault::Conflict,
                format!("is stored with the type `{}`, not {}", node.kind, quoted(kind)),
            )),
            _ => Found::Ci(*id),
        }
    }

    /// Prepares an item for lookup by its keys. `None` if it has no single CI to be identified within, in which case
    /// its outcome is set here.
    fn asker(&mut self, place: usize, last_stored: CiNumber) -> Option<Asker<'a>> {
        let Naming::Keys { keys, within: ways, .. } = &self.checked.cis[place] else { return None };
        let rules = self.rules.get(self.bulk.cis[place].kind.as_ref()?)?;
        let Some(within) = &rules.within else { return Some(Asker { place, scope: EVERYWHERE, keys, rules }) };

        let (mut scope, mut otherwise) = (None, None);
        for way in ways {
            let end = self.checked.relationships[*way].to;
            let related = match end {
                End::Item(item) => self.found[item].clone(),
                End::Id(id) if id <= last_stored && self.nodes.contains_key(&id) => Found::Ci(id),
                End::Id(_) | End::Unknown => Found::Gone,
            };
            let name = || match end {
                End::Item(item) => ci_name(&self.bulk.cis[item], self.rules),
                _ => format!("{} {}", within.kind, quoted(&self.bulk.relationships[*way].to)),
            };
            let missing = |why| {
                Fault::new(
                    ItemFault::MissingIdentification,
                    format!("is identified within the {}, which {why}", name()),
                )
            };
            match related {
                Found::Ci(id) if self.nodes.get(&id).is_none_or(|node| node.kind != within.kind) => {}
                Found::Ci(id) if scope.replace(id).is_some_and(|other| other != id) => {
                    let problem = format!(
                        "has `{}` relationships to more than one {}, and is identified within only one",
                        within.relationship, within.kind
                    );
                    self.found[place] = Found::Bad(Fault::new(ItemFault::Ambiguous, problem));
                    return None;
                }
                Found::Ci(_) => {}
                Found::Gone if self.bulk.cis[place].action == ChangeAction::Delete => otherwise = Some(Found::Gone),
                Found::Gone => otherwise = Some(Found::Bad(missing("is not stored"))),
                Found::Bad(_) | Found::Pending => otherwise = Some(Found::Bad(missing("has an error"))),
            }
        }
        if scope.is_none() {
            self.found[place] = otherwise.unwrap_or_else(|| Found::Bad(missing_related(rules)));
        }
        Some(Asker { place, scope: scope?, keys, rules })
    }

    async fn load_matches(&mut self, writer: &mut GraphWriter, askers: &[Asker<'a>]) -> Result<()> {
        let mut probes: Vec<Probe<'a>> = Vec::new();
        self.asked = HashMap::with_capacity(askers.len());
        for asker in askers {
            for key in asker.keys {
                let next = self.asked.len();
                self.asked.entry((asker.scope, &key.text)).or_insert(next);
                // Nothing is stored within a CI that is new.
                probes.extend((asker.scope <= writer.last_ci).then_some((asker.scope, key.text.as_str(), key.higher)));
            }
        }
        self.holders = vec![BTreeSet::new(); self.asked.len()];
        probes.sort_unstable();
        probes.dedup();
        for (place, ci, higher) in writer.matches(&probes).await? {
            let (scope, key, _) = probes[place as usize];
            self.holders[self.asked[&(scope, key)]].insert((higher as u8, ci));
        }
        let likely = self.holders.iter().filter(|cis| cis.len() <= MAX_READ_AHEAD_PER_KEY);
        let likely = likely.flatten().map(|(_, ci)| *ci).collect();
        self.load(writer, likely).await
    }

    /// Applies the creates by rank, so that no item is matched by a key that a more trusted item goes on to change.
    ///
    /// An item may still change what an earlier one would find, as by settling what was ambiguous. So passes are
    /// repeated until two agree, which leaves nothing for the same bulk to create when it comes again.
    async fn create_all(&mut self, writer: &mut GraphWriter, mut creates: Vec<Asker<'a>>) -> Result<()> {
        let (bulk, checked, first_new) = (self.bulk, self.checked, self.last_ci);
        let kind = |asker: &Asker<'a>| bulk.cis[asker.place].kind.as_deref();
        // An item that repeats a `ref` is compared with the item that defines it, and so must not come before that one.
        creates.sort_by_key(|asker| match &checked.cis[checked.definers[asker.place]] {
            Naming::Keys { keys, .. } => asker.rank().max(keys.first().map_or(0, |key| key.set)),
            _ => asker.rank(),
        });
        let lowest_ranks = creates.iter().fold(BTreeMap::new(), |mut ranks, asker| {
            ranks.entry(kind(asker)).and_modify(|rank| *rank = asker.rank().max(*rank)).or_insert(asker.rank());
            ranks
        });
        let outranks_some = |asker: &Asker<'a>| asker.rank() < lowest_ranks[&kind(asker)];
        let mut last_pass = Vec::new();
        for _ in 0..MAX_PASSES {
            let mut pass = Vec::with_capacity(creates.len());
            for asker in &creates {
                let found = self.answer(writer, asker).await?;
                let id = if let Found::Ci(id) = found { Some(id) } else { None };
                if let Some(id) = id.filter(|_| outranks_some(asker)) {
                    self.claims.add(id, asker, &bulk.cis[asker.place].attributes);
                }
                // What an earlier pass has merged stays merged.
                if id.is_some() || !matches!(self.found[asker.place], Found::Ci(_)) {
                    self.found[asker.place] = found;
                }
                pass.push(id);
            }
            self.claims = Default::default();
            if pass == last_pass || pass.iter().all(Option::is_some) && !creates.iter().any(outranks_some) {
                break;
            }
            last_pass = pass;
        }
        let applied = creates.iter().filter(|asker| matches!(self.found[asker.place], Found::Ci(_))).count() as u64;
        let created = applied.min(self.last_ci.abs_diff(first_new));
        self.counts.cis_created += created;
        self.counts.cis_merged += applied - created;
        Ok(())
    }

    async fn answer(&mut self, writer: &mut GraphWriter, asker: &Asker<'a>) -> Result<Found> {
        let (place, definer) = (asker.place, self.checked.definers[asker.place]);
        let matched = self.matching(asker);
        if let Ok(Some(id)) = matched
            && !self.nodes.contains_key(&id)
        {
            self.load(writer, vec![id]).await?;
            anyhow::ensure!(self.nodes.contains_key(&id), "a key leads to {}, which is not stored", ci_id(id));
        }
        let is_create = self.bulk.cis[place].action == ChangeAction::Create;
        let is_other_ci = |id: Option<CiNumber>| {
            definer != place && !matches!(self.found[definer], Found::Ci(own) if Some(own) == id)
        };
        Ok(match matched {
            Ok(id) if is_create && is_other_ci(id) => Found::Bad(ref_conflict(definer)),
            Ok(Some(id)) if is_create => self.merge_into(id, asker),
            Ok(None) if is_create => self.create(asker),
            Ok(Some(id)) => Found::Ci(id),
            Ok(None) => self.not_found(place, "matches no stored CI"),
            Err(fault) => Found::Bad(fault),
        })
    }

    /// The CI that an item matches, if any. The most trusted set that matches anything decides.
    fn matching(&self, asker: &Asker<'a>) -> Result<Option<CiNumber>, Fault> {
        for key in asker.keys {
            let mut matches = unvetoed(&self.holders[self.asked[&(asker.scope, key.text.as_str())]], key.higher);
            // Only the item's most trusted key, which nothing can veto, also finds CIs that this bulk gave that key.
            if key.higher == 0 {
                matches.extend(self.claims.holders(asker.scope, &key.text).take(CIS_NAMED + 1));
                matches.sort_unstable();
                matches.dedup();
            }
            match matches.as_slice() {
                [] => {}
                [only] => return Ok(Some(*only)),
                several => {
                    let set =
                        Vec::from_iter(asker.rules.identify_by[key.set].iter().map(|name| quoted(name))).join(" and ");
                    let matches = Vec::from_iter(several.iter().take(CIS_NAMED).map(|id| ci_id(*id)));
                    let ids = matches.join(", ");
                    let more = if several.len() > CIS_NAMED { " and more" } else { "" };
                    let problem = format!("is ambiguous: by {set} it matches several CIs ({ids}{more})");
                    return Err(Fault { matches, ..Fault::new(ItemFault::Ambiguous, problem) });
                }
            }
        }
        Ok(None)
    }

    fn create(&mut self, asker: &Asker<'a>) -> Found {
        let item = &self.bulk.cis[asker.place];
        self.last_ci += 1;
        let node = Node {
            kind: item.kind.as_deref().unwrap_or_default().into(),
            attributes: without_blanks(&item.attributes, Some(asker.rules)),
            identity: Identity { keys: asker.keys.into(), scopes: vec![asker.scope] },
            stored: None,
            is_changed: true,
            is_deleted: false,
        };
        for key in asker.keys {
            self.holders[self.asked[&(asker.scope, key.text.as_str())]].insert((key.higher, self.last_ci));
        }
        self.nodes.insert(self.last_ci, node);
        Found::Ci(self.last_ci)
    }

    fn merge_into(&mut self, id: CiNumber, asker: &Asker<'a>) -> Found {
        let Some(node) = self.nodes.get_mut(&id) else { return Found::Gone };
        let allowed = self.claims.allowed(id, asker, &self.bulk.cis[asker.place].attributes);
        let given = without_blanks(&allowed, Some(asker.rules));
        match merge(&mut node.attributes, &given) {
            Err(fault) => return Found::Bad(fault),
            Ok(false) => {}
            Ok(true) => {
                node.is_changed = true;
                let new = Cow::Owned(keys_of(self.rules, &node.kind, &node.attributes));
                let old = std::mem::replace(&mut node.identity.keys, new);
                for (keys, is_held) in [(&old, false), (&node.identity.keys, true)] {
                    for (scope, key) in
                        node.identity.scopes.iter().flat_map(|scope| keys.iter().map(move |key| (*scope, key)))
                    {
                        // Keys that no item asks about need no entry.
                        let place = self.asked.get(&(scope, key.text.as_str())).copied();
                        let Some(holders) = place.map(|place| &mut self.holders[place]) else { continue };
                        _ = if is_held { holders.insert((key.higher, id)) } else { holders.remove(&(key.higher, id)) };
                    }
                }
            }
        }
        Found::Ci(id)
    }

    /// Resolves an item that has only a `ref`, and checks that other items which repeat a `ref` found the same CI.
    fn settle(&mut self, place: usize) {
        let definer = self.checked.definers[place];
        match (&self.checked.cis[place], &self.found[place]) {
            (Naming::SameAs(other), _) => {
                self.found[place] = match self.found[*other] {
                    Found::Ci(id) => Found::Ci(id),
                    Found::Gone => self.not_found(place, "matches no stored CI"),
                    Found::Bad(_) | Found::Pending => {
                        let problem = format!("stands for cis[{other}], which names no CI");
                        Found::Bad(Fault::new(ItemFault::MissingIdentification, problem))
                    }
                }
            }
            (_, Found::Ci(id)) if matches!(self.found[definer], Found::Ci(own) if own != *id) => {
                self.found[place] = Found::Bad(ref_conflict(definer));
            }
            _ => {}
        }
        let is_reference = self.bulk.cis[place].action == ChangeAction::Reference;
        self.counts.references += u64::from(is_reference && matches!(self.found[place], Found::Ci(_)));
    }
}

/// A few of a key's holders that share no set with `higher`. Vetoed holders are skipped by range, not one by one.
fn unvetoed(holders: &BTreeSet<(u8, CiNumber)>, higher: u8) -> Vec<CiNumber> {
    let (mut found, mut next) = (Vec::new(), holders.first());
    while let Some(&(sets, _)) = next {
        if sets & higher == 0 {
            found.extend(holders.range((sets, 0)..=(sets, CiNumber::MAX)).take(CIS_NAMED + 1).map(|(_, ci)| ci));
        }
        next = holders.range((sets, CiNumber::MAX)..).next();
    }
    found
}
