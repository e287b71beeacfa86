//! The rules for `after`: it must be possible to run everything.

use std::collections::BTreeMap;

use super::Report;
use crate::{Kind, is_pattern};

pub(super) fn check(report: &mut Report<'_>) {
    let config = report.config;
    for (name, pipeline) in config.pipelines.iter().filter(|(_, pipeline)| !pipeline.after.is_empty()) {
        let object = Kind::Pipelines.key(name);
        if pipeline.trigger.is_none() {
            report.error(&object, "after", "orders the elements of a trigger, and this pipeline has no `trigger`");
            continue;
        }
        for entry in &pipeline.after {
            if !is_pattern(entry) {
                report.reference(&object, "after", Kind::Pipelines, entry);
            } else if config.named_in_after(name, entry).next().is_none() && report.unreadable.is_empty() {
                report.error(&object, "after", format!("has `{entry}`, which matches no other element of its trigger"));
            }
        }
        for (before, named) in config.before(name).into_iter().map(|before| (before, &config.pipelines[before])) {
            let (later, own) = (named.element.name(), pipeline.element.name());
            let problem = match &pipeline.task {
                _ if named.trigger != pipeline.trigger => "which is not an element of the same trigger".to_owned(),
                _ if named.element <= pipeline.element => continue,
                Some(_) => format!("a {later}; to run this task among those, set its `element` to `{later}`"),
                None => format!("but {later}s run later than {own}s"),
            };
            report.error(&object, "after", format!("names `{before}`, {problem}"));
        }
    }
    let pipelines = config.pipelines.keys().map(|name| (name.as_str(), config.before(name)));
    cycles(report, Kind::Pipelines, &pipelines.collect());
    let triggers = config.triggers.iter().map(|(name, trigger)| (name.as_str(), Vec::from_iter(&trigger.after)));
    cycles(report, Kind::Triggers, &triggers.collect());
}

const MAX_CYCLE_SHOWN: usize = 12;

/// A depth-first search with a stack of its own, since a chain may be thousands long.
fn cycles(report: &mut Report<'_>, kind: Kind, after: &BTreeMap<&str, Vec<&String>>) {
    // The depth of each name on the current path, and `None` for a name that is done.
    let mut depth: BTreeMap<&str, Option<usize>> = BTreeMap::new();
    for (&root, edges) in after {
        if depth.contains_key(root) {
            continue;
        }
        depth.insert(root, Some(0));
        let mut path = vec![(root, edges.iter())];
        while let Some((name, edges)) = path.last_mut() {
            let Some(next) = edges.next() else {
                depth.insert(*name, None);
                path.pop();
                continue;
            };
            match (depth.get(next.as_str()), after.get(next.as_str())) {
                (Some(Some(start)), _) => {
                    let members: Vec<&str> =
                        path[*start..].iter().take(MAX_CYCLE_SHOWN).map(|(name, _)| *name).collect();
                    let gap = if path.len() - start > MAX_CYCLE_SHOWN { " after …" } else { "" };
                    let message = format!("makes a cycle: {}{gap} after {next}", members.join(" after "));
                    members.iter().for_each(|member| report.error(&kind.key(member), "after", &message));
                }
                (None, Some(edges)) => {
                    depth.insert(next, Some(path.len()));
                    path.push((next, edges.iter()));
                }
                _ => {}
            }
        }
    }
}
