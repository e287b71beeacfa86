//! `heddle plan --pipeline`: what a run would do with each table.

use std::path::Path;
use std::sync::Arc;

use anyhow::anyhow;
use heddle_model::{Config, Kind, TableCopy, TablesPlan};
use heddle_runner::{RunSpec, Runner};
use tokio_util::sync::CancellationToken;

use super::progress::printable;
use super::standalone::runner_in;
use super::{Failure, Result, print, require};
use crate::config_file::ConfigFile;
use crate::store::Store;

pub async fn plan_of(runner: &Runner, config: &Arc<Config>, name: &str) -> Result<TablesPlan> {
    let spec = RunSpec::new(name, config.pipelines[name].clone(), config.clone());
    Ok(runner.list_tables(spec, false, None, CancellationToken::new()).await?)
}

pub async fn show_plan(mut config: Config, file: &ConfigFile, name: &str, data: &Path, as_json: bool) -> Result {
    require(&config, Kind::Pipelines, name)?;
    if !config.pipelines[name].has_tables() {
        return Err(Failure::Usage(anyhow!("`{name}` has no `tables`; to see its limits, name its --trigger")));
    }
    // A pipeline that has been renamed knows its tables by its first name.
    if let Some(store) = Store::peek(data).await? {
        let known = store.ids().await?.for_run(config.clone(), &file.renames());
        config.ids = known.map(|(catalog, _)| catalog.config.ids.clone()).unwrap_or_default();
    }
    let runner = runner_in(file, data, None);
    let plan = plan_of(&runner, &Arc::new(config), name).await;
    runner.connectors().close().await;
    let plan = plan?;
    print(if as_json { serde_json::to_string(&plan)? } else { printable(&in_words(&plan)) });
    Ok(())
}

fn in_words(plan: &TablesPlan) -> String {
    let table = |copy: &TableCopy| match &copy.problem {
        Some(problem) => format!("{}\n  Fails: {problem}\n", copy.table),
        None => {
            let (new, omitted) = (if copy.is_new { " (new)" } else { "" }, copy.omitted.iter());
            let omitted = String::from_iter(omitted.map(|one| format!("  Not carried over: {one}\n")));
            format!("{} -> {}{new}\n  {}\n{omitted}", copy.table, copy.target, copy.why)
        }
    };
    let vanished = plan.vanished.iter().map(|copy| format!("{copy}\n  Stays, although the origin no longer has it.\n"));
    let views = plan.views.iter().map(|view| format!("{view}\n  A view, which is copied only if `tables` names it.\n"));
    plan.tables.iter().map(table).chain(vanished).chain(views).collect()
}
