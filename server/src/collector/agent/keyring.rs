//! A collector's OAuth tokens are in the server's keyring, which it waits for while the server is away.

use std::sync::Weak;
use std::time::Duration;

use async_trait::async_trait;
use heddle_runner::{Error, Keyring};

use super::Agent;
use crate::collector::protocol::{Answer, Up};

const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct ServerKeyring(pub Weak<Agent>);

impl ServerKeyring {
    async fn ask(&self, message: impl Fn(u64) -> Up) -> Result<Option<String>, Error> {
        let agent = self.0.upgrade().ok_or_else(Error::stopped)?;
        loop {
            match agent.link().await.ask(&message).await {
                Some(Answer::Token { token }) => return Ok(token),
                Some(Answer::Done) => return Ok(None),
                Some(Answer::Rejected { message }) => return Err(Error::new(message)),
                _ => tokio::time::sleep(PAUSE).await,
            }
        }
    }
}

#[async_trait]
impl Keyring for ServerKeyring {
    async fn take(&self, key: &str) -> Result<Option<String>, Error> {
        self.ask(|id| Up::TakeToken { id, key: key.to_owned() }).await
    }

    async fn give_back(&self, key: &str, new: Option<&str>) -> Result<(), Error> {
        self.ask(|id| Up::GiveToken { id, key: key.to_owned(), token: new.map(str::to_owned) }).await.map(drop)
    }
}
