//! Reads JSON from an HTTP API.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::TryStreamExt;
use heddle_model::{Format, Origin, Source};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Client, Response, StatusCode, redirect};
use url::{Host, Url};

use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::expand;
use crate::format::Parser;
use crate::rows::Output;
use crate::thread::{lock, on_thread};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REDIRECTS: usize = 10;

/// Clients keep their connections open, so all work shares them.
#[derive(Default)]
pub(crate) struct Clients(Mutex<HashMap<Route, Client>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Route {
    tls: bool,
    loopback: bool,
}

impl Clients {
    async fn for_url(&self, url: &Url) -> Result<Client> {
        let loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let route = Route { tls: url.scheme() == "https", loopback };
        if let Some(client) = lock(&self.0).get(&route) {
            return Ok(client.clone());
        }
        let client = on_thread(move || new_client(route)).await?;
        Ok(lock(&self.0).entry(route).or_insert(client).clone())
    }
}

/// Chooses the cryptography behind TLS, which must be done before any HTTP client is built.
pub fn install_tls() {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is the one provider of this build")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if a provider is installed already.
    _ = provider.install_default();
}

fn new_client(route: Route) -> Result<Client> {
    install_tls();
    let mut builder = Client::builder()
        .user_agent(concat!("heddle/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(SILENCE_TIMEOUT);
    if route.loopback {
        builder = builder.no_proxy();
        // Loading the system's certificates takes longer than many a request.
        if !route.tls {
            builder = builder.tls_certs_only([]);
        }
    }
    Ok(builder.build()?)
}

pub(crate) struct Api<'a> {
    clients: &'a Clients,
    name: &'a str,
    base: Url,
    headers: HeaderMap,
}

impl<'a> Api<'a> {
    pub fn new(clients: &'a Clients, name: &'a str, source: &Source) -> Result<Self> {
        let mut headers = HeaderMap::new();
        for (name, template) in &source.headers {
            let invalid = || Error::new(format!("the header {name} has a character that HTTP does not allow"));
            let mut value = HeaderValue::from_str(expand::text(template)?.trim()).map_err(|_| invalid())?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
        }
        Ok(Self { clients, name, base: expand::url(source)?, headers })
    }

    pub async fn read(&self, origin: &Origin, output: Output) -> Result<()> {
        let context = output.context.clone();
        let url = self.url(origin.path.as_deref().unwrap_or_default());
        let place = format!("GET {}", without_secrets(&url));
        let read = async {
            let response = context.until_stopped(self.get(url, &context)).await?;
            if !response.status().is_success() {
                return context.until_stopped(async { Err(refusal(response, &context).await) }).await;
            }
            let format = if response.status() == StatusCode::NO_CONTENT { Format::Jsonl } else { Format::Json };
            let is_html =
                response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
            let body = response.bytes_stream().map_err(|error| io::Error::other(Error::from(error)));
            let parsed = Parser::new(origin, output)?.parse_stream(format, body).await;
            parsed.map_err(|error| if is_html { error.within("the reply is a web page") } else { error })
        };
        read.await.map_err(|error| error.within(place))
    }

    /// Many APIs have nothing at their base URL, so only a refusal of the credentials or a server's error fails.
    pub async fn test(&self, context: &Context) -> Result<String> {
        let test = async {
            let response = self.get(self.base.clone(), context).await?;
            match response.status() {
                status if matches!(status.as_u16(), 401 | 403 | 407 | 500..) => Err(refusal(response, context).await),
                status => Ok(format!("{} answered {status}", self.base.host_str().unwrap_or_default())),
            }
        };
        context.until_stopped(test).await.map_err(|error| error.within(format!("GET {}", without_secrets(&self.base))))
    }

    /// The base URL with a path added to its path, and that path's query to its query.
    fn url(&self, path: &str) -> Url {
        let (path, query) = path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
        let mut url = self.base.clone();
        if !path.is_empty() {
            url.set_path(&format!("{}/{}", self.base.path().trim_end_matches('/'), path.trim_start_matches('/')));
        }
        let queries: Vec<&str> = self.base.query().into_iter().chain(query).filter(|part| !part.is_empty()).collect();
        url.set_query((!queries.is_empty()).then(|| queries.join("&")).as_deref());
        url
    }

    /// Follows redirects itself, so that each counts against the Rate Limit and no header goes to another origin.
    async fn get(&self, mut url: Url, context: &Context) -> Result<Response> {
        let mut is_trusted = true;
        for _ in 0..=MAX_REDIRECTS {
            is_trusted &= url.origin() == self.base.origin();
            let request = self.clients.for_url(&url).await?.get(url.clone()).header(ACCEPT, "application/json");
            let request = if is_trusted { request.headers(self.headers.clone()) } else { request };
            context.request(self.name).await?;
            let response = request.send().await?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok(response) };
            url = (url.join(&String::from_utf8_lossy(location.as_bytes())).ok())
                .filter(|next| matches!(next.scheme(), "http" | "https"))
                .ok_or_else(|| Error::new("the reply redirects to something that is not an HTTP URL"))?;
            if is_trusted && url.origin() == self.base.origin() {
                _ = (url.set_username(self.base.username()), url.set_password(self.base.password()));
            }
        }
        Err(Error::new(format!("there were more than {MAX_REDIRECTS} redirects")))
    }
}

fn without_secrets(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// The status, and the start of the body, in which an API usually says why.
async fn refusal(mut response: Response, context: &Context) -> Error {
    const READ_BYTES: usize = 32 << 10;
    const SHOWN_CHARS: usize = 300;
    let mut body = Vec::new();
    while body.len() < READ_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    // Scrubbed before it is cut, since half a secret would not be recognised.
    let text = context.scrub(&String::from_utf8_lossy(&body));
    let shown: String = text.chars().take(SHOWN_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    let (status, colon) = (response.status(), if shown.trim().is_empty() { "" } else { ": " });
    Error::of(Cause::Http(status.as_u16()), format!("the reply was {status}{colon}{}", shown.trim()))
}
