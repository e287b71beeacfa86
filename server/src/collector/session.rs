//! The server's end of one collector's connection.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use heddle_engine::{Epoch, Report};
use heddle_model::check::check_labels;
use heddle_model::{Kind, Span};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Hub;
use super::calls::{MAX_FORWARDED_BYTES, about_token, answer, brief};
use super::hub::Refusal;
use super::previews::Previews;
use super::protocol::{
    self, Answer, Call, Down, Hello, Limits, MAX_MESSAGE_BYTES, Order, PartHeader, Up, VERSION, WorkReport,
};
use crate::catalog::Catalog;
use crate::runtime::{Assigned, News, Orders, RemoteWork, Runtime, shortened};
use crate::vault::Vault;

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HELLO_TEXT: usize = 500;
const MAX_CALLS_UNDER_WAY: usize = 10_000;
const LONGEST_PAUSE: Duration = Duration::from_secs(86_400);

pub struct Session<'a> {
    pub name: String,
    pub hub: &'a Hub,
    pub runtime: &'a Runtime,
    pub vault: &'a Vault,
    pub store_id: &'a str,
    pub public_url: Option<&'a str>,
    /// Where the bodies of deliveries wait.
    pub spool_folder: &'a Path,
}

/// Why a connection ends: `None` if there is nobody left to tell.
type Ending = Option<Refusal>;

fn refusal(message: impl ToString) -> Ending {
    Some(Refusal { message: message.to_string(), retry: false })
}

fn try_again(message: impl ToString) -> Ending {
    Some(Refusal { message: message.to_string(), retry: true })
}

/// What this connection has to do with one piece of work.
struct Lane {
    work: Arc<RemoteWork>,
    body: Option<(File, u64)>,
    _briefing: AbortOnDropHandle<()>,
}

struct Talk {
    socket: WebSocket,
    longest_wait: Duration,
    lanes: BTreeMap<Epoch, Lane>,
    calls: JoinSet<Down>,
    briefings: mpsc::Sender<Down>,
    previews: Previews,
    knows_databases: bool,
}

impl Session<'_> {
    pub async fn run(self, socket: WebSocket) {
        let (briefings, briefed) = mpsc::channel(1);
        let mut talk = Talk {
            socket,
            longest_wait: HELLO_TIMEOUT,
            lanes: BTreeMap::new(),
            calls: JoinSet::new(),
            briefings,
            previews: Previews::default(),
            knows_databases: false,
        };
        let Err(ending) = self.converse(&mut talk, briefed).await;
        if let Some(Refusal { message, retry }) = ending {
            tracing::warn!("Refused the collector {}: {message}", self.name);
            _ = talk.send(&Down::Refused { message, retry }).await;
            // A socket that is closed with input unread is reset, which could take the refusal with it.
            _ = timeout(Duration::from_secs(1), async { while let Some(Ok(_)) = talk.socket.recv().await {} }).await;
        }
    }

    async fn converse(
        &self,
        talk: &mut Talk,
        mut briefed: mpsc::Receiver<Down>,
    ) -> Result<std::convert::Infallible, Ending> {
        let hello = timeout(HELLO_TIMEOUT, talk.hello()).await.map_err(|_| try_again("no `hello` came"))??;
        let timeout = || self.runtime.catalog().config.settings.collector_timeout().duration();
        self.register().await?;
        talk.knows_databases = hello.databases;
        let (errand_sender, mut errands) = mpsc::channel(1);
        let mut dismissed =
            self.hub.admit(&self.name, hello.identity, hello.previews.then_some(errand_sender), timeout())?;
        let (sender, mut orders) = watch::channel(Orders::default());
        let url = format!("{}/collectors/{}", self.public_url.unwrap_or(hello.server.trim_end_matches('/')), self.name);
        self.runtime.tell(News::Connected { collector: self.name.clone(), labels: hello.labels, url, orders: sender });
        talk.send(&Down::Welcome { protocol: VERSION, store: self.store_id.to_owned() }).await?;

        let mut heard_at = Instant::now();
        loop {
            if !self.runtime.catalog().config.collectors.contains_key(&self.name) {
                return Err(refusal("the collector was deleted on the server"));
            }
            talk.longest_wait = timeout();
            tokio::select! {
                biased;
                _ = dismissed.changed() => return Err(refusal(dismissed.borrow().clone())),
                changed = orders.changed() => {
                    changed.map_err(|_| None)?;
                    let orders = orders.borrow_and_update().clone();
                    talk.pass_on(orders).await?;
                }
                Some(message) = briefed.recv() => talk.send(&message).await?,
                Some(errand) = errands.recv() => {
                    let order = talk.previews.begin(errand);
                    talk.send(&order).await?;
                }
                Some(Ok(answer)) = talk.calls.join_next() => talk.send(&answer).await?,
                message = talk.socket.recv() => {
                    heard_at = Instant::now();
                    match received(message)? {
                        Message::Text(text) => self.hear(parse(text.as_bytes())?, talk).await?,
                        Message::Binary(part) => talk.take_part(&part, self.spool_folder)?,
                        _ => {}
                    }
                }
                () = sleep_until(heard_at + talk.longest_wait) => return Err(None),
            }
        }
    }

    /// On first contact it gets the default thresholds.
    async fn register(&self) -> Result<(), Ending> {
        if self.runtime.catalog().config.collectors.contains_key(&self.name) {
            return Ok(());
        }
        let add = |catalog: &Catalog| {
            let object = catalog.config.object(Kind::Collectors, &self.name).unwrap_or(json!({}));
            let config = catalog.draft(Kind::Collectors, &self.name, &object, false);
            let problem = |problems: Vec<_>| problems.first().map(ToString::to_string).unwrap_or_default();
            Ok((catalog.with(config.map_err(|problems| Unregistered::Name(problem(problems)))?), ()))
        };
        self.runtime.edit(self.vault, &format!("collector {}", self.name), add).await.map(drop).map_err(|error| {
            match error {
                Unregistered::Name(problem) => refusal(problem),
                Unregistered::Server(error) => try_again(error),
            }
        })
    }

    async fn hear(&self, message: Up, talk: &mut Talk) -> Result<(), Ending> {
        let work = |epoch| talk.lanes.get(&epoch).map(|lane| &lane.work);
        match message {
            Up::Hello(_) => return Err(refusal("`hello` came twice")),
            Up::Report { stamp, reading, work, lease_milliseconds } => {
                if [Some(reading.cpu_load), reading.memory].iter().flatten().any(|share| !(0.0..=100.0).contains(share))
                {
                    return Err(refusal("`cpu_load` and `memory` must be from 0 to 100"));
                }
                self.hub.heard(&self.name);
                let rows = work.iter().filter_map(|one| Some((one.epoch, one.rows?))).collect();
                let running = work.iter().map(|one| one.epoch).collect();
                let stall = |one: &WorkReport| Some((one.epoch.element.run, shortened(one.stall.clone()?)));
                let stalls = work.iter().filter_map(stall).collect();
                let sending =
                    work.into_iter().flat_map(|one| one.sending.into_iter().map(move |source| (one.epoch, source)));
                let report = Report {
                    reading,
                    running,
                    sending: sending.collect(),
                    stalls,
                    lease: lease_milliseconds.map(Span),
                };
                // Waiting for the engine keeps a flood of reports out of its inbox.
                let reported = |taken| News::Reported { collector: self.name.clone(), stamp, report, rows, taken };
                self.runtime.ask(reported).await.map_err(|_| None)?;
            }
            Up::Loans { epoch, wanted, held } => {
                work(epoch).into_iter().for_each(|work| work.set_loans(&wanted, &held))
            }
            Up::Sent { epoch, source, requests } => {
                if let Some(work) = work(epoch).filter(|work| work.sources().any(|own| own == source)) {
                    work.count_requests(source, requests);
                }
            }
            Up::Pause { epoch, source, milliseconds } => {
                if let Some(work) = work(epoch).filter(|work| work.sources().any(|own| own == source)) {
                    work.host().pause(&source, Duration::from_millis(milliseconds).min(LONGEST_PAUSE));
                }
            }
            Up::Log { epoch, level, message } => {
                work(epoch).into_iter().for_each(|work| work.host().log(level, message.clone()))
            }
            Up::Tuned { epoch, decision } => work(epoch).into_iter().for_each(|work| work.tuned(decision)),
            Up::Call { .. } | Up::PreviewRequest { .. } | Up::TakeToken { .. } | Up::GiveToken { .. }
                if talk.calls.len() >= MAX_CALLS_UNDER_WAY =>
            {
                return Err(try_again(format!("more than {MAX_CALLS_UNDER_WAY} calls are under way")));
            }
            Up::Call { id, epoch, call } => {
                let Some(lane) = talk.lanes.get_mut(&epoch) else {
                    return talk.send(&Down::Answer { id, answer: Answer::Stale }).await;
                };
                let (work, body) = (lane.work.clone(), lane.body.take_if(|_| matches!(call, Call::Deliver { .. })));
                talk.calls.spawn(async move { Down::Answer { id, answer: answer(work, call, body).await } });
            }
            Up::PreviewRequest { id, preview, source } => {
                let answer = talk.previews.request(preview, source);
                talk.calls.spawn(async move { Down::Answer { id, answer: answer.await } });
            }
            Up::TakeToken { id, key } => {
                let answer = about_token(self.runtime.runner.connectors().keyring.clone(), key, None);
                talk.calls.spawn(async move { Down::Answer { id, answer: answer.await } });
            }
            Up::GiveToken { id, key, token } => {
                let answer = about_token(self.runtime.runner.connectors().keyring.clone(), key, Some(token));
                talk.calls.spawn(async move { Down::Answer { id, answer: answer.await } });
            }
            Up::Previewed { preview, result } => talk.previews.end(preview, result),
            Up::Goodbye => {
                self.hub.vacate(&self.name);
                self.runtime.tell(News::Departed(self.name.clone()));
                return Err(None);
            }
        }
        Ok(())
    }
}

enum Unregistered {
    Name(String),
    Server(anyhow::Error),
}

impl From<anyhow::Error> for Unregistered {
    fn from(error: anyhow::Error) -> Self {
        Self::Server(error)
    }
}

fn received(message: Option<Result<Message, axum::Error>>) -> Result<Message, Ending> {
    message.ok_or(None)?.map_err(|error| {
        let is_too_long =
            matches!(error.into_inner().downcast_ref(), Some(tokio_tungstenite::tungstenite::Error::Capacity(_)));
        refusal(format!("a message is longer than {MAX_MESSAGE_BYTES} bytes")).filter(|_| is_too_long)
    })
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Ending> {
    serde_json::from_slice(json).map_err(|error| refusal(format!("a message is malformed: {:.300}", error.to_string())))
}

impl Talk {
    async fn send(&mut self, message: &Down) -> Result<(), Ending> {
        let sent = timeout(
            self.longest_wait,
            self.socket.send(Message::text(serde_json::to_string(message).map_err(|_| None)?)),
        );
        sent.await.ok().and_then(Result::ok).ok_or(None)
    }

    async fn hello(&mut self) -> Result<Hello, Ending> {
        let first = received(self.socket.recv().await)?.into_data();
        // Before anything else, which another version may spell differently.
        let version = parse::<Value>(&first)?.get("protocol").and_then(Value::as_u64);
        if let Some(version) = version.filter(|version| *version != u64::from(VERSION)) {
            return Err(refusal(format!(
                "the collector speaks protocol version {version}, and this server version {VERSION}"
            )));
        }
        let Up::Hello(hello) = parse(&first)? else { return Err(refusal("the first message must be `hello`")) };
        check_labels(&hello.labels).map_err(|problem| refusal(format!("its labels {problem}")))?;
        let is_url = reqwest::Url::parse(&hello.server).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
        if !is_url || hello.server.len().max(hello.identity.len()) > MAX_HELLO_TEXT {
            return Err(refusal(format!(
                "`server` must be an HTTP URL, and like `identity` at most {MAX_HELLO_TEXT} bytes long"
            )));
        }
        Ok(hello)
    }

    async fn pass_on(&mut self, orders: Orders) -> Result<(), Ending> {
        let (mut before, mut sources, mut work) = (std::mem::take(&mut self.lanes), BTreeMap::new(), Vec::new());
        for Assigned { assignment, paces, delays, work: remote } in orders.work {
            for (name, source) in remote.sources().filter_map(|name| orders.config.sources.get_key_value(name)) {
                let limits = Limits {
                    local: orders.config.is_local(name),
                    max_threads: source.max_threads,
                    rate_limit: source.rate_limit.clone(),
                    paused_milliseconds: remote.pause_of(name).0,
                    timezone: source.timezone.clone(),
                    windows: source.windows.clone(),
                    health: source.health.is_some(),
                };
                sources.insert(name.clone(), limits);
            }
            let lane = before.remove(&remote.epoch).unwrap_or_else(|| Lane {
                _briefing: AbortOnDropHandle::new(tokio::spawn(brief(
                    remote.clone(),
                    self.knows_databases,
                    self.briefings.clone(),
                ))),
                work: remote,
                body: None,
            });
            self.lanes.insert(assignment.epoch, lane);
            let [paces, delays] =
                [paces, delays].map(|spans| spans.into_iter().map(|(source, span)| (source, span.0)).collect());
            work.push(Order { assignment, paces, delays });
        }
        self.send(&Down::Orders(protocol::Orders {
            stamp: orders.stamp,
            lease_milliseconds: orders.lease.0,
            work,
            sources,
        }))
        .await
    }

    fn take_part(&mut self, message: &[u8], folder: &Path) -> Result<(), Ending> {
        let mut halves = message.splitn(2, |byte| *byte == b'\n');
        let (PartHeader { epoch, at }, part) =
            (parse(halves.next().unwrap_or_default())?, halves.next().unwrap_or_default());
        let Some(Lane { body, .. }) = self.lanes.get_mut(&epoch) else { return Ok(()) };
        let unwritable = |error| try_again(format!("the server cannot keep a delivery: {error}"));
        if at == 0 {
            let file = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
            *body = Some((file.map_err(unwritable)?, 0));
        }
        let (file, length) =
            body.as_mut().filter(|(_, length)| *length == at).ok_or_else(|| refusal("a part is out of order"))?;
        *length += part.len() as u64;
        // The rest is only counted, and the delivery then rejected.
        if *length <= MAX_FORWARDED_BYTES { file.write_all(part).map_err(unwritable) } else { Ok(()) }
    }
}
