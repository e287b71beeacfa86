//! Profiles: keys that are laid over the same keys outside, for one place such as production.

use anyhow::{Result, bail};
use heddle_model::check::did_you_mean;
use heddle_model::{Kind, Problem};
use serde_json::{Map, Value};

use super::ConfigFile;

pub(super) const PROFILES: &str = "profiles";

/// Tables are merged key by key. Any other value, a list too, takes the place of the one below.
fn lay_over(below: &mut Value, above: Value) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            above.into_iter().for_each(|(key, value)| lay_over(below.entry(key).or_insert(Value::Null), value));
        }
        (below, above) => *below = above,
    }
}

impl ConfigFile {
    /// Adds those of one more file.
    pub(super) fn take_profiles(&mut self, profiles: Option<Value>) {
        let Ok(profiles) = serde_json::from_value::<Map<String, Value>>(profiles.unwrap_or_else(|| Map::new().into()))
        else {
            return self
                .problems
                .push(Problem::error(PROFILES, "must hold tables such as [profiles.prod.sources.NAME]"));
        };
        for (name, profile) in profiles {
            match profile.is_object() {
                true => lay_over(self.profiles.entry(name).or_insert(Value::Null), profile),
                false => self.problems.push(Problem::error(format!("{PROFILES}.{name}"), "must be a table")),
            }
        }
    }

    pub fn profile_names(&self) -> Vec<&str> {
        self.profiles.keys().map(String::as_str).collect()
    }

    pub fn choose(&mut self, name: &str) -> Result<()> {
        let Some(mut profile) = self.profiles.get(name).cloned() else {
            let (file, names) = (self.paths[0].display(), self.profile_names());
            let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            bail!("{file} has no profile `{name}` (it has {known}){}", did_you_mean(name, &names));
        };
        if let Some(Value::Object(pipelines)) = profile.get_mut(Kind::Pipelines.table()) {
            for (model, names) in &self.repeated {
                let Some(keys) = pipelines.remove(model) else { continue };
                for name in names {
                    let own = pipelines.insert(name.clone(), keys.clone());
                    own.into_iter().for_each(|own| lay_over(&mut pipelines[name], own));
                }
            }
        }
        self.unpack(profile.get(Kind::Pipelines.table()));
        lay_over(&mut self.tables, profile);
        let prefix = format!("{PROFILES}.{name}.");
        let moved = self
            .places
            .of_profiles
            .iter()
            .filter_map(|(key, place)| Some((key.strip_prefix(&prefix)?.to_owned(), *place)));
        // A table keeps the line that it has outside.
        let is_table =
            |key: &str| self.tables.pointer(&format!("/{}", key.replace('.', "/"))).is_some_and(Value::is_object);
        let moved = Vec::from_iter(moved.filter(|(key, _)| !is_table(key) || self.places.get(key).is_none()));
        moved.into_iter().for_each(|(key, place)| self.places.set(&key, place));
        Ok(())
    }
}
