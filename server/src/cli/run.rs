//! `heddle run`: one run through the same engine and store, with no server.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use heddle_engine::{NewRun, Target};
use heddle_model::{Run, RunId, Stop};
use heddle_pipeline::{Environment, Runner};

use super::progress::Progress;
use super::signals::Signals;
use super::{DEFAULT_DATA_DIR, Failure, Result, WhatToRun, load, note, require};
use crate::catalog::Catalog;
use crate::data_dir::DataDir;
use crate::runtime::{Role, Runtime};
use crate::store::Store;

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
    #[arg(long)]
    resume: bool,
}

pub async fn run(arguments: RunFile) -> Result {
    let (config, base_dir) = load(&arguments.file)?;
    let (kind, name) = arguments.what.named();
    require(&config, kind, name)?;
    let target = arguments.what.target();
    let new = NewRun { params: arguments.what.params(), threads: arguments.what.threads, ..target.clone().into() };
    if let Some(problem) = new.problems(&config).into_iter().find(|problem| problem.is_error()) {
        return Err(Failure::Usage(anyhow!("--{problem}")));
    }
    let data_dir = DataDir::lock(&arguments.data, "heddle run").map_err(Failure::Usage)?;
    let store = Store::open(&data_dir.path, None).await.map_err(Failure::Usage)?;
    let signals = Signals::catch()?;

    let runner = Runner::new(Environment {
        base_dir,
        data_dir: data_dir.path.clone(),
        allow_commands: true,
        allowed_paths: None,
    });
    let role = Role::Standalone { resume: arguments.resume.then(|| target.clone()) };
    let catalog = Catalog { config: config.into(), ..Catalog::default() };
    let (runtime, _driver) = Runtime::start(role, catalog, None, store.clone(), runner).await?;

    let resumed = runtime.board.borrow().runs_under_way().find(|run| Target::of(run) == target).map(|run| run.id);
    let id = match resumed {
        Some(id) => id,
        None => runtime.request_run(new).await?.map_err(|declined| anyhow!("{declined}"))?,
    };
    let run = tokio::select! {
        run = follow(&runtime, &store, id) => run?,
        failure = cancel_on_signal(&runtime, id, signals) => return Err(failure),
    };
    runtime.runner.close().await;
    store.close().await;
    arguments.what.conclude(&run)
}

async fn follow(runtime: &Runtime, store: &Store, id: RunId) -> Result<Run> {
    let (mut board, mut progress, mut seen) = (runtime.board.clone(), Progress::new(), 0);
    loop {
        let (run, changed) = {
            let board = board.borrow_and_update();
            let changed = board.elements(id, std::mem::replace(&mut seen, board.version));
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
        let has_ended = board.wait_for(|board| board.elements(id, 0).is_none());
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
