//! The command line. Results go to standard output; progress and logs go to standard error.

mod apply;
mod backfill;
mod backup;
mod client;
mod collector;
mod copy;
mod failover;
mod history;
mod inspect;
mod logging;
mod progress;
mod remote;
mod run;
mod schema;
mod serve;
mod signals;
mod standalone;
mod tables;
mod verify;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{Args, CommandFactory, Parser, Subcommand};
use heddle_engine::Target;
use heddle_model::check::did_you_mean;
use heddle_model::{Config, Kind, Params, Problem, Run, RunStatus, Threads, counted};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::logging::note;
use crate::config_file::ConfigFile;

const DEFAULT_DATA_DIR: &str = "heddle-data";

/// Collects and moves data without overloading anything it touches.
#[derive(Parser)]
#[command(
    name = "heddle",
    version,
    after_help = "Exit status: 0 for success, 1 when the work failed, 2 for bad usage or configuration."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How the log on standard error is written
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        env = "HEDDLE_LOG_FORMAT",
        default_value = "text",
        help_heading = "Log"
    )]
    log_format: logging::Format,
}

#[derive(Subcommand)]
enum Command {
    /// Start a server with a sample company and live work
    Demo(serve::Serve),
    /// Start the server
    Serve(serve::Serve),
    /// Copy a database, a table or a file to another, with no configuration
    Copy(copy::Copy),
    /// Do one run from a file, with no server
    Run(run::RunFile),
    /// Compare a pipeline's destination with its origin, value by value
    Verify(verify::Verify),
    /// Start a run on a server
    Start(remote::Start),
    /// Run a trigger for each of its firings on some days, on a server or from a file
    Backfill(backfill::Backfill),
    /// List the latest runs, of a server or a data folder
    Runs(history::Runs),
    /// Print a run's log
    Logs(history::Logs),
    /// Print a run's failed rows
    FailedRows(history::FailedRows),
    /// Start, stop, synchronize, balance or move a job on a server
    Job(remote::OrderJob),
    /// Show what a server is doing
    Status(remote::Status),
    /// Show a trigger's limits and predicted time, or what a pipeline would do with each of its tables; runs nothing
    Plan(inspect::PlanArgs),
    /// Report every error and warning in a file
    Check(inspect::Check),
    /// Apply a file to a server, all or nothing
    Apply(apply::ApplyFile),
    /// Print a server's configuration as TOML, without its secrets
    Export(apply::Export),
    /// Run pipelines on this machine for a server
    Collector(collector::Collector),
    /// Copy a server's store, warehouse and key into a new folder, while it runs
    Backup(backup::Backup),
    /// Fill an empty data folder from a backup
    Restore(backup::Restore),
    /// Print a JSON Schema of the configuration file, for editors
    Schema,
    /// Print the completions for a shell
    Completions {
        /// The shell that is to read them
        shell: clap_complete::Shell,
    },
}

enum Failure {
    /// Bad usage or configuration.
    Usage(anyhow::Error),
    Work(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Work(error.into())
    }
}

type Result<T = ()> = std::result::Result<T, Failure>;

pub fn main() -> ExitCode {
    let Cli { command, log_format } = Cli::parse();
    logging::start(log_format);
    raise_file_limit();
    let done = tokio::runtime::Runtime::new().map_err(Failure::from).and_then(|runtime| {
        let done = runtime.block_on(dispatch(command));
        runtime.shutdown_background();
        done
    });
    let (code, error) = match done {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Work(error)) => (1, error),
        Err(Failure::Usage(error)) => (2, error),
    };
    logging::last_words(&progress::printable(&format!("{error:#}")));
    ExitCode::from(code)
}

/// Each connection is an open file, and the usual soft limit of 1,024 is only there for programs that use `select`.
fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    // macOS refuses more than the second, whatever its hard limit says.
    for wanted in [1 << 16, 10_240] {
        let current = Some(limit.maximum.map_or(wanted, |hard| hard.min(wanted)));
        if limit.current.is_none()
            || current <= limit.current
            || setrlimit(Resource::Nofile, Rlimit { current, ..limit }).is_ok()
        {
            return;
        }
    }
}

async fn dispatch(command: Command) -> Result {
    match command {
        Command::Demo(arguments) => serve::demo(arguments).await,
        Command::Serve(arguments) => serve::serve(arguments).await,
        Command::Copy(arguments) => copy::copy(arguments).await,
        Command::Verify(arguments) => verify::verify(arguments).await,
        Command::Run(arguments) => run::run(arguments).await,
        Command::Start(arguments) => remote::start(arguments).await,
        Command::Backfill(arguments) => backfill::backfill(arguments).await,
        Command::Runs(arguments) => history::runs(arguments).await,
        Command::Logs(arguments) => history::logs(arguments).await,
        Command::FailedRows(arguments) => history::failed_rows(arguments).await,
        Command::Job(arguments) => remote::order_job(arguments).await,
        Command::Status(arguments) => remote::status(arguments).await,
        Command::Plan(arguments) => inspect::plan(arguments).await,
        Command::Check(arguments) => inspect::check(&arguments),
        Command::Apply(arguments) => apply::apply(arguments).await,
        Command::Export(arguments) => apply::export(arguments).await,
        Command::Collector(arguments) => collector::collector(arguments).await,
        Command::Backup(arguments) => backup::backup(arguments).await,
        Command::Restore(arguments) => backup::restore(arguments).await,
        Command::Schema => schema::schema(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "heddle", &mut script);
            print(String::from_utf8(script)?);
            Ok(())
        }
    }
}

/// Writes a result. Unlike `println!`, it does not panic when the reader has gone.
fn print(text: impl AsRef<str>) {
    _ = writeln!(std::io::stdout(), "{}", text.as_ref().trim_end());
}

/// Prints a file's problems, and fails if one is an error.
fn report(file: &ConfigFile, problems: &[Problem]) -> Result {
    note(file.describe(problems));
    match problems.iter().filter(|problem| problem.is_error()).count() as u64 {
        0 => Ok(()),
        errors => Err(Failure::Usage(anyhow!("the configuration has {}", counted(errors, "error")))),
    }
}

#[derive(Args)]
struct Profile {
    /// Lay the file's tables under [profiles.NAME] over the others
    #[arg(long, value_name = "NAME", env = "HEDDLE_PROFILE")]
    profile: Option<String>,
}

impl Profile {
    /// A variable that is set to nothing chooses none.
    fn name(&self) -> Option<&str> {
        self.profile.as_deref().filter(|name| !name.is_empty())
    }

    fn read(&self, path: &Path) -> Result<ConfigFile> {
        ConfigFile::read(path, self.name()).map_err(Failure::Usage)
    }

    /// Also checks it.
    fn load(&self, path: &Path) -> Result<(Config, ConfigFile)> {
        let file = self.read(path)?;
        let checked = file.check();
        report(&file, &checked.problems)?;
        Ok((checked.config, file))
    }
}

fn require(config: &Config, kind: Kind, name: &str) -> Result {
    let known = config.names(kind);
    if known.contains(&name) {
        return Ok(());
    }
    let hint = did_you_mean(name, &known);
    Err(Failure::Usage(anyhow!("the file has no {} `{name}`{hint}", kind.noun())))
}

#[derive(Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("target").required(true).args(["trigger", "pipeline"]))]
struct WhatToRun {
    /// The trigger to run
    #[arg(long, value_name = "NAME")]
    trigger: Option<String>,
    /// The one pipeline to run
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
    /// The Thread Count: how many rows each pipeline works on at once, or `auto`
    #[arg(long, value_name = "N", value_parser = parse_threads)]
    threads: Option<Threads>,
    /// Override one of the pipelines' params; the value is JSON if it can be read as that, else text
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_param)]
    params: Vec<(String, serde_json::Value)>,
    /// The scheduled time, in the trigger's time zone unless it has an offset; a day alone means the first firing on it
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Go on from the saved cursors, although an origin or a destination has changed
    #[arg(long, conflicts_with_all = ["reset_cursor", "force"])]
    keep_cursor: bool,
    /// Read all rows again; a table or file that is appended to also needs --replace or --force
    #[arg(long)]
    reset_cursor: bool,
    /// With --reset-cursor: the rows that the destination has go
    #[arg(long, requires = "reset_cursor", conflicts_with = "force")]
    replace: bool,
    /// Write rows even though the destination may have them already
    #[arg(long)]
    force: bool,
    /// Print the run as JSON
    #[arg(long)]
    json: bool,
}

fn parse_threads(text: &str) -> std::result::Result<Threads, &'static str> {
    let auto = text.trim().eq_ignore_ascii_case("auto").then_some(Threads::Auto);
    auto.or(text.trim().parse().ok().and_then(Threads::new)).ok_or("it must be a whole number of 1 or more, or `auto`")
}

fn parse_param(text: &str) -> std::result::Result<(String, serde_json::Value), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    let param = (name.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into()));
    heddle_model::check::params("params", &[param.clone()].into())
        .pop()
        .map_or(Ok(param), |problem| Err(problem.message))
}

impl WhatToRun {
    fn request(&self) -> heddle_model::RunRequest {
        let Self { threads, keep_cursor, reset_cursor, replace, force, .. } = *self;
        heddle_model::RunRequest {
            threads,
            params: self.params(),
            at: self.at.clone(),
            keep_cursor,
            reset_cursor,
            replace,
            force,
        }
    }

    fn named(&self) -> (Kind, &str) {
        match (&self.trigger, &self.pipeline) {
            (Some(trigger), _) => (Kind::Triggers, trigger),
            (None, pipeline) => (Kind::Pipelines, pipeline.as_deref().unwrap_or_default()),
        }
    }

    fn target(&self) -> Target {
        match self.named() {
            (Kind::Triggers, name) => Target::Trigger(name.to_owned()),
            (_, name) => Target::Pipeline(name.to_owned()),
        }
    }

    fn params(&self) -> Params {
        self.params.iter().cloned().collect()
    }
}

/// Prints the run, and fails if it has ended in any way but success.
fn conclude(run: &Run, as_json: bool) -> Result {
    print(if as_json { serde_json::to_string(run)? } else { progress::summary(run) });
    match (run.status, &run.error) {
        (RunStatus::Queued | RunStatus::Running | RunStatus::Succeeded, _) => Ok(()),
        // Each element's error has been shown as it ended.
        (_, Some(_)) if run.elements.failed > 0 => {
            Err(anyhow!("{} failed", counted(run.elements.failed, "element")).into())
        }
        (_, Some(error)) => Err(anyhow!("{error}").into()),
        (status, None) => Err(anyhow!("the run was {}", status.name()).into()),
    }
}

/// Says which limit cost a run the most time, if any did.
fn advise(advice: Option<heddle_model::Advice>) {
    advice.filter(|advice| advice.limit.is_some()).into_iter().for_each(|advice| note(&advice.message));
}
