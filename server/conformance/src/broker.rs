//! Real brokers for tests.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use async_nats::jetstream::stream::{Config, RetentionPolicy, Stream};
use rumqttc::{AsyncClient, Event, MqttOptions, Packet, PublishOptions, QoS};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::until;

#[derive(Clone, Copy, PartialEq)]
pub enum BrokerKind {
    Mqtt,
    Nats,
}

/// Mosquitto, or NATS with the stream `S`, on loopback. It keeps its messages over a restart.
pub struct Broker {
    kind: BrokerKind,
    folder: TempDir,
    pub port: u16,
    /// It then also speaks only TLS, with the certificate that `scripts/with-servers` made.
    password: Option<&'static str>,
    process: Option<Child>,
}

impl Broker {
    pub async fn start(kind: BrokerKind, password: Option<&'static str>) -> Self {
        heddle_connector::install_tls();
        let mut broker = Self { kind, folder: TempDir::new().unwrap(), port: 0, password, process: None };
        for attempt in 0.. {
            // Below the ports that connections are given, so that it is still free after a restart.
            broker.port = fastrand::u16(30_000..32_500);
            if broker.restart().await {
                break;
            }
            assert!(attempt < 5, "the broker did not start: {}", broker.log());
        }
        if kind == BrokerKind::Nats && password.is_none() {
            broker.make_stream(RetentionPolicy::Limits).await;
        }
        broker
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    fn settings(&self) -> String {
        let (port, folder) = (self.port, self.folder.path().display());
        let authority =
            PathBuf::from(std::env::var("HEDDLE_TEST_CA").expect("run the tests through scripts/with-servers"));
        let [certificate, key] =
            ["server.pem", "server.key"].map(|name| authority.with_file_name(name).display().to_string());
        let login = match (self.kind, self.password) {
            (BrokerKind::Mqtt, None) => "allow_anonymous true".to_owned(),
            (BrokerKind::Mqtt, Some(password)) => {
                let mut command = Command::new("mosquitto_passwd");
                assert!(
                    command.args(["-c", "-b", &format!("{folder}/users"), "ann", password]).status().unwrap().success()
                );
                format!("password_file {folder}/users\ncertfile {certificate}\nkeyfile {key}")
            }
            (BrokerKind::Nats, None) => String::new(),
            (BrokerKind::Nats, Some(password)) => format!(
                "authorization {{ user: ann, password: {password:?} }}\ntls {{ cert_file: {certificate:?}, key_file: {key:?} }}"
            ),
        };
        match self.kind {
            // `user` counts only for root, who would otherwise become a user that cannot reach the folder.
            BrokerKind::Mqtt => format!(
                "user root\npersistence true\npersistence_location {folder}/\nmax_queued_messages 0\nset_tcp_nodelay true\n\
                 listener {port} 127.0.0.1\n{login}\n"
            ),
            BrokerKind::Nats => format!(
                "listen: 127.0.0.1:{port}\nmax_payload: 4MB\njetstream {{ store_dir: \"{folder}\" }}\n{login}\n"
            ),
        }
    }

    /// Returns whether it runs.
    pub async fn restart(&mut self) -> bool {
        self.stop();
        let [settings, log] = ["settings", "log"].map(|name| self.folder.path().join(name));
        fs::write(&settings, self.settings()).unwrap();
        let (program, ready) =
            if self.kind == BrokerKind::Mqtt { ("mosquitto", " running") } else { ("nats-server", "Server is ready") };
        self.process =
            Some(Command::new(program).arg("-c").arg(settings).stderr(File::create(log).unwrap()).spawn().unwrap());
        let probe = async || match self.process.as_mut().unwrap().try_wait().unwrap() {
            Some(_) => self.process.take().map(|_| false),
            None => self.log().contains(ready).then_some(true),
        };
        until("the broker to start", probe).await
    }

    /// Mosquitto then knows no session.
    pub async fn restart_empty(&mut self) {
        self.stop();
        fs::remove_file(self.folder.path().join("mosquitto.db")).unwrap();
        assert!(self.restart().await);
    }

    /// Makes the stream `S`, in the place of any that is there.
    pub async fn make_stream(&self, retention: RetentionPolicy) -> Stream {
        let jetstream = self.jetstream().await;
        _ = jetstream.delete_stream("S").await;
        let config = Config { name: "S".into(), subjects: vec!["e.>".into()], retention, ..Config::default() };
        jetstream.create_stream(config).await.unwrap()
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            kill_process(Pid::from_child(&process), Signal::TERM).unwrap();
            process.wait().unwrap();
        }
    }

    pub fn name(&self) -> &'static str {
        if self.kind == BrokerKind::Mqtt { "mqtt" } else { "nats" }
    }

    pub fn source(&self) -> Value {
        json!({"kind": self.name(), "url": format!("{}://127.0.0.1:{}", self.name(), self.port)})
    }

    /// For a source called `broker`.
    pub fn origin(&self) -> Value {
        match self.kind {
            BrokerKind::Mqtt => json!({"source": "broker", "topic": "e.one/#"}),
            BrokerKind::Nats => json!({"source": "broker", "stream": "S", "subject": "e.*"}),
        }
    }

    async fn jetstream(&self) -> async_nats::jetstream::Context {
        async_nats::jetstream::new(async_nats::connect(format!("127.0.0.1:{}", self.port)).await.unwrap())
    }

    pub async fn publish(&self, messages: impl IntoIterator<Item = String>) {
        self.publish_to("e.one", messages).await;
    }

    /// Returns once the broker has them all.
    pub async fn publish_to(&self, topic: &'static str, messages: impl IntoIterator<Item = String>) {
        let messages = Vec::from_iter(messages);
        if self.kind == BrokerKind::Nats {
            let stream = self.jetstream().await;
            for part in messages.chunks(500) {
                let mut answers = Vec::new();
                for message in part {
                    answers.push(stream.publish(topic, message.clone().into()).await.unwrap());
                }
                for answer in answers {
                    answer.await.unwrap();
                }
            }
            return;
        }
        let mut options = MqttOptions::new("publisher", ("127.0.0.1", self.port));
        options.set_max_packet_size(4 << 20, 4 << 20);
        let (client, mut connection) = AsyncClient::builder(options).capacity(messages.len()).build();
        let mut left = messages.len();
        for message in messages {
            client.try_publish(topic, message.into_bytes(), PublishOptions::new(QoS::AtLeastOnce)).unwrap();
        }
        while left > 0 {
            left -= usize::from(matches!(connection.poll().await.unwrap(), Event::Incoming(Packet::PubAck(_))));
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.stop();
    }
}
