//! Takes out of a pipeline the keys that its other keys make meaningless.

use heddle_model::connectors::Connector;
use heddle_model::keys::{Context, Part, Usage};
use heddle_model::{Config, WAREHOUSE};
use serde_json::Value;

use super::steps::steps_of;
use crate::form::{set_key, tidy_table};

pub fn tidy(config: &Config, pipeline: &mut Value) {
    let conditional = [
        ("keep", pipeline["element"] == "report"),
        ("calendar", pipeline["element"] == "metric"),
        ("after", !pipeline["trigger"].is_null()),
    ];
    conditional.iter().filter(|(_, applies)| !applies).for_each(|(key, _)| set_key(pipeline, key, Value::Null));

    let tidy = |pipeline: &mut Value, key: &str, usage: Usage| {
        let source = pipeline.pointer(&format!("/{}/source", key.replace('.', "/"))).unwrap_or(&Value::Null);
        tidy_table(config, pipeline, key, connector(config, usage.part(), source), usage);
    };
    if !pipeline["task"].is_null() {
        return tidy(pipeline, "task", Usage::Task);
    }
    // The origin comes first, since the keys of the destination depend on what is left of it.
    tidy(pipeline, "from", Usage::Origin);
    tidy(pipeline, "to", destination_usage(config, pipeline));
    let unused: &[&str] = match pipeline["from"]["tables"].is_null() {
        true => &["tables"],
        false => {
            &["steps", "expect", "element", "keep", "calendar", "ordered", "partition_by", "on_error", "to.columns"]
        }
    };
    unused.iter().for_each(|key| set_key(pipeline, key, Value::Null));
    for index in 0..steps_of(pipeline).len() {
        tidy(pipeline, &format!("steps.{index}.write"), Usage::Step);
        tidy(pipeline, &format!("steps.{index}.lookup"), Usage::Lookup);
        if let Some(each) = pipeline.pointer_mut(&format!("/steps/{index}/each")).and_then(Value::as_object_mut) {
            *each = heddle_model::keys::Context::new(config, None, Usage::Lookup, each)
                .applying(<heddle_model::Each as heddle_model::keys::Keys>::declared());
        }
    }
}

pub fn connector(config: &Config, part: Part, source: &Value) -> Option<&'static Connector> {
    config.connector(part, source.as_str().unwrap_or(if part == Part::Destination { WAREHOUSE } else { "" }))
}

/// Of a pipeline whose origin is tidy.
pub fn destination_usage(config: &Config, pipeline: &Value) -> Usage {
    Usage::Destination {
        is_dataset: pipeline["element"].as_str().is_none_or(|element| element == "dataset"),
        has_cursor: !pipeline["from"]["cursor"].is_null(),
        has_tables: !pipeline["from"]["tables"].is_null(),
        is_streaming: is_streaming(config, &pipeline["from"]),
    }
}

pub fn is_streaming(config: &Config, from: &Value) -> bool {
    let connector = connector(config, Part::Origin, &from["source"]);
    from["source"].is_null()
        || from.as_object().is_some_and(|from| Context::new(config, connector, Usage::Origin, from).is_streaming())
}
