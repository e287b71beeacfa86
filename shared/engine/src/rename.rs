//! Carries what the engine knows of an object over to its new name.

use std::sync::Arc;

use heddle_model::{Config, Kind, Pipeline, Rename, Time};

use crate::Engine;
use crate::run::ActiveRun;

/// Whether the renamed object is this pipeline, or one of its sources.
pub(crate) fn concerns(rename: &Rename, name: &str, pipeline: Option<&Pipeline>, config: &Config) -> bool {
    let mut sources = pipeline.into_iter().flat_map(|own| own.sources());
    rename.is_of(Kind::Pipelines, name) || sources.any(|source| rename.is_of(Kind::Sources, config.resolve(source)))
}

impl Engine {
    /// Why an object cannot be renamed now. Work that is under way would go on storing its progress under the old name.
    pub fn obstacle_to(&self, rename: &Rename) -> Option<String> {
        let backfill = self.backfills.of_trigger(&rename.from).filter(|_| rename.kind == Kind::Triggers);
        let why = backfill
            .map(|id| format!("The trigger `{}` cannot be renamed while backfill {id} is under way", rename.from));
        why.or_else(|| self.obstacle_among(rename, self.runs.values().chain(&self.ended)))
    }

    /// The same for an engine that has only just restored its runs, and is to restore them again after the rename. Only
    /// work that has gone on at a collector is in the way then.
    pub fn obstacle_at_start_to(&self, rename: &Rename) -> Option<String> {
        self.obstacle_among(rename, self.runs.values().filter(|run| run.running().next().is_some()))
    }

    fn obstacle_among<'a>(&self, rename: &Rename, mut runs: impl Iterator<Item = &'a ActiveRun>) -> Option<String> {
        let uses_it = |ActiveRun { run, elements, .. }: &&ActiveRun| {
            let (kind, name) = run.owner();
            rename.is_of(kind, name)
                || elements.iter().any(|element| {
                    rename.is_of(Kind::Sources, &element.source)
                        || concerns(rename, &element.name, self.config.pipeline_of(&element.name), &self.config)
                })
        };
        let why = match self.active_job_using(rename) {
            Some(job) => format!("the job `{job}` is active; stop that first"),
            None => format!("run {} is under way; wait for that, or cancel it", runs.find(uses_it)?.run.id),
        };
        Some(format!("The {} `{}` cannot be renamed while {why}", rename.kind.noun(), rename.from))
    }

    /// [`Self::configure`], for an edit that renames objects, in this order. None may have an
    /// [obstacle](Self::obstacle_to).
    pub fn configure_renamed(&mut self, renames: &[Rename], config: Arc<Config>, now: Time) {
        for rename in renames {
            rename.move_entry(Kind::Triggers, &mut self.histories);
            for history in self.histories.values_mut().map(Arc::make_mut) {
                rename.move_entry(Kind::Pipelines, &mut history.seconds);
                let tables = history.tables_of(&rename.from).filter(|_| rename.kind == Kind::Pipelines);
                for from in Vec::from_iter(tables.cloned()) {
                    let to = from.replacen(&rename.from, &rename.to, 1);
                    Rename { kind: rename.kind, from, to }.move_entry(Kind::Pipelines, &mut history.seconds);
                }
                rename.move_entry(Kind::Sources, &mut history.sources);
                rename.move_entry(Kind::Sources, &mut history.tried);
                rename.move_entry(Kind::Sources, &mut history.tuned);
            }
            self.timetable.iter_mut().for_each(|timetable| timetable.rename(rename));
            self.jobs.rename(rename);
            self.auto.rename(rename);
            self.rates.rename(rename);
            self.governors.rename(rename);
            self.permits.values_mut().for_each(|permit| permit.rename(rename));
        }
        self.configure(config, now);
        if !renames.is_empty() {
            self.recount_permits();
        }
    }
}
