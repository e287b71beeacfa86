//! Makes sure of a server before it is told anything.

use russh::keys::{Algorithm, HashAlg, PublicKey, PublicKeyOrCertificate, known_hosts};

#[derive(Debug)]
pub(crate) enum Failure {
    Ssh(russh::Error),
    /// The key that the server has shown.
    Unknown(Box<PublicKey>),
}

impl From<russh::Error> for Failure {
    fn from(error: russh::Error) -> Self {
        Self::Ssh(error)
    }
}

/// The fingerprints that a server may have.
#[derive(Clone)]
pub(crate) struct HostKeys(Vec<String>);

fn fingerprint(key: &PublicKey) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

impl HostKeys {
    pub fn new(pinned: Option<&str>, host: &str, port: u16) -> Self {
        Self(match pinned {
            Some(pinned) => vec![pinned.trim().trim_end_matches('=').to_owned()],
            None => {
                known_hosts::known_host_keys(host, port).iter().flatten().map(|(_, key)| fingerprint(key)).collect()
            }
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn refusal(&self, shown: &PublicKey) -> String {
        let shown = fingerprint(shown);
        match self.0.first() {
            None => {
                format!("the server is not known; if its owner confirms this fingerprint, set `host_key = \"{shown}\"`")
            }
            Some(known) => format!(
                "the server's key is {shown} and not {known}, so it may be another machine; \
                 if its owner confirms the change, set `host_key`"
            ),
        }
    }
}

/// RSA has several algorithms for one key.
pub(crate) fn signs_with(algorithm: &Algorithm, key: &PublicKey) -> bool {
    *algorithm == key.algorithm()
        || matches!((algorithm, key.algorithm()), (Algorithm::Rsa { .. }, Algorithm::Rsa { .. }))
}

impl russh::client::Handler for HostKeys {
    type Error = Failure;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Failure> {
        match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } if self.0.contains(&fingerprint(key)) => Ok(true),
            PublicKeyOrCertificate::PublicKey { key, .. } => Err(Failure::Unknown(Box::new(key.clone()))),
            PublicKeyOrCertificate::Certificate(_) => Ok(false),
        }
    }
}
