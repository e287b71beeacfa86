use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Source, SourceKind, is_default};

/// Tells of each alert that it wants: once when that begins, and once when it is over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Notifier {
    pub kind: NotifierKind,
    /// Blank: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on: Vec<AlertKind>,
    /// The names of the triggers, pipelines, collectors, jobs and gateways that it cares about. Blank: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only: Vec<String>,
    /// A webhook's URL, or a mail server's: `smtp://` or `smtps://`, with a user and password if it needs them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// Sent with each request to a webhook.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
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
        Source { url: self.url.clone(), headers: self.headers.clone(), ..Source::new(SourceKind::Http) }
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
            Self::Webhook => &["url", "headers"],
        }
    }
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
}

impl AlertKind {
    pub const ALL: [Self; 5] =
        [Self::RunFailed, Self::TriggerOverdue, Self::CollectorOffline, Self::JobRed, Self::GatewayFailed];

    pub fn name(self) -> &'static str {
        match self {
            Self::RunFailed => "run_failed",
            Self::TriggerOverdue => "trigger_overdue",
            Self::CollectorOffline => "collector_offline",
            Self::JobRed => "job_red",
            Self::GatewayFailed => "gateway_failed",
        }
    }
}
