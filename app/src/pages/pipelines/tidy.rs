//! Takes out of a pipeline the keys that its other keys make meaningless.

use heddle_model::{Config, PaginateKind, SYSTEM, SourceKind, TOPOLOGY, WAREHOUSE, WriteMode};
use serde_json::Value;

use super::listeners::VALUE_KEYS;
use crate::form::set_key;

pub fn tidy(config: &Config, pipeline: &mut Value) {
    let element = pipeline["element"].as_str().unwrap_or("dataset");
    let from = &pipeline["from"];
    let is_system = from["source"] == SYSTEM && !config.sources.contains_key(SYSTEM);
    let (reads_topology, writes_topology) = (from["source"] == TOPOLOGY, pipeline["to"]["source"] == TOPOLOGY);
    let listen = from["listen"].as_str().filter(|_| from["source"].is_null());
    let takes_posts = listen.is_some_and(|listen| listen.starts_with("http://"));
    let origin_keys = match kind_of(config, from, "") {
        _ if is_system => Some(&[][..]),
        _ if reads_topology => Some(&["table"][..]),
        _ if listen.is_some() && !takes_posts => Some(&["format", "decimal", "date_order", "types"][..]),
        _ if from["source"].is_null() => Some(&VALUE_KEYS[..]),
        kind => kind.map(SourceKind::origin_keys),
    };
    let takes = |key: &str| !from[key].is_null() && origin_keys.is_none_or(|keys| keys.contains(&key));
    let is_incremental = is_endless(config, from) || takes("cursor");
    let paging = serde_json::from_value(from["paginate"]["kind"].clone()).map(PaginateKind::keys).unwrap_or_default();
    let conditional = [
        ("keep", element == "report"),
        ("calendar", element == "metric"),
        ("to.mode", element == "dataset"),
        ("to.key", element == "dataset"),
        ("after", !pipeline["trigger"].is_null()),
        ("from.listen", listen.is_some()),
        ("from.token", takes_posts),
        ("from.look_back", takes("cursor")),
        ("from.settle", takes("directory")),
        ("from.every", is_system),
        ("from.type", reads_topology),
        ("to.cis", writes_topology),
        ("to.relationships", writes_topology),
        ("to.strict", writes_topology),
    ];
    let mut meaningless: Vec<String> =
        conditional.iter().filter(|(_, applies)| !applies).map(|(key, _)| key.to_string()).collect();
    meaningless.extend(others("from", origin_keys, SourceKind::ALL.map(SourceKind::origin_keys)));
    meaningless.extend(others("from.paginate", Some(paging), PaginateKind::ALL.map(PaginateKind::keys)));
    meaningless.extend(in_destination(config, "to", &pipeline["to"], is_incremental));
    for (index, step) in pipeline["steps"].as_array().into_iter().flatten().enumerate() {
        if let Some(write) = step.get("write") {
            meaningless.extend(in_destination(config, &format!("steps.{index}.write"), write, true));
        }
        if let Some(kind) = kind_of(config, &step["lookup"], "") {
            let keys: &[&str] = if kind.is_sql() { &["path", "rows"] } else { &["query"] };
            meaningless.extend(keys.iter().map(|key| format!("steps.{index}.lookup.{key}")));
        }
    }
    for (index, ci) in pipeline["to"]["cis"].as_array().into_iter().flatten().enumerate() {
        let is_create = ci["action"].as_str().is_none_or(|action| action == "create");
        meaningless.extend(is_create.then(|| format!("to.cis.{index}.id")));
    }
    meaningless.iter().for_each(|key| set_key(pipeline, key, Value::Null));
}

/// By the keys that apply to the origin's source, since a draft may still hold those of another.
pub fn is_endless(config: &Config, from: &Value) -> bool {
    match kind_of(config, from, "") {
        Some(SourceKind::Folder) => !from["tail"].is_null() || !from["directory"].is_null(),
        Some(kind) => matches!(kind, SourceKind::Mqtt | SourceKind::Nats),
        None => from["source"].is_null() || from["source"] == SYSTEM,
    }
}

/// Whether a key means anything in this mode. A blank mode follows the key where rows are written in parts.
pub fn takes_key(mode: &Value, is_incremental: bool) -> bool {
    serde_json::from_value(mode.clone()).map_or(is_incremental, WriteMode::needs_key)
}

fn kind_of(config: &Config, table: &Value, blank: &str) -> Option<SourceKind> {
    config.source_kind(table["source"].as_str().unwrap_or(blank))
}

fn in_destination(config: &Config, table: &str, to: &Value, is_incremental: bool) -> Vec<String> {
    let own = match to["source"] == TOPOLOGY {
        true => Some(&[][..]),
        false => kind_of(config, to, WAREHOUSE).map(SourceKind::destination_keys),
    };
    let mut keys = others(table, own, SourceKind::ALL.map(SourceKind::destination_keys));
    keys.extend((!takes_key(&to["mode"], is_incremental)).then(|| format!("{table}.key")));
    keys
}

/// The keys of a table that only other kinds have. There are none while its own kind is not known.
fn others<const N: usize>(table: &str, own: Option<&[&str]>, all: [&[&str]; N]) -> Vec<String> {
    let foreign = all.into_iter().flatten().filter(|key| own.is_some_and(|own| !own.contains(key)));
    foreign.map(|key| format!("{table}.{key}")).collect()
}
