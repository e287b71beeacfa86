//! Finds the mistakes in a configuration's expressions and templates before any row meets them.

use heddle_model::connectors::{folder, http, topology};
use heddle_model::{Config, Destination, Kind, Problem};

use crate::{Escape, Program};

/// What is wrong with the expressions and templates of a configuration, each at its key.
pub fn check(config: &Config) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (name, pipeline) in &config.pipelines {
        let mut report = |key: &dyn Fn() -> String, problem: Option<String>| {
            let error = |text| Problem::error(format!("{}.{}", Kind::Pipelines.key(name), key()), text);
            problems.extend(problem.map(error));
        };
        report(&|| "from.path".to_owned(), template(pipeline.from.path(), Escape::Path));
        report(&|| "from.body".to_owned(), template(pipeline.from.body(), Escape::Json));
        for (key, file) in [("from.file", pipeline.from.file()), ("to.file", pipeline.to.file())] {
            report(&|| key.to_owned(), template(file.filter(|file| folder::is_template(file)), Escape::File));
        }
        for (index, step) in pipeline.steps.iter().enumerate() {
            report(&|| format!("steps.{index}.filter"), step.filter.as_deref().and_then(expression));
            for (column, source) in step.set.iter().flatten() {
                report(&|| format!("steps.{index}.set.{column}"), expression(source));
            }
            if let Some(lookup) = &step.lookup {
                report(&|| format!("steps.{index}.lookup.path"), template(lookup.path(), Escape::Path));
            }
            if let Some(each) = &step.each {
                report(&|| format!("steps.{index}.each.path"), template(each.request.path.as_deref(), Escape::Path));
                report(&|| format!("steps.{index}.each.body"), template(each.request.body.as_deref(), Escape::Json));
            }
            for (key, problem) in step.write.iter().flat_map(destination) {
                report(&|| format!("steps.{index}.write.{key}"), problem);
            }
        }
        for (key, problem) in destination(&pipeline.to) {
            report(&|| format!("to.{key}"), problem);
        }
        let to: topology::Destination = pipeline.to.keys();
        let cis = to.cis.iter().map(|ci| ("cis", &ci.attributes, &ci.when, &ci.id));
        let links = to.relationships.iter().map(|link| ("relationships", &link.attributes, &link.when, &None));
        for (index, (list, attributes, when, id)) in cis.enumerate().chain(links.enumerate()) {
            report(&|| format!("to.{list}.{index}.when"), when.as_deref().and_then(expression));
            report(&|| format!("to.{list}.{index}.id"), id.as_deref().and_then(expression));
            for (name, source) in attributes {
                report(&|| format!("to.{list}.{index}.attributes.{name}"), expression(source));
            }
        }
    }
    problems
}

/// A blank one has its own message already.
fn expression(source: &str) -> Option<String> {
    if source.trim().is_empty() { None } else { Program::expression(source).err() }
}

fn template(source: Option<&str>, escape: Escape) -> Option<String> {
    Program::template(source.filter(|source| source.contains('{'))?, escape).err()
}

fn destination(to: &Destination) -> [(&'static str, Option<String>); 4] {
    let to: http::Destination = to.keys();
    let results = to.results.as_ref();
    [
        ("path", template(to.path.as_deref(), Escape::Path)),
        ("body", template(to.body.as_deref(), Escape::Json)),
        ("results.failed", results.and_then(|results| expression(results.failed.as_ref()?))),
        ("results.error", results.and_then(|results| expression(results.error.as_ref()?))),
    ]
}
