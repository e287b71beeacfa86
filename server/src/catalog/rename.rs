//! Renames: those of a request, those that a file asks for with `renamed_from`, and the edit that either makes.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use heddle_model::{Checked, Config, Kind, Pipeline, Problem, Rename, SourceKind, TOPOLOGY, WAREHOUSE};
use serde_json::Value;

use super::Catalog;
use super::identities::in_order;

pub const RENAMED_FROM: &str = "renamed_from";

/// A file's tables without their `renamed_from` keys, and the renames that those declare. What is wrong with them is
/// added to `problems`.
pub fn split_renames<'a>(tables: &'a Value, problems: &mut Vec<Problem>) -> (Cow<'a, Value>, Vec<Rename>) {
    let (mut rest, mut renames) = (Cow::Borrowed(tables), Vec::new());
    let mut claimed = BTreeSet::new();
    for kind in Kind::ALL.into_iter().filter(|kind| *kind != Kind::Settings) {
        for (name, object) in tables[kind.table()].as_object().into_iter().flatten() {
            let Some(from) = object.get(RENAMED_FROM) else { continue };
            rest.to_mut()[kind.table()][name].as_object_mut().and_then(|keys| keys.remove(RENAMED_FROM));
            let mistake = match (kind, from.as_str()) {
                _ if from.is_null() => continue,
                (Kind::Collectors, _) => "does not apply to a collector, which has the name that its process gives",
                (Kind::CiTypes, _) => "does not apply to a CI type, whose name is part of the topology's data",
                (_, None | Some("")) => "must be the name that it had before, as text",
                (Kind::Sources, Some(WAREHOUSE | TOPOLOGY)) => "cannot name a built-in source",
                (_, Some(from)) if from == name => "must differ from its name",
                (_, Some(from)) if !claimed.insert((kind, from)) => "names the same object as another `renamed_from`",
                (_, Some(from)) => {
                    renames.push(Rename { kind, from: from.to_owned(), to: name.clone() });
                    continue;
                }
            };
            problems.push(Problem::error(format!("{}.{RENAMED_FROM}", kind.key(name)), mistake));
        }
    }
    (rest, renames)
}

fn key_of(rename: &Rename) -> String {
    format!("{}.{RENAMED_FROM}", rename.kind.key(&rename.to))
}

impl Catalog {
    /// The catalog in which an object has another name, and all that refers to it is mended. The object may be a
    /// deleted one. Also returns a warning if another deleted object had to give up that name.
    fn renamed(&self, rename: &Rename) -> Result<(Self, Option<Problem>), Problem> {
        let Rename { kind, from, to } = rename;
        if self.config.object(*kind, to).is_some() {
            let message = format!("cannot rename `{from}`, since there already is a {} `{to}`", kind.noun());
            return Err(Problem::error(key_of(rename), message));
        }
        let mut next = self.clone();
        let aside = Arc::make_mut(&mut next.identities).rename(rename);
        let writes = &mut Arc::make_mut(&mut next.config).writes;
        aside.iter().chain([rename]).for_each(|rename| writes.rename(rename));

        let (applied, defaults) = (Arc::make_mut(&mut next.applied), Arc::make_mut(&mut next.written_defaults));
        applied.remove(*kind, to);
        applied.rename(rename);
        defaults.remove(&kind.key(to));
        let own_defaults = defaults.remove(&kind.key(from));
        defaults.extend(own_defaults.map(|own| (kind.key(to), own)));

        let mut config = Config { ids: next.identities.object_ids(), ..Config::clone(&next.config) };
        config.rename(rename);
        pin_tables(&mut config);
        let warning = aside.map(|aside| {
            let message = format!("takes the name of an earlier {}, whose history is now `{}`", kind.noun(), aside.to);
            Problem::warning(key_of(rename), message)
        });
        Ok((next.with(config), warning))
    }

    /// The same for a request. What the file had when it was applied stays as it was, so that the rename counts as an
    /// edit on the server, which applying that file again does not undo.
    pub fn renamed_on_request(&self, rename: &Rename) -> Result<(Self, Option<Problem>), Vec<Problem>> {
        let (next, warning) = self.renamed(rename).map_err(|problem| vec![problem])?;
        let mut problems = Checked::from(Config::clone(&next.config)).validated().problems;
        problems.retain(Problem::is_error);
        if !problems.is_empty() {
            return Err(problems);
        }
        let warning = warning.map(|warning| Problem { key: rename.kind.key(&rename.to), ..warning });
        Ok((Self { applied: self.applied.clone(), written_defaults: self.written_defaults.clone(), ..next }, warning))
    }

    /// For an object of a file that the server lacks. If a request has renamed it, making it again would have two do
    /// its work.
    pub(super) fn renamed_meanwhile(&self, kind: Kind, name: &str) -> Option<Problem> {
        let is_gone = self.applied.object(kind, name).is_some() && self.identities.get(kind, name).is_none();
        let now = Some(self.config.name_of(kind, name)).filter(|now| *now != name);
        let to = now.map(|now| format!(" to `{now}`")).unwrap_or_default();
        is_gone.then(|| {
            Problem::error(kind.key(name), format!("was renamed{to} on the server; give it that name in the file too"))
        })
    }

    /// Makes a file's renames that have not been made yet. Also returns their warnings.
    pub(super) fn with_renames(&self, declared: &[Rename]) -> Result<(Self, Vec<Problem>), Vec<Problem>> {
        let (mut due, mut warnings) = (Vec::new(), Vec::new());
        for rename in declared {
            let Rename { kind, from, to } = rename;
            match (self.identities.get(*kind, from), self.identities.get(*kind, to)) {
                (_, Some(own)) if own.renamed_from.as_ref() == Some(from) => {}
                (Some(_), _) => due.push(rename.clone()),
                (None, Some(_)) => {}
                (None, None) => {
                    let message = format!("names `{from}`, but no such {} is known, so `{to}` is new", kind.noun());
                    warnings.push(Problem::warning(key_of(rename), message));
                }
            }
        }
        let (ordered, circle) = in_order(due);
        if !circle.is_empty() {
            let message = "swaps names; rename one of the objects to a third name first";
            return Err(circle.iter().map(|rename| Problem::error(key_of(rename), message)).collect());
        }
        let mut next = self.clone();
        for rename in &ordered {
            let warning;
            (next, warning) = next.renamed(rename).map_err(|problem| vec![problem])?;
            warnings.extend(warning);
        }
        Ok((next, warnings))
    }

    /// For a file that is run without being stored: makes its renames in this catalog, which has only the IDs, and
    /// gives the file's objects those. Also returns the warnings.
    pub fn for_run(&self, mut config: Config, declared: &[Rename]) -> Result<(Self, Vec<Problem>), Vec<Problem>> {
        let (mut renamed, warnings) = self.with_renames(declared)?;
        config.ids = renamed.identities.object_ids();
        pin_tables(&mut config);
        renamed = renamed.with(config);
        let in_file = renamed.config.clone();
        renamed.note_renames(declared, |kind, name| in_file.object(kind, name).is_some());
        let taken = taken_tables(&renamed.config);
        if taken.is_empty() { Ok((renamed, warnings)) } else { Err(taken) }
    }

    /// Records a file's renames as made, so that they are not repeated. Drops earlier records where `is_outdated`.
    pub(super) fn note_renames(&mut self, declared: &[Rename], is_outdated: impl Fn(Kind, &str) -> bool) {
        let identities = &mut Arc::make_mut(&mut self.identities).0;
        for ((kind, name), identity) in identities.iter_mut() {
            identity.renamed_from.take_if(|_| is_outdated(*kind, name));
        }
        for Rename { kind, from, to } in declared {
            identities.entry((*kind, to.clone())).and_modify(|identity| identity.renamed_from = Some(from.clone()));
        }
    }
}

/// The pipelines that have been renamed, each with its first name.
fn renamed_pipelines(config: &Config) -> Vec<(String, String)> {
    let names = config.ids.0.get(&Kind::Pipelines).into_iter().flat_map(|ids| ids.keys());
    let with_first = names.map(|name| (name.clone(), config.first_name(Kind::Pipelines, name).to_owned()));
    with_first.filter(|(name, first)| name != first).collect()
}

fn has_default_table(pipeline: &Pipeline, config: &Config) -> bool {
    pipeline.destination().is_some_and(|to| to.table().is_none())
        && !pipeline.has_tables()
        && config.source_kind(pipeline.to.source()).is_some_and(SourceKind::is_sql)
}

/// A renamed pipeline keeps its table. That is spelled out as `to.table`, so that the app and an export show it.
pub(super) fn pin_tables(config: &mut Config) {
    for (name, first) in renamed_pipelines(config) {
        if config.pipelines.get(&name).is_some_and(|pipeline| has_default_table(pipeline, config)) {
            config.pipelines.entry(name).and_modify(|pipeline| pipeline.to.set_table(Some(first)));
        }
    }
}

/// Undoes [`pin_tables`], whose keys a merge would take for edits that were made on the server.
pub(super) fn unpin_tables(config: &mut Config) {
    for (name, first) in renamed_pipelines(config) {
        if let Some(pipeline) = config.pipelines.get_mut(&name).filter(|pipeline| pipeline.to.table() == Some(&first)) {
            pipeline.to.set_table(None);
        }
    }
}

/// Reports each new pipeline that has a renamed one's old name, and whose default table would overwrite that one's.
pub(super) fn taken_tables(config: &Config) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (owner_name, table) in renamed_pipelines(config) {
        let Some(owner) = config.pipelines.get(&owner_name) else { continue };
        let collides = |(name, other): &(&String, &Pipeline)| {
            name.eq_ignore_ascii_case(&table)
                && owner.to.table() == Some(&table)
                && has_default_table(other, config)
                && config.resolve(other.to.source()) == config.resolve(owner.to.source())
        };
        problems.extend(config.pipelines.iter().filter(collides).map(|(name, _)| {
            let message = format!("is required, since `{owner_name}` has kept the table `{table}` through its rename");
            Problem::error(format!("{}.to.table", Kind::Pipelines.key(name)), message)
        }));
    }
    problems
}
