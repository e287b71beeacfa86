//! Dials the server, again and again, and carries the messages of each connection.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use futures_util::{SinkExt, Stream, StreamExt};
use heddle_model::{ProblemDocument, Reading};
use reqwest::{StatusCode, Upgraded, header};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use super::link::{Contact, Link, text};
use super::meter::Meter;
use super::{Agent, Options};
use crate::collector::protocol::{Down, Hello, Up, VERSION, WorkReport};
use crate::{dial, lock};

/// The server answers each report, so a connection that is silent for this long is dead.
const PATIENCE: Duration = Duration::from_secs(10);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A page of failed rows may be this long.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// Trying again would not help.
#[derive(Debug, thiserror::Error)]
#[error("the server refuses this collector: {0}")]
pub struct Refused(String);

pub(super) struct Dialler {
    http: reqwest::Client,
    servers: Vec<reqwest::Url>,
    token: String,
    hello: Hello,
}

impl Dialler {
    pub fn new(options: &Options, identity: String) -> Result<Self> {
        let http = dial::client_for(&options.servers[0]).http1_only();
        let http = dial::trusting(http, options.ca_file.as_deref())?;
        let server = dial::base(&options.servers[0]).to_owned();
        Ok(Self {
            http: http.build()?,
            servers: options.servers.clone(),
            token: options.token.clone(),
            hello: Hello {
                protocol: VERSION,
                identity,
                server,
                labels: options.labels.clone(),
                previews: true,
                databases: true,
            },
        })
    }

    /// Returns only when the server refuses this collector for good.
    pub async fn stay_in_touch(&self, agent: &Arc<Agent>) -> Error {
        let (reports, latest) = watch::channel(None);
        let connect = async {
            let mut last_problem = String::new();
            loop {
                let server = dial::find_active(&self.http, &self.servers).await;
                let Err(error) = self.talk(&server, agent, latest.clone()).await;
                if let Contact::Up(link) = { agent.contact.borrow().clone() } {
                    agent.contact.send_replace(Contact::LostAt(Instant::now()));
                    link.closed.cancel();
                    last_problem.clear();
                }
                if error.is::<Refused>() {
                    return error;
                }
                let problem = error.root_cause().to_string();
                if problem != last_problem && !agent.closing.is_cancelled() {
                    tracing::warn!("No connection to {server}, and trying again: {problem}");
                    last_problem = problem;
                }
                // At random, so that a fleet does not return all at once.
                sleep(Duration::from_millis(fastrand::u64(300..1_500))).await;
            }
        };
        tokio::select! {
            error = connect => error,
            Err(error) = measure(agent, reports) => error,
        }
    }

    async fn dial(&self, server: &str, name: &str) -> Result<WebSocketStream<Upgraded>> {
        let request = (self.http.get(format!("{server}/api/v1/collectors/{name}/connection")).bearer_auth(&self.token))
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let response = request.send().await?;
        let status = response.status();
        if status != StatusCode::SWITCHING_PROTOCOLS {
            match (status, response.json::<ProblemDocument>().await) {
                (StatusCode::UNAUTHORIZED, Ok(_)) => {
                    bail!(Refused("the token in HEDDLE_TOKEN is wrong, revoked, or for another collector".to_owned()))
                }
                (StatusCode::FORBIDDEN, Ok(problem)) => bail!(Refused(problem.detail)),
                (_, Ok(problem)) => bail!("it answered {status}: {}", problem.detail),
                (_, Err(_)) => bail!("it answered {status}, and not as Heddle does; check the URL and its base path"),
            }
        }
        let limits = WebSocketConfig::default()
            .max_message_size(Some(MAX_MESSAGE_BYTES))
            .max_frame_size(Some(MAX_MESSAGE_BYTES));
        Ok(WebSocketStream::from_raw_socket(response.upgrade().await?, Role::Client, Some(limits)).await)
    }

    async fn talk(
        &self,
        server: &str,
        agent: &Arc<Agent>,
        mut reports: watch::Receiver<Option<Message>>,
    ) -> Result<Infallible> {
        let (mut sink, mut stream) = timeout(PATIENCE, self.dial(server, &agent.name))
            .await
            .map_err(|_| anyhow!("it does not answer"))??
            .split();
        sink.send(text(&Up::Hello(Hello { server: server.to_owned(), ..self.hello.clone() }))).await?;
        let Down::Welcome { store, .. } = next(&mut stream).await? else { bail!("it did not say `welcome`") };
        agent.meet(&store)?;
        tracing::info!("Connected to {server} as {}", agent.name);

        let (link, mut queued, mut noted) = Link::new();
        reports.mark_changed();
        let write = async {
            loop {
                let message = tokio::select! {
                    biased;
                    Ok(()) = reports.changed() => reports.borrow_and_update().clone(),
                    message = noted.recv() => message,
                    message = queued.recv() => message,
                };
                // A refusal may be on its way, so it is for the reader to end the connection.
                if let Some(message) = message
                    && sink.send(message).await.is_err()
                {
                    return std::future::pending().await;
                }
            }
        };
        let read = async {
            loop {
                hear(agent, &link, next(&mut stream).await?)?;
            }
        };
        tokio::select! {
            never = write => never,
            ended = read => ended,
        }
    }
}

async fn next(stream: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin)) -> Result<Down> {
    loop {
        let message = timeout(PATIENCE, stream.next()).await.map_err(|_| anyhow!("it has fallen silent"))?;
        if let Message::Text(text) = message.context("it closed the connection")?? {
            return match serde_json::from_str(&text)? {
                Down::Refused { message, retry } => {
                    ensure!(retry, Refused(message));
                    Err(anyhow!(message))
                }
                message => Ok(message),
            };
        }
    }
}

fn hear(agent: &Arc<Agent>, link: &Arc<Link>, message: Down) -> Result<()> {
    let work = |epoch| lock(&agent.work).get(&epoch).cloned();
    match message {
        Down::Orders(orders) => {
            agent.follow(orders)?;
            // Only now does the server know which work this connection may speak for.
            agent.contact.send_if_modified(|contact| {
                matches!(std::mem::replace(contact, Contact::Up(link.clone())), Contact::LostAt(_))
            });
            Vec::from_iter(lock(&agent.work).values().cloned()).iter().for_each(|work| work.tell_requests());
        }
        Down::Definition { epoch, work: definition } => {
            work(epoch).into_iter().for_each(|work| work.define(&definition))
        }
        Down::Loans { epoch, granted, recalled } => {
            work(epoch).into_iter().for_each(|work| work.loans.update(&granted, &recalled))
        }
        Down::Answer { id, answer } => link.answered(id, answer),
        Down::Preview { preview, work, rows } => {
            agent.running.spawn(super::preview::make(agent.clone(), link.clone(), preview, work, rows));
        }
        Down::Welcome { .. } | Down::Refused { .. } | Down::Unknown => {}
    }
    Ok(())
}

/// Makes a report each second, with or without a connection.
async fn measure(agent: &Agent, reports: watch::Sender<Option<Message>>) -> Result<Infallible> {
    let mut meter = Meter::new()?;
    let mut ticks = interval_at(Instant::now() + Meter::SHORTEST_INTERVAL, REPORT_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let work: Vec<WorkReport> = lock(&agent.work).values().filter_map(|work| work.report()).collect();
        let (stamp, reading): (_, Reading) = (agent.started.elapsed().as_millis() as u64, meter.read());
        let all: Vec<_> = lock(&agent.work).values().cloned().collect();
        all.iter().for_each(|work| work.heed(reading.cpu_load));
        let lease_milliseconds = *lock(&agent.lease_milliseconds);
        reports.send_replace(Some(text(&Up::Report { stamp, reading, work, lease_milliseconds })));
    }
}
