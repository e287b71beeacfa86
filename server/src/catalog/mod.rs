//! The server's configuration with its versions, and the edits that lead from one to the next.

mod apply;
mod difference;
mod duplicate;
mod identities;
mod rename;

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_model::{Checked, Config, Kind, Problem, SourceKind};
use serde_json::{Map, Value};

pub use self::apply::Reach;
pub use self::difference::effect_on_cursor;
pub use self::identities::{Identities, Identity};
pub use self::rename::{RENAMED_FROM, split_renames};

#[derive(Clone, Default)]
pub struct Catalog {
    /// With its secrets in place.
    pub config: Arc<Config>,
    /// Each object as a file had it when it was last applied.
    pub applied: Arc<Config>,
    /// By object, the keys that the file set to their default values, which `applied` therefore does not show.
    pub written_defaults: Arc<BTreeMap<String, Map<String, Value>>>,
    pub identities: Arc<Identities>,
    pub version: i64,
    /// The version at which each object last changed, by its key.
    pub versions: BTreeMap<String, i64>,
}

impl Catalog {
    pub fn version_of(&self, kind: Kind, name: &str) -> i64 {
        self.versions.get(&kind.key(name)).copied().unwrap_or(0)
    }

    /// The configuration with one object added or replaced, or all that would be wrong with it.
    pub fn draft(&self, kind: Kind, name: &str, object: &Value, allow_commands: bool) -> Result<Config, Vec<Problem>> {
        let mut checked = Checked::from(Config::clone(&self.config));
        checked.put(kind, name, object);
        self.checked(checked, allow_commands)
    }

    /// An edited configuration, or all that is wrong with it.
    pub fn checked(&self, edited: impl Into<Checked>, allow_commands: bool) -> Result<Config, Vec<Problem>> {
        let mut checked = self.completed(edited.into(), allow_commands);
        checked.problems.retain(Problem::is_error);
        if checked.problems.is_empty() { Ok(checked.config) } else { Err(checked.problems) }
    }

    /// Completes and validates an edited configuration: puts the stored secrets in place of their markers, and adds
    /// every problem.
    fn completed(&self, mut checked: Checked, allow_commands: bool) -> Checked {
        for (name, source) in &mut checked.config.sources {
            let (key, stored) = (Kind::Sources.key(name), self.config.sources.get(name));
            if stored == Some(source) {
                continue;
            }
            checked.problems.extend(source.restore_secrets(stored).iter().map(|missing| no_secret(&key, missing)));
            if source.kind == SourceKind::Command && !allow_commands {
                let message = "may be `command` only on a server that was started with --allow-commands";
                checked.problems.push(Problem::error(format!("{key}.kind"), message));
            }
        }
        for (name, notifier) in &mut checked.config.notifiers {
            let stored = self.config.notifiers.get(name);
            if stored != Some(notifier) {
                let key = Kind::Notifiers.key(name);
                checked
                    .problems
                    .extend(notifier.restore_secrets(stored).iter().map(|missing| no_secret(&key, missing)));
            }
        }
        for (name, pipeline) in &mut checked.config.pipelines {
            let stored = self.config.pipelines.get(name);
            if stored != Some(pipeline) {
                let key = Kind::Pipelines.key(name);
                checked
                    .problems
                    .extend(pipeline.restore_secrets(stored).iter().map(|missing| no_secret(&key, missing)));
            }
        }
        rename::pin_tables(&mut checked.config);
        let mut checked = checked.validated();
        checked.problems.extend(rename::taken_tables(&checked.config));
        checked.problems.extend(heddle_runner::check(&checked.config));
        checked
    }

    /// The next catalog, with `config` as its configuration and with versions and IDs updated.
    pub fn with(&self, config: Config) -> Self {
        let (mut next, mut writes) = (self.clone(), self.config.writes.clone());
        let changed = changed_objects(&self.config, &config);
        next.version += i64::from(!changed.is_empty());
        Arc::make_mut(&mut next.identities)
            .register(changed.iter().copied().filter(|(kind, name)| config.object(*kind, name).is_some()));
        for (kind, name) in changed {
            match config.object(kind, name) {
                Some(_) => next.versions.insert(kind.key(name), next.version),
                None => next.versions.remove(&kind.key(name)),
            };
            if kind == Kind::Pipelines {
                match config.pipelines.get(name) {
                    Some(pipeline) => writes.note(name, pipeline),
                    None => writes.forget(name),
                }
            }
        }
        Self { config: Config { writes, ids: next.identities.object_ids(), ..config }.into(), ..next }
    }
}

fn no_secret(object: &str, key: &str) -> Problem {
    let message = "has the marker for a secret, but none is stored for this host; enter the secret again";
    Problem::error(format!("{object}.{key}"), message)
}

/// The objects that were created, changed or deleted.
pub fn changed_objects<'a>(old: &'a Config, new: &'a Config) -> Vec<(Kind, &'a str)> {
    fn changed<'a, T: PartialEq>(
        kind: Kind,
        old: &'a BTreeMap<String, T>,
        new: &'a BTreeMap<String, T>,
    ) -> Vec<(Kind, &'a str)> {
        let put = new.iter().filter(|(name, object)| old.get(*name) != Some(object)).map(|(name, _)| name);
        put.chain(old.keys().filter(|name| !new.contains_key(*name))).map(|name| (kind, name.as_str())).collect()
    }
    [
        Vec::from_iter((old.settings != new.settings).then_some((Kind::Settings, ""))),
        changed(Kind::Sources, &old.sources, &new.sources),
        changed(Kind::Triggers, &old.triggers, &new.triggers),
        changed(Kind::Pipelines, &old.pipelines, &new.pipelines),
        changed(Kind::Collectors, &old.collectors, &new.collectors),
        changed(Kind::Jobs, &old.jobs, &new.jobs),
        changed(Kind::Gateways, &old.gateways, &new.gateways),
        changed(Kind::CiTypes, &old.ci_types, &new.ci_types),
        changed(Kind::Notifiers, &old.notifiers, &new.notifiers),
    ]
    .concat()
}
