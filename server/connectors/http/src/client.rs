//! HTTP clients, which keep their connections open and so are shared by all work.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use heddle_connector::{Site, expand, install_tls, is_loopback, on_thread};
use heddle_model::Source;
use heddle_model::connectors::http;
use heddle_rows::{Error, Result, lock};
use reqwest::{Certificate, Client, redirect};
use tokio::sync::OnceCell;
use url::Url;

use crate::error::Classify;
use crate::oauth::Tokens;
use crate::quota::Quota;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Also bounds the time from the start of a request to the end of its reply's headers.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Clients {
    by_route: Mutex<HashMap<Route, Arc<OnceCell<Client>>>>,
    pub(crate) tokens: Tokens,
    /// By source, with the keys that say whose quota it is.
    quotas: Mutex<HashMap<String, (Source, Arc<Quota>)>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Route {
    tls: bool,
    loopback: bool,
    certificates: Tls,
}

/// The content of a source's PEM files.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tls {
    authority: Option<Arc<[u8]>>,
    /// A certificate with its key.
    identity: Option<Arc<[u8]>>,
}

impl Tls {
    pub fn of(site: &Site) -> Result<Self> {
        const MAX_BYTES: u64 = 4 << 20;
        let read = |key: &str, file: Option<String>| {
            let Some(file) = file else { return Ok(None) };
            let path = site.environment.path(&expand::text(&file)?)?;
            let read = || match std::fs::metadata(&path)? {
                found if found.is_file() && found.len() <= MAX_BYTES => Ok(Some(std::fs::read(&path)?)),
                _ => Err(Error::new("it is not a file of certificates")),
            };
            read().map_err(|error| error.within(format!("cannot read the `{key}` {}", path.display())))
        };
        let http::Source { ca_file, client_cert, client_key, .. } = site.source.keys();
        let key = read("client_key", client_key)?.unwrap_or_default();
        Ok(Self {
            authority: read("ca_file", ca_file)?.map(Into::into),
            identity: read("client_cert", client_cert)?.map(|certificate| [certificate, key].join(&b'\n').into()),
        })
    }

    /// For another server than the source's own.
    pub(crate) fn anonymous(&self) -> Self {
        Self { identity: None, ..self.clone() }
    }
}

impl Clients {
    pub(crate) fn quota(&self, site: &Site) -> Arc<Quota> {
        let (keys, mut quotas) = (site.source.connection(), lock(&self.quotas));
        if quotas.get(&site.name).is_none_or(|(known, _)| *known != keys) {
            quotas.insert(site.name.clone(), (keys, Arc::default()));
        }
        quotas[&site.name].1.clone()
    }

    pub async fn for_url(&self, url: &Url, tls: &Tls) -> Result<Client> {
        let route = Route { tls: url.scheme() == "https", loopback: is_loopback(url), certificates: tls.clone() };
        let client = lock(&self.by_route).entry(route.clone()).or_default().clone();
        client.get_or_try_init(|| on_thread(move || new_client(&route))).await.cloned()
    }
}

fn new_client(route: &Route) -> Result<Client> {
    install_tls();
    let mut builder = Client::builder()
        .user_agent(concat!("heddle/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(SILENCE_TIMEOUT);
    if let Some(pem) = &route.certificates.identity {
        let unusable = |_| {
            Error::new("`client_cert` and `client_key` must be a PEM certificate and its key, without a passphrase")
        };
        builder = builder.identity(reqwest::Identity::from_pem(pem).map_err(unusable)?);
    }
    if let Some(pem) = &route.certificates.authority {
        let certificates = Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
        builder = builder.tls_certs_merge(certificates.ok_or_else(|| Error::new("`ca_file` has no PEM certificate"))?);
    }
    if route.loopback {
        builder = builder.no_proxy();
        // Loading the system's certificates takes longer than many a request.
        if !route.tls {
            builder = builder.tls_certs_only([]);
        }
    }
    builder.build().classify()
}
