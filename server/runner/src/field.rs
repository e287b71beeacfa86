//! Which key of a pipeline is the likeliest to mend an error, so that the app can lead to its field.

use heddle_model::Config;
use heddle_model::Pipeline;
use heddle_model::keys::Part;
use heddle_rows::{Cause, Error, SourceFault, Stage};
use serde_json::Value;

/// The keys that say which rows are read or where they go. A pipeline has one of them on each side.
const MAIN_KEYS: [&str; 11] =
    ["sql", "assert", "query", "tables", "table", "file", "path", "run", "tail", "directory", "listen"];

/// A dotted key such as `from.query`. One that goes on past `source`, such as `to.source.url`, is of that source.
pub(crate) fn field_of(error: &Error, pipeline: &Pipeline, config: &Config) -> Option<String> {
    let (table, part, source) = match error.stage? {
        Stage::Origin => ("from".to_owned(), Part::Origin, pipeline.from.source.as_str()),
        Stage::Destination => ("to".to_owned(), Part::Destination, pipeline.to.source()),
        Stage::Task => ("task".to_owned(), Part::Task, pipeline.source().as_str()),
        Stage::Expect => {
            let rule = error.message.split_once("`expect.").and_then(|(_, rest)| rest.split('`').next());
            return rule.map(|rule| format!("expect.{rule}"));
        }
        Stage::Step(index) => {
            let step = pipeline.steps.get(usize::from(index))?;
            match (&step.lookup, &step.write) {
                (Some(lookup), _) => (format!("steps.{index}.lookup"), Part::Lookup, lookup.source.as_str()),
                (_, Some(write)) => (format!("steps.{index}.write"), Part::Destination, write.source()),
                _ => match &step.each {
                    Some(each) => (format!("steps.{index}.each"), Part::Origin, each.source.as_str()),
                    None => return Some(format!("steps.{index}.{}", step.kinds().next()?)),
                },
            }
        }
    };
    let named = |part| {
        let keys = config.connector(part, source)?.keys(part);
        // An error that knows its mend names the key last.
        let mut quoted = error.message.rsplit('`').skip(1).step_by(2).filter_map(|text| text.split([' ', '.']).next());
        quoted.find(|word| *word != "source" && keys.iter().any(|key| key.name == *word))
    };
    let fault = error.source_fault.or((error.cause == Cause::Network).then_some(SourceFault::Address));
    if let Some((fault, own)) = fault.zip(config.sources.get(source)) {
        let usual = match fault {
            SourceFault::Login => "auth",
            SourceFault::Address if own.url().is_some() => "url",
            SourceFault::Address => "path",
        };
        return Some(format!("{table}.source.{}", named(Part::Source).unwrap_or(usual)));
    }
    let written = serde_json::to_value(pipeline).ok()?;
    let written = written.pointer(&format!("/{}", table.replace('.', "/"))).unwrap_or(&Value::Null);
    let main = MAIN_KEYS.into_iter().find(|key| !written[key].is_null());
    Some(named(part).or(main).map_or(table.clone(), |key| format!("{table}.{key}")))
}

pub(crate) fn of_origin(error: Error) -> Error {
    error.at_stage(Stage::Origin)
}

pub(crate) fn of_destination(error: Error) -> Error {
    error.at_stage(Stage::Destination)
}
