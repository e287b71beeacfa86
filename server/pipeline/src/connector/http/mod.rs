//! Requests to an HTTP API: reading its rows, looking values up, and writing to it.

mod auth;
mod body;
mod client;
mod envelope;
mod pages;
mod read;
mod reply;

use std::sync::Arc;

pub(crate) use client::Clients;
pub use client::{install_tls, is_loopback};
use heddle_model::Source;
pub(crate) use reply::{Reply, quoted};
use reqwest::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION,
    RETRY_AFTER,
};
use reqwest::{Method, Response, StatusCode};
use serde_json::value::RawValue;
use tokio_util::bytes::Bytes;
use url::Url;

use self::auth::Login;
use self::body::Body;
use self::envelope::Envelope;
use super::{Connector, Reading, Site, Work};
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::retry::{Retries, Setback};
use crate::rows::{MAX_ROW_BYTES, Output};
use crate::steps::origin_path;
use crate::{Environment, Runner, expand, pointer};

const MAX_REDIRECTS: usize = 10;
/// The second is for a token that another thread fetched, and that expired before this one's turn.
const MAX_TOKEN_RENEWALS: usize = 2;
/// A reply that nobody wants is still read up to here: it may tell of a failure, and its connection can be used again.
const DRAINED_BYTES: usize = 64 << 10;

pub(crate) struct Api {
    clients: Arc<Clients>,
    name: String,
    base: Url,
    headers: HeaderMap,
    login: Option<Login>,
    /// The content of the `ca_file`.
    authority: Option<Arc<[u8]>>,
}

pub(crate) struct Request {
    pub method: Method,
    pub url: Url,
    pub body: Option<Bytes>,
    pub idempotency_key: Option<String>,
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self { method: Method::GET, url, body: None, idempotency_key: None }
    }

    pub fn place(&self) -> String {
        format!("{} {}", self.method, without_secrets(&self.url))
    }
}

impl Runner {
    pub(crate) fn api(&self, name: &str, source: &Source) -> Result<Api> {
        let mut headers = HeaderMap::new();
        for (name, template) in &source.headers {
            let value = secret_header(name, &expand::text(template)?)?;
            headers.insert(HeaderName::try_from(name).map_err(|_| invalid_header(name))?, value);
        }
        let authority = source.ca_file.as_deref().map(|file| read_authority(&self.environment, file));
        Ok(Api {
            clients: self.http.clone(),
            name: name.to_owned(),
            base: expand::url(source)?,
            headers,
            login: source.auth.as_ref().map(Login::new).transpose()?,
            authority: authority.transpose()?,
        })
    }
}

impl Api {
    /// Many APIs have nothing at their base URL, so only a refusal of the credentials or a server's error fails.
    pub async fn test(&self, context: &Context) -> Result<String> {
        let request = Request::get(self.base.clone());
        let test = async {
            let response = self.send(&request, context).await.map_err(|setback| setback.error)?;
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

    /// Makes a lookup's request, and returns the JSON of its reply. Nothing if the API says that it has nothing.
    pub async fn look_up(
        &self,
        path: &str,
        place: &str,
        retries: &Retries,
        context: &Context,
    ) -> Result<Option<Box<RawValue>>> {
        let request = Request::get(self.url(path));
        let Reply { status, body } = match self.call(&request, true, retries, context).await {
            Err(error) if error.cause == Cause::Http(404) => return Ok(None),
            Ok(reply) if reply.status == StatusCode::NO_CONTENT => return Ok(None),
            reply => reply?,
        };
        let read = || {
            reply::check_answers(status, false)?;
            if body.trim_ascii().is_empty() {
                return Err(reply::no_body(status));
            }
            let json: Box<RawValue> =
                serde_json::from_slice(&body).map_err(|error| Error::new(format!("the reply is not JSON: {error}")))?;
            if is_failure_for_rows(&json, place) { Err(reply::failure(&body, context)) } else { Ok(Some(json)) }
        };
        read().map_err(|error| error.within(request.place()))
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
    async fn accepted(&self, response: Response, context: &Context) -> Result<Response, Setback> {
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status().as_u16();
        // With this header they mean "too many requests", and not "never".
        let is_quota = matches!(status, 403 | 413) && response.headers().contains_key(RETRY_AFTER);
        let pause = reply::pause(response.headers()).filter(|_| is_quota || matches!(status, 429 | 503));
        pause.into_iter().for_each(|length| context.pause(&self.name, length));
        let error = reply::refusal(response, context).await;
        Err(Setback { error: if is_quota { Error { cause: Cause::Http(429), ..error } } else { error }, pause })
    }

    async fn send(&self, request: &Request, context: &Context) -> Result<Response, Setback> {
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
            let client = self.clients.for_url(&url, self.authority.as_ref()).await?;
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
            context.request(&self.name).await?;
            let response = builder.send().await?;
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

impl Reply {
    /// Fails if the reply to a write is a 2xx that does not mean that all of the request was taken.
    pub fn check_taken(&self, request: &Request, advice: &str, context: &Context) -> Result<()> {
        let envelope = Envelope::of(str::from_utf8(&self.body).unwrap_or_default(), "");
        // Many APIs answer with the row, which may have a column such as `error`.
        let is_echo = |pointer: &str| {
            let key = format!("\"{}\"", &pointer[1..]);
            memchr::memmem::find(request.body.as_deref().unwrap_or_default(), key.as_bytes()).is_some()
        };
        let problem = if self.status == StatusCode::MULTI_STATUS {
            "which does not say that all rows were taken"
        } else if envelope.failure(true).is_some_and(|sign| !is_echo(&sign.pointer)) {
            "but tells of a failure"
        } else {
            return Ok(());
        };
        let message = format!("the reply was {}, {problem}; {advice}: {}", self.status, quoted(&self.body, context));
        Err(Error::new(message).within(request.place()))
    }
}

/// Whether a reply has an API's error where its rows should be. Beside rows, such keys may well be data.
fn is_failure_for_rows(reply: &RawValue, rows: &str) -> bool {
    let envelope = Envelope::of(reply.get(), rows);
    match rows {
        "" => envelope.is_only_failure(),
        _ => envelope.failure(false).is_some() && !pointer::find(reply, rows).is_some_and(has_rows),
    }
}

fn has_rows(rows: &RawValue) -> bool {
    let items = rows.get().strip_prefix('[').unwrap_or(rows.get());
    rows.get() != "null" && !items.trim_start().starts_with(']')
}

fn joined(url: &Url, link: &str) -> Option<Url> {
    url.join(link).ok().filter(|next| matches!(next.scheme(), "http" | "https"))
}

fn without_secrets(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

fn invalid_header(name: &str) -> Error {
    Error::new(format!("the header {name} has a character that HTTP does not allow"))
}

fn secret_header(name: &str, text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(text.trim()).map_err(|_| invalid_header(name))?;
    value.set_sensitive(true);
    Ok(value)
}

fn read_authority(environment: &Environment, file: &str) -> Result<Arc<[u8]>> {
    const MAX_BYTES: u64 = 4 << 20;
    let path = environment.path(&expand::text(file)?)?;
    let read = || match std::fs::metadata(&path)? {
        found if found.is_file() && found.len() <= MAX_BYTES => Ok(std::fs::read(&path)?.into()),
        _ => Err(Error::new("it is not a file of certificates")),
    };
    read().map_err(|error| error.within(format!("cannot read the `ca_file` {}", path.display())))
}

/// As a destination it takes rows one by one, on row threads, and so has no `load`.
pub(super) struct Apis;

impl Connector for Apis {
    fn test<'a>(&self, site: Site<'a>, context: &'a Context) -> Work<'a, String> {
        Box::pin(async move { site.runner.api(site.name, site.source)?.test(context).await })
    }

    fn read<'a>(&self, site: Site<'a>, Reading { job, bindings, .. }: Reading<'a>, output: Output) -> Work<'a, ()> {
        Box::pin(async move {
            let (path, retries) = (origin_path(job, &bindings)?, Retries::of(&job.pipeline));
            site.runner.api(site.name, site.source)?.read(&job.pipeline.from, &path, &retries, output).await
        })
    }
}
