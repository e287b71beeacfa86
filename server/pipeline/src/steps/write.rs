//! Writes that are made row by row: to an API, or by a step to a table.

use std::collections::BTreeMap;

use heddle_model::{Destination, ElementType, Method, Origin, Pipeline};
use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};

use super::Product;
use super::results::Results;
use super::scope::{Formula, Record, Scope, Subject, Variables};
use crate::connector::http::{Api, Request};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::expression::Escape;
use crate::retry::{Retries, Setback};
use crate::rows::{Cell, Fault, Kind};
use crate::{Job, Runner};

/// An origin's row: its fingerprint, and which of the equal rows it is.
type Identity = (u128, u64);

/// Makes the idempotency keys of one step, or of the destination.
struct Keys(Sha256);

impl Keys {
    /// `step` is the step's [ID](Job::write_ids), here and in the writers.
    fn new(job: &Job, step: Option<usize>) -> Self {
        let step = step.map_or_else(|| "to".to_owned(), |id| id.to_string());
        Self(Sha256::new_with_prefix(format!("{}\0{}\0{step}\0", job.key_base, job.name)))
    }

    /// Nothing in it depends on a row's number, or on which thread came first. It is spelled as a UUID.
    fn of(&self, request: &[&str], rows: impl IntoIterator<Item = Identity>) -> String {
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

/// What one request says.
pub(crate) struct Message {
    pub path: String,
    pub body: String,
}

pub(crate) struct ApiWriter {
    api: Api,
    pub method: reqwest::Method,
    path: Formula,
    body: Option<Formula>,
    /// The columns that are sent.
    pub columns: Scope,
    /// Nothing if each row is sent alone, and not in an array.
    pub batch_size: Option<usize>,
    /// The reply goes into a column, and what it says is for later steps to judge.
    keeps_reply: bool,
    results: Option<Results>,
    /// What to do about a reply that may mean a failure.
    advice: &'static str,
    keys: Keys,
    retries: Retries,
}

impl ApiWriter {
    pub fn new(runner: &Runner, job: &Job, to: &Destination, step: Option<usize>, scope: &Scope) -> Result<Self> {
        let (name, source) = job.api_source(to.source());
        let source = source.ok_or_else(|| Error::new(format!("`{name}` is not an HTTP source")))?;
        let (columns, bindings, none) = (scope.select(&to.columns)?, job.bindings(), Scope::default());
        let variables = match to.batch_size {
            None => Variables { row: Some(&columns), ..Variables::of_row(job, &bindings, scope) },
            Some(_) => Variables { job, bindings: &bindings, columns: &none, row: None, is_batch: true },
        };
        Ok(Self {
            api: runner.api(name, source)?,
            method: match to.method.unwrap_or(Method::Post) {
                Method::Post => reqwest::Method::POST,
                Method::Put => reqwest::Method::PUT,
                Method::Patch => reqwest::Method::PATCH,
                Method::Delete => reqwest::Method::DELETE,
            },
            path: variables.template("path", to.path.as_deref().unwrap_or_default(), Escape::Path)?,
            body: to.body.as_deref().map(|body| variables.template("body", body, Escape::Json)).transpose()?,
            columns,
            batch_size: to.batch_size.map(|size| size.get() as usize),
            keeps_reply: to.into.is_some(),
            results: to.results.as_ref().map(|results| Results::new(results, scope)).transpose()?,
            advice: if step.is_some() {
                "set `into` to judge it in a later step"
            } else {
                "set `results` to read it row by row"
            },
            keys: Keys::new(job, step),
            retries: Retries::of(&job.pipeline),
        })
    }

    /// Returns the reply, if that is kept.
    pub async fn write_row(&self, record: Record<'_>, fingerprint: u128, context: &Context) -> Result<Cell, Fault> {
        let (body, mut faults) = self.send(self.of_row(record)?, &[record], &[fingerprint], context).await?;
        if let Some(fault) = faults.pop().flatten() {
            return Err(fault);
        }
        if !self.keeps_reply || body.is_empty() {
            return Ok(Cell::NULL);
        }
        Ok(match serde_json::from_slice(&body) {
            Ok(json) => Cell::from_json(json),
            Err(_) => Cell { kind: Kind::Text, text: String::from_utf8_lossy(&body).into_owned() },
        })
    }

    /// Takes each row also as a JSON object. Returns why each has failed, if the reply has `results`.
    pub async fn write_batch(
        &self,
        objects: &[String],
        rows: &[Record<'_>],
        fingerprints: &[u128],
        context: &Context,
    ) -> Result<Vec<Option<Fault>>, Fault> {
        Ok(self.send(self.of_batch(objects)?, rows, fingerprints, context).await?.1)
    }

    pub fn of_row(&self, record: Record<'_>) -> Result<Message, Fault> {
        let body = match &self.body {
            Some(template) => self.render_body(template, Subject::Row(record))?,
            None => self.columns.json(record)?,
        };
        self.addressed(Subject::Row(record), body)
    }

    pub fn of_batch(&self, objects: &[String]) -> Result<Message, Fault> {
        let array = format!("[{}]", objects.join(","));
        let body = match &self.body {
            Some(template) => self.render_body(template, Subject::Batch(&array))?,
            None => array.clone(),
        };
        self.addressed(Subject::Batch(&array), body)
    }

    fn addressed(&self, subject: Subject<'_>, body: String) -> Result<Message, Fault> {
        Ok(Message { path: self.path.render(subject).map_err(|fault| fault.within("`path`"))?, body })
    }

    fn render_body(&self, template: &Formula, subject: Subject<'_>) -> Result<String, Fault> {
        let body = template.render(subject).map_err(|fault| fault.within("`body`"))?;
        if self.api.takes_json() && !body.is_empty() {
            serde_json::from_str::<IgnoredAny>(&body)
                .map_err(|error| Fault::new(None, format!("`body` does not give JSON: {error}")))?;
        }
        Ok(body)
    }

    /// Returns the reply's body, and what `results` makes of it.
    async fn send(
        &self,
        Message { path, body }: Message,
        rows: &[Record<'_>],
        fingerprints: &[u128],
        context: &Context,
    ) -> Result<(Vec<u8>, Vec<Option<Fault>>)> {
        let identities = fingerprints.iter().zip(rows).map(|(print, record)| (*print, record.row.whence().occurrence));
        let request = Request {
            method: self.method.clone(),
            url: self.api.url(&path),
            idempotency_key: Some(self.keys.of(&[self.method.as_str(), &path, &body], identities)),
            body: (!body.is_empty()).then(|| body.into()),
        };
        let reply = self.api.call(&request, self.keeps_reply || self.results.is_some(), &self.retries, context).await?;
        let faults = match &self.results {
            Some(results) => results.read(&reply, rows, context).map_err(|error| error.within(request.place()))?,
            None if self.keeps_reply => Vec::new(),
            None => reply.check_taken(&request, self.advice, context).map(|()| Vec::new())?,
        };
        Ok((reply.body, faults))
    }
}

/// Each row is a load of its own, whose receipt does for an append what an idempotency key does for a request.
pub(super) struct TableWriter {
    runner: Runner,
    /// With the step's table as its destination.
    job: Job,
    step: usize,
    columns: Scope,
    keys: Keys,
    retries: Retries,
}

impl Job {
    /// The ID of each `write` step, by its position. It stays the same when the step moves.
    pub(crate) fn write_ids(&self) -> BTreeMap<usize, usize> {
        self.config.writes.ids(&self.name, &self.pipeline.steps)
    }

    /// The `write` step with this ID.
    pub(crate) fn write_step(&self, id: usize) -> Option<&Destination> {
        let (index, _) = self.write_ids().into_iter().find(|(_, own)| *own == id)?;
        self.pipeline.steps[index].write.as_ref()
    }

    /// With the table of a `write` step as its destination.
    pub(crate) fn for_step(&self, write: &Destination) -> Self {
        let to = Destination { mode: Some(write.incremental_mode()), columns: Vec::new(), ..write.clone() };
        let from = Origin { types: Default::default(), ..self.pipeline.from.clone() };
        let pipeline = Pipeline { element: ElementType::Dataset, from, to, ..Pipeline::default() };
        Self { pipeline, resume: None, cursor: None, only_failed_rows: false, ..self.clone() }
    }
}

impl TableWriter {
    pub fn new(runner: &Runner, job: &Job, to: &Destination, step: usize, scope: &Scope) -> Result<Self> {
        Ok(Self {
            runner: runner.clone(),
            job: job.for_step(to),
            step,
            columns: scope.select(&to.columns)?,
            keys: Keys::new(job, Some(step)),
            retries: Retries::of(&job.pipeline),
        })
    }

    /// Returns how many rows were written, as `rows`.
    pub async fn write(&self, record: Record<'_>, fingerprint: u128, context: &Context) -> Result<Cell, Fault> {
        let load_id = self.keys.of(&[], [(fingerprint, record.row.whence().occurrence)]);
        let context = context.aside();
        let attempt = || async {
            let mut row =
                Product::new(self.runner.spool_folder(), self.columns.clone(), self.job.pipeline.is_endless());
            row.add(record)?;
            let job = Job { load_id: load_id.clone(), ..self.job.clone() };
            let row = row.finish()?;
            Ok::<_, Setback>(Box::pin(self.runner.land(job, Some(self.step), row, &context)).await?)
        };
        match self.retries.run(&context, attempt).await {
            Ok(rows) => Ok(Cell { kind: Kind::Json, text: format!("{{\"rows\":{rows}}}") }),
            Err(error) => Err(context.rejection().unwrap_or(error.into())),
        }
    }
}
