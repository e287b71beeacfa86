//! Says in which keys two configurations differ, and what that means for a saved cursor.

use std::collections::BTreeSet;

use heddle_model::secrets::{Hiding, MARKER};
use heddle_model::{Config, Difference, Kind, Pipeline};
use serde_json::Value;

/// Of one object. The values are those that anyone may see.
pub(super) fn differences(kind: Kind, name: &str, server: &Config, file: &Config) -> Vec<Difference> {
    let real = [server, file].map(|config| config.object(kind, name).unwrap_or_default());
    let shown = [server, file].map(|config| config.shown_with(Hiding::Possible, kind, name).unwrap_or_default());
    let mut found = Vec::new();
    match real.iter().any(Value::is_null) {
        true => found.push(Difference { key: kind.key(name), server: shown[0].clone(), file: shown[1].clone() }),
        false => compare(&kind.key(name), real.each_ref(), shown.each_ref(), &mut found),
    }
    found
}

fn compare(key: &str, real: [&Value; 2], shown: [&Value; 2], found: &mut Vec<Difference>) {
    if real[0] == real[1] {
        return;
    }
    if real.iter().all(|side| side.is_object() || side.is_null()) {
        for name in BTreeSet::from_iter(real.iter().filter_map(|side| side.as_object()).flat_map(|keys| keys.keys())) {
            compare(&format!("{key}.{name}"), real.map(|side| &side[name]), shown.map(|side| &side[name]), found);
        }
    } else {
        let visible = |side: usize| {
            if shown[side].is_null() && !real[side].is_null() { MARKER.into() } else { shown[side].clone() }
        };
        found.push(Difference { key: key.to_owned(), server: visible(0), file: visible(1) });
    }
}

/// What becomes of the saved cursor of a pipeline. Nothing if the edit leaves that alone.
pub fn effect_on_cursor(old_name: &str, old: &Config, new: &Config) -> Option<String> {
    let (before, id) = (old.pipelines.get(old_name)?, old.id(Kind::Pipelines, old_name));
    let name = new.name_of(Kind::Pipelines, id);
    let Some(after) = new.pipelines.get(name).filter(|_| new.id(Kind::Pipelines, name) == id) else {
        return Some("goes with its pipeline; if that has a new name, give it `renamed_from`".to_owned());
    };
    if after.from.cursor().is_none() {
        return Some("is no longer used".to_owned());
    }
    // By its ID and its address, so that a source's new name or limit does not count.
    let place = |config: &Config, source: &str| {
        let address = config.sources.get(config.resolve(source)).map(|own| own.redacted(Hiding::Sure));
        let address = address.and_then(|own| own.url().or(own.path()).map(str::to_owned));
        (config.id(Kind::Sources, config.resolve(source)).to_owned(), address)
    };
    let rows = |pipeline: &Pipeline| (pipeline.from.connector_keys.clone(), pipeline.params.clone());
    let target = |pipeline: &Pipeline, name: &str| {
        (pipeline.table(name).to_owned(), pipeline.to.file().map(str::to_owned), pipeline.mode())
    };
    let changes = [
        ("its origin's source", place(old, &before.from.source) != place(new, &after.from.source)),
        ("what it reads", rows(before) != rows(after)),
        (
            "its destination",
            place(old, before.to.source()) != place(new, after.to.source())
                || target(before, old_name) != target(after, name),
        ),
    ];
    let changed = Vec::from_iter(changes.into_iter().filter_map(|(what, differs)| differs.then_some(what)));
    (!changed.is_empty()).then(|| {
        format!(
            "may no longer fit, since this changes {}; the next run then reads all rows again, or asks",
            changed.join(" and ")
        )
    })
}
