//! The rules for data sources, and for the setting that makes one of them the warehouse.

use super::Report;
use crate::{Auth, Kind, Source, SourceKind, environment, secrets};

pub(super) const WEB: &[&str] = &["https://", "http://"];
const LIMIT_KEYS: &[&str] = &["kind", "threads_per_trigger", "max_threads", "rate_limit"];

pub(super) fn check(report: &mut Report<'_>) {
    let config = report.config;
    if let Some(chosen) = &config.settings.warehouse {
        report.reference("settings", "warehouse", Kind::Sources, chosen);
        if config.source_kind(chosen).is_some_and(|kind| !kind.is_sql()) {
            report.error("settings", "warehouse", "must name a SQL source");
        }
    }
    for (name, source) in &config.sources {
        let object = Kind::Sources.key(name);
        let context = format!("a {} source", source.kind.name());
        report.only_keys(&object, source, &[LIMIT_KEYS, source.kind.connection_keys()], &context);
        connection(report, &object, source);
        source.auth.iter().for_each(|own| auth(report, &format!("{object}.auth"), own));
        if let (Some(per_trigger), Some(max)) = (source.threads_per_trigger, source.max_threads)
            && per_trigger.fixed() > Some(max.get())
        {
            let message = format!("is above the source's Max Threads, so a run gets at most {}", max.get());
            report.warning(&object, "threads_per_trigger", message);
        }
    }
}

fn connection(report: &mut Report<'_>, object: &str, source: &Source) {
    match source.kind {
        kind if kind.is_remote() => url(report, object, "url", &source.url, kind.facts().schemes),
        SourceKind::Command => {}
        _ if source.path.as_deref().is_none_or(str::is_empty) => report.error(object, "path", "is required"),
        _ => {}
    }
    references(report, object, source);
}

/// Checks the headers, and each `${NAME}`.
pub(super) fn references(report: &mut Report<'_>, object: &str, source: &Source) {
    for (key, text) in [("url", &source.url), ("path", &source.path), ("ca_file", &source.ca_file)] {
        if let Some(Err(message)) = text.as_deref().map(environment::split) {
            report.error(object, key, message);
        }
    }
    for (name, value) in &source.headers {
        let key = format!("headers.{name}");
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c)) {
            report.error(object, &key, "is not a valid header name");
        } else if value.chars().any(|c| c.is_control() && c != '\t') {
            report.error(object, &key, "may not hold a line break or another control character");
        } else if let Err(message) = environment::split(value) {
            report.error(object, &key, message);
        }
    }
}

fn auth(report: &mut Report<'_>, object: &str, auth: &Auth) {
    report.only_keys(object, auth, &[&["kind"], auth.kind.keys()], "this kind of authentication");
    for &key in auth.kind.keys() {
        match auth.values().find(|(set, text)| *set == key && !text.is_empty()) {
            None if key == "password" || key == "scope" => {}
            None => report.error(object, key, "is required"),
            Some((_, text)) => {
                environment::split(text).err().into_iter().for_each(|why| report.error(object, key, why))
            }
        }
    }
    if let Some(token_url) = auth.token_url.as_deref().filter(|token_url| !token_url.is_empty()) {
        url(report, object, "token_url", &auth.token_url, WEB);
        if secrets::user_info(token_url).is_some() {
            report.error(object, "token_url", "may not hold a user or password; use `client_id` and `client_secret`");
        }
    }
}

pub(super) fn url(report: &mut Report<'_>, object: &str, key: &str, url: &Option<String>, schemes: &[&str]) {
    let url = url.as_deref().unwrap_or_default();
    if url.is_empty() {
        report.error(object, key, "is required");
    } else if !url.starts_with("${") && !schemes.iter().any(|scheme| url.to_ascii_lowercase().starts_with(scheme)) {
        report.error(object, key, format!("must start with {}", schemes.join(" or ")));
    } else if secrets::has_stray_at(url) {
        let message =
            "has an `@` after its host; in a password write @ / ? # as %40 %2F %3F %23, and in a path @ as %40";
        report.error(object, key, message);
    }
}
