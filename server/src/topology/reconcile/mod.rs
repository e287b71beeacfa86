//! Applies a bulk. The part of the graph that it touches is read in a few statements, the six phases run in memory,
//! and what differs at the end is written in a few more.

mod claims;
mod edits;
mod identify;
mod phases;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use heddle_model::{Attributes, Bulk, BulkCounts, CiType, CiTypes};

pub use phases::without_blanks;

use self::claims::Claims;
use super::check::Checked;
use super::keys::{Key, keys};
use super::wording::Fault;
use crate::store::topology::{CiNumber, GraphWriter, Link};

/// The scope of the keys of a type that is within no other.
pub const EVERYWHERE: CiNumber = 0;

/// What an item's CI turned out to be.
#[derive(Clone)]
pub enum Found {
    Pending,
    Ci(CiNumber),
    /// The item is a delete, and its CI does not exist.
    Gone,
    Bad(Fault),
}

/// A CI has each of its keys in each of its scopes.
#[derive(Clone, PartialEq)]
struct Identity<'a> {
    keys: Cow<'a, [Key]>,
    scopes: Vec<CiNumber>,
}

struct Node<'a> {
    kind: Cow<'a, str>,
    attributes: Cow<'a, Attributes>,
    identity: Identity<'a>,
    /// The identity as the store has it. `None` for a new CI.
    stored: Option<Identity<'a>>,
    is_changed: bool,
    is_deleted: bool,
}

struct Edge<'a> {
    /// `None` once it is deleted.
    attributes: Option<Cow<'a, Attributes>>,
    is_stored: bool,
    is_changed: bool,
}

pub struct Reconciler<'a> {
    bulk: &'a Bulk,
    checked: &'a Checked,
    /// The identification rules, including those of types that are no longer declared, whose keys are still maintained.
    rules: &'a CiTypes,
    last_ci: CiNumber,
    nodes: BTreeMap<CiNumber, Node<'a>>,
    edges: BTreeMap<Link<'a>, Edge<'a>>,
    /// For each scope and key that items look up, its index in `holders`.
    asked: HashMap<(CiNumber, &'a str), usize>,
    /// For each such key, the CIs that have it, sorted by their [`Key::higher`] bits.
    holders: Vec<BTreeSet<(u8, CiNumber)>>,
    claims: Claims<'a>,
    /// By CI item.
    pub found: Vec<Found>,
    /// The faults, each with the index of its relationship item.
    pub bad_relationships: Vec<(usize, Fault)>,
    pub counts: BulkCounts,
}

impl<'a> Reconciler<'a> {
    /// Works out what the bulk does, and writes nothing.
    pub async fn run(
        writer: &mut GraphWriter,
        bulk: &'a Bulk,
        checked: &'a Checked,
        rules: &'a CiTypes,
    ) -> Result<Self> {
        let mut this = Self {
            bulk,
            checked,
            rules,
            last_ci: writer.last_ci,
            nodes: BTreeMap::new(),
            edges: BTreeMap::new(),
            asked: HashMap::new(),
            holders: Vec::new(),
            claims: Claims::default(),
            found: vec![Found::Pending; bulk.cis.len()],
            bad_relationships: Vec::new(),
            counts: BulkCounts::default(),
        };
        this.create_and_identify(writer).await?;
        this.update_cis();
        this.delete_cis();
        let links = this.links();
        this.load_edges(writer, &links).await?;
        this.change_relationships(&links);
        Ok(this)
    }

    pub async fn write(&mut self, writer: &mut GraphWriter) -> Result<()> {
        let edits = self.edits();
        self.counts.relationships_deleted_with_cis = writer.edit(&edits).await?;
        writer.last_ci = self.last_ci;
        Ok(())
    }

    /// Reads the CIs among `ids` that are not in `nodes` yet.
    async fn load(&mut self, writer: &mut GraphWriter, mut ids: Vec<CiNumber>) -> Result<()> {
        ids.retain(|id| !self.nodes.contains_key(id));
        ids.sort_unstable();
        ids.dedup();
        let cis = writer.cis(&ids).await?;
        let mut scopes: HashMap<CiNumber, Vec<CiNumber>> = HashMap::new();
        writer.scopes(&cis).await?.into_iter().for_each(|(ci, scope)| scopes.entry(ci).or_default().push(scope));
        for ci in cis {
            let identity = Identity {
                keys: keys_of(self.rules, &ci.kind, &ci.attributes).into(),
                scopes: match self.rules.get(&ci.kind) {
                    Some(CiType { within: Some(_), .. }) => scopes.remove(&ci.id).unwrap_or_default(),
                    _ => vec![EVERYWHERE],
                },
            };
            let (kind, attributes, stored) = (ci.kind.into(), Cow::Owned(ci.attributes), Some(identity.clone()));
            self.nodes.insert(ci.id, Node { kind, attributes, identity, stored, is_changed: false, is_deleted: false });
        }
        Ok(())
    }

    async fn load_edges(&mut self, writer: &mut GraphWriter, links: &[Option<Link<'a>>]) -> Result<()> {
        let is_stored = |id: &CiNumber| *id <= writer.last_ci;
        let links =
            Vec::from_iter(links.iter().flatten().copied().filter(|(from, _, to)| is_stored(from) && is_stored(to)));
        for (place, attributes) in writer.links(&links).await? {
            let attributes = Some(Cow::Owned(serde_json::from_str(&attributes)?));
            self.edges.insert(links[place as usize], Edge { attributes, is_stored: true, is_changed: false });
        }
        Ok(())
    }
}

fn keys_of(rules: &CiTypes, kind: &str, attributes: &Attributes) -> Vec<Key> {
    rules.get(kind).map(|rules| keys(kind, rules, attributes)).unwrap_or_default()
}
