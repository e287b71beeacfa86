//! The rules for CI types and for the chunk size.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{MAX_NAME_CHARS, Problem, Report};
use crate::{CHUNK_SIZE, CiType, Kind, MAX_BULK_CHANGES};

const MAX_ATTRIBUTES_PER_SET: usize = 16;

pub(super) fn check(report: &mut Report<'_>) {
    let config = report.config;
    if config.settings.chunk_size() > MAX_BULK_CHANGES {
        report.error("settings", CHUNK_SIZE, "must be at most 20,000, the most changes that DataIn takes in one bulk");
    }
    for (name, rules) in &config.ci_types {
        let object = Kind::CiTypes.key(name);
        sets(report, &object, &rules.identify_by);
        let Some(within) = &rules.within else { continue };
        if let Err(message) = check_relationship_type(&within.relationship) {
            report.error(&object, "within.relationship", message);
        }
        report.reference(&object, "within.type", Kind::CiTypes, &within.kind);
        let ancestors: Vec<&str> = rules.ancestors(&config.ci_types).collect();
        if let Some(end) = ancestors.iter().position(|ancestor| ancestor == name) {
            let circle = ancestors[..=end].join(" within ");
            report.error(&object, "within.type", format!("makes a circle: {name} within {circle}"));
        } else if BTreeSet::from_iter(&ancestors).len() > CiType::MAX_DEPTH {
            report.error(&object, "within.type", format!("leads through more than {} types", CiType::MAX_DEPTH));
        }
    }
}

fn sets(report: &mut Report<'_>, object: &str, sets: &[Vec<String>]) {
    if !(1..=CiType::MAX_SETS).contains(&sets.len()) {
        let most = CiType::MAX_SETS;
        let message = format!("needs 1 to {most} sets of attributes, such as [[\"serial\"], [\"name\"]]");
        return report.error(object, "identify_by", message);
    }
    let mut higher: Vec<BTreeSet<&String>> = Vec::new();
    for (index, set) in sets.iter().enumerate() {
        let (key, names) = (format!("identify_by.{index}"), BTreeSet::from_iter(set));
        if !(1..=MAX_ATTRIBUTES_PER_SET).contains(&set.len()) || set.iter().any(|name| name.trim().is_empty()) {
            report.error(object, &key, format!("needs the names of 1 to {MAX_ATTRIBUTES_PER_SET} attributes"));
            continue;
        }
        if names.len() < set.len() {
            report.error(object, &key, "names an attribute twice");
        } else if higher.iter().any(|higher| higher.is_subset(&names)) {
            report.warning(object, &key, "never decides, since it holds all of a higher set; put it before that one");
        }
        higher.push(names);
    }
}

/// Relationship types are not declared, so this is all that is asked of one.
pub fn check_relationship_type(name: &str) -> Result<(), String> {
    if name.trim().is_empty() {
        Err("is required".to_owned())
    } else if name.chars().count() > MAX_NAME_CHARS || name.contains(char::is_control) {
        Err(format!("must be one line of at most {MAX_NAME_CHARS} characters"))
    } else {
        Ok(())
    }
}

/// TOML reads the chunk size's dotted key as nested tables. This turns them into the one key that quotes would give.
pub(super) fn with_flat_keys(settings: &Value, problems: &mut Vec<Problem>) -> Value {
    let Some(table) = settings.as_object() else { return settings.clone() };
    let (mut flat, mut pending) = (Map::new(), Vec::from_iter(table.clone()));
    while let Some((key, value)) = pending.pop() {
        match value {
            Value::Object(inner) if key.starts_with("enrichment") && key != CHUNK_SIZE => {
                pending.extend(inner.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)));
            }
            _ if flat.contains_key(&key) => {
                problems.push(Problem::error(format!("settings.{key}"), "is set twice, with and without quotes"));
            }
            value => drop(flat.insert(key, value)),
        }
    }
    flat.into()
}
