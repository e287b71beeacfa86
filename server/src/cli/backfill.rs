//! `heddle backfill`, on a server or from a file.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use heddle_engine::Target;
use heddle_model::{
    BackfillFiring, BackfillPlan, BackfillRequest, Day, Kind, Page, Problem, RunStatus, Span, Threads, counted,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::client::{Client, Server, refused};
use super::progress::printable;
use super::signals::Signals;
use super::standalone::{Standalone, cancel_on_signal};
use super::{DEFAULT_DATA_DIR, Failure, Profile, Result, note, parse_param, parse_threads, print, require};
use crate::runtime::Role;

const POLL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Backfill {
    /// The configuration file; without one, a server does the work
    file: Option<PathBuf>,
    /// The trigger to run
    #[arg(long, value_name = "NAME")]
    trigger: String,
    /// The first day, in the trigger's time zone
    #[arg(long, value_name = "DAY")]
    from: Day,
    /// The last day
    #[arg(long, value_name = "DAY")]
    to: Day,
    /// The Thread Count: how many rows each pipeline works on at once, or `auto`
    #[arg(long, value_name = "N", value_parser = parse_threads)]
    threads: Option<Threads>,
    /// Override one of the pipelines' params
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_param)]
    params: Vec<(String, serde_json::Value)>,
    /// Add the rows of firings again that an earlier run has added
    #[arg(long)]
    force: bool,
    /// Say how many runs it would make, and make none
    #[arg(long)]
    dry_run: bool,
    /// On a server: follow it to its end, and exit with its result
    #[arg(long)]
    wait: bool,
    /// Print the backfill as JSON
    #[arg(long)]
    json: bool,
    /// With a file: the folder for the store and the embedded warehouse [default: heddle-data]
    #[arg(long, value_name = "DIR", requires = "file")]
    data: Option<PathBuf>,
    #[command(flatten)]
    profile: Profile,
    #[command(flatten)]
    server: Server,
}

pub async fn backfill(arguments: Backfill) -> Result {
    let Backfill { from, to, threads, force, .. } = arguments;
    let request = BackfillRequest { from, to, threads, force, params: arguments.params.iter().cloned().collect() };
    let ended = match &arguments.file {
        Some(file) => from_file(&arguments, file, request).await?,
        None => on_server(&arguments, request).await?,
    };
    let Some(ended) = ended else { return Ok(()) };
    let (id, status, runs) = (ended.id, ended.status.name(), counted(ended.total, "run"));
    print(match arguments.json {
        true => serde_json::to_string(&ended)?,
        false => format!("Backfill {id} of {} {status}: {} of {runs} succeeded", ended.trigger, ended.succeeded),
    });
    match ended.status {
        RunStatus::Running | RunStatus::Succeeded => Ok(()),
        _ => {
            Err(anyhow!("the same command goes on with the {} left", counted(ended.total - ended.succeeded, "run"))
                .into())
        }
    }
}

impl Backfill {
    /// Says what is about to happen, and whether it is to.
    fn announce(&self, plan: &BackfillPlan) -> Result<bool> {
        let (runs, [first, last]) = (counted(plan.runs, "run"), [plan.first, plan.last].map(|time| time.timestamp()));
        let earlier = plan.continues.map(|id| format!(", which are left of backfill {id}")).unwrap_or_default();
        let words = [format!("{runs} of {}{earlier}, from {first:.0} to {last:.0}", self.trigger)]
            .into_iter()
            .chain(plan.notes.iter().map(|note| note.replace("`force`", "--force")));
        let words = Vec::from_iter(words).join("\n");
        match (self.dry_run, self.json) {
            (true, true) => print(serde_json::to_string(plan)?),
            (true, false) => print(words),
            (false, _) => note(words),
        }
        Ok(!self.dry_run)
    }
}

/// A key of the request is a flag here.
fn wrong(problems: &[Problem]) -> Failure {
    let words =
        |problem: &Problem| if problem.key.contains('.') { problem.to_string() } else { format!("--{problem}") };
    Failure::Usage(anyhow!(Vec::from_iter(problems.iter().map(words)).join("; ")))
}

async fn from_file(
    arguments: &Backfill,
    path: &std::path::Path,
    request: BackfillRequest,
) -> Result<Option<heddle_model::Backfill>> {
    let (name, (config, file)) = (&arguments.trigger, arguments.profile.load(path)?);
    require(&config, Kind::Triggers, name)?;
    let times = crate::backfill::times(name, &request, &config.clone().into()).map_err(|problems| wrong(&problems))?;
    let data = arguments.data.as_deref().unwrap_or(DEFAULT_DATA_DIR.as_ref());
    let own = Standalone::open("heddle backfill", data, &Target::Trigger(name.clone()), config, &file).await?;
    let (plan, state) = crate::backfill::plan(name, request, &times, &own.store, &own.config).await?;
    if !arguments.announce(&plan)? {
        return Ok(None);
    }
    let resume = plan.continues.filter(|_| state.backfill.ended_at.is_none());
    let of_server = own.store.unfinished_backfills(false).await?;
    if let Some(other) = of_server.iter().find(|other| other.trigger == *name) {
        return Err(Failure::Usage(anyhow!("backfill {} of `{name}` is under way on this folder's server", other.id)));
    }
    let (signals, runtime) = (Signals::catch()?, own.start(Role::Backfill { resume }).await?);
    runtime.learn(name.clone()).await?;
    let id = match resume {
        Some(id) => id,
        None => runtime.request_backfill(state).await?.map_err(|declined| anyhow!("{declined}"))?,
    };
    let firings = async |offset| -> Result<_> {
        let page = own.store.backfill_firings(id, None, offset, Page::<()>::MAX_LIMIT).await?;
        Ok(page.items.into_iter().map(|state| state.firing).collect())
    };
    let current = async || Ok(own.store.backfill(id, &own.config).await?.context("the backfill is gone")?);
    let stopper = runtime.clone();
    let cancel = async move { stopper.cancel_backfill(id, "Cancelled by a signal".to_owned()).await };
    let ended = tokio::select! {
        ended = follow(current, firings) => ended?,
        failure = cancel_on_signal(signals, cancel) => return Err(failure),
    };
    if let Some(topology) = &own.topology {
        topology.caught_up().await?;
    }
    own.close(ended.failed > 0).await;
    Ok(Some(ended))
}

async fn on_server(arguments: &Backfill, request: BackfillRequest) -> Result<Option<heddle_model::Backfill>> {
    let client = Client::new(&arguments.server).await?;
    let path = format!("/triggers/{}/backfills", utf8_percent_encode(&arguments.trigger, NON_ALPHANUMERIC));
    let planned = client.post(&format!("{path}/preview"), &request).await?;
    let plan =
        planned.map_err(|problem| if problem.errors.is_empty() { refused(problem) } else { wrong(&problem.errors) })?;
    if !arguments.announce(&plan)? {
        return Ok(None);
    }
    let started: heddle_model::Backfill = client.post(&path, &request).await?.map_err(refused)?;
    if !arguments.wait {
        return Ok(Some(started));
    }
    let (own, client) = (format!("/backfills/{}", started.id), tokio::sync::Mutex::new(client));
    let current = async || client.lock().await.through_failover(async |client| client.get(&own).await).await;
    let firings = async |offset| {
        let path = format!("{own}/firings?offset={offset}");
        Ok(client.lock().await.through_failover(async |client| client.get::<Page<_>>(&path).await).await?.items)
    };
    follow(current, firings).await.map(Some)
}

/// Prints a line for each firing that ends. `firings` gives some of them from a place on.
async fn follow(
    current: impl AsyncFn() -> Result<heddle_model::Backfill>,
    firings: impl AsyncFn(u64) -> Result<Vec<BackfillFiring>>,
) -> Result<heddle_model::Backfill> {
    // They run in order, so all before this place have ended.
    let (mut place, mut seen) = (0, None);
    loop {
        let backfill = current().await?;
        let progress = Some((backfill.succeeded, backfill.failed, backfill.ended_at));
        while seen != progress {
            let ended =
                Vec::from_iter(firings(place).await?.into_iter().take_while(|firing| firing.status.has_ended()));
            if ended.is_empty() {
                seen = progress;
            }
            for BackfillFiring { day, status, run, error, warnings, .. } in ended {
                place += 1;
                let left = backfill
                    .seconds_left
                    .map(|seconds| format!(", about {} left", roughly(seconds)))
                    .unwrap_or_default();
                let why = error.map(|error| format!(": {error}")).unwrap_or_default();
                let (status, run, total) = (status.name(), run.unwrap_or_default(), backfill.total);
                note(printable(&format!("{day} {status} in run {run} ({place} of {total}{left}){why}")));
                warnings.iter().for_each(|warning| note(printable(&format!("  warning: {warning}"))));
            }
        }
        if backfill.ended_at.is_some() {
            return Ok(backfill);
        }
        tokio::time::sleep(POLL).await;
    }
}

fn roughly(seconds: f64) -> Span {
    let unit = if seconds < 120.0 { 1.0 } else { 60.0 };
    Span::from_seconds((seconds / unit).ceil().max(1.0) * unit)
}
