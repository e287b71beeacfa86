//! From a source's keys to a session.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use heddle_connector::{Site, expand, on_thread};
use heddle_model::connectors::sftp;
use heddle_rows::{Cause, Error, Result, SourceFault};
use percent_encoding::percent_decode_str;
use russh::client::{Config, Handle, KeyboardInteractiveAuthResponse as Answer};
use russh::keys::{PrivateKey, PrivateKeyWithHashAlg, decode_secret_key};

use crate::error::of_ssh;
use crate::host_key::{Failure, HostKeys, signs_with};
use crate::session::Session;

const LOGIN_TIME: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_secs(20);
const MAX_KEY_BYTES: u64 = 1 << 20;

pub(crate) struct Login {
    host: String,
    port: u16,
    user: String,
    password: Option<String>,
    /// With its passphrase.
    key: Option<(PathBuf, Option<String>)>,
    host_key: Option<String>,
    /// It ends in a slash.
    root: String,
}

impl Login {
    pub fn new(site: &Site) -> Result<Self> {
        let (keys, url): (sftp::Source, _) = (site.source.keys(), expand::url(&site.source)?);
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let read = |text: &Option<String>| text.as_deref().map(expand::text).transpose();
        if url.username().is_empty() {
            return Err(Error::new("the URL names no user, as in sftp://user@host/outbox"));
        }
        let auth = keys.auth.unwrap_or_default();
        let path = decoded(url.path()).trim_end_matches('/').to_owned() + "/";
        Ok(Self {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(22),
            user: decoded(url.username()),
            password: url.password().map(decoded),
            key: read(&auth.file)?
                .map(|file| site.environment.path(&file))
                .transpose()?
                .zip(Some(read(&auth.password)?)),
            host_key: read(&keys.host_key)?,
            root: match path.strip_prefix("/~/") {
                _ if url.path().is_empty() => "./".to_owned(),
                Some(in_home) => format!("./{in_home}"),
                None => path,
            },
        })
    }

    pub fn no_folder(&self) -> Error {
        let hint = if self.root.starts_with('/') { "; one in the user's home starts with /~/" } else { "" };
        Error::new(format!("the server has no folder {}{hint}", self.root))
    }

    pub async fn open(&self) -> Result<Session> {
        let open = async {
            let mut ssh = self.connect().await?;
            let key = self.private_key().await.map_err(|error| error.of_source(SourceFault::Login))?;
            if !self.authenticate(&mut ssh, key).await.map_err(of_ssh)? {
                return Err(Error::new(format!("the server refuses the login of `{}`", self.user))
                    .of_source(SourceFault::Login));
            }
            Session::start(ssh, self.root.clone()).await
        };
        let timeout = || Error::of(Cause::Network, format!("cannot connect: no answer in {} s", LOGIN_TIME.as_secs()));
        tokio::time::timeout(LOGIN_TIME, open).await.unwrap_or_else(|_| Err(timeout()))
    }

    /// A server has keys of several kinds and shows one, so it is asked for the others before it counts as unknown.
    async fn connect(&self) -> Result<Handle<HostKeys>> {
        let known = HostKeys::new(self.host_key.as_deref(), &self.host, self.port);
        let (mut preferred, mut refusal) = (russh::Preferred::default(), None);
        loop {
            let mut config = Config::default();
            (config.preferred, config.keepalive_interval, config.nodelay) = (preferred.clone(), Some(KEEPALIVE), true);
            let message =
                match russh::client::connect(Arc::new(config), (self.host.as_str(), self.port), known.clone()).await {
                    Ok(ssh) => return Ok(ssh),
                    Err(Failure::Ssh(error)) => refusal.ok_or_else(|| of_ssh(error))?,
                    Err(Failure::Unknown(shown)) => {
                        let message = refusal.get_or_insert(known.refusal(&shown));
                        preferred.key.to_mut().retain(|algorithm| !signs_with(algorithm, &shown));
                        if !known.is_empty() && !preferred.key.is_empty() {
                            continue;
                        }
                        message.clone()
                    }
                };
            return Err(Error::new(message).of_source(SourceFault::Address));
        }
    }

    async fn private_key(&self) -> Result<Option<PrivateKey>> {
        let Some((path, passphrase)) = self.key.clone() else { return Ok(None) };
        on_thread(move || {
            let read = || match path.metadata()? {
                found if found.is_file() && found.len() <= MAX_KEY_BYTES => {
                    decode_secret_key(&std::fs::read_to_string(&path)?, passphrase.as_deref()).map_err(|error| {
                        Error::new(format!(
                            "it must be a private key, with any passphrase in `auth.password` ({error})"
                        ))
                    })
                }
                _ => Err(Error::new("it is not a key")),
            };
            read().map(Some).map_err(|error| error.within(format!("cannot read the key {}", path.display())))
        })
        .await
    }

    /// Some servers want both a key and a password.
    async fn authenticate(&self, ssh: &mut Handle<HostKeys>, key: Option<PrivateKey>) -> Result<bool, russh::Error> {
        if let Some(key) = key {
            let hash = if key.algorithm().is_rsa() { ssh.best_supported_rsa_hash().await?.flatten() } else { None };
            if ssh.authenticate_publickey(&self.user, PrivateKeyWithHashAlg::new(Arc::new(key), hash)).await?.success()
            {
                return Ok(true);
            }
        }
        let Some(password) = &self.password else { return Ok(false) };
        match ssh.authenticate_password(&self.user, password).await? {
            russh::client::AuthResult::Success => return Ok(true),
            // A second wrong try would only bring a lockout nearer.
            russh::client::AuthResult::Failure { remaining_methods, .. }
                if remaining_methods.contains(&russh::MethodKind::Password) =>
            {
                return Ok(false);
            }
            russh::client::AuthResult::Failure { .. } => {}
        }
        // One prompt for the password, and perhaps a round without any.
        let mut answer = ssh.authenticate_keyboard_interactive_start(&self.user, None).await?;
        for _ in 0..2 {
            let Answer::InfoRequest { prompts, .. } = answer else { break };
            answer = ssh.authenticate_keyboard_interactive_respond(vec![password.clone(); prompts.len()]).await?;
        }
        Ok(matches!(answer, Answer::Success))
    }
}
