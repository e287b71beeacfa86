//! The rules for notifiers.

use super::Report;
use super::sources::{WEB, references, url};
use crate::{Kind, NotifierKind};

const WATCHED: [Kind; 5] = [Kind::Triggers, Kind::Pipelines, Kind::Collectors, Kind::Jobs, Kind::Gateways];

pub(super) fn check(report: &mut Report<'_>) {
    let config = report.config;
    for (name, notifier) in &config.notifiers {
        let (object, is_email) = (Kind::Notifiers.key(name), notifier.kind == NotifierKind::Email);
        let context = if is_email { "an email notifier" } else { "a webhook" };
        report.only_keys(&object, notifier, &[&["kind", "on", "only"], notifier.kind.keys()], context);
        url(report, &object, "url", &notifier.url, if is_email { &["smtp://", "smtps://"] } else { WEB });
        references(report, &object, &notifier.connection());
        for name in notifier.only.iter().filter(|name| WATCHED.iter().all(|kind| config.object(*kind, name).is_none()))
        {
            let message = format!("names `{name}`, but no trigger, pipeline, collector, job or gateway is called that");
            report.warning(&object, "only", message);
        }
        for (key, addresses) in
            [("from", notifier.from.as_slice()), ("to", &notifier.to)].into_iter().filter(|_| is_email)
        {
            if addresses.is_empty() {
                report.error(&object, key, "is required");
            }
            for address in addresses.iter().filter(|address| !is_address(address)) {
                report.error(&object, key, format!("has {address:?}, which is no address such as ops@example.com"));
            }
        }
    }
}

/// Alone, or as in `Heddle <heddle@example.com>`.
fn is_address(text: &str) -> bool {
    let bare = text.strip_suffix('>').and_then(|rest| rest.rsplit_once('<')).map_or(text, |(_, address)| address);
    let is_part = |part: &str| !part.is_empty() && !part.contains(['@', ' ', ',', ';', '<', '>']);
    !text.contains(char::is_control) && bare.split_once('@').is_some_and(|(user, host)| is_part(user) && is_part(host))
}
