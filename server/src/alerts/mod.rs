//! Alerts: notices what is wrong, and has the notifiers tell of it once when it begins and once when it is over.

mod conditions;
mod delivery;
mod post;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use heddle_model::{Alert, AlertKind, Config, Element, ElementStatus, GatewayState, Notice, NoticeState, Run};
use tokio::time::Instant;

use self::conditions::{Verdict, key};
pub use self::post::Post;
use crate::now;
use crate::runtime::Runtime;
use crate::store::{AlertChanges, Store, next_id};
use crate::vault::random_token;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A state must last this long to begin or end an alert, since many are passed through on the way to another.
const STEADY: Duration = Duration::from_secs(2);

struct Watchman {
    runtime: Runtime,
    store: Store,
    post: Post,
    open: BTreeMap<String, Alert>,
    /// A commit that has failed may have been made all the same.
    is_in_doubt: bool,
    /// Since when each state has disagreed with `open`.
    wavering: BTreeMap<String, Instant>,
    /// When each collector that has not reported yet was first missed.
    unheard: BTreeMap<String, Instant>,
}

/// Takes up the alerts and notices that are stored, and keeps watch.
pub async fn start(runtime: Runtime, store: Store, public_url: String) -> Result<Post> {
    let open = stored_alerts(&store).await?;
    let post = Post::new(runtime.clone(), store.clone(), public_url);
    let (is_in_doubt, wavering, unheard) = Default::default();
    tokio::spawn(Watchman { runtime, store, post: post.clone(), open, is_in_doubt, wavering, unheard }.keep_watch());
    Ok(post)
}

async fn stored_alerts(store: &Store) -> Result<BTreeMap<String, Alert>> {
    Ok(store.alerts(0, u64::MAX).await?.items.into_iter().map(|alert| (key(&alert), alert)).collect())
}

impl Watchman {
    async fn keep_watch(mut self) {
        let mut board = self.runtime.board.clone();
        loop {
            board.mark_unchanged();
            let has_more = self.look().await.unwrap_or_else(|error| {
                tracing::debug!("Cannot look for alerts: {error:#}");
                true
            });
            self.post.deliver();
            tokio::time::sleep(LOOK_EVERY).await;
            let is_waiting = has_more || !self.wavering.is_empty() || !self.unheard.is_empty();
            if self.runtime.is_draining() || !is_waiting && board.changed().await.is_err() {
                return;
            }
        }
    }

    /// Returns whether there were runs to judge, and so may be more.
    async fn look(&mut self) -> Result<bool> {
        if self.is_in_doubt {
            self.open = stored_alerts(&self.store).await?;
        }
        let (runs, config) = (self.store.runs_to_judge().await?, self.runtime.catalog().config.clone());
        let (mut open, mut changes) = (self.open.clone(), AlertChanges::default());
        for (run, _) in runs.iter().filter(|(_, standalone)| !standalone) {
            let failed = self.failed_elements(run).await?;
            match conditions::of_run(run, &failed) {
                Some(Verdict::Wrong(latest)) => {
                    let earlier = open.remove(&key(&latest));
                    let alert = self.tell_of_failure(run, &failed, latest, earlier, &config, &mut changes);
                    open.insert(key(&alert), alert);
                }
                Some(Verdict::Right(key)) => self.tell_of_end(open.remove(&key), &config, &mut changes),
                None => {}
            }
        }
        for verdict in self.steady_verdicts(&config) {
            match verdict {
                Verdict::Wrong(alert) => _ = open.entry(key(&alert)).or_insert(alert),
                Verdict::Right(key) => self.tell_of_end(open.remove(&key), &config, &mut changes),
            }
        }
        // Also for notifiers that are newer than an alert.
        open.values_mut().for_each(|alert| self.tell_of_beginning(alert, &config, &mut changes));
        let keys = open.keys().chain(self.open.keys().filter(|key| !open.contains_key(*key)));
        let changed = keys.filter(|key| open.get(*key) != self.open.get(*key));
        changes.alerts = changed.map(|key| (key.clone(), open.get(key).cloned())).collect();
        changes.judged = runs.iter().map(|(run, _)| run.id).collect();
        if !(changes.alerts.is_empty() && changes.judged.is_empty()) {
            self.is_in_doubt = true;
            self.store.change_alerts(&changes).await?;
        }
        (self.open, self.is_in_doubt) = (open, false);
        changes.notices.iter().for_each(|(notifier, ..)| self.post.wake(notifier));
        Ok(!runs.is_empty())
    }

    /// Of all but runs, whose ends are events and need no steadiness.
    fn steady_verdicts(&mut self, config: &Config) -> Vec<Verdict> {
        let frame = self.runtime.board.borrow().frame(0);
        let unheard = frame.collectors.iter().filter(|(_, status)| status.heard_at.is_none() && !status.online);
        let since = |name: &String| self.unheard.get(name).copied().unwrap_or_else(Instant::now);
        self.unheard = unheard.map(|(name, _)| (name.clone(), since(name))).collect();
        // After a start, collectors get their usual time to report, and what depends on them waits as long.
        let awaited =
            self.unheard.iter().filter(|(_, since)| since.elapsed() < config.settings.collector_timeout().duration());
        let awaited = Vec::from_iter(awaited.map(|(name, _)| name.as_str()));
        let is_known = |alert: &Alert| match alert.event {
            AlertKind::CollectorOffline => !awaited.contains(&alert.name.as_str()),
            AlertKind::JobRed => awaited.is_empty(),
            AlertKind::GatewayFailed => frame
                .gateways
                .get(&alert.name)
                .is_none_or(|one| one.state != GatewayState::Starting || one.error.is_some()),
            _ => true,
        };
        let wrong: BTreeMap<String, Alert> =
            conditions::of_states(&frame).into_iter().map(|alert| (key(&alert), alert)).collect();
        let is_over = |(key, alert): &(&String, &Alert)| match alert.event {
            AlertKind::RunFailed => config.object(alert.kind, &alert.name).is_none(),
            _ => !wrong.contains_key(*key) && is_known(alert),
        };
        let mut verdicts =
            Vec::from_iter(self.open.iter().filter(is_over).map(|(key, _)| (key.clone(), Verdict::Right(key.clone()))));
        let begun = wrong.into_iter().filter(|(key, alert)| !self.open.contains_key(key) && is_known(alert));
        verdicts.extend(begun.map(|(key, alert)| (key, Verdict::Wrong(alert))));

        let since = |key: &String| self.wavering.get(key).copied().unwrap_or_else(Instant::now);
        self.wavering = verdicts.iter().map(|(key, _)| (key.clone(), since(key))).collect();
        verdicts
            .into_iter()
            .filter(|(key, _)| self.wavering[key].elapsed() >= STEADY)
            .map(|(_, verdict)| verdict)
            .collect()
    }

    async fn failed_elements(&self, run: &Run) -> Result<Vec<Element>> {
        let has_any = run.trigger.is_some() && run.elements.failed > 0;
        let all = if has_any { self.store.all_elements(run.id).await? } else { Vec::new() };
        Ok(all.into_iter().filter(|element| element.status == ElementStatus::Failed).collect())
    }

    /// An element that did not fail in the run before is news, or else one bad query would silence all the others.
    fn tell_of_failure(
        &self,
        run: &Run,
        failed: &[Element],
        latest: Alert,
        earlier: Option<Alert>,
        config: &Config,
        changes: &mut AlertChanges,
    ) -> Alert {
        let Alert { since, elements: known, mut told, .. } =
            earlier.unwrap_or_else(|| Alert { elements: Vec::new(), ..latest.clone() });
        let known = BTreeSet::from_iter(known);
        for (name, notifier) in &config.notifiers {
            let is_news = |element: &&Element| {
                !known.contains(&element.name)
                    && notifier.wants(latest.event, &latest.name, std::slice::from_ref(&element.name))
            };
            if let Some(message) = conditions::of_elements(run, &Vec::from_iter(failed.iter().filter(is_news))) {
                changes.notices.push(self.notice(name, &Alert { message, ..latest.clone() }, NoticeState::Began));
                told.extend((!told.contains(name)).then(|| name.clone()));
            }
        }
        let mut alert = Alert { since, told, ..latest };
        self.tell_of_beginning(&mut alert, config, changes);
        alert
    }

    fn tell_of_end(&self, alert: Option<Alert>, config: &Config, changes: &mut AlertChanges) {
        let Some(alert) = alert else { return };
        let told = alert.told.iter().filter(|notifier| config.notifiers.contains_key(*notifier));
        changes.notices.extend(told.map(|notifier| self.notice(notifier, &alert, NoticeState::Over)));
    }

    fn tell_of_beginning(&self, alert: &mut Alert, config: &Config, changes: &mut AlertChanges) {
        for (name, notifier) in &config.notifiers {
            if notifier.wants(alert.event, &alert.name, &alert.elements) && !alert.told.contains(name) {
                alert.told.push(name.clone());
                changes.notices.push(self.notice(name, alert, NoticeState::Began));
            }
        }
    }

    fn notice(&self, notifier: &str, alert: &Alert, state: NoticeState) -> (String, i64, Notice) {
        let is_over = state == NoticeState::Over;
        let (title, message) = match is_over {
            true => {
                (format!("Over: {}", conditions::title(alert)), format!("It began at {:.0}.", alert.since.timestamp()))
            }
            false => (conditions::title(alert), alert.message.clone()),
        };
        let url = format!("{}/{}", self.post.public_url(), alert.page);
        let notice = Notice {
            id: random_token()[..32].to_owned(),
            event: Some(alert.event),
            state,
            name: alert.name.clone(),
            time: if is_over { now() } else { alert.since },
            text: delivery::for_chat(&[&title, &message, &url]),
            title,
            message,
            url,
        };
        (notifier.to_owned(), next_id(now()), notice)
    }
}
