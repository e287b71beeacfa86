//! `heddle run`: one run through the same engine and store, with no server.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use heddle_engine::{NewRun, Target};
use heddle_model::{Config, ItemError, RerunRequest, Run, RunId, Stop};
use heddle_pipeline::{Environment, Runner};

use super::progress::Progress;
use super::signals::Signals;
use super::{DEFAULT_DATA_DIR, Failure, Result, WhatToRun, advise, load, note, require};
use crate::catalog::Catalog;
use crate::data_dir::DataDir;
use crate::runtime::{Role, Runtime};
use crate::store::{RunFilter, Store, check_age};
use crate::topology::Topology;

const REDRAW: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct RunFile {
    /// The configuration file
    file: PathBuf,
    #[command(flatten)]
    what: WhatToRun,
    /// The folder for the store and the embedded warehouse
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data: PathBuf,
    /// Go on with the last run of the same thing, if a crash left it unfinished
    #[arg(long, conflicts_with_all = ["keep_cursor", "reset_cursor"])]
    resume: bool,
    /// Run only the rows that failed in the last run of the same thing
    #[arg(long, conflicts_with_all = ["resume", "params", "keep_cursor", "reset_cursor"])]
    failed_rows: bool,
}

pub async fn run(arguments: RunFile) -> Result {
    let (mut config, base_dir) = load(&arguments.file)?;
    let (kind, name) = arguments.what.named();
    require(&config, kind, name)?;
    let target = arguments.what.target();
    let request = arguments.what.request();
    let answer = if arguments.failed_rows { Ok(None) } else { request.answer() };
    let cursor_answer = answer.map_err(|_| Failure::Usage(anyhow!("--force needs --reset-cursor or --failed-rows")))?;
    let mut new = NewRun { params: request.params, threads: request.threads, cursor_answer, ..target.clone().into() };
    if let Some(problem) = new.problems(&config).into_iter().find(|problem| problem.is_error()) {
        return Err(Failure::Usage(anyhow!("--{problem}")));
    }
    if let Some((name, _)) = target.pipelines(&config).find(|(_, pipeline)| !pipeline.labels.is_empty()) {
        return Err(Failure::Usage(anyhow!(
            "`{name}` has `labels`, so it needs a server with collectors; use `heddle start`"
        )));
    }
    let data_dir = DataDir::lock(&arguments.data, "heddle run").map_err(Failure::Usage)?;
    check_age(&data_dir.path, None).await.map_err(Failure::Usage)?;
    let store = Store::open(&data_dir.path, None).await.map_err(Failure::Usage)?;
    store.identify_writes(&mut config).await?;
    if arguments.failed_rows {
        new = of_failed_rows(&arguments.what, &store, &config).await?;
    }
    let signals = Signals::catch()?;

    let mut runner = Runner::new(Environment {
        base_dir,
        data_dir: data_dir.path.clone(),
        allow_commands: true,
        allowed_paths: None,
    });
    let mut topology = None;
    if target.pipelines(&config).any(|(_, pipeline)| pipeline.uses_topology()) {
        let opened = topology.insert(Topology::open(&data_dir.path, None).await.map_err(Failure::Usage)?);
        runner = runner.with_topology(Arc::new(opened.clone()));
    }
    let role = Role::Standalone { resume: arguments.resume.then(|| target.clone()) };
    let catalog = Catalog { config: config.into(), ..Catalog::default() };
    let (runtime, _driver) = Runtime::start(role, catalog, None, store.clone(), runner).await?;

    let resumed = runtime.board.borrow().runs_under_way().find(|run| Target::of(run) == target).map(|run| run.id);
    if let (Some(_), Target::Trigger(trigger)) = (resumed, &target) {
        runtime.learn(trigger.clone()).await?;
    }
    let id = match resumed {
        Some(id) => id,
        None => runtime.request_run(new).await?.map_err(|declined| anyhow!("{declined}"))?,
    };
    let (run, item_error) = tokio::select! {
        run = async { with_changes(follow(&runtime, &store, id).await?, topology.as_ref()).await } => run?,
        failure = cancel_on_signal(&runtime, id, signals) => return Err(failure),
    };
    advise(crate::advice::of(run.clone(), &store, runtime.catalog().config.clone()).await.ok());
    if run.error.is_some() && !runtime.catalog().config.notifiers.is_empty() {
        note("No notifier is told of this, since only a server sends alerts");
    }
    runtime.runner.close().await;
    store.close().await;
    if let Some(topology) = topology {
        topology.close().await;
    }
    arguments.what.conclude(&run)?;
    item_error.map_or(Ok(()), |error| Err(anyhow!("DataIn did not apply all changes. {}", error.message).into()))
}

/// Waits for DataIn, and returns the run with what became of its changes, and the first error among them.
async fn with_changes(mut run: Run, topology: Option<&Topology>) -> Result<(Run, Option<ItemError>)> {
    let Some(topology) = topology else { return Ok((run, None)) };
    topology.caught_up().await?;
    run.changes = topology.changes_of(run.id).await?;
    let first_error = topology.log().errors_of_run(run.id, None, 0, 1).await?.items.pop();
    Ok((run, first_error))
}

async fn of_failed_rows(what: &WhatToRun, store: &Store, config: &Config) -> Result<NewRun> {
    let filter = RunFilter { trigger: what.trigger.clone(), pipeline: what.pipeline.clone(), ..RunFilter::default() };
    let last = store.runs(&filter, 0, 1).await?.items.pop();
    let last = last.ok_or_else(|| Failure::Usage(anyhow!("the data folder has no run of the {}", what.target())))?;
    // A run of failed rows that did not get through them has left them where they were.
    let has_own = !store.elements_with_failed_rows(last.id).await?.is_empty();
    let failed_rows = has_own || last.failed_rows_of().is_none();
    let request = RerunRequest { failed_rows, threads: what.threads, ..RerunRequest::default() };
    let new = crate::rerun::plan(last, request, store, config).await?.map_err(|why| Failure::Usage(anyhow!(why)))?;
    match crate::rerun::hazard(&new, store, config).await?.filter(|_| !what.force) {
        Some(why) => Err(Failure::Usage(anyhow!("{why}; to write them all the same, add --force"))),
        None => Ok(new),
    }
}

async fn follow(runtime: &Runtime, store: &Store, id: RunId) -> Result<Run> {
    let (mut board, mut progress, mut seen) = (runtime.board.clone(), Progress::new(), 0);
    loop {
        let (run, changed) = {
            let board = board.borrow_and_update();
            let changed = board.changed_elements(id, std::mem::replace(&mut seen, board.version));
            (
                board.run(id).cloned().context("the run has left the board")?,
                changed.map(|changed| changed.cloned().collect()),
            )
        };
        match changed {
            Some(elements) => progress.show(&run, elements),
            None => {
                progress.show(&run, store.all_elements(id).await?);
                return Ok(run);
            }
        }
        let has_ended = board.wait_for(|board| board.elements(id).is_none());
        if let Ok(ended) = tokio::time::timeout(REDRAW, has_ended).await {
            ended.context("the thread manager failed")?;
        }
    }
}

async fn cancel_on_signal(runtime: &Runtime, id: RunId, mut signals: Signals) -> Failure {
    signals.next().await;
    note("Cancelling; signal again to leave without waiting");
    let runtime = runtime.clone();
    tokio::spawn(async move { runtime.stop_run(id, Stop::Cancel, "Cancelled by a signal".to_owned()).await });
    signals.next().await;
    anyhow!("left before all work had ended").into()
}
