//! What MQTT and NATS share: their address, and coming back after an outage.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use heddle_model::{Source, SourceKind};
use percent_encoding::percent_decode_str;

use super::{Condition, Post, Subscription, mqtt, nats};
use crate::connector::{Connector, Site, Work};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::{Runner, expand, install_tls};

pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Broker {
    pub host: String,
    pub port: u16,
    pub has_tls: bool,
    pub user: Option<String>,
    pub password: Option<String>,
    pub ca_file: Option<PathBuf>,
}

impl Broker {
    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::new(format!("the broker at {}:{}: {problem}", self.host, self.port))
    }
}

impl Runner {
    fn broker(&self, source: &Source) -> Result<Broker> {
        install_tls();
        let url = expand::url(source)?;
        let (port, has_tls) = match (source.kind, url.scheme()) {
            (SourceKind::Mqtt, "mqtt") => (1_883, false),
            (SourceKind::Mqtt, "mqtts") => (8_883, true),
            (SourceKind::Nats, "nats") => (4_222, false),
            (SourceKind::Nats, "tls") => (4_222, true),
            (kind, _) => return Err(Error::new(format!("the URL is not that of a {} broker", kind.name()))),
        };
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let ca_file = source.ca_file.as_deref().map(|file| self.environment.path(&expand::text(file)?)).transpose()?;
        if let Some(path) = ca_file.as_ref().filter(|path| !path.is_file()) {
            return Err(Error::new(format!("there is no file {}, which `ca_file` names", path.display())));
        }
        Ok(Broker {
            host: url.host_str().ok_or_else(|| Error::new("the URL has no host"))?.to_owned(),
            port: url.port().unwrap_or(port),
            has_tls: has_tls || ca_file.is_some(),
            user: Some(url.username()).filter(|user| !user.is_empty()).map(decoded),
            password: url.password().map(decoded),
            ca_file,
        })
    }

    pub(super) async fn subscribe(&self, source: &Source, subscription: &Subscription, post: &Post) -> Result<()> {
        let (broker, from, context) = (self.broker(source)?, &subscription.from, &post.context);
        let name = from.consumer.as_ref().unwrap_or(&subscription.name);
        let (mut wait, mut state) = (FIRST_WAIT, subscription.state.clone());
        loop {
            let began = Instant::now();
            let session = match source.kind {
                SourceKind::Mqtt => Box::pin(mqtt::session(&broker, name, from, &mut state, post)).await,
                _ => Box::pin(nats::session(&broker, name, from, &mut state, post)).await,
            };
            context.check_stop()?;
            if let Err(error) = session {
                post.intake.report(Condition::Down(context.scrub(&error.message)));
            }
            wait = if began.elapsed() > LONGEST_WAIT { FIRST_WAIT } else { wait };
            context.stop.run_until_cancelled(tokio::time::sleep(wait)).await;
            context.check_stop()?;
            wait = LONGEST_WAIT.min(2 * wait);
        }
    }
}

/// Their rows have no end, and come through [`Runner::subscribe`].
pub(crate) struct Brokers;

impl Connector for Brokers {
    fn test<'a>(&self, site: Site<'a>, context: &'a Context) -> Work<'a, String> {
        Box::pin(async move {
            let broker = site.runner.broker(site.source)?;
            match site.source.kind {
                SourceKind::Mqtt => context.until_stopped(Box::pin(mqtt::test(&broker))).await,
                _ => context.until_stopped(Box::pin(nats::test(&broker))).await,
            }
        })
    }
}
