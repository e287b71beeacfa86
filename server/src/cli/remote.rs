//! The commands that talk to a server: `start`, `job`, `status`, `apply` and `export`.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use heddle_model::{Applied, Apply, Frame, GatewayStatus, JobStatus, Run, VersionedConfig};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::client::{Client, Server, refused};
use super::progress::{Progress, printable, threads};
use super::{Failure, Result, WhatToRun, counted, print, report};
use crate::config_file::ConfigFile;

const POLL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    what: WhatToRun,
    /// Follow the run to its end, and exit with its result
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    server: Server,
}

pub async fn start(arguments: Start) -> Result {
    let mut client = Client::new(&arguments.server).await?;
    let (kind, name) = arguments.what.named();
    let path = format!("/{}/{}/runs", kind.table(), utf8_percent_encode(name, NON_ALPHANUMERIC));
    let mut run: Run = client.post(&path, &arguments.what.request()).await?.map_err(refused)?;
    if !arguments.wait {
        return arguments.what.conclude(&run);
    }
    let (mut progress, mut shown) = (Progress::new(), None);
    loop {
        let state = Some((run.elements, run.rows_read));
        let is_new = std::mem::replace(&mut shown, state) != state;
        let [own, of_elements] = ["", "/elements"].map(|part| format!("/runs/{}{part}", run.id));
        let elements = if is_new {
            client.through_failover(async |client| client.get_all(&of_elements).await).await?
        } else {
            Vec::new()
        };
        progress.show(&run, elements);
        if run.status.has_ended() {
            drop(progress);
            super::advise(client.get(&format!("/runs/{}/advice", run.id)).await.ok());
            return arguments.what.conclude(&run);
        }
        tokio::time::sleep(POLL).await;
        run = client.through_failover(async |client| client.get(&own).await).await?;
    }
}

#[derive(Args)]
pub struct OrderJob {
    /// What the job is to do
    #[arg(value_parser = ["start", "stop", "synchronize", "balance", "move"])]
    order: String,
    /// The job's name
    name: String,
    /// Print its status as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

pub async fn order_job(OrderJob { order, name, json, server }: OrderJob) -> Result {
    let path = format!("/jobs/{}/{order}", utf8_percent_encode(&name, NON_ALPHANUMERIC));
    let status: JobStatus = Client::new(&server).await?.post(&path, &()).await?.map_err(refused)?;
    print(if json { serde_json::to_string(&status)? } else { printable(&job_in_words(&name, &status)) });
    Ok(())
}

fn job_in_words(name: &str, job: &JobStatus) -> String {
    let state = format!("{:?} {:?}", job.color, job.status).to_lowercase();
    let warning = job.warning.as_ref().map(|warning| format!("; {warning}")).unwrap_or_default();
    format!("{name}: {state}, {}{warning}", counted(job.instances.len() as u64, "instance"))
}

#[derive(Args)]
pub struct Status {
    /// Print the status as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

pub async fn status(arguments: Status) -> Result {
    let status: Frame = Client::new(&arguments.server).await?.get("/status").await?;
    print(if arguments.json { serde_json::to_string(&status)? } else { printable(&in_words(&status)?) });
    Ok(())
}

fn in_words(status: &Frame) -> Result<String> {
    let under_way: Vec<&Run> = status.runs.iter().filter(|run| !run.status.has_ended()).collect();
    let mut text = format!("{} under way\n", counted(under_way.len() as u64, "run"));
    for run in under_way {
        let (ended, elements) = (run.elements.ended(), counted(run.elements.total, "element"));
        writeln!(
            text,
            "  {} #{} {}: {ended} of {elements} ended, {}",
            run.name(),
            run.id,
            run.status.name(),
            threads(run)
        )?;
        for queue in &run.waiting {
            writeln!(text, "    {} waiting: {}", queue.elements, queue.waiting.message)?;
        }
    }
    writeln!(text, "\nTriggers")?;
    for (name, trigger) in &status.triggers {
        let next = trigger
            .next_firing
            .map_or("no firing scheduled".to_owned(), |time| format!("next at {:.0}", time.timestamp()));
        let last = trigger.last_run.map(|run| format!("; #{} {}", run.id, run.status.name())).unwrap_or_default();
        let overdue = trigger.pending.as_ref().map(|pending| format!("; overdue: {}", pending.waiting.message));
        writeln!(text, "  {name}: {next}{last}{}", overdue.unwrap_or_default())?;
    }
    writeln!(text, "\nData sources")?;
    for (name, source) in &status.sources {
        let cap = source.max_threads.map(|max| format!(" of {max}")).unwrap_or_default();
        writeln!(text, "  {name}: {}{cap} in use, {} waiting", counted(source.in_use, "thread"), source.waiting)?;
    }
    if !status.collectors.is_empty() {
        writeln!(text, "\nCollectors")?;
    }
    for (name, collector) in &status.collectors {
        let memory = collector.memory.map_or("not monitored".to_owned(), |memory| format!("{memory:.0}%"));
        let readings = collector.cpu_load.map_or("offline".to_owned(), |cpu| format!("CPU {cpu:.0}%, memory {memory}"));
        writeln!(text, "  {name}: {readings}, {}", counted(collector.running_pipelines, "pipeline"))?;
    }
    if !status.jobs.is_empty() {
        writeln!(text, "\nJobs")?;
    }
    for (name, job) in &status.jobs {
        writeln!(text, "  {}", job_in_words(name, job))?;
    }
    if let Some(pool) = status.pool.as_ref().filter(|_| !status.gateways.is_empty()) {
        writeln!(text, "\nGateways, on {}", counted(pool.threads, "thread"))?;
    }
    for (name, GatewayStatus { state, queued, active, failed, error, .. }) in &status.gateways {
        let error = error.as_ref().map(|error| format!("; {error}")).unwrap_or_default();
        writeln!(text, "  {name}: {}, {queued} queued, {active} active, {failed} failed{error}", state.name())?;
    }
    Ok(text)
}

#[derive(Args)]
pub struct ApplyFile {
    /// The configuration file
    file: PathBuf,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Delete the objects that have left the file; their data stays
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    server: Server,
}

pub async fn apply(arguments: ApplyFile) -> Result {
    let file = ConfigFile::read(&arguments.file).map_err(Failure::Usage)?;
    // Even a file that is known to be wrong goes to the server, which finds the rest of its errors.
    let dry_run = arguments.dry_run || !file.problems.is_empty();
    let request = Apply { config: file.tables.clone(), dry_run, prune: arguments.prune };
    let applied: Applied = match Client::new(&arguments.server).await?.post("/config/apply", &request).await? {
        Ok(applied) => applied,
        Err(refusal) => {
            report(&file, &[file.problems.clone(), refusal.errors.clone()].concat())?;
            return Err(refused(refusal));
        }
    };
    report(&file, &[file.problems.clone(), applied.warnings].concat())?;

    let would = if dry_run { "would be " } else { "" };
    let changes = [("created", applied.created), ("updated", applied.updated), ("deleted", applied.deleted)];
    let lines = changes.iter().flat_map(|(verb, keys)| keys.iter().map(move |key| format!("{key} {would}{verb}\n")));
    print(Some(lines.collect::<String>()).filter(|lines| !lines.is_empty()).unwrap_or("Nothing to change".to_owned()));
    Ok(())
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    server: Server,
}

pub async fn export(arguments: Export) -> Result {
    let stored: VersionedConfig = Client::new(&arguments.server).await?.get("/config").await?;
    print(toml::to_string(&stored.config)?);
    Ok(())
}
