//! `heddle runs`, `logs` and `failed-rows`, which ask a server or read a data folder.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use heddle_model::{FailedRow, Level, LogLine, Page, Run, RunId, RunStatus, counted};
use serde::de::DeserializeOwned;

use super::client::{Client, Server};
use super::progress::printable;
use super::{DEFAULT_DATA_DIR, Failure, Result, note, print};
use crate::data_dir::DataDir;
use crate::store::{RunFilter, Store};

const POLL: Duration = Duration::from_millis(250);
const PAGE: u64 = Page::<()>::MAX_LIMIT;

#[derive(Args)]
struct Whose {
    /// Read this data folder, also beside a running server [default: heddle-data if it is there and HEDDLE_TOKEN is not set]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

enum History {
    Folder(Store, PathBuf),
    Server(Client),
}

impl History {
    async fn of(Whose { data, server, .. }: &Whose) -> Result<Self> {
        let is_at_hand = |folder: &PathBuf| std::env::var_os("HEDDLE_TOKEN").is_none() && Store::exists_in(folder);
        let Some(folder) = data.clone().or(Some(DEFAULT_DATA_DIR.into()).filter(is_at_hand)) else {
            return Client::new(server).await.map(Self::Server);
        };
        let missing = || anyhow!("{} has no store; one in PostgreSQL is read through its server", folder.display());
        let store = Store::peek(&folder).await.and_then(|store| store.ok_or_else(missing)).map_err(Failure::Usage)?;
        Ok(Self::Folder(store, folder))
    }

    /// `path` and `query` are for a server, and `read` is for a folder.
    async fn ask<T: DeserializeOwned>(
        &mut self,
        path: &str,
        query: &[(&str, Option<String>)],
        read: impl AsyncFnOnce(&Store) -> anyhow::Result<T>,
    ) -> Result<T> {
        let pairs = query.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let path =
            format!("{path}?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish());
        match self {
            Self::Folder(store, _) => Ok(read(store).await?),
            Self::Server(client) => client.get(&path).await,
        }
    }

    async fn run(&mut self, id: RunId) -> Result<Run> {
        let found = self.ask(&format!("/runs/{id}"), &[], async |store| store.run(id).await).await?;
        found.with_context(|| format!("there is no run {id}")).map_err(Failure::Usage)
    }

    /// Whether a run that has not ended is getting anywhere.
    fn is_at_work(&self) -> bool {
        !matches!(self, Self::Folder(_, folder) if !DataDir::is_held(folder))
    }
}

fn paging(element: &Option<String>, offset: u64) -> [(&'static str, Option<String>); 3] {
    [("element", element.clone()), ("offset", Some(offset.to_string())), ("limit", Some(PAGE.to_string()))]
}

#[derive(Args)]
pub struct Runs {
    /// Only those of this trigger
    #[arg(long, value_name = "NAME")]
    trigger: Option<String>,
    /// Only those of this pipeline on its own
    #[arg(long, value_name = "NAME")]
    pipeline: Option<String>,
    /// Only those with this status, such as `failed`
    #[arg(long, value_parser = parse_status)]
    status: Option<RunStatus>,
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=PAGE))]
    limit: u64,
    #[command(flatten)]
    whose: Whose,
}

fn parse_status(text: &str) -> std::result::Result<RunStatus, &'static str> {
    serde_json::from_value(text.to_lowercase().into())
        .or(Err("it must be queued, running, succeeded, failed, aborted or cancelled"))
}

pub async fn runs(Runs { trigger, pipeline, status, limit, whose }: Runs) -> Result {
    let mut history = History::of(&whose).await?;
    let word = status.map(|status| status.name().to_owned());
    let query = [
        ("trigger", trigger.clone()),
        ("pipeline", pipeline.clone()),
        ("status", word),
        ("limit", Some(limit.to_string())),
    ];
    let filter = RunFilter { trigger, pipeline, status, ..RunFilter::default() };
    let runs: Vec<Run> = history.ask("/runs", &query, async |store| store.runs(&filter, 0, limit).await).await?.items;
    if whose.json {
        print(serde_json::to_string(&runs)?);
        return Ok(());
    }
    if runs.is_empty() {
        note("No run matches. An element's runs are under its --trigger");
        return Ok(());
    }
    let width = runs.iter().map(|run| run.name().len()).fold("Name".len(), usize::max);
    print(format!(
        "{:>6}  {:width$}  {:9}  {:20}  {:20}  {:>9}  Rows",
        "Run", "Name", "Status", "Started", "Scheduled", "Seconds"
    ));
    for run in &runs {
        let [started, scheduled] = [run.created_at, run.scheduled_time].map(|time| format!("{:.0}", time.timestamp()));
        let (id, name, status, seconds) = (run.id, run.name(), run.status.name(), run.seconds);
        let failed = if run.rows_failed > 0 { format!(", {} failed", run.rows_failed) } else { String::new() };
        print(format!(
            "{id:>6}  {name:width$}  {status:9}  {started}  {scheduled}  {seconds:>9.1}  {}{failed}",
            run.rows_written
        ));
        run.error.iter().flat_map(|error| error.lines()).for_each(|line| print(format!("        {}", printable(line))));
    }
    if !history.is_at_work() && runs.iter().any(|run| !run.status.has_ended()) {
        note("No process holds this folder, so a run that has not ended was cut off");
    }
    Ok(())
}

#[derive(Args)]
pub struct Logs {
    /// The run's number
    run: RunId,
    /// Only the lines of this element
    #[arg(long, value_name = "NAME")]
    element: Option<String>,
    /// Go on printing until the run has ended
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    whose: Whose,
}

pub async fn logs(Logs { run, element, follow, whose }: Logs) -> Result {
    let (mut history, mut offset) = (History::of(&whose).await?, 0);
    loop {
        // Asked first, so that the lines which follow are all that there will be.
        let is_cut_off = !history.is_at_work();
        let has_ended = history.run(run).await?.status.has_ended();
        let read = async |store: &Store| store.log(run, element.clone(), offset, PAGE).await;
        let page: Page<LogLine> = history.ask(&format!("/runs/{run}/logs"), &paging(&element, offset), read).await?;
        offset += page.items.len() as u64;
        for line in &page.items {
            print(if whose.json { serde_json::to_string(line)? } else { in_words(line) });
        }
        match page.next {
            Some(_) => {}
            None if has_ended || !follow => return Ok(()),
            None if is_cut_off => return Err(anyhow!("run {run} was cut off, and no process holds the folder").into()),
            None => tokio::time::sleep(POLL).await,
        }
    }
}

fn in_words(LogLine { time, level, element, message }: &LogLine) -> String {
    let level = match level {
        Level::Info => "info",
        Level::Warning => "warning",
        Level::Error => "error",
    };
    let element = element.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    printable(&format!("{time} {level:7} {element}{message}"))
}

#[derive(Args)]
pub struct FailedRows {
    /// The run's number
    run: RunId,
    /// Only the rows of this element
    #[arg(long, value_name = "NAME")]
    element: Option<String>,
    #[command(flatten)]
    whose: Whose,
}

pub async fn failed_rows(FailedRows { run, element, whose }: FailedRows) -> Result {
    let (mut history, mut next, mut total) = (History::of(&whose).await?, Some(0), 0);
    history.run(run).await?;
    while let Some(offset) = next {
        let read = async |store: &Store| store.failed_rows(run, element.clone(), offset, PAGE).await;
        let page: Page<FailedRow> =
            history.ask(&format!("/runs/{run}/failed_rows"), &paging(&element, offset), read).await?;
        for row in &page.items {
            let pair = |(name, value): (&String, &Option<String>)| format!("{name}={}", serde_json::json!(value));
            let values = Vec::from_iter(row.columns.iter().zip(&row.values).map(pair)).join(" ");
            let error = row.error.strip_prefix(&format!("row {}: ", row.number)).unwrap_or(&row.error);
            let words = || printable(&format!("{}, row {}: {error}\n  {values}", row.element, row.number));
            print(if whose.json { serde_json::to_string(row)? } else { words() });
        }
        (next, total) = (page.next, page.total);
    }
    note(format!("Run {run} has {}", counted(total, "failed row")));
    Ok(())
}
