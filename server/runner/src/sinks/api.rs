//! Makes the messages for a sink that takes rows one by one, each with its idempotency key.

use std::sync::Arc;

use heddle_connector::{Answer, Context, Message, Retries, RowSink};
use heddle_expression::Escape;
use heddle_model::Destination;
use heddle_model::connectors::http;
use heddle_rows::{Cell, Fault, Result};
use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};

use crate::RunSpec;
use crate::scope::formula::{Formula, Subject, Variables};
use crate::scope::{Item, Record, Scope, Slot};

/// An origin's row: its fingerprint, and which of the equal rows it is.
type Identity = (u128, u64);

/// Makes the idempotency keys of one step, or of the destination.
pub(crate) struct Keys(Sha256);

impl Keys {
    /// `step` is the step's [ID](RunSpec::write_ids).
    pub fn new(spec: &RunSpec, salt: &str, step: Option<usize>) -> Self {
        let step = step.map_or_else(|| "to".to_owned(), |id| id.to_string());
        Self(Sha256::new_with_prefix(format!("{}{salt}\0{}\0{step}\0", spec.key_base, spec.id())))
    }

    /// Nothing in it depends on a row's number, or on which thread came first. It is spelled as a UUID.
    pub fn of(&self, request: &[&str], rows: impl IntoIterator<Item = Identity>) -> String {
        let mut hash = self.0.clone();
        for part in request {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        for (fingerprint, occurrence) in rows {
            hash.update(fingerprint.to_le_bytes());
            hash.update(occurrence.to_le_bytes());
        }
        let hex = hex::encode(hash.finalize());
        format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
    }
}

pub(crate) struct ApiWriter {
    pub sink: Arc<dyn RowSink>,
    path: Formula,
    body: Option<Formula>,
    /// The columns that are sent.
    pub columns: Scope,
    /// Nothing if each row is sent alone, and not in an array.
    pub batch_size: Option<usize>,
    /// The column by which a reply knows each row.
    matched_by: Option<Slot>,
    keys: Keys,
    retries: Retries,
}

impl ApiWriter {
    pub fn new(spec: &RunSpec, sink: Arc<dyn RowSink>, to: &Destination, keys: Keys, scope: &Scope) -> Result<Self> {
        let (columns, bindings, none) = (scope.select(&to.columns)?, spec.bindings(), Scope::default());
        let to: http::Destination = to.keys();
        let variables = match to.batch_size {
            None => Variables { row: Some(&columns), ..Variables::of_row(spec, &bindings, scope) },
            Some(_) => Variables { spec, bindings: &bindings, columns: &none, row: None, is_batch: true },
        };
        let matched_by = to.results.as_ref().and_then(|results| results.matched_by.as_ref());
        Ok(Self {
            sink,
            path: variables.template("path", to.path.as_deref().unwrap_or_default(), Escape::Path)?,
            body: to.body.as_deref().map(|body| variables.template("body", body, Escape::Json)).transpose()?,
            columns,
            batch_size: to.batch_size.map(|size| size.get() as usize),
            matched_by: matched_by.map(|name| scope.require(name, "results.match")).transpose()?,
            keys,
            retries: Retries::of(&spec.pipeline),
        })
    }

    /// Returns the reply, if that is kept.
    pub async fn write_row(&self, record: Record<'_>, fingerprint: u128, context: &Context) -> Result<Cell, Fault> {
        self.send(self.of_row(record)?, &[(record, fingerprint)], context).await?.pop().unwrap_or(Ok(Cell::NULL))
    }

    /// One request for all of them, less those that cannot be written as JSON.
    pub async fn write_batch(&self, items: &[&Item], context: &Context) -> Answer {
        let (mut objects, mut rows) = (Vec::new(), Vec::new());
        let prepared = Vec::from_iter(items.iter().map(|item| {
            objects.push(self.columns.json(item.record())?);
            rows.push((item.record(), item.fingerprint));
            Ok::<_, Fault>(())
        }));
        let send = async { Ok::<_, Fault>(self.send(self.of_batch(&objects)?, &rows, context).await?) };
        let answer = if rows.is_empty() { Ok(Vec::new()) } else { send.await };
        let mut answers = answer.unwrap_or_else(|fault| vec![Err(fault); rows.len()]).into_iter();
        prepared.into_iter().map(|ready| ready.and_then(|()| answers.next().unwrap_or(Ok(Cell::NULL)))).collect()
    }

    pub fn of_row(&self, record: Record<'_>) -> Result<Message, Fault> {
        self.message(Subject::Row(record), || self.columns.json(record))
    }

    /// Takes each row as a JSON object.
    pub fn of_batch(&self, objects: &[String]) -> Result<Message, Fault> {
        let array = format!("[{}]", objects.join(","));
        self.message(Subject::Batch(&array), || Ok(array.clone()))
    }

    /// `json` gives the body if there is no template for it.
    fn message(&self, subject: Subject<'_>, json: impl FnOnce() -> Result<String, Fault>) -> Result<Message, Fault> {
        let render = |template: &Formula| template.render(subject).map_err(|fault| fault.within("`body`"));
        let body = self.body.as_ref().map_or_else(json, render)?;
        if self.body.is_some() && self.sink.takes_json() && !body.is_empty() {
            serde_json::from_str::<IgnoredAny>(&body)
                .map_err(|error| Fault::new(None, format!("`body` does not give JSON: {error}")))?;
        }
        let path = self.path.render(subject).map_err(|fault| fault.within("`path`"))?;
        Ok(Message { path, body, ..Message::default() })
    }

    /// Takes each of the message's rows with its fingerprint.
    async fn send(&self, mut message: Message, rows: &[(Record<'_>, u128)], context: &Context) -> Result<Answer> {
        let identities = rows.iter().map(|(record, fingerprint)| (*fingerprint, record.row.provenance().occurrence));
        message.idempotency_key = self.keys.of(&[self.sink.method(), &message.path, &message.body], identities);
        message.rows = rows.iter().map(|(row, _)| Some(self.matched_by.as_ref()?.cell(*row).ok()?.text)).collect();
        self.sink.send(message, &self.retries, context).await
    }
}
