use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Positive, RateLimit, SourceKind, Threads, is_default};

/// A named connection and its limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub kind: SourceKind,
    /// For `postgres`, `mysql`, `http`, `mqtt` and `nats`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// The file of a `sqlite` source, the folder of a `folder`, or the working folder of a `command`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// Sent with every request to an `http` source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth: Option<Auth>,
    /// A PEM file with the certificate of a private authority, for the TLS of an `http` source or a broker.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_file: Option<String>,
    /// A `folder` that is the same on every collector, so that a job's offsets can move between them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: bool,
    /// Threads per Trigger execution: how many elements of one run may read this source at once. Blank: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub threads_per_trigger: Option<Threads>,
    /// Max Threads: a cap over everything that uses this source at once. Blank: no cap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_threads: Option<Positive>,
    /// Counts every request, retries too. Blank: no limit.
    #[serde(default, skip_serializing_if = "RateLimit::is_blank")]
    pub rate_limit: RateLimit,
}

impl Source {
    pub fn new(kind: SourceKind) -> Self {
        Self {
            kind,
            url: None,
            path: None,
            headers: BTreeMap::new(),
            auth: None,
            ca_file: None,
            shared: false,
            threads_per_trigger: None,
            max_threads: None,
            rate_limit: RateLimit::default(),
        }
    }

    /// Whether every machine finds the same data there.
    pub fn is_common(&self) -> bool {
        self.shared || self.kind.is_remote()
    }

    /// Without its limits, which running work follows as they change.
    pub fn connection(&self) -> Self {
        Self { threads_per_trigger: None, max_threads: None, rate_limit: RateLimit::default(), ..self.clone() }
    }
}

/// How Heddle proves itself to an `http` source. [`AuthKind::keys`] says which keys apply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Auth {
    pub kind: AuthKind,
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub password: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub token: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub token_url: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_id: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_secret: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scope: Option<String>,
}

impl Auth {
    /// Each key that is set, with its text.
    pub fn values(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let keys = [
            ("user", &self.user),
            ("password", &self.password),
            ("token", &self.token),
            ("token_url", &self.token_url),
            ("client_id", &self.client_id),
            ("client_secret", &self.client_secret),
            ("scope", &self.scope),
        ];
        keys.into_iter().filter_map(|(key, text)| Some((key, text.as_deref()?)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum AuthKind {
    Basic,
    Bearer,
    /// OAuth 2 client credentials.
    Oauth,
}

impl AuthKind {
    pub const ALL: [Self; 3] = [Self::Basic, Self::Bearer, Self::Oauth];

    /// The keys, beside `kind`, that apply. All but `password` and `scope` are required.
    pub fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Basic => &["user", "password"],
            Self::Bearer => &["token"],
            Self::Oauth => &["token_url", "client_id", "client_secret", "scope"],
        }
    }
}
