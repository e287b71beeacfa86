//! An API as a destination.

use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{Answer, Context, Message, Retries, RowSink, SinkOptions};
use heddle_formats::pointer;
use heddle_model::Destination;
use heddle_model::connectors::http;
use heddle_rows::{Cell, Error, Kind, Result};
use reqwest::{Method, StatusCode};

use crate::api::{Api, Request};
use crate::envelope::Envelope;
use crate::reply::{Reply, quoted};
use crate::results::Results;

pub(crate) struct ApiSink {
    api: Arc<Api>,
    method: Method,
    /// The reply goes into a column, and what it says is for later steps to judge.
    keeps_reply: bool,
    is_batch: bool,
    results: Option<Results>,
    /// What to do about a reply that may mean a failure.
    advice: &'static str,
}

impl ApiSink {
    pub fn new(api: Arc<Api>, to: &Destination, options: SinkOptions<'_>) -> Result<Self> {
        let keys: http::Destination = to.keys();
        let method = match keys.method.unwrap_or(heddle_model::Method::Post) {
            heddle_model::Method::Post => Method::POST,
            heddle_model::Method::Put => Method::PUT,
            heddle_model::Method::Patch => Method::PATCH,
            heddle_model::Method::Delete => Method::DELETE,
        };
        let advice = match options.is_step && keys.batch_size.is_none() {
            true => "set `into` to judge it in a later step",
            false => "set `results` to read it row by row",
        };
        let results = keys.results.as_ref().map(Results::new).transpose()?;
        Ok(Self { api, method, keeps_reply: to.into.is_some(), is_batch: keys.batch_size.is_some(), results, advice })
    }
}

#[async_trait]
impl RowSink for ApiSink {
    fn method(&self) -> &str {
        self.method.as_str()
    }

    fn takes_json(&self) -> bool {
        self.api.takes_json()
    }

    async fn send(&self, message: Message, retries: &Retries, context: &Context) -> Result<Answer> {
        let Message { path, body, idempotency_key, rows } = message;
        let request = Request {
            is_health_check: false,
            method: self.method.clone(),
            url: self.api.url(&path),
            idempotency_key: Some(idempotency_key),
            body: (!body.is_empty()).then(|| body.into()),
        };
        let reply = self.api.call(&request, self.keeps_reply || self.results.is_some(), retries, context).await?;
        if let Some(results) = &self.results {
            return results.read(&reply, &rows, context).map_err(|error| error.within(request.place()));
        }
        if !self.keeps_reply || self.is_batch {
            reply.check_taken(&request, self.advice, context)?;
        }
        let as_text = |_| Cell { kind: Kind::Text, text: String::from_utf8_lossy(&reply.body).into_owned() };
        let reply = match self.keeps_reply && !reply.body.is_empty() {
            true => serde_json::from_slice(&reply.body).map_or_else(as_text, pointer::to_cell),
            false => Cell::NULL,
        };
        Ok(vec![Ok(reply); rows.len()])
    }
}

impl Reply {
    /// Fails if the reply to a write is a 2xx that does not mean that all of the request was taken.
    fn check_taken(&self, request: &Request, advice: &str, context: &Context) -> Result<()> {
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
