//! Who may do what: users, tokens, and the log of what they did.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Span, Time};

/// Each route needs one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// See the configuration, runs and data.
    Read,
    /// Scrape `/metrics`.
    Metrics,
    /// Start and stop runs, jobs and gateways, and set cursors.
    Run,
    /// Change what is not an administrator's to change, preview pipelines, and drop warehouse tables.
    Edit,
    /// Post events to any HTTP gateway.
    Events,
    /// Send bulks to the topology, and read their outcome.
    Topology,
    /// Connect as any collector.
    Collect,
    /// All of the others; and data sources, commands, notifiers, settings, users, tokens and the audit log.
    Admin,
}

impl Scope {
    pub const ALL: [Self; 8] =
        [Self::Read, Self::Metrics, Self::Run, Self::Edit, Self::Events, Self::Topology, Self::Collect, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Metrics => "metrics",
            Self::Run => "run",
            Self::Edit => "edit",
            Self::Events => "events",
            Self::Topology => "topology",
            Self::Collect => "collect",
            Self::Admin => "admin",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Operator,
    Administrator,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Viewer, Self::Operator, Self::Administrator];

    pub fn name(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Administrator => "administrator",
        }
    }

    pub fn scopes(self) -> &'static [Scope] {
        use Scope::*;
        match self {
            Self::Viewer => &[Read, Metrics],
            Self::Operator => &[Read, Metrics, Run, Edit, Events, Topology],
            Self::Administrator => &Scope::ALL,
        }
    }
}

impl Session {
    pub fn may(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.scopes.contains(&Scope::Admin)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Session {
    pub user: String,
    /// Null for a token.
    pub role: Option<Role>,
    pub scopes: Vec<Scope>,
    /// Whether there is a password that the user may change.
    pub has_password: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub user: String,
    pub password: String,
}

/// Creates the administrator, with the token of the one-time link.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Setup {
    pub token: String,
    pub user: String,
    pub password: String,
}

impl Setup {
    pub const MIN_PASSWORD_CHARS: usize = 10;
}

/// How people may sign in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SignInOptions {
    pub single_sign_on: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct NewPassword {
    pub current: String,
    pub password: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct User {
    pub name: String,
    pub role: Role,
    /// Such a user has no password, and gets the role anew at each sign-in.
    pub single_sign_on: bool,
    pub signed_in_at: Option<Time>,
    /// For `If-Match`. It changes with the role and the password.
    #[serde(default)]
    pub version: i64,
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct UserDraft {
    pub role: Role,
    /// Required for a new user. For another it ends all of that user's logins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Token {
    pub name: String,
    pub scopes: Vec<Scope>,
    pub created_by: String,
    pub created_at: Time,
    pub expires_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct TokenDraft {
    pub name: String,
    pub scopes: Vec<Scope>,
    /// Blank: it lasts until it is revoked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_after: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AuditEntry {
    pub time: Time,
    pub user: String,
    /// `create`, `update` or `delete` for the configuration; otherwise such as `run`, `cancel` or `sign in`.
    pub action: String,
    /// Such as `sources.sales` or `runs.17`.
    pub object: String,
    /// It was not allowed, so nothing has changed.
    pub refused: bool,
    /// With markers for its secrets. Null if it was not there, or has no state.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<Object>))]
    pub before: Value,
    #[cfg_attr(feature = "openapi", schema(value_type = Option<Object>))]
    pub after: Value,
}
