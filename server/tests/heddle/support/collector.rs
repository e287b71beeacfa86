use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use futures_util::{SinkExt, StreamExt};
use heddle_model::Frame;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use super::{Server, TOKEN, Usage, heddle, until};

/// `heddle collector` in a folder of its own. Its sources can read its name as `${WHO}`.
pub struct Collector {
    pub name: String,
    pub token: String,
    pub arguments: Vec<String>,
    folder: TempDir,
    process: Option<Child>,
}

impl Collector {
    /// One that is not running yet.
    pub fn prepare(url: &str, name: &str, flags: &[&str]) -> Self {
        let basics = ["collector", "--server", url, "--name", name, "--data", "data"];
        let arguments = basics.iter().chain(flags).map(ToString::to_string).collect();
        Self {
            name: name.to_owned(),
            token: TOKEN.to_owned(),
            arguments,
            folder: TempDir::new().unwrap(),
            process: None,
        }
    }

    pub async fn start(server: &Server, name: &str) -> Self {
        Self::prepare(&server.url, name, &[]).online(server).await
    }

    pub async fn online(mut self, server: &Server) -> Self {
        self.restart();
        let is_online = async || {
            assert!(self.process.as_mut().unwrap().try_wait().unwrap().is_none(), "it ended: {}", self.log());
            server.get::<Frame>("/status").await.collectors.get(&self.name)?.online.then_some(())
        };
        until("a collector to be online", is_online).await;
        self
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut command = heddle(self.folder.path());
        command.args(&self.arguments).env("HEDDLE_TOKEN", &self.token).env("WHO", &self.name).stdin(Stdio::null());
        self.process = Some(command.stderr(File::create(self.folder.path().join("log")).unwrap()).spawn().unwrap());
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), Signal::TERM).unwrap();
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        until("the collector to end", async || self.process.as_mut().unwrap().try_wait().unwrap()).await.code()
    }

    pub fn usage(&self) -> Usage {
        Usage::of(self.process.as_ref().unwrap().id())
    }

    /// Within its data folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("data").join(name)
    }

    pub fn append(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        File::options().create(true).append(true).open(self.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub async fn logged(&self, words: &str) {
        until(&format!("the collector to log {words:?}"), async || self.log().contains(words).then_some(())).await;
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("The log of {}:\n{}", self.name, self.log());
        }
    }
}

/// A connection that speaks the collectors' protocol as its documentation has it, or breaks it.
#[derive(Debug)]
pub struct RawCollector(WebSocketStream<MaybeTlsStream<TcpStream>>);

impl RawCollector {
    pub async fn dial(server: &Server, name: &str, token: &str) -> Result<Self, Error> {
        let url = format!("{}/api/v1/collectors/{name}/connection", server.url.replace("http", "ws"));
        let mut request = url.into_client_request()?;
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        Ok(Self(tokio_tungstenite::connect_async(request).await?.0))
    }

    pub async fn greet(server: &Server, name: &str) -> Self {
        let mut raw = Self::dial(server, name, TOKEN).await.unwrap();
        raw.send(json!({"type": "hello", "protocol": 1, "identity": name, "server": server.url, "labels": [name]}))
            .await;
        raw.next("welcome").await;
        raw
    }

    /// A refusal may close the connection midway; [`Self::next`] tells.
    pub async fn send(&mut self, message: impl ToString) {
        _ = self.0.send(Message::text(message.to_string())).await;
    }

    /// Skips messages of other types.
    pub async fn next(&mut self, kind: &str) -> Value {
        loop {
            let message = tokio::time::timeout(super::LONGEST_WAIT, self.0.next()).await.unwrap().unwrap().unwrap();
            let message: Value = serde_json::from_slice(&message.into_data()).unwrap();
            if message["type"] == kind {
                return message;
            }
            assert_ne!(message["type"], "refused", "{message}");
        }
    }

    /// Returns the orders that answer it.
    pub async fn report(&mut self, cpu_load: f64) -> Value {
        self.send(json!({"type": "report", "stamp": 1, "cpu_load": cpu_load})).await;
        self.next("orders").await
    }
}
