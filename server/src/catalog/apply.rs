//! Applies a file: only the keys that changed in it since last time, so that edits made in the browser stay.

use std::collections::{BTreeMap, BTreeSet};

use heddle_model::{Applied, Checked, Collector, Config, Kind, Problem};
use serde_json::{Map, Value};

use super::difference::differences;
use super::rename::unpin_tables;
use super::{Catalog, changed_objects, split_renames};

/// What a file may undo.
#[derive(Clone, Copy, Default)]
pub struct Reach {
    /// It deletes the objects that have left it.
    pub prune: bool,
    /// It undoes edits that were made elsewhere.
    pub exact: bool,
}

impl Catalog {
    /// The catalog after the file's `tables`, or every problem if one of them is an error.
    pub fn apply(&self, tables: &Value, reach: Reach, allow_commands: bool) -> Result<(Self, Applied), Vec<Problem>> {
        let mut problems = Vec::new();
        let (tables, declared) = split_renames(tables, &mut problems);
        let (renamed, warnings) = self.with_renames(&declared)?;
        problems.extend(warnings);
        let (mut next, mut applied) = renamed.merge_file(&tables, problems, reach, allow_commands)?;

        let (in_file, config) = (|kind: Kind, name: &str| !tables[kind.table()][name].is_null(), next.config.clone());
        next.note_renames(&declared, |kind, name| in_file(kind, name) || config.object(kind, name).is_none());
        let renames = next.identities.renames_since(&self.identities).into_iter();
        applied.renamed = renames.filter(|one| declared.contains(one)).map(|one| one.kind.key(&one.to)).collect();
        Ok((next, applied))
    }

    /// Merges the file into the configuration. `problems` are those that have been found so far.
    fn merge_file(
        &self,
        tables: &Value,
        problems: Vec<Problem>,
        Reach { prune, exact }: Reach,
        allow_commands: bool,
    ) -> Result<(Self, Applied), Vec<Problem>> {
        let mut merged = Checked::read(tables);
        merged.problems.extend(problems);
        let file = std::mem::replace(&mut merged.config, Config::clone(&self.config));
        unpin_tables(&mut merged.config);
        let mut baseline = Checked::from(file.clone());
        let mut warnings = Vec::new();

        let (objects, defaults) = (objects_in(tables), written_defaults(tables, &file));
        let mut changed = BTreeSet::from_iter(changed_objects(&self.applied, &file));
        let writes_other_defaults = |key: String| defaults.get(&key) != self.written_defaults.get(&key);
        changed.extend(
            objects.map(|(kind, name, _)| (kind, name)).filter(|(kind, name)| writes_other_defaults(kind.key(name))),
        );

        changed.extend(changed_objects(&self.config, &file).into_iter().filter(|_| exact));

        for (kind, name) in changed {
            let key = kind.key(name);
            match (self.applied.object(kind, name), file.object(kind, name), merged.config.object(kind, name)) {
                (_, Some(now), Some(_)) if exact => merged.put(kind, name, &now),
                (None, None, _) if !prune => {}
                (before, Some(now), Some(current)) => {
                    let (then, written) = (self.written_defaults.get(&key), defaults.get(&key));
                    let before = before.map(|before| with_defaults(kind, before, then));
                    let now = with_defaults(kind, now, written);
                    let current = with_defaults(kind, current, then.into_iter().chain(written));
                    let object = merge(&key, before.as_ref(), Some(&now), Some(&current), &mut warnings);
                    merged.put(kind, name, &object.unwrap_or_else(|| Map::new().into()));
                }
                (_, Some(now), None) => {
                    merged.problems.extend(self.renamed_meanwhile(kind, name));
                    merged.put(kind, name, &now);
                }
                (Some(before), None, Some(_)) if !prune => {
                    warnings
                        .push(Problem::warning(key, "has left the file, and stays on the server; --prune deletes it"));
                    baseline.put(kind, name, &before);
                }
                (_, None, _) => merged.config.remove(kind, name),
            }
        }

        let mut checked = self.completed(merged.clone(), allow_commands);
        if checked.has_errors() {
            warnings.extend(prefer_the_file(&mut merged, &file, &checked.problems));
            checked = self.completed(merged, allow_commands);
        }
        if checked.has_errors() {
            return Err(checked.problems);
        }

        let mut applied = Applied { warnings: [warnings, checked.problems].concat(), ..Applied::default() };
        for (kind, name) in changed_objects(&self.config, &checked.config) {
            match (self.config.object(kind, name), checked.config.object(kind, name)) {
                (None, _) => applied.created.push(kind.key(name)),
                (_, None) => applied.deleted.push(kind.key(name)),
                _ => {
                    applied.updated.push(kind.key(name));
                    applied.changes.extend(differences(kind, name, &self.config, &checked.config));
                }
            }
        }
        // With its secrets and its tables in place, as the server would have it.
        let wanted = Config { ids: self.config.ids.clone(), ..file };
        let wanted = self.completed(wanted.into(), allow_commands).config;
        let drifted = changed_objects(&checked.config, &wanted).into_iter();
        applied.drift = drifted.flat_map(|(kind, name)| differences(kind, name, &checked.config, &wanted)).collect();
        Ok((
            Self { applied: baseline.config.into(), written_defaults: defaults.into(), ..self.with(checked.config) },
            applied,
        ))
    }
}

fn objects_in(tables: &Value) -> impl Iterator<Item = (Kind, &str, &Value)> {
    let named = Kind::ALL.into_iter().filter(|kind| *kind != Kind::Settings).flat_map(|kind| {
        tables[kind.table()].as_object().into_iter().flatten().map(move |(name, object)| (kind, name.as_str(), object))
    });
    named.chain([(Kind::Settings, "", &tables[Kind::Settings.table()])])
}

/// By object, the keys that the file sets to their defaults. Adding `enabled = true` to a file counts as a change,
/// though the parsed object stays the same.
fn written_defaults(tables: &Value, file: &Config) -> BTreeMap<String, Map<String, Value>> {
    let of_object = |(kind, name, written): (Kind, &str, &Value)| {
        let read = with_defaults(kind, file.object(kind, name)?, None);
        let unseen = written.as_object()?.iter().filter(|(key, value)| read.get(key).is_none() && !value.is_object());
        let unseen = Map::from_iter(unseen.map(|(key, value)| (key.clone(), value.clone())));
        (!unseen.is_empty()).then(|| (kind.key(name), unseen))
    };
    objects_in(tables).filter_map(of_object).collect()
}

/// The object with `defaults` spelled out, and with no other key that has its default value.
fn with_defaults<'a>(
    kind: Kind,
    mut object: Value,
    defaults: impl IntoIterator<Item = &'a Map<String, Value>>,
) -> Value {
    let Some(keys) = object.as_object_mut() else { return object };
    // Only collectors serialize their default values.
    if kind == Kind::Collectors {
        let blank = serde_json::json!(Collector::default());
        keys.retain(|key, value| blank[key] != *value);
    }
    for (key, value) in defaults.into_iter().flatten() {
        keys.entry(key).or_insert_with(|| value.clone());
    }
    object
}

/// A three-way merge of one key, where `None` means that the key is absent.
fn merge(
    key: &str,
    before: Option<&Value>,
    file: Option<&Value>,
    server: Option<&Value>,
    warnings: &mut Vec<Problem>,
) -> Option<Value> {
    if file == before || file == server {
        return server.cloned();
    }
    let sides = [before, file, server];
    if sides.iter().flatten().all(|side| side.is_object()) {
        let names: BTreeSet<&String> =
            sides.iter().flatten().filter_map(|side| side.as_object()).flat_map(Map::keys).collect();
        let merged = names.into_iter().filter_map(|name| {
            let [before, file, server] = sides.map(|side| side?.get(name));
            Some((name.clone(), merge(&format!("{key}.{name}"), before, file, server, warnings)?))
        });
        let merged: Map<String, Value> = merged.collect();
        return (!merged.is_empty()).then(|| merged.into());
    }
    let is_only_hidden = file.and_then(Value::as_str).is_some_and(|text| text.contains(heddle_model::secrets::MARKER));
    if server != before && !is_only_hidden {
        warnings.push(Problem::warning(key, "was also changed on the server; the file wins"));
    }
    file.cloned()
}

/// Resets objects to the file's version where the merge is invalid: `every` from the browser may clash with `schedule`
/// from the file, or the file may need an object that was deleted in the browser.
fn prefer_the_file(merged: &mut Checked, file: &Config, problems: &[Problem]) -> Vec<Problem> {
    let at_fault: BTreeSet<String> = (problems.iter().filter(|problem| problem.is_error()))
        .map(|problem| problem.key.splitn(3, '.').take(2).collect::<Vec<_>>().join("."))
        .collect();
    let differing: Vec<(Kind, String)> =
        changed_objects(&merged.config, file).into_iter().map(|(kind, name)| (kind, name.to_owned())).collect();
    let mut warnings = Vec::new();
    // Pipelines first, since one that comes back may need a source or a trigger back too.
    for (kind, name) in differing.into_iter().rev() {
        let Some(object) = file.object(kind, &name) else { continue };
        let is_needed = || merged.config.object(kind, &name).is_none() && !merged.config.users(kind, &name).is_empty();
        if at_fault.contains(&kind.key(&name)) || is_needed() {
            merged.put(kind, &name, &object);
            warnings.push(Problem::warning(
                kind.key(&name),
                "had edits on the server that do not fit the file; the file wins",
            ));
        }
    }
    warnings
}
