//! From a source's name to a connection.

use heddle_rows::SourceFault;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use heddle_model::{Config, Origin, SYSTEM, Source, SourceKind, WAREHOUSE};
use heddle_rows::{Error, Result};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::connection::{Connection, Connector, Owner, RowSource, Site, Surroundings};
use crate::context::Context;
use crate::environment::Environment;
use crate::expand;
use crate::keyring::Keyring;
use crate::secrets::Secrets;
use crate::supervisor::Supervisor;

/// The origins that need no source.
#[derive(Clone, Copy)]
pub enum BuiltIn {
    /// Readings of this machine.
    System,
    Tcp,
    /// Events by HTTP, on a port of their own.
    Webhook,
}

/// The connectors of a build. Each function gives nothing for one that was left out.
#[derive(Clone, Copy)]
pub struct Registry {
    pub connector: fn(SourceKind) -> Option<Box<dyn Connector>>,
    pub built_in: fn(BuiltIn) -> Option<Arc<dyn Connection>>,
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Connectors {
    pub environment: Arc<Environment>,
    registry: Registry,
    by_kind: Arc<[(SourceKind, Box<dyn Connector>)]>,
    store: Option<Arc<Url>>,
    owner: Option<Owner>,
    pub keyring: Option<Arc<dyn Keyring>>,
}

impl Connectors {
    pub fn new(registry: Registry, environment: impl Into<Arc<Environment>>) -> Self {
        let by_kind =
            SourceKind::ALL.iter().copied().filter_map(|kind| Some((kind, (registry.connector)(kind)?))).collect();
        Self { environment: environment.into(), registry, by_kind, store: None, owner: None, keyring: None }
    }

    /// Keeps pipelines out of the PostgreSQL that holds the server's own users, tokens and runs.
    pub fn keeping_out_of(self, store: Option<&str>) -> Self {
        Self { store: store.and_then(|url| Url::parse(url).ok()).map(Arc::new), ..self }
    }

    /// `home` stands for what only one process at a time can hold, such as a data folder. The sessions that earlier
    /// ones have left at a source with a limit are then ended before this one's work begins there.
    pub fn owned_by(self, home: u64) -> Self {
        let [home, process] = [home, RandomState::new().hash_one(home)].map(|number| (number >> 33) as u32);
        Self { owner: Some(Owner { home, process }), ..self }
    }

    /// Without one, a refresh token that has been replaced lasts only as long as the process.
    pub fn with_keyring(self, keyring: impl Keyring + 'static) -> Self {
        Self { keyring: Some(Arc::new(keyring)), ..self }
    }

    pub fn named(&self, config: &Config, name: &str) -> Result<Arc<dyn Connection>> {
        let name = config.resolve(name);
        let source = match (name, config.sources.get(name)) {
            (WAREHOUSE, _) if self.environment.allowed_paths.is_some() => return Err(no_warehouse()),
            (WAREHOUSE, _) => Source::new(SourceKind::Sqlite),
            (_, Some(source)) => source.clone(),
            (_, None) => return Err(Error::new(format!("there is no data source `{name}`"))),
        };
        self.connect(name, source, name == config.resolve(WAREHOUSE))
            .map_err(|error| error.of_source(SourceFault::Address))
    }

    pub fn source(&self, from: &Origin, surroundings: Surroundings<'_>) -> Result<RowSource> {
        let built_in = |kind| (self.registry.built_in)(kind).ok_or_else(|| left_out("this origin"));
        let connection = match from.listen_address() {
            Some((_, true)) => built_in(BuiltIn::Webhook),
            Some((_, false)) => built_in(BuiltIn::Tcp),
            None if from.source == SYSTEM && from.is_streaming() => built_in(BuiltIn::System),
            None => self.named(surroundings.config, &from.source),
        };
        connection?.source(from, surroundings)
    }

    /// Says what answered, such as "PostgreSQL 15.4 answered".
    pub async fn test(&self, source: &Source, stop: CancellationToken) -> Result<String> {
        let context = Context::unsupervised(Secrets::of([source]), stop);
        // With connections of its own, since an idle one says nothing of whether a new one would be let in.
        let alone = Self {
            store: self.store.clone(),
            keyring: self.keyring.clone(),
            ..Self::new(self.registry, self.environment.clone())
        };
        let test = async {
            let connection = alone.connect("", source.clone(), false)?;
            let answer = connection.test(&context).await?;
            let Some(health) = &source.health else { return Ok(answer) };
            let value = connection
                .health(health, &context)
                .await
                .map_err(|error| error.within(format!("{answer}, but the health check has failed")))?;
            Ok(format!("{answer}, and its health reads {value}"))
        };
        let answer = test.await;
        alone.close().await;
        answer.map(|answer| context.scrub(&answer)).map_err(|error| context.scrubbed(error))
    }

    /// One reading of a source's health.
    pub async fn health(
        &self,
        config: &Config,
        name: &str,
        supervisor: Arc<dyn Supervisor>,
        stop: CancellationToken,
    ) -> Result<f64> {
        let context = Context::new(supervisor, Secrets::of_named(config, &[name]), stop);
        let health = config.sources.get(name).and_then(|source| source.health.clone()).unwrap_or_default();
        let read = async { self.named(config, name)?.health(&health, &context).await };
        read.await.map_err(|error| context.scrubbed(error))
    }

    pub async fn close(&self) {
        for (_, connector) in self.by_kind.iter() {
            connector.close().await;
        }
    }

    fn connect(&self, name: &str, source: Source, is_warehouse: bool) -> Result<Arc<dyn Connection>> {
        if let Some(store) = self.store.as_ref().filter(|_| source.kind == SourceKind::Postgres)
            && is_same_login(store, &expand::url(&source)?)
        {
            return Err(Error::new(
                "that is the login to Heddle's own store; give the source another database or user",
            ));
        }
        let found = self.by_kind.iter().find(|(kind, _)| *kind == source.kind);
        let (_, connector) = found.ok_or_else(|| left_out(&format!("`{}`", source.kind.name())))?;
        connector.connect(Site {
            name: name.to_owned(),
            source,
            environment: self.environment.clone(),
            is_warehouse,
            owner: self.owner,
            keyring: self.keyring.clone(),
        })
    }
}

fn left_out(what: &str) -> Error {
    Error::new(format!("this Heddle was built without the connector for {what}"))
}

pub fn no_warehouse() -> Error {
    Error::new("a collector cannot read the warehouse")
}

fn is_same_login(one: &Url, other: &Url) -> bool {
    let [one, other] = [one, other].map(|url| (url.host_str(), url.port().unwrap_or(5432), url.path(), url.username()));
    one == other
}
