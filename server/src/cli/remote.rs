//! The commands that talk to a server: `start`, `job` and `status`.

use std::fmt::Write;
use std::time::Duration;

use clap::Args;
use heddle_model::{Frame, GatewayStatus, JobStatus, Run};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::client::{Client, Server, refused};
use super::progress::{Progress, printable, threads};
use super::{Result, WhatToRun, counted, print};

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
        return super::conclude(&run, arguments.what.json);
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
            return super::conclude(&run, arguments.what.json);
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
    let mut text = String::new();
    for trouble in status.troubles.values().flatten() {
        let seen = trouble.acknowledged.as_ref().map(|by| format!(", acknowledged by {}", by.user)).unwrap_or_default();
        let run = trouble.run.map(|run| format!(" in run {run}")).unwrap_or_default();
        let (event, since) = (trouble.event.name(), trouble.since.timestamp());
        writeln!(text, "{} {}: {event}{run}, since {since:.0}{seen}", trouble.kind.noun(), trouble.name)?;
        writeln!(text, "  {}\n  {}\n", trouble.cause, trouble.remedy)?;
    }
    writeln!(text, "{} under way", counted(under_way.len() as u64, "run"))?;
    for run in under_way {
        let (ended, elements) = (run.elements.ended(), counted(run.elements.total, "element"));
        writeln!(
            text,
            "  {} #{} {}{}: {ended} of {elements} ended, {}",
            run.name(),
            run.id,
            run.status.name(),
            run.backfill
                .map(|id| format!(" for {:.0} in backfill {id}", run.scheduled_time.timestamp()))
                .unwrap_or_default(),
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
        // As in the app: a rerun of a part says nothing of the whole.
        let result = status.results.get(&heddle_model::Kind::Triggers.key(name)).and_then(Option::as_ref);
        let last = result.map(|last| format!("; #{} {:?}", last.run, last.status).to_lowercase()).unwrap_or_default();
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
