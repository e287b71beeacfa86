//! `heddle check` and `heddle plan`, which read a file and run nothing.

use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use heddle_model::{History, Kind};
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

#[derive(Serialize)]
struct Planned {
    #[serde(flatten)]
    limits: heddle_model::Plan,
    predicted_seconds: Option<f64>,
    /// How many runs the prediction rests on.
    history_runs: u32,
}

pub async fn plan(arguments: Plan) -> Result {
    let (config, _) = load(&arguments.file)?;
    let trigger = &arguments.trigger;
    require(&config, Kind::Triggers, trigger)?;
    let history = match Store::peek(&arguments.data).await? {
        Some(store) => store.history(trigger).await?,
        None => History::default(),
    };
    let planned = Planned {
        limits: heddle_engine::plan(&config, trigger),
        predicted_seconds: heddle_engine::forecast(&config, trigger, &history)
            .map(|forecast| forecast.length.seconds()),
        history_runs: history.runs,
    };
    print(if arguments.json { serde_json::to_string(&planned)? } else { in_words(&planned)? });
    Ok(())
}

fn in_words(planned: &Planned) -> Result<String> {
    let plan = &planned.limits;
    let width = plan.sources.iter().map(|source| source.source.len()).max().unwrap_or(0).max("Data source".len());
    let mut text = format!("{:width$}  Elements  Threads per Trigger execution\n", "Data source");
    for source in &plan.sources {
        let blank = if source.threads_per_trigger.is_none() { " (blank)" } else { "" };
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
    Ok(text)
}
