//! Validation. It returns every problem at once, each with the key that it belongs to.

mod decode;
mod destinations;
mod edge;
mod expect;
mod gateways;
mod keys;
mod notifiers;
mod order;
mod pipelines;
mod sources;
mod steps;
mod tables;
mod tasks;
mod threads;
mod topology;
mod triggers;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use decode::decode;
pub use edge::check_labels;
pub(crate) use keys::Check;
pub use pipelines::params;
pub use threads::{MANY_THREADS, SUGGESTED_THREADS, thread_advice, thread_count};
pub use topology::check_relationship_type;

use crate::connectors::Connector;
use crate::{Config, Kind, Params, Pipeline, SourceKind, TOPOLOGY, WAREHOUSE};

/// PostgreSQL cuts longer identifiers short, and a pipeline's name is its table's.
pub const MAX_NAME_CHARS: usize = 63;
/// Past this many problems no more names are suggested, since each suggestion reads every name.
const MAX_SUGGESTIONS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Problem {
    pub severity: Severity,
    /// Dotted, from the top of the file: `sources.sales.url`.
    pub key: String,
    /// Reads on from the key: "is required".
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

impl Problem {
    pub fn error(key: impl Into<String>, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, key: key.into(), message: message.into() }
    }

    pub fn warning(key: impl Into<String>, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(key, message) }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Whether it belongs to this key or to one inside it.
    pub fn is_within(&self, key: &str) -> bool {
        self.key.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.key, self.message)
    }
}

/// A configuration and what is wrong with it. Keys that could not be read are left blank.
#[derive(Clone, Debug, Default)]
pub struct Checked {
    pub config: Config,
    pub problems: Vec<Problem>,
    /// Objects that are there but could not be read. What names them is not at fault.
    unreadable: BTreeSet<String>,
}

impl Checked {
    /// Reads and checks a whole file's tables.
    pub fn tables(tables: &Value) -> Self {
        Self::read(tables).validated()
    }

    /// Reads a file's tables without checking them against one another.
    pub fn read(tables: &Value) -> Self {
        let mut checked = Self::default();
        let Some(tables) = tables.as_object() else {
            checked.problems.push(Problem::error("config", "must be a table"));
            return checked;
        };
        for (table, objects) in tables {
            match (Kind::from_table(table), objects) {
                (None, _) => {
                    checked
                        .problems
                        .push(Problem::error(table, decode::unknown_key(table, &Kind::ALL.map(Kind::table))));
                }
                (Some(Kind::Settings), _) => checked.put(Kind::Settings, "", objects),
                (Some(kind), Value::Object(objects)) => {
                    objects.iter().for_each(|(name, object)| checked.put(kind, name, object));
                }
                (Some(kind), _) => {
                    checked
                        .problems
                        .push(Problem::error(table, format!("must hold tables such as [{}]", kind.key("NAME"))));
                }
            }
        }
        checked
    }

    /// Checks what a configuration would be with one object added or replaced.
    pub fn draft(config: &Config, kind: Kind, name: &str, object: &Value) -> Self {
        let mut checked = Self::from(config.clone());
        checked.put(kind, name, object);
        checked.validated()
    }

    /// Reads one object into the configuration.
    pub fn put(&mut self, kind: Kind, name: &str, object: &Value) {
        let (key, config, problems) = (kind.key(name), &mut self.config, &mut self.problems);
        config.remove(kind, name);
        let name = name.to_owned();
        let read = match kind {
            Kind::Settings => {
                decode(&key, &topology::with_flat_keys(object, problems), problems).map(|read| config.settings = read)
            }
            Kind::Sources => decode(&key, object, problems).map(|read| drop(config.sources.insert(name, read))),
            Kind::Triggers => decode(&key, object, problems).map(|read| drop(config.triggers.insert(name, read))),
            Kind::Pipelines => decode(&key, object, problems).map(|read| drop(config.pipelines.insert(name, read))),
            Kind::Collectors => decode(&key, object, problems).map(|read| drop(config.collectors.insert(name, read))),
            Kind::Jobs => decode(&key, object, problems).map(|read| drop(config.jobs.insert(name, read))),
            Kind::Gateways => decode(&key, object, problems).map(|read| drop(config.gateways.insert(name, read))),
            Kind::CiTypes => decode(&key, object, problems).map(|read| drop(config.ci_types.insert(name, read))),
            Kind::Notifiers => decode(&key, object, problems).map(|read| drop(config.notifiers.insert(name, read))),
        };
        if read.is_none() {
            self.unreadable.insert(key);
        }
    }

    /// Adds the problems of the objects' values, and of how the objects fit together.
    pub fn validated(mut self) -> Self {
        let mut report = Report { config: &self.config, unreadable: &self.unreadable, problems: Vec::new() };
        names(&mut report);
        sources::check(&mut report);
        triggers::check(&mut report);
        pipelines::check(&mut report);
        order::check(&mut report);
        edge::check(&mut report);
        gateways::check(&mut report);
        topology::check(&mut report);
        notifiers::check(&mut report);

        // A key that could not be read was left blank, and is not also "required".
        let unread: BTreeSet<&str> = self.problems.iter().map(|problem| problem.key.as_str()).collect();
        let follows =
            |key: &str| unread.contains(key) || key.match_indices('.').any(|(dot, _)| unread.contains(&key[..dot]));
        // Nor is a step empty because its one key was misspelt.
        let is_emptied_step =
            |key: &str| key.contains(".steps.") && self.problems.iter().any(|unread| unread.is_within(key));
        let is_fresh = |problem: &Problem| !follows(&problem.key) && !is_emptied_step(&problem.key);
        let fresh: Vec<Problem> = report.problems.into_iter().filter(is_fresh).collect();
        self.problems.extend(fresh);
        self
    }

    pub fn has_errors(&self) -> bool {
        self.problems.iter().any(Problem::is_error)
    }
}

impl From<Config> for Checked {
    fn from(config: Config) -> Self {
        Self { config, ..Self::default() }
    }
}

struct Report<'a> {
    config: &'a Config,
    unreadable: &'a BTreeSet<String>,
    problems: Vec<Problem>,
}

impl Report<'_> {
    fn error(&mut self, object: &str, key: &str, message: impl Into<String>) {
        self.problems.push(Problem::error(format!("{object}.{key}"), message));
    }

    fn warning(&mut self, object: &str, key: &str, message: impl Into<String>) {
        self.problems.push(Problem::warning(format!("{object}.{key}"), message));
    }

    /// Reports a key that names an object which does not exist.
    fn reference(&mut self, object: &str, key: &str, kind: Kind, name: &str) {
        let exists = match kind {
            Kind::Settings => true,
            Kind::Sources => name == WAREHOUSE || self.config.sources.contains_key(name),
            Kind::Triggers => self.config.triggers.contains_key(name),
            Kind::Pipelines => self.config.pipelines.contains_key(name),
            Kind::Collectors => self.config.collectors.contains_key(name),
            Kind::Jobs => self.config.jobs.contains_key(name),
            Kind::Gateways => self.config.gateways.contains_key(name),
            Kind::CiTypes => self.config.ci_types.contains_key(name),
            Kind::Notifiers => self.config.notifiers.contains_key(name),
        };
        if name.is_empty() {
            self.error(object, key, "is required");
        } else if kind == Kind::Sources && name == TOPOLOGY {
            self.error(object, key, "cannot be the topology, which only a pipeline's `from` and `to` can name");
        } else if !exists && !self.unreadable.contains(&kind.key(name)) {
            let mut known = if self.problems.len() < MAX_SUGGESTIONS { self.config.names(kind) } else { Vec::new() };
            known.extend([WAREHOUSE, TOPOLOGY].into_iter().filter(|_| kind == Kind::Sources));
            let hint = did_you_mean(name, &known);
            self.error(object, key, format!("names `{name}`, but there is no such {}{hint}", kind.noun()));
        }
    }
}

/// The error for a `source` that cannot do what is asked of it. It names the kinds that can.
fn wrong_kind(can: impl Fn(&Connector) -> bool) -> String {
    let kinds = SourceKind::ALL.iter().filter(|kind| can(kind.connector())).map(|kind| kind.name());
    format!("must name a source of one of the kinds {}", Vec::from_iter(kinds).join(", "))
}

/// The known word that a misspelt one most likely stands for.
pub fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word: String = word.chars().take(2 * MAX_NAME_CHARS).flat_map(char::to_lowercase).collect();
    let likeness = |known: &str| strsim::jaro_winkler(&word, &known.to_lowercase());
    let (best, score) = known.iter().map(|known| (*known, likeness(known))).max_by(|a, b| a.1.total_cmp(&b.1))?;
    (score > 0.7).then_some(best)
}

/// A backfill with a misspelt name would run with the usual value, and succeed.
pub fn unused_params<'a>(params: &Params, pipelines: impl Iterator<Item = &'a Pipeline>) -> Vec<Problem> {
    let pipelines = Vec::from_iter(pipelines);
    let texts =
        Vec::from_iter(pipelines.iter().map(|pipeline| serde_json::json!(pipeline).to_string().replace("\\n", " ")));
    let words =
        BTreeSet::from_iter(texts.iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_')));
    let declared = Vec::from_iter(pipelines.iter().flat_map(|pipeline| pipeline.params.keys()).map(String::as_str));
    let is_used =
        |name: &str| if name == crate::SCHEDULED_DATE { declared.contains(&name) } else { words.contains(name) };
    let unused = params.keys().filter(|name| !pipelines.is_empty() && !is_used(name));
    let problem = |name: &String| {
        Problem::error(
            format!("params.{name}"),
            match name.as_str() {
                crate::SCHEDULED_DATE => "is no param of this run; set the scheduled time with `at`".to_owned(),
                _ => format!("is used by nothing in this run{}", did_you_mean(name, &declared)),
            },
        )
    };
    unused.map(problem).collect()
}

/// The end of a message, which is empty if nothing is near.
pub fn did_you_mean(word: &str, known: &[&str]) -> String {
    nearest(word, known).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
}

fn names(report: &mut Report<'_>) {
    for kind in Kind::ALL.into_iter().filter(|kind| *kind != Kind::Settings) {
        let mut seen = BTreeMap::new();
        for name in report.config.names(kind) {
            let folded = name.to_ascii_lowercase();
            let mut refuse =
                |name: &str, message: String| report.problems.push(Problem::error(kind.key(name), message));
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
                refuse(name, "needs a name of letters (a to z), digits, `_` and `-`".to_owned());
            } else if name.len() > MAX_NAME_CHARS {
                refuse(name, format!("needs a name of at most {MAX_NAME_CHARS} characters"));
            } else if kind == Kind::Sources && [WAREHOUSE, TOPOLOGY].contains(&folded.as_str()) {
                refuse(name, "has the name of a built-in source".to_owned());
            } else if let Some(twin) = seen.insert(folded, name) {
                refuse(name, format!("differs from `{twin}` only in letter case"));
                refuse(twin, format!("differs from `{name}` only in letter case"));
            }
        }
    }
}
