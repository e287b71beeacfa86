//! What notifiers have yet to be told: once when an alert begins or has a new trouble, and once when it is over.

use heddle_model::{Alert, AlertKind, Config, Kind, Notice, NoticeState, Notifier, TOPOLOGY, Time, Trouble};

use super::alerts::{Group, groups, message, page};
use super::board::{Board, put};
use crate::alerts::Post;
use crate::now;
use crate::store::next_id;

/// Each with its notifier and its place in that one's queue.
type Notices = Vec<(String, i64, Notice)>;

struct Announcer<'a> {
    config: &'a Config,
    post: &'a Post,
    /// What ends now does so since an operator has let its rows go.
    has_discarded: bool,
    notices: Notices,
}

/// Brings `board.announced` up to date, but for the failures of triggers that are still `gathering`.
pub(super) fn announce(
    board: &mut Board,
    config: &Config,
    post: &Post,
    has_discarded: bool,
    gathering: impl Fn(&str) -> bool,
) -> Notices {
    let (before, mut announcer) = (board.clone(), Announcer { config, post, has_discarded, notices: Vec::new() });
    let open = groups(&before);
    let waits =
        |alert: &Alert| alert.event == AlertKind::RunFailed && alert.kind == Kind::Triggers && gathering(&alert.name);
    for (key, alert) in before.announced.iter().filter(|(key, alert)| !open.contains_key(*key) && !waits(alert)) {
        alert.told.iter().for_each(|notifier| announcer.over(notifier, alert));
        put(&mut board.announced, key, None);
    }
    for (key, group) in open.into_iter().filter(|(_, group)| !waits(&group.alert)) {
        let alert = announcer.update(group, before.announced.get(&key).map(|alert| &**alert));
        put(&mut board.announced, &key, Some(alert));
    }
    announcer.notices
}

impl Announcer<'_> {
    /// Returns the alert with those who now know of it. A notifier that is newer than an alert hears of it too.
    fn update(&mut self, Group { mut alert, troubles }: Group<'_>, before: Option<&Alert>) -> Alert {
        let is_known = |trouble: &Trouble| {
            before.is_some_and(|before| {
                before.latest.is_none_or(|latest| trouble.since <= latest)
                    && (trouble.kind == alert.kind || before.elements.binary_search(&trouble.name).is_ok())
            })
        };
        let mut told = Vec::new();
        for (name, notifier) in &self.config.notifiers {
            let wanted = Vec::from_iter(troubles.iter().filter(|trouble| self.wants(name, notifier, &alert, trouble)));
            let was_told = alert.told.contains(name);
            let is_news = |trouble: &&&&Trouble| trouble.acknowledged.is_none() && !(was_told && is_known(trouble));
            let mut news = wanted.iter().filter(is_news);
            // One that cares about some of a trigger's elements need not wait for the others.
            let is_mended =
                |before: &Alert| wanted.is_empty() && notifier.wants(alert.event, &alert.name, &before.elements);
            if let Some(first) = news.next() {
                let more = Some(news.count()).filter(|more| *more > 0).map(|more| format!(" (and {more} more)"));
                let message = message(first) + &more.unwrap_or_default();
                self.add(name, &Alert { page: page(first), ..alert.clone() }, NoticeState::Began, first.since, message);
                told.push(name.clone());
            } else if was_told && before.is_some_and(is_mended) {
                self.over(name, &alert);
            } else if was_told {
                told.push(name.clone());
            }
        }
        alert.told = told;
        alert
    }

    fn wants(&self, name: &str, notifier: &Notifier, alert: &Alert, trouble: &Trouble) -> bool {
        let pipeline = self.config.pipelines.get(&trouble.name).filter(|_| trouble.kind == Kind::Pipelines);
        // A pipeline's failure is its trigger's only if it came in that one's run. Its other troubles always are.
        let trigger =
            pipeline.and_then(|pipeline| pipeline.trigger.clone()).filter(|_| alert.event != AlertKind::RunFailed);
        let is_own = trouble.kind == Kind::Notifiers && trouble.name == name;
        !is_own
            && notifier.wants(
                alert.event,
                &alert.name,
                &Vec::from_iter(trigger.into_iter().chain([trouble.name.clone()])),
            )
    }

    fn over(&mut self, notifier: &str, alert: &Alert) {
        if self.config.notifiers.contains_key(notifier) {
            let own = (alert.kind, &alert.name);
            let mut objects = alert.elements.iter().map(|name| (Kind::Pipelines, name)).chain([own]);
            let how = match objects.find(|(kind, name)| *name != TOPOLOGY && self.config.object(*kind, name).is_none())
            {
                Some((_, name)) => format!(" {name} was not mended, but deleted."),
                None if self.has_discarded => " The failed rows were discarded, and not delivered.".to_owned(),
                None => String::new(),
            };
            let message = format!("It began at {:.0}.{how}", alert.since.timestamp());
            self.add(notifier, alert, NoticeState::Over, now(), message);
        }
    }

    fn add(&mut self, notifier: &str, alert: &Alert, state: NoticeState, time: Time, message: String) {
        let title = format!("{}{}", if state == NoticeState::Over { "Over: " } else { "" }, title(alert));
        let notice = self.post.notice(&alert.name, title, message, &alert.page);
        self.notices.push((
            notifier.to_owned(),
            next_id(now()),
            Notice { event: Some(alert.event), state, time, ..notice },
        ));
    }
}

fn title(Alert { event, kind, name, .. }: &Alert) -> String {
    let trouble = match event {
        AlertKind::RunFailed => return format!("A run of {name} has failed"),
        AlertKind::RunSlow => return format!("A run of {name} takes far longer than usual"),
        AlertKind::ItemsRefused => return format!("DataIn has refused items for {name}"),
        AlertKind::RowsFailed => "has failed rows",
        AlertKind::EventsFailed => "has failed events",
        AlertKind::BackfillFailed => return format!("A backfill of {name} has failed runs"),
        AlertKind::Stale => "is stale",
        AlertKind::Stalled => "is stalled",
        AlertKind::TriggerOverdue => "is overdue",
        AlertKind::CollectorOffline => "is offline",
        AlertKind::JobRed => "is red",
        AlertKind::GatewayFailed => "has failed",
        AlertKind::HealthCheckFailed => "fails its health check",
        AlertKind::NotifierFailed => "cannot deliver",
    };
    format!("The {} {name} {trouble}", kind.noun())
}
