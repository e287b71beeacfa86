//! One gateway: its state, the orders that users give, and the task that runs it.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use heddle_model::{
    Config, GatewayKind, GatewaySample, GatewayState, GatewayStatus, Kind, Origin, Source, Startup, Time,
};
use heddle_runner::{Condition, Event, Intake, Stalls, Subscription};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::outage::Outage;
use super::queue::Queue;
use super::replay::Active;
use super::{Commons, dispatch};
use crate::runtime::shortened;
use crate::store::{Entry, Hold};
use crate::{lock, now};

/// The pause between the starts of two automatic gateways, counted from when the first is running or has timed out.
const STAGGER: Duration = Duration::from_millis(250);
const START_TIMEOUT: Duration = Duration::from_secs(2);
const SAMPLES_KEPT: usize = 300;
/// A gateway whose events all fail stops here, before they fill the disk.
const MAX_FAILED_EVENTS: u64 = 250_000;

pub enum Refusal {
    NotRunning(GatewayState),
    Full,
    NotStored,
}

/// Why an order to start or stop has not had its whole effect.
pub enum Objection {
    Conflict(&'static str),
    /// The order took effect but was not stored, so a restart of the server would undo it.
    NotStored,
}

#[derive(Default)]
struct Life {
    /// Never `Stopping`, which follows from `stop`.
    state: GatewayState,
    stop: CancellationToken,
    failure: Option<String>,
    /// Why the listener is down at present.
    stall: Option<String>,
    /// What the broker has lost. It is shown until a user starts the gateway again.
    loss: Option<String>,
    /// Why the gateway waits for a user's Start. Mirrors the store, and may be one commit ahead of it.
    hold: Option<Hold>,
    /// The gateway has been deleted, and its queue is yet to be [abandoned](Entry::Abandon).
    was_deleted: bool,
    address: Option<String>,
    events_left: Option<u64>,
    /// `None` while the gateway is not in the configuration.
    startup: Option<Startup>,
    /// What the listener is set up from. A change restarts the gateway.
    listener: (GatewayKind, Origin, Option<Source>),
    starts_again: bool,
}

impl Life {
    fn is_under_way(&self) -> bool {
        matches!(self.state, GatewayState::Starting | GatewayState::Running)
    }

    fn state(&self) -> GatewayState {
        if self.is_under_way() && self.stop.is_cancelled() { GatewayState::Stopping } else { self.state }
    }
}

#[derive(Default)]
struct History {
    samples: VecDeque<GatewaySample>,
    /// The time of the last sample, and the totals of accepted and processed events then.
    last: Option<(Time, u64, u64)>,
}

pub struct Gateway {
    pub(super) queue: Arc<Queue>,
    pub(super) commons: Arc<Commons>,
    pub(super) outage: Outage,
    pub(super) stalls: Stalls,
    pub(super) active: Active,
    life: watch::Sender<Life>,
    history: Mutex<History>,
    /// The token's digest, cached for one version of the catalog, since every request needs it.
    token: tokio::sync::Mutex<Option<(i64, Option<String>)>>,
}

impl Gateway {
    pub(super) fn new(queue: Arc<Queue>, hold: Option<Hold>, commons: Arc<Commons>) -> Arc<Self> {
        let mut life = Life { hold: hold.clone(), ..Life::default() };
        if let Some(Hold::Halted(why)) = hold {
            (life.state, life.failure) = (GatewayState::Failed, Some(why));
        }
        let (outage, stalls, active, history, token) = Default::default();
        Arc::new(Self { queue, commons, outage, stalls, active, life: watch::Sender::new(life), history, token })
    }

    /// The name under which the store and the broker know the gateway. A rename does not change it.
    pub fn id(&self) -> &str {
        &self.queue.name
    }

    pub(super) fn name(&self) -> String {
        self.commons.runtime.catalog().config.name_of(Kind::Gateways, self.id()).to_owned()
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.life.borrow().is_under_way()
    }

    /// Marks a deleted gateway's queued events as failed, so that a later gateway of that name does not take them. No
    /// task may be under way.
    pub(super) async fn abandon_queue_if_deleted(&self) -> Result<(), String> {
        if self.life.borrow().was_deleted {
            self.queue.submit(Entry::Abandon).await?;
            self.life.send_modify(|life| (life.was_deleted, life.hold, life.failure) = (false, None, None));
        }
        Ok(())
    }

    pub fn kind(&self) -> GatewayKind {
        self.life.borrow().listener.0
    }

    pub fn queue_limit(&self) -> usize {
        self.queue.counts().limit as usize
    }

    pub fn status(&self) -> GatewayStatus {
        let (counts, life) = (self.queue.counts(), self.life.borrow());
        GatewayStatus {
            state: life.state(),
            accepted: counts.totals.accepted,
            queued: counts.queued(),
            active: counts.active,
            processed: counts.totals.processed,
            filtered: counts.totals.filtered,
            failed: counts.totals.failed,
            rejected: counts.rejected,
            error: (life.failure.clone().or(life.stall.clone()))
                .or(self.stalls.oldest().map(shortened))
                .or(life.loss.clone()),
            waiting: None,
            events_left: life.events_left,
            address: life.address.clone(),
        }
    }

    pub(super) fn sample(&self) {
        let (GatewayStatus { accepted, processed, queued, active, .. }, time) = (self.status(), now());
        let History { samples, last } = &mut *lock(&self.history);
        let Some((then, were_accepted, were_processed)) = last.replace((time, accepted, processed)) else { return };
        let rate = |events: u64| events as f64 * 1_000.0 / (time - then).0.max(1) as f64;
        let (accepted_per_second, processed_per_second) =
            (rate(accepted - were_accepted), rate(processed - were_processed));
        samples.drain(..samples.len().saturating_sub(SAMPLES_KEPT - 1));
        samples.push_back(GatewaySample { time, queued, active, accepted_per_second, processed_per_second });
    }

    pub fn history(&self) -> Vec<GatewaySample> {
        lock(&self.history).samples.iter().copied().collect()
    }

    /// Starts, stops or restarts, as an edit asks.
    pub(super) fn follow(self: &Arc<Self>, config: &Config) {
        self.queue.count(|counts| counts.limit = config.settings.gateway_queue_limit().into());
        let own = config.gateways.get(config.name_of(Kind::Gateways, &self.queue.name));
        self.life.send_modify(|life| {
            let before = std::mem::replace(&mut life.startup, own.map(|own| own.startup));
            let listener = own.map(|own| (own.kind, own.from.clone(), config.sources.get(&own.from.source).cloned()));
            let has_moved = listener.is_some_and(|new| std::mem::replace(&mut life.listener, new.clone()) != new);
            let is_automatic = life.startup == Some(Startup::Automatic);
            if own.is_none() && before.is_some() {
                (life.was_deleted, life.hold) = (true, None);
            } else if is_automatic && before.is_some() && before != life.startup && life.hold == Some(Hold::Stopped) {
                // A user who makes it automatic wants it to run.
                drop(self.hold(life, None));
            }
            let is_due = is_automatic
                && life.hold.is_none()
                && (before != life.startup || has_moved && life.state == GatewayState::Failed);
            match life.state() {
                _ if matches!(life.startup, None | Some(Startup::Disabled)) => {
                    life.starts_again = false;
                    life.stop.cancel();
                }
                GatewayState::Starting | GatewayState::Running if has_moved => {
                    life.starts_again = true;
                    life.stop.cancel();
                }
                GatewayState::Stopping => life.starts_again |= is_due,
                GatewayState::Stopped | GatewayState::Failed if is_due => self.begin(life, true),
                _ => {}
            }
        });
    }

    /// Sets or clears the hold. The future resolves once that is stored.
    fn hold(&self, life: &mut Life, hold: Option<Hold>) -> BoxFuture<'static, Result<(), Objection>> {
        life.hold.clone_from(&hold);
        self.queue.submit(Entry::Hold(hold)).map(|stored| stored.map(drop).map_err(|_| Objection::NotStored)).boxed()
    }

    /// Starts the gateway, to stop after `events` events if given. If it is running already, only that number changes.
    pub async fn start(self: &Arc<Self>, events: Option<u64>) -> Result<(), Objection> {
        let mut answer = Ok(None);
        self.life.send_modify(|life| {
            answer = match life.state() {
                _ if life.startup == Some(Startup::Disabled) => {
                    Err(Objection::Conflict("The gateway is disabled; change its `startup` first"))
                }
                GatewayState::Stopping => {
                    Err(Objection::Conflict("The gateway is stopping; start it once it has stopped"))
                }
                state => {
                    // A gateway that is to stop after some events is stored as stopped, so a server restart ends it.
                    let stored = self.hold(life, events.map(|_| Hold::Stopped));
                    (life.events_left, life.loss) = (events, None);
                    if matches!(state, GatewayState::Stopped | GatewayState::Failed) {
                        self.begin(life, false);
                    }
                    Ok(Some(stored))
                }
            };
        });
        let stored = OptionFuture::from(answer?).await;
        self.until_started().await;
        stored.unwrap_or(Ok(()))
    }

    pub async fn stop(&self) -> Result<(), Objection> {
        let mut stored = None;
        self.life.send_modify(|life| {
            stored = Some(self.hold(life, Some(Hold::Stopped)));
            life.starts_again = false;
            life.stop.cancel();
            if life.state == GatewayState::Failed {
                (life.state, life.failure) = (GatewayState::Stopped, None);
            }
        });
        // Wait briefly, so that the reply for an idle gateway already says that it has stopped.
        _ = timeout(Duration::from_millis(100), self.life.subscribe().wait_for(|life| !life.is_under_way())).await;
        OptionFuture::from(stored).await.unwrap_or(Ok(()))
    }

    /// Fails the gateway on a failed event. The caller has stored the hold, in the same entry as that event.
    pub(super) fn halt(&self, why: String) {
        self.life.send_modify(|life| life.hold = Some(Hold::Halted(why.clone())));
        self.fail(why);
    }

    pub(super) fn fail(&self, why: String) {
        self.life.send_modify(|life| {
            life.failure.get_or_insert(shortened(why));
            life.stop.cancel();
        });
    }

    /// Fails a gateway that keeps too many failed events.
    pub(super) fn check_failed_events(&self) {
        if self.queue.counts().totals.failed >= MAX_FAILED_EVENTS {
            self.fail(format!(
                "it keeps {MAX_FAILED_EVENTS} failed events, which is the limit; replay or discard them"
            ));
        }
    }

    /// Grants up to `wanted` events out of `events_left`, and stops the gateway when none are left.
    pub(super) fn spend(&self, wanted: usize) -> usize {
        let mut granted = wanted;
        self.life.send_if_modified(|life| {
            let Some(left) = &mut life.events_left else { return false };
            granted = wanted.min(*left as usize);
            *left -= granted as u64;
            if *left == 0 {
                life.stop.cancel();
            }
            true
        });
        granted
    }

    async fn until_started(&self) {
        if self.life.borrow().state == GatewayState::Starting {
            _ = timeout(START_TIMEOUT, self.life.subscribe().wait_for(|life| life.state != GatewayState::Starting))
                .await;
        }
    }

    /// Resolves once all of a request's events are durable.
    pub async fn offer(&self, events: Vec<Event>) -> Result<u64, Refusal> {
        self.until_started().await;
        let (count, state) = (events.len(), self.life.borrow().state());
        let answer = match state {
            GatewayState::Running => self.queue.enter_if_room(Entry::Accept(events, None)).await.ok_or(Refusal::Full),
            state => Err(Refusal::NotRunning(state)),
        };
        answer.and_then(|stored| stored.map_err(|_| Refusal::NotStored)).inspect_err(|_| self.reject(count))
    }

    pub fn reject(&self, events: usize) {
        self.queue.reject(events);
    }

    pub async fn has_token(&self, digest: &str) -> Result<bool> {
        let (mut token, version) = (self.token.lock().await, self.commons.runtime.live_state.borrow().catalog.version);
        if token.as_ref().is_none_or(|(read_at, _)| *read_at != version) {
            *token = Some((version, self.commons.store.token(Kind::Gateways, &self.name()).await?));
        }
        Ok(token.as_ref().is_some_and(|(_, own)| own.as_deref() == Some(digest)))
    }

    pub async fn set_token(&self, digest: Option<String>) -> Result<()> {
        let mut token = self.token.lock().await;
        *token = None;
        self.commons.store.set_token(Kind::Gateways, &self.name(), digest).await
    }

    fn begin(self: &Arc<Self>, life: &mut Life, is_staggered: bool) {
        (life.state, life.stop, life.failure) = (GatewayState::Starting, self.commons.runtime.until_draining(), None);
        self.commons.runtime.spawn_gateway(self.clone().run(life.stop.clone(), is_staggered));
    }

    fn run(self: Arc<Self>, stop: CancellationToken, is_staggered: bool) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let task = if is_staggered { stop.run_until_cancelled(self.commons.starting.lock()).await } else { None };
            let pass_turn = stop.run_until_cancelled(async {
                self.until_started().await;
                sleep(STAGGER).await;
                drop(task);
            });
            if let Err(error) = self.abandon_queue_if_deleted().await {
                self.fail(format!("cannot set aside the events of an earlier gateway of this name: {error}"));
            }
            let work = async { tokio::join!(pass_turn, self.listen(&stop), dispatch::run(&self, &stop)) };
            if !stop.is_cancelled() && AssertUnwindSafe(work).catch_unwind().await.is_err() {
                self.fail("Heddle met an internal error; its log has the details".to_owned());
            }
            // If this fails, the next start tries again.
            _ = self.abandon_queue_if_deleted().await;
            self.life.send_modify(|life| {
                life.state = if life.failure.is_some() { GatewayState::Failed } else { GatewayState::Stopped };
                (life.stall, life.address) = (None, None);
                match &life.failure {
                    Some(why) => tracing::warn!("The gateway {} has failed: {why}", self.name()),
                    None => tracing::info!("The gateway {} has stopped", self.name()),
                }
                let has_halted = matches!(life.hold, Some(Hold::Halted(_)));
                match std::mem::take(&mut life.starts_again) && !has_halted && life.events_left != Some(0) {
                    true => self.begin(life, false),
                    false => life.events_left = None,
                }
            });
        })
    }

    async fn listen(self: &Arc<Self>, stop: &CancellationToken) {
        let (Commons { runtime, store, .. }, id) = (&*self.commons, self.id());
        let (kind, from, _) = self.life.borrow().listener.clone();
        let intake = Arc::new(QueueIntake(self.clone(), stop.clone()));
        if kind == GatewayKind::Http {
            return intake.report(Condition::Listening(None));
        }
        let listen = async {
            let (config, state) = (runtime.catalog().config.clone(), store.listener_state(id).await?);
            let subscription = Subscription { from, config, name: format!("heddle-{}-{id}", &store.id[..8]), state };
            anyhow::Ok(runtime.runner.listen(subscription, intake, stop.clone()).await?)
        };
        if let Err(error) = listen.await {
            self.fail(format!("{error:#}"));
        }
    }
}

/// The listener's way into a gateway's queue. The token ends the retries of a commit when the gateway stops.
struct QueueIntake(Arc<Gateway>, CancellationToken);

impl Intake for QueueIntake {
    fn room(&self) -> BoxFuture<'_, usize> {
        Box::pin(self.0.queue.room())
    }

    fn store(&self, events: Vec<Event>, state: Option<String>) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            self.0.queue.enter(Entry::Accept(events, state), &self.1).await?;
            self.0.check_failed_events();
            Ok(())
        })
    }

    fn report(&self, condition: Condition) {
        let name = self.0.name();
        self.0.life.send_modify(|life| {
            if std::mem::replace(&mut life.state, GatewayState::Running) != GatewayState::Running {
                tracing::info!("The gateway {name} is running");
            }
            match condition {
                Condition::Listening(address) => (life.address, life.stall) = (address, None),
                Condition::Lost(what) => {
                    tracing::warn!("Gateway {name}: {what}");
                    life.loss = Some(shortened(what));
                }
                Condition::Down(why) => {
                    if life.stall.replace(shortened(why.clone())).is_none() {
                        tracing::warn!("The gateway {name} cannot listen, and keeps trying: {why}");
                    }
                }
            }
        });
    }
}
