//! Signs and sends the requests to one bucket.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use heddle_connector::{Context, Site, expand};
use heddle_files::{Object, Over};
use heddle_http::{Classify, Clients, Tls};
use heddle_model::connectors::s3;
use heddle_rows::{Error, Result, percent_encoded};
use md5::{Digest, Md5};
use percent_encoding::percent_decode_str;
use reqwest::Response;
use rusty_s3::{Method, UrlStyle};
use serde::de::DeserializeOwned;
use url::Url;

use crate::keys::{Login, RoleKeys};
use crate::replies::{read_xml, refusal};

/// S3 allows clocks to differ by as much.
const SIGNATURE_SECONDS: u64 = 900;

/// What all connections have in common.
#[derive(Default)]
pub(crate) struct Shared {
    pub clients: Clients,
    pub role: RoleKeys,
}

pub(crate) struct Bucket {
    shared: Arc<Shared>,
    source: String,
    bucket: rusty_s3::Bucket,
    /// Blank, or with a slash at its end.
    prefix: String,
    login: Login,
    tls: Tls,
}

#[derive(Clone)]
pub(crate) struct Request {
    method: Method,
    url: Url,
    /// Both are signed in the order of their names.
    query: BTreeMap<&'static str, String>,
    headers: BTreeMap<&'static str, String>,
    body: Option<tokio_util::bytes::Bytes>,
}

impl Request {
    pub fn query(self, name: &'static str, value: impl Into<String>) -> Self {
        self.query_if(name, Some(value))
    }

    pub fn query_if(mut self, name: &'static str, value: Option<impl Into<String>>) -> Self {
        self.query.extend(value.map(|value| (name, value.into())));
        self
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.insert(name, value.into());
        self
    }

    /// The store refuses it if it does not arrive as it was sent.
    pub fn body(self, body: Vec<u8>) -> Self {
        let digest = BASE64_STANDARD.encode(Md5::digest(&body));
        Self { body: Some(body.into()), ..self.header("content-md5", digest) }
    }
}

impl Bucket {
    pub fn new(site: &Site, shared: Arc<Shared>) -> Result<Self> {
        let (keys, url): (s3::Source, _) = (site.source.keys(), expand::url(&site.source)?);
        let name = url.host_str().ok_or_else(|| Error::new("the URL names no bucket"))?.to_owned();
        let region = expand::text(keys.region.as_deref().unwrap_or("us-east-1"))?;
        if !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(Error::new("`region` is not the name of one, such as eu-west-1"));
        }
        let (endpoint, style) = match &keys.endpoint {
            Some(endpoint) => (expand::text(endpoint)?, UrlStyle::Path),
            // AWS's certificate does not cover a host with more dots.
            None if name.contains('.') => (format!("https://s3.{region}.amazonaws.com"), UrlStyle::Path),
            None => (format!("https://s3.{region}.amazonaws.com"), UrlStyle::VirtualHost),
        };
        let invalid =
            |problem: &dyn std::fmt::Display| Error::new(format!("the bucket's address is not valid: {problem}"));
        let endpoint = endpoint.trim().parse().map_err(|problem| invalid(&problem))?;
        let path = percent_decode_str(url.path()).decode_utf8_lossy();
        Ok(Self {
            shared,
            source: site.name.clone(),
            bucket: rusty_s3::Bucket::new(endpoint, style, name, region).map_err(|problem| invalid(&problem))?,
            prefix: path.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect(),
            login: Login::new(keys.auth.as_ref())?,
            tls: Tls::of(site)?,
        })
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn about_bucket(&self, method: Method) -> Request {
        let url = self.bucket.base_url().clone();
        Request { method, url, query: BTreeMap::new(), headers: BTreeMap::new(), body: None }
    }

    pub fn about(&self, method: Method, name: &str) -> Request {
        Request { url: self.bucket.object_url(&self.key(name)), ..self.about_bucket(method) }
    }

    pub fn copy(&self, object: &Object, to: &str) -> Request {
        let key = Vec::from_iter(self.key(&object.name).split('/').map(percent_encoded)).join("/");
        (self.about(Method::Put, to).header("x-amz-copy-source", format!("/{}/{key}", self.bucket.name())))
            .header("x-amz-copy-source-if-match", format!("\"{}\"", object.version))
    }

    /// Whatever the status. Once it is sent, a stop does not end it.
    pub async fn send(&self, request: &Request, context: &Context) -> Result<Response> {
        let Request { method, url, query, headers, body } = request;
        let client = self.shared.clients.for_url(url, &self.tls).await?;
        context.request(&self.source).await?;
        let keys = context.until_stopped(self.login.keys(&self.shared, context)).await?;
        let [query, headers] = [query, headers].map(|pairs| pairs.iter().map(|(name, value)| (*name, value.as_str())));
        let mut url = url.clone();
        match keys {
            Some(keys) => {
                let (now, token, region) = (jiff::Timestamp::now(), keys.token.as_deref(), self.bucket.region());
                let (id, secret, life) = (&keys.access_key_id, &keys.secret_access_key, SIGNATURE_SECONDS);
                url = rusty_s3::signing::sign(
                    &now,
                    *method,
                    url,
                    id,
                    secret,
                    token,
                    region,
                    life,
                    query,
                    headers.clone(),
                );
            }
            None => {
                let pairs = Vec::from_iter(query.map(|(name, value)| format!("{name}={}", percent_encoded(value))));
                url.set_query((!pairs.is_empty()).then(|| pairs.join("&")).as_deref());
            }
        }
        let mut builder = client.request(method.to_str().parse().unwrap_or_default(), url);
        builder = headers.fold(builder, |builder, (name, value)| builder.header(name, value));
        if matches!(method, Method::Put | Method::Post) {
            let body = body.clone().unwrap_or_default();
            builder = builder.header("content-length", body.len()).body(body);
        }
        builder.send().await.classify()
    }

    /// Fails on any status outside 2xx.
    pub async fn call(&self, request: Request, context: &Context) -> Result<Response> {
        let response = self.send(&request, context).await?;
        if response.status().is_success() { Ok(response) } else { Err(refusal(response).await) }
    }

    /// For a request that changes nothing, and so can be stopped.
    pub async fn ask<T: DeserializeOwned>(&self, request: Request, context: &Context) -> Result<T> {
        context.until_stopped(async { read_xml(self.call(request, context).await?).await }).await
    }

    /// For the request that makes an object appear.
    pub async fn commit(&self, request: Request, over: Over<'_>, context: &Context) -> Result<Response> {
        let conditional = match over {
            Over::Anything => return self.call(request, context).await,
            Over::Only(Some(old)) => request.clone().header("if-match", format!("\"{}\"", old.version)),
            Over::Only(None) => request.clone().header("if-none-match", "*"),
        };
        match self.call(conditional, context).await {
            // Not every store has conditional writes.
            Err(error) if error.has_code("NotImplemented") => self.call(request, context).await,
            response => response,
        }
    }
}
