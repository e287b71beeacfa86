//! `heddle check` and `heddle plan`, which read a file and run nothing.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use heddle_engine::WhatIf;
use heddle_model::{Config, History, Kind, Problem, Suggestion};
use heddle_runner::expand;
use serde::Serialize;
use serde_json::Value;

use super::{DEFAULT_DATA_DIR, Profile, Result, counted, note, print, report, require};
use crate::store::Store;

#[derive(Args)]
pub struct Check {
    /// The configuration file
    file: PathBuf,
    #[command(flatten)]
    profile: Profile,
}

/// A warning for each variable that is not set here. They may well be where the work runs.
fn unset_variables(config: &Config) -> Vec<Problem> {
    fn find(key: String, value: &Value, problems: &mut Vec<Problem>) {
        let names = BTreeSet::from_iter(expand::variables(value.as_str().unwrap_or_default()));
        let unset = names.into_iter().filter(|name| std::env::var_os(name).is_none());
        problems
            .extend(unset.map(|name| Problem::warning(&key, format!("reads the variable {name}, which is not set"))));
        value
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, inner)| find(format!("{key}.{name}"), inner, problems));
    }
    let mut problems = Vec::new();
    for (kind, inner) in [(Kind::Sources, ""), (Kind::Notifiers, ""), (Kind::Pipelines, ".task.env")] {
        for name in config.names(kind) {
            let object = config.object(kind, name).unwrap_or_default();
            find(
                kind.key(name) + inner,
                object.pointer(&inner.replace('.', "/")).unwrap_or(&Value::Null),
                &mut problems,
            );
        }
    }
    problems
}

pub fn check(arguments: &Check) -> Result {
    let (config, file) = arguments.profile.load(&arguments.file)?;
    report(&file, &unset_variables(&config))?;
    for name in file.profile_names().into_iter().filter(|_| arguments.profile.name().is_none()) {
        let mut with_it = file.clone();
        with_it.choose(name)?;
        let errors = Vec::from_iter(with_it.check().problems.into_iter().filter(Problem::is_error));
        note(if errors.is_empty() { String::new() } else { format!("With the profile `{name}`:") });
        report(&with_it, &errors)?;
    }
    let count = |kind: Kind| counted(config.names(kind).len() as u64, kind.noun());
    let [sources, triggers, pipelines] = [Kind::Sources, Kind::Triggers, Kind::Pipelines].map(count);
    print(format!("{} is valid: {sources}, {triggers}, {pipelines}", arguments.file.display()));
    Ok(())
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("target").required(true).args(["trigger", "pipeline"]))]
pub struct PlanArgs {
    /// The configuration file
    file: PathBuf,
    #[arg(long, value_name = "NAME")]
    trigger: Option<String>,
    /// A pipeline with `tables`, whose databases are asked which they have
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
    /// The folder whose earlier runs the prediction rests on
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data: PathBuf,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    profile: Profile,
}

#[derive(Default, Serialize)]
struct Planned {
    #[serde(flatten)]
    limits: heddle_model::ThreadPlan,
    predicted_seconds: Option<f64>,
    /// How many runs the prediction rests on.
    history_runs: u32,
    /// The sources that would be under a load that no run has tried.
    extrapolated: Vec<String>,
    /// The sources that have been seen to slow down under load.
    slows_down: Vec<String>,
    /// Which limit costs a run the most time, or else which threads can be saved.
    advice: Option<String>,
    /// The changes that it names.
    suggestion: Option<Suggestion>,
}

pub async fn plan(arguments: PlanArgs) -> Result {
    let (config, file) = arguments.profile.load(&arguments.file)?;
    let Some(trigger) = &arguments.trigger else {
        let name = arguments.pipeline.unwrap_or_default();
        return super::tables::show_plan(config, &file, &name, &arguments.data, arguments.json).await;
    };
    require(&config, Kind::Triggers, trigger)?;
    let history = match Store::peek(&arguments.data).await? {
        Some(store) => store.history(trigger).await?,
        None => History::default(),
    };
    let mut limits = heddle_engine::plan(&config, trigger);
    heddle_engine::retune(&mut limits, &history.tuned);
    let mut planned = Planned { limits, history_runs: history.runs, ..Planned::default() };
    if let Some(model) = WhatIf::new(&config, trigger, &history) {
        let limits = model.limits(&config, crate::now());
        let prediction = model.predict(&limits);
        (planned.predicted_seconds, planned.extrapolated) =
            (Some(prediction.length.seconds()), prediction.extrapolated);
        planned.slows_down = model.slowdowns().map(|(source, _)| source.to_owned()).collect();
        let advice = model.advise(&limits, &model.smallest(&limits));
        (planned.advice, planned.suggestion) =
            advice.map_or((None, None), |advice| (Some(advice.message), advice.suggestion));
    }
    print(if arguments.json { serde_json::to_string(&planned)? } else { in_words(&planned)? });
    Ok(())
}

fn in_words(planned: &Planned) -> Result<String> {
    let plan = &planned.limits;
    let width = plan.sources.iter().map(|source| source.source.len()).max().unwrap_or(0).max("Data source".len());
    let mut text = format!("{:width$}  Elements  Threads per Trigger execution\n", "Data source");
    for source in &plan.sources {
        let blank = if source.threads_per_trigger.is_none() {
            " (blank)"
        } else if source.auto {
            " (auto)"
        } else {
            ""
        };
        let cap = source.max_threads.filter(|cap| *cap < source.threads());
        let cap = cap.map(|cap| format!(", but its Max Threads is {cap}")).unwrap_or_default();
        writeln!(text, "{:width$}  {:<8}  {}{blank}{cap}", source.source, source.elements, source.threads())?;
    }
    let (total, threads) = (plan.total, counted(plan.threads, "thread"));
    match plan.max {
        None => writeln!(text, "\nTotal is {total} and Max is blank, so a run may use {threads}."),
        Some(max) if plan.standby > 0 => {
            writeln!(
                text,
                "\nTotal {total} is above Max {max}, so a run may use {threads}, with {} on standby.",
                plan.standby
            )
        }
        Some(max) => writeln!(text, "\nTotal {total} is within Max {max}, so the sources are the limit: {threads}."),
    }?;
    match planned.predicted_seconds {
        Some(seconds) => write!(text, "Predicted time: {seconds:.1} s, from {}.", counted(planned.history_runs, "run")),
        None => write!(text, "No time is predicted, since the data folder holds no run of this trigger."),
    }?;
    if !planned.extrapolated.is_empty() {
        write!(text, " That is extrapolated: no run has tried such a load on {}.", planned.extrapolated.join(", "))?;
    }
    for source in &planned.slows_down {
        write!(text, "\n{source} slows down under load, and the prediction counts on that.")?;
    }
    if let Some(advice) = &planned.advice {
        write!(text, "\n{advice}")?;
    }
    Ok(text)
}
