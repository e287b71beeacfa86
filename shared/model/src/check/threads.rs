//! The rules and the advice for row threads.

use super::{Problem, Report};
use crate::{Config, Destination, Lookup, Pipeline, SourceKind, Threads};

/// A good first Thread Count where requests go to another machine.
pub const SUGGESTED_THREADS: u32 = 8;
/// More are allowed, with a warning.
pub const MANY_THREADS: u32 = 24;

pub(super) fn check(report: &mut Report<'_>, object: &str, name: &str, pipeline: &Pipeline) {
    report.problems.extend(thread_count(report.config, name, pipeline, pipeline.threads, &format!("{object}.threads")));
    if pipeline.ordered && !pipeline.partition_by.is_empty() {
        report.error(
            object,
            "partition_by",
            "cannot stand beside `ordered`, which keeps all rows in order; keep one of the two",
        );
    }
}

/// What is wrong with running a pipeline on this many threads, or on its usual number if `count` is blank.
pub fn thread_count(
    config: &Config,
    name: &str,
    pipeline: &Pipeline,
    count: Option<Threads>,
    key: &str,
) -> Vec<Problem> {
    let threads = config.row_threads(pipeline, count);
    let mut problems = Vec::new();
    if pipeline.ordered && count.is_some_and(|count| count.most() > 1) {
        let message = "must be 1, since the pipeline is `ordered` and several threads would finish rows out of order; \
            `partition_by` keeps the rows of each key in order while other keys run in parallel";
        problems.push(Problem::error(key, message));
    }
    if let Some(threads) = threads.fixed().filter(|threads| *threads > MANY_THREADS) {
        let message = format!(
            "is {threads}: more than {MANY_THREADS} threads are seldom faster, and may overload the destination"
        );
        problems.push(Problem::warning(key, message));
    }
    let mut lookups = pipeline.steps.iter().flat_map(|step| &step.lookup);
    if threads.most() > 1
        && pipeline.partition().is_empty()
        && let Some(lookup) = lookups.find(|lookup| reads_own_writes(config, name, pipeline, lookup))
    {
        let message = format!(
            "is {threads}, and a lookup reads from {} what this pipeline writes there, so a row may miss what an \
             earlier one is still writing; set `partition_by`",
            lookup.source
        );
        problems.push(Problem::warning(key, message));
    }
    problems
}

fn reads_own_writes(config: &Config, name: &str, pipeline: &Pipeline, lookup: &Lookup) -> bool {
    let first_segment = |path: Option<&str>| {
        path.unwrap_or_default().split(['/', '?']).find(|segment| !segment.is_empty()).map(str::to_owned)
    };
    let overlaps = |to: &Destination| match lookup.query() {
        Some(query) => query.to_lowercase().contains(&to.table().unwrap_or(name).to_lowercase()),
        None => first_segment(to.path()).is_none_or(|written| Some(written) == first_segment(lookup.path())),
    };
    let mut writes = pipeline.steps.iter().flat_map(|step| &step.write).chain([&pipeline.to]);
    writes.any(|to| config.resolve(to.source()) == config.resolve(&lookup.source) && overlaps(to))
}

/// What the editor says beside the Thread Count.
pub fn thread_advice(config: &Config, pipeline: &Pipeline) -> String {
    let is_remote = |source: &str| config.source_kind(source).is_some_and(SourceKind::is_remote);
    if pipeline.ordered {
        "This pipeline is ordered, so it runs on one thread.".to_owned()
    } else if pipeline.has_tables() {
        "Each thread reads a part of a large table. To copy several tables at once, raise the origin's Threads per Trigger execution.".to_owned()
    } else if let Some(remote) = pipeline.row_sources().filter(|source| is_remote(source)).last() {
        format!("{remote} is remote, so threads mostly wait for it. Start at {SUGGESTED_THREADS}.")
    } else {
        "The destination is local, so more threads may be no faster, or slower.".to_owned()
    }
}
