//! An object's ID, which stays when its name changes, and what a change of name does to the configuration.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Config, Kind, Notifier, Pipeline};
use crate::connectors::topology;
use crate::{Run, TOPOLOGY, Tuned};

/// An ID is its object's first name. If another object has that ID, this and a number follow. No name has it.
pub const ID_SEPARATOR: char = '~';

/// The IDs that differ from their object's name, by kind and name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectIds(pub BTreeMap<Kind, BTreeMap<String, String>>);

#[derive(Clone, Debug, PartialEq)]
pub struct Rename {
    pub kind: Kind,
    pub from: String,
    pub to: String,
}

impl Rename {
    pub fn is_of(&self, kind: Kind, name: &str) -> bool {
        self.kind == kind && self.from == name
    }

    /// Changes those of these names, all of one kind, that stand for the renamed object.
    pub fn apply<'a>(&self, kind: Kind, names: impl IntoIterator<Item = &'a mut String>) {
        names.into_iter().filter(|name| self.is_of(kind, name)).for_each(|name| name.clone_from(&self.to));
    }

    /// The same for the keys of a map. Returns whether an entry has moved.
    pub fn move_entry<T>(&self, kind: Kind, by_name: &mut BTreeMap<String, T>) -> bool {
        let entry = if self.kind == kind { by_name.remove(&self.from) } else { None };
        entry.map(|entry| by_name.insert(self.to.clone(), entry)).is_some()
    }
}

impl Config {
    /// What stands for an object in all that must outlast a rename, such as hashes and names at a broker.
    pub fn id<'a>(&'a self, kind: Kind, name: &'a str) -> &'a str {
        self.ids.0.get(&kind).and_then(|ids| ids.get(name)).map_or(name, String::as_str)
    }

    /// The name that goes with an ID. The object may have been deleted.
    pub fn name_of<'a>(&'a self, kind: Kind, id: &'a str) -> &'a str {
        let mut ids = self.ids.0.get(&kind).into_iter().flatten();
        ids.find(|(_, own)| *own == id).map_or(id, |(name, _)| name)
    }

    /// The name that an object had when it was made. A pipeline's default table keeps it.
    pub fn first_name<'a>(&'a self, kind: Kind, name: &'a str) -> &'a str {
        self.id(kind, name).split(ID_SEPARATOR).next().unwrap_or(name)
    }

    /// Renames an object, and mends all that refers to it. The caller keeps `ids` and `writes` up to date.
    pub fn rename(&mut self, rename: &Rename) {
        use Kind::{CiTypes, Collectors, Gateways, Jobs, Notifiers, Pipelines, Sources, Triggers};
        if rename.kind == Pipelines {
            self.pin_in_after(&rename.from, &rename.to);
        }
        rename.move_entry(Sources, &mut self.sources);
        rename.move_entry(Triggers, &mut self.triggers);
        rename.move_entry(Pipelines, &mut self.pipelines);
        rename.move_entry(Jobs, &mut self.jobs);
        rename.move_entry(Gateways, &mut self.gateways);
        rename.move_entry(Notifiers, &mut self.notifiers);
        rename.move_entry(Collectors, &mut self.collectors);
        rename.move_entry(CiTypes, &mut self.ci_types);

        rename.apply(Sources, &mut self.settings.warehouse);
        for trigger in self.triggers.values_mut() {
            rename.apply(Triggers, &mut trigger.after);
            rename.apply(Sources, trigger.when.as_mut().map(|when| &mut when.source));
        }
        for pipeline in self.pipelines.values_mut() {
            rename.apply(Triggers, &mut pipeline.trigger);
            rename.apply(Pipelines, pipeline.after.iter_mut().chain(&mut pipeline.calendar));
            rename.apply(Sources, pipeline.to.source.iter_mut().chain([&mut pipeline.from.source]));
            rename.apply(Sources, pipeline.task.as_mut().map(|task| &mut task.source));
            pipeline.rename_ci_type(rename);
            for step in &mut pipeline.steps {
                rename.apply(Sources, step.lookup.as_mut().map(|lookup| &mut lookup.source));
                rename.apply(Sources, step.each.as_mut().map(|each| &mut each.source));
                rename.apply(Sources, step.write.as_mut().and_then(|write| write.source.as_mut()));
            }
        }
        rename.apply(Pipelines, self.jobs.values_mut().map(|job| &mut job.pipeline));
        for gateway in self.gateways.values_mut() {
            rename.apply(Pipelines, [&mut gateway.pipeline]);
            rename.apply(Sources, [&mut gateway.from.source]);
        }
        let withins = self.ci_types.values_mut().flat_map(|rules| &mut rules.within);
        rename.apply(CiTypes, withins.map(|within| &mut within.kind));
        self.rename_in_notifiers(rename);
    }

    /// A name in `only` has no kind, so the old one stays where an object of another kind has it too.
    fn rename_in_notifiers(&mut self, Rename { kind, from, to }: &Rename) {
        if !Notifier::WATCHED.contains(kind) {
            return;
        }
        let is_shared = Notifier::WATCHED.iter().any(|kind| self.object(*kind, from).is_some());
        for only in self.notifiers.values_mut().map(|notifier| &mut notifier.only) {
            match only.iter().position(|name| name == from) {
                Some(_) if is_shared => only.push(to.clone()),
                Some(place) => only[place].clone_from(to),
                None => {}
            }
        }
    }
}

impl Pipeline {
    fn rename_ci_type(&mut self, rename: &Rename) {
        if rename.kind == Kind::CiTypes && self.to.is_topology() {
            let mut to: topology::Destination = self.to.keys();
            rename.apply(Kind::CiTypes, to.cis.iter_mut().flat_map(|ci| &mut ci.kind));
            self.to.set_keys(&to);
        }
        if rename.kind == Kind::CiTypes && self.from.source == TOPOLOGY {
            let mut from: topology::Origin = self.from.keys();
            let reads_cis = !from.reads_relationships();
            rename.apply(Kind::CiTypes, from.kind.as_mut().filter(|_| reads_cis));
            self.from.set_keys(&from);
        }
    }
}

impl Run {
    /// For a run that is not running. Sentences, such as its error, keep the old name.
    pub fn rename(&mut self, rename: &Rename) {
        rename.apply(Kind::Triggers, &mut self.trigger);
        rename.apply(Kind::Pipelines, &mut self.pipeline);
        rename.apply(Kind::Jobs, self.job.as_mut().map(|job| &mut job.name));
        rename.apply(Kind::Collectors, self.job.as_mut().map(|job| &mut job.collector));
        rename.apply(Kind::Sources, self.limits.sources.iter_mut().map(|plan| &mut plan.source));
        rename.apply(Kind::Sources, self.waits.iter_mut().flat_map(|wait| &mut wait.source));
    }
}

impl Tuned {
    pub fn renamed(&self, rename: &Rename) -> Self {
        let mut renamed = self.clone();
        rename.apply(self.kind, [&mut renamed.name]);
        rename.apply(Kind::Triggers, (self.kind == Kind::Sources).then_some(&mut renamed.within));
        renamed
    }
}
