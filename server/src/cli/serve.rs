//! `heddle serve` and `heddle demo`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use axum::serve::ListenerExt;
use clap::Args;
use heddle_engine::Target;
use heddle_model::Span;
use heddle_pipeline::{Environment, Runner};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::signals::Signals;
use super::{DEFAULT_DATA_DIR, Failure, Result, note, report};
use crate::api::{self, Api, Door};
use crate::catalog::Catalog;
use crate::collector::Hub;
use crate::config_file::ConfigFile;
use crate::data_dir::DataDir;
use crate::demo;
use crate::runtime::{Role, Runtime};
use crate::store::{ObjectRows, Store};
use crate::topology::Topology;
use crate::vault::Vault;

/// How long replies that are under way get, once the work has ended.
const LAST_REPLIES: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Serve {
    /// Apply this file at the start: the keys that changed in it since it was last applied
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder for the store, the embedded warehouse and the key [default: heddle-data; for the demo, heddle-data/demo]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: String,
    /// Keep the store in PostgreSQL, not in SQLite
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
    /// Print a new one-time link that replaces the administrator
    #[arg(long)]
    reset_admin: bool,
    /// Drop the stored secrets, when their key is lost
    #[arg(long)]
    forget_secrets: bool,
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
    let file = arguments.config.as_deref().map(ConfigFile::read).transpose().map_err(Failure::Usage)?;
    let data_dir = DataDir::lock(arguments.data.as_deref().unwrap_or(DEFAULT_DATA_DIR.as_ref()), "heddle serve");
    serve_from(&arguments, &data_dir.map_err(Failure::Usage)?, file.as_ref(), Guest::Administrator).await
}

pub async fn demo(arguments: Serve) -> Result {
    let own_folder = Path::new(DEFAULT_DATA_DIR).join("demo");
    let data_dir =
        DataDir::lock(arguments.data.as_deref().unwrap_or(&own_folder), "heddle demo").map_err(Failure::Usage)?;
    let company = demo::open_for_business(&data_dir.path).await.map_err(Failure::Usage)?;
    let mut file = ConfigFile::read(arguments.config.as_deref().unwrap_or(&company)).map_err(Failure::Usage)?;
    if arguments.config.is_some() {
        file.include(&company)?;
    }
    serve_from(&arguments, &data_dir, Some(&file), Guest::Demo).await
}

async fn serve_from(arguments: &Serve, data_dir: &DataDir, file: Option<&ConfigFile>, guest: Guest) -> Result {
    let signals = Signals::catch()?;
    let listener = TcpListener::bind(&arguments.listen).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {}", arguments.listen)).map_err(Failure::Usage)?;
    let (store, vault, catalog) = open_store(arguments, data_dir).await.map_err(Failure::Usage)?;
    let first_edit = file.map(|file| apply(file, &catalog, &vault, arguments.allow_commands)).transpose()?;
    let topology = Topology::open(&data_dir.path, arguments.database.as_deref()).await.map_err(Failure::Usage)?;

    let runner = Runner::new(Environment {
        base_dir: file.map_or(&data_dir.path, |file| &file.folder).clone(),
        data_dir: data_dir.path.clone(),
        allow_commands: arguments.allow_commands,
        allowed_paths: None,
    })
    .with_topology(Arc::new(topology.clone()));
    let mut door = Door::new(std::env::var("HEDDLE_TOKEN").ok().as_deref());
    let url = format!("http://{}{}", reachable(listener.local_addr()?), arguments.base_path);
    let invitation = match guest {
        Guest::Demo => format!("Open the demo at\n\n    {url}/welcome#{}\n ", door.invite_demo_user()),
        Guest::Administrator if arguments.reset_admin || !store.has_users().await? => {
            format!(
                "Set up the administrator with this link, which works once:\n\n    {url}/setup#{}\n ",
                door.invite_administrator()
            )
        }
        Guest::Administrator => String::new(),
    };
    let (runtime, driver) = Runtime::start(Role::Server, catalog, first_edit, store.clone(), runner).await?;
    topology.follow(runtime.board.clone());
    for trigger in demo::FIRST_RUNS.iter().filter(|_| guest == Guest::Demo) {
        // It may have been deleted, or be under way from the last start.
        _ = runtime.request_run(Target::Trigger((*trigger).to_owned()).into()).await?;
    }

    if guest == Guest::Demo {
        demo::leave_backlog(&store).await?;
    }
    let gateways = crate::gateway::Gateways::start(runtime.clone(), store.clone()).await?;
    if guest == Guest::Demo {
        demo::keep_ordering(gateways.clone());
    }

    let (base_path, closing) = (arguments.base_path.clone(), CancellationToken::new());
    let api = Arc::new(Api {
        gateways,
        runtime,
        store,
        topology,
        vault,
        door,
        hub: Hub::default(),
        spool_folder: data_dir.path.join("tmp"),
        base_path,
        allow_commands: arguments.allow_commands,
        closing,
    });
    let service = api::router(api.clone()).into_make_service_with_connect_info::<SocketAddr>();
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    let http = tokio::spawn(
        axum::serve(listener, service).with_graceful_shutdown(api.closing.clone().cancelled_owned()).into_future(),
    );
    let stores = match guest {
        Guest::Demo => Some(demo::Stores::open(&data_dir.path, &url, &api.store, &api.runtime).await?),
        Guest::Administrator => None,
    };
    note(format!("Listening on {url}\n{invitation}"));

    let ended = until_stopped(&api.runtime, driver, signals, arguments.shutdown_grace).await;
    api.closing.cancel();
    _ = tokio::time::timeout(LAST_REPLIES, async {
        _ = http.await;
        if let Some(stores) = stores {
            stores.close().await;
        }
        api.runtime.runner.close().await;
        api.store.close().await;
        api.topology.close().await;
    })
    .await;
    ended
}

async fn open_store(arguments: &Serve, data_dir: &DataDir) -> anyhow::Result<(Store, Vault, Catalog)> {
    let vault = Vault::open(&data_dir.path)?;
    let store = Store::open(&data_dir.path, arguments.database.as_deref()).await?;
    if arguments.forget_secrets {
        store.forget_secrets().await?;
    }
    let catalog = store.catalog(&vault).await?;
    Ok((store, vault, catalog))
}

fn apply(file: &ConfigFile, stored: &Catalog, vault: &Vault, allow_commands: bool) -> Result<(Catalog, ObjectRows)> {
    let applied = stored.apply(&file.tables, false, allow_commands);
    let problems = applied.as_ref().map_or_else(Clone::clone, |(_, applied)| applied.warnings.clone());
    report(file, &[file.problems.clone(), problems].concat())?;
    let (catalog, _) = applied.map_err(|_| Failure::Usage(anyhow!("the configuration has errors")))?;
    let rows = ObjectRows::between(stored, &catalog, vault)?;
    Ok((catalog, rows))
}

/// An address that a browser on this machine can open.
fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

/// The first signal lets running work end, the second stops it, and the third waits for nothing.
async fn until_stopped(runtime: &Runtime, mut driver: JoinHandle<()>, mut signals: Signals, grace: Span) -> Result {
    let escalate = async {
        signals.next().await;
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
