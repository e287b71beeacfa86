//! Which elements of a trigger a backfill runs, and when it would do no good.

use crate::{Config, Destination, ElementType, Kind, Pipeline, WriteMode};

impl Config {
    /// Whether a second run for the same time would add the same rows again, to a table, a file or an API.
    pub fn adds_rows(&self, pipeline: &Pipeline) -> bool {
        let adds = |to: &Destination, mode| match self.source_kind(to.source()) {
            Some(crate::SourceKind::Http) => !to.overwrites_by_method(),
            _ => mode == WriteMode::Append,
        };
        let mut writes = pipeline.steps.iter().flat_map(|step| &step.write);
        match &pipeline.task {
            Some(task) => task.only_inserts(),
            None => {
                pipeline.element == ElementType::Dataset && adds(&pipeline.to, pipeline.mode())
                    || writes.any(|to| adds(to, to.incremental_mode()))
            }
        }
    }

    /// Where it adds them, in a spelling that outlasts renames.
    pub fn adds_rows_to(&self, name: &str, pipeline: &Pipeline) -> Option<String> {
        let to =
            pipeline.destination().filter(|_| pipeline.trigger.is_some() || pipeline.from.is_sliced_by_schedule())?;
        let place = to.file().unwrap_or(pipeline.table(name));
        let source = self.id(Kind::Sources, self.resolve(to.source()));
        self.adds_rows(pipeline)
            .then(|| if self.sends(pipeline) { source.to_owned() } else { format!("{source}/{place}") })
    }

    /// Whether it fills one table or file anew with each firing's rows.
    pub fn is_staging(&self, pipeline: &Pipeline) -> bool {
        self.replaces(pipeline)
            && !pipeline.to.file().is_some_and(|file| file.contains("scheduled_"))
            && pipeline.names_schedule()
    }

    /// The staging elements of its trigger whose table or file it names.
    fn stages_of<'a>(&'a self, reader: &'a Pipeline) -> impl Iterator<Item = &'a String> {
        let text = serde_json::json!((&reader.from, &reader.task)).to_string().to_lowercase();
        let is_read = move |(name, stage): &(&String, &Pipeline)| {
            let place = stage.to.file().unwrap_or(stage.table(name));
            self.resolve(stage.to.source()) == self.resolve(reader.source())
                && text.contains(
                    &place.rsplit('.').next().filter(|_| stage.to.file().is_none()).unwrap_or(place).to_lowercase(),
                )
                && !std::ptr::eq(*stage, reader)
                && self.is_staging(stage)
        };
        self.elements(reader.trigger.as_deref().unwrap_or_default()).filter(is_read).map(|(name, _)| name)
    }

    /// Why a backfill leaves an element out, as the rest of a sentence. Others that know no date just run each time.
    pub fn left_out_of_backfills(&self, pipeline: &Pipeline) -> Option<&'static str> {
        if pipeline.from.cursor().is_some() {
            (!pipeline.from.is_sliced_by_schedule())
                .then_some("its cursor chooses its rows, and not the scheduled time")
        } else if pipeline.element == ElementType::Metric && pipeline.mentions("last_measurement_time") {
            Some("it goes on from its last measurement, whatever the scheduled time")
        } else if pipeline.is_dated() {
            None
        } else if pipeline.has_tables() {
            Some("it copies the tables as they are today, whatever the scheduled time")
        } else if pipeline.element == ElementType::Report && pipeline.task.is_none() {
            self.stages_of(pipeline)
                .next()
                .is_none()
                .then_some("it uses no scheduled time, so each snapshot would have today's figures")
        } else {
            ((self.adds_rows(pipeline) || self.sends(pipeline)) && self.stages_of(pipeline).next().is_none())
                .then_some("it uses no scheduled time, so each run would add the same rows")
        }
    }

    /// Why a backfill of several firings is refused.
    pub fn backfill_problem(&self, trigger: &str) -> Option<String> {
        let chosen =
            Vec::from_iter(self.elements(trigger).filter(|(_, one)| self.left_out_of_backfills(one).is_none()));
        if !chosen.iter().any(|(_, pipeline)| pipeline.is_dated()) {
            let why = "no element uses `scheduled_date` or `scheduled_time`, so each run would only repeat or replace the one before";
            return Some(why.to_owned());
        }
        // A staging table may be replaced if something keeps each day's rows. Nobody can tell what a command does.
        let mut kept = std::collections::BTreeSet::new();
        for (name, pipeline) in &chosen {
            match &pipeline.task {
                Some(task) if task.is_command() => kept.extend(self.before(name)),
                Some(task) if task.assertion().is_some() => {}
                _ if self.replaces(pipeline) && !pipeline.names_schedule() => {}
                _ => kept.extend(self.stages_of(pipeline)),
            }
        }
        let (name, pipeline) = chosen.iter().find(|(name, one)| self.is_staging(one) && !kept.contains(name))?;
        let mend = match pipeline.to.file() {
            Some(_) => "put `{{ scheduled_date }}` into the file's name, or append",
            None => "make its `mode` an upsert or an append",
        };
        Some(format!(
            "each run of `{name}` would only replace the one before, and the last would leave an old day there; {mend}"
        ))
    }
}
