//! The rules for a pipeline that reads the topology or writes to it.

use std::collections::BTreeMap;

use super::{Report, check_relationship_type, nearest};
use crate::{ChangeAction, CiTemplate, Destination, ElementType, Kind, Origin, Pipeline, TOPOLOGY_TABLES};

/// Of CIs and relationships together.
const MAX_TEMPLATES: usize = 200;

pub(super) fn origin(report: &mut Report<'_>, object: &str, from: &Origin) {
    report.only_keys(object, from, &[&["source", "table", "type"]], "the topology");
    if from.table.as_deref().is_some_and(|table| !TOPOLOGY_TABLES.contains(&table)) {
        return report.error(object, "table", "must be `cis` or `relationships`");
    }
    match &from.kind {
        Some(kind) if from.reads_relationships() => relationship_type(report, object, kind),
        Some(kind) => report.reference(object, "type", Kind::CiTypes, kind),
        None => {}
    }
}

pub(super) fn destination(report: &mut Report<'_>, object: &str, pipeline: &Pipeline) {
    let to = &pipeline.to;
    report.only_keys(object, to, &[&["source", "cis", "relationships", "strict"]], "the topology");
    if pipeline.element != ElementType::Dataset {
        report.error(
            object,
            "source",
            format!("must name a SQL source, since a {} is a table", pipeline.element.name()),
        );
    }
    if to.cis.is_empty() {
        return report.error(object, "cis", "is required: the CIs that each row gives");
    }
    if to.cis.len() + to.relationships.len() > MAX_TEMPLATES {
        return report.error(object, "cis", format!("may have at most {MAX_TEMPLATES} items, with `relationships`"));
    }

    let mut refs = Vec::new();
    for (index, template) in to.cis.iter().enumerate() {
        let object = format!("{object}.cis.{index}");
        if template.handle.as_deref().is_some_and(|handle| refs.contains(&handle)) {
            report.error(&object, "ref", "is that of an earlier CI too");
        }
        refs.extend(template.handle.as_deref());
        ci(report, &object, template, to);
    }
    for (index, template) in to.relationships.iter().enumerate() {
        let object = format!("{object}.relationships.{index}");
        relationship_type(report, &object, &template.kind);
        expressions(report, &object, &template.attributes, [("when", &template.when)]);
        for (key, end) in [("from", &template.from), ("to", &template.to)] {
            if !refs.contains(&end.as_str()) {
                let hint = nearest(end, &refs)
                    .map_or("for a stored CI, add one with the action `reference`".to_owned(), |near| {
                        format!("did you mean `{near}`?")
                    });
                report.error(&object, key, format!("must be the `ref` of one of the `cis`; {hint}"));
            }
        }
    }
}

fn ci(report: &mut Report<'_>, object: &str, template: &CiTemplate, to: &Destination) {
    expressions(report, object, &template.attributes, [("id", &template.id), ("when", &template.when)]);
    let is_create = template.action == ChangeAction::Create;
    if is_create && template.id.is_some() {
        report.error(object, "id", "does not apply to a create; set `action` to `update`, `delete` or `reference`");
    }
    let Some(kind) = &template.kind else {
        if is_create || template.id.is_none() {
            report.error(object, "type", if is_create { "is required" } else { "is required, unless `id` is set" });
        }
        return;
    };
    report.reference(object, "type", Kind::CiTypes, kind);
    let Some(rules) = report.config.ci_types.get(kind).filter(|_| template.id.is_none()) else { return };

    let is_given = |set: &Vec<String>| set.iter().all(|name| template.attributes.contains_key(name));
    if !rules.identify_by.is_empty() && !rules.identify_by.iter().any(is_given) {
        let sets = Vec::from_iter(rules.identify_by.iter().map(|set| format!("`{}`", set.join("` and `"))));
        report.warning(object, "attributes", format!("cannot identify a {kind}, which takes {}", sets.join(", or ")));
    }
    let leads_out = |name: &str| {
        to.relationships.iter().any(|link| link.kind == name && Some(&link.from) == template.handle.as_ref())
    };
    if let Some(within) = rules.within.as_ref().filter(|within| !leads_out(&within.relationship)) {
        let (link, related) = (&within.relationship, &within.kind);
        report.warning(
            object,
            "type",
            format!("cannot be identified without a `{link}` relationship to its {related}"),
        );
    }
}

fn relationship_type(report: &mut Report<'_>, object: &str, kind: &str) {
    if let Err(message) = check_relationship_type(kind) {
        report.error(object, "type", message);
    }
}

/// They are parsed on the server.
fn expressions<const N: usize>(
    report: &mut Report<'_>,
    object: &str,
    attributes: &BTreeMap<String, String>,
    others: [(&str, &Option<String>); N],
) {
    for (name, expression) in attributes {
        if name.trim().is_empty() {
            report.error(object, "attributes", "has one without a name");
        } else if expression.trim().is_empty() {
            report.error(object, &format!("attributes.{name}"), "needs an expression");
        }
    }
    for (key, _) in others.iter().filter(|(_, text)| text.as_deref().is_some_and(|text| text.trim().is_empty())) {
        report.error(object, key, "needs an expression");
    }
}
