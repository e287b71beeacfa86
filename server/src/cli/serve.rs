//! `heddle serve` and `heddle demo`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use heddle_engine::Target;
use heddle_model::Span;
use heddle_runner::{Environment, Runner};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::failover::{Arrival, Election, host_name, step_down_when_lost};
use super::signals::Signals;
use super::{DEFAULT_DATA_DIR, Failure, Result, note, report};
use crate::api::{self, Api, Auth};
use crate::catalog::Catalog;
use crate::collector::Hub;
use crate::config_file::ConfigFile;
use crate::data_dir::DataDir;
use crate::gateway::Gateways;
use crate::keyring::StoredTokens;
use crate::listen::Socket;
use crate::runtime::{Role, Runtime};
use crate::store::{Lease, ObjectRows, Store, check_age};
use crate::topology::Topology;
use crate::trouble::Troubles;
use crate::vault::Vault;
use crate::{alerts, demo, dial, sso};

/// How long replies that are under way get, once the work has ended.
const LAST_REPLIES: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Serve {
    /// Apply this file at the start: the keys that changed in it since it was last applied
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    profile: super::Profile,
    /// The folder for the store, the embedded warehouse and the key [default: heddle-data; for the demo, heddle-data/demo]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: String,
    /// Serve HTTPS with this PEM file of certificates, which is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM file with that certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Where people open the app, with the base path: for links in alerts, and for single sign-on [default: the advertised URL]
    #[arg(long, value_name = "URL", env = "HEDDLE_PUBLIC_URL", value_parser = dial::parse_server)]
    public_url: Option<reqwest::Url>,
    /// Where other machines reach this one server, which a standby tells its callers [default: from --listen and the host's name]
    #[arg(long, value_name = "URL", env = "HEDDLE_ADVERTISE_URL", value_parser = dial::parse_server)]
    advertise_url: Option<reqwest::Url>,
    /// All requests come through a proxy, so the last address in X-Forwarded-For is the client's
    #[arg(long)]
    behind_proxy: bool,
    /// Keep the store in PostgreSQL, not in SQLite. Of the servers that share one, one is active and the others stand by
    #[arg(long, value_name = "URL", env = "HEDDLE_DATABASE", hide_env_values = true)]
    database: Option<String>,
    /// The path under which a proxy passes requests on, such as /ops
    #[arg(long, value_name = "P", default_value = "/", value_parser = parse_base_path)]
    base_path: String,
    /// Allow sources that run commands: whoever may edit a pipeline can then run anything as this user
    #[arg(long)]
    allow_commands: bool,
    /// How long running elements get to end after SIGTERM; the rest run again at the next start
    #[arg(long, value_name = "TIME", default_value = "20s")]
    shutdown_grace: Span,
    /// Print a new one-time link that makes an administrator, or resets one's password
    #[arg(long)]
    reset_admin: bool,
    /// Drop the stored secrets, when their key is lost
    #[arg(long)]
    forget_secrets: bool,
    #[command(flatten)]
    sso: sso::Options,
}

fn parse_base_path(text: &str) -> std::result::Result<String, &'static str> {
    let segments = text.split('/').filter(|segment| !segment.is_empty());
    let is_plain = |segment: &str| {
        !segment.starts_with('.') && segment.chars().all(|c| c.is_ascii_alphanumeric() || "._~-".contains(c))
    };
    let path = segments.clone().all(is_plain).then(|| segments.flat_map(|segment| ["/", segment]).collect());
    path.ok_or("use letters, digits, `.`, `_`, `~`, `-` and `/`")
}

/// Whom the link that the server prints lets in.
#[derive(PartialEq)]
enum Guest {
    /// Only if there is none yet.
    Administrator,
    Demo,
}

pub async fn serve(arguments: Serve) -> Result {
    let file = arguments.config.as_deref().map(|path| arguments.profile.read(path)).transpose()?;
    let data_dir = DataDir::lock(arguments.data.as_deref().unwrap_or(DEFAULT_DATA_DIR.as_ref()), "heddle serve");
    serve_from(&arguments, &data_dir.map_err(Failure::Usage)?, file.as_ref(), Guest::Administrator).await
}

pub async fn demo(arguments: Serve) -> Result {
    let own_folder = Path::new(DEFAULT_DATA_DIR).join("demo");
    let data_dir =
        DataDir::lock(arguments.data.as_deref().unwrap_or(&own_folder), "heddle demo").map_err(Failure::Usage)?;
    let company = demo::open_for_business(&data_dir.path).await.map_err(Failure::Usage)?;
    let mut file = match &arguments.config {
        Some(path) => arguments.profile.read(path)?,
        None => ConfigFile::read(&company, None).map_err(Failure::Usage)?,
    };
    if arguments.config.is_some() {
        file.include(&company)?;
    }
    serve_from(&arguments, &data_dir, Some(&file), Guest::Demo).await
}

async fn serve_from(arguments: &Serve, data_dir: &DataDir, file: Option<&ConfigFile>, guest: Guest) -> Result {
    let (mut signals, data_dir, base_path) = (Signals::catch()?, &data_dir.path, &arguments.base_path);
    let tls = arguments.tls_cert.as_deref().zip(arguments.tls_key.as_deref());
    let socket = Socket::bind(&arguments.listen, tls).await.map_err(Failure::Usage)?;
    let given = |url: &Option<reqwest::Url>| url.as_ref().map(|url| dial::base(url).to_owned());
    let advertised = given(&arguments.advertise_url).unwrap_or(socket.url(&host_name())? + base_path);
    let (local_url, public_url) =
        (socket.local_url()? + base_path, given(&arguments.public_url).unwrap_or(advertised.clone()));
    let mut auth = Auth::new(std::env::var("HEDDLE_TOKEN").ok().as_deref());
    auth.provider = sso::Provider::new(&arguments.sso, &public_url).map_err(Failure::Usage)?;
    auth.is_behind_proxy = arguments.behind_proxy;

    check_age(data_dir, None).await.map_err(Failure::Usage)?;
    let vault = Vault::open(data_dir).map_err(Failure::Usage)?;
    let (mut lease, mut arrival, leaving) = (None, Arrival::default(), CancellationToken::new());
    if let Some(database) = &arguments.database {
        let vault = Some(&vault).filter(|_| !arguments.forget_secrets);
        let election = Election { database, data_dir, url: advertised, base_path, socket: &socket, vault };
        tokio::select! {
            taken = election.wait() => (lease, arrival) = taken.map(|(lease, arrival)| (Some(lease), arrival)).map_err(Failure::Usage)?,
            () = signals.next() => return Ok(()),
        }
    }
    let stepping_down =
        lease.clone().map(|lease| AbortOnDropHandle::new(tokio::spawn(step_down_when_lost(lease, leaving.clone()))));
    let served = async {
        let (store, catalog) = open_store(arguments, data_dir, lease.as_ref(), &vault).await.map_err(Failure::Usage)?;
        let link_url = given(&arguments.public_url).unwrap_or(local_url.clone());
        let invitation = invitation(&mut auth, &guest, arguments.reset_admin, &store, &link_url).await?;
        let first_edit = first_edit(file, arrival, &catalog, &vault, arguments.allow_commands)?;
        let base_dir = file.map_or(data_dir, |file| &file.folder);
        let (runtime, topology, driver) =
            start_work(arguments, data_dir, base_dir, catalog, first_edit, &store).await?;
        let post = alerts::Post::new(runtime.clone(), store.clone(), public_url.clone());
        let api = Arc::new(Api {
            backfilling: Default::default(),
            gateways: start_gateways(&guest, &runtime, &store).await?,
            troubles: Troubles::start(runtime.clone(), store.clone(), topology.clone(), post.clone()).await?,
            post,
            runtime,
            store,
            topology,
            vault,
            auth,
            hub: Hub::default(),
            spool_folder: data_dir.join("tmp"),
            public_url,
            is_public_url_given: arguments.public_url.is_some(),
            base_path: base_path.clone(),
            allow_commands: arguments.allow_commands,
            closing: CancellationToken::new(),
        });
        let http = socket.serve(api::router(api.clone()), api.closing.clone())?;
        let stores = match guest {
            Guest::Demo => Some(demo::Stores::open(data_dir, &local_url, &api.store, &api.runtime).await?),
            Guest::Administrator => None,
        };
        note(format!("Listening on {local_url}\n{invitation}"));

        let ended = until_stopped(&api.runtime, driver, signals, arguments.shutdown_grace, &leaving).await;
        api.closing.cancel();
        let close = async {
            _ = http.await;
            if let Some(stores) = stores {
                stores.close().await;
            }
            api.runtime.runner.connectors().close().await;
            api.store.close().await;
            api.topology.close().await;
        };
        _ = tokio::time::timeout(LAST_REPLIES, close).await;
        ended
    };
    let served = served.await;
    drop(stepping_down);
    if let Some(lease) = lease.filter(|_| !matches!(served, Err(Failure::Work(_)))) {
        lease.release().await;
    }
    served
}

async fn open_store(
    arguments: &Serve,
    data_dir: &Path,
    lease: Option<&Lease>,
    vault: &Vault,
) -> anyhow::Result<(Store, Catalog)> {
    let store = Store::open(data_dir, lease).await?;
    if arguments.forget_secrets {
        store.forget_secrets().await?;
    }
    let catalog = store.catalog(vault).await?;
    if lease.is_some() {
        store.note_key(vault).await?;
    }
    Ok((store, catalog))
}

async fn invitation(auth: &mut Auth, guest: &Guest, reset_admin: bool, store: &Store, url: &str) -> Result<String> {
    Ok(match guest {
        Guest::Demo => format!("Open the demo at\n\n    {url}/welcome#{}\n ", auth.invite_demo_user()),
        Guest::Administrator if reset_admin || !api::has_administrator(store).await? => {
            let token = auth.invite_administrator(reset_admin);
            format!("Set up the administrator with this link, which works once:\n\n    {url}/setup#{token}\n ")
        }
        Guest::Administrator => String::new(),
    })
}

async fn start_work(
    arguments: &Serve,
    data_dir: &Path,
    base_dir: &Path,
    catalog: Catalog,
    first_edit: Option<Edit>,
    store: &Store,
) -> Result<(Runtime, Topology, JoinHandle<()>)> {
    let topology = Topology::open(data_dir, store.lease.as_ref()).await.map_err(Failure::Usage)?;
    let connectors = crate::connectors(Environment {
        base_dir: base_dir.to_owned(),
        data_dir: data_dir.to_owned(),
        allow_commands: arguments.allow_commands,
        allowed_paths: None,
    })
    .with_keyring(StoredTokens::new(store, data_dir));
    let runner = Runner::new(connectors.keeping_out_of(arguments.database.as_deref()).owned_by(store.home(data_dir)))
        .with_topology(Arc::new(topology.clone()));
    let (runtime, driver) = Runtime::start(Role::Server, catalog, first_edit, store.clone(), runner).await?;
    topology.follow(runtime.live_state.clone());
    if store.lease.is_some() && runtime.catalog().config.settings.warehouse.is_none() {
        tracing::warn!(
            "The warehouse is a file on this machine, which a standby would lack; the setting `warehouse` can name a SQL source"
        );
    }
    Ok((runtime, topology, driver))
}

async fn start_gateways(guest: &Guest, runtime: &Runtime, store: &Store) -> Result<Arc<Gateways>> {
    if *guest == Guest::Demo {
        for trigger in demo::FIRST_RUNS {
            // It may have been deleted, or be under way from the last start.
            _ = runtime.request_run(Target::Trigger((*trigger).to_owned()).into()).await?;
        }
        demo::leave_backlog(store).await?;
    }
    let gateways = Gateways::start(runtime.clone(), store.clone()).await?;
    if *guest == Guest::Demo {
        demo::keep_ordering(gateways.clone());
    }
    Ok(gateways)
}

type Edit = (Catalog, ObjectRows);

/// A standby's file may be weeks old. It must neither undo a later one, nor keep the standby from taking over.
fn first_edit(
    file: Option<&ConfigFile>,
    arrival: Arrival,
    stored: &Catalog,
    vault: &Vault,
    allow_commands: bool,
) -> Result<Option<Edit>> {
    let edit = || file.map(|file| apply(file, stored, vault, allow_commands)).transpose();
    match arrival {
        Arrival::AtItsStart => edit(),
        Arrival::FromStandby(applied) if applied.clone().unwrap_or_default() == stored.applied => {
            Ok(edit().ok().flatten())
        }
        Arrival::FromStandby(_) | Arrival::AfterLosingTheLease => Ok(None),
    }
}

fn apply(file: &ConfigFile, stored: &Catalog, vault: &Vault, allow_commands: bool) -> Result<Edit> {
    let applied = stored.apply(&file.tables(), Default::default(), allow_commands);
    let problems = applied.as_ref().map_or_else(Clone::clone, |(_, applied)| applied.warnings.clone());
    report(file, &[file.problems.clone(), problems].concat())?;
    let (catalog, _) = applied.map_err(|_| Failure::Usage(anyhow!("the configuration has errors")))?;
    let rows = ObjectRows::between(stored, &catalog, vault, "--config")?;
    Ok((catalog, rows))
}

/// The first signal lets running work end, the second stops it, and the third waits for nothing.
async fn until_stopped(
    runtime: &Runtime,
    mut driver: JoinHandle<()>,
    mut signals: Signals,
    grace: Span,
    leaving: &CancellationToken,
) -> Result {
    let escalate = async {
        signals.next().await;
        leaving.cancel();
        tracing::info!("Shutting down. Running elements get {grace} to end; signal again to stop them now");
        runtime.drain();
        _ = tokio::time::timeout(grace.duration(), signals.next()).await;
        tracing::info!("Stopping the running elements; they run again at the next start");
        runtime.interrupt();
        signals.next().await;
    };
    tokio::select! {
        ended = &mut driver => Ok(ended.context("the thread manager failed")?),
        () = escalate => Err(anyhow!("left before all work had ended").into()),
    }
}
