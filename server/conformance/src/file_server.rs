//! Real file servers for tests, and a way to their files that does not lead through Heddle.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rusty_s3::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::relay::Relay;
use crate::rig::{SECRET, until};
use crate::{JSON_LINES, Rig};

#[derive(Clone, Copy, PartialEq)]
pub enum FileServerKind {
    Minio,
    OpenSsh,
    /// Without the extension that renames onto a file.
    PlainSftp,
}

/// Its source is the folder `in box`, and leads through the relay.
pub struct FileServer {
    kind: FileServerKind,
    folder: TempDir,
    port: u16,
    pub relay: Relay,
    process: Child,
    http: reqwest::Client,
}

const USER: &str = "heddle";

fn program(name: &str) -> PathBuf {
    Path::new(&std::env::var("HEDDLE_TEST_FILE_SERVERS").expect("run the tests through scripts/with-servers"))
        .join(name)
}

fn keygen(folder: &Path, arguments: &[&str]) -> String {
    let done = Command::new(program("ssh-keygen")).args(arguments).current_dir(folder).output().unwrap();
    assert!(done.status.success(), "{done:?}");
    String::from_utf8(done.stdout).unwrap()
}

fn command(kind: FileServerKind, folder: &Path, port: u16) -> Command {
    let at = folder.display();
    if kind == FileServerKind::Minio {
        let mut command = Command::new(program("minio"));
        command.args(["server", "data", "--certs-dir", "certs", "--address", &format!("127.0.0.1:{port}")]);
        command.args([format!("--sftp=address=127.0.0.1:{}", port + 1), format!("--sftp=ssh-private-key={at}/host")]);
        command.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
        command.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", SECRET)]);
        return command;
    }
    let flags = if kind == FileServerKind::PlainSftp { "-P posix-rename,fsync" } else { "" };
    let settings = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host\nHostKey {at}/second_host\nAuthorizedKeysFile {at}/id.pub\n\
         StrictModes no\nPidFile none\nPerSourcePenalties no\nSubsystem sftp internal-sftp {flags}\n"
    );
    fs::write(folder.join("settings"), settings).unwrap();
    // As `nobody` in a namespace of its own, it needs no account and no rights, whoever runs the tests.
    let mut command = Command::new("unshare");
    command.args(["-U", "--map-user=65534", "--map-group=65534"]).arg(program("sshd")).args(["-D", "-e", "-f"]);
    command.arg(folder.join("settings"));
    command
}

impl FileServer {
    pub async fn start(kind: FileServerKind) -> Self {
        heddle_connector::install_tls();
        let folder = TempDir::new().unwrap();
        for (name, kind) in [("host", "ed25519"), ("second_host", "ecdsa"), ("id", "ed25519")] {
            keygen(folder.path(), &["-q", "-t", kind, "-N", "", "-f", name]);
        }
        fs::create_dir(folder.path().join("in box")).unwrap();
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let log = || fs::read_to_string(folder.path().join("log")).unwrap();
        for _ in 0..5 {
            // Below the ports that connections are given.
            let (port, output) = (fastrand::u16(15_000..19_999), File::create(folder.path().join("log")).unwrap());
            let mut command = command(kind, folder.path(), port);
            let mut process =
                command.current_dir(&folder).stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
            let probe = async || match kind {
                _ if process.try_wait().unwrap().is_some() => Some(false),
                FileServerKind::Minio if log().contains("API:") => {
                    let health = http.get(format!("http://127.0.0.1:{port}/minio/health/cluster")).send().await;
                    health.is_ok_and(|reply| reply.status() == 200).then_some(true)
                }
                _ => log().contains("Server listening").then_some(true),
            };
            if until("the file server to start", probe).await {
                let server = Self { kind, folder, port, relay: Relay::to(port).await, process, http };
                if kind == FileServerKind::Minio {
                    until("a bucket", async || server.ask(Method::Put, "", &[], Vec::new()).await).await;
                }
                return server;
            }
            process.wait().unwrap();
        }
        panic!("the file server did not start: {}", log())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Of `host` or `second_host`.
    pub fn fingerprint(&self, key: &str) -> String {
        keygen(self.folder.path(), &["-l", "-f", key]).split(' ').nth(1).unwrap().to_owned()
    }

    pub fn source(&self) -> Value {
        let (port, folder) = (self.relay.port, self.folder.path().display());
        match self.kind {
            FileServerKind::Minio => json!({
                "kind": "s3", "url": "s3://lake/in%20box", "endpoint": format!("http://127.0.0.1:{port}"),
                "auth": {"kind": "keys", "id": USER, "secret": SECRET},
            }),
            _ => json!({
                "kind": "sftp", "url": format!("sftp://nobody@127.0.0.1:{port}{folder}/in%20box"),
                "auth": {"kind": "ssh_key", "file": self.path("id")}, "host_key": self.fingerprint("host"),
            }),
        }
    }

    /// MinIO also speaks SFTP, and unlike an OpenSSH without rights it can check a password.
    pub fn source_with_password(&self, password: &str) -> Value {
        let url = format!("sftp://{USER}:{password}@127.0.0.1:{}/lake/in%20box", self.port + 1);
        json!({"kind": "sftp", "url": url, "host_key": self.fingerprint("host")})
    }

    async fn ask(&self, method: Method, key: &str, query: &[(&str, &str)], body: Vec<u8>) -> Option<Vec<u8>> {
        let key = Vec::from_iter(key.split('/').map(heddle_rows::percent_encoded)).join("/");
        let (url, now) =
            (format!("http://127.0.0.1:{}/lake/{key}", self.port).parse().unwrap(), jiff::Timestamp::now());
        let url = rusty_s3::signing::sign(
            &now,
            method,
            url,
            USER,
            SECRET,
            None,
            "us-east-1",
            900,
            query.iter().copied(),
            [].into_iter(),
        );
        let request =
            self.http.request(method.to_str().parse().unwrap(), url).header("content-length", body.len()).body(body);
        Some(request.send().await.unwrap().error_for_status().ok()?.bytes().await.unwrap().into())
    }

    /// It appears whole.
    pub async fn put(&self, name: &str, content: impl Into<Vec<u8>>) {
        if self.kind == FileServerKind::Minio {
            self.ask(Method::Put, &format!("in box/{name}"), &[], content.into()).await.unwrap();
        } else {
            let (draft, path) = (self.path("draft"), self.path("in box").join(name));
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&draft, content.into())).unwrap();
            fs::rename(draft, path).unwrap();
        }
    }

    pub async fn get(&self, name: &str) -> Option<String> {
        let bytes = match self.kind {
            FileServerKind::Minio => self.ask(Method::Get, &format!("in box/{name}"), &[], Vec::new()).await,
            _ => fs::read(self.path("in box").join(name)).ok(),
        };
        bytes.map(|bytes| String::from_utf8(bytes).unwrap())
    }

    /// All files in order, also hidden ones and unfinished uploads.
    pub async fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        if self.kind == FileServerKind::Minio {
            for (query, mark) in [(("list-type", "2"), ""), (("uploads", ""), " (unfinished)")] {
                let listing =
                    String::from_utf8(self.ask(Method::Get, "", &[query], Vec::new()).await.unwrap()).unwrap();
                names.extend(
                    listing.split("<Key>in box/").skip(1).map(|rest| rest.split('<').next().unwrap().to_owned() + mark),
                );
            }
        } else {
            let mut folders = vec![self.path("in box")];
            while let Some(folder) = folders.pop() {
                for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                    let name = path.strip_prefix(self.path("in box")).unwrap().display().to_string();
                    if path.is_dir() { folders.push(path) } else { names.push(name) }
                }
            }
        }
        names.sort();
        names
    }

    /// The checks that every place passes.
    pub async fn conforms(&self, connector: &dyn heddle_connector::Connector) {
        let rig = Rig::new(connector, self.source());
        for file in ["t.csv", "a b/c+d&é/t.jsonl.zst", "t.parquet"] {
            rig.loads_exactly_once_or_not_at_all(json!({"file": file}), json!({"file": file})).await;
        }
        self.put("a b/c+d&é/in %41.jsonl", JSON_LINES.join("\n")).await;
        for file in ["a b/c+d&é/in %41.jsonl", "a b/c+d&é/in*.jsonl", "*/*/*.jsonl", "**/*.jsonl"] {
            rig.reads_exactly_within_its_limit(json!({"file": file})).await;
        }
        rig.streams_exactly_within_its_limit(json!({"directory": "**/*.jsonl", "settle": "1ms", "poll": "1ms"})).await;
    }
}

impl Drop for FileServer {
    fn drop(&mut self) {
        _ = self.process.kill();
        self.process.wait().unwrap();
    }
}
