//! Makes requests to one API, with its login and its headers, and follows redirects.

use std::sync::Arc;
use std::time::Duration;

use heddle_connector::{AttemptError, Context, Retries, Site, expand};
use heddle_model::connectors::http;
use heddle_rows::{Error, MAX_ROW_BYTES, Result};
use reqwest::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION,
    RETRY_AFTER,
};
use reqwest::{Method, Response, StatusCode};
use tokio_util::bytes::Bytes;
use url::Url;

use crate::auth::Login;
use crate::body::Body;
use crate::client::{Clients, Tls};
use crate::error::{Classify, of_status};
use crate::quota::{Announced, Quota};
use crate::reply::{self, Reply};

const MAX_REDIRECTS: usize = 10;
/// The second is for a token that another thread fetched, and that expired before this one's turn.
const MAX_TOKEN_RENEWALS: usize = 2;
/// A reply that nobody wants is still read up to here: it may tell of a failure, and its connection can be used again.
const DRAINED_BYTES: usize = 64 << 10;
/// For a rate limit that only a reply's body names. GitHub's docs ask for this much.
const UNTIMED_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Api {
    pub clients: Arc<Clients>,
    pub site: Site,
    quota: Arc<Quota>,
    pub base: Url,
    headers: HeaderMap,
    pub login: Option<Login>,
    pub tls: Tls,
}

pub(crate) struct Request {
    pub method: Method,
    pub url: Url,
    pub body: Option<Bytes>,
    pub idempotency_key: Option<String>,
    pub is_health_check: bool,
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self { method: Method::GET, url, body: None, idempotency_key: None, is_health_check: false }
    }

    pub fn place(&self) -> String {
        format!("{} {}", self.method, without_secrets(&self.url))
    }
}

impl Api {
    pub fn new(site: Site, clients: Arc<Clients>) -> Result<Self> {
        let source: http::Source = site.source.keys();
        let mut headers = HeaderMap::new();
        for (name, template) in &source.headers {
            let value = secret_header(name, &expand::text(template)?)?;
            headers.insert(HeaderName::try_from(name).map_err(|_| invalid_header(name))?, value);
        }

        Ok(Self {
            quota: clients.quota(&site),
            clients,
            base: expand::url(&site.source)?,
            headers,
            login: source.auth.as_ref().map(Login::new).transpose()?,
            tls: Tls::of(&site)?,
            site,
        })
    }

    /// Many APIs have nothing at their base URL, so only a refusal of the credentials or a server's error fails.
    pub async fn greet(&self, context: &Context) -> Result<String> {
        let request = Request::get(self.base.clone());
        let test = async {
            let response = self.send(&request, context).await.map_err(|failure| failure.error)?;
            match response.status() {
                status if matches!(status.as_u16(), 401 | 403 | 407 | 500..) => {
                    Err(reply::refusal(response, context).await)
                }
                status => Ok(format!("{} answered {status}", self.base.host_str().unwrap_or_default())),
            }
        };
        context.until_stopped(test).await.map_err(|error| error.within(request.place()))
    }

    /// Makes a request for a row. Unless the reply is wanted, it has only the start of its body.
    pub async fn call(
        &self,
        request: &Request,
        wants_reply: bool,
        retries: &Retries,
        context: &Context,
    ) -> Result<Reply> {
        let attempt = || async {
            let response = self.accepted(self.send(request, context).await?, context).await?;
            let (status, body) = (response.status(), Body::of(response));
            let body = if wants_reply { body.whole(MAX_ROW_BYTES).await? } else { body.glance(DRAINED_BYTES).await };
            Ok(Reply { status, body })
        };
        context.until_stopped(retries.run(context, attempt)).await.map_err(|error| error.within(request.place()))
    }

    /// Whether bodies are JSON, as they are unless the source's headers say otherwise.
    pub fn takes_json(&self) -> bool {
        self.headers.get(CONTENT_TYPE).is_none_or(|kind| kind.to_str().is_ok_and(|kind| kind.contains("json")))
    }

    /// The base URL with a path added to its path, and that path's query to its query.
    pub fn url(&self, path: &str) -> Url {
        let (path, query) = path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
        let mut url = self.base.clone();
        if !path.is_empty() {
            url.set_path(&format!("{}/{}", self.base.path().trim_end_matches('/'), path.trim_start_matches('/')));
        }
        let queries: Vec<&str> = self.base.query().into_iter().chain(query).filter(|part| !part.is_empty()).collect();
        url.set_query((!queries.is_empty()).then(|| queries.join("&")).as_deref());
        url
    }

    fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.base.origin()
    }

    /// Fails on any status outside 2xx, and first passes on a pause that the reply asks for.
    pub async fn accepted(&self, response: Response, context: &Context) -> Result<Response, AttemptError> {
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status().as_u16();
        let used_up = Announced::of(response.headers()).and_then(Announced::pause);
        // With these headers they mean "too many requests", and not "never".
        let is_quota = matches!(status, 403 | 413) && response.headers().contains_key(RETRY_AFTER)
            || status == 403 && used_up.is_some();
        let pause = reply::pause(response.headers()).or(used_up).filter(|_| is_quota || matches!(status, 429 | 503));
        // Before the body is read, since other threads send meanwhile.
        pause.into_iter().for_each(|length| context.pause(&self.site.name, length));
        let error = reply::refusal(response, context).await;
        if status == 403 && !is_quota && error.message.to_lowercase().contains("rate limit") {
            context.pause(&self.site.name, UNTIMED_PAUSE);
            return Err(AttemptError { error: of_status(429, error.message), pause: Some(UNTIMED_PAUSE) });
        }
        Err(AttemptError { error: if is_quota { of_status(429, error.message) } else { error }, pause })
    }

    pub async fn send(&self, request: &Request, context: &Context) -> Result<Response, AttemptError> {
        let (mut refused, mut renewals) = (None, 0);
        loop {
            let authorization = self.authorization(refused.as_ref(), context).await?;
            let response = self.follow(request, authorization.as_ref(), context).await?;
            let has_token = matches!(self.login, Some(Login::Oauth(_))) && self.is_own(response.url());
            if response.status() != StatusCode::UNAUTHORIZED || !has_token || renewals == MAX_TOKEN_RENEWALS {
                return Ok(response);
            }
            (refused, renewals) = (authorization, renewals + 1);
        }
    }

    /// Follows redirects itself, so that each counts against the Rate Limit and no header goes to another origin.
    async fn follow(&self, request: &Request, login: Option<&HeaderValue>, context: &Context) -> Result<Response> {
        let (mut url, mut is_trusted) = (request.url.clone(), true);
        for _ in 0..=MAX_REDIRECTS {
            is_trusted &= self.is_own(&url);
            if is_trusted {
                _ = (url.set_username(self.base.username()), url.set_password(self.base.password()));
            }
            let client =
                self.clients.for_url(&url, &if is_trusted { self.tls.clone() } else { self.tls.anonymous() }).await?;
            let mut builder = client.request(request.method.clone(), url.clone()).header(ACCEPT, "application/json");
            builder = builder.header(ACCEPT_ENCODING, "gzip");
            if let Some(body) = &request.body {
                builder = builder.header(CONTENT_TYPE, "application/json").body(body.clone());
            } else if matches!(request.method, Method::POST | Method::PUT | Method::PATCH) {
                builder = builder.header(CONTENT_LENGTH, 0);
            }
            if let Some(key) = &request.idempotency_key {
                builder = builder.header("Idempotency-Key", key);
            }
            if is_trusted {
                let mut headers = self.headers.clone();
                headers.extend(login.map(|login| (AUTHORIZATION, login.clone())));
                builder = builder.headers(headers);
            }
            let claim = match request.is_health_check {
                true => self.quota.claim_at_once(&self.site.name, context).await?,
                false => self.quota.claim(&self.site.name, context).await?,
            };
            let response = builder.send().await.classify()?;
            claim.settle(response.headers(), &self.site.name, context);
            let status = response.status();
            let Some(location) = response.headers().get(LOCATION).filter(|_| status.is_redirection()) else {
                return Ok(response);
            };
            url = joined(&url, &String::from_utf8_lossy(location.as_bytes()))
                .ok_or_else(|| Error::new("the reply redirects to something that is not an HTTP URL"))?;
            // After any other redirect a client goes on with a GET, whose success says nothing of the row.
            if request.method != Method::GET && !(matches!(status.as_u16(), 307 | 308) && self.is_own(&url)) {
                return Err(Error::new(format!(
                    "the reply was {status}, to {}; a write follows only a 307 or 308 to the same server",
                    without_secrets(&url)
                )));
            }
        }
        Err(Error::new(format!("there were more than {MAX_REDIRECTS} redirects")))
    }
}

pub(crate) fn joined(url: &Url, link: &str) -> Option<Url> {
    url.join(link).ok().filter(|next| matches!(next.scheme(), "http" | "https"))
}

pub(crate) fn without_secrets(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

fn invalid_header(name: &str) -> Error {
    Error::new(format!("the header {name} has a character that HTTP does not allow"))
}

pub(crate) fn secret_header(name: &str, text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(text.trim()).map_err(|_| invalid_header(name))?;
    value.set_sensitive(true);
    Ok(value)
}
