//! The rules for notifiers.

use super::Report;
use crate::connectors::http;
use crate::keys::rules::{check_header, check_url};
use crate::{Kind, Notifier, NotifierKind};

pub(super) fn check(report: &mut Report<'_>) {
    let config = report.config;
    for (name, notifier) in &config.notifiers {
        let (object, is_email) = (Kind::Notifiers.key(name), notifier.kind == NotifierKind::Email);
        let context = if is_email { "an email notifier" } else { "a webhook" };
        let set = [
            ("headers", !notifier.headers.is_empty()),
            ("format", notifier.format.is_some()),
            ("from", notifier.from.is_some()),
            ("to", !notifier.to.is_empty()),
        ];
        for (key, _) in set.into_iter().filter(|(key, is_set)| *is_set && !notifier.kind.keys().contains(key)) {
            report.error(&object, key, format!("does not apply to {context}"));
        }
        let schemes = if is_email { &["smtp://", "smtps://"] } else { http::SCHEMES };
        if let Err(message) = check_url(notifier.url.as_deref().unwrap_or_default(), schemes) {
            report.error(&object, "url", message);
        }
        for (name, value) in &notifier.headers {
            if let Err(message) = check_header(name, value) {
                report.error(&object, &format!("headers.{name}"), message);
            }
        }
        for name in notifier
            .only
            .iter()
            .filter(|name| Notifier::WATCHED.iter().all(|kind| config.object(*kind, name).is_none()))
        {
            let message =
                format!("names `{name}`, but no trigger, pipeline, collector, job, gateway or source is called that");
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
