//! The configuration: what the file's tables, the API's objects and the app's forms all hold.

mod after;
mod destination;
mod edge;
mod expect;
mod gateway;
mod health;
mod identity;
mod kind;
mod limits;
mod notifier;
mod origin;
mod pipeline;
mod settings;
mod source;
mod step;
mod tables;
mod task;
mod topology;
mod trigger;
mod window;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use after::*;
pub use destination::*;
pub use edge::*;
pub use expect::*;
pub use gateway::*;
pub use health::*;
pub use identity::*;
pub use kind::*;
pub use limits::*;
pub use notifier::*;
pub use origin::*;
pub use pipeline::*;
pub use settings::*;
pub use source::*;
pub use step::*;
pub use tables::*;
pub use task::*;
pub use topology::*;
pub use trigger::*;
pub use window::*;
pub use writes::*;

use crate::{SourceKind, Span, Time, WriteMode, Zone};

/// The built-in source in which collected data lands.
pub const WAREHOUSE: &str = "warehouse";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(skip_serializing_if = "is_default")]
    pub settings: Settings,
    #[serde(skip_serializing_if = "is_default")]
    pub sources: BTreeMap<String, Source>,
    #[serde(skip_serializing_if = "is_default")]
    pub triggers: BTreeMap<String, Trigger>,
    #[serde(skip_serializing_if = "is_default")]
    pub pipelines: BTreeMap<String, Pipeline>,
    #[serde(skip_serializing_if = "is_default")]
    pub collectors: BTreeMap<String, Collector>,
    #[serde(skip_serializing_if = "is_default")]
    pub jobs: BTreeMap<String, Job>,
    #[serde(skip_serializing_if = "is_default")]
    pub gateways: BTreeMap<String, Gateway>,
    #[serde(skip_serializing_if = "is_default")]
    pub ci_types: BTreeMap<String, CiType>,
    #[serde(skip_serializing_if = "is_default")]
    pub notifiers: BTreeMap<String, Notifier>,
    /// Not written by users: whoever stores the configuration keeps it up to date.
    #[serde(skip)]
    pub writes: KnownWrites,
    /// Nor are these.
    #[serde(skip)]
    pub ids: ObjectIds,
    /// In the browser: the time zones of the sources, by name.
    #[serde(skip)]
    pub zones: BTreeMap<String, Zone>,
}

impl Config {
    pub fn names(&self, kind: Kind) -> Vec<&str> {
        match kind {
            Kind::Settings => vec![""],
            Kind::Sources => self.sources.keys().map(String::as_str).collect(),
            Kind::Triggers => self.triggers.keys().map(String::as_str).collect(),
            Kind::Pipelines => self.pipelines.keys().map(String::as_str).collect(),
            Kind::Collectors => self.collectors.keys().map(String::as_str).collect(),
            Kind::Jobs => self.jobs.keys().map(String::as_str).collect(),
            Kind::Gateways => self.gateways.keys().map(String::as_str).collect(),
            Kind::CiTypes => self.ci_types.keys().map(String::as_str).collect(),
            Kind::Notifiers => self.notifiers.keys().map(String::as_str).collect(),
        }
    }

    /// One object as JSON, without its blank keys.
    pub fn object(&self, kind: Kind, name: &str) -> Option<Value> {
        match kind {
            Kind::Settings => serde_json::to_value(&self.settings),
            Kind::Sources => serde_json::to_value(self.sources.get(name)?),
            Kind::Triggers => serde_json::to_value(self.triggers.get(name)?),
            Kind::Pipelines => serde_json::to_value(self.pipelines.get(name)?),
            Kind::Collectors => serde_json::to_value(self.collectors.get(name)?),
            Kind::Jobs => serde_json::to_value(self.jobs.get(name)?),
            Kind::Gateways => serde_json::to_value(self.gateways.get(name)?),
            Kind::CiTypes => serde_json::to_value(self.ci_types.get(name)?),
            Kind::Notifiers => serde_json::to_value(self.notifiers.get(name)?),
        }
        .ok()
    }

    pub fn remove(&mut self, kind: Kind, name: &str) {
        match kind {
            Kind::Settings => self.settings = Settings::default(),
            Kind::Sources => drop(self.sources.remove(name)),
            Kind::Triggers => drop(self.triggers.remove(name)),
            Kind::Pipelines => drop(self.pipelines.remove(name)),
            Kind::Collectors => drop(self.collectors.remove(name)),
            Kind::Jobs => drop(self.jobs.remove(name)),
            Kind::Gateways => drop(self.gateways.remove(name)),
            Kind::CiTypes => drop(self.ci_types.remove(name)),
            Kind::Notifiers => drop(self.notifiers.remove(name)),
        }
    }

    /// The source that a name stands for: `warehouse` is another name for the one that the settings choose.
    pub fn resolve<'a>(&'a self, source: &'a str) -> &'a str {
        match &self.settings.warehouse {
            Some(chosen) if source == WAREHOUSE => chosen,
            _ => source,
        }
    }

    pub fn source_kind(&self, source: &str) -> Option<SourceKind> {
        match self.resolve(source) {
            WAREHOUSE => Some(SourceKind::Sqlite),
            name => self.sources.get(name).map(|source| source.kind),
        }
    }

    /// A source's Threads per Trigger execution as it is stored, where `None` is blank.
    pub fn threads_per_trigger(&self, source: &str) -> Option<Threads> {
        match self.resolve(source) {
            WAREHOUSE => self.settings.warehouse_threads_per_trigger,
            name => self.sources.get(name)?.threads_per_trigger,
        }
    }

    /// The most threads that a source has at any time of the week.
    pub fn max_threads(&self, source: &str) -> Option<u32> {
        self.sources.get(self.resolve(source))?.most_threads()
    }

    /// A source's windows from a time on, if it has any.
    pub fn limit_schedule(&self, source: &str, from: Time) -> Option<LimitSchedule> {
        let source = self.sources.get(self.resolve(source)).filter(|source| !source.windows.is_empty())?;
        Some(LimitSchedule { week: Week::of(&source.windows), zone: self.zone(source.timezone.as_deref(), from) })
    }

    /// The sources, by resolved name, of which each row thread holds one thread.
    pub fn row_sources<'a>(&'a self, pipeline: &'a Pipeline) -> BTreeSet<&'a str> {
        pipeline.thread_sources().map(|source| self.resolve(source)).collect()
    }

    /// The threads that a pipeline needs of each source in order to start: its origin's, and its first row thread's.
    /// A streaming one borrows all of its threads, while it has rows.
    pub fn threads_needed<'a>(&'a self, pipeline: &'a Pipeline) -> BTreeMap<&'a str, u32> {
        if pipeline.is_streaming() {
            return BTreeMap::new();
        }
        let mut needed = BTreeMap::from([(self.resolve(pipeline.source()), 1)]);
        let of_rows = BTreeSet::from_iter(pipeline.row_sources().map(|source| self.resolve(source)));
        of_rows.into_iter().for_each(|source| *needed.entry(source).or_default() += 1);
        needed
    }

    /// The row sources whose threads the server lends to a collector.
    pub fn lent_sources(&self, pipeline: &Pipeline) -> Vec<String> {
        let is_lent = |source: &&str| !self.is_local(source) && *source != self.resolve(WAREHOUSE);
        self.row_sources(pipeline).into_iter().filter(is_lent).map(str::to_owned).collect()
    }

    /// Whether each machine has a source of this name for itself, with limits of its own.
    pub fn is_local(&self, source: &str) -> bool {
        let is_warehouse = self.resolve(source) == self.resolve(WAREHOUSE);
        !is_warehouse && self.sources.get(source).is_none_or(|source| !source.kind.is_remote())
    }

    /// How many row threads a run of the pipeline has, given the Thread Count that was asked for.
    pub fn row_threads(&self, pipeline: &Pipeline, asked: Option<Threads>) -> Threads {
        let chosen = asked.or(pipeline.threads).or(self.settings.row_threads);
        chosen.filter(|_| !pipeline.ordered).unwrap_or(Threads::ONE)
    }

    /// Whether its rows go to an API.
    pub fn sends(&self, pipeline: &Pipeline) -> bool {
        self.source_kind(pipeline.to.source()) == Some(SourceKind::Http)
    }

    /// Whether each run takes the place of all rows of a table or a file.
    pub fn replaces(&self, pipeline: &Pipeline) -> bool {
        let is_whole = match pipeline.element {
            ElementType::Dataset => pipeline.mode() == WriteMode::Replace,
            ElementType::Calendar => true,
            ElementType::Metric | ElementType::Report => false,
        };
        is_whole && pipeline.task.is_none() && !self.sends(pipeline)
    }

    /// Whether two runs at once would spoil each other's result.
    pub fn runs_alone(&self, pipeline: &Pipeline) -> bool {
        pipeline.from.cursor().is_some()
            || pipeline.is_streaming()
            || pipeline.task.is_some()
            || pipeline.has_tables()
            // A server has no locks by which runs could take different files.
            || pipeline.from.has_archive() && self.source_kind(&pipeline.from.source).is_some_and(SourceKind::is_remote)
            || match self.source_kind(pipeline.to.source()) {
                Some(SourceKind::Http) => false,
                Some(kind) if kind.has_files() => true,
                _ => pipeline.element != ElementType::Dataset || pipeline.mode() == WriteMode::Replace,
            }
    }

    /// The time zone in which a pipeline's scheduled time has its day. Blank: UTC.
    pub fn timezone_of(&self, pipeline: &Pipeline) -> Option<&str> {
        self.triggers.get(pipeline.trigger.as_ref()?)?.timezone.as_deref()
    }

    /// Whether an object decides which command runs, or on which machines.
    pub fn runs_command(&self, kind: Kind, name: &str) -> bool {
        match kind {
            Kind::Pipelines => (self.pipelines.get(name))
                .is_some_and(|pipeline| self.source_kind(pipeline.source()) == Some(SourceKind::Command)),
            Kind::Jobs => self.jobs.get(name).is_some_and(|job| self.runs_command(Kind::Pipelines, &job.pipeline)),
            _ => false,
        }
    }

    /// The pipelines that a trigger collects, in name order.
    pub fn elements<'a>(&'a self, trigger: &'a str) -> impl Iterator<Item = (&'a String, &'a Pipeline)> {
        self.pipelines.iter().filter(move |(_, pipeline)| pipeline.trigger.as_deref() == Some(trigger))
    }

    /// The objects that name this one, and so keep it from being deleted.
    pub fn users(&self, kind: Kind, name: &str) -> Vec<(Kind, &str)> {
        let listed = |names: &[String]| names.iter().any(|listed| listed == name);
        let settings = kind == Kind::Sources && self.settings.warehouse.as_deref() == Some(name);
        let triggers = self.triggers.iter().filter(|(_, trigger)| match kind {
            Kind::Sources => trigger.when.as_ref().is_some_and(|when| when.source == name),
            Kind::Triggers => listed(&trigger.after),
            _ => false,
        });
        let pipelines = self.pipelines.iter().filter(|(_, pipeline)| match kind {
            Kind::Sources => pipeline.sources().any(|source| source == name),
            Kind::Triggers => pipeline.trigger.as_deref() == Some(name),
            Kind::Pipelines => listed(&pipeline.after) || pipeline.calendar.as_deref() == Some(name),
            Kind::CiTypes => pipeline.ci_types().any(|kind| kind == name),
            _ => false,
        });
        let jobs = self.jobs.iter().filter(|(_, job)| kind == Kind::Pipelines && job.pipeline == name);
        let gateways = self.gateways.iter().filter(|(_, gateway)| match kind {
            Kind::Sources => gateway.from.source == name,
            Kind::Pipelines => gateway.pipeline == name,
            _ => false,
        });
        let inner = self.ci_types.iter().filter(|(_, rules)| {
            kind == Kind::CiTypes && rules.within.as_ref().is_some_and(|within| within.kind == name)
        });
        (settings.then_some((Kind::Settings, "")).into_iter())
            .chain(triggers.map(|(user, _)| (Kind::Triggers, user.as_str())))
            .chain(pipelines.map(|(user, _)| (Kind::Pipelines, user.as_str())))
            .chain(jobs.map(|(user, _)| (Kind::Jobs, user.as_str())))
            .chain(gateways.map(|(user, _)| (Kind::Gateways, user.as_str())))
            .chain(inner.map(|(user, _)| (Kind::CiTypes, user.as_str())))
            .collect()
    }
}

/// Blank keys are left out when an object is written, so blank stays blank.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
