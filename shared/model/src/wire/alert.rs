//! What is wrong, and what notifiers say of it.

use serde::{Deserialize, Serialize};

use crate::{AlertKind, Kind, Time};

/// One trouble, or all that have arisen in the runs of one trigger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Alert {
    pub event: AlertKind,
    /// Of the object that it is about.
    pub kind: Kind,
    pub name: String,
    pub since: Time,
    /// When the latest of its troubles began.
    #[serde(default)]
    pub latest: Option<Time>,
    pub message: String,
    /// Those of a trigger that have failed and are not mended, in name order.
    pub elements: Vec<String>,
    /// Its page, within the app.
    pub page: String,
    /// The notifiers that have been given its beginning.
    pub told: Vec<String>,
    /// All of its troubles have been.
    #[serde(default)]
    pub acknowledged: bool,
}

/// The body of a webhook's request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Notice {
    /// The same when it is sent again.
    pub id: String,
    /// Null for a test.
    pub event: Option<AlertKind>,
    pub state: NoticeState,
    pub name: String,
    pub time: Time,
    pub title: String,
    pub message: String,
    pub url: String,
    /// The title, the message and the URL together, which is the key that chat services show.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum NoticeState {
    Began,
    Over,
    Test,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct NotifierStatus {
    /// Notices that have not been delivered yet.
    pub queued: u64,
    /// Since the server started.
    pub delivered_at: Option<Time>,
    /// Why the last attempt failed.
    pub error: Option<String>,
}
