//! HTTP clients, which keep their connections open and so are shared by all work.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::{Certificate, Client, redirect};
use tokio::sync::OnceCell;
use url::{Host, Url};

use super::auth::Tokens;
use crate::error::{Error, Result};
use crate::thread::{lock, on_thread};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Also bounds the time from the start of a request to the end of its reply's headers.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Clients {
    by_route: Mutex<HashMap<Route, Arc<OnceCell<Client>>>>,
    pub(super) tokens: Tokens,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Route {
    tls: bool,
    loopback: bool,
    /// The content of a `ca_file`.
    authority: Option<Arc<[u8]>>,
}

impl Clients {
    pub(super) async fn for_url(&self, url: &Url, authority: Option<&Arc<[u8]>>) -> Result<Client> {
        let route = Route { tls: url.scheme() == "https", loopback: is_loopback(url), authority: authority.cloned() };
        let client = lock(&self.by_route).entry(route.clone()).or_default().clone();
        client.get_or_try_init(|| on_thread(move || new_client(&route))).await.cloned()
    }
}

/// No proxy stands between a machine and itself.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Chooses the cryptography behind TLS, which must be done before any HTTP client is built.
pub fn install_tls() {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is the one provider of this build")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if a provider is installed already.
    _ = provider.install_default();
}

fn new_client(route: &Route) -> Result<Client> {
    install_tls();
    let mut builder = Client::builder()
        .user_agent(concat!("heddle/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(SILENCE_TIMEOUT);
    if let Some(pem) = &route.authority {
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
    Ok(builder.build()?)
}
