use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Source, is_default};
use crate::SourceKind;
use crate::connectors::http;

/// Tells of each alert that it wants: once when that begins, and once when it is over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Notifier {
    pub kind: NotifierKind,
    /// Blank: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on: Vec<AlertKind>,
    /// The names of the triggers, pipelines, collectors, jobs, gateways, sources and notifiers that it cares about. Blank: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only: Vec<String>,
    /// A webhook's URL, or a mail server's: `smtp://` or `smtps://`, with a user and password if it needs them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// Sent with each request to a webhook.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    /// The body that a webhook gets. Blank: that of the service which the URL's host belongs to, or else `generic`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: Option<WebhookFormat>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: Vec<String>,
}

impl Notifier {
    /// `elements` are the pipelines at fault within a trigger.
    pub fn wants(&self, kind: AlertKind, name: &str, elements: &[String]) -> bool {
        (self.on.is_empty() || self.on.contains(&kind))
            && (self.only.is_empty() || self.only.iter().any(|own| own == name || elements.contains(own)))
    }

    /// Its URL and headers, which have the rules of a source's.
    pub fn connection(&self) -> Source {
        let (url, headers) = (self.url.clone().unwrap_or_default(), self.headers.clone());
        Source::new(SourceKind::Http).with_keys(&http::Source { url, headers, ..Default::default() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum NotifierKind {
    Email,
    Webhook,
}

impl NotifierKind {
    /// The keys that apply beside `kind`, `on` and `only`.
    pub fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Email => &["url", "from", "to"],
            Self::Webhook => &["url", "headers", "format"],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum WebhookFormat {
    Generic,
    Slack,
    Teams,
    Discord,
    GoogleChat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    RunFailed,
    TriggerOverdue,
    CollectorOffline,
    JobRed,
    GatewayFailed,
    HealthCheckFailed,
    RowsFailed,
    EventsFailed,
    ItemsRefused,
    Stalled,
    RunSlow,
    NotifierFailed,
    Stale,
    BackfillFailed,
}

impl AlertKind {
    pub const ALL: [Self; 14] = [
        Self::RunFailed,
        Self::TriggerOverdue,
        Self::CollectorOffline,
        Self::JobRed,
        Self::GatewayFailed,
        Self::HealthCheckFailed,
        Self::RowsFailed,
        Self::EventsFailed,
        Self::ItemsRefused,
        Self::Stalled,
        Self::RunSlow,
        Self::NotifierFailed,
        Self::Stale,
        Self::BackfillFailed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::RunFailed => "run_failed",
            Self::TriggerOverdue => "trigger_overdue",
            Self::CollectorOffline => "collector_offline",
            Self::JobRed => "job_red",
            Self::GatewayFailed => "gateway_failed",
            Self::HealthCheckFailed => "health_check_failed",
            Self::RowsFailed => "rows_failed",
            Self::EventsFailed => "events_failed",
            Self::ItemsRefused => "items_refused",
            Self::Stalled => "stalled",
            Self::RunSlow => "run_slow",
            Self::NotifierFailed => "notifier_failed",
            Self::Stale => "stale",
            Self::BackfillFailed => "backfill_failed",
        }
    }
}

impl Notifier {
    /// The kinds of object that an alert can be about.
    pub(crate) const WATCHED: [super::Kind; 7] = {
        use super::Kind::*;
        [Triggers, Pipelines, Collectors, Jobs, Gateways, Sources, Notifiers]
    };
}
