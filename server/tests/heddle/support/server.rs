use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use heddle_model::{Element, Frame, JobStatus, Page, Run, RunId};
use reqwest::{Method, RequestBuilder, StatusCode};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Finished, Postgres, Usage, heddle, until};

pub const TOKEN: &str = "a-token-for-tests";

#[derive(Clone, Copy)]
pub enum StoreKind {
    Sqlite,
    Postgres,
}

/// `heddle serve` in a folder of its own, with its data in `data`.
pub struct Server {
    pub folder: TempDir,
    pub url: String,
    pub arguments: Vec<String>,
    pub environment: Vec<(&'static str, String)>,
    pub http: reqwest::Client,
    process: Option<Child>,
}

impl Server {
    pub async fn start() -> Self {
        Self::prepare(StoreKind::Sqlite, &[]).await.started().await
    }

    /// A server that is not running yet.
    pub async fn prepare(store: StoreKind, flags: &[&str]) -> Self {
        heddle_runner::install_tls();
        let basics = ["serve", "--data", "data", "--listen", "127.0.0.1:0"];
        let mut arguments: Vec<String> = basics.iter().chain(flags).map(ToString::to_string).collect();
        if let StoreKind::Postgres = store {
            arguments.extend(["--database".to_owned(), Postgres::new().await.url]);
        }
        Self {
            folder: TempDir::new().unwrap(),
            url: String::new(),
            arguments,
            environment: vec![("HEDDLE_TOKEN", TOKEN.to_owned())],
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
            process: None,
        }
    }

    pub fn command(&self) -> Command {
        let mut command = heddle(self.folder.path());
        command.args(&self.arguments).envs(self.environment.clone()).stdin(Stdio::null());
        command
    }

    pub async fn started(mut self) -> Self {
        self.restart().await;
        self
    }

    /// Starts the server, after a SIGKILL if it is running.
    pub async fn restart(&mut self) {
        self.launch(self.command());
        self.until_active().await;
    }

    /// The same without waiting, by a command that ends in this server's.
    pub fn launch(&mut self, mut command: Command) {
        self.kill();
        self.process = Some(command.stderr(File::create(self.path("log")).unwrap()).spawn().unwrap());
    }

    /// Its last words on what it is: whether it is active, and its URL.
    pub fn standing(&mut self) -> Option<(bool, String)> {
        assert!(self.process.as_mut().unwrap().try_wait().unwrap().is_none(), "the server ended: {}", self.log());
        let log = self.log();
        let line = log.lines().rfind(|line| {
            ["Listening on ", "Standing by on ", "lost the lease"].iter().any(|words| line.contains(words))
        })?;
        let url = &line[line.find("http")?..];
        Some((line.contains("Listening"), url.split([';', '\\', '"']).next()?.to_owned()))
            .filter(|_| log.ends_with('\n'))
    }

    pub async fn until_active(&mut self) {
        self.url = until("the server to listen", async || self.standing().filter(|(is_active, _)| *is_active)).await.1;
    }

    pub async fn until_standby(&mut self) {
        self.url =
            until("the server to stand by", async || self.standing().filter(|(is_active, _)| !is_active)).await.1;
    }

    /// One that shares a database and its key with others, and is not running yet.
    pub async fn sharing(database: &str) -> Self {
        let mut server = Self::prepare(StoreKind::Sqlite, &["--database", database]).await;
        server.environment.push(("HEDDLE_KEY", "5e".repeat(32)));
        server
    }

    /// The flags that say where its state is.
    pub fn home(&self) -> Vec<&str> {
        let database = self.arguments.iter().skip_while(|word| *word != "--database").map(String::as_str);
        ["--data", "data"].into_iter().chain(database).collect()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    pub async fn health(&self) -> StatusCode {
        self.http.get(format!("{}/healthz", self.url)).send().await.unwrap().status()
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn usage(&self) -> Usage {
        Usage::of(self.pid())
    }

    pub fn peak_memory(&self) -> f64 {
        self.usage().peak_megabytes
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        let status = until("the server to end", async || self.process.as_mut().unwrap().try_wait().unwrap()).await;
        self.process = None;
        status.code()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// Runs another `heddle` command that knows this server.
    pub fn cli(&self, arguments: &[&str]) -> Finished {
        Finished::of(heddle(self.folder.path()).args(arguments).env("HEDDLE_URL", &self.url).env("HEDDLE_TOKEN", TOKEN))
    }

    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api/v1{path}", self.url))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(TOKEN)
    }

    /// Sends `body` unless it is null.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> (StatusCode, Value) {
        let request = self.request(method, path);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        (response.status(), response.json().await.unwrap_or_default())
    }

    async fn succeed<T: DeserializeOwned>(&self, method: Method, path: &str, body: Value) -> T {
        let (status, reply) = self.call(method, path, body).await;
        assert!(status.is_success(), "{path}: {reply}");
        serde_json::from_value(reply).unwrap()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> T {
        self.succeed(Method::GET, path, Value::Null).await
    }

    pub async fn put(&self, path: &str, object: Value) -> Value {
        self.succeed(Method::PUT, path, object).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: Value) -> T {
        self.succeed(Method::POST, path, body).await
    }

    pub async fn apply(&self, tables: Value) {
        self.post::<Value>("/config/apply", json!({"config": tables})).await;
    }

    /// `target` is such as `triggers/nightly`.
    pub async fn start_run(&self, target: &str) -> RunId {
        self.post::<Run>(&format!("/{target}/runs"), Value::Null).await.id
    }

    pub async fn run(&self, id: RunId) -> Run {
        self.get(&format!("/runs/{id}")).await
    }

    pub async fn runs(&self) -> Vec<Run> {
        self.get::<Page<Run>>("/runs?limit=1000").await.items
    }

    pub async fn elements(&self, id: RunId) -> Vec<Element> {
        self.get::<Page<Element>>(&format!("/runs/{id}/elements?limit=1000")).await.items
    }

    pub async fn stop_run(&self, id: RunId, how: &str) -> Run {
        self.post(&format!("/runs/{id}/{how}"), Value::Null).await
    }

    pub async fn ended(&self, id: RunId) -> Run {
        until("the run to end", async || Some(self.run(id).await).filter(|run| run.status.has_ended())).await
    }

    pub async fn order(&self, job: &str, order: &str) -> JobStatus {
        self.post(&format!("/jobs/{job}/{order}"), Value::Null).await
    }

    /// Waits until a job is as described, such as "active green on a b".
    pub async fn job(&self, name: &str, expected: &str) -> JobStatus {
        let probe = async || {
            let job: JobStatus = self.get(&format!("/jobs/{name}/status")).await;
            let mut places: Vec<_> = job.instances.iter().map(|instance| instance.collector.as_str()).collect();
            places.sort_unstable();
            let words = format!("{:?} {:?} on {}", job.status, job.color, places.join(" ")).to_lowercase();
            (words.trim_end_matches(" on ") == expected).then_some(job)
        };
        until(&format!("the job {name} to be {expected}"), probe).await
    }

    /// Fails if a thread has leaked or the server does not stop cleanly.
    pub async fn finish(mut self) {
        let is_idle = |status: Frame| {
            status.runs.iter().all(|run| run.status.has_ended())
                && status.sources.values().all(|source| source.in_use == 0)
        };
        until("all threads to come back", async || is_idle(self.get("/status").await).then_some(())).await;
        self.terminate();
        assert_eq!(self.exit_code().await, Some(0), "{}", self.log());
        assert!(!self.log().contains("panicked"), "{}", self.log());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("The log of {}:\n{}", self.url, fs::read_to_string(self.path("log")).unwrap_or_default());
        }
    }
}
