//! An API as a lookup.

use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{Context, Lookup, LookupKey, Retries, several_rows};
use heddle_formats::pointer;
use heddle_rows::{Cell, Error, Result};
use reqwest::StatusCode;
use serde_json::value::RawValue;

use crate::api::{Api, Request};
use crate::envelope::is_failure_for_rows;
use crate::reply::{self, Reply};

pub(crate) struct ApiLookup {
    pub api: Arc<Api>,
    /// To the part of the reply that is wanted.
    pub pointer: String,
    pub into: String,
}

#[async_trait]
impl Lookup for ApiLookup {
    async fn find(&self, key: LookupKey<'_>, retries: &Retries, context: &Context) -> Result<Cell> {
        let place = &self.pointer;
        let Some(reply) = self.request(key.path, retries, context).await? else { return Ok(Cell::NULL) };
        let Some(found) = pointer::find(&reply, place) else {
            context.warn(&format!("a reply has nothing at {place}, so the lookup left `{}` NULL", self.into));
            return Ok(Cell::NULL);
        };
        if !found.get().starts_with('[') {
            return Ok(pointer::to_cell(found));
        }
        let items: Vec<&RawValue> = serde_json::from_str(found.get()).unwrap_or_default();
        if items.iter().any(|item| item.get() != items[0].get()) {
            return Err(several_rows(&format!("narrow `path`, or take the first with `rows = \"{place}/0\"`")));
        }
        Ok(items.first().copied().map_or(Cell::NULL, pointer::to_cell))
    }
}

impl ApiLookup {
    /// Returns the JSON of the reply. Nothing if the API says that it has nothing.
    async fn request(&self, path: &str, retries: &Retries, context: &Context) -> Result<Option<Box<RawValue>>> {
        let request = Request::get(self.api.url(path));
        let Reply { status, body } = match self.api.call(&request, true, retries, context).await {
            Err(error) if error.has_code(404) => return Ok(None),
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
            if is_failure_for_rows(&json, &self.pointer) { Err(reply::failure(&body, context)) } else { Ok(Some(json)) }
        };
        read().map_err(|error| error.within(request.place()))
    }
}
