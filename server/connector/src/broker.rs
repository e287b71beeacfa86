//! What MQTT and NATS share: their address, and coming back after an outage.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use heddle_model::connectors::groups::Authority;
use heddle_rows::{Error, Result};
use percent_encoding::percent_decode_str;

use crate::{Condition, Listener, ListenerContext, Site, expand, install_tls};

pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Broker {
    pub host: String,
    pub port: u16,
    pub has_tls: bool,
    pub user: Option<String>,
    pub password: Option<String>,
    pub ca_file: Option<PathBuf>,
}

impl Broker {
    /// `schemes` are the one without TLS and the one with it, each with its usual port.
    pub fn new(Site { source, environment, .. }: &Site, schemes: [(&str, u16); 2]) -> Result<Self> {
        install_tls();
        let url = expand::url(source)?;
        let found = schemes.into_iter().zip([false, true]).find(|((scheme, _), _)| *scheme == url.scheme());
        let other = || Error::new(format!("the URL is not that of a {} broker", source.kind.name()));
        let ((_, port), has_tls) = found.ok_or_else(other)?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let ca_file =
            source.keys::<Authority>().ca_file.map(|file| environment.path(&expand::text(&file)?)).transpose()?;
        if let Some(path) = ca_file.as_ref().filter(|path| !path.is_file()) {
            return Err(Error::new(format!("there is no file {}, which `ca_file` names", path.display())));
        }
        Ok(Self {
            host: url.host_str().ok_or_else(|| Error::new("the URL has no host"))?.to_owned(),
            port: url.port().unwrap_or(port),
            has_tls: has_tls || ca_file.is_some(),
            user: Some(url.username()).filter(|user| !user.is_empty()).map(decoded),
            password: url.password().map(decoded),
            ca_file,
        })
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::new(format!("the broker at {}:{}: {problem}", self.host, self.port))
    }
}

/// Listens over one connection after another, until it is stopped.
pub struct Reconnecting<S>(pub S);

#[async_trait]
pub trait BrokerSession: Send + Sync {
    /// One connection, until it is lost or stopped.
    async fn run(&self, name: &str, state: &mut Option<String>, listening: &ListenerContext) -> Result<()>;
}

#[async_trait]
impl<S: BrokerSession> Listener for Reconnecting<S> {
    async fn listen(&self, name: &str, mut state: Option<String>, listening: &ListenerContext) -> Result<()> {
        let (context, mut wait) = (&listening.context, FIRST_WAIT);
        loop {
            let began = Instant::now();
            let session = self.0.run(name, &mut state, listening).await;
            context.check_stop()?;
            if let Err(error) = session {
                listening.intake.report(Condition::Down(context.scrub(&error.message)));
            }
            wait = if began.elapsed() > LONGEST_WAIT { FIRST_WAIT } else { wait };
            context.stop.run_until_cancelled(tokio::time::sleep(wait)).await;
            context.check_stop()?;
            wait = LONGEST_WAIT.min(2 * wait);
        }
    }
}
