//! `heddle schema`: a JSON Schema of the configuration file, made from the types that read it.

use heddle_model::{CHUNK_SIZE, Config};
use serde_json::{Value, json};
use utoipa::{PartialSchema, ToSchema};

use super::{Result, print};

pub fn schema() -> Result {
    let mut parts = Vec::new();
    Config::schemas(&mut parts);
    let mut schema = json!(Config::schema());
    schema["$defs"] = parts.into_iter().map(|(name, part)| (name, json!(part))).collect();
    schema["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
    schema["title"] = json!("Heddle's configuration");
    add_what_only_files_have(&mut schema);
    print(serde_json::to_string_pretty(&schema)?.replace("#/components/schemas/", "#/$defs/"));
    Ok(())
}

fn add_what_only_files_have(schema: &mut Value) {
    let include = "More files, by paths or patterns that start at this file's folder.";
    schema["properties"]["include"] = json!({"type": "array", "items": {"type": "string"}, "description": include});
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
