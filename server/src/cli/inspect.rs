//! `heddle check` and `heddle plan`, which read a file and run nothing.

use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use heddle_engine::WhatIf;
use heddle_model::{History, Kind, Suggestion};
use serde::Serialize;

use super::{DEFAULT_DATA_DIR, Result, counted, load, print, require};
use crate::store::Store;

#[derive(Args)]
pub struct Check {
    /// The configuration file
    file: PathBuf,
}

pub fn check(arguments: &Check) -> Result {
    let (config, _) = load(&arguments.file)?;
    let count = |kind: Kind| counted(config.names(kind).len() as u64, kind.noun());
    let [sources, triggers, pipelines] = [Kind::Sources, Kind::Triggers, Kind::Pipelines].map(count);
    print(format!("{} is valid: {sources}, {triggers}, {pipelines}", arguments.file.display()));
    Ok(())
}

#[derive(Args)]
pub struct Plan {
    /// The configuration file
    file: PathBuf,
    #[arg(long, value_name = "NAME")]
    trigger: String,
    /// The folder whose earlier runs the prediction rests on
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data: PathBuf,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Planned {
    #[serde(flatten)]
    limits: heddle_model::Plan,
    predicted_seconds: Option<f64>,
    /// How many runs the prediction rests on.
    history_runs: u32,
    /// The sources that would be under a load that no run has tried.
    extrapolated: Vec<String>,
    /// The sources that have been seen to slow down under load.
    slows_down: Vec<String>,
    /// The smallest limits that come within 5% of the best time, unless these are such.
    suggestion: Option<Suggestion>,
}

pub async fn plan(arguments: Plan) -> Result {
    let (config, _) = load(&arguments.file)?;
    let trigger = &arguments.trigger;
    require(&config, Kind::Triggers, trigger)?;
    let history = match Store::peek(&arguments.data).await? {
        Some(store) => store.history(trigger).await?,
        None => History::default(),
    };
    let mut limits = heddle_engine::plan(&config, trigger);
    heddle_engine::retune(&mut limits, &history.tuned);
    let mut planned = Planned { limits, history_runs: history.runs, ..Planned::default() };
    if let Some(model) = WhatIf::new(&config, trigger, &history) {
        let limits = model.limits(&config);
        let prediction = model.predict(&limits);
        (planned.predicted_seconds, planned.extrapolated) =
            (Some(prediction.length.seconds()), prediction.extrapolated);
        planned.slows_down = model.slowdowns().map(|(source, _)| source.to_owned()).collect();
        planned.suggestion = model.suggest(&limits, &model.smallest(&limits));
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
    let untried = |sources: &[String]| match sources {
        [] => String::new(),
        sources => format!(" That is extrapolated: no run has tried such a load on {}.", sources.join(", ")),
    };
    text += &untried(&planned.extrapolated);
    for source in &planned.slows_down {
        write!(text, "\n{source} slows down under load, and the prediction counts on that.")?;
    }
    if let Some(better) = &planned.suggestion {
        let (changes, seconds, caveat) = (better.in_words(), better.predicted_seconds, untried(&better.extrapolated));
        write!(text, "\nThe smallest limits within 5% of the best time: {changes}, for {seconds:.1} s.{caveat}")?;
    }
    Ok(text)
}
