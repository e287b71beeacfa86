//! The HTTP client with which commands call a server.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use clap::Args;
use heddle_model::{Page, ProblemDocument};
use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Failure, Result};
use crate::dial;

/// How long a request that only reads is tried again once the server has gone, which is long enough for a failover.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Server {
    /// The server, with its base path if it has one; or several with commas, of which one is active. The token is read from HEDDLE_TOKEN
    #[arg(long, value_name = "URL", env = "HEDDLE_URL", default_value = "http://127.0.0.1:7420", value_delimiter = ',', value_parser = dial::parse_server)]
    server: Vec<reqwest::Url>,
    /// A PEM file with the authority that signed the server's certificate, in the place of the system's
    #[arg(long, value_name = "FILE", env = "HEDDLE_CA_FILE")]
    ca_file: Option<std::path::PathBuf>,
}

pub struct Client {
    http: reqwest::Client,
    servers: Vec<reqwest::Url>,
    /// The URL of the active server.
    url: String,
    token: String,
}

impl Client {
    pub async fn new(Server { server: servers, ca_file }: &Server) -> Result<Self> {
        let token = std::env::var("HEDDLE_TOKEN")
            .context("set HEDDLE_TOKEN to a token from the app's page Tokens")
            .map_err(Failure::Usage)?;
        let http = dial::trusting(dial::client_for(&servers[0]), ca_file.as_deref()).map_err(Failure::Usage)?;
        let http = http.connect_timeout(Duration::from_secs(10)).build()?;
        Ok(Self { url: dial::find_active(&http, servers).await, http, servers: servers.clone(), token })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(self.request(Method::GET, path)).await?.map_err(refused)
    }

    /// Asks again, of whichever server is active then, if the answer fails through no fault of the caller's.
    pub async fn through_failover<T>(&mut self, ask: impl AsyncFn(&Self) -> Result<T>) -> Result<T> {
        let mut first_failure = None;
        loop {
            match ask(self).await {
                Err(Failure::Work(_)) if first_failure.get_or_insert_with(Instant::now).elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                    self.url = dial::find_active(&self.http, &self.servers).await;
                }
                answer => return answer,
            }
        }
    }

    /// Every page of a list.
    pub async fn get_all<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let (mut items, mut next) = (Vec::new(), Some(0));
        while let Some(offset) = next {
            let request = self.request(Method::GET, path).query(&[("limit", Page::<T>::MAX_LIMIT), ("offset", offset)]);
            let page: Page<T> = self.send(request).await?.map_err(refused)?;
            items.extend(page.items);
            next = page.next;
        }
        Ok(items)
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<std::result::Result<T, ProblemDocument>> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        // A frozen server answers nothing, and another may have taken over.
        let timeout = Duration::from_secs(if method == Method::GET { 15 } else { 120 });
        self.http.request(method, format!("{}/api/v1{path}", self.url)).bearer_auth(&self.token).timeout(timeout)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<std::result::Result<T, ProblemDocument>> {
        let response = request.send().await.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow!("cannot reach {} ({cause}); HEDDLE_URL or --server names the server", self.url)
        })?;
        let status = response.status();
        let stranger = || format!("{} answered {status}, but not as Heddle does", self.url);
        Ok(match status.is_success() {
            true => Ok(response.json().await.with_context(stranger)?),
            false => Err(response.json().await.with_context(stranger)?),
        })
    }
}

pub fn refused(problem: ProblemDocument) -> Failure {
    match problem.status {
        401 => Failure::Usage(anyhow!("the server does not accept the token in HEDDLE_TOKEN")),
        409 | 429 | 500.. => Failure::Work(anyhow!(problem.detail)),
        _ => Failure::Usage(anyhow!(problem.detail)),
    }
}
