//! `heddle schema`: a JSON Schema of the configuration file, made from the types that read it.

use heddle_model::keys::Part;
use heddle_model::{CHUNK_SIZE, Config, SourceKind};
use serde_json::{Value, json};
use utoipa::{PartialSchema, ToSchema};

use super::{Result, print};
use crate::catalog::RENAMED_FROM;

pub fn schema() -> Result {
    let mut parts = Vec::new();
    Config::schemas(&mut parts);
    let mut schema = json!(Config::schema());
    schema["$defs"] = parts.into_iter().map(|(name, part)| (name, json!(part))).collect();
    schema["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
    schema["title"] = json!("Heddle's configuration");
    schema["$defs"]["Source"]["allOf"] = SourceKind::ALL.iter().copied().map(without_foreign_keys).collect();
    add_what_only_files_have(&mut schema);
    print(serde_json::to_string_pretty(&schema)?.replace("#/components/schemas/", "#/$defs/"));
    Ok(())
}

/// So that an editor marks the keys that belong to other kinds of source.
fn without_foreign_keys(kind: SourceKind) -> Value {
    let own = kind.connector().keys(Part::Source);
    let foreign = Part::Source.keys().iter().filter(|key| own.iter().all(|own| own.name != key.name));
    json!({
        "if": {"properties": {"kind": {"const": kind.name()}}, "required": ["kind"]},
        "then": {"properties": Value::from_iter(foreign.map(|key| (key.name, false)))},
    })
}

fn add_what_only_files_have(schema: &mut Value) {
    let include = "More files, by paths or patterns that start at this file's folder.";
    schema["properties"]["include"] = json!({"type": "array", "items": {"type": "string"}, "description": include});
    let profiles = "Keys that `--profile NAME` lays over the same keys outside.";
    schema["properties"]["profiles"] =
        json!({"type": "object", "additionalProperties": {"type": "object"}, "description": profiles});
    schema["$defs"]["Task"]["properties"]["sql_file"] =
        json!({"type": "string", "description": "A file that holds the `sql`."});
    for name in ["Source", "Trigger", "Pipeline", "Job", "Gateway", "Notifier"] {
        schema["$defs"][name]["properties"][RENAMED_FROM] =
            json!({"type": "string", "description": "Its name until now."});
    }
    for name in ["Origin", "Lookup", "Condition"] {
        let part = &mut schema["$defs"][name];
        part["properties"]["query_file"] = json!({"type": "string", "description": "A file that holds the `query`."});
        part.get_mut("required")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|keys| keys.retain(|key| key != "query"));
    }
    // Without quotes, TOML reads the key's dots as tables.
    let settings = &mut schema["$defs"]["Settings"]["properties"];
    let (first, rest) = CHUNK_SIZE.split_once('.').unwrap_or_default();
    let table = |inner, key: &str| json!({"type": "object", "properties": {key: inner}, "additionalProperties": false});
    settings[first] = rest.rsplit('.').fold(settings[CHUNK_SIZE].clone(), table);
}
