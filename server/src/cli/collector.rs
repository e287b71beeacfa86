//! `heddle collector`.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::Args;
use heddle_model::check::check_labels;
use heddle_model::{Checked, Config, Kind};

use super::signals::Signals;
use super::{DEFAULT_DATA_DIR, Failure, Result};
use crate::collector::agent::{self, Options, Refused};
use crate::data_dir::DataDir;

#[derive(Args)]
pub struct Collector {
    /// The server, with its base path if it has one; or several with commas, of which one is active. The token is read from HEDDLE_TOKEN
    #[arg(long = "server", value_name = "URL", env = "HEDDLE_URL", required = true, value_delimiter = ',', value_parser = crate::dial::parse_server)]
    servers: Vec<reqwest::Url>,
    /// Its name on the server
    #[arg(long, value_parser = parse_name)]
    name: String,
    /// A label by which jobs and elements choose it; repeat the flag for more
    #[arg(long = "label", value_name = "L", value_delimiter = ',')]
    labels: Vec<String>,
    /// The folder for its spool, in which the relative paths of sources start
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data: PathBuf,
    /// A folder outside --data that sources may be in; repeat the flag for more
    #[arg(long = "allow-path", value_name = "DIR")]
    allowed_paths: Vec<PathBuf>,
    /// Allow sources that run commands: whoever may edit a pipeline can then run anything as this user
    #[arg(long)]
    allow_commands: bool,
    /// A PEM file with the authority that signed the server's certificate, in the place of the system's
    #[arg(long, value_name = "FILE", env = "HEDDLE_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// How many megabytes of rows it keeps while the server is away; then reading waits
    #[arg(long, value_name = "MB", default_value_t = 1_000, value_parser = clap::value_parser!(u32).range(1..))]
    spool_limit: u32,
    /// Stop when standard input ends, which is how the demo takes its collectors with it
    #[arg(long, hide = true)]
    until_input_ends: bool,
}

fn parse_name(name: &str) -> std::result::Result<String, String> {
    let mut checked = Checked::from(Config::default());
    checked.put(Kind::Collectors, name, &serde_json::json!({}));
    checked
        .validated()
        .problems
        .pop()
        .map_or(Ok(name.to_owned()), |problem| Err(format!("a collector {}", problem.message)))
}

pub async fn collector(arguments: Collector) -> Result {
    let Collector { servers, name, labels, allow_commands, ca_file, .. } = arguments;
    let usage = Failure::Usage;
    check_labels(&labels).map_err(|problem| usage(anyhow!("the labels {problem}")))?;
    let token = std::env::var("HEDDLE_TOKEN")
        .context("set HEDDLE_TOKEN to the token that \"Add collector\" gave")
        .map_err(usage)?;
    let resolved = |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot allow {}", path.display()));
    let allowed_paths = arguments.allowed_paths.iter().map(resolved).collect::<anyhow::Result<_>>().map_err(usage)?;
    let data_dir = DataDir::lock(&arguments.data, "heddle collector").map_err(usage)?;

    let mut signals = Signals::catch()?;
    let stop = async {
        let input_ends = async { tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await };
        tokio::select! {
            () = signals.next() => {}
            _ = input_ends, if arguments.until_input_ends => {}
        }
    };
    let spool_bytes = u64::from(arguments.spool_limit) * 1_000_000;
    let options = Options { servers, name, token, labels, ca_file, allow_commands, allowed_paths, spool_bytes };
    agent::run(options, &data_dir.path, stop)
        .await
        .map_err(|error| if error.is::<Refused>() { usage(error) } else { error.into() })
}
