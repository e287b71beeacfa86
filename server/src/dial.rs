//! Reaching other servers, and finding the active one among Heddle's own.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::select_ok;
use reqwest::{Certificate, Client, ClientBuilder, Url};

/// On a standby's replies: the URL of the active server.
pub const ACTIVE_HEADER: &str = "heddle-active";
const PATIENCE: Duration = Duration::from_secs(3);

/// An HTTP client for `url`. It follows no redirect, which could take a secret elsewhere.
pub fn client_for(url: &Url) -> ClientBuilder {
    heddle_runner::install_tls();
    let builder = Client::builder().redirect(reqwest::redirect::Policy::none());
    match (heddle_runner::is_loopback(url), url.scheme()) {
        // The system's certificates would only take up memory.
        (true, "http") => builder.no_proxy().tls_certs_only([]),
        (true, _) => builder.no_proxy(),
        (false, _) => builder,
    }
}

/// Makes the client trust only the certificates in `--ca-file`, if that is given.
pub fn trusting(client: ClientBuilder, authority: Option<&Path>) -> anyhow::Result<ClientBuilder> {
    let Some(path) = authority else { return Ok(client) };
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
    Ok(client.tls_certs_only(certificates.with_context(|| format!("{} has no PEM certificate", path.display()))?))
}

/// Parses a `--server` URL, reading `ws` and `wss` as `http` and `https`.
pub fn parse_server(text: &str) -> Result<Url, &'static str> {
    let as_http = text.trim().strip_prefix("ws").map_or(text.to_owned(), |rest| format!("http{rest}"));
    let url = Url::parse(&as_http).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let is_bare = |url: &Url| url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none();
    url.filter(is_bare).ok_or("it must be a URL such as https://heddle.example.com, without a user or a query")
}

/// The URL without a slash at the end.
pub fn base(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

/// The first of the servers that says it is active, or else one that a standby names. Failing that, the first in the
/// list, so that a request to it shows what is wrong.
pub async fn find_active(http: &Client, servers: &[Url]) -> String {
    let first = servers.first().map(base).unwrap_or_default().to_owned();
    let mut asked = servers.to_vec();
    for _ in 0..2 {
        let answer = select_ok(asked.iter().map(|server| probe(http, server).boxed())).await.map(|(active, _)| active);
        match answer {
            Ok(active) => return active,
            Err(Some(named)) => asked = vec![named],
            Err(None) => break,
        }
    }
    first
}

/// Asks whether a server is active. The error holds the server that it names as active instead, if any.
async fn probe(http: &Client, server: &Url) -> Result<String, Option<Url>> {
    let reply = http.get(format!("{}/healthz", base(server))).timeout(PATIENCE).send().await.map_err(|_| None)?;
    if reply.status().is_success() {
        return Ok(base(server).to_owned());
    }
    let named = reply.headers().get(ACTIVE_HEADER).and_then(|url| parse_server(url.to_str().ok()?).ok());
    Err(named.filter(|named| named.scheme() == "https" || server.scheme() == "http"))
}
