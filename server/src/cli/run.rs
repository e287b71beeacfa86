//! `heddle run`: one run through the same engine and store, with no server.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use heddle_engine::{NewRun, Target};
use heddle_model::{Config, ItemError, RerunRequest, Run, RunId, RunRequest, Stop};

use super::progress::Progress;
use super::signals::Signals;
use super::standalone::{Standalone, cancel_on_signal};
use super::{DEFAULT_DATA_DIR, Failure, Profile, Result, WhatToRun, advise, conclude, note, require};
use crate::runtime::{Role, Runtime};
use crate::store::{RunFilter, Store};
use crate::topology::Topology;
use crate::trouble::Owed;

const PAGE: usize = 1_000;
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
    /// Run only the rows that failed in the last run of the same thing, or else in an earlier one
    #[arg(long, conflicts_with_all = ["resume", "params", "at", "keep_cursor", "reset_cursor"])]
    failed_rows: bool,
    #[command(flatten)]
    profile: Profile,
}

pub async fn run(arguments: RunFile) -> Result {
    let (config, file) = arguments.profile.load(&arguments.file)?;
    let (kind, name) = arguments.what.named();
    require(&config, kind, name)?;
    let (target, request) = (arguments.what.target(), arguments.what.request());
    if request.force && !request.reset_cursor && !arguments.failed_rows {
        return Err(Failure::Usage(anyhow!("--force needs --reset-cursor or --failed-rows")));
    }
    let (request, wrong) = (RunRequest { force: request.force && request.reset_cursor, ..request }, |problem| {
        Failure::Usage(anyhow!("--{problem}"))
    });
    let mut new = NewRun::requested(target.clone(), request, &config).map_err(wrong)?;
    new.problems(&config)
        .into_iter()
        .find(|problem| problem.is_error())
        .map_or(Ok(()), |problem| Err(wrong(problem)))?;
    let own = Standalone::open("heddle run", &arguments.data, &target, config, &file).await?;
    drop(file);
    if !arguments.resume
        && let Some(problem) = crate::backfill::would_double(&new, &own.store, &own.config).await?
    {
        return Err(wrong(problem));
    }
    if arguments.failed_rows {
        new = of_failed_rows(&arguments.what, &own.store, &own.config).await?;
    }
    let (run, item_error) = execute(&own, new, arguments.resume).await?;
    advise(crate::advice::of(run.clone(), &own.store, own.config.clone()).await.ok());
    for earlier in owed(&arguments.what, &own.store, &own.config).await?.iter().filter(|owed| owed.run.id != run.id) {
        note(format!("{earlier}; --failed-rows runs them again"));
    }
    own.close(run.error.is_some()).await;
    conclude(&run, arguments.what.json)?;
    item_error.map_or(Ok(()), |error| Err(anyhow!("DataIn did not apply all changes. {}", error.message).into()))
}

/// Does a run to its end, and shows how it goes. With `resumes`, an unfinished run of the same thing takes its place.
pub async fn execute(own: &Standalone, new: NewRun, resumes: bool) -> Result<(Run, Option<ItemError>)> {
    let (signals, target) = (Signals::catch()?, new.target.clone());
    let runtime = own.start(Role::Standalone { resume: resumes.then(|| target.clone()) }).await?;
    let resumed = runtime.live_state.borrow().runs_under_way().find(|run| Target::of(run) == target).map(|run| run.id);
    if let (Some(_), Target::Trigger(trigger)) = (resumed, &target) {
        runtime.learn(trigger.clone()).await?;
    }
    let id = match resumed {
        Some(id) => id,
        None => runtime.request_run(new).await?.map_err(|declined| anyhow!("{declined}"))?,
    };
    let stopper = runtime.clone();
    let cancel = async move { stopper.stop_run(id, Stop::Cancel, "Cancelled by a signal".to_owned()).await };
    tokio::select! {
        run = async { with_changes(follow(&runtime, &own.store, id).await?, own.topology.as_ref()).await } => run,
        failure = cancel_on_signal(signals, cancel) => Err(failure),
    }
}

/// Waits for DataIn, and returns the run with what became of its changes, and the first error among them.
async fn with_changes(mut run: Run, topology: Option<&Topology>) -> Result<(Run, Option<ItemError>)> {
    let Some(topology) = topology else { return Ok((run, None)) };
    topology.caught_up().await?;
    run.changes = topology.changes_of(run.id).await?;
    let first_error = topology.log().errors_of_run(run.id, None, 0, 1).await?.items.pop();
    Ok((run, first_error))
}

async fn owed(what: &WhatToRun, store: &Store, config: &Config) -> Result<Vec<Owed>> {
    let target = what.target();
    let is_own = |name: &str| target.pipelines(config).any(|(own, _)| own == name);
    Ok(crate::trouble::owed(is_own, store, config).await?)
}

/// Those of the last run, or else the oldest that are still owed.
async fn of_failed_rows(what: &WhatToRun, store: &Store, config: &Config) -> Result<NewRun> {
    let filter = RunFilter { trigger: what.trigger.clone(), pipeline: what.pipeline.clone(), ..RunFilter::default() };
    let last = store.runs(&filter, 0, 100).await?.items.into_iter().find(|run| !run.verifies());
    // A run of failed rows that did not get through them has left them where they were.
    let has_own = match &last {
        Some(last) => !store.elements_with_failed_rows(last.id).await?.is_empty(),
        None => false,
    };
    let earlier = if has_own { None } else { owed(what, store, config).await?.into_iter().next() };
    let failed_rows = has_own || earlier.is_some() || last.as_ref().is_some_and(|last| last.failed_rows_of().is_none());
    let run = earlier.map(|owed| owed.run).or(last);
    let run = run.ok_or_else(|| Failure::Usage(anyhow!("the data folder has no run of the {}", what.target())))?;
    let request = RerunRequest { failed_rows, threads: what.threads, ..RerunRequest::default() };
    let mut new = crate::rerun::plan(run, request, store, config).await?.map_err(|why| Failure::Usage(anyhow!(why)))?;
    // They may be from a run of the pipeline's trigger.
    if let Some((name, only)) = what.pipeline.as_ref().zip(new.only.as_mut()).filter(|_| new.target != what.target()) {
        only.retain(|own| own == name);
    }
    match crate::rerun::hazard(&new, store, config).await?.filter(|_| !what.force) {
        Some(why) => Err(Failure::Usage(anyhow!("{why}; to write them all the same, add --force"))),
        None => Ok(new),
    }
}

async fn follow(runtime: &Runtime, store: &Store, id: RunId) -> Result<Run> {
    let (mut live_state, mut progress, mut seen) = (runtime.live_state.clone(), Progress::new(), 0);
    loop {
        let (run, changed) = {
            let live_state = live_state.borrow_and_update();
            let changed = live_state.changed_elements(id, std::mem::replace(&mut seen, live_state.version));
            (
                live_state.run(id).cloned().context("the run has left the board")?,
                changed.map(|changed| {
                    changed.map(|(_, element)| element).filter(|one| Progress::shows(one)).cloned().collect()
                }),
            )
        };
        match changed {
            Some(elements) => progress.show(&run, elements),
            None => {
                for offset in (0..u64::from(run.elements.total).max(1)).step_by(PAGE) {
                    progress.show(&run, store.elements(id, offset, PAGE as u64).await?.items);
                }
                return Ok(run);
            }
        }
        let has_ended = live_state.wait_for(|live_state| live_state.elements(id).is_none());
        if let Ok(ended) = tokio::time::timeout(REDRAW, has_ended).await {
            ended.context("the thread manager failed")?;
        }
    }
}
