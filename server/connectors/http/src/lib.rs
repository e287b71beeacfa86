//! An HTTP API as an origin, a lookup, and a destination that takes rows one by one.

mod api;
mod auth;
mod body;
mod client;
mod envelope;
mod error;
mod health;
mod long_read;
mod lookup;
mod oauth;
mod outline;
mod pages;
mod paging;
mod quota;
mod read;
mod reply;
mod results;
mod saved;
mod write;

use heddle_model::connectors::http;
use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{
    Connection, Connector, Context, Lister, Lookup, RowSource, Sink, SinkOptions, Site, Surroundings,
};
use heddle_model::{Destination, Health, Origin};
use heddle_rows::Result;

use crate::api::Api;
pub use crate::client::{Clients, Tls};
pub use crate::error::{Classify, of_status};
use crate::lookup::ApiLookup;
use crate::read::ApiReader;
use crate::write::ApiSink;

pub fn connector() -> Box<dyn Connector> {
    let clients = Arc::<Clients>::default();
    Box::new(move |site: Site| -> Result<Arc<dyn Connection>> { Ok(Arc::new(Api::new(site, clients.clone())?)) })
}

#[async_trait]
impl Connection for Api {
    async fn test(&self, context: &Context) -> Result<String> {
        self.greet(context).await
    }

    async fn health(&self, health: &Health, context: &Context) -> Result<f64> {
        health::read(self, health, context).await
    }

    fn source(self: Arc<Self>, from: &Origin, _: Surroundings<'_>) -> Result<RowSource> {
        Ok(RowSource::Finite(Box::new(ApiReader { api: self, origin: from.keys() })))
    }

    fn sink(self: Arc<Self>, to: &Destination, options: SinkOptions<'_>) -> Result<Sink> {
        Ok(Sink::Rows(Arc::new(ApiSink::new(self, to, options)?)))
    }

    fn lister(self: Arc<Self>, each: &heddle_model::Each) -> Result<Box<dyn Lister>> {
        Ok(Box::new(paging::ApiLister { api: self, keys: each.request.clone() }))
    }

    fn lookup(self: Arc<Self>, lookup: &heddle_model::Lookup) -> Result<Box<dyn Lookup>> {
        Ok(Box::new(ApiLookup {
            api: self,
            pointer: lookup.keys::<http::Lookup>().rows.unwrap_or_default(),
            into: lookup.into.clone(),
        }))
    }
}
